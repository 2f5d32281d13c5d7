package main

import (
	"net/http"
	"strconv"
	"time"
)

// The machine's calls: recording, deciding and holding usage.

func (s *server) record(c *call) error {
	if err := s.writeUsage(c, &recordForm); err != nil {
		return err
	}
	out := c.recorded()
	out.text("endpoint", string(c.usage.endpoint))
	return c.sendJSON(http.StatusCreated)
}

func (c *call) recorded() *jsonWriter {
	counted, _ := locateEvent(c.outcome.id)
	out := c.reply()
	out.bool("recorded", true)
	out.user(c.user)
	out.int("quantity", c.usage.quantity)
	out.day("day_key", counted)
	out.id("event_id", c.outcome.id)
	out.flag("duplicate", c.outcome.duplicate)
	return out
}

func (c *call) parseWrite(f *form) error {
	if err := f.parse(c.body, &c.usage); err != nil {
		return err
	}
	return c.usage.addHeaderKey(c.r.Header["Idempotency-Key"])
}

func (s *server) writeUsage(c *call, f *form) error {
	if err := c.parseWrite(f); err != nil {
		return err
	}
	c.user = c.usage.user
	return s.meter.write(&c.usage, &c.outcome)
}

func (s *server) check(c *call) error {
	if err := checkForm.parse(c.body, &c.usage); err != nil {
		return err
	}
	c.user = c.usage.user
	if err := s.meter.check(&c.usage, &c.outcome); err != nil {
		return err
	}
	c.setRateLimitFields()
	c.decision(c.reply())
	return c.sendJSON(http.StatusOK)
}

func (c *call) decision(out *jsonWriter) *jsonWriter {
	c.outcome.renderDecision(out, c.user)
	out.limit("limit", c.outcome.terms.Daily)
	out.flag("duplicate", c.outcome.duplicate)
	return out
}

func (s *server) consume(c *call) error {
	if err := s.writeUsage(c, &consumeForm); err != nil || !s.passQuota(c) {
		return err
	}
	c.decision(c.reply()).id("event_id", c.outcome.id)
	return c.sendJSON(http.StatusOK)
}

func (s *server) hold(c *call) error {
	if err := s.writeUsage(c, &holdForm); err != nil || !s.passQuota(c) {
		return err
	}
	out := c.decision(c.reply())
	out.id("hold_id", c.outcome.id)
	out.time("expires_at", c.outcome.expires)
	return c.sendJSON(http.StatusCreated)
}

func (s *server) holdFromPath(c *call) (err error) {
	if c.usage.holdID, err = parseULID("hold_id", c.r.PathValue("hold_id")); err != nil {
		return err
	}
	c.user, err = s.meter.holdUser(c.usage.holdID)
	c.usage.user = c.user
	return err
}

func (s *server) settle(c *call) error {
	if err := c.parseWrite(&settleForm); err != nil {
		return err
	}
	if err := s.holdFromPath(c); err != nil {
		return err
	}
	if err := s.meter.write(&c.usage, &c.outcome); err != nil {
		return err
	}
	c.recorded().id("hold_id", c.usage.holdID)
	return c.sendJSON(http.StatusOK)
}

func (s *server) releaseHold(c *call) error {
	if err := s.holdFromPath(c); err != nil {
		return err
	}
	if err := s.meter.releaseHold(c.user, c.usage.holdID); err != nil {
		return err
	}
	return c.sendEmpty(http.StatusNoContent)
}

func (s *server) recordBatch(c *call) error {
	if len(c.r.Header["Idempotency-Key"]) > 0 {
		return invalid("Idempotency-Key", "cannot cover a batch; give each event its own idempotency_key")
	}
	items, faults, err := parseBatch(c.body)
	if err != nil {
		return err
	}
	duplicates, err := s.meter.recordBatch(items, faults)
	if err != nil {
		return err
	}
	out := c.reply()
	out.int("recorded", int64(len(items)-duplicates))
	out.int("duplicates", int64(duplicates))
	return c.sendJSON(http.StatusOK)
}

// limitNames say how a reason reads in a refusal and in the RateLimit fields.
var limitNames = map[reason]struct{ policy, refusal string }{
	dailyLimit:    {"day", "the daily limit has no room for this call"},
	monthlyLimit:  {"month", "the monthly limit has no room for this call"},
	endpointsRule: {"endpoint", "this endpoint's daily limit has no room for this call"},
	rateLimit:     {"rate", "the rate limit has no room for this call"},
	suspended:     {"", "the user is suspended"},
	tooManyHolds:  {"", "the user has too many open holds; settle or delete some"},
}

// passQuota sets the decision's headers, and sends the refusal if there is one.
func (s *server) passQuota(c *call) bool {
	o := &c.outcome
	s.metrics.countDecision(o)
	c.setRateLimitFields()
	if o.allowed {
		return true
	}
	if o.wait != never {
		c.setHeader("Retry-After", strconv.FormatInt(secondsUntil(o.wait), 10))
	}
	status := http.StatusTooManyRequests
	if o.reason == suspended && c.isGate() {
		status = http.StatusForbidden
	}
	if !c.deny(status, string(o.reason)) {
		c.decision(c.problem(status, limitNames[o.reason].refusal))
		_ = c.sendJSON(status)
	}
	return false
}

func (c *call) setRateLimitFields() {
	o := &c.outcome
	var policyRoom, stateRoom [192]byte
	policy, state := policyRoom[:0], stateRoom[:0]
	for i := range o.gauges {
		g := &o.gauges[i]
		if !g.limit.isFinite() {
			continue
		}
		resetsIn := g.resets.Sub(o.now)
		if g.name == o.reason || !o.allowed && g.room() == 0 {
			resetsIn = min(resetsIn, o.wait) // a hold may expire before the period ends
		}
		name := limitNames[g.name].policy
		policy = appendRateItem(policy, name, ";q=", int64(g.limit), ";w=", int64(g.window/time.Second))
		state = appendRateItem(state, name, ";r=", g.room(), ";t=", secondsUntil(resetsIn))
	}
	if len(policy) > 0 {
		both := string(append(policy, state...))
		c.setHeader("RateLimit-Policy", both[:len(policy)])
		c.setHeader("RateLimit", both[len(policy):])
	}
}

func appendRateItem(list []byte, name, unitsKey string, units int64, secondsKey string, seconds int64) []byte {
	if len(list) > 0 {
		list = append(list, ", "...)
	}
	list = append(append(append(list, '"'), name...), '"')
	list = strconv.AppendInt(append(list, unitsKey...), units, 10)
	return strconv.AppendInt(append(list, secondsKey...), seconds, 10)
}
