package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

// The model's steps that write usage.

func (m *model) anyCall() modelCall {
	return modelCall{pick(m, "a", "A", "b"), m.random.Int64N(10), pick(m, 0, m.random.Int64N(40)), pick(m, 0, m.random.Int64N(15))}
}

func (c modelCall) quantities() string { return quantities(`"in":%d,"out":%d`, c.in, c.out) }

func (c modelCall) amounts() string {
	if c.in+c.out == 0 && c.units%2 == 0 {
		return quantity(c.units) // A caller who knows nothing of meters sends this.
	}
	return quantity(c.units) + "," + c.quantities()
}

func (m *model) eventNow(u *modelUser, c modelCall) modelEvent {
	return modelEvent{modelCall: c, user: u, pool: u.parent, day: m.today(), occurred: m.now()}
}

func (e *modelEvent) body(fields ...string) string {
	return usageBody(e.user.name, e.endpoint, append(fields, e.amounts())...)
}

// admits checks an answer against the model's decision, and counts an allowed call in its windows.
func (m *model) admits(e *modelEvent, answer reply) bool {
	allowed := m.compareDecision(e.user, e.modelCall, answer)
	if allowed {
		m.countInWindows(e, func(k limitKey, _ *modelWindow) int64 { return e.of(k.meter) })
	}
	return allowed
}

func (m *model) consumeOne(u *modelUser) {
	key, e := fmt.Sprint(m.random.IntN(60)), m.eventNow(u, m.anyCall())
	first, seen := u.receipts[key]
	if seen && m.oneIn(2) {
		e.modelCall = first
	}
	m.compareDecision(u, e.modelCall, m.machine().send("POST", "/usage/check", e.body()).want(200))
	m.anyInstance()
	switch answer := m.machine().send("POST", "/usage/consume", e.body(keyed(key))); {
	case seen && first == e.modelCall:
		answer.want(200, `"duplicate":true`)
	case seen:
		answer.invalid("idempotency_key")
	case m.admits(&e, answer):
		u.receipts[key] = e.modelCall
		m.charge(e, answer.want(200).field("event_id"))
	default:
		answer.want(429)
	}
}

func (m *model) consumeMany() {
	events, bodies := make([]modelEvent, 1+m.random.IntN(pick(m, 4, 24))), []string{}
	for i := range events {
		events[i] = m.eventNow(m.anyUser(), m.anyCall())
		bodies = append(bodies, events[i].body())
	}
	if m.oneIn(5) {
		m.consumeBatch(append(bodies, usageBody("1", "a", quantities(`"typo":1`)))...).want(422)
		return
	}
	answer := m.consumeBatch(bodies...).want(200)
	results := decodeReply[struct{ Results []json.RawMessage }](answer).Results
	equal(m.t, "results", len(results), len(events))
	for i, e := range events {
		if answer.text = string(results[i]); m.admits(&e, answer) {
			m.charge(e, answer.field("event_id"))
		}
	}
}

func (m *model) lateEvent(u *modelUser) (e modelEvent, body string) {
	e = m.eventNow(u, m.anyCall())
	e.occurred = m.now().Add(-time.Duration(m.random.IntN(pick(m, 100, 6*secondsPerDay, 35*secondsPerDay))) * time.Second)
	e.day = m.dayAt(e.occurred)
	return e, e.body(occurred(e.occurred.Format(time.RFC3339)))
}

// chargeRecord counts in the windows that are longer than the event is old, but for those on calls.
func (m *model) chargeRecord(e modelEvent, id string) {
	m.countInWindows(&e, func(k limitKey, _ *modelWindow) int64 {
		if k.meter == "calls" || m.now().Sub(e.occurred) >= modelWindows[k.per] {
			return 0
		}
		return e.of(k.meter)
	})
	m.charge(e, id)
}

func (m *model) recordLate(u *modelUser) {
	e, body := m.lateEvent(u)
	m.chargeRecord(e, m.machine().send("POST", "/usage", body).want(201).field("event_id"))
}

func (m *model) recordMany(u *modelUser) {
	var bodies []string
	moved, fails := 0, m.oneIn(3)
	for _, user := range []*modelUser{u, m.anyUser(), u} {
		e, body := m.lateEvent(user)
		if bodies = append(bodies, body); e.day <= m.closed {
			moved++
		}
		if !fails {
			m.chargeRecord(e, "")
		}
	}
	if fails {
		m.batch(append(bodies, "{}")...).want(422)
	} else {
		m.batch(bodies...).want(200, fmt.Sprintf(`"recorded":3,"moved_to_today":%d`, moved))
	}
}

// placeHold sometimes repeats an earlier hold's key.
func (m *model) placeHold(u *modelUser) {
	ttl, place := 1+m.random.IntN(maxHoldSeconds), len(m.holds)
	h := &modelHold{modelEvent: m.eventNow(u, m.anyCall()), key: fmt.Sprint("hold ", m.random.Int())}
	if place > 0 && m.oneIn(4) {
		if first := pickRecent(m, 6, m.holds); first.state != holdReleased {
			h.modelEvent, h.key, place = m.eventNow(first.user, first.modelCall), first.key, slices.Index(m.holds, first)
		}
	}
	h.expires = m.now().Add(time.Duration(ttl) * time.Second)
	switch answer := m.machine().send("POST", "/holds", h.body(keyed(h.key), fmt.Sprintf(`"ttl_seconds":%d`, ttl))); {
	case place < len(m.holds) && (m.holds[place].state == holdSettled || m.holds[place].expires.After(m.now())):
		answer.want(201, `"duplicate":true,"hold_id":`+toJSON(m.holds[place].id))
	case !m.admits(&h.modelEvent, answer):
		answer.want(429)
	case place < len(m.holds):
		h.id = m.holds[place].id
		answer.want(201, `"hold_id":`+toJSON(h.id))
		m.holds[place] = h
	default:
		h.id = answer.want(201).field("hold_id")
		m.holds = append(m.holds, h)
	}
}

// holdPastTheCycle leaves holds open, and a grant for them to claim, as a cycle ends.
func (m *model) holdPastTheCycle(u *modelUser) {
	end := m.cycle(u, m.today()).to
	for _, step := range []time.Duration{oneDay, time.Hour} {
		for m.dayAt(m.now().Add(step)) <= end {
			m.pass(step)
		}
	}
	for range 3 {
		m.addGrant(u)
		m.placeHold(u)
	}
	m.pass(time.Hour)
}

// waitOutARefusal shows that retry_after is long enough, unless the plan changes or a grant expires meanwhile.
func (m *model) waitOutARefusal(u *modelUser) {
	e := m.eventNow(u, m.anyCall())
	check := func() reply { return m.machine().send("POST", "/usage/check", e.body()) }
	wait := time.Second * time.Duration(decodeReply[struct {
		Seconds int `json:"retry_after"`
	}](check()).Seconds)
	for _, payer := range payers(u, u.parent) {
		expires := func(g *modelGrant) bool { return m.left(g, m.now()) != m.left(g, m.now().Add(wait)) }
		if wait == 0 || payer.nextPlan != "" || slices.ContainsFunc(payer.grants, expires) {
			return
		}
	}
	m.pass(wait)
	check().want(200, `"allowed":true`)
}

func (m *model) endHold(h *modelHold) {
	settles, e := !m.oneIn(4), h.modelEvent
	if e.modelCall = m.anyCall(); h.state == holdSettled && m.oneIn(2) {
		e.modelCall = h.settled
	}
	e.endpoint = h.endpoint
	var answer reply
	if settles {
		answer = m.settleWith(h.id, quantity(e.units), e.quantities())
	} else {
		answer, e.modelCall = m.machine().delete("/holds/"+h.id), modelCall{endpoint: h.endpoint}
	}
	switch {
	case m.now().Sub(h.expires) > lateWindow:
		answer.want(404)
	case settles && h.state == holdOpen:
		m.correctWindows(h, &e)
		h.state, h.settled = holdSettled, e.modelCall
		m.charge(e, answer.want(200).field("event_id"))
	case settles && h.state == holdSettled && h.settled == e.modelCall:
		answer.want(200, `"duplicate":true`)
	case settles || h.state == holdSettled:
		answer.want(409)
	default:
		if answer.want(204); h.state == holdOpen {
			m.correctWindows(h, &e)
		}
		h.state = holdReleased
	}
}

// correctWindows puts the real cost in the place of a hold, in the windows that have been open since it was made.
// A meter that was not held counts as a record.
func (m *model) correctWindows(h *modelHold, cost *modelEvent) {
	m.countInWindows(cost, func(k limitKey, w *modelWindow) int64 {
		if h.of(k.meter) > 0 && w.opened.After(h.occurred) {
			return 0
		}
		return cost.of(k.meter) - h.of(k.meter)
	})
}

func (m *model) voidOne(e *modelEvent) {
	switch {
	case e.id == "":
	case e.day <= m.closed && !e.void:
		m.void(e.user.name, e.id).want(409)
	default:
		m.void(e.user.name, e.id).want(200)
		e.void = true
	}
}
