package main

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/oklog/ulid/v2"
)

// An alertMark is a threshold of one limit in one period. Each alerts a user once,
// and again if the limit's size, with its grants, is changed. Only the last size is kept.
type alertMark struct {
	periodStart day
	limit       string   // its policy
	endpoint    endpoint // in lower case
	percent     int64
	size        limitSize
}

// A raisedAlert is stored with the charge that raised it, as its mark and as an alert.
type raisedAlert struct {
	id      ulid.ULID
	mark    alertMark
	message alertMessage
}

type alertMessage struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Data      alertData `json:"data"`
}

type alertData struct {
	Threshold int64 `json:"threshold"`
	limitStatus
}

// An alert is a message that waits in the ledger until it is delivered.
type alert struct {
	ID       ulid.ULID       `json:"id"` // Its time is when the alert was raised.
	Due      time.Time       `json:"due"`
	Attempts int             `json:"attempts"`
	Body     json.RawMessage `json:"body"`
}

// raiseAlerts raises one for each threshold that the event's day or cycle has reached for the first time.
func (d *draft) raiseAlerts(ev *event) {
	if len(d.alertPercents) == 0 {
		return
	}
	cost := ev.counterOf(d.user)
	for _, g := range d.measure(nil, ev.day, &cost.tally, cost.endpoint) {
		for _, percent := range d.alertPercents {
			size := g.capacity()
			threshold := (size*percent + 99) / 100
			if g.per.isWindow() || size <= 0 || g.used < threshold {
				break
			}
			mark := alertMark{g.days.from, g.policy(), endpoint(strings.ToLower(string(g.endpoint))), percent, d.markedSize(&g)}
			// The first release's marks have no size. One stands for this limit unless the event crosses the threshold anew.
			sizeless := mark
			if sizeless.size = 0; !d.alerted(mark) && (g.used-cost.of(g.meter) < threshold || !d.alerted(sizeless)) {
				message := alertMessage{"usage.threshold_reached", d.timestamp(), alertData{percent, g.status()}}
				d.changes.alerts = append(d.changes.alerts, raisedAlert{newULID(d.now), mark, message})
			}
		}
	}
}

// markedSize is a limit's size with its grants, counted so that no draw changes it. The capacity would not do:
// it moves with each draw on an expired grant or in a neighbouring cycle, and each late event would alert anew.
func (d *draft) markedSize(g *gauge) limitSize {
	if !g.isAllowance() {
		return g.size
	}
	var granted int64
	for _, spendable := range d.grants() {
		if spendable.Meter == g.meter {
			granted += spendable.left()
		}
	}
	if granted > 0 || g.credited > 0 {
		const reach = lateDays + 2 // A settle may come a day later than a record.
		granted += d.used(span{g.days.from - reach, g.days.to + reach}, "").credited.of(g.meter)
	}
	return g.size + limitSize(granted)
}
