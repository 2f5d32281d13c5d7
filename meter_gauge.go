package main

import (
	"math"
	"slices"
	"time"
)

// never is the wait of a refusal that time alone will not lift.
const never = time.Duration(math.MaxInt64)

// usualLimits is room for the limits of most calls, so that their list stays on the stack.
const usualLimits = 8

// A gauge is a limit in one period, and how much of it is taken.
type gauge struct {
	limit
	user       userID
	ofPool     bool
	unit       string // of its meter, in a survey
	used, held int64
	credited   int64 // the part of used that grants covered
	credit     int64 // what live grants add
	days       span  // empty for a window
	resets     time.Time
	wait       time.Duration // until it has room, if it was found to lack it
}

// measure appends the user's gauges on a day, with those of the given endpoints. Given the
// cost of a call, it leaves out those that have no say in it.
func (d *draft) measure(gauges []gauge, on day, cost *tally, endpoints ...endpoint) []gauge {
	limits := d.terms.limits(make([]limit, 0, usualLimits), endpoints...)
	if len(gauges) > 0 && limits[0].source == "" {
		limits = limits[1:] // An answer tells the units today of its own user only.
	}
	gauges = slices.Grow(gauges, len(limits))
	var last *gauge
	for i := range limits {
		if l := &limits[i]; cost == nil || l.meter.isBuiltIn() || l.stopsAll || cost.of(l.meter) > 0 {
			gauges = append(gauges, gauge{limit: *l, user: d.user})
			g := &gauges[len(gauges)-1]
			d.fill(g, on, last)
			last = g
		}
	}
	return gauges
}

// fill takes the period from the last gauge if it can, since dates are slow to work out.
func (d *draft) fill(g *gauge, on day, last *gauge) {
	switch {
	case g.per.isWindow():
		w, _ := d.windowOf(&g.limit)
		g.used, g.resets = w.used, w.ends
		return
	case last != nil && last.per == g.per:
		g.days, g.resets, g.window = last.days, last.resets, last.window
	default:
		if g.days = (span{on, on}); g.per == perMonth {
			g.days = d.terms.quota.Billing.cycle(on)
		}
		g.resets = d.calendar.start(g.days.to + 1)
		g.window = g.resets.Sub(d.calendar.start(g.days.from))
	}
	used := d.used(g.days, g.endpoint)
	if g.used = used.of(g.meter); g.isAllowance() && g.size.isFinite() {
		g.credited = used.credited.of(g.meter)
		granted, claimed := d.credit(g.days, g.meter)
		g.credit = max(0, granted-claimed)
	}
	g.held = d.held(g.days, g.endpoint, g.meter)
}

// capacity is the limit with what grants have added and still add to it. It is negative if there is no limit.
func (g *gauge) capacity() int64 { return int64(g.size) + g.credited + g.credit }

// allowance is what is left of the limit itself.
func (g *gauge) allowance() int64 { return max(0, int64(g.size)-(g.used-g.credited)) }

func (g *gauge) room() int64 { return max(0, g.allowance()+g.credit-g.held) }

func (g *gauge) isPast() bool {
	return g.size.isFinite() && (g.used-g.credited > int64(g.size) && g.credit == 0 || g.held > g.allowance()+g.credit)
}

// take shows an admitted call in the gauge.
func (g *gauge) take(cost int64, isHold bool) {
	if isHold && !g.per.isWindow() {
		g.held += cost
		return
	}
	drawn := min(max(0, cost-g.allowance()), g.credit)
	g.used, g.credited, g.credit = g.used+cost, g.credited+drawn, g.credit-drawn
}

// waitFor returns how long it will be until a gauge has room for a cost, as its holds expire and its period ends.
func (d *draft) waitFor(g *gauge, cost int64) time.Duration {
	var granted, claimed int64
	if g.isAllowance() {
		granted, claimed = d.credit(g.days, g.meter)
	}
	wait, held, holds := never, g.held, d.stored.liveHolds().current(d.today)
	if cost <= int64(g.size)+granted {
		// Holds reserve from grants past the end of their cycle.
		if wait = g.resets.Sub(d.now); cost > int64(g.size)+max(0, g.credit-held) && len(holds) > 0 {
			wait = max(wait, holds[len(holds)-1].expires.Sub(d.now))
		}
	}
	if cost > g.allowance()+granted {
		return wait
	}
	for _, h := range holds {
		if h.expires.Sub(d.now) >= wait {
			break
		}
		if freed := new(h.tally()).of(g.meter); h.day < g.days.from {
			claimed = max(0, claimed-freed)
		} else if (sumKey{g.days, g.endpoint}).covers(h.day, h.endpoint) {
			held -= freed
		}
		if cost <= g.allowance()+max(0, granted-claimed)-held {
			return h.expires.Sub(d.now)
		}
	}
	return wait
}

// A state says how a limit or a user stands.
type state string

const (
	stateRefused   state = "refused"   // A user's plainest call is refused.
	stateSuspended state = "suspended" // This too is only a user's.
	stateFull      state = "full"      // An enforced limit has no room.
	stateOverage   state = "overage"   // One that is not enforced has been passed.
	stateNear      state = "near"
	stateOK        state = "ok"
)

var worstFirst = []state{stateRefused, stateSuspended, stateFull, stateOverage, stateNear, stateOK}

// nearLimitShare is the share of a limit from which a user is near it.
const nearLimitShare = 0.8

// share is how much of the gauge's capacity an amount is.
func (g *gauge) share(taken int64) float64 { return float64(taken) / float64(max(1, g.capacity())) }

func (g *gauge) state() state {
	switch {
	case !g.size.isFinite():
		return stateOK
	case g.isEnforced() && g.room() == 0:
		return stateFull
	case !g.isEnforced() && g.isPast():
		return stateOverage
	case g.share(g.used+g.held) >= nearLimitShare:
		return stateNear
	}
	return stateOK
}

// A limitStatus is a gauge as replies and alerts show it.
type limitStatus struct {
	User       shownUser `json:"user_id"`
	Pool       bool      `json:"pool,omitzero"`
	Name       reason    `json:"name"`
	Meter      meterName `json:"meter"`
	Unit       string    `json:"unit,omitzero"`
	Per        period    `json:"per"`
	Window     int64     `json:"window_seconds,omitzero"`
	Endpoint   endpoint  `json:"endpoint,omitzero"`
	Source     source    `json:"source"`
	Enforce    bool      `json:"enforce"`
	StopAll    bool      `json:"stop_all,omitzero"`
	Limit      *int64    `json:"limit"`
	Used       int64     `json:"used"`
	Held       int64     `json:"held"`
	Credited   int64     `json:"credited,omitzero"`
	Credit     int64     `json:"credit,omitzero"`
	Remaining  *int64    `json:"remaining"`
	State      state     `json:"state"`
	RetryAfter int64     `json:"retry_after,omitzero"`
	From       date      `json:"from,omitzero"`
	To         date      `json:"to,omitzero"`
	ResetsAt   time.Time `json:"resets_at"`
}

func (g *gauge) status() limitStatus {
	s := limitStatus{
		User: shownUser(g.user), Pool: g.ofPool, Name: g.name, Meter: g.meter, Unit: g.unit, Per: g.per, Endpoint: g.endpoint, Source: g.source,
		Enforce: g.isEnforced(), StopAll: g.stopsAll, Limit: g.size.orNull(), Used: g.used, Held: g.held, Credited: g.credited, Credit: g.credit,
		Remaining: nullUnless(g.size.isFinite(), g.room()), State: g.state(), RetryAfter: retryAfter(g.wait),
		From: date(g.days.from), To: date(g.days.to), ResetsAt: g.resets.UTC(),
	}
	if g.per.isWindow() {
		s.Window = int64(g.window / time.Second)
	}
	return s
}

// retryAfter is a wait in seconds, or 0 if there is none or waiting will not help.
func retryAfter(wait time.Duration) int64 {
	if wait == 0 || wait == never {
		return 0
	}
	return secondsUntil(wait)
}
