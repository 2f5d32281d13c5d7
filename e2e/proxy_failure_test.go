package e2e

import (
	"crypto/sha256"
	"strings"
	"syscall"
	"testing"
)

// statusWithoutGate is each proxy's answer when it cannot reach meterd.
var statusWithoutGate = map[string]int{"nginx": 500, "caddy": 502, "traefik": 502}

func TestProxyRefusesWhileMeterdIsDown(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t)
		caller := api.startProxy(t, kind).client(t)
		caller.get(t, "/orders", api.key.with()...).want(t, 200)

		api.meterd.stop(syscall.SIGKILL)
		caller.get(t, "/orders", api.key.with()...).want(t, statusWithoutGate[kind.name])
		api.wantArrivals(t, 1)

		api.meterd.start(t)
		caller.get(t, "/orders", api.key.with()...).want(t, 200)
		api.wantUsed(t, gatedUser, 2)
	})
}

func TestProxyFailsOpenOnlyWhileMeterdIsDown(t *testing.T) {
	forProxies(t, []proxyKind{nginxProxy, caddyProxy}, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t, "DEFAULT_DAILY_LIMIT=1")
		config := api.proxyConfig()
		config.options = []string{"fail-open"}
		caller := api.startProxyWith(t, kind, config).client(t)
		caller.get(t, "/orders", api.key.with()...).want(t, 200)
		caller.get(t, "/orders", api.key.with()...).want(t, 429)
		caller.get(t, "/orders").want(t, 401)
		// A request too large for the gate must not pass for an outage. The proxy may hang up on it.
		for _, size := range []int{8000, 100_000, 300_000} {
			padding := strings.Repeat("x", size)
			if r, err := caller.try("GET", "/?"+padding, nil, "X-API-Key", padding, "Authorization", padding); err == nil && r.status < 400 {
				t.Errorf("headers of %d bytes got %d", size, r.status)
			}
		}
		api.wantArrivals(t, 1)

		api.meterd.stop(syscall.SIGKILL)
		const body = "an order"
		caller.send(t, "POST", "/orders?page=2", strings.NewReader(body), "X-User-Id", "8", "X_User_Id", "8").want(t, 200)
		arrival := api.wantArrivals(t, 2)[1]
		arrival.wantIdentity(t)
		if arrival.method != "POST" || arrival.uri != "/orders?page=2" || arrival.bodyHash != sha256.Sum256([]byte(body)) {
			t.Errorf("the request arrived changed, as %s %s", arrival.method, arrival.uri)
		}

		caller.get(t, "/_meterd/me", api.key.with()...).want(t, 502)

		api.meterd.start(t)
		caller.get(t, "/orders").want(t, 401)
		api.setQuota(t, `"daily_limit":2`)
		api.backEnd.Close()
		caller.get(t, "/orders", api.key.with()...).want(t, 502)
	})
}

func TestProxyWithAWrongMachineKeySaysSo(t *testing.T) {
	// Traefik cannot choose a status by a header, so only its reason tells.
	status := map[string]int{"nginx": 500, "caddy": 500, "traefik": 401}
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t)
		config := api.proxyConfig()
		config.machineKey = "not-the-machine-key"
		r := api.startProxyWith(t, kind, config).client(t).get(t, "/orders", api.key.with()...)
		wantGateRefusal(t, r, status[kind.name], "bad_machine_key")
		if challenge := r.header.Get("WWW-Authenticate"); strings.HasPrefix(challenge, "Bearer") {
			t.Errorf("the client is asked for another key: %s", challenge)
		}
		api.wantArrivals(t, 0)
	})
}

func TestProxyThatIsNotTrustedSaysSo(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t, "RATE_LIMIT=100", "TRUSTED_PROXIES=")
		wantGateRefusal(t, api.startProxy(t, kind).client(t).get(t, "/orders", api.key.with()...), 500, "untrusted_proxy")
		api.wantArrivals(t, 0)
	})
}

func TestProxyRefusesOnAFullDiskEvenWhenFailingOpen(t *testing.T) {
	status := map[string]int{"nginx": 500, "caddy": 503, "traefik": 503}
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t, "MIN_FREE_MB=2000000000")
		config := api.proxyConfig()
		config.options = []string{"fail-open"}
		r := api.startProxyWith(t, kind, config).client(t).get(t, "/orders", api.key.with()...)
		wantGateRefusal(t, r, status[kind.name], "disk_low")
		api.wantArrivals(t, 0)
	})
}
