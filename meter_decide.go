package main

import (
	"math"
	"slices"
	"time"
)

// A reason names what refuses a call: a limit's field, or one of the last two.
type reason string

const (
	dailyLimit    reason = "daily_limit"
	monthlyLimit  reason = "monthly_limit"
	endpointsRule reason = "endpoint_limits"
	rateLimit     reason = "rate_limit"
	suspended     reason = "suspended"
	tooManyHolds  reason = "open_holds"
)

// never is the wait of a refusal that time alone will not lift.
const never = time.Duration(math.MaxInt64)

// A gauge is one limit, and how much of it is taken.
type gauge struct {
	name       reason
	endpoint   endpoint // of an endpoint limit
	source     source
	limit      limit
	used, held int64
	days       span // not of a rate limit
	window     time.Duration
	resets     time.Time
}

func (g *gauge) room() int64 { return max(0, int64(g.limit)-g.used-g.held) }

// cost is what a call takes from the gauge: a rate limit counts calls, not units.
func (g *gauge) cost(quantity int64) int64 {
	if g.name == rateLimit {
		return 1
	}
	return quantity
}

func (g *gauge) covers(h *hold) bool {
	return g.name != rateLimit && g.days.contains(h.day) &&
		(g.endpoint == "" || compareFold(g.endpoint, h.endpoint) == 0)
}

// wait returns how long it will be until the gauge has room for cost.
func (g *gauge) wait(cost int64, holds []hold, now time.Time) time.Duration {
	if cost > int64(g.limit) {
		return never
	}
	lacking := g.used + g.held + cost - int64(g.limit)
	for i := 0; i < len(holds) && holds[i].expires.Before(g.resets); i++ {
		if g.covers(&holds[i]) {
			if lacking -= holds[i].quantity; lacking <= 0 {
				return holds[i].expires.Sub(now)
			}
		}
	}
	return g.resets.Sub(now)
}

// A standing is all that a decision about one user depends on.
type standing struct {
	terms terms
	// gauges starts with the day's, even for a user who has no daily limit.
	gauges []gauge
}

func (s *standing) today() *gauge { return &s.gauges[0] }

// remaining is the least room under the day and the month.
func (s *standing) remaining() (room int64, limited bool) {
	room = math.MaxInt64
	for i := range s.gauges {
		if g := &s.gauges[i]; g.limit.isFinite() && (g.name == dailyLimit || g.name == monthlyLimit) {
			room, limited = min(room, g.room()), true
		}
	}
	return room, limited
}

// isOverage reports whether limits that are not enforced have been passed.
func (s *standing) isOverage() bool {
	return !s.terms.enforced() && slices.ContainsFunc(s.gauges, func(g gauge) bool {
		return g.limit.isFinite() && g.used+g.held > int64(g.limit)
	})
}

// add updates the gauges for a call that was just charged or held.
func (s *standing) add(quantity int64, held bool) {
	for i := range s.gauges {
		if g := &s.gauges[i]; held && g.name != rateLimit {
			g.held += quantity
		} else {
			g.used += g.cost(quantity)
		}
	}
}

type verdict struct {
	allowed   bool
	overLimit bool // allowed only because limits are not enforced
	reason    reason
	wait      time.Duration
}

// decide is the quota decision. A call passes only if every limit has room;
// if several lack it, the one with the longest wait is the reason.
// The holds are the user's open ones, soonest to expire first.
func decide(s *standing, holds []hold, quantity int64, now time.Time) verdict {
	if s.terms.quota.Suspended {
		return verdict{reason: suspended, wait: never}
	}
	v := verdict{allowed: true}
	for i := range s.gauges {
		g := &s.gauges[i]
		if cost := g.cost(quantity); g.limit.isFinite() && cost > g.room() {
			if wait := g.wait(cost, holds, now); v.allowed || wait > v.wait {
				v = verdict{reason: g.name, wait: wait}
			}
		}
	}
	if !v.allowed && !s.terms.enforced() {
		return verdict{allowed: true, overLimit: true}
	}
	return v
}

// measure appends the gauges of a user's day: the day's own, the billing
// cycle's if there is a monthly limit, and those of the given endpoint limits.
func (c calendar) measure(gauges []gauge, t *terms, today *dayUsage, cycle cycleUsage, endpoints endpointLimits, holds []hold) []gauge {
	over := func(days span) gauge {
		resets := c.start(days.to + 1)
		return gauge{days: days, resets: resets, window: resets.Sub(c.start(days.from))}
	}
	add := func(g gauge, name reason, l limit, overridden bool, used int64) {
		g.name, g.limit, g.source, g.used = name, l, t.source(overridden), used
		for i := range holds {
			if g.covers(&holds[i]) {
				g.held += holds[i].quantity
			}
		}
		gauges = append(gauges, g)
	}
	daily := over(span{today.day, today.day})
	add(daily, dailyLimit, t.Daily, t.quota.Daily != 0, today.used)
	if t.Monthly != 0 {
		add(over(cycle.days), monthlyLimit, t.Monthly, t.quota.Monthly != 0, cycle.used)
	}
	for _, l := range endpoints {
		daily.endpoint = l.endpoint
		add(daily, endpointsRule, l.limit, t.quota.Endpoints != nil, today.usedBy(l.endpoint))
	}
	return gauges
}
