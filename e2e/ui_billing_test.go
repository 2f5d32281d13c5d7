package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// wantFile waits until a download holds what the API exports for a query.
func (s *site) wantFile(path, query string) {
	s.t.Helper()
	want := s.admin(s.t, "GET", "/usage/export?"+query, "").want(s.t, 200).body
	if strings.Count(want, "\n") < 2 {
		s.t.Fatalf("the export has no rows: %s", want)
	}
	eventually(s.t, path+" holds the export", func() bool {
		saved, err := os.ReadFile(filepath.Clean(path))
		return err == nil && string(saved) == want
	})
}

func TestUIDownloadsTheRangeOnScreen(t *testing.T) {
	s := startSite(t)
	s.seedSmall()
	// The figures of seven days never arrive, so that download cannot lean on them.
	b := visitAsAdmin(t, s.behindProxy("/usage/overview", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("from") == s.daysAgo(6).Format(time.DateOnly) {
			<-r.Context().Done()
		} else {
			s.relay().ServeHTTP(w, r)
		}
	}))
	dir := b.allowDownloads()
	wantDays := func(prefix string, first, last int, query string) {
		t.Helper()
		from, to := s.daysAgo(first).Format(time.DateOnly), s.daysAgo(last).Format(time.DateOnly)
		b.see("#download", "Download "+s.daysAgo(first).Format("Jan 2"))
		s.wantFile(filepath.Join(dir, prefix+from+"-"+to+".csv"), query+"from="+from+"&to="+to)
	}
	b.doubleClick("#download")
	wantDays("usage-", 29, 0, "")

	b.click(`[value="7d"]`)
	b.fill("#group", "user")
	b.click("#download")
	wantDays("usage-by-user-", 6, 0, "group=user&")

	b.typeRange(s.daysAgo(21), s.daysAgo(2))
	b.fill("#group", "")
	b.click("#download")
	wantDays("usage-", 21, 2, "")

	b.lookUp("7")
	b.click(`[value="30d"]`)
	b.see(".totals", "Units 9,020")
	b.click("#download")
	wantDays("usage-7-", 29, 0, "user_id=7&")
	if exports := b.requestsTo("/usage/export"); exports != 4 {
		t.Errorf("%d exports were asked for, want 4", exports)
	}
}

func TestUIDoesNotSaveACutOffDownload(t *testing.T) {
	s := startSite(t)
	b := visitAsAdmin(t, s.behindProxy("/usage/export", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "user_id,from,to,count,quantity\n")
		if !r.URL.Query().Has("group") {
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		}
	}))
	b.expectFailedCalls()
	dir := b.allowDownloads()
	b.click("#download")
	b.see("#download-error", "cut off, so nothing was saved")

	// By the time that a later download is on disk, the first would be too.
	b.fill("#group", "user")
	b.click("#download")
	saved := func(pattern string) []string {
		names, err := filepath.Glob(filepath.Join(dir, pattern))
		must(t, err)
		return names
	}
	eventually(t, "the whole download is saved", func() bool { return len(saved("usage-by-user-*.csv")) == 1 })
	if parts := saved("usage-2*"); len(parts) > 0 {
		t.Errorf("a cut-off download was saved as %q", parts)
	}
}

func TestUIInvoicesAMonthWithACustomerWhoRenewsInIt(t *testing.T) {
	const awkward = `="a",b`
	s := startSiteAt(t, dayOfThisMonth(10, 12))
	monthEnd := s.daysAgo(10)
	month := monthEnd.Format("2006-01")
	s.setQuota(fmt.Sprintf(`{"user_id":"mid","cycle_start":"%s-15","monthly_limit":250,"enforce":false}`, month))
	s.record(seedEvent{awkward, "GET /a", 1000, monthEnd}, seedEvent{"mid", "GET /a", 200, monthEnd}, seedEvent{"mid", "GET /a", 100, s.now})
	b := visitAsAdmin(t, s.url(""))
	dir := b.allowDownloads()
	b.openSection("billing", "Invoice run")
	b.see(rowsOf("Total"), "units 1,300 1,250 0 50")
	b.see(rowsOf("Not final: ended, but not closed"), awkward)

	b.openDialog("#close-days", "Close these days for good?")
	b.save("Closed through " + monthEnd.Format(shownDay))
	b.see(rowsOf("Final"), awkward)
	b.see(rowsOf("Not final: still running"), "mid "+monthEnd.Format("Jan")+" 15")
	b.see(rowsOf("Not final: still running"), "units 300 250 0 50")

	// What is said of a download is true of the file, also if the page was read earlier.
	s.record(seedEvent{"mid", "GET /a", 7, s.now})
	b.see("#download-invoice", "Download "+monthEnd.Format("January 2006"))
	b.click("#download-invoice")
	b.see("#invoice-status", "1,307 units")
	b.see("#invoice-status", "not final")
	s.wantFile(filepath.Join(dir, "invoice-"+month+"-by-meter.csv"), "group=meter&period="+month)

	b.fill("#invoice-group", "user")
	// The view is being drawn anew, so the button is found and pressed in one step.
	evaluate[bool](b, `document.querySelector("#download-invoice").click(); true`)
	b.see("#invoice-status", "invoice-"+month+".csv: 1,307 units; 1 row not final")
	b.see("#verdict", "1 of 2 rows is not final")
	s.wantFile(filepath.Join(dir, "invoice-"+month+".csv"), "period="+month)
}

func TestUIFollowsTheServerAcrossMidnightIntoANewMonth(t *testing.T) {
	// The browsers start first, since that may take longer than the day has left.
	customer, billing := startBrowser(t), startBrowser(t)
	midnight := dayOfThisMonth(1, 0).AddDate(0, 1, 0)
	s := startSiteAt(t, midnight.Add(-20*time.Second))
	origin := s.url("")
	customer.watch(origin)
	billing.watch(origin)
	s.record(seedEvent{"7", "GET /orders", 1000, s.now})
	customer.signInAt(origin+"/ui#user=7&range=month", adminKey)
	billing.signInAt(origin+"/ui#section=billing", adminKey)
	customer.see("#verdict", "Calls are refused")
	customer.see("#download", "Download "+s.now.Format("Jan")+" 1 – ")
	billing.see("#download-invoice", midnight.AddDate(0, -2, 0).Format("January 2006"))

	customer.see("#verdict", "1,000 units left today")
	customer.see("#download", "Download "+midnight.Format(shownDay))
	billing.see("#download-invoice", s.now.Format("January 2006"))
	billing.see(rowsOf("Total"), "units 1,000")
}

func TestUIShowsAnInvoicesEndpointsAsTheyWereSent(t *testing.T) {
	s := startSite(t)
	endpoints := []string{"=chat", "-a;+b", `'quoted', "twice"`}
	for _, endpoint := range endpoints {
		s.record(seedEvent{"'ann", endpoint, 1, s.now})
	}
	b := openTab(t, s.url(""))
	b.signInAt(s.url("/ui#section=billing&group=endpoint&month="+s.now.Format("2006-01")), adminKey)
	for _, endpoint := range endpoints {
		b.see(rowsOf("Not final: still running"), " "+endpoint+" units 1")
	}
}

func TestUIPicksTheMonthThatALinkNames(t *testing.T) {
	s := startSite(t)
	b := openTab(t, s.url(""))
	b.signInAt(s.url("/ui#section=billing&month=2019-03"), adminKey)
	b.see("#download-invoice", "Download March 2019")
	if month := evaluate[string](b, `document.querySelector("#month").value`); month != "2019-03" {
		t.Errorf("the picker shows %s", month)
	}
}

func TestUIListsAnInvoicesOverageFirst(t *testing.T) {
	s := startSite(t)
	s.setQuota(`{"user_id":"the-last-of-all","monthly_limit":10,"enforce":false}`)
	events := []seedEvent{{"the-last-of-all", "GET /a", 15, s.now}}
	for i := range 600 {
		events = append(events, seedEvent{fmt.Sprint("org_", i), "GET /a", 1, s.now})
	}
	s.record(events...)
	b := openTab(t, s.url(""))
	b.signInAt(s.url("/ui#section=billing&month="+s.now.Format("2006-01")), adminKey)
	b.see("#view", "The first 1,000 of 1,202 rows, overage first")
	b.see(rowsOf("Not final: still running")+" tr:first-child", "units 15 10 0 5")
}
