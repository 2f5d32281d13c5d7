package main

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestPlanLifeCycle(t *testing.T) {
	r := newRig(t)
	const shown = `"name":"pro","daily_limit":null,"monthly_limit":90,"endpoint_limits":{"a":5,"b":null},"enforce":true`
	saved := r.admin().put("/plans/pro", `{"daily_limit":"unlimited","monthly_limit":90,"endpoint_limits":{"a":5,"b":"unlimited"}}`).want(200, shown)
	r.admin().put("/plans/pro", saved.text).want(200, shown)
	r.setQuota("7", `"plan":"pro"`)
	r.losePower()
	r.admin().get("/plans/pro").want(200, shown)
	r.admin().get("/plans").want(200, `"plans":[{"name":"pro"}]`)
	r.status("7").want(200, `"plan":"pro","daily_limit":null,"remaining":90`)
	r.unchanged(func() {
		r.admin().delete("/plans/pro").want(409, `"code":"plan_in_use"`)
		r.admin().post("/quotas", `{"user_id":8,"plan":"gold"}`).invalid("plan")
		r.admin().put("/plans/pro", `{"endpoint_limits":{"a":1,"A":2}}`).invalid("endpoint_limits")
		r.admin().put("/plans/pro", `{"suspended":true}`).invalid("suspended")
		r.admin().put("/plans/a%2Fb", `{}`).invalid("plan")
	})
	r.admin().put("/plans/pro", `{"daily_limit":3}`).want(200)
	r.status("7").want(200, `"daily_limit":3,"limits":[{"source":"plan"}]`)
	r.admin().delete("/quotas/7").want(204)
	r.admin().delete("/plans/pro").want(204)
	r.admin().get("/plans/pro").want(404)
	r.admin().delete("/plans/pro").want(404)
}

func TestPlanIsNeverDeletedUnderAUser(t *testing.T) {
	r := newRig(t)
	for round := range 100 {
		name := "p" + strconv.Itoa(round)
		r.admin().put("/plans/"+name, `{}`).want(200)
		statuses := concurrently(2, func(i int) reply {
			if i == 0 {
				return r.admin().delete("/plans/" + name)
			}
			return r.admin().post("/quotas", `{"user_id":7,"plan":%q}`, name)
		})
		equal(t, "calls that won", statuses[200]+statuses[204], 1)
	}
}

func TestOverridesAreKeptClearedAndReplaced(t *testing.T) {
	r := newRig(t)
	r.admin().put("/plans/free", `{"daily_limit":10,"endpoint_limits":{"a":1,"b":1}}`).want(200)
	r.admin().put("/plans/open", `{}`).want(200)
	r.setQuota("7", `"plan":"free","monthly_limit":50,"endpoint_limits":{"c":2}`)
	r.status("7").want(200, `"limits":[{"name":"daily_limit","source":"plan"},{"name":"monthly_limit","source":"override"},{"endpoint":"c"}]`)
	r.setQuota("7", `"plan":"open","endpoint_limits":null`).want(200, `"daily_limit":null,"monthly_limit":50`)
	r.setQuota("7", `"monthly_limit":null`)
	r.consume("7", "a", quantity(5000)).want(200, `"remaining":null`).wantHeader("RateLimit", "")
	r.setQuota("7", `"plan":"free","endpoint_limits":{},"daily_limit":"unlimited"`)
	r.restart()
	r.status("7").want(200, `"limits":[{"limit":null,"source":"override"}]`)
	r.setQuota("7", `"plan":null,"daily_limit":null`).want(200, `"daily_limit":1000`)
	r.unchanged(func() {
		r.admin().post("/quotas", `{"user_id":7}`).want(422)
		r.admin().post("/quotas", `{"user_id":7,"billing_day":32}`).invalid("billing_day")
		r.admin().post("/quotas", `{"user_id":7,"suspended":"yes"}`).invalid("suspended")
	})
}

func TestTightestLimitRefusesAndNoneIsCharged(t *testing.T) {
	r := newRig(t)
	r.setQuota("7", `"daily_limit":10,"monthly_limit":14,"endpoint_limits":{"POST /images":3},"rate_limit":2,"rate_window_seconds":30`)
	r.consume("7", "post /images", quantity(3)).want(200).
		wantHeader("RateLimit-Policy", `"day";q=10;w=86400, "month";q=14;w=2678400, "endpoint";q=3;w=86400, "rate";q=2;w=30`).
		wantHeader("RateLimit", `"day";r=7;t=43200, "month";r=11;t=1857600, "endpoint";r=0;t=43200, "rate";r=1;t=30`)
	r.unchanged(func() {
		r.consume("7", "POST /Images").want(429, `"reason":"endpoint_limits","remaining":7`)
		r.consume("7", "a", quantity(8)).want(429, `"reason":"daily_limit"`)
	})
	r.consume("7", "a", quantity(6)).want(200)
	r.consume("7", "a").want(429, `"reason":"rate_limit"`).wantHeader("Retry-After", "30")
	refused := r.consume("7", "a", quantity(6)).want(429, `"reason":"monthly_limit"`)
	r.status("7").want(200, `"limits":[{"used":9},{"used":9},{"used":3},{"name":"rate_limit","used":2}]`)

	wait, err := time.ParseDuration(refused.header.Get("Retry-After") + "s")
	must(t, err)
	r.advance(wait - time.Second)
	r.consume("7", "a", quantity(6)).want(429)
	r.advance(time.Second)
	r.consume("7", "a", quantity(6)).want(200)
}

func TestRefusedCallsCostNothing(t *testing.T) {
	for _, name := range []string{"daily_limit", "monthly_limit", "rate_limit"} {
		r := newRig(t)
		for _, limit := range []int{10, 20} {
			r.setQuota("7", fmt.Sprintf(`%q:%d`, name, limit))
			wantStatuses(t, concurrently(20, func(int) reply { return r.consume("7", "a") }), map[int]int{200: 10, 429: 10})
		}
	}
}

func TestShorterRateWindowAppliesAtOnce(t *testing.T) {
	r := newRig(t)
	r.setQuota("7", `"rate_limit":1,"rate_window_seconds":86400`)
	r.consume("7", "a").want(200)
	r.setQuota("7", `"rate_window_seconds":1`)
	r.consume("7", "a").want(200)
	r.consume("7", "a").want(429).wantHeader("Retry-After", "1")
}

func TestUnenforcedLimitsReportOverage(t *testing.T) {
	r := newRig(t)
	r.setQuota("7", `"daily_limit":1,"enforce":false`)
	equal(t, "over_limit within the limit", strings.Contains(r.consume("7", "a").want(200).text, "over_limit"), false)
	for range 2 {
		r.consume("7", "a", keyed("k")).want(200, `"allowed":true,"over_limit":true,"used":2,"remaining":0`)
	}
	secret, _ := r.newKey("7")
	r.gate(gatePath, secret, "/").want(200).wantHeader("X-Gate-Reason", "over_limit")
	r.setQuota("7", `"suspended":true`)
	r.consume("7", "a").want(429, `"reason":"suspended"`).wantHeader("Retry-After", "")
	r.hold("7", 1).want(429, `"reason":"suspended"`)
	r.record("7", "a").want(201)
}

// pages follows next_cursor to the end, and returns one member of every item.
func pages(c caller, target, list, member string) (values []string) {
	c.t.Helper()
	for cursor := ""; cursor != "null"; {
		page := c.get(target + "&cursor=" + cursor).want(200)
		items, err := field{list, page.field(list)}.items(maxPageSize)
		must(c.t, err)
		for _, item := range items {
			values = append(values, reply{t: c.t, text: item.raw}.field(member))
		}
		cursor = page.field("next_cursor")
	}
	return values
}

func TestQuotasArePaged(t *testing.T) {
	r := newRig(t)
	for _, user := range []string{"10", "a+b", "9", "gone", "1", "a+c"} {
		r.setQuota(user, `"billing_day":10`)
	}
	r.admin().delete("/quotas/gone").want(204)
	equal(t, "users", strings.Join(pages(r.admin(), "/quotas?limit=2", "quotas", "user_id"), " "), "1 9 10 a+b a+c")
	r.admin().get("/quotas?cursor=!").invalid("cursor")
	r.admin().get("/quotas?limit=1001").invalid("limit")
}

func TestEveryAdminWriteIsAudited(t *testing.T) {
	r := newRig(t)
	r.admin().put("/plans/pro", `{"daily_limit":5}`).want(200)
	r.admin().delete("/plans/pro").want(204)
	_, id := r.newKey("7")
	r.admin().delete("/keys/" + id).want(204)
	r.void("7", r.record("7", "a").field("event_id")).want(200)
	r.closeThrough("2027-03-01").want(200)
	r.setQuota("8", `"daily_limit":5`)
	r.admin().delete("/quotas/8").want(204)
	r.setQuota("7", `"daily_limit":5`)
	r.admin().with("X-Request-Id", "change-42").post("/quotas", `{"user_id":7,"daily_limit":6}`).want(200)
	r.losePower()
	r.admin().get("/audit?limit=2").want(200, fmt.Sprintf(`"entries":[
		{"time":%q,"request_id":"change-42","admin_key":%q,"target":"7","before":{"daily_limit":5},"after":{"daily_limit":6}},{"before":null}]`,
		testStart, hashKey(testAdminKey).fingerprint()))
	equal(t, "actions", strings.Join(pages(r.admin(), "/audit?limit=3", "entries", "action"), " "),
		"quota.set quota.set quota.delete quota.set usage.close event.void key.revoke key.create plan.delete plan.set")
}
