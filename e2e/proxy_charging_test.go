package e2e

import (
	"bytes"
	"crypto/sha256"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
)

// wantOnlyEndpoint checks that all of the user's calls were charged to one endpoint.
func (api *gatedAPI) wantOnlyEndpoint(t *testing.T, endpoint string, count int) {
	t.Helper()
	type row struct {
		Endpoint string
		Count    int
	}
	r := api.meterd.admin(t, "GET", "/usage/"+gatedUser+"/breakdown", "").want(t, 200)
	if rows := decode[struct{ Breakdown []row }](t, r).Breakdown; len(rows) != 1 || rows[0] != (row{endpoint, count}) {
		t.Errorf("charged %v, want %d for %s", rows, count, endpoint)
	}
}

func TestProxyChargesForgedRequestsInFull(t *testing.T) {
	forgeries := [][]string{
		{"X-Gate-Request-Id", "same"},
		{"X-Gate-Request-Id", "same", "Connection", "X-Gate-Request-Id"},
		{"X-Request-Id", "same", "Idempotency-Key", "same"},
		{"X-Forwarded-Uri", "/free", "X-Forwarded-Method", "OPTIONS"},
		{"Connection", "X-Forwarded-Uri, X-Forwarded-Method"},
		{"X-User-Id", "8", "X-Gate-User", "8"},
	}
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t, "GATE_REQUEST_ID_HEADER=X-Gate-Request-Id")
		caller := api.startProxy(t, kind).client(t)
		for _, headers := range slices.Repeat(forgeries, 2) {
			caller.send(t, "POST", "/orders/42?user_id=8&quantity=0&idempotency_key=same", nil, api.key.with(headers...)...).want(t, 200)
		}
		api.wantOnlyEndpoint(t, "POST /orders/{id}", 2*len(forgeries))
		api.wantUsed(t, "8", 0)
	})
}

func TestProxyPassesQueriesAndBodies(t *testing.T) {
	uri := "/Files/a%2Fb?q=a+b%26c&q={env.MACHINE_KEY}&pad=" + strings.Repeat("x", 7000)
	body := bytes.Repeat([]byte("0123456789abcdef"), 8<<20/16)
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t)
		caller := api.startProxy(t, kind).client(t)
		ofUnknownLength := io.MultiReader(bytes.NewReader(body))
		caller.send(t, "PUT", uri, bytes.NewReader(body), api.key.with()...).want(t, 200)
		caller.send(t, "PUT", uri, ofUnknownLength, api.key.with()...).want(t, 200)
		caller.send(t, "PUT", uri, bytes.NewReader(body), api.key.with("Expect", "100-continue")...).want(t, 200)
		for i, arrival := range api.wantArrivals(t, 3) {
			if arrival.method != "PUT" || arrival.uri != uri || arrival.bodyHash != sha256.Sum256(body) {
				t.Errorf("request %d arrived changed, as %s %.60s", i, arrival.method, arrival.uri)
			}
		}
		api.wantOnlyEndpoint(t, "PUT /files/a/b", 3)
	})
}

func TestProxyKeepsASemicolonInAQueryValue(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t)
		api.startProxy(t, kind).client(t).get(t, "/orders?f=a;b", api.key.with()...).want(t, 200)
		if uri := api.wantArrivals(t, 1)[0].uri; uri != "/orders?f=a;b" && uri != "/orders?f=a%3Bb" {
			t.Errorf("the request arrived as %s", uri)
		}
	})
}

func TestProxyReusesItsConnectionToTheGate(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t, "DEFAULT_DAILY_LIMIT=10", "RATE_LIMIT=30")
		config := api.proxyConfig()
		var connections *atomic.Int64
		config.gateAddress, connections = startCountingRelay(t, api.meterd.address)
		caller := api.startProxyWith(t, kind, config).client(t)

		for range 10 {
			caller.send(t, "POST", "/orders", strings.NewReader("a body"), api.key.with()...).want(t, 200)
		}
		for range 10 {
			caller.get(t, "/orders").want(t, 401)
			wantTooManyRequests(t, caller.get(t, "/orders", api.key.with()...), "daily_limit")
		}
		for range 10 {
			wantTooManyRequests(t, caller.get(t, "/orders", api.key.with()...), "address_limit")
		}
		// Go's client may dial again just before a connection is handed back.
		if opened := connections.Load(); opened < 1 || opened > 3 {
			t.Errorf("40 calls opened %d connections to the gate", opened)
		}
	})
}

// startCountingRelay passes TCP connections on to target, byte for byte, and counts them.
func startCountingRelay(t *testing.T, target string) (address string, connections *atomic.Int64) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	pour := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	connections = new(atomic.Int64)
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			connections.Add(1)
			far, err := net.Dial("tcp", target)
			if err != nil {
				_ = near.Close()
				continue
			}
			go pour(near, far)
			go pour(far, near)
		}
	}()
	return listener.Addr().String(), connections
}
