package main

import (
	"context"
	"fmt"
	"time"
)

// A quota is what the admin has set for one user. Once stored it is replaced, never changed.
type quota struct {
	Plan        planName        `json:"plan,omitzero"`
	limitFields                 // They override the plan's.
	Suspended   bool            `json:"suspended,omitzero"`
	Billing     billingSchedule `json:"billing_changes,omitempty"`
	// A deleted quota stays in the ledger if its billing changes still date past cycles.
	Deleted   bool      `json:"deleted,omitzero"`
	UpdatedAt time.Time `json:"updated_at"`
}

var noQuota = &quota{Deleted: true}

// A quotaEdit changes the fields that its request named.
type quotaEdit func(q *quota, today day)

func (m *meter) setQuota(ctx context.Context, by actor, user userID, edit quotaEdit) (result terms, err error) {
	err = m.updateUser(ctx, user, func(d *draft) error {
		next := *d.terms.quota
		next.Deleted = false
		edit(&next, d.today)
		if next.Plan != "" && d.plans[next.Plan] == nil {
			return invalid("plan", fmt.Sprintf("names no plan; create it with PUT /plans/%s", next.Plan))
		}
		if len(next.Billing) > max(maxBillingChanges, len(d.terms.quota.Billing)) {
			return tableFull(maxBillingChanges, "changes of one user's billing_day; keep the current one")
		}
		d.replaceQuota(by, "quota.set", &next)
		result = d.terms
		return nil
	})
	return result, err
}

func (m *meter) deleteQuota(ctx context.Context, by actor, user userID) error {
	return m.updateUser(ctx, user, func(d *draft) error {
		if q := d.terms.quota; !q.Deleted {
			d.replaceQuota(by, "quota.delete", &quota{Deleted: true, Billing: q.Billing.changed(1, d.today)})
		}
		return nil
	})
}

func (d *draft) replaceQuota(by actor, action string, next *quota) {
	next.UpdatedAt = d.timestamp()
	d.changes.quota, d.changes.audit = next, d.audit(by, action, string(d.user), d.terms.quota.record(), next.record())
	d.terms = d.termsOf(next)
}

func (m *meter) listQuotas(ctx context.Context, after userID, visit func(userID, terms) error) error {
	return m.read(ctx, func(c conditions, v view) error {
		return v.quotas(after, func(user userID, q *quota) error {
			if q.Deleted {
				return nil
			}
			return visit(user, c.termsOf(q))
		})
	})
}

// A quotaRecord is a quota as the audit trail shows it: in the fields that set it.
type quotaRecord struct {
	limitFields
	Plan       *planName `json:"plan"`
	BillingDay int       `json:"billing_day"`
	Suspended  bool      `json:"suspended"`
}

func (q *quota) record() *quotaRecord {
	return nullUnless(!q.Deleted, quotaRecord{q.limitFields, nullIfZero(q.Plan), q.Billing.dayOfMonth(), q.Suspended})
}
