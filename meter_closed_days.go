package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
)

// A closeRecord is the last closed day as replies and the audit trail show it.
type closeRecord struct {
	Through *date `json:"closed_through"`
}

const actionClose = "usage.close"

// closeThrough freezes the days up to a past one, and returns the last closed day.
func (m *meter) closeThrough(ctx context.Context, by actor, through day) (closed day, err error) {
	err = m.configure(ctx, func(c conditions, _ view, next *settings) (*auditEntry, error) {
		if through >= c.today {
			return nil, invalid("through", fmt.Sprintf("must be a past day; today is %s", c.today))
		}
		closed = max(through, c.closedThrough)
		next.closedThrough = closed
		return c.audit(by, actionClose, through.String(), auditedClose(c.closedThrough), auditedClose(closed)), nil
	})
	return closed, err
}

var errNothingToReopen = &fault{
	code:   codeDayClosed,
	detail: "only past days are closed, and they stay closed; this call undoes a close that was made under a wrong clock",
}

// reopen undoes the closes that reach today, which only a wrong clock can have allowed.
func (m *meter) reopen(ctx context.Context, by actor) (closed day, err error) {
	err = m.configure(ctx, func(c conditions, v view, next *settings) (_ *auditEntry, err error) {
		today := c.calendar.dayOf(c.now)
		if c.closedThrough < today {
			return nil, errNothingToReopen
		}
		closed, err = lastCloseBefore(v, today)
		next.closedThrough = closed
		return c.audit(by, "usage.reopen", c.closedThrough.String(), auditedClose(c.closedThrough), auditedClose(closed)), err
	})
	return closed, err
}

// lastCloseBefore returns the latest close on the audit trail that ended before a day, or 0.
func lastCloseBefore(v view, d day) (closed day, err error) {
	err = v.audit(math.MaxUint64, func(_ position, stored json.RawMessage) error {
		var entry struct {
			Action string
			After  closeRecord
		}
		if err := json.Unmarshal(stored, &entry); err != nil || entry.Action != actionClose || day(*entry.After.Through) >= d {
			return err
		}
		closed = day(*entry.After.Through)
		return errEnough
	})
	return closed, err
}

func auditedClose(through day) *closeRecord {
	return nullUnless(through != 0, closeRecord{new(date(through))})
}
