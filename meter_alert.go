package main

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/oklog/ulid/v2"
)

// An alertMark is a threshold of one limit in one period. Each alerts a user once,
// and again if the limit is changed.
type alertMark struct {
	periodStart day
	limit       reason
	endpoint    endpoint // in lower case
	percent     int64
	size        limit
}

// An alert is a message that waits in the store until it is delivered.
type alert struct {
	ID       ulid.ULID       `json:"id"` // its time is when the alert was raised
	Due      time.Time       `json:"due"`
	Attempts int             `json:"attempts"`
	Body     json.RawMessage `json:"body"`
}

// raiseAlerts queues a message for each threshold that the event's day or
// cycle has reached for the first time.
func (t *txn) raiseAlerts(a *account, binding *terms, ev *event) error {
	if len(t.alertPercents) == 0 {
		return nil
	}
	var room [3]gauge
	gauges, err := t.gauges(room[:0], a, binding, ev.day, binding.Endpoints.matching(ev.endpoint))
	if err != nil {
		return err
	}
	for i := range gauges {
		g := &gauges[i]
		for _, percent := range t.alertPercents {
			if !g.limit.isFinite() || g.used < (int64(g.limit)*percent+99)/100 {
				break
			}
			mark := alertMark{g.days.from, g.name, endpoint(strings.ToLower(string(g.endpoint))), percent, g.limit}
			if slices.Contains(a.alerted, mark) {
				continue
			}
			sent, err := t.latest.alerted(a.user, mark)
			if err != nil {
				return err
			}
			more := a.own()
			more.alerted = slices.DeleteFunc(more.alerted, func(old alertMark) bool {
				old.size = mark.size
				return old == mark
			})
			if more.alerted = append(more.alerted, mark); !sent {
				t.putAlerted(a.user, mark)
				t.putAlert(&alert{ID: newULID(t.now), Due: t.timestamp(), Body: alertBody(a.user, g, percent, t.timestamp())})
			}
		}
	}
	return nil
}

func alertBody(user userID, g *gauge, percent int64, now time.Time) json.RawMessage {
	var out jsonWriter
	out.object("")
	out.text("type", "usage.threshold_reached")
	out.time("timestamp", now)
	out.object("data")
	out.user(user)
	out.int("threshold", percent)
	g.render(&out)
	out.endObject()
	out.endObject()
	return json.RawMessage(out)
}
