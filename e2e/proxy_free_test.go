package e2e

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
)

const preflightLines = "Origin: https://app.example\r\nAccess-Control-Request-Method: POST\r\n"

// spendQuota leaves the user with one unit used, and none to come.
func (api *gatedAPI) spendQuota(t *testing.T, caller proxyClient) {
	t.Helper()
	api.setQuota(t, `"daily_limit":1`)
	caller.get(t, "/orders", api.key.with()...).want(t, 200)
	caller.get(t, "/orders", api.key.with()...).want(t, 429)
}

func TestProxyLetsACustomerOverQuotaReadTheirUsage(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t)
		proxy := api.startProxy(t, kind)
		caller := proxy.client(t)
		api.spendQuota(t, caller)
		for path, want := range map[string]string{
			"/me": `"used":1`, "/usage/7/breakdown": `"GET /orders"`, "/usage/7/events?limit=1": `"GET /orders"`,
		} {
			for _, headers := range [][]string{api.key.with(), {"Authorization", "Bearer " + api.key.Key}} {
				if r := caller.get(t, "/_meterd"+path, headers...).want(t, 200); !strings.Contains(r.body, want) {
					t.Errorf("%s lacks %s: %s", path, want, r.body)
				}
			}
		}
		caller.get(t, "/_meterd/usage/7/events?limit=none", api.key.with()...).want(t, 422)
		caller.get(t, "/_meterd/me").want(t, 401)
		wantOneHeader(t, proxy.raw(t, "GET", "/_meterd/ui/", "", "").want(t, 307), "Location", "../ui")
		api.wantUsed(t, gatedUser, 1)
		api.wantArrivals(t, 1)

		// The API keeps its own paths.
		for _, path := range []string{"/me", "/ui", "/_meterdata/me"} {
			caller.get(t, path, api.key.with()...).want(t, 429)
		}
	})
}

func TestProxyServesTheUsagePage(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t)
		caller := api.startProxy(t, kind).client(t)
		api.spendQuota(t, caller)
		b := openTab(t, caller.baseURL+"/_meterd")
		b.do(chromedp.Navigate(caller.baseURL + "/_meterd/ui"))
		b.wantFocus("#key")
		b.submit("#key", api.key.Key)
		b.see("#now", "0 left of 1")
		b.see(`table[aria-label="Endpoints"] tbody`, "GET /orders 1")
		api.wantUsed(t, gatedUser, 1)
	})
}

func TestProxyExposesOnlyAKeyHoldersReads(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		// Even a meterd that trusts the proxy's address with every user must give nothing away.
		api := startGatedAPI(t, "TRUSTED_CALLERS=127.0.0.1")
		toMeterd, reached := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: api.meterd.address}), make(chan *http.Request, 100)
		relay := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			// The gate refuses what a proxy takes for one of the API's own paths.
			if !strings.HasPrefix(r.URL.Path, "/gate") || r.Header.Get("X-Forwarded-Uri") == "" {
				reached <- r
			}
			toMeterd.ServeHTTP(w, r)
		}))
		t.Cleanup(relay.Close)
		config := api.proxyConfig()
		config.gateAddress = relay.Listener.Addr().String()
		proxy := api.startProxyWith(t, kind, config)
		claims := "X-Admin-Key: " + adminKey + "\r\nX-Machine-Key: " + machineKey + "\r\nX-User-Id: 8\r\n" +
			"X-Forwarded-For: 192.0.2.1\r\nConnection: X-Forwarded-For\r\n"

		proxy.raw(t, "GET", "/_meterd/usage/8/breakdown", claims+api.key.line(), "").want(t, 403)
		if h := (<-reached).Header; h.Get("X-Admin-Key")+h.Get("X-Machine-Key")+h.Get("X-User-Id") != "" || h.Get("X-Forwarded-For") != "127.0.0.1" {
			t.Errorf("meterd got %v", h)
		}

		for _, request := range []string{
			"GET /", "GET /plans", "GET /keys", "GET /backup", "GET /audit", "GET /quotas", "GET /quotas/8", "GET /gate", "GET /gate/nginx",
			"GET /usage/export", "GET /usage/overview", "GET /usage/export?/breakdown", "GET /plans?/_meterd/me", "GET /me/more",
			"POST /usage", "POST /me", "DELETE /usage/7/events", "POST /usage/7/events/1/void",
			"GET /ui/../plans", "GET /ui/%2e%2e/plans", "GET /ui/..%2Fplans", "GET /ui/..", "GET /usage/../events", "GET //plans",
			"GET /me/../gate", "GET /plans/..%2Fme", `GET /usage/"%2F..%2F..%2Fplans%2Fa%2F../x/../../plans`, "GET /../plans",
		} {
			method, path, _ := strings.Cut(request, " ")
			if r := proxy.raw(t, method, "/_meterd"+path, claims, ""); r.status != 401 && r.status != 403 {
				t.Errorf("%s got %d %s", request, r.status, r.body)
			}
			if len(reached) > 0 {
				t.Errorf("%s reached meterd as %s", request, (<-reached).RequestURI)
			}
		}
		api.wantArrivals(t, 0)
	})
}

func TestProxyCountsFreeReadsAgainstEachRealAddress(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t, "RATE_LIMIT=1")
		proxy := api.startProxy(t, kind)
		proxy.client(t).get(t, "/_meterd/me", api.key.with()...).want(t, 200)
		proxy.client(t).get(t, "/_meterd/me", api.key.with("X-Forwarded-For", "192.0.2.1")...).want(t, 429)
		proxy.clientAt(t, "127.0.0.3").get(t, "/_meterd/me", api.key.with()...).want(t, 200)
	})
}

func TestProxyLetsOnlyRealPreflightsPast(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t)
		api.startProxy(t, kind).raw(t, "OPTIONS", "/orders", preflightLines, "").want(t, 401)

		config := api.proxyConfig()
		config.options = []string{"preflight"}
		proxy := api.startProxyWith(t, kind, config)
		for _, r := range []struct{ method, headerLines, body string }{
			{"OPTIONS", "", ""},
			{"OPTIONS", "Origin: https://app.example\r\n", ""},
			{"OPTIONS", "Access-Control-Request-Method: POST\r\n", ""},
			{"GET", preflightLines, ""},
			{"POST", preflightLines + "X-Forwarded-Method: OPTIONS\r\nX-HTTP-Method-Override: OPTIONS\r\n", ""},
			{"OPTIONS", preflightLines + "X-HTTP-Method-Override: GET\r\n", ""},
			{"OPTIONS", preflightLines + "X-HTTP-Method: GET\r\n", ""},
			{"OPTIONS", preflightLines + "X-Method-Override: GET\r\n", ""},
			{"OPTIONS", preflightLines + "Connection: Upgrade\r\nUpgrade: websocket\r\n", ""},
			{"OPTIONS", preflightLines + "Content-Length: 11\r\n", "_method=GET"},
		} {
			if status := proxy.raw(t, r.method, "/orders", r.headerLines, r.body).status; status != 401 {
				t.Errorf("%q got %d", r, status)
			}
		}
		// Caddy and Traefik cannot match a chunked body, so they cut it off.
		if r := proxy.raw(t, "OPTIONS", "/orders", preflightLines+"Transfer-Encoding: chunked\r\n", "b\r\n_method=GET\r\n0\r\n\r\n"); r.status < 400 {
			t.Errorf("a chunked body got %d", r.status)
		}
		proxy.raw(t, "OPTIONS", "/_meterd/me", preflightLines, "").want(t, 403)
		api.wantArrivals(t, 0)

		for _, more := range []string{"", "Content-Length: 0\r\n", api.key.line()} {
			proxy.raw(t, "OPTIONS", "/orders", preflightLines+more, "").want(t, 200)
		}
		for _, arrival := range api.wantArrivals(t, 3) {
			arrival.wantIdentity(t)
		}
		api.wantUsed(t, gatedUser, 0)
	})
}

// Most APIs answer a preflight with headers alone.
func TestProxyPassesAnEmptyAnswerToAPreflight(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t)
		proxy := api.startProxyTo(t, kind, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Access-Control-Allow-Origin", r.Header.Get("Origin"))
			switch r.URL.Path {
			case "/no-content":
				w.WriteHeader(http.StatusNoContent)
			case "/chunked":
				_ = http.NewResponseController(w).Flush()
			}
		}, "preflight")
		for path, status := range map[string]int{"/no-content": 204, "/chunked": 200, "/empty": 200} {
			wantOneHeader(t, proxy.raw(t, "OPTIONS", path, preflightLines, "").want(t, status), "Access-Control-Allow-Origin", "https://app.example")
		}
	})
}
