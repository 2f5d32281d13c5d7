package main

import (
	"testing"
	"time"
)

// The five plans of docs/billing.md, each enforced by one hold and one settle for a completion.

func newSellingRig(t *testing.T) *rig {
	t.Helper()
	r := newRig(t, "DEFAULT_DAILY_LIMIT=1")
	r.declare("input", "output", "tokens", "images")
	r.setPlan("free", limits(entry("calls", "day", 100), entry("calls", "minute", 10), entry("tokens", "month", 50_000)))
	r.setPlan("pro", limits(entry("input", "month", 5_000_000, `"enforce":false`), entry("output", "month", 1_000_000, `"enforce":false`),
		entry("images", "month", 500), entry("tokens", "minute", 100_000)))
	r.setPlan("prepaid", limits(entry("tokens", "month", 0, `"stop_all":true`)))
	r.setPlan("enterprise", limits(entry("tokens", "month", 1000)))
	r.setPlan("seat", limits(entry("tokens", "month", 600)))
	return r
}

// complete holds twice the output that it then settles, and returns the reply to the hold.
func (r *rig) complete(user string, in, out int64) reply {
	r.t.Helper()
	tokens := func(out int64) string { return quantities(`"input":%d,"output":%d,"tokens":%d`, in, out, in+out) }
	held := r.machine().send("POST", "/holds", usageBody(user, "chat", tokens(2*out)))
	if held.status == 201 {
		r.settleWith(held.field("hold_id"), tokens(out)).want(200)
	}
	return held
}

func TestFreePlan(t *testing.T) {
	r := newSellingRig(t)
	r.setQuota("7", `"plan":"free"`)
	for range 10 {
		r.advance(time.Minute)
		for range 10 {
			r.complete("7", 300, 100).want(201)
		}
		r.complete("7", 300, 100).want(429, `"refused_by":{"meter":"calls"}`)
	}
	r.advance(time.Minute)
	r.complete("7", 300, 100).want(429, `"refused_by":{"meter":"calls","per":"day","used":100}`)
	r.advance(oneDay)
	r.complete("7", 9000, 501).want(429, `"refused_by":{"meter":"tokens","per":"month","remaining":10000}`)
	r.complete("7", 9000, 500).want(201)
}

func TestProPlan(t *testing.T) {
	r := newSellingRig(t)
	r.setQuota("7", `"plan":"pro"`)
	for range 70 {
		r.advance(time.Minute)
		r.complete("7", 80_000, 10_000).want(201)
	}
	r.complete("7", 10_001, 0).want(429, `"refused_by":{"meter":"tokens","per":"minute"}`)
	r.complete("7", 10_000, 0).want(201, `"over_limit":true`)
	r.consume("7", "draw", quantities(`"images":500`)).want(200)
	r.consume("7", "draw", quantities(`"images":1`)).want(429)
	contains(t, r.export("period=2027-03&group=meter"), "pro,input,5610000,5000000,0,610000,", "pro,output,700000,700000,0,0,", "pro,images,500,500,0,0,")
}

func TestPrepaidPlan(t *testing.T) {
	r := newSellingRig(t)
	r.setQuota("7", `"plan":"prepaid"`)
	key, _ := r.newKey("7")
	r.gate(gatePath, key, "/chat").want(429).wantHeader("Retry-After", "")
	r.grant("7", "tokens", 1000, expiring("2027-03-12")).want(201)
	r.gate(gatePath, key, "/chat").want(200)
	r.complete("7", 400, 100).want(201)
	r.complete("7", 500, 0).want(201)
	r.gate(gatePath, key, "/chat").want(429)
	r.grant("7", "tokens", 1000, expiring("2027-03-12")).want(201)
	r.gate(gatePath, key, "/chat").want(200)
	r.advance(2 * oneDay)
	r.gate(gatePath, key, "/chat").want(429)
	contains(t, r.export("period=2027-03&group=meter"), "prepaid,tokens,1000,0,1000,0,")
}

func TestEnterprisePlan(t *testing.T) {
	r := newSellingRig(t)
	r.setQuota("org", `"plan":"enterprise"`)
	r.setQuota("7", `"plan":"seat","parent":"org"`)
	r.setQuota("8", `"plan":"seat","parent":"org"`)
	r.complete("7", 600, 0).want(201)
	r.complete("7", 1, 0).want(429, `"refused_by":{"user_id":7}`)
	r.complete("8", 401, 0).want(429, `"refused_by":{"user_id":"org"}`)
	r.complete("8", 400, 0).want(201)
	contains(t, r.export("period=2027-03&group=meter"), "org,2027-03-01,2027-03-31,enterprise,tokens,1000,1000,0,0,")
}

func TestTrialTurnsIntoFree(t *testing.T) {
	r := newSellingRig(t)
	r.setQuota("7", `"plan":"pro","next_plan":"free","next_plan_on":"2027-03-24"`)
	r.advance(13 * oneDay)
	r.complete("7", 60_000, 0).want(201)
	r.restart()
	r.advance(oneDay)
	r.complete("7", 1, 0).want(429, `"refused_by":{"meter":"tokens","limit":50000}`)
	r.setTime("2027-04-01T00:00:00Z")
	r.complete("7", 1, 0).want(201)
}

func TestTrialThatEndsOnTheBillingDayIsACycleOfItsOwn(t *testing.T) {
	r := newSellingRig(t)
	r.setQuota("7", `"plan":"pro","next_plan":"free","next_plan_on":"2027-03-24","billing_day":24`)
	r.complete("7", 60_000, 0).want(201)
	r.advance(14 * oneDay)
	r.complete("7", 1, 0).want(201)
	contains(t, r.export("period=2027-03&group=meter"), "7,2027-03-01,2027-03-23,pro,tokens,60000,60000,0,0,", "7,2027-03-24,2027-04-23,free,tokens,1,1,0,0,")
}
