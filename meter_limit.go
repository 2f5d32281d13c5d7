package main

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"time"
)

// A limit is a number of units. The zero value means that none was named.
type limit int64

const unlimited limit = -1

func (l limit) isFinite() bool { return l > 0 }

func (l limit) MarshalJSON() ([]byte, error) {
	if l == unlimited {
		return []byte(`"unlimited"`), nil
	}
	return strconv.AppendInt(nil, int64(l), 10), nil
}

func (l *limit) UnmarshalJSON(data []byte) error {
	if string(data) == `"unlimited"` {
		*l = unlimited
		return nil
	}
	return json.Unmarshal(data, (*int64)(l))
}

// endpointLimits are daily limits, in compareFold order.
type endpointLimits []endpointLimit

type endpointLimit struct {
	endpoint endpoint
	limit    limit
}

func (limits endpointLimits) search(name endpoint) (index int, found bool) {
	return slices.BinarySearchFunc(limits, name, func(l endpointLimit, name endpoint) int {
		return compareFold(l.endpoint, name)
	})
}

// matching returns the one limit that applies to an endpoint, or none.
func (limits endpointLimits) matching(name endpoint) endpointLimits {
	if i, found := limits.search(name); found {
		return limits[i : i+1]
	}
	return nil
}

func (limits endpointLimits) MarshalJSON() ([]byte, error) {
	byName := make(map[endpoint]limit, len(limits))
	for _, l := range limits {
		byName[l.endpoint] = l.limit
	}
	return json.Marshal(byName)
}

func (limits *endpointLimits) UnmarshalJSON(data []byte) error {
	var byName map[endpoint]limit
	err := json.Unmarshal(data, &byName)
	*limits = make(endpointLimits, 0, len(byName))
	for _, name := range slices.SortedFunc(maps.Keys(byName), compareFold) {
		*limits = append(*limits, endpointLimit{name, byName[name]})
	}
	return err
}

// rules are what a plan or a user's overrides name. Zero values name nothing.
type rules struct {
	Daily      limit          `json:"daily_limit,omitzero"`
	Monthly    limit          `json:"monthly_limit,omitzero"`
	Endpoints  endpointLimits `json:"endpoint_limits,omitzero"`
	Rate       limit          `json:"rate_limit,omitzero"`
	RateWindow int64          `json:"rate_window_seconds,omitzero"`
	Enforce    *bool          `json:"enforce,omitzero"`

	patterns []pattern // compiled from Endpoints
}

type plan struct {
	Name planName `json:"name"`
	rules
	UpdatedAt time.Time `json:"updated_at"`
}

// A quota is what the admin has set for one user. Once shared it is never changed.
type quota struct {
	Plan planName `json:"plan,omitzero"`
	rules
	Suspended bool            `json:"suspended,omitzero"`
	Billing   billingSchedule `json:"billing_changes,omitempty"`
	// A deleted quota stays on disk if its billing changes still date past cycles.
	Deleted   bool      `json:"deleted,omitzero"`
	UpdatedAt time.Time `json:"updated_at"`
}

var noQuota = &quota{Deleted: true}

// A source says where a limit was set.
type source string

const (
	fromOverride source = "override"
	fromPlan     source = "plan"
	fromDefault  source = "default"
)

// terms are the rules that bind one user: each override, else the plan's value.
type terms struct {
	rules
	quota *quota
}

// resolveTerms takes the user's plan, or nil for a user who has none.
func resolveTerms(q *quota, p *plan, defaultDaily limit) terms {
	t := terms{rules{Daily: defaultDaily, RateWindow: defaultRateWindow}, q}
	if p != nil {
		t.Daily = 0
		t.overlay(&p.rules)
	}
	t.overlay(&q.rules)
	return t
}

func (r *rules) overlay(over *rules) {
	replace(&r.Daily, over.Daily)
	replace(&r.Monthly, over.Monthly)
	replace(&r.Rate, over.Rate)
	replace(&r.RateWindow, over.RateWindow)
	replace(&r.Enforce, over.Enforce)
	if over.Endpoints != nil {
		r.Endpoints, r.patterns = over.Endpoints, over.patterns
	}
}

func replace[T comparable](current *T, unlessZero T) {
	if unlessZero != *new(T) {
		*current = unlessZero
	}
}

func (r *rules) compile() { r.patterns = compilePatterns(r.Endpoints) }

func (r *rules) enforced() bool { return r.Enforce == nil || *r.Enforce }

func (t *terms) rate() rate { return rate{int64(t.Rate), time.Duration(t.RateWindow) * time.Second} }

func (t *terms) source(overridden bool) source {
	switch {
	case overridden:
		return fromOverride
	case t.quota.Plan != "":
		return fromPlan
	}
	return fromDefault
}
