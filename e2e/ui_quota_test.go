package e2e

import (
	"encoding/json"
	"fmt"
	"testing"
)

type ownSettings struct {
	Plan       string
	Overrides  json.RawMessage
	BillingDay int `json:"billing_day"`
	Suspended  bool
}

func (s *site) wantSettings(user, want string) {
	s.t.Helper()
	own := decode[ownSettings](s.t, s.admin(s.t, "GET", "/quotas/"+user, "").want(s.t, 200))
	got := fmt.Sprintf("plan=%s overrides=%s day=%d suspended=%t", own.Plan, own.Overrides, own.BillingDay, own.Suspended)
	if got != want {
		s.t.Errorf("%s has %s, want %s", user, got, want)
	}
}

func TestUIEditsAQuota(t *testing.T) {
	s := startSite(t)
	s.seedSmall()
	b := visitAsAdmin(t, s.url(""))
	b.lookUp("org_9f2")

	b.openEditor()
	b.fill("#plan", "growth")
	b.wantCount(`#daily_limit[placeholder="25,000 (plan)"]`, 1)
	b.submit("#monthly_limit", "1.5m")
	b.see("#saved", "Quota saved")
	b.see("#limits", "4,500 of 25,000")
	s.wantSettings("org_9f2", `plan=growth overrides={"monthly_limit":1500000} day=1 suspended=false`)

	// What another admin changes meanwhile is kept, because untouched fields are not sent.
	b.openEditor()
	s.setQuota(`{"user_id":"org_9f2","plan":"scale","monthly_limit":70000}`)
	b.fill("#suspended", "true")
	b.submit("#billing_day", "15")
	b.see("#badges", "scale plan Suspended")
	s.wantSettings("org_9f2", `plan=scale overrides={"monthly_limit":70000} day=15 suspended=true`)

	b.openEditor()
	b.fill("#monthly_limit", "")
	b.fill("#enforce", "false")
	b.fill("#endpoint_limits", "GET /a?b=c = 1,000\n\n POST /images=unlimited")
	b.click("#quota-save")
	b.see("#limits", "GET /a?b=c today 0% 0 of 1,000")
	s.wantSettings("org_9f2",
		`plan=scale overrides={"endpoint_limits":{"GET /a?b=c":1000,"POST /images":"unlimited"},"enforce":false} day=15 suspended=true`)

	b.openEditor()
	b.click("#quota-reset")
	b.click("#reset-confirm")
	b.see("#saved", "Quota removed")
	b.see("#limits", "4,500 of 1,000")
	s.wantSettings("org_9f2", `plan= overrides= day=0 suspended=false`)
}

func TestUIExplainsABadQuotaByItsField(t *testing.T) {
	s := startSite(t)
	s.seedSmall()
	b := visitAsAdmin(t, s.url(""))
	b.expectFailedCalls()
	b.lookUp("org_9f2")
	b.openEditor()
	for _, bad := range []struct{ field, typed, explanation string }{
		{"daily_limit", "lots", "Write a whole number"},
		{"daily_limit", "0", "must be an integer above 0"},
		{"billing_day", "32", "31"},
		{"endpoint_limits", "GET /a", "then =, then its limit"},
		{"endpoint_limits", "GET /a = 1\nget /A = 2", "endpoints match in any case"},
	} {
		control := "#" + bad.field
		b.fill(control, bad.typed)
		b.click("#quota-save")
		b.see(control+"-error", bad.explanation)
		b.wantFocus(control + `[aria-invalid="true"]`)
		b.fill(control, "")
	}
	s.wantSettings("org_9f2", `plan=starter overrides={} day=1 suspended=false`)
}

func TestUIReadsLimitsAsPeopleTypeThem(t *testing.T) {
	b := visit(t, startSite(t).url(""))
	const refused = "refused"
	for typed, want := range map[string]string{
		"1500": "1500", " 1,500 ": "1500", "1 500": "1500", "1\u202f500": "1500", "1_500": "1500", "1'500": "1500",
		"１５００": "1500", "1.500.000": "1500000", "25K": "25000", "1.1k": "1100", "2.05 million": "2050000",
		"Unlimited": "unlimited", "": "null",
		"1.500": refused, "1,5": refused, "1,5k": refused, "1.500k": refused, "12,34": refused,
		"-5": refused, "1e3": refused, "0x10": refused, "10 calls": refused,
	} {
		got := evaluate[string](b, fmt.Sprintf(
			`import("./ui/amounts.js").then(({ parseLimit }) => String(parseLimit(%q))).catch(() => %q)`, typed, refused))
		if got != want {
			t.Errorf("%q is read as %s, want %s", typed, got, want)
		}
	}
}
