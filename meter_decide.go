package main

import (
	"math"
	"slices"
	"time"
)

// A reason names what refuses a call: a limit, a suspension, or too many open holds.
type reason string

const (
	dailyLimit    reason = "daily_limit"
	monthlyLimit  reason = "monthly_limit"
	endpointLimit reason = "endpoint_limits"
	rateLimit     reason = "rate_limit"
	suspended     reason = "suspended"
	tooManyHolds  reason = "open_holds"
)

// never is the wait of a refusal that time alone will not lift.
const never = time.Duration(math.MaxInt64)

// A gauge is a limit in one period, and how much of it is taken.
type gauge struct {
	limit
	used, held int64
	days       span // empty for a window
	resets     time.Time
}

// emptyGauges places a user's limits in the periods that hold a day.
func (c *conditions) emptyGauges(t *terms, on day, endpoints []limit) []gauge {
	limits := t.limits(make([]limit, 0, 4), endpoints)
	gauges := make([]gauge, len(limits))
	for i, l := range limits {
		g := &gauges[i]
		switch g.limit = l; l.per {
		case perDay:
			g.days = span{on, on}
		case perMonth:
			g.days = t.quota.Billing.cycle(on)
		case perWindow:
			continue
		}
		g.resets = c.calendar.start(g.days.to + 1)
		g.window = g.resets.Sub(c.calendar.start(g.days.from))
	}
	return gauges
}

// measure returns the user's gauges on a day, with the limits of the given endpoints.
func (d *draft) measure(on day, endpoints []limit) []gauge {
	gauges := d.emptyGauges(&d.terms, on, endpoints)
	for i := range gauges {
		if g := &gauges[i]; g.per == perWindow {
			window := d.account.window(g.rate())
			g.used, g.resets = window.used, d.now.Add(window.resetsIn)
		} else {
			g.used, g.held = d.used(g.days, g.endpoint), d.held(g)
		}
	}
	return gauges
}

func (g *gauge) rate() rate { return rate{int64(g.size), g.window} }

func (g *gauge) room() int64 { return max(0, int64(g.size)-g.used-g.held) }

// cost is what a call of some quantity takes from the gauge.
func (g *gauge) cost(quantity int64) int64 {
	if g.meter == calls {
		return 1
	}
	return quantity
}

// covers reports whether usage of a day and an endpoint counts in the gauge.
func (g *gauge) covers(d day, name endpoint) bool {
	return g.per != perWindow && g.days.contains(d) && g.endpoint.includes(name)
}

// wait returns how long it will be until the gauge has room for a cost.
func (g *gauge) wait(cost int64, holds []hold, now time.Time) time.Duration {
	if cost > int64(g.size) {
		return never
	}
	lacking := g.used + g.held + cost - int64(g.size)
	for i := 0; i < len(holds) && holds[i].expires.Before(g.resets); i++ {
		if h := &holds[i]; g.covers(h.day, h.endpoint) {
			if lacking -= h.quantity; lacking <= 0 {
				return h.expires.Sub(now)
			}
		}
	}
	return g.resets.Sub(now)
}

// A decision says whether a call may go on, and where its user stands.
type decision struct {
	verdict
	user   userID
	now    time.Time
	gauges []gauge // The first is today's, even for a user who has no daily limit.
}

type verdict struct {
	allowed   bool
	overLimit bool // It is allowed only because limits are not enforced.
	reason    reason
	wait      time.Duration
}

// decide is where every limit is decided. A call passes only if every limit has room. If several
// lack it, the one with the longest wait is the reason.
func (d *draft) decide(name endpoint, quantity int64) decision {
	gauges, v := d.measure(d.today, d.terms.Endpoints.matching(name)), verdict{allowed: true}
	for i := range gauges {
		g := &gauges[i]
		if cost := g.cost(quantity); g.size.isFinite() && cost > g.room() {
			if wait := g.wait(cost, d.liveHolds(), d.now); v.allowed || wait > v.wait {
				v = verdict{reason: g.name, wait: wait}
			}
		}
	}
	if d.terms.quota.Suspended {
		v = verdict{reason: suspended, wait: never}
	} else if !v.allowed && !d.terms.enforced() {
		v = verdict{allowed: true, overLimit: true}
	}
	return decision{v, d.user, d.now, gauges}
}

func (d *decision) today() *gauge { return &d.gauges[0] }

// remaining is the least room under the limits that all of a user's units count in, or nil if there are none.
func (d *decision) remaining() *int64 {
	room := int64(math.MaxInt64)
	for i := range d.gauges {
		if g := &d.gauges[i]; g.size.isFinite() && g.meter == units && g.endpoint == "" {
			room = min(room, g.room())
		}
	}
	return nullUnless(room < math.MaxInt64, room)
}

func (d *decision) isPastALimit() bool {
	return slices.ContainsFunc(d.gauges, func(g gauge) bool { return g.size.isFinite() && g.used+g.held > int64(g.size) })
}

// A limitStatus is a gauge as replies and alerts show it.
type limitStatus struct {
	Name      reason    `json:"name"`
	Endpoint  endpoint  `json:"endpoint,omitzero"`
	Source    source    `json:"source"`
	Limit     *int64    `json:"limit"`
	Used      int64     `json:"used"`
	Held      int64     `json:"held"`
	Remaining *int64    `json:"remaining"`
	From      date      `json:"from,omitzero"`
	To        date      `json:"to,omitzero"`
	ResetsAt  time.Time `json:"resets_at"`
}

func (g *gauge) status() limitStatus {
	return limitStatus{
		Name: g.name, Endpoint: g.endpoint, Source: g.source, Limit: g.size.orNull(), Used: g.used, Held: g.held,
		Remaining: nullUnless(g.size.isFinite(), g.room()), From: date(g.days.from), To: date(g.days.to), ResetsAt: g.resets.UTC(),
	}
}
