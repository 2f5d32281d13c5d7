package main

import (
	"fmt"
	"testing"
	"time"
)

func expiring(when string) string { return fmt.Sprintf(`"expires_at":%q`, when) }

func (r *rig) wantGrants(user string, grants ...string) {
	r.t.Helper()
	for i, members := range grants {
		grants[i] = "{" + members + "}"
	}
	r.admin().get("/grants?user_id="+user).want(200, listOf("grants", grants))
}

// newGrantRig has the user 7, with a monthly allowance of input.
func newGrantRig(t *testing.T, allowance int64) *rig {
	t.Helper()
	r := newMeterRig(t)
	r.setQuota("7", limits(entry("input", "month", allowance)))
	return r
}

// addGrant lets a moment pass, so that grants are listed in the order of the calls.
func (r *rig) addGrant(user string, amount int64, fields ...string) (id string) {
	r.t.Helper()
	r.advance(time.Millisecond)
	return r.grant(user, "input", amount, fields...).want(201).field("grant_id")
}

func TestUsageTakesAllowanceThenGrantsSoonestToExpireFirst(t *testing.T) {
	r := newGrantRig(t, 100)
	r.addGrant("7", 50)
	r.addGrant("7", 30, expiring("2027-06-01"))
	r.addGrant("7", 20, expiring("2027-04-15"))
	r.wantLimit("7", `"meter":"input","limit":100,"credit":100,"remaining":200`)
	r.consume("7", "chat", input(90)).want(200)
	r.consume("7", "chat", input(35)).want(200)
	r.losePower()
	r.wantGrants("7", `"remaining":50`, `"drawn":5,"remaining":25`, `"drawn":20,"remaining":0`)
	r.admin().get("/usage/7/events?limit=1").want(200, `"events":[{"credited":{"input":25}}]`)
	r.consume("7", "chat", input(76)).want(429, `"refused_by":{"used":125,"credited":25,"remaining":75}`)
	r.setTime("2027-04-01T00:00:00Z")
	r.wantLimit("7", `"meter":"input","used":0,"remaining":175`)
	r.setTime("2027-06-01T00:00:00Z")
	r.wantGrants("7", `"remaining":50`, `"drawn":5,"expired":25,"remaining":0`, `"drawn":20,"expired":0`)
	r.wantLimit("7", `"meter":"input","remaining":150`)
	r.verified()
}

func TestHoldReservesFromGrantsAlsoPastItsCycle(t *testing.T) {
	r := newGrantRig(t, 0)
	r.addGrant("7", 100)
	r.setTime("2027-03-31T23:59:00Z")
	id := r.hold("7", 1, input(70)).want(201).field("hold_id")
	r.hold("7", 1, input(31)).want(429).wantHeader("Retry-After", "300")
	r.advance(2 * time.Minute)
	r.consume("7", "chat", input(31)).want(429, `"refused_by":{"remaining":30}`).wantHeader("Retry-After", "180")
	r.settleWith(id, input(60)).want(200, `"day_key":"2027-03-31"`)
	r.consume("7", "chat", input(40)).want(200)
	r.consume("7", "chat", input(1)).want(429).wantHeader("Retry-After", "")
}

func TestRetryAfterOutlastsHoldsThatClaimMoreThanTheGrantsHave(t *testing.T) {
	r := newGrantRig(t, 0)
	r.addGrant("7", 50)
	withdrawn := r.addGrant("7", 100)
	r.setTime("2027-03-31T23:59:00Z")
	for _, seconds := range []int{120, 180, 240} {
		r.hold("7", 1, input(40), fmt.Sprintf(`"ttl_seconds":%d`, seconds)).want(201)
	}
	r.admin().delete("/grants/" + withdrawn).want(204)
	r.advance(time.Minute)
	for cost, wait := range map[int64]string{10: "120", 11: "180", 50: "180", 51: ""} {
		r.consume("7", "chat", input(cost)).want(429).wantHeader("Retry-After", wait)
	}
	r.advance(2 * time.Minute)
	r.consume("7", "chat", input(10)).want(200)
}

func TestRetryAfterWaitsForBothANewCycleAndAHold(t *testing.T) {
	r := newGrantRig(t, 100)
	r.addGrant("7", 50)
	r.setTime("2027-03-31T23:59:00Z")
	r.consume("7", "chat", input(100)).want(200)
	r.hold("7", 1, input(10)).want(201)
	for cost, wait := range map[int64]string{140: "60", 141: "300", 150: "300", 151: ""} {
		r.consume("7", "chat", input(cost)).want(429).wantHeader("Retry-After", wait)
	}
	r.advance(5 * time.Minute)
	r.consume("7", "chat", input(150)).want(200)
}

func TestLateEventDrawsOnWhatWasLiveWhenItOccurred(t *testing.T) {
	r := newGrantRig(t, 0)
	r.addGrant("7", 100, expiring("2027-03-11T00:00:00Z"))
	id := r.hold("7", 1, input(10)).field("hold_id")
	r.setTime("2027-04-05T00:00:00Z")
	r.restart()
	r.record("7", "chat", input(1), occurred("2027-03-11T00:00:00Z")).want(201)
	r.record("7", "chat", input(20), occurred("2027-03-10T23:59:59Z")).want(201)
	r.settleWith(id, input(5)).want(200)
	r.wantGrants("7", `"drawn":25,"expired":75`)
}

func TestVoidGivesBackAndNewGrantAbsorbsNoOverage(t *testing.T) {
	r := newGrantRig(t, 10)
	first := r.addGrant("7", 20)
	id := r.record("7", "chat", input(45)).field("event_id")
	r.addGrant("7", 100)
	r.wantLimit("7", `"meter":"input","used":45,"remaining":100`)
	contains(t, r.export("period=2027-03&group=meter"), ",input,45,10,20,15,false\n")
	r.admin().delete("/grants/" + first).want(204)
	for range 2 {
		r.void("7", id).want(200)
		r.wantGrants("7", `"drawn":0,"withdrawn":20,"remaining":0`, `"remaining":100`)
	}
	r.void("7", r.record("7", "chat", input(50)).field("event_id")).want(200)
	r.wantLimit("7", `"meter":"input","used":0,"remaining":110`)
	r.verified()
}

func TestGrantIsMadeAndWithdrawnOnce(t *testing.T) {
	r := newGrantRig(t, 0)
	wantStatuses(t, concurrently(8, func(int) reply { return r.grant("7", "input", 5, keyed("order-1"), `"reason":"pack"`) }), map[int]int{201: 8})
	r.losePower()
	id := r.admin().with("Idempotency-Key", "order-1").post("/grants", `{"user_id":7,"meter":"input","quantity":5}`).want(201, `"duplicate":true`).field("grant_id")
	r.grant("7", "input", 6, keyed("order-1")).want(422, `"code":"idempotency_key_reused"`)
	r.consume("7", "chat", input(2)).want(200)
	wantStatuses(t, concurrently(8, func(int) reply { return r.admin().delete("/grants/" + id) }), map[int]int{204: 8})
	r.wantGrants("7", `"reason":"pack","drawn":2,"withdrawn":3,"remaining":0`)
	r.admin().get("/audit?limit=3").want(200, `"entries":[{"action":"grant.withdraw","before":{"remaining":3}},{"action":"grant.create"},{"action":"quota.set"}]`)
	r.admin().delete("/grants/" + newULID(r.now()).String()).want(404)
}

func TestBadGrantsChangeNothing(t *testing.T) {
	r := newMeterRig(t)
	r.setQuota("7", limits(entry("input", "month", 0), entry("output", "day", 5), entry("output", "month", 5, `"endpoint":"a"`), `{"meter":"images","per":"month","limit":"unlimited"}`))
	r.unchanged(func() {
		for _, meter := range []string{"output", "images", "units", "typo", ""} {
			r.grant("7", meter, 1).invalid("meter")
		}
		for _, amount := range []int64{0, -1, maxQuantity + 1} {
			r.grant("7", "input", amount).invalid("quantity")
		}
		for _, when := range []string{r.ago(0), "2027-03-10", "soon"} {
			r.grant("7", "input", 1, expiring(when)).invalid("expires_at")
		}
		r.grant("8", "input", 1).invalid("meter")
		r.admin().post("/grants", `{"user_id":7,"meter":"input"}`).invalid("quantity")
		r.admin().get("/grants").invalid("user_id")
		r.admin().get("/grants?user_id=7&cursor=x").invalid("cursor")
		r.admin().delete("/grants/x").invalid("grant_id")
	})
}

func TestLiveGrantsAreBoundedAndPaged(t *testing.T) {
	r := newGrantRig(t, 0)
	wantStatuses(t, concurrently(maxLiveGrants+5, func(int) reply { return r.grant("7", "input", 1) }), map[int]int{201: maxLiveGrants, 409: 5})
	r.consume("7", "chat", input(maxLiveGrants)).want(200)
	r.addGrant("7", 1)
	equal(t, "grants", len(pages(r.admin(), "/grants?user_id=7&limit=300", "grants", "grant_id")), maxLiveGrants+1)
	r.verified()
}
