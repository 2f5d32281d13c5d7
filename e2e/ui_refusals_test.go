package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// seedEveryState returns the label that each of its users should have in the overview.
func (s *site) seedEveryState() map[string]string {
	s.t.Helper()
	for _, quota := range []string{
		`"user_id":"window","rate_limit":1,"rate_window_seconds":3600`,
		`"user_id":"pool","daily_limit":50`, `"user_id":"member","parent":"pool"`,
		`"user_id":"paused","suspended":true`, `"user_id":"paused-member","parent":"paused"`,
		`"user_id":"over","daily_limit":10,"enforce":false`, `"user_id":"exact","daily_limit":10,"enforce":false`,
		`"user_id":"over-endpoint","endpoint_limits":{"GET /a":10},"enforce":false`,
		`"user_id":"endpoint","endpoint_limits":{"GET /a":10}`,
	} {
		s.setQuota("{" + quota + "}")
	}
	for user, units := range map[string]int64{
		"held": 700, "member": 50, "over": 30, "exact": 10, "over-endpoint": 11, "endpoint": 10, "near": 900, "healthy": 1,
	} {
		s.record(seedEvent{user, "GET /a", units, s.now})
	}
	s.spend("/holds", "held", `"endpoint":"GET /a","quantity":300`)
	s.spend("/usage/consume", "window", `"endpoint":"GET /a"`)
	return map[string]string{
		"held": "Refused", "window": "Refused", "pool": "Refused", "member": "Refused", "paused": "Suspended", "paused-member": "Suspended",
		"endpoint": "Partly refused", "over": "In overage", "over-endpoint": "In overage", "exact": "Near a limit", "near": "Near a limit", "healthy": "",
	}
}

func TestUIListsAsRefusedWhomCheckRefuses(t *testing.T) {
	s := startSite(t)
	labels := s.seedEveryState()
	b := visitAsAdmin(t, s.url(""))
	b.click(".attention + .more")
	listed := evaluate[map[string]string](b, `Object.fromEntries([...document.querySelectorAll(".attention li")]
		.map((entry) => [entry.querySelector("a").textContent, entry.querySelector(".badge").textContent]))`)
	for user, want := range labels {
		check := s.machine(t, "POST", "/usage/check", fmt.Sprintf(`{"user_id":%q}`, user)).want(t, 200)
		allowed := decode[struct{ Allowed bool }](t, check).Allowed
		if got := listed[user]; got != want || allowed == slices.Contains([]string{"Refused", "Suspended"}, got) {
			t.Errorf("%s is listed as %q, want %q; check says %s", user, got, want, check.body)
		}
		b.lookUp(user)
		if badges := b.text("#badges :is(.refused, .suspended, .full, .overage, .near)"); badges != want {
			t.Errorf("%s has the badge %q, want %q", user, badges, want)
		}
	}
}

func TestUIListsTheRefusedBeforeAnyOverage(t *testing.T) {
	s := startSite(t)
	s.put("/plans/metered", `{"daily_limit":10,"enforce":false}`)
	for i := range 110 {
		user := fmt.Sprintf("big_%03d", i)
		s.setQuota(fmt.Sprintf(`{"user_id":%q,"plan":"metered"}`, user))
		s.record(seedEvent{user, "GET /a", 500, s.now})
	}
	s.record(seedEvent{"small", "GET /a", 1000, s.now}, seedEvent{"close", "GET /a", 900, s.now})
	b := visitAsAdmin(t, s.url(""))
	b.see(".attention li:first-child", "small Refused The limit of 1,000 units a day is reached. Clears in 1")
	b.see(".attention li:nth-child(2)", "In overage 490 over the limit of 10 units a day")
	b.see("#now", "These are the worst 100 of 112")
	b.click("#state-near")
	b.see(".attention", "close Near a limit")
	b.wantCount(".attention li", 1)
}

func TestUITellsACustomerWhatIsLeftOrWhyNot(t *testing.T) {
	s := startSiteAt(t, dayOfThisMonth(10, 12))
	s.seedEveryState()
	s.record(seedEvent{"some", "GET /a", 337, s.now}, seedEvent{"tight", "GET /a", 337, s.now}, seedEvent{"both", "GET /a", 10, s.now},
		seedEvent{"seven", "GET /7", 10, s.now}, seedEvent{"twice", "GET /7", 10, s.now})
	s.spend("/holds", "some", `"endpoint":"GET /a","quantity":120`)
	s.setQuota(`{"user_id":"tight","monthly_limit":400}`)
	s.setQuota(`{"user_id":"both","daily_limit":10,"monthly_limit":10}`)
	s.setQuota(`{"user_id":"seven","endpoint_limits":{"GET /1":10,"GET /2":10,"GET /3":10,"GET /4":10,"GET /5":10,"GET /6":10,"GET /7":10}}`)
	s.setQuota(`{"user_id":"basic","endpoint_limits":{"POST /video":0}}`)
	s.setQuota(`{"user_id":"twice","endpoint_limits":{"GET /7":10},"limits":[{"meter":"calls","per":"month","endpoint":"GET /7","limit":1}]}`)
	b := visit(t, s.url(""))
	for _, c := range []struct{ user, verdict, gauge string }{
		{"some", "543 units left today", "45% 543 left of 1,000 337 used, 120 held"},
		{"tight", "63 units left this cycle", "63 left of 400"},
		{"seven", "Calls to GET /7 are refused: the limit of 10 units a day is reached. Try again in 1", "GET /7 100% 0 left of 10"},
		{"twice", "Calls to GET /7 are refused: the limit of 1 call a cycle is reached", "0 left of 10"},
		{"basic", "1,000 units left today, under the limit of 1,000 units a day. Calls to POST /video are refused: their limit is 0.", "0 left of 0"},
		{"held", "Calls are refused: the limit of 1,000 units a day is reached, with 300 held. Try again in ", "0 left"},
		{"both", "the limit of 10 units a cycle is reached. Try again in ", "0 left"},
		{"paused", "Calls are refused: access is suspended. Waiting will not help.", "1,000 left"},
		{"member", "the pool’s limit of 50 units a day is reached", "Pool: Units today"},
		{"over-endpoint", "In overage: 1 over the limit of 10 units a day on GET /a", "1 over 10"},
	} {
		b.submit("#key", s.createKey(t, c.user).Key)
		b.see("#verdict", c.verdict)
		b.see(".gauges", c.gauge)
		s.wantWait(b, c.user)
		b.click("#sign-out")
	}
}

// wantWait compares the page's countdown with the wait that the API gives for a call to GET /7.
func (s *site) wantWait(b *tab, user string) {
	s.t.Helper()
	check := s.machine(s.t, "POST", "/usage/check", fmt.Sprintf(`{"user_id":%q,"endpoint":"GET /7"}`, user))
	want := decode[struct {
		Seconds float64 `json:"retry_after"`
	}](s.t, check).Seconds
	got := evaluate[float64](b, `((document.querySelector("[role=timer]")?.dataset.ends ?? Date.now()) - Date.now()) / 1000`)
	if got < want-5 || got > want+5 {
		s.t.Errorf("%s is told to wait %.0f s, and the API says %.0f s", user, got, want)
	}
}

func TestUICountsAWaitDownAndThenShowsRoom(t *testing.T) {
	s := startSite(t)
	s.setQuota(`{"user_id":"7","rate_limit":1,"rate_window_seconds":8}`)
	b := visitAsAdmin(t, s.url(""))
	s.spend("/usage/consume", "7", `"endpoint":"GET /a"`)
	b.lookUp("7")
	first := b.text(`[role="timer"]`)
	eventually(t, "the wait counts down", func() bool {
		next := b.text(`[role="timer"]`)
		return next != first && strings.HasPrefix(next, "in ")
	})
	b.see("#verdict", "999 units left today")
}

func TestUIOverviewDropsAUserWhoseWaitIsOver(t *testing.T) {
	s := startSite(t)
	s.setQuota(`{"user_id":"7","rate_limit":1,"rate_window_seconds":8}`)
	b := visitAsAdmin(t, s.url(""))
	s.spend("/usage/consume", "7", `"endpoint":"GET /a"`)
	b.click("#refresh")
	b.see(".attention", "Clears in")
	b.see("#report", "No one is refused")
}

func TestUINamesATimeAtWhichTheWaitIsOver(t *testing.T) {
	b := visit(t, startSite(t).url(""))
	for seconds, want := range map[int]string{299: "12:05", 301: "12:05", 320: "12:06"} {
		got := evaluate[string](b, fmt.Sprintf(`import("./ui/clock.js").then(({ countdown, setClock }) => {
			setClock("Mon, 04 Jan 2027 12:00:00 GMT");
			return countdown(%d, "UTC")[1];
		})`, seconds))
		if !strings.Contains(got, want) {
			t.Errorf("a wait of %d s from noon ends%s, want %s", seconds, got, want)
		}
	}
}
