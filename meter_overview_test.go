package main

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func TestOverviewListsWhomACheckRefuses(t *testing.T) {
	r := newMeterRig(t, "DEFAULT_DAILY_LIMIT=10")
	r.setPlan("tiny", `"monthly_limit":1`)
	users := []struct {
		name, quota, usage, state string
	}{
		{"default", "", quantity(10), "refused"},
		{"monthly", `"monthly_limit":5`, quantity(5) + "," + occurred(r.ago(48*time.Hour)), "refused"},
		{"prepaid", limits(entry("input", "month", 0, `"stop_all":true`)), "", "refused"},
		{"window", limits(entry("input", "hour", 5, `"stop_all":true`)), input(5), "refused"},
		{"pool", `"daily_limit":3`, "", "refused"},
		{"spender", `"parent":"pool"`, quantity(3), "refused"},
		{"idle", `"parent":"pool"`, "", "refused"},
		{"barred", `"suspended":true`, "", "suspended"},
		{"barred-member", `"parent":"barred"`, "", "suspended"},
		{"endpoint", `"endpoint_limits":{"chat":2}`, quantity(2), "full"},
		{"meter", limits(entry("input", "day", 5)), input(5), "full"},
		{"overage", limits(entry("input", "month", 5, `"enforce":false`)), input(6), "overage"},
		{"near", limits(entry("input", "month", 5)), input(4), "near"},
		{"no-video", `"endpoint_limits":{"video":0}`, quantity(1), "ok"},
		{"trial", `"next_plan":"tiny","next_plan_on":"2027-03-11"`, quantity(1), "ok"},
	}
	want := map[string][]string{"refused": {`"holder"`}}
	r.hold("holder", 10).want(201)
	for _, u := range users {
		if u.quota != "" {
			r.setQuota(u.name, u.quota)
		}
		if u.usage != "" {
			r.record(u.name, "chat", u.usage).want(201)
		}
		want[u.state] = append(want[u.state], toJSON(u.name))
	}
	for _, state := range []string{"refused", "suspended", "full", "overage", "near"} {
		sameLines(t, state, r.usersIn(state), slices.Sorted(slices.Values(want[state])))
	}
	r.admin().get("/usage/overview?limit=1").want(200, `"attention_users":{"refused":8,"suspended":2,"full":2,"overage":1,"near":1},"attention":[{"state":"refused"}]`)
	r.admin().get("/usage/overview?state=ok").invalid("state")
	for _, u := range users {
		r.status(u.name).want(200, fmt.Sprintf(`"state":%q`, u.state))
	}

	for _, step := range []time.Duration{0, time.Hour, oneDay, 30 * oneDay} {
		r.advance(step)
		var refused []string
		for _, named := range want {
			for _, user := range named {
				if r.machine().post("/usage/check", `{"user_id":%s}`, user).field("allowed") == "false" {
					refused = append(refused, user)
				}
			}
		}
		listed := slices.Concat(r.usersIn("refused"), r.usersIn("suspended"))
		sameLines(t, "refused after "+step.String(), slices.Sorted(slices.Values(listed)), slices.Sorted(slices.Values(refused)))
	}
}
