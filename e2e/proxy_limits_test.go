package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

func wantTooManyRequests(t *testing.T, r reply, reason string) {
	t.Helper()
	wantGateRefusal(t, r, http.StatusTooManyRequests, reason)
	if seconds, err := strconv.Atoi(r.header.Get("Retry-After")); err != nil || seconds < 1 {
		t.Errorf("Retry-After is %q for %s", r.header.Get("Retry-After"), reason)
	}
}

func TestProxyRefusesPastEachUserLimit(t *testing.T) {
	limits := map[string]string{
		"daily_limit":     `"daily_limit":1`,
		"monthly_limit":   `"monthly_limit":1`,
		"endpoint_limits": `"endpoint_limits":{"POST /orders/{id}":1}`,
		"rate_limit":      `"rate_limit":1,"rate_window_seconds":3600`,
	}
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t)
		caller := api.startProxy(t, kind).client(t)
		for reason, members := range limits {
			user := "limited-by-" + reason
			api.meterd.admin(t, "POST", "/quotas", fmt.Sprintf(`{"user_id":%q,%s}`, user, members)).want(t, 200)
			key := api.meterd.createKey(t, user)
			caller.send(t, "POST", "/orders/1", nil, key.with()...).want(t, 200)
			wantTooManyRequests(t, caller.send(t, "POST", "/Orders/2/", nil, key.with()...), reason)
			api.wantUsed(t, user, 1)
		}
		api.wantArrivals(t, len(limits))
	})
}

func TestProxyForbidsSuspendedUsersAndBadPaths(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t)
		caller := api.startProxy(t, kind).client(t)
		wantGateRefusal(t, caller.get(t, "/orders%01", api.key.with()...), 403, "bad_path")

		api.setQuota(t, `"suspended":true`)
		r := caller.get(t, "/orders", api.key.with()...)
		wantGateRefusal(t, r, 403, "suspended")
		if wait := r.header.Get("Retry-After"); wait != "" {
			t.Errorf("Retry-After is %q, though waiting cannot help", wait)
		}
		api.wantArrivals(t, 0)
	})
}

func TestProxyLimitsEachRealAddress(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t, "RATE_LIMIT=5", "RATE_LIMIT_EXEMPT=127.0.0.1,127.0.0.9")
		proxy := api.startProxy(t, kind)
		noisy, quiet := proxy.clientAt(t, "127.0.0.2"), proxy.clientAt(t, "127.0.0.3")
		claim := func(address string) []string {
			return api.key.with("X-Forwarded-For", address, "Forwarded", "for="+address, "X-Real-IP", address)
		}
		for range 5 {
			noisy.get(t, "/orders", claim("127.0.0.3")...).want(t, 200)
		}
		for _, headers := range [][]string{
			nil, api.key.with(), claim("127.0.0.4"), claim("127.0.0.9"), api.key.with("Connection", "X-Forwarded-For"),
		} {
			wantTooManyRequests(t, noisy.get(t, "/orders", headers...), "address_limit")
		}
		quiet.get(t, "/orders", api.key.with()...).want(t, 200)

		first := api.wantArrivals(t, 6)[0].header
		if first.Get("X-Forwarded-For") != "127.0.0.2" || first.Get("Forwarded") != "" {
			t.Errorf("the back end got a forged address: %v", first)
		}
		api.wantUsed(t, gatedUser, 6)
	})
}

func TestProxyBehindABalancerLimitsEachRealAddress(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t, "RATE_LIMIT=2", "TRUSTED_PROXIES=127.0.0.1,"+balancerAddress)
		config := api.proxyConfig()
		config.options = []string{"balancer"}
		proxy := api.startProxyWith(t, kind, config)
		forward := func(peer, client, forged string) reply {
			return proxy.clientAt(t, peer).get(t, "/orders", api.key.with("X-Forwarded-For", forged+", "+client,
				"X-Real-IP", forged, "X-Forwarded-Uri", "/free", "X-Forwarded-Method", "OPTIONS")...)
		}
		forward(balancerAddress, "192.0.2.1", "198.51.100.1").want(t, 200)
		forward(balancerAddress, "192.0.2.1", "198.51.100.2").want(t, 200)
		wantTooManyRequests(t, forward(balancerAddress, "192.0.2.1", "198.51.100.3"), "address_limit")
		forward(balancerAddress, "192.0.2.2", "198.51.100.1").want(t, 200)
		forward("127.0.0.2", "192.0.2.1", "198.51.100.1").want(t, 200) // a stranger cannot speak for that client
		api.wantOnlyEndpoint(t, "GET /orders", 4)
	})
}

func TestProxyShowsTheClientItsLimits(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t, "RATE_LIMIT=50")
		api.setQuota(t, `"daily_limit":1`)
		caller := api.startProxy(t, kind).client(t)
		wantLimits := func(r reply, addressRemaining string) {
			t.Helper()
			wantOneHeader(t, r, "RateLimit", `"day";r=0;`)
			wantOneHeader(t, r, "RateLimit-Policy", `"day";q=1;`)
			wantOneHeader(t, r, "X-RateLimit-Limit", "50")
			wantOneHeader(t, r, "X-RateLimit-Remaining", addressRemaining)
			wantOneHeader(t, r, "X-RateLimit-Reset", "")
		}
		admitted := caller.get(t, "/orders", api.key.with()...).want(t, 200)
		if kind.name != traefikProxy.name { // which adds nothing from the gate to the back end's reply
			wantLimits(admitted, "49")
		}
		wantLimits(caller.get(t, "/orders", api.key.with()...).want(t, 429), "48")
	})
}

func TestProxiesShareOneExactCount(t *testing.T) {
	const limit, callersPerProxy, callsPerCaller = 100, 8, 10
	for reason, setting := range map[string]string{"daily_limit": "DEFAULT_DAILY_LIMIT", "address_limit": "RATE_LIMIT"} {
		t.Run(reason, func(t *testing.T) {
			api := startGatedAPI(t, fmt.Sprintf("%s=%d", setting, limit))
			var callers []proxyClient
			for _, kind := range allProxies {
				callers = append(callers, api.startProxy(t, kind).client(t))
			}
			var admitted atomic.Int64
			var calls sync.WaitGroup
			for _, caller := range slices.Repeat(callers, callersPerProxy) {
				calls.Go(func() {
					for range callsPerCaller {
						switch r, err := caller.try("GET", "/orders", nil, api.key.with()...); {
						case err == nil && r.status == 200:
							admitted.Add(1)
						case err != nil || r.status != 429 || r.header.Get("X-Gate-Reason") != reason:
							t.Errorf("got %d %v, error %v", r.status, r.header, err)
						}
					}
				})
			}
			calls.Wait()
			if admitted.Load() != limit {
				t.Errorf("%d calls passed, want %d", admitted.Load(), limit)
			}
			api.wantArrivals(t, limit)
			api.wantUsed(t, gatedUser, limit)
		})
	}
}

func TestProxyLetsNoSpellingDodgeAnEndpointLimit(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t)
		api.setQuota(t, `"endpoint_limits":{"DELETE /things/{thing_id}":1}`)
		proxy := api.startProxy(t, kind)
		call := func(method, target, headerLines string) reply {
			return proxy.raw(t, method, target, api.key.line()+headerLines, "")
		}
		call("POST", "/things/a", "X-HTTP-Method-Override: DELETE\r\n").want(t, 200)
		api.wantOnlyEndpoint(t, "DELETE /things/{thing_id}", 1)

		for _, name := range []string{"X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override"} {
			wantTooManyRequests(t, call("POST", "/things/b", name+": delete\r\n"), "endpoint_limits")
			// For these it is enough that the back end does not get what the gate did not see.
			call("POST", "/things/b", name+": POST\r\n"+name+": DELETE\r\n")
			call("POST", "/things/b", name+": \r\n"+name+": DELETE\r\n")
			call("POST", "/things/b", name+": DELETE\r\nConnection: "+name+"\r\n")
			call("POST", "/things/b", strings.ReplaceAll(name, "-", "_")+": DELETE\r\n"+strings.ReplaceAll(name, "-", ".")+": DELETE\r\n")
		}
		wantTooManyRequests(t, call("POST", "/things/b?a=1&_method=DELETE", ""), "endpoint_limits")
		for _, path := range []string{"/free/../things/b", "/free/%2e%2e/things/b", "/things/./b", "/things/..%2Ffree", "/free/..;/things/b", "/_meterd/../things/b"} {
			if r := call("DELETE", path, ""); r.status != 403 && r.status != 429 {
				t.Errorf("%s got %d", path, r.status)
			}
		}
		// A back end that does not resolve these would take ".." for an id. Traefik resolves them before it asks.
		call("DELETE", "/things/..", "")
		call("DELETE", "/things/%2e%2e", "")

		api.mu.Lock()
		defer api.mu.Unlock()
		for _, arrival := range api.arrivals[1:] {
			if strings.Contains(fmt.Sprint(arrival.method, arrival.header), "DELETE") && strings.Contains(arrival.uri, "things") {
				t.Errorf("%s %s passed the limit, with %v", arrival.method, arrival.uri, arrival.header)
			}
		}
	})
}
