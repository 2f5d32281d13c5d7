package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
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
	b.see("#saved", "Quota of org_9f2 saved")
	b.see("#now", "20,500 left of 25,000")
	s.wantSettings("org_9f2", `plan=growth overrides={"monthly_limit":1500000} day=1 suspended=false`)

	// What another admin changes meanwhile is kept, because untouched fields are not sent.
	b.openEditor()
	s.setQuota(`{"user_id":"org_9f2","plan":"scale","monthly_limit":70000}`)
	b.fill("#suspended", "true")
	b.save("saved")
	b.see("#badges", "scale plan Suspended")
	s.wantSettings("org_9f2", `plan=scale overrides={"monthly_limit":70000} day=1 suspended=true`)

	b.openEditor()
	b.fill("#monthly_limit", "")
	b.fill("#enforce", "false")
	b.fill("#next_plan", "starter")
	b.fill("#next_plan_on", s.daysAgo(-9).Format(time.DateOnly))
	b.addLimit("1,000", "calls", "hour", "GET /a?b=c")
	b.save("saved")
	b.see("#now", "Calls this hour on GET /a?b=c 0% 1,000 left of 1,000")
	b.see("#badges", "starter from "+s.daysAgo(-9).Format(shownDay))

	b.openEditor()
	b.doubleClick("#remove")
	b.see("dialog h2", "Remove the quota of org_9f2?")
	b.clickAgain("#confirm") // On a narrow screen, the second click can land here.
	b.dismiss("#decline")
	if !strings.Contains(s.admin(t, "GET", "/quotas/org_9f2", "").body, `"plan":"scale"`) {
		t.Error("a double click removed the quota")
	}
	b.removeQuota()
	b.see("#now", "0 left of 1,000")
	s.wantSettings("org_9f2", `plan= overrides= day=0 suspended=false`)
}

// addLimit fills a new row of the open editor.
func (b *tab) addLimit(limit, meter, per, endpoint string) {
	b.t.Helper()
	b.click("#add-limit")
	for name, value := range map[string]string{"limit": limit, "meter": meter, "per": per, "endpoint": endpoint} {
		b.fill(`.limit-rows li:last-child [name="`+name+`"]`, value)
	}
}

func TestUIChangesOneEndpointLimitOfAPlan(t *testing.T) {
	s := startSite(t)
	s.put("/plans/two", `{"endpoint_limits":{"GET /a":10,"GET /b":20}}`)
	s.setQuota(`{"user_id":"7","plan":"two"}`)
	b := visitAsAdmin(t, s.url(""))
	b.lookUp("7")
	b.openEditor()
	b.fill(`[placeholder="10 (plan)"]`, "15")
	b.save("saved")
	b.see("#now", "GET /a 0% 15 left of 15")
	b.see("#now", "GET /b 0% 20 left of 20")

	// The other still follows the plan, and so does this one once it is emptied.
	s.put("/plans/two", `{"endpoint_limits":{"GET /a":10,"GET /b":30}}`)
	b.openEditor()
	b.fill(`[placeholder="10 (plan)"]`, "")
	b.save("saved")
	b.see("#now", "GET /a 0% 10 left of 10")
	b.see("#now", "GET /b 0% 30 left of 30")
}

func TestUIShowsANewCycleBeforeSavingIt(t *testing.T) {
	s := startSiteAt(t, dayOfThisMonth(10, 12))
	s.setQuota(`{"user_id":"7","monthly_limit":100}`)
	b := visitAsAdmin(t, s.url(""))
	b.lookUp("7")
	b.openEditor()
	month := s.now.Format("Jan")

	b.submit("#billing_day", "20")
	b.see(".question", "The current cycle becomes "+month+" 1 – 19")
	b.dismiss("#decline")
	b.submit("#billing_day", "10")
	b.see(".question", "A new cycle starts at once, with a fresh allowance: "+month+" 10")
	b.see(".question", "is invoiced by itself as "+month+" 1 – 9")
	s.wantSettings("7", `plan= overrides={"monthly_limit":100} day=1 suspended=false`)
	b.click("#confirm")
	b.see("#now", "Billing cycle: "+month+" 10")
}

func TestUIShowsTheServersTruthAfterASaveGoesAstray(t *testing.T) {
	s := startSite(t)
	s.setQuota(`{"user_id":"ann","daily_limit":100}`)
	s.setQuota(`{"user_id":"bob","daily_limit":100}`)
	b := visitAsAdmin(t, s.behindProxy("POST /quotas", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		stored, _ := trySend("POST", s.url("/quotas"), string(body), "X-Admin-Key", adminKey)
		switch {
		case strings.Contains(string(body), "502"):
			w.WriteHeader(http.StatusBadGateway)
		case strings.Contains(string(body), "999"):
			<-r.Context().Done()
		default:
			_, _ = io.WriteString(w, stored.body)
		}
	}))
	b.expectFailedCalls()
	b.lookUp("ann")
	b.openEditor()
	b.submit("#daily_limit", "502")
	b.see("#dialog-error", "may have been stored")
	b.see("#now", "502 left")
	b.submit("#daily_limit", "100")
	b.see("#now", "100 left")
	s.wantSettings("ann", `plan= overrides={"daily_limit":100} day=1 suspended=false`)

	b.openEditor()
	b.submit("#daily_limit", "999")
	b.see("#waiting", "Still waiting for the server")
	b.dismiss("#cancel")
	b.see("#now", "999 left")
	b.lookUp("bob")
	b.openEditor()
	b.submit("#daily_limit", "200")
	b.see("#now", "200 left")
	b.click("#sign-out")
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
		{"daily_limit", "0", "This must be an integer of 1 or more"},
		{"billing_day", "32", "31"},
		{"parent", "org_9f2", "must be another user"},
		{"parent", "two words", "visible ASCII"},
	} {
		control := "#" + bad.field
		b.fill(control, bad.typed)
		b.click("#save")
		b.see(control+"-error", bad.explanation)
		b.wantFocus(control + `[aria-invalid="true"]`)
		b.fill(control, "")
	}
	b.addLimit("", "units", "day", "GET /a")
	b.click("#save")
	b.see("#limits-error", "Give each row a limit")
	b.fill(`[name="limit"]`, "1")
	b.addLimit("2", "units", "day", "get /A")
	b.click("#save")
	b.see("#limits-error", "endpoints match in any case")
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

func TestUIKeepsTheNextPlanUntilItIsCancelled(t *testing.T) {
	s := startSite(t)
	s.addPlans()
	trialEnd := s.daysAgo(-14)
	s.setQuota(fmt.Sprintf(`{"user_id":"7","plan":"growth","next_plan":"starter","next_plan_on":%q}`, trialEnd.Format(time.DateOnly)))
	b := visitAsAdmin(t, s.url(""))
	b.lookUp("7")
	b.openEditor()
	b.fill("#plan", "scale")
	b.save("saved")
	b.see("#badges", "scale plan starter from "+trialEnd.Format(shownDay))

	b.expectFailedCalls()
	b.openEditor()
	b.submit("#next_plan_on", "")
	b.see("#next_plan_on-error", "This is required.")
	b.fill("#next_plan_on", trialEnd.Format(time.DateOnly))
	b.fill("#next_plan", "")
	b.save("saved")
	eventually(t, "the next plan is gone", func() bool { return b.text("#badges") == "scale plan" })
}

func TestUIOffersOneControlForEachLimit(t *testing.T) {
	s := startSite(t)
	s.put("/plans/soft", `{"limits":[{"meter":"units","per":"month","limit":900,"enforce":false},{"meter":"calls","per":"minute","limit":10}]}`)
	s.setQuota(`{"user_id":"ann","plan":"soft"}`)
	s.setQuota(`{"user_id":"bob","plan":"soft","monthly_limit":50}`)
	b := visitAsAdmin(t, s.url(""))
	b.lookUp("ann")
	b.openEditor()
	b.wantCount("#daily_limit:enabled, #monthly_limit:disabled, #rate_limit:disabled", 3)
	b.fill(`[placeholder="900 (plan)"]`, "2k")
	// A window of another length is another limit.
	b.fill("#rate_window_seconds", "30")
	b.wantCount("#rate_limit:enabled", 1)
	b.save("saved")
	b.see("#now", "2,000 left of 2,000 0 used, overage allowed")

	// The plan's row does not bind Bob, so it is not shown as if it did.
	b.lookUp("bob")
	b.openEditor()
	b.wantCount("#monthly_limit:enabled", 1)
	b.wantCount(`.limit-rows [placeholder="900 (plan)"]`, 0)
}

func TestUIDoesNotBringBackAPlansEndpointLimits(t *testing.T) {
	s := startSite(t)
	s.put("/plans/two", `{"endpoint_limits":{"GET /a":10,"GET /b":20}}`)
	s.setQuota(`{"user_id":"7","plan":"two","endpoint_limits":{"GET /c":5}}`)
	b := visitAsAdmin(t, s.url(""))
	b.lookUp("7")
	b.openEditor()
	b.fill(`[name="enforce"]`, "false")
	b.save("saved")
	b.see("#now", "GET /c 0% 5 left of 5 0 used, overage allowed")
	if limits := b.text("#now"); strings.Contains(limits, "GET /a") {
		t.Errorf("the plan's limits came back: %s", limits)
	}
}
