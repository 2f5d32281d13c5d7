package main

import (
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// How a decision looks in a reply: its fields, its RateLimit headers, and its refusal.

// decisionFields are what a status and a decision have in common.
type decisionFields struct {
	User      shownUser `json:"user_id"`
	Day       date      `json:"day"`
	Allowed   bool      `json:"allowed"`
	Reason    reason    `json:"reason,omitzero"`
	OverLimit bool      `json:"over_limit,omitzero"`
	Used      int64     `json:"used"`
	Held      int64     `json:"held"`
	Remaining *int64    `json:"remaining"`

	RetryAfter int64        `json:"retry_after,omitzero"`
	RefusedBy  *limitStatus `json:"refused_by,omitzero"`
}

func newDecisionFields(d *decision) decisionFields {
	today := d.today()
	return decisionFields{
		shownUser(d.user), date(today.days.from), d.allowed, d.reason, d.overLimit, today.used, today.held, d.remaining(),
		retryAfter(d.wait), d.refusingLimit(),
	}
}

func (v *verdict) refusingLimit() *limitStatus {
	if v.refusedBy == nil {
		return nil
	}
	return new(v.refusedBy.status())
}

type decisionReply struct {
	decisionFields
	Limit     *int64 `json:"limit"`
	Duplicate bool   `json:"duplicate,omitzero"`
	decision  *decision
}

func newDecisionReply(out *outcome) decisionReply {
	return decisionReply{newDecisionFields(&out.decision), out.today().size.orNull(), out.duplicate, &out.decision}
}

func (r *decisionReply) head(h http.Header) int {
	setRateLimitHeaders(h, r.decision)
	return http.StatusOK
}

// A refusal is a decision that did not allow its call. It is sent as a problem.
type refusal struct{ *outcome }

func (r refusal) Error() string {
	text := reasonTexts[r.reason].refusal
	if g := r.refusedBy; g != nil && g.name == meterLimit {
		text = fmt.Sprintf(text, g.meter, g.per)
	}
	if r.refusedBy != nil && r.refusedBy.ofPool {
		return "in the pool, " + text
	}
	return text
}

// orRefusal counts a decision, and returns its refusal if it is one.
func (s *server) orRefusal(out *outcome, err error) error {
	if err != nil {
		return err
	}
	if s.metrics.countDecision(out.reason, out.overLimit, out.duplicate); !out.allowed {
		return refusal{out}
	}
	return nil
}

// reasonTexts say how a reason reads in the RateLimit headers and in a refusal.
var reasonTexts = map[reason]struct{ policy, refusal string }{
	dailyLimit:    {"day", "the daily limit has no room for this call"},
	monthlyLimit:  {"month", "the monthly limit has no room for this call"},
	endpointLimit: {"endpoint", "this endpoint's daily limit has no room for this call"},
	rateLimit:     {"rate", "the rate limit has no room for this call"},
	meterLimit:    {"", "the limit on %s per %s has no room for this call"},
	suspended:     {"", "the user, or the user's pool, is suspended"},
	tooManyHolds:  {"", "the user has too many open holds; settle or delete some"},
}

func setRateLimitHeaders(h http.Header, d *decision) {
	policy, state := make([]byte, 0, 192), make([]byte, 0, 192)
	for i := range d.gauges {
		g := &d.gauges[i]
		if !g.size.isFinite() {
			continue
		}
		resetsIn := g.resets.Sub(d.now)
		if g == d.refusedBy || !d.allowed && g.room() == 0 {
			resetsIn = min(resetsIn, d.wait) // A hold may expire before the period ends.
		}
		name := g.headerName()
		policy = appendRateItem(policy, name, ";q=", int64(g.size), ";w=", int64(g.window/time.Second))
		state = appendRateItem(state, name, ";r=", min(g.room(), maxLimit), ";t=", secondsUntil(resetsIn))
	}
	if len(policy) > 0 {
		h["RateLimit-Policy"], h["RateLimit"] = []string{string(policy)}, []string{string(state)}
	}
}

// headerName holds no user's text, and differs between the limits of one call.
func (g *gauge) headerName() string {
	name := reasonTexts[g.name].policy
	if g.name == meterLimit {
		if name = g.policy(); g.endpoint != "" {
			name = "endpoint-" + name
		}
	}
	if g.ofPool {
		return "pool-" + name
	}
	return name
}

func appendRateItem(list []byte, name, unitsKey string, units int64, secondsKey string, seconds int64) []byte {
	if len(list) > 0 {
		list = append(list, ", "...)
	}
	list = append(append(append(list, '"'), name...), '"')
	list = strconv.AppendInt(append(list, unitsKey...), units, 10)
	return strconv.AppendInt(append(list, secondsKey...), seconds, 10)
}
