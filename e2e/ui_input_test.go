package e2e

import (
	"fmt"
	"net/url"
	"testing"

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
		b.click("#back")
		b.see("#title", "All users")
		b.submit("#lookup-id", " "+user+" ")
		wantUser()

		b.openEditor()
		b.see("#quota-title", user)
		b.submit("#daily_limit", "500")
		b.see("#saved", "Quota saved")
		s.wantSettings(url.PathEscape(user), `plan= overrides={"daily_limit":500} day=1 suspended=false`)
		b.openEditor()
		b.click("#quota-reset")
		b.click("#reset-confirm")
		b.see("#saved", "Quota removed")
		s.wantSettings(url.PathEscape(user), `plan= overrides= day=0 suspended=false`)
		b.click("#back")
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
	b.wantCount(`.share .track > :not([style="width: 0%;"]), .chart`, 0)

	s.record(seedEvent{"7", "GET /fresh", 5, s.daysAgo(1)})
	b.click("#refresh")
	b.see("tbody", "GET /fresh 1 5 100% GET /cached 1 0 0%")
	b.wantCount(`.chart .bar:not([height="0%"])`, 1)
}
