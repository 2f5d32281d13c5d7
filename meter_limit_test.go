package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
)

func newMeterRig(t *testing.T, settings ...string) *rig {
	t.Helper()
	r := newRig(t, settings...)
	r.declare("input", "output", "images")
	return r
}

// entry is one of a list of limits, with any further fields.
func entry(meter, per string, limit int64, fields ...string) string {
	return "{" + strings.Join(append([]string{fmt.Sprintf(`"meter":%q,"per":%q,"limit":%d`, meter, per, limit)}, fields...), ",") + "}"
}

func limits(entries ...string) string { return listOf("limits", entries) }
func input(n int64) string            { return quantities(`"input":%d`, n) }

func (r *rig) setPlan(name string, fields ...string) reply {
	r.t.Helper()
	return r.admin().put("/plans/"+name, "{"+strings.Join(fields, ",")+"}").want(200)
}

// wantLimit fails unless one of the limits in a user's status holds the members.
func (r *rig) wantLimit(user, members string) {
	r.t.Helper()
	status := r.status(user).want(200)
	for _, l := range decodeReply[struct{ Limits []json.RawMessage }](status).Limits {
		if holdsJSON(l, []byte("{"+members+"}")) {
			return
		}
	}
	r.t.Fatalf("no limit holds %s in %s", members, status.text)
}

func TestEventIsChargedOnAllItsMetersOrNone(t *testing.T) {
	r := newMeterRig(t)
	r.setQuota("7", limits(entry("input", "day", 100), entry("output", "month", 10)))
	r.consume("7", "chat", quantities(`"input":60,"output":4`)).want(200, `"used":1`)
	r.unchanged(func() {
		r.consume("7", "chat", quantities(`"input":1,"output":7`)).want(429, `"code":"meter_limit","reason":"meter_limit"`,
			`"refused_by":{"user_id":7,"meter":"output","per":"month","limit":10,"used":4,"remaining":6,"resets_at":"2027-04-01T00:00:00Z"}`)
		r.machine().send("POST", "/usage/check", usageBody("7", "chat", input(41))).want(200, `"allowed":false,"retry_after":43200,"refused_by":{"meter":"input"}`)
	})
	r.consume("7", "embed", quantities(`"input":40,"output":0`), quantity(0)).want(200)
	r.consume("7", "chat").want(200)
	r.losePower()
	r.breakdown("7", "from=2027-03-10&to=2027-03-10").want(200, `"total":3,"total_quantity":2,"quantities":{"input":100,"output":4}`,
		`"breakdown":[{"endpoint":"chat","quantities":{"input":60,"output":4}},{"quantities":{"input":40}}],"days":[{"quantities":{"input":100}}]`)
	r.admin().get("/usage/7/events").want(200, `"events":[{"quantities":{}},{"quantities":{"input":40,"output":0}},{"quantities":{"input":60}}]`)
	r.verified()
}

func TestLimitsHaveTheirOwnRateLimitItems(t *testing.T) {
	r := newMeterRig(t)
	r.setQuota("org", `"daily_limit":50`)
	r.setQuota("7", `"parent":"org",`+limits(entry("input", "minute", 100), entry("input", "day", 70, `"endpoint":"chat"`), entry("images", "day", 1)))
	r.consume("7", "chat", input(30)).want(200).wantHeader("RateLimit", `"endpoint-input-day";r=40;t=43200, "input-minute";r=70;t=60, "pool-day";r=49;t=43200`)
}

func TestQuotasEntryReplacesOnlyThePlansOwn(t *testing.T) {
	r := newMeterRig(t)
	r.setPlan("pro", `"daily_limit":5`, limits(entry("input", "day", 10), entry("input", "month", 20), entry("input", "day", 3, `"endpoint":"embed"`)))
	r.setQuota("7", `"plan":"pro",`+limits(`{"meter":"input","per":"day","limit":"unlimited"}`, entry("units", "day", 9)))
	r.status("7").want(200, `"daily_limit":9`)
	r.wantLimit("7", `"meter":"input","per":"day","source":"override","limit":null,"enforce":true`)
	r.consume("7", "EMBED", input(4)).want(429, `"refused_by":{"endpoint":"embed","source":"plan"}`)
	r.consume("7", "chat", input(20)).want(200)
	r.consume("7", "chat", input(1)).want(429, `"refused_by":{"per":"month"}`)
	r.setQuota("7", `"limits":[]`).want(200, `"daily_limit":5`)
	r.wantLimit("7", `"meter":"input","per":"day","source":"plan","limit":10`)
}

func TestNewerSpellingOfALimitReplacesTheOlder(t *testing.T) {
	for short, long := range map[string]string{
		`"daily_limit":2`: entry("units", "day", 1), `"monthly_limit":2`: entry("units", "month", 1), `"rate_limit":2`: entry("calls", "minute", 1),
		`"endpoint_limits":{"A":2}`: entry("units", "day", 1, `"endpoint":"a"`), `"rate_limit":2,"rate_window_seconds":3600`: entry("calls", "hour", 1),
	} {
		r := newRig(t)
		r.unchanged(func() {
			r.tryQuota("7", short+","+limits(long)).invalid("limits")
			r.admin().put("/plans/pro", "{"+limits(long)+","+short+"}").invalid("limits")
		})
		r.setQuota("7", short)
		r.setQuota("7", limits(long))
		r.consume("7", "a").want(200)
		r.consume("7", "a").want(429, `"reason":"meter_limit","refused_by":{"limit":1}`)
		r.setQuota("7", short).want(200, `"limits":[]`)
		r.consume("7", "a").want(200)
		r.consume("7", "a") // A window is opened anew under the other spelling.
		field, _, _ := strings.Cut(short, ":")
		r.consume("7", "a").want(429, `"reason":`+field+`,"refused_by":{"limit":2}`)
	}
}

func TestLimitOfZeroClosesAnEndpointForGood(t *testing.T) {
	r := newRig(t)
	r.setQuota("7", `"endpoint_limits":{"POST /audio":0},`+limits(entry("calls", "day", 0, `"endpoint":"POST /video"`)))
	r.consume("7", "POST /video", quantity(0)).want(429, `"reason":"meter_limit"`).wantHeader("Retry-After", "")
	r.consume("7", "POST /audio").want(429, `"reason":"endpoint_limits"`).wantHeader("Retry-After", "")
	r.consume("7", "POST /text").want(200)
	r.status("7").want(200, `"state":"ok"`)
}

func TestEachLimitIsEnforcedOrNotByItself(t *testing.T) {
	r := newMeterRig(t)
	r.setQuota("7", `"enforce":false,`+limits(entry("input", "month", 10), entry("images", "month", 1, `"enforce":true`)))
	r.consume("7", "chat", input(11)).want(200, `"over_limit":true`)
	r.consume("7", "draw", quantities(`"images":2`)).want(429)
	r.wantLimit("7", `"meter":"input","enforce":false,"used":11,"remaining":0,"state":"overage"`)
}

func TestStopAllRefusesCallsThatDoNotUseItsMeter(t *testing.T) {
	r := newMeterRig(t)
	r.setQuota("7", limits(entry("input", "day", 10, `"stop_all":true`), entry("images", "day", 1)))
	key, _ := r.newKey("7")
	r.record("7", "chat", quantities(`"input":9,"images":5`)).want(201)
	r.gate(gatePath, key, "/chat").want(200)
	r.record("7", "chat", input(1)).want(201)
	r.gate(gatePath, key, "/chat").want(429).wantHeader("X-Gate-Reason", "meter_limit").wantHeader("Retry-After", "43200")
	r.gate(nginxGatePath, key, "/chat").want(403).wantHeader("X-Gate-Reason", "meter_limit")
	r.advance(12 * time.Hour)
	r.gate(gatePath, key, "/chat").want(200)
}

func TestGateReadsPatternsInTheListsOfMemberAndPool(t *testing.T) {
	r := newRig(t)
	r.setQuota("org", limits(entry("calls", "hour", 1, `"endpoint":"GET /files/*"`)))
	r.setQuota("7", `"parent":"org",`+limits(entry("calls", "day", 0, `"endpoint":"/videos/{id}"`)))
	key, id := r.newKey("7")
	r.gate(gatePath, key, "/Videos/cats/").want(429, `"refused_by":{"user_id":7}`)
	r.gate(gatePath, key, "/files/a/b").want(200)
	r.gate(gatePath, key, "/files/c").want(429, `"refused_by":{"user_id":"org"}`)
	r.admin().get("/usage/7/events").want(200, fmt.Sprintf(`"events":[{"endpoint":"GET /files/*","key_id":%q}]`, id))
}

func TestMembersPatternTakesNoCallOutOfItsPools(t *testing.T) {
	r := newRig(t)
	r.setQuota("org", limits(entry("calls", "day", 2, `"endpoint":"GET /video/*"`), entry("calls", "hour", 5, `"endpoint":"GET /video/*"`)))
	r.setQuota("7", `"parent":"org","endpoint_limits":{"GET /video/hd":9}`)
	key, _ := r.newKey("7")
	r.gate(gatePath, key, "/video/hd").want(200)
	r.gate(gatePath, key, "/video/sd").want(200)
	r.gate(gatePath, key, "/video/hd").want(429, `"refused_by":{"user_id":"org","used":2}`)
	r.wantLimit("org", `"per":"hour","used":2`)
	r.breakdown("7", "").want(200, `"breakdown":[{"endpoint":"GET /video/*"},{"endpoint":"GET /video/hd"}]`)
	r.breakdown("org", "").want(200, `"breakdown":[{"endpoint":"GET /video/*","count":2}]`)
	r.verified()
}

func TestWindowCountsRecordsAndHoldsAndIsCorrected(t *testing.T) {
	r := newMeterRig(t)
	r.setQuota("7", limits(entry("input", "minute", 100), entry("calls", "minute", 9)))
	window := func(used int) {
		t.Helper()
		r.wantLimit("7", fmt.Sprintf(`"meter":"input","window_seconds":60,"used":%d`, used))
	}
	r.record("7", "chat", input(10)).want(201)
	r.record("7", "chat", input(500), occurred(r.ago(time.Minute))).want(201)
	settled, freed, late := r.hold("7", 1, input(50)).field("hold_id"), r.hold("7", 1, input(20)).field("hold_id"), r.hold("7", 1, input(20)).field("hold_id")
	window(100)
	r.wantLimit("7", `"meter":"calls","used":3`)
	r.advance(15 * time.Second)
	r.hold("7", 1, input(1)).want(429).wantHeader("Retry-After", "45")
	r.settleWith(settled, input(5)).want(200)
	r.machine().delete("/holds/" + freed).want(204)
	window(35)
	r.advance(45 * time.Second)
	r.consume("7", "chat", input(70)).want(200)
	r.settleWith(late, input(0)).want(200)
	window(70)
}

func TestHoldAndSettleWithQuantities(t *testing.T) {
	r := newMeterRig(t)
	r.setQuota("7", limits(entry("output", "month", 100)))
	id := r.machine().send("POST", "/holds", usageBody("7", "chat", quantities(`"input":5,"output":80`))).want(201, `"held":1`).field("hold_id")
	r.losePower()
	r.wantLimit("7", `"meter":"output","used":0,"held":80,"remaining":20`)
	all := quantities(`"input":5,"output":120,"images":1`)
	r.settleWith(id, all).want(200, `"quantity":1`, all)
	r.unchanged(func() {
		r.settleWith(id, all).want(200, `"duplicate":true`)
		r.settleWith(id, quantities(`"input":5,"output":121,"images":1`)).want(409, `"code":"hold_closed"`)
	})
	r.wantLimit("7", `"meter":"output","used":120,"held":0,"remaining":0`)
}

func TestDayAndMonthLimitsOnMetersAlert(t *testing.T) {
	r, in := newAlertRig(t)
	r.declare("input")
	r.setQuota("org", limits(entry("input", "month", 0)))
	r.setQuota("7", `"parent":"org",`+limits(entry("input", "day", 1000), entry("input", "hour", 1)))
	r.grant("org", "input", 100).want(201)
	r.record("7", "chat", input(79)).want(201)
	in.deliver(r, 204)
	r.record("7", "chat", input(1)).want(201)
	in.deliver(r, 204, `"threshold":80,"user_id":"org","meter":"input","per":"month","limit":0,"used":80,"remaining":20`)
	r.record("7", "chat", input(720)).want(201)
	in.deliver(r, 204, `"threshold":100,"user_id":"org"`, `"threshold":80,"user_id":7,"per":"day"`)
	r.record("7", "chat", input(1)).want(201)
	in.deliver(r, 204)
}

func TestBadLimitsChangeNothing(t *testing.T) {
	r := newMeterRig(t)
	good, many := entry("input", "day", 1), make([]string, maxLimitEntries+1)
	for i := range many {
		many[i] = entry("calls", "day", 1, fmt.Sprintf(`"endpoint":"%d"`, i))
	}
	r.unchanged(func() {
		for _, bad := range []string{
			`"limits":{}`, `"limits":"none"`, limits("null"), limits("5"), limits("{}"), limits(good, good), limits(many...),
			limits(entry("typo", "day", 1)), limits(entry("Input", "day", 1)), limits(entry("input", "week", 1)), limits(entry("input", "window", 1)),
			limits(entry("input", "", 1)), limits(entry("input", "day", -1)), limits(entry("input", "day", maxLimit+1)),
			limits(`{"meter":"input","per":"day"}`), limits(`{"meter":"input","per":"day","limit":null}`), limits(`{"meter":"input","per":"day","limit":"5"}`),
			limits(entry("input", "day", 1, `"endpoint":""`)), limits(entry("input", "day", 1, `"endpoint":"(other)"`)), limits(entry("input", "day", 1, `"limit":2`)),
			limits(entry("input", "day", 1, `"enforce":"no"`)), limits(entry("input", "day", 1, `"stop_all":1`)), limits(entry("input", "day", 1, `"price":1`)),
			limits(entry("input", "day", 1, `"endpoint":"a"`), entry("input", "day", 2, `"endpoint":"A"`)),
		} {
			r.tryQuota("7", bad).invalid("limits")
			r.admin().put("/plans/pro", "{"+bad+"}").invalid("limits")
		}
		r.tryQuota("7", `"monthly_limit":0`).invalid("monthly_limit")
		r.tryQuota("7", `"rate_limit":0`).invalid("rate_limit")
	})
	r.setQuota("7", limits(many[1:]...))
}

func TestDryRunAnswersAndStoresNothing(t *testing.T) {
	r := newMeterRig(t)
	body := `{"user_id":7,"parent":"org","billing_day":20,` + limits(entry("input", "day", 5)) + "}"
	var tried reply
	r.unchanged(func() {
		tried = r.admin().send("POST", "/quotas?dry_run=true", body).want(200, `"cycle":{"from":"2027-03-01","to":"2027-03-19"}`)
		r.admin().send("POST", "/quotas?dry_run", body).want(200)
		r.admin().send("POST", "/quotas?dry_run=perhaps", body).invalid("dry_run")
		r.status("7").want(200, `"known":false`)
	})
	equal(t, "the real reply", r.admin().send("POST", "/quotas?dry_run=false", body).text, tried.text)
	r.status("org").want(200, `"members":1,"known":true`)
}
