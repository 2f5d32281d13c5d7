package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
)

// A quota is what the admin has set for one user. Once stored it is replaced, never changed.
type quota struct {
	Plan        planName        `json:"plan,omitzero"`
	NextPlan    planName        `json:"next_plan,omitzero"`
	NextPlanOn  day             `json:"next_plan_on,omitzero"`
	limitFields                 // They override the plan's.
	Suspended   bool            `json:"suspended,omitzero"`
	Parent      userID          `json:"parent,omitzero"`
	Billing     billingSchedule `json:"billing_changes,omitempty"`
	Past        pastTerms       `json:"past,omitempty"`
	Members     int             `json:"members,omitzero"` // how many users have this one as their parent
	Deleted     bool            `json:"deleted,omitzero"`
	UpdatedAt   time.Time       `json:"updated_at"`
}

var noQuota = &quota{Deleted: true}

// isEmpty is true of a quota that a ledger need not keep. Other deleted ones still hold the user's past, or members.
func (q *quota) isEmpty() bool {
	return q.Deleted && len(q.Billing) == 0 && len(q.Past) == 0 && q.Members == 0 && q.Plan == "" && q.limitFields == limitFields{}
}

// on returns the quota as it is on a day. This is all that it takes for a change of plan to happen.
func (q *quota) on(today day) *quota {
	if q.NextPlan == "" || today < q.NextPlanOn {
		return q
	}
	next := *q
	next.Plan, next.NextPlan, next.NextPlanOn = q.NextPlan, "", 0
	next.Past = q.Past.changed(q.cycleTerms(q.Plan), q.cycleTerms(q.NextPlan), q.NextPlanOn)
	return &next
}

// A reference is something that a quota names. Ledgers index quotas by it.
type reference struct {
	kind referenceKind
	name string
}

// A referenceKind's number is stored.
type referenceKind uint8

const (
	ofPlan referenceKind = iota + 1
	ofMeter
	ofParent
)

func (q *quota) references() (all []reference) {
	add := func(kind referenceKind, name string) {
		if r := (reference{kind, name}); name != "" && !q.Deleted && !slices.Contains(all, r) {
			all = append(all, r)
		}
	}
	add(ofPlan, string(q.Plan))
	add(ofPlan, string(q.NextPlan))
	add(ofParent, string(q.Parent))
	for _, l := range q.Limits.all() {
		if !l.meter.isBuiltIn() {
			add(ofMeter, string(l.meter))
		}
	}
	return all
}

// A quotaEdit holds the fields that a request named. The others are nil or zero.
type quotaEdit struct {
	user           userID
	limits         limitEdits
	plan, nextPlan *planName
	nextPlanOn     *day
	suspended      *bool
	parent         *userID
	billingDay     int
	cycleStart     day
	dryRun         bool
}

// limitEdits set one field each.
type limitEdits []func(*limitFields)

func (edits limitEdits) on(f limitFields) limitFields {
	for _, edit := range edits {
		edit(&f)
	}
	return f
}

// A quotaState is a user's terms on a day.
type quotaState struct {
	user userID
	terms
	today day
}

func (m *meter) setQuota(ctx context.Context, by actor, edit *quotaEdit) (result quotaState, err error) {
	err = m.updateUser(ctx, edit.user, func(d *draft) error {
		before := d.terms.quota
		next := *before
		next.Deleted, next.limitFields = false, edit.limits.on(before.limitFields)
		next.keepOneSpelling(next.Limits != before.Limits)
		next.Suspended, next.Parent = *cmp.Or(edit.suspended, &before.Suspended), *cmp.Or(edit.parent, &before.Parent)
		if err := firstError(d.editPlans(&next, edit), d.editBilling(&next, edit), d.checkLimits(&next.limitFields)); err != nil {
			return err
		}
		err := d.replaceQuota(by, "quota.set", &next)
		if result = (quotaState{d.user, d.terms, d.today}); err == nil && edit.dryRun {
			return errEnough
		}
		return err
	})
	return result, unlessEnough(err)
}

func (c *conditions) editPlans(q *quota, edit *quotaEdit) error {
	if edit.plan != nil && *edit.plan != q.Plan {
		// A customer who upgrades during a trial must not drop to the free plan when it ends.
		if q.Plan = *edit.plan; edit.nextPlan == nil && edit.nextPlanOn == nil {
			q.NextPlan, q.NextPlanOn = "", 0
		}
	}
	q.NextPlan, q.NextPlanOn = *cmp.Or(edit.nextPlan, &q.NextPlan), *cmp.Or(edit.nextPlanOn, &q.NextPlanOn)
	switch {
	case q.NextPlan == "" && edit.nextPlanOn == nil || q.NextPlanOn == 0 && edit.nextPlan == nil:
		q.NextPlan, q.NextPlanOn = "", 0 // Clearing one of the two clears both.
	case q.NextPlan == "" && q.NextPlanOn != 0:
		return missing("next_plan")
	case q.NextPlan != "" && q.NextPlanOn == 0:
		return missing("next_plan_on")
	case q.NextPlan != "" && q.NextPlanOn <= c.today:
		return invalid("next_plan_on", fmt.Sprintf("must be a future day, and today is %s; to change the plan now, send plan", c.today))
	}
	return firstError(c.checkPlan("plan", q.Plan), c.checkPlan("next_plan", q.NextPlan))
}

func (s *settings) checkPlan(field string, name planName) error {
	if name != "" && s.plan(name) == nil {
		return invalid(field, fmt.Sprintf("names no plan; create it with PUT /plans/%s", name))
	}
	return nil
}

func (c *conditions) editBilling(q *quota, edit *quotaEdit) error {
	changes, start := len(q.Billing), edit.cycleStart
	switch dayOfMonth := cmp.Or(edit.billingDay, start.midnightUTC().Day()); {
	case start == 0 && edit.billingDay != 0:
		q.Billing = q.Billing.changed(edit.billingDay, c.today)
	case start == 0:
	case occurrence(dayOfMonth, start, 0) != start:
		return invalid("cycle_start", "is not on the billing_day; leave billing_day out, since cycle_start sets it")
	case start > c.today || nextOccurrence(dayOfMonth, start+1) <= c.today:
		return invalid("cycle_start", fmt.Sprintf("must be the first day of the cycle that holds today, %s, so less than a month ago", c.today))
	case start <= c.closedThrough:
		return invalid("cycle_start", fmt.Sprintf("must be after the closed days, which end on %s", c.closedThrough))
	default:
		q.Billing = q.Billing.startedOn(start, dayOfMonth)
	}
	if len(q.Billing) > max(maxBillingChanges, changes) {
		return tableFull(maxBillingChanges, "changes of one user's billing_day; keep the current one")
	}
	return nil
}

func (m *meter) deleteQuota(ctx context.Context, by actor, user userID) error {
	return m.updateUser(ctx, user, func(d *draft) error {
		if q := d.terms.quota; !q.Deleted {
			return d.replaceQuota(by, "quota.delete", &quota{Deleted: true, Billing: q.Billing.changed(1, d.today), Members: q.Members})
		}
		return nil
	})
}

func (d *draft) replaceQuota(by actor, action string, next *quota) error {
	before := d.terms.quota
	if err := d.changePool(next.Parent); err != nil {
		return err
	}
	next.UpdatedAt = d.timestamp()
	next.Past = before.Past.changed(before.cycleTerms(before.Plan), next.cycleTerms(next.Plan), d.today).thinned(next.Billing, d.today)
	d.changes.quota, d.changes.audit = next, d.audit(by, action, string(d.user), before.record(), next.record())
	d.terms = d.termsOf(next)
	return nil
}

// changePool counts the user out of its pool, and into that of a parent unless that is "".
func (d *draft) changePool(parent userID) error {
	if parent == d.terms.quota.Parent {
		return nil
	}
	pool, err := d.other(parent)
	switch {
	case pool == nil:
	case pool == d || parent.isErased():
		return invalid("parent", "must be another user, and not an erased one")
	case pool.terms.quota.Parent != "":
		return invalid("parent", fmt.Sprintf("is a member of %s, and a parent has no parent", pool.terms.quota.Parent))
	case d.terms.quota.Members > 0:
		return invalid("parent", "cannot be set for a user who has members, since a parent has no parent")
	case pool.terms.quota.Members >= maxMembers:
		return tableFull(maxMembers, "members in a pool")
	default:
		pool.countMembers(1)
	}
	if d.pool != nil {
		d.pool.countMembers(-1)
	}
	return err
}

func (d *draft) countMembers(change int) {
	d.changes.quota = new(*d.terms.quota)
	d.changes.quota.Members += change
}

// listQuotas lists the members of a parent, or everyone for "".
func (m *meter) listQuotas(ctx context.Context, parent, after userID, visit func(quotaState) error) error {
	var naming reference
	if parent != "" {
		naming = reference{ofParent, string(parent)}
	}
	return m.read(ctx, func(c conditions, v view) error {
		return v.quotas(naming, after, func(user userID, q *quota) error {
			if q.Deleted {
				return nil
			}
			return visit(quotaState{user, c.termsOf(q), c.today})
		})
	})
}

// A quotaRecord is a quota as the audit trail shows it: in the fields that set it.
type quotaRecord struct {
	limitFields
	Plan       *planName `json:"plan"`
	NextPlan   planName  `json:"next_plan,omitzero"`
	NextPlanOn date      `json:"next_plan_on,omitzero"`
	Parent     shownUser `json:"parent,omitzero"`
	BillingDay int       `json:"billing_day"`
	Suspended  bool      `json:"suspended"`
}

func (q *quota) record() *quotaRecord {
	return nullUnless(!q.Deleted, quotaRecord{
		q.limitFields, nullIfZero(q.Plan), q.NextPlan, date(q.NextPlanOn), shownUser(q.Parent), q.Billing.dayOfMonth(), q.Suspended,
	})
}
