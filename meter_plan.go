package main

import (
	"context"
	"fmt"
	"maps"
	"time"
)

// A plan is limits that many users share. Once stored it is replaced, never changed.
type plan struct {
	Name planName `json:"name"`
	limitFields
	UpdatedAt time.Time `json:"updated_at"`
}

func errNoPlan(name planName) error {
	return notFound(fmt.Sprintf("there is no plan %s; GET /plans lists them", name))
}

// setPlan fills in the plan's time.
func (m *meter) setPlan(ctx context.Context, by actor, p *plan) error {
	return m.configure(ctx, func(c conditions, _ view, next *settings) (*auditEntry, error) {
		if c.plans[p.Name] == nil && len(c.plans) >= maxPlans {
			return nil, tableFull(maxPlans, "plans; delete one, or give the user overrides")
		}
		p.UpdatedAt, next.plans = c.timestamp(), maps.Clone(c.plans)
		next.plans[p.Name] = p
		return c.audit(by, "plan.set", string(p.Name), c.plans[p.Name], p), nil
	})
}

func (m *meter) deletePlan(ctx context.Context, by actor, name planName) error {
	return m.configure(ctx, func(c conditions, v view, next *settings) (*auditEntry, error) {
		if c.plans[name] == nil {
			return nil, errNoPlan(name)
		}
		if user, err := v.planUser(name); user != "" || err != nil {
			detail := fmt.Sprintf("the plan has users, such as %s; move them to another plan first", user)
			return nil, firstError(err, &fault{code: codePlanInUse, detail: detail})
		}
		next.plans = maps.Clone(c.plans)
		delete(next.plans, name)
		return c.audit(by, "plan.delete", string(name), c.plans[name], nil), nil
	})
}

func (m *meter) plans(ctx context.Context) (plans map[planName]*plan, err error) {
	err = m.read(ctx, func(c conditions, _ view) error {
		plans = c.plans
		return nil
	})
	return plans, err
}
