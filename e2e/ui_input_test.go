package e2e

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

func TestUITakesAnyUserID(t *testing.T) {
	s := startSite(t)
	b := visitAsAdmin(t, s.url(""))
	for i, user := range awkwardIDs {
		// Each user in turn is the top one, and has a total of their own.
		units := int64(100 + i)
		s.record(seedEvent{user, "GET /orders", units, s.now})
		wantUser := func() {
			t.Helper()
			b.see(".totals", fmt.Sprintf("Units %d Events 1 Daily", units))
			if title := b.text("#title"); title != user {
				t.Fatalf("the title is %q, want %q", title, user)
			}
		}
		b.click("#refresh")
		b.see("tbody tr:first-child a", user)
		b.see("tbody tr:first-child", fmt.Sprint(units))
		b.click("tbody tr:first-child a")
		wantUser()
		b.do(chromedp.Reload())
		wantUser()
		b.click("#back a")
		b.see("#title", "All users")
		b.submit("#lookup-id", " "+user+" ")
		wantUser()

		b.openEditor()
		b.see("dialog h2", user)
		b.submit("#daily_limit", "500")
		b.see("#saved", "saved")
		s.wantSettings(url.PathEscape(user), `plan= overrides={"daily_limit":500} day=1 suspended=false`)
		b.openEditor()
		b.removeQuota()
		s.wantSettings(url.PathEscape(user), `plan= overrides= day=0 suspended=false`)
		b.click("#back a")
		b.see("#title", "All users")
	}
	for i, user := range awkwardIDs {
		b.click("#sign-out")
		b.submit("#key", s.createKey(t, user).Key)
		b.see(".totals", fmt.Sprintf("Units %d Events 1 Daily", 100+i))
		b.see("#title", user)
	}
}

func TestUIExplainsARefusedUserID(t *testing.T) {
	b := visitAsAdmin(t, startSite(t).url(""))
	b.expectFailedCalls()
	for _, bad := range []struct{ typed, explanation string }{
		{".", "one dot or two"}, {"-7", "A user id must be above 0"}, {"..", "one dot or two"}, {"é", "visible ASCII"},
	} {
		b.submit("#lookup-id", bad.typed)
		b.see("#failure", bad.explanation)
	}
}

func TestUIShowsEventsWithNoUnits(t *testing.T) {
	s := startSite(t)
	s.record(seedEvent{"7", "GET /cached", 0, s.now})
	b := visitAsAdmin(t, s.url(""))
	b.see("tbody", "7 – 1 0 0%")
	b.lookUp("7")
	b.see(".totals", "Units 0 Events 1")
	b.see("tbody", "GET /cached 1 0 0%")
	b.wantCount(`.share .track > :not([style="width: 0%;"]), .chart .bar:not([height="0%"])`, 0)

	s.record(seedEvent{"7", "GET /fresh", 5, s.daysAgo(1)})
	b.click("#refresh")
	b.see("tbody", "GET /fresh 1 5 100% GET /cached 1 0 0%")
	b.wantCount(`.chart .bar:not([height="0%"])`, 1)
}

func TestUIKnowsNoUserByAnotherSpelling(t *testing.T) {
	s := startSite(t)
	s.record(seedEvent{"Bob@Shop.com", "GET /orders", 5, s.now})
	b := visitAsAdmin(t, s.url(""))
	b.lookUp("bob@shop.com")
	b.see("#view", "No such user is known")
	b.wantCount("#edit-quota, .gauge", 0)

	b.openDialog("#add-user", "New user bob@shop.com")
	b.submit("#parent", "bob@Shop.com")
	b.see("#parent-error", "No such user is known")
	b.fill("#parent", "")
	b.save("saved")
	b.see("#verdict", "1,000 units left today")
}

func TestUIKeepsTheOrderOfTextAroundAnEndpoint(t *testing.T) {
	const override, hebrew = "GET /a\u202eb", "שלום"
	s := startSite(t)
	s.setQuota(fmt.Sprintf(`{"user_id":"7","endpoint_limits":{%q:10,%q:10}}`, override, hebrew))
	s.record(seedEvent{"7", override, 10, s.now}, seedEvent{"7", hebrew, 10, s.now})
	b := visitAsAdmin(t, s.url(""))
	b.lookUp("7")
	b.see("#verdict", "Calls to GET /a[U+202E]b are refused")
	if strings.Contains(b.text("body"), "\u202e") {
		t.Error("a direction control is on the page")
	}
	loose := evaluate[[]string](b, `[...document.querySelectorAll("main *")]
		.filter((e) => [...e.childNodes].some((n) => n.data?.includes("שלום")))
		.filter((e) => e.textContent !== "שלום" || getComputedStyle(e).unicodeBidi !== "isolate").map((e) => e.outerHTML)`)
	if len(loose) > 0 {
		t.Errorf("right-to-left text can reorder its neighbours in %q", loose)
	}
}

func TestUIKeepsLimitsThroughABadRange(t *testing.T) {
	s := startSite(t)
	s.seedSmall()
	b := visitAsAdmin(t, s.url(""))
	b.expectFailedCalls()
	b.applyRange(s.daysAgo(400), s.now)
	b.see("#view", "at most 366 days")
	b.click(".attention a")
	b.see("#now", "500 left of 5,000")
	b.see("#view", "at most 366 days")

	b.click("#sign-out")
	b.submit("#key", adminKey)
	b.see(".totals", "Units 15,020")

	// Days that have not come do not lower the average.
	b.lookUp("org_9f2")
	b.applyRange(s.daysAgo(3), s.daysAgo(-20))
	b.see(".totals", "Daily average 1,500")
}

func (b *tab) typeRange(from, to time.Time) {
	b.t.Helper()
	b.click(`#presets [value=""]`)
	b.fill("#from", from.Format(time.DateOnly))
	b.fill("#to", to.Format(time.DateOnly))
}

func (b *tab) applyRange(from, to time.Time) {
	b.t.Helper()
	b.typeRange(from, to)
	b.click("#custom-range button")
}

func TestUIDoesNotAverageALittleUsageToNone(t *testing.T) {
	s := startSite(t)
	s.record(seedEvent{"7", "GET /a", 1, s.now})
	b := visitAsAdmin(t, s.url(""))
	b.lookUp("7")
	b.see(".totals", "Daily average 0.03 ")
}
