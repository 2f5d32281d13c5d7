package main

import (
	"cmp"
	"context"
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
	meterLimit    reason = "meter_limit"
	suspended     reason = "suspended"
	tooManyHolds  reason = "open_holds"
)

// A decision says whether a call may go on, and where its user stands.
type decision struct {
	verdict
	user   userID
	now    time.Time
	gauges []gauge // The first is the user's units today, even if they have no limit. The pool's come last.
}

type verdict struct {
	allowed   bool
	overLimit bool // It is allowed only because a limit is not enforced.
	reason    reason
	refusedBy *gauge // if a limit is the reason
	wait      time.Duration
}

// plainCall is the cost of a call that names nothing: one unit.
var plainCall = &tally{total: total{1, 1}}

// decide is where every limit is decided. A call passes only if every enforced limit of its user and
// its pool has room. If several lack it, the one with the longest wait is the reason.
func (d *draft) decide(name callName, cost *tally) decision {
	gauges := d.gaugesFor(cost, []endpoint{name.own}, []endpoint{name.inPool})
	v := verdict{allowed: true}
	for i := range gauges {
		g := &gauges[i]
		needed := cost.of(g.meter)
		if g.stopsAll {
			needed = max(needed, 1)
		}
		switch {
		case !g.size.isFinite() || needed <= g.room():
		case !g.isEnforced():
			v.overLimit = v.allowed
		default:
			if g.wait = d.ownerOf(g).waitFor(g, needed); v.allowed || g.wait > v.wait {
				v = verdict{reason: g.name, refusedBy: g, wait: g.wait}
			}
		}
	}
	if d.terms.quota.Suspended || d.pool != nil && d.pool.terms.quota.Suspended {
		v = verdict{reason: suspended, wait: never}
	}
	return decision{v, d.user, d.now, gauges}
}

// gaugesFor measures the user's limits and then the pool's, each with those of some endpoints.
func (d *draft) gaugesFor(cost *tally, own, inPool []endpoint) []gauge {
	if d.pool == nil {
		return d.measure(nil, d.today, cost, own...)
	}
	gauges := d.measure(make([]gauge, 0, 4), d.today, cost, own...)
	first := len(gauges)
	gauges = d.pool.measure(gauges, d.today, cost, inPool...)
	for i := first; i < len(gauges); i++ {
		gauges[i].ofPool = true
	}
	return gauges
}

func (d *draft) ownerOf(g *gauge) *draft {
	if g.ofPool {
		return d.pool
	}
	return d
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

func (d *decision) isInOverage() bool {
	return slices.ContainsFunc(d.gauges, func(g gauge) bool { return g.state() == stateOverage })
}

// survey decides a plain call, and measures all the limits on the given endpoints and on none.
func (d *draft) survey(own, inPool []endpoint) decision {
	answer := d.decide(callName{}, plainCall)
	if d.pool != nil || d.terms.sets() != (limitSets{}) {
		answer.gauges = d.gaugesFor(nil, own, inPool)
	}
	for i := range answer.gauges {
		g := &answer.gauges[i]
		if g.state() == stateFull {
			g.wait = d.ownerOf(g).waitFor(g, 1)
		}
		if !g.meter.isBuiltIn() {
			g.unit = cmp.Or(d.meters[g.meter], new(declaredMeter)).Unit
		}
	}
	return answer
}

// worst returns how a surveyed user stands, and the limit that shows it, if one does.
func (d *decision) worst() (worst state, cause *gauge) {
	if d.reason == suspended {
		return stateSuspended, nil
	} else if !d.allowed {
		return stateRefused, d.refusedBy
	}
	worst = stateOK
	for i := range d.gauges {
		g := &d.gauges[i]
		// A limit of 0 with nothing on it is a feature that the plan lacks, and needs nobody's attention.
		if s := g.state(); s != stateOK && g.capacity()+g.used+g.held > 0 {
			if order := compareStates(s, worst); order < 0 || order == 0 && g.share(g.used+g.held) > cause.share(cause.used+cause.held) {
				worst, cause = s, g
			}
		}
	}
	return worst, cause
}

func compareStates(a, b state) int { return slices.Index(worstFirst, a) - slices.Index(worstFirst, b) }

// A userStatus is a surveyed user.
type userStatus struct {
	decision
	quota *quota
}

func (m *meter) status(ctx context.Context, user userID) (status userStatus, err error) {
	err = m.update(ctx, scope{users: []userID{user}}, func(all drafts) error {
		d := all.of(user)
		var inPool []endpoint
		if d.pool != nil {
			inPool = d.pool.terms.endpoints()
		}
		status = userStatus{d.survey(d.terms.endpoints(), inPool), d.terms.quota}
		return nil
	})
	return status, err
}

// check decides a call and changes nothing.
func (m *meter) check(ctx context.Context, u *usage) (answer decision, err error) {
	err = m.update(ctx, scope{users: []userID{u.user}, calls: []*usage{u}}, func(all drafts) error {
		d := all.of(u.user)
		answer = d.decide(named(u.endpoint), new(u.tally()))
		return d.checkQuantities(u.quantities)
	})
	return answer, err
}
