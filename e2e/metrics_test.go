package e2e

import (
	"os/exec"
	"strconv"
	"strings"
	"testing"
)

// metric returns the value of one series, such as meterd_decisions_total{result="allowed"}.
func (m *meterd) metric(t *testing.T, series string) float64 {
	t.Helper()
	for line := range strings.Lines(m.internal(t, "/metrics").want(t, 200).body) {
		if text, found := strings.CutPrefix(line, series+" "); found {
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			must(t, err)
			return value
		}
	}
	t.Fatalf("/metrics has no %s", series)
	return 0
}

func TestMetricsPassPromtool(t *testing.T) {
	promtool := program(t, "promtool")
	m := startMeterd(t, middayZone(), "RATE_LIMIT=5", "RATE_WINDOW_SECONDS=3600")
	const call = `{"user_id":7,"endpoint":"GET /orders"}`
	m.admin(t, "POST", "/quotas", `{"user_id":7,"daily_limit":1}`).want(t, 200)
	m.machine(t, "POST", "/usage/consume", call).want(t, 200)
	m.machine(t, "POST", "/usage/consume", call).want(t, 429)
	m.admin(t, "GET", "/quotas/7", "").want(t, 200)
	m.admin(t, "GET", "/nowhere", "").want(t, 404)
	m.admin(t, "GET", "/quotas/7", "").want(t, 429)

	for _, series := range []string{
		`meterd_requests_total{route="GET /quotas/{id}",status="200"}`,
		`meterd_requests_total{route="unrouted",status="404"}`,
		`meterd_decisions_total{result="allowed"}`,
		`meterd_decisions_total{result="daily_limit"}`,
		`meterd_rate_limited_total`,
	} {
		if got := m.metric(t, series); got != 1 {
			t.Errorf("%s is %v, want 1", series, got)
		}
	}
	check := exec.Command(promtool, "check", "metrics")
	check.Stdin = strings.NewReader(m.internal(t, "/metrics").body)
	if output, err := check.CombinedOutput(); err != nil || len(output) > 0 {
		t.Errorf("promtool: %v\n%s", err, output)
	}
}
