package e2e

import "testing"

const redirectingLocations = `
location /app/ { try_files /no-such-file /step; }
location = /step { try_files /no-such-file @last; }
location @last { proxy_pass http://127.0.0.1:3000; }
location /open/ { auth_request off; try_files /no-such-file /orders; }
location /open-named/ { auth_request off; try_files /no-such-file @last; }
location /open-accel/ { auth_request off; proxy_pass http://127.0.0.1:3000` + redirectingPath + `; }
location /own-page/ { error_page 401 403 /sorry; proxy_pass http://127.0.0.1:3000; }
`

func (api *gatedAPI) startRedirectingNginx(t *testing.T) proxyClient {
	t.Helper()
	config := api.proxyConfig()
	config.edit, config.options = addToNginx(redirectingLocations), []string{"preflight"}
	return api.startProxyWith(t, nginxProxy, config).client(t)
}

func TestProxyNginxInternalRedirectIsChargedOnce(t *testing.T) {
	for _, path := range []string{redirectingPath, "/app/orders", "/open/orders"} {
		t.Run(path, func(t *testing.T) {
			// With room for one call only, a second ask would be refused.
			api := startGatedAPI(t, "DEFAULT_DAILY_LIMIT=1", "RATE_LIMIT=2", "RATE_LIMIT_EXEMPT=127.0.0.1")
			caller := api.startRedirectingNginx(t)
			r := caller.send(t, "POST", path, nil, api.key.with()...).want(t, 200)
			wantOneHeader(t, r, "RateLimit", `"day";r=0;`)
			if policy, left := r.header.Get("RateLimit-Policy"), r.header.Get("X-RateLimit-Remaining"); policy != `"day";q=1;w=86400` || left != "1" {
				t.Errorf("the reply has the policy %s, and %s calls left for the address", policy, left)
			}
			for _, arrival := range api.wantArrivals(t, map[bool]int{true: 2, false: 1}[path == redirectingPath]) {
				arrival.wantIdentity(t, gatedUser)
			}
			api.wantOnlyEndpoint(t, "POST "+path, 1)

			// The next request on the same connection is decided afresh.
			wantTooManyRequests(t, caller.send(t, "POST", path, nil, api.key.with()...), "daily_limit")
		})
	}
}

func TestProxyNginxLetsNoClientSkipTheGate(t *testing.T) {
	api := startGatedAPI(t)
	caller := api.startRedirectingNginx(t)
	claims := []string{"X-User-Id", gatedUser, "Gate-User", gatedUser, "Cookie", "gate_user=7; gate_preflight=1"}
	for _, path := range []string{"/orders", "/app/orders", "/open/orders", "/open-named/orders", "/own-page/orders"} {
		r := caller.get(t, path+"?gate_user=7&gate_preflight=1", claims...).want(t, 401)
		if reason := r.header.Get("X-Gate-Reason"); reason != "bad_user_key" {
			t.Errorf("%s was refused for %q", path, reason)
		}
	}
	caller.get(t, "/_meterd", api.key.with()...).want(t, 404)
	api.wantArrivals(t, 0)

	// These two reach the back end with no key, but the gated file that it names stays shut.
	caller.get(t, "/open-accel/", claims...).want(t, 401)
	caller.send(t, "OPTIONS", redirectingPath, nil, "Origin", "https://app.example", "Access-Control-Request-Method", "GET").want(t, 401)
	for _, arrival := range api.wantArrivals(t, 2) {
		arrival.wantIdentity(t)
	}
	api.wantUsed(t, gatedUser, 0)
}
