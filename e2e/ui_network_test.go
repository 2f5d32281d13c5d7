package e2e

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"
)

func (s *site) relay() http.Handler {
	return httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s.address})
}

// behindProxy serves the site under a path prefix, with a handler of the test's own for one path.
func (s *site) behindProxy(path string, handler http.HandlerFunc) (origin string) {
	s.t.Helper()
	routes := http.NewServeMux()
	routes.Handle("/", s.relay())
	routes.Handle(path, handler)
	proxy := httptest.NewServer(http.StripPrefix("/metering", routes))
	s.t.Cleanup(proxy.Close)
	return proxy.URL + "/metering"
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
		b.see("#key-error", "not accepted. It may be mistyped, revoked or expired. Check it, or ask")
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

	b.openEditor()
	s.stop(syscall.SIGKILL)
	b.submit("#daily_limit", "10")
	b.see("#dialog-error", "cannot be reached")
	b.dismiss("#cancel")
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

func TestUIOpensFromAFewRequests(t *testing.T) {
	s := startSite(t, "RATE_LIMIT=30")
	s.record(seedEvent{"7", "GET /orders", 5, s.now})
	b := openTab(t, s.url(""))
	b.signInAt(s.url("/ui?utm_source=mail&utm_source=%zz"), adminKey)
	b.see("#title", "All users")
	b.lookUp("7")
	b.do(chromedp.Reload())
	b.see(".totals", "Units 5")
}

func TestUIExplainsWhatAProxyAnswers(t *testing.T) {
	api := startGatedAPI(t)
	config := api.proxyConfig()
	// nginx lets one list of events through a minute, and forbids the breakdown of one day.
	config.edit = strings.NewReplacer(
		"upstream meterd {", `map $uri $listing { ~/events$ 1; }
			limit_req_zone $listing zone=listing:1m rate=1r/m;
			upstream meterd {`,
		"location ^~ /_meterd/ {", `location ^~ /_meterd/ {
			limit_req zone=listing;
			limit_req_status 429;
			if ($arg_from = 2020-01-01) { return 403; }`).Replace
	origin := api.startProxyWith(t, nginxProxy, config).client(t).baseURL + "/_meterd"
	api.meterd.machine(t, "POST", "/usage", `{"user_id":7,"endpoint":"GET /orders"}`).want(t, 201)
	b := visit(t, origin)
	b.expectFailedCalls()

	// The shipped configuration passes no admin call, and that is not the key's fault.
	b.submit("#key", adminKey)
	b.see("#key-error", "A proxy in front of meterd refused this call (403)")
	b.submit("#key", "mtr_revoked")
	b.see("#key-error", "mistyped, revoked or expired. Check it")
	b.submit("#key", api.key.Key)
	b.see("#title", "User 7")

	b.click(".chart a:last-of-type")
	b.see(rowsOf("Events"), "GET /orders")
	b.click("#refresh")
	b.see("#failure", "Too many requests (429)")

	evaluate[string](b, `location.hash = "from=2020-01-01&to=2020-01-02"`)
	b.see("#failure", "A proxy in front of meterd refused this call (403)")

	api.meterd.stop(syscall.SIGTERM)
	evaluate[string](b, `location.hash = ""`)
	b.see("#failure", "The proxy got no answer from meterd (502)")
	api.meterd.start(t)
	b.click("#refresh")
	b.see(".totals", "Units 1")
}
