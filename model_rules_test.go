package main

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// How the model measures, decides and charges.

var modelWindows = map[string]time.Duration{"minute": time.Minute, "hour": time.Hour}

type modelWindow struct {
	opened time.Time
	used   int64
}

func (c modelCall) of(meter string) int64 {
	return [...]int64{1, c.in, c.out, c.units}[slices.Index(modelMeters, meter)]
}

func (k limitKey) covers(name string) bool {
	return k.endpoint == "" || strings.EqualFold(k.endpoint, name)
}

// payers are a user and, unless it is nil, a pool.
func payers(u, pool *modelUser) []*modelUser {
	if pool == nil {
		return []*modelUser{u}
	}
	return []*modelUser{u, pool}
}

func (e *modelEvent) countsFor(u *modelUser, days span) bool {
	return !e.void && (e.user == u || e.pool == u) && days.contains(e.day)
}

func (e *modelEvent) drawnFrom(u *modelUser, meter string) (drawn int64) {
	for g, quantity := range e.draws {
		if g.owner == u && g.meter == meter {
			drawn += quantity
		}
	}
	return drawn
}

func (m *model) used(u *modelUser, k limitKey, days span) (used, credited int64) {
	for _, e := range m.events {
		if e.countsFor(u, days) && k.covers(e.endpoint) {
			used, credited = used+e.of(k.meter), credited+e.drawnFrom(u, k.meter)
		}
	}
	return used, credited
}

func (m *model) held(u *modelUser, k limitKey, days span) (held int64) {
	for _, h := range m.holds {
		if h.state == holdOpen && h.expires.After(m.now()) && h.countsFor(u, days) && k.covers(h.endpoint) {
			held += h.of(k.meter)
		}
	}
	return held
}

func (m *model) drawn(g *modelGrant) (drawn int64) {
	for _, e := range m.events {
		if !e.void {
			drawn += e.draws[g]
		}
	}
	return drawn
}

// left is what an event of some instant could draw from a grant.
func (m *model) left(g *modelGrant, at time.Time) int64 {
	if g.withdrawn || !g.expires.After(at) {
		return 0
	}
	return g.quantity - m.drawn(g)
}

func (m *model) allowanceLeft(u *modelUser, meter string, cycle span) (left int64, finite bool) {
	size, finite := m.termsOfCycle(u, cycle).allowance(meter)
	used, credited := m.used(u, limitKey{meter: meter}, cycle)
	return max(0, size-(used-credited)), finite
}

// credit is the live grants, less what the last cycle's open holds reserve from them.
func (m *model) credit(u *modelUser, meter string, cycle span) (credit int64) {
	for _, g := range u.grants {
		if g.meter == meter {
			credit += m.left(g, m.now())
		}
	}
	last := m.cycle(u, cycle.from-1)
	if left, finite := m.allowanceLeft(u, meter, last); finite {
		credit -= max(0, m.held(u, limitKey{meter: meter}, last)-left)
	}
	return max(0, credit)
}

// window returns the open one, or else one that would open now.
func (m *model) window(u *modelUser, k limitKey) *modelWindow {
	if w := u.windows[k]; w != nil && m.now().Sub(w.opened) < modelWindows[k.per] {
		return w
	}
	return &modelWindow{opened: m.now()}
}

// countInWindows adds what change says to each window over an event.
func (m *model) countInWindows(e *modelEvent, change func(limitKey, *modelWindow) int64) {
	for _, u := range payers(e.user, e.pool) {
		for k, l := range m.limitsOf(u) {
			w := m.window(u, k)
			if by := change(k, w); by != 0 && modelWindows[k.per] != 0 && l.size >= 0 && k.covers(e.endpoint) {
				w.used, u.windows[k] = max(0, w.used+by), w
			}
		}
	}
}

// A modelGauge is one limit as a status shows it.
type modelGauge struct {
	owner *modelUser
	modelLimit
	used, held, room int64
}

func (m *model) gauges(member *modelUser) (gauges []modelGauge) {
	for _, u := range payers(member, member.parent) {
		for k, l := range m.limitsOf(u) {
			g, days := modelGauge{owner: u, modelLimit: l}, span{m.today(), m.today()}
			if k.per == "month" {
				days = m.cycle(u, m.today())
			}
			if modelWindows[k.per] != 0 {
				g.used = m.window(u, k).used
			} else {
				g.used, _ = m.used(u, k, days)
				g.held = m.held(u, k, days)
			}
			if g.room = l.size - g.used; k.per == "month" && k.endpoint == "" {
				left, _ := m.allowanceLeft(u, k.meter, days)
				g.room = left + m.credit(u, k.meter, days)
			}
			g.room = max(0, g.room-g.held)
			gauges = append(gauges, g)
		}
	}
	return gauges
}

type modelVerdict struct {
	suspended, overLimit bool
	refusing             []modelGauge
}

func (v modelVerdict) allowed() bool { return !v.suspended && len(v.refusing) == 0 }

func (m *model) decide(u *modelUser, c modelCall) (v modelVerdict) {
	v.suspended = u.suspended || u.parent != nil && u.parent.suspended
	for _, g := range m.gauges(u) {
		switch lacksRoom := c.of(g.meter) > g.room || g.stopAll && g.room == 0; {
		case g.size < 0 || !g.covers(c.endpoint) || !lacksRoom:
		case *g.enforce:
			v.refusing = append(v.refusing, g)
		default:
			v.overLimit = true
		}
	}
	return v
}

// charge takes the cycle's allowance first and then grants, soonest to expire first.
func (m *model) charge(e modelEvent, id string) {
	if e.id, e.draws = id, map[*modelGrant]int64{}; e.day <= m.closed {
		e.day = m.today()
	}
	for _, u := range payers(e.user, e.pool) {
		slices.SortFunc(u.grants, func(a, b *modelGrant) int { return cmp.Or(a.expires.Compare(b.expires), cmp.Compare(a.id, b.id)) })
		for _, g := range u.grants {
			if left, finite := m.allowanceLeft(u, g.meter, m.cycle(u, e.day)); finite {
				e.draws[g] = min(m.left(g, e.occurred), max(0, e.of(g.meter)-left-e.drawnFrom(u, g.meter)))
			}
		}
	}
	m.events = append(m.events, &e)
}
