package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"
)

// A plan is limits that many users share. Once stored it is replaced, never changed.
type plan struct {
	Name planName `json:"name"`
	limitFields
	UpdatedAt time.Time `json:"updated_at"`

	Past    pastTerms `json:"past,omitempty"`
	Deleted bool      `json:"deleted,omitzero"` // It is kept only for its past.
}

// plan returns nil for one that is deleted or unknown.
func (s *settings) plan(name planName) *plan {
	if p := s.plans[name]; p != nil && !p.Deleted {
		return p
	}
	return nil
}

func (s *settings) livePlans() (plans []*plan) {
	for _, name := range slices.Sorted(maps.Keys(s.plans)) {
		if p := s.plan(name); p != nil {
			plans = append(plans, p)
		}
	}
	return plans
}

// record is the plan as the audit trail shows it.
func (p *plan) record() *plan {
	if p == nil || p.Deleted {
		return nil
	}
	return &plan{Name: p.Name, limitFields: p.limitFields, UpdatedAt: p.UpdatedAt}
}

func errNoPlan(name planName) error {
	return notFound(fmt.Sprintf("there is no plan %s; GET /plans lists them", name))
}

// setPlan fills in the plan's time.
func (m *meter) setPlan(ctx context.Context, by actor, p *plan) error {
	return m.configure(ctx, func(c conditions, _ view, next *settings) (*auditEntry, error) {
		switch {
		case c.plan(p.Name) == nil && len(c.livePlans()) >= maxPlans:
			return nil, tableFull(maxPlans, "plans; delete one, or give the user overrides")
		case c.plans[p.Name] == nil && len(c.plans) >= maxPlanNames:
			return nil, tableFull(maxPlanNames, "plans with the deleted ones that invoices rest on; use the name of a deleted one again")
		}
		return c.replacePlan(by, "plan.set", p, next), c.checkLimits(&p.limitFields)
	})
}

func (m *meter) deletePlan(ctx context.Context, by actor, name planName) error {
	return m.configure(ctx, func(c conditions, v view, next *settings) (*auditEntry, error) {
		if c.plan(name) == nil {
			return nil, errNoPlan(name)
		}
		return c.replacePlan(by, "plan.delete", &plan{Name: name, Deleted: true}, next),
			v.quotas(reference{ofPlan, string(name)}, "", func(user userID, q *quota) error {
				if q = q.on(c.today); q.Plan != name && q.NextPlan != name {
					return nil // The user's time on it has run out.
				}
				return &fault{code: codePlanInUse, detail: fmt.Sprintf("the plan has users, such as %s; move them to another plan first", user)}
			})
	})
}

func (c *conditions) replacePlan(by actor, action string, p *plan, next *settings) *auditEntry {
	before := c.plans[p.Name]
	if before == nil {
		before = &plan{Deleted: true}
	}
	p.UpdatedAt, p.Past = c.timestamp(), before.Past.changed(before.cycleTerms(""), p.cycleTerms(""), c.today)
	next.plans = with(maps.Clone(c.plans), p.Name, p)
	if p.Deleted && !slices.ContainsFunc(p.Past, func(t endedTerms) bool { return len(t.Allowances) > 0 }) {
		delete(next.plans, p.Name)
	}
	return c.audit(by, action, string(p.Name), before.record(), p.record())
}
