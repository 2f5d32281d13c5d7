package e2e

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
)

func restartUnderLoad(t *testing.T, kind proxyKind, m *meterd) {
	t.Helper()
	m.start(t)
	api := newGatedAPI(t, m)
	api.callDuringRestarts(t, api.startProxy(t, kind), slices.Repeat([]*meterd{m}, 10)...)
}

// callDuringRestarts restarts one server after the other, and requires that each call succeeds and is charged once.
func (api *gatedAPI) callDuringRestarts(t *testing.T, proxy *runningProxy, servers ...*meterd) {
	t.Helper()
	const callers, mostCallsEach, callsBetweenRestarts = 16, 5000, 100
	caller := proxy.client(t)

	var succeeded atomic.Int64
	var done atomic.Bool
	var load sync.WaitGroup
	finish := func() {
		done.Store(true)
		load.Wait()
	}
	defer finish()
	for i := range callers {
		load.Go(func() {
			method := []string{"GET", "POST"}[i%2]
			for calls := 0; calls < mostCallsEach && !done.Load(); calls++ {
				if r, err := caller.try(method, "/orders", strings.NewReader("an order"), api.key.with()...); err != nil || r.status != 200 {
					t.Errorf("%s got %d %s, error %v", method, r.status, r.body, err)
					return
				}
				succeeded.Add(1)
			}
		})
	}
	awaitCalls := func() {
		goal := succeeded.Load() + callsBetweenRestarts
		eventually(t, "calls succeed", func() bool { return succeeded.Load() >= goal || t.Failed() })
	}
	for _, m := range servers {
		awaitCalls()
		if code := m.stop(syscall.SIGTERM); code != 0 {
			t.Fatalf("meterd exited with %d:\n%s", code, m.log())
		}
		m.start(t)
	}
	awaitCalls()
	finish()
	api.wantArrivals(t, int(succeeded.Load()))
	api.wantUsed(t, gatedUser, succeeded.Load())
	t.Logf("%d calls succeeded", succeeded.Load())
}

const noDailyLimit = "DEFAULT_DAILY_LIMIT=1000000"

func TestProxyLosesNoCallToARestartOnSystemdsSocket(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		m := newMeterd(t, trustProxy, noDailyLimit)
		m.holdSocket(t)
		restartUnderLoad(t, kind, m)
	})
}

// nginx cannot wait between tries, so it needs the socket.
func TestProxyRetriesBridgeARestartWithNoSocket(t *testing.T) {
	forProxies(t, []proxyKind{caddyProxy, traefikProxy}, func(t *testing.T, kind proxyKind) {
		restartUnderLoad(t, kind, newMeterd(t, trustProxy, noDailyLimit))
	})
}

// A socket that systemd holds takes connections even while meterd cannot start.
func TestProxyGivesUpOnceOnASocketThatNobodyServes(t *testing.T) {
	cases := []struct {
		kind   proxyKind
		option string
		status int
	}{
		{nginxProxy, "", 500}, {caddyProxy, "", 504}, {traefikProxy, "", 504}, {nginxProxy, "fail-open", 200}, {caddyProxy, "fail-open", 200},
	}
	m := newMeterd(t, trustProxy)
	m.holdSocket(t)
	m.start(t)
	api := newGatedAPI(t, m)
	var callers []proxyClient
	for _, c := range cases {
		config := api.proxyConfig()
		config.options = slices.Collect(strings.FieldsSeq(c.option))
		callers = append(callers, api.startProxyWith(t, c.kind, config).client(t))
	}
	m.stop(syscall.SIGTERM)

	var calls sync.WaitGroup
	for i, c := range cases {
		calls.Go(func() {
			if r, err := callers[i].try("GET", "/orders", nil, api.key.with()...); err != nil || r.status != c.status {
				t.Errorf("%s %s got %d, want %d; error %v", c.kind.name, c.option, r.status, c.status, err)
			}
		})
	}
	calls.Wait()
	m.start(t)
	callers[0].get(t, "/orders", api.key.with()...).want(t, 200)
	m.stop(syscall.SIGTERM) // which finishes the calls that waited in the socket
	m.start(t)
	if used := m.used(t, gatedUser); used != 1 {
		t.Errorf("%d calls that timed out were charged", used-1)
	}
}
