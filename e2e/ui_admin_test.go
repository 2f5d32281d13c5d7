package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func TestUIEditsPlansAndMeters(t *testing.T) {
	s := startSite(t)
	s.addPlans()
	b := visitAsAdmin(t, s.url(""))
	b.expectFailedCalls()
	b.openSection("plans", "Plans and meters")
	b.openDialog("#new-meter", "New meter")
	b.fill("#meter", "input")
	b.fill("#unit", "tokens")
	b.save("Meter input saved")
	b.see(rowsOf("Meters"), "input tokens")

	b.openDialog("#new-plan", "New plan")
	b.fill("#daily_limit", "2k")
	b.addLimit("5m", "input", "month", "")
	b.fill(`[name="enforce"]`, "false")
	b.submit("#plan", "growth")
	b.see("#plan-error", "There is a plan of this name")
	b.fill("#plan", "llm")
	b.save("Plan llm saved")
	b.see(rowsOf("Plans"), "llm 2,000 units a day 5,000,000 input a cycle, then overage")

	// A plan that is saved untouched stays as it was.
	for _, plan := range []string{"growth", "llm", "scale"} {
		read := func() string {
			limits, _, _ := strings.Cut(s.admin(t, "GET", "/plans/"+plan, "").want(t, 200).body, `"updated_at"`)
			return limits
		}
		before := read()
		b.openDialog(`[aria-label="Edit `+plan+`"]`, "Plan "+plan)
		b.save("Plan " + plan + " saved")
		if after := read(); after != before {
			t.Errorf("saving changed %s into %s", before, after)
		}
	}

	b.openDialog(`[aria-label="Delete input"]`, "Delete the meter input?")
	b.click("#save")
	b.see("#dialog-error", "the plan llm")
	b.dismiss("#cancel")
	b.openDialog(`[aria-label="Edit llm"]`, "Plan llm")
	b.openDialog("#remove", "Delete the plan llm?")
	b.click("#confirm")
	b.see("#saved", "Plan llm deleted")
	s.admin(t, "GET", "/plans/llm", "").want(t, 404)
	b.openDialog(`[aria-label="Delete input"]`, "Delete the meter input?")
	b.save("Meter input deleted")
}

func TestUIIssuesAndRevokesAKey(t *testing.T) {
	s := startSite(t)
	b := visitAsAdmin(t, s.url(""))
	b.lookUp("new-customer")
	b.openDialog("#issue-key", "Issue a key")
	b.fill("#name", "Production")
	b.save("Key issued")
	key := b.text("#new-key")
	send(t, "GET", s.url("/me"), "", "X-API-Key", key).want(t, 200)
	b.dismiss("#done")
	eventually(t, "the key has left the page", func() bool {
		return !strings.Contains(evaluate[string](b, `document.body.textContent`), key)
	})

	b.openDialog(`[aria-label="Revoke Production"]`, "Revoke this key?")
	b.wantFocus("#cancel")
	b.save("Key revoked")
	send(t, "GET", s.url("/me"), "", "X-API-Key", key).want(t, 401)
}

func TestUIAddsAndWithdrawsAGrant(t *testing.T) {
	s := startSite(t)
	s.put("/meters/images", `{}`)
	s.setQuota(`{"user_id":"7","limits":[{"meter":"images","per":"month","limit":0}]}`)
	b := visitAsAdmin(t, s.url(""))
	b.lookUp("7")
	b.see("#verdict", "Calls that use images are refused")
	b.openDialog("#add-grant", "Add a grant")
	b.fill("#quantity", "1k")
	b.fill("#reason", "Prepaid pack")
	b.save("Grant added")

	s.spend("/usage/consume", "7", `"endpoint":"POST /images","quantities":{"images":40}`)
	b.click("#refresh")
	b.see("#now", "Images this cycle 4% 960 left of 1,000 40 used, 1,000 granted Does not renew")
	b.see(rowsOf("Grants"), "Never 40 960")
	b.click("#meter-images")
	b.see(rowsOf("Endpoints"), "POST /images 1 40 100%")

	b.openDialog(`[aria-label^="Withdraw"]`, "Withdraw this grant?")
	b.save("Grant withdrawn")
	b.see(rowsOf("Grants"), "40 Withdrawn")
	b.see("#verdict", "Calls that use images are refused")
}

func TestUIShowsAPoolsMembers(t *testing.T) {
	s := startSite(t)
	s.setQuota(`{"user_id":"org","daily_limit":500}`)
	for i := range 25 {
		s.setQuota(fmt.Sprintf(`{"user_id":"m%02d","parent":"org"}`, i))
	}
	s.record(seedEvent{"m03", "GET /a", 30, s.now}, seedEvent{"m04", "GET /a", 70, s.now}, seedEvent{"joiner", "GET /a", 1, s.now})
	b := visitAsAdmin(t, s.url(""))
	b.lookUp("joiner")
	b.openEditor()
	b.fill("#parent", "org")
	b.save("saved")
	b.see("#verdict", "400 units left today, under the pool’s limit")
	b.click("#badges a")
	b.see(rowsOf("Usage by member"), "m04 1 70 70% m03 1 30 30%")
	b.see(`[aria-label="Members"] header`, "26 members")
	b.click(`[aria-label="Members"] .more`)
	b.see(rowsOf("Members"), "m24")
	b.wantCount(rowsOf("Members")+" tr", 26)

	b.click("#sign-out")
	b.submit("#key", s.createKey(t, "m03").Key)
	b.see("#badges", "Member of org")
	if page := b.text("body"); strings.Contains(page, "m04") {
		t.Errorf("a member sees another: %s", page)
	}
}

func TestUIGoesFromABarToAnEventAndVoidsIt(t *testing.T) {
	s := startSite(t)
	s.seedSmall()
	b := visitAsAdmin(t, s.url(""))
	b.lookUp("org_9f2")
	b.click(".chart a:last-of-type")
	b.see("#title", s.now.Format(shownDay))
	b.see(rowsOf("Endpoints"), "GET /orders 1 4,000 88% POST /images 1 500 11%")
	b.wantCount(rowsOf("Events")+" tr", 2)
	b.click(rowsOf("Endpoints") + " tr:last-child a")
	b.see("#view", "Only POST /images")
	b.wantCount(rowsOf("Events")+" tr", 1)

	b.openDialog(`[aria-label^="Void"]`, "Void this event?")
	b.see("dialog", "500 units on POST /images")
	b.fill("#reason", "Our own load test")
	b.save("Event voided")
	b.see(rowsOf("Events"), "Voided: Our own load test")
	b.click("#back a")
	b.see(".totals", "Units 5,500")
}

func TestUIErasesAUserOnlyByTheirID(t *testing.T) {
	s := startSite(t)
	s.seedSmall()
	b := visitAsAdmin(t, s.url(""))
	b.lookUp("org_9f2")
	b.openDialog("#erase", "Erase org_9f2?")
	b.submit("#user_id", "7")
	b.see("#user_id-error", "not this user’s id")
	b.fill("#user_id", "org_9f2")
	b.save("Erased")
	b.see("#view", "No such user is known")
	b.click("#back a")
	b.see(".totals", "Units 15,020")
}

func TestUISaysWhomTheDefaultLimitBindsInAPool(t *testing.T) {
	s := startSite(t)
	s.setQuota(`{"user_id":"org","daily_limit":"unlimited"}`)
	s.setQuota(`{"user_id":"ann","parent":"org"}`)
	b := visitAsAdmin(t, s.url(""))
	b.lookUp("ann")
	b.openEditor()
	b.wantCount(`#daily_limit[placeholder="No limit"]`, 1)
	b.dismiss("#cancel")
	b.lookUp("org")
	b.openEditor()
	b.openDialog("#remove", "Remove the quota")
	b.see(".question", "The pool keeps its 1 member. The server’s default daily limit then binds the whole pool.")
}

func TestUIPlanEditorKeepsAnotherAdminsChange(t *testing.T) {
	s := startSite(t)
	s.addPlans()
	b := visitAsAdmin(t, s.url(""))
	b.openSection("plans", "Plans and meters")
	b.openDialog(`[aria-label="Edit growth"]`, "Plan growth")
	changed := s.admin(t, "PUT", "/plans/growth", `{"monthly_limit":77}`).want(t, 200).body
	b.submit("#daily_limit", "5")
	b.see("#dialog-error", "changed or deleted after you opened it")
	if stored := s.admin(t, "GET", "/plans/growth", "").want(t, 200).body; stored != changed {
		t.Errorf("the plan is %s, want %s", stored, changed)
	}
}
