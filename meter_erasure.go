package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// An erasure takes a user's id out of a ledger. By the time that its update returns:
//
//   - the heir has the quota, and the user's counters and member totals;
//   - the user's quota, keys, events, holds, grants, receipts, windows, alert marks and waiting alerts are gone;
//   - the heir stands for the user in pools' member totals, and as the pool of other users' events and holds;
//   - every audit entry has been through scrub.
//
// A ledger may take several commits for it, if it finishes after a crash what it has begun.
type erasure struct {
	user, heir userID
	quota      *quota // It holds only what invoices rest on.
}

func (m *meter) erase(ctx context.Context, by actor, user userID) (heir userID, err error) {
	heir = newErasedID()
	return heir, m.updateUser(ctx, user, func(d *draft) error {
		q := d.terms.quota
		if q.Members > 0 {
			return &fault{code: codeHasMembers, detail: fmt.Sprintf("the user has %d members; move them out first, with \"parent\":null", q.Members)}
		}
		allowances := limitFields{Monthly: q.Monthly, Limits: q.Limits.without(func(l limit) bool { return !l.isAllowance() })}
		kept := &quota{Deleted: true, Plan: q.Plan, limitFields: allowances, Billing: q.Billing, Past: q.Past, UpdatedAt: d.timestamp()}
		d.changes.erasure, d.changes.audit = &erasure{user, heir, kept}, d.audit(by, "user.erase", string(heir), nil, nil)
		return d.changePool("")
	})
}

// marker is text that every audit entry and alert about the user holds, though others may too.
func (e *erasure) marker() []byte {
	quoted, _ := json.Marshal(e.user) // Text cannot fail.
	return quoted[1 : len(quoted)-1]
}

// isUser reports whether a JSON value is the user's id, as text or as a number.
func (e *erasure) isUser(value json.RawMessage) bool {
	var text userID
	return userID(value) == e.user || json.Unmarshal(value, &text) == nil && text == e.user
}

func (e *erasure) isAbout(a *alert) bool {
	var message struct{ Data map[string]json.RawMessage }
	return json.Unmarshal(a.Body, &message) == nil && e.isUser(message.Data["user_id"])
}

// scrub returns an audit entry without the user, or nil if it does not name the user. One about
// the user keeps only its time, actor and action, since names and reasons are free text.
func (e *erasure) scrub(stored json.RawMessage) json.RawMessage {
	var entry struct {
		Time json.RawMessage `json:"time"`
		actor
		Action string                     `json:"action"`
		Target string                     `json:"target"`
		Before map[string]json.RawMessage `json:"before"`
		After  map[string]json.RawMessage `json:"after"`
	}
	if !bytes.Contains(stored, e.marker()) || json.Unmarshal(stored, &entry) != nil {
		return nil
	}
	names := func(field string) bool { return e.isUser(entry.Before[field]) || e.isUser(entry.After[field]) }
	switch {
	case names("user_id") || strings.HasPrefix(entry.Action, "quota.") && userID(entry.Target) == e.user:
		entry.Target, entry.Before, entry.After = string(e.heir), nil, nil
	case names("parent"):
		for _, values := range []map[string]json.RawMessage{entry.Before, entry.After} {
			if e.isUser(values["parent"]) {
				values["parent"] = strconv.AppendQuote(nil, string(e.heir))
			}
		}
	default:
		return nil
	}
	scrubbed, _ := json.Marshal(entry) // It was JSON a moment ago.
	return scrubbed
}
