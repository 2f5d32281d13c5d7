package e2e

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// behindProxy serves the site under a path prefix, with a handler of the test's own for one path.
func (s *site) behindProxy(path string, handler http.HandlerFunc) (origin string) {
	s.t.Helper()
	routes := http.NewServeMux()
	routes.Handle("/", httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s.address}))
	routes.Handle(path, handler)
	proxy := httptest.NewServer(http.StripPrefix("/metering", routes))
	s.t.Cleanup(proxy.Close)
	return proxy.URL + "/metering"
}

func TestUIDownloadsCSV(t *testing.T) {
	s := startSite(t)
	s.seedSmall()
	b := visitAsAdmin(t, s.url(""))
	dir := b.allowDownloads()
	wantFile := func(name, query string) {
		t.Helper()
		want := s.admin(t, "GET", "/usage/export?"+query, "").want(t, 200).body
		if !strings.Contains(want, "org_9f2") {
			t.Fatalf("the export has no rows: %s", want)
		}
		eventually(t, name+" holds the export", func() bool {
			saved, err := os.ReadFile(filepath.Join(dir, name))
			return err == nil && string(saved) == want
		})
	}
	from, to, month := s.daysAgo(29).Format(time.DateOnly), s.now.Format(time.DateOnly), s.now.Format("2006-01")

	b.click("#download-range button")
	wantFile("usage-"+from+"-"+to+".csv", "from="+from+"&to="+to)
	b.fill("#group", "user")
	b.click("#download-range button")
	wantFile("usage-by-user-"+from+"-"+to+".csv", "group=user&from="+from+"&to="+to)
	b.fill("#month", month)
	b.click("#download-invoice button")
	wantFile("invoice-"+month+".csv", "period="+month)
}

func TestUIDoesNotSaveACutOffDownload(t *testing.T) {
	s := startSite(t)
	b := visitAsAdmin(t, s.behindProxy("/usage/export", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "user_id,from,to,count,quantity\n")
		if !r.URL.Query().Has("period") {
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		}
	}))
	b.expectFailedCalls()
	dir := b.allowDownloads()
	b.click("#download-range button")
	b.see("#download-error", "cut off, so nothing was saved")

	// By the time that a later download is on disk, the first would be too.
	b.click("#download-invoice button")
	saved := func(pattern string) []string {
		names, err := filepath.Glob(filepath.Join(dir, pattern))
		must(t, err)
		return names
	}
	eventually(t, "the whole download is saved", func() bool { return len(saved("invoice-*.csv")) == 1 })
	if parts := saved("usage-*"); len(parts) > 0 {
		t.Errorf("a cut-off download was saved as %q", parts)
	}
}

func TestUIAbandonsAStaleCall(t *testing.T) {
	s := startSite(t)
	s.seedSmall()
	asked, abandoned := make(chan struct{}, 1), make(chan struct{}, 1)
	b := visitAsAdmin(t, s.behindProxy("/usage/7/breakdown", func(_ http.ResponseWriter, r *http.Request) {
		asked <- struct{}{}
		<-r.Context().Done()
		abandoned <- struct{}{}
	}))
	b.submit("#lookup-id", "7")
	eventually(t, "the slow call is under way", func() bool { return len(asked) == 1 })
	b.lookUp("org_9f2")
	eventually(t, "the page hangs up on the slow call", func() bool { return len(abandoned) == 1 })
	b.see(".totals", "Units 6,000")
	b.wantCount("#failure, [aria-busy]", 0)
}

func TestUIExplainsKeysThatDoNotWork(t *testing.T) {
	const adminKeyLikeAUsers = "mtr_ключ-администратора"
	s := startSite(t, "ADMIN_KEY="+adminKey+","+adminKeyLikeAUsers, "TRUSTED_CALLERS=127.0.0.1")
	b := visit(t, s.url(""))
	b.expectFailedCalls()
	for _, wrong := range []string{"not-the-admin-key", machineKey, "mtr_unknown", "鍵"} {
		b.submit("#key", wrong)
		b.see("#key-error", "not accepted")
		b.wantCount("#report", 0)
	}

	key := s.createKey(t, "7")
	b.submit("#key", key.Key)
	b.see("#title", "User 7")
	s.admin(t, "DELETE", "/keys/"+key.ID, "").want(t, 204)
	b.click("#refresh")
	b.see("#key-error", "no longer accepted")

	b.submit("#key", adminKeyLikeAUsers)
	b.see("#title", "All users")
}

func TestUIRecoversFromFailures(t *testing.T) {
	s := startSite(t)
	s.seedSmall()
	b := visitAsAdmin(t, s.url(""))
	b.expectFailedCalls()

	b.submit("#lookup-id", "two words")
	b.see("#failure", "A user id must be")
	b.wantCount(".totals", 0)
	b.lookUp("org_9f2")

	b.click(`#presets [value=""]`)
	b.fill("#from", s.daysAgo(400).Format(time.DateOnly))
	b.click("#custom-range button")
	b.see("#failure", "at most 366 days")
	b.click(`[value="30d"]`)
	b.see(".totals", "Units 6,000")

	b.openEditor()
	s.stop(syscall.SIGKILL)
	b.submit("#daily_limit", "10")
	b.see("#quota-error", "cannot be reached")
	b.click("#quota-cancel")
	b.click("#refresh")
	b.see("#failure", "cannot be reached")
	s.start(t)
	b.click("#refresh")
	b.see(".totals", "Units 6,000")
	b.wantCount("#failure", 0)

	b.click("#sign-out")
	s.stop(syscall.SIGKILL)
	b.submit("#key", adminKey)
	b.see("#key-error", "cannot be reached")
}
