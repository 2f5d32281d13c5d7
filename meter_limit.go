package main

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"sync"
	"time"
)

// A limit allows so much of a meter in each period. Decisions, alerts and reports know only this
// type; terms.limits turns the fields of plans and quotas into it.
type limit struct {
	meter    meterName
	per      period
	window   time.Duration // how long the period is, for perWindow
	endpoint endpoint      // If set, only this endpoint counts.
	size     limitSize

	name   reason // the field that set it, and the reason when it refuses
	source source
}

type meterName string

const (
	units meterName = "units"
	calls meterName = "calls"
)

type period uint8

const (
	perDay    period = iota
	perMonth         // the user's billing cycle
	perWindow        // opened by the first call after the last one ended
)

// A source says where a limit was set.
type source string

const (
	fromOverride source = "override"
	fromPlan     source = "plan"
	fromDefault  source = "default"
)

// A limitSize is above 0, or unlimited. The zero value means that none was named.
type limitSize int64

const unlimited limitSize = -1

func (s limitSize) isFinite() bool { return s > 0 }

// orNull is the size as replies show it.
func (s limitSize) orNull() *int64 { return nullUnless(s.isFinite(), int64(s)) }

func (s limitSize) MarshalJSON() ([]byte, error) {
	if s == unlimited {
		return []byte(`"unlimited"`), nil
	}
	return strconv.AppendInt(nil, int64(s), 10), nil
}

func (s *limitSize) UnmarshalJSON(data []byte) error {
	if string(data) == `"unlimited"` {
		*s = unlimited
		return nil
	}
	return json.Unmarshal(data, (*int64)(s))
}

// limitFields are limits as a plan or a quota spells and stores them. A zero value names nothing.
type limitFields struct {
	Daily      limitSize       `json:"daily_limit,omitzero"`
	Monthly    limitSize       `json:"monthly_limit,omitzero"`
	Endpoints  *endpointLimits `json:"endpoint_limits,omitzero"`
	Rate       limitSize       `json:"rate_limit,omitzero"`
	RateWindow int64           `json:"rate_window_seconds,omitzero"`
	Enforce    *bool           `json:"enforce,omitzero"`
}

// over returns the fields that f names, and those of base for the rest.
func (f *limitFields) over(base limitFields) limitFields {
	return limitFields{
		cmp.Or(f.Daily, base.Daily), cmp.Or(f.Monthly, base.Monthly), cmp.Or(f.Endpoints, base.Endpoints),
		cmp.Or(f.Rate, base.Rate), cmp.Or(f.RateWindow, base.RateWindow), cmp.Or(f.Enforce, base.Enforce),
	}
}

func (f *limitFields) enforced() bool { return f.Enforce == nil || *f.Enforce }

// terms are the fields that bind one user: each of the quota's overrides, else the plan's.
type terms struct {
	limitFields
	quota *quota
}

func (c *conditions) termsOf(q *quota) terms {
	base := limitFields{RateWindow: defaultRateWindow}
	if p := c.plans[q.Plan]; p != nil {
		base = p.over(base)
	} else {
		base.Daily = c.defaultDaily
	}
	return terms{q.over(base), q}
}

// limits appends the user's limits, with those of the given endpoints. The day's comes first,
// even if it has no size, since every answer tells what was used today.
func (t *terms) limits(list []limit, endpoints []limit) []limit {
	add := func(l limit, overridden bool) {
		if l.source = fromDefault; overridden {
			l.source = fromOverride
		} else if t.quota.Plan != "" {
			l.source = fromPlan
		}
		list = append(list, l)
	}
	add(limit{name: dailyLimit, meter: units, per: perDay, size: t.Daily}, t.quota.Daily != 0)
	if t.Monthly != 0 {
		add(limit{name: monthlyLimit, meter: units, per: perMonth, size: t.Monthly}, t.quota.Monthly != 0)
	}
	for _, l := range endpoints {
		add(l, t.quota.Endpoints != nil)
	}
	if t.Rate.isFinite() {
		window := time.Duration(t.RateWindow) * time.Second
		add(limit{name: rateLimit, meter: calls, per: perWindow, window: window, size: t.Rate}, t.quota.Rate != 0)
	}
	return list
}

// endpointLimits are daily limits by endpoint. A nil one has none.
type endpointLimits struct {
	sorted   []limit          // in compareFold order
	patterns func() []pattern // the same limits as the gate reads them, compiled at its first call
}

func newEndpointLimits(sizes map[endpoint]limitSize) *endpointLimits {
	sorted := make([]limit, 0, len(sizes))
	for name, size := range sizes {
		sorted = append(sorted, limit{name: endpointLimit, meter: units, per: perDay, endpoint: name, size: size})
	}
	slices.SortFunc(sorted, func(a, b limit) int { return compareFold(a.endpoint, b.endpoint) })
	return &endpointLimits{sorted, sync.OnceValue(func() []pattern { return compilePatterns(sorted) })}
}

func (e *endpointLimits) all() []limit {
	if e == nil {
		return nil
	}
	return e.sorted
}

// matching returns the one limit that applies to an endpoint, or none.
func (e *endpointLimits) matching(name endpoint) []limit {
	if i, found := slices.BinarySearchFunc(e.all(), name, func(l limit, name endpoint) int { return compareFold(l.endpoint, name) }); found {
		return e.sorted[i : i+1]
	}
	return nil
}

func (e *endpointLimits) MarshalJSON() ([]byte, error) {
	sizes := make(map[endpoint]limitSize, len(e.sorted))
	for _, l := range e.sorted {
		sizes[l.endpoint] = l.size
	}
	return json.Marshal(sizes)
}

func (e *endpointLimits) UnmarshalJSON(data []byte) error {
	var sizes map[endpoint]limitSize
	err := json.Unmarshal(data, &sizes)
	*e = *newEndpointLimits(sizes)
	return err
}
