package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/oklog/ulid/v2"
)

// An actor is the admin request behind a change.
type actor struct {
	RequestID string `json:"request_id"`
	AdminKey  string `json:"admin_key"` // a fingerprint
}

// An auditEntry is stored in the same commit as the change that it describes.
type auditEntry struct {
	Time time.Time `json:"time"`
	actor
	Action string          `json:"action"`
	Target string          `json:"target"`
	Before json.RawMessage `json:"before"`
	After  json.RawMessage `json:"after"`
}

func (t *txn) audit(by actor, action, target string, before, after json.RawMessage) {
	at, err := t.store.nextPosition(key{tableAudit}, t.now, 0)
	if err != nil {
		t.store.fail(err) // No change may be stored without its entry.
	}
	t.putAudit(at, &auditEntry{t.timestamp(), by, action, target, before, after})
}

func (t *txn) timestamp() time.Time { return t.now.UTC().Truncate(time.Millisecond) }

// A quotaEdit changes the fields that its request named.
type quotaEdit func(q *quota, today day)

func (m *meter) setQuota(by actor, user userID, edit quotaEdit) (result terms, err error) {
	err = m.withAccount(user, 1, func(t *txn, a *account) error {
		next := *a.quota
		next.Deleted = false
		edit(&next, t.today)
		if next.Plan != "" && t.plans[next.Plan] == nil {
			return invalid("plan", fmt.Sprintf("names no plan; create it with PUT /plans/%s", next.Plan))
		}
		if len(next.Billing) > max(maxBillingChanges, len(a.quota.Billing)) {
			return tableFull(maxBillingChanges, "changes of one user's billing_day; keep the current one")
		}
		t.replaceQuota(by, "quota.set", a, &next)
		result = t.terms(&next)
		return nil
	})
	return result, err
}

func (m *meter) deleteQuota(by actor, user userID) error {
	return m.withAccount(user, 1, func(t *txn, a *account) error {
		if !a.quota.Deleted {
			t.replaceQuota(by, "quota.delete", a, &quota{Deleted: true, Billing: a.quota.Billing.changed(1, t.today)})
		}
		return nil
	})
}

func (t *txn) replaceQuota(by actor, action string, a *account, next *quota) {
	next.UpdatedAt = t.timestamp()
	t.putQuota(a.user, a.quota, next)
	t.audit(by, action, string(a.user), a.quota.audited(), next.audited())
	a.quota, a.cycle = next, cycleUsage{}
	if a.otherCycles != nil {
		a.own().otherCycles = nil
	}
}

// audited is the quota in the fields that set it.
func (q *quota) audited() json.RawMessage {
	if q.Deleted {
		return nil
	}
	var out jsonWriter
	out.object("")
	out.members(encodeDocument(&q.rules))
	out.textOrNull("plan", string(q.Plan))
	q.renderAccount(&out)
	out.endObject()
	return json.RawMessage(out)
}

func (m *meter) setPlan(by actor, p *plan) error {
	return m.transact(scope{writes: 1, exclusive: true}, func(t *txn) error {
		var before json.RawMessage
		if old := t.plans[p.Name]; old != nil {
			before = encodeDocument(old)
		} else if len(t.plans) >= maxPlans {
			return tableFull(maxPlans, "plans; delete one, or give the user overrides")
		}
		p.UpdatedAt = t.timestamp()
		t.putPlan(p)
		t.audit(by, "plan.set", string(p.Name), before, encodeDocument(p))
		t.plans = maps.Clone(t.plans)
		t.plans[p.Name] = p
		return nil
	})
}

func errNoPlan(name planName) error {
	return notFound(fmt.Sprintf("there is no plan %s; GET /plans lists them", name))
}

func (m *meter) deletePlan(by actor, name planName) error {
	return m.transact(scope{writes: 1, exclusive: true}, func(t *txn) error {
		if t.plans[name] == nil {
			return errNoPlan(name)
		}
		// A quota that names the plan may still be queued, so empty the queue first.
		if err := t.store.write(func(*changes) {}); err != nil {
			return err
		}
		user, err := t.store.planUser(name)
		if err != nil {
			return err
		}
		if user != "" {
			return &fault{code: codePlanInUse, detail: fmt.Sprintf("the plan has users, such as %s; move them to another plan first", user)}
		}
		t.removePlan(name)
		t.audit(by, "plan.delete", string(name), encodeDocument(t.plans[name]), nil)
		t.plans = maps.Clone(t.plans)
		delete(t.plans, name)
		return nil
	})
}

// closeThrough freezes the days up to a past one, and returns the last closed
// day. Past days never reopen.
func (m *meter) closeThrough(by actor, through day) (closed day, err error) {
	err = m.transact(scope{writes: 1, exclusive: true}, func(t *txn) error {
		if through >= t.today {
			return invalid("through", fmt.Sprintf("must be a past day; today is %s", t.today))
		}
		closed = max(through, t.closedThrough)
		t.putMetaNumber(metaClosed, int64(closed))
		t.audit(by, "usage.close", through.String(), auditedClose(t.closedThrough), auditedClose(closed))
		t.closedThrough = closed
		return nil
	})
	return closed, err
}

// reopen undoes the closes that reach today, which only a wrong clock can have allowed.
// The audit trail says what was closed before them.
func (m *meter) reopen(by actor) (closed day, err error) {
	err = m.transact(scope{writes: 1, exclusive: true}, func(t *txn) error {
		today := t.calendar.dayOf(t.now)
		if t.closedThrough < today {
			return &fault{code: codeDayClosed, detail: "only past days are closed, and they stay closed; this call undoes a close that was made under a wrong clock"}
		}
		if err := t.store.write(func(*changes) {}); err != nil {
			return err
		}
		err := t.store.auditBefore(math.MaxUint64, func(_ position, encoded json.RawMessage) error {
			var entry struct {
				Action string
				After  struct {
					Through string `json:"closed_through"`
				}
			}
			if err := json.Unmarshal(encoded, &entry); err != nil || entry.Action != "usage.close" {
				return err
			}
			through, err := parseDay("closed_through", entry.After.Through)
			if err != nil || through >= today {
				return err
			}
			closed = through
			return errEnough
		})
		if err != nil {
			return err
		}
		t.putMetaNumber(metaClosed, int64(closed))
		t.audit(by, "usage.reopen", t.closedThrough.String(), auditedClose(t.closedThrough), auditedClose(closed))
		t.closedThrough = closed
		return nil
	})
	return closed, err
}

func auditedClose(through day) json.RawMessage {
	if through == 0 {
		return nil
	}
	return fmt.Appendf(nil, `{"closed_through":"%s"}`, through)
}

// A voidNote marks an event that no longer counts.
type voidNote struct {
	Reason string    `json:"reason"`
	Time   time.Time `json:"time"`
}

func (m *meter) voidEvent(by actor, user userID, id ulid.ULID, why string) (ev *event, duplicate bool, err error) {
	err = m.withAccount(user, 1, func(t *txn, a *account) error {
		// The note is read first: if retention takes both in between, the event is gone too.
		note, err := t.latest.void(locateEvent(id))
		if err != nil {
			return err
		}
		if ev, err = t.store.event(locateEvent(id)); err != nil {
			return err
		}
		if ev == nil || ev.user != user || ev.id() != id {
			return notFound("this user has no such event; GET /usage/{id}/events lists them")
		}
		if ev.void, duplicate = note, note != nil; duplicate {
			return nil
		}
		if ev.day <= t.closedThrough {
			return &fault{code: codeDayClosed, detail: fmt.Sprintf("days through %s are closed; credit the user on a later invoice", t.closedThrough)}
		}
		today, err := t.dayUsage(a, ev.day)
		if err != nil {
			return err
		}
		before := ev.audited()
		ev.void = &voidNote{Reason: why, Time: t.timestamp()}
		t.putVoid(ev)
		t.count(a, today, today.counterFor(ev.countedAs, nil), total{-1, -ev.quantity})
		t.audit(by, "event.void", id.String(), before, ev.audited())
		return nil
	})
	return ev, duplicate, err
}

func (ev *event) audited() json.RawMessage {
	var out jsonWriter
	out.object("")
	ev.render(&out)
	out.endObject()
	return json.RawMessage(out)
}
