package main

import (
	"fmt"
	"testing"
)

// newPoolRig has the parent org, with 100 input a month, and its members 7 and 8.
func newPoolRig(t *testing.T, settings ...string) *rig {
	t.Helper()
	r := newMeterRig(t, settings...)
	r.setPlan("team", limits(entry("input", "month", 100)))
	r.setQuota("org", `"plan":"team"`)
	r.setQuota("7", `"parent":"org"`)
	r.setQuota("8", `"parent":"org"`)
	return r
}

func TestMemberNeedsRoomOfItsOwnAndInThePool(t *testing.T) {
	r := newPoolRig(t, "DEFAULT_DAILY_LIMIT=1")
	r.setQuota("7", limits(entry("input", "day", 60)))
	r.consume("7", "chat", input(61)).want(429, `"refused_by":{"user_id":7}`)
	r.consume("7", "chat", input(60), quantity(5)).want(200, `"limit":null`)
	r.consume("org", "chat", input(10)).want(200)
	r.unchanged(func() {
		r.consume("8", "chat", input(31)).want(429, `"refused_by":{"user_id":"org","pool":true,"remaining":30}`)
	})
	r.consume("8", "embed", input(30)).want(200)
	r.losePower()
	r.status("org").want(200, `"used":7,"members":2`)
	r.holderOf("8").get("/me").want(200, `"used":1,"parent":"org","limits":[{"user_id":"org","meter":"input","used":100,"remaining":0}]`)
	r.breakdown("org", "").want(200, `"total":3,"quantities":{"input":100},"member_count":2`,
		`"members":[{"user_id":7,"count":1,"quantity":5,"quantities":{"input":60}},{"user_id":8,"quantities":{"input":30}}]`)
	r.verified()
}

func TestParentWithNoPlanHasTheDefaultLimit(t *testing.T) {
	r := newRig(t, "DEFAULT_DAILY_LIMIT=2")
	r.setQuota("7", `"parent":"org"`)
	r.consume("7", "a", quantity(3)).want(429, `"reason":"daily_limit","refused_by":{"user_id":"org","source":"default"}`)
}

func TestSuspendedParentRefusesItsMembers(t *testing.T) {
	r := newPoolRig(t)
	key, _ := r.newKey("7")
	r.setQuota("org", `"suspended":true`)
	r.consume("7", "a").want(429, `"reason":"suspended"`)
	r.gate(gatePath, key, "/").want(403)
	r.setQuota("7", `"parent":null`)
	r.gate(gatePath, key, "/").want(200)
}

func TestEventHoldAndVoidStayWithTheirParent(t *testing.T) {
	r := newPoolRig(t)
	r.addGrant("org", 50)
	event := r.consume("7", "chat", input(110)).field("event_id")
	settled, freed := r.hold("7", 1, input(20)).field("hold_id"), r.hold("7", 1, input(20)).field("hold_id")
	r.setQuota("rival", `"plan":"team"`)
	r.setQuota("7", `"parent":"rival"`)
	r.losePower()
	r.wantLimit("org", `"used":110,"held":40`)
	r.settleWith(settled, input(15)).want(200)
	r.machine().delete("/holds/" + freed).want(204)
	r.void("7", event).want(200, `"parent":"org"`)
	r.wantLimit("org", `"used":15,"held":0`)
	r.wantGrants("org", `"drawn":15`)
	r.wantLimit("rival", `"used":0,"held":0`)
	r.verified()
}

func TestExportsCountAMembersEventOnce(t *testing.T) {
	r := newPoolRig(t)
	r.record("7", "chat", quantity(2)).want(201)
	r.record("org", "chat", quantity(3)).want(201)
	r.admin().delete("/quotas/7").want(204)
	r.record("7", "chat", quantity(4)).want(201)
	const days, march = "from=2027-03-01&to=2027-03-31", ",2027-03-01,2027-03-31,"
	sameLines(t, "a range", r.exportRows(days), []string{"7,2027-03-10,chat,2,6", "org,2027-03-10,chat,1,3"})
	sameLines(t, "by user", r.exportRows(days+"&group=user&user_id=org"), []string{"org" + march + "1,3"})
	sameLines(t, "an invoice run", r.exportRows("period=2027-03"), []string{"7" + march + "1,4", "org" + march + "2,5"})
	sameLines(t, "a member's invoice", r.exportRows("period=2027-03&user_id=8"), nil)
	r.admin().get("/usage/overview").want(200, `"total":3,"total_quantity":9`)
}

func TestMembersAreCountedAndPaged(t *testing.T) {
	r := newPoolRig(t)
	r.setQuota("9", `"parent":"other"`)
	r.setQuota("10", `"parent":"org"`)
	r.setQuota("10", `"parent":"org"`)
	r.admin().delete("/quotas/8").want(204)
	r.admin().delete("/quotas/org").want(204)
	r.losePower()
	equal(t, "members", fmt.Sprint(pages(r.admin(), "/quotas?parent=org&limit=1", "quotas", "user_id")), "[7 10]")
	r.status("org").want(200, `"members":2`)
	r.unchanged(func() {
		for _, bad := range []string{`""`, "0", "true", `["org"]`} {
			r.tryQuota("8", `"parent":`+bad).invalid("parent")
		}
		r.admin().get("/quotas?parent=").invalid("parent")
	})
}

func TestPoolIsBounded(t *testing.T) {
	r := newPoolRig(t)
	r.setQuota("org", `"daily_limit":"unlimited"`)
	wantStatuses(t, concurrently(maxOpenHolds+1, func(int) reply { return r.hold("7", 1) }), map[int]int{201: maxOpenHolds, 429: 1})
	r.hold("8", 1).want(201)
	must(t, r.meter.updateUser(t.Context(), "org", func(d *draft) error {
		d.countMembers(maxMembers - 3)
		return nil
	}))
	r.setQuota("9", `"parent":"org"`)
	r.unchanged(func() { r.tryQuota("10", `"parent":"org"`).want(409, `"code":"table_full"`) })
	r.setQuota("9", `"parent":"org","daily_limit":5`)
}
