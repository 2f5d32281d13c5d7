package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// documentedRules returns the conditions in the operations page's table of Prometheus alerts.
func documentedRules(t *testing.T) (rules []string) {
	t.Helper()
	page, err := os.ReadFile("../docs/operations.md")
	must(t, err)
	_, table, _ := strings.Cut(string(page), "| Condition | Meaning |")
	table, _, _ = strings.Cut(table, "\n\n")
	for _, row := range regexp.MustCompile("(?m)^\\| `(.+?)` \\|").FindAllStringSubmatch(table, -1) {
		rules = append(rules, row[1])
	}
	if len(rules) == 0 {
		t.Fatal("the operations page has no table of alerts")
	}
	return rules
}

// scrape returns the value of each series.
func (m *meterd) scrape(t *testing.T) map[string]string {
	t.Helper()
	values := map[string]string{}
	for _, sample := range regexp.MustCompile(`(?m)^(meterd_.*) (\S+)$`).FindAllStringSubmatch(m.internal(t, "/metrics").want(t, 200).body, -1) {
		values[sample[1]] = sample[2]
	}
	return values
}

// wantAlert has promtool check that a rule is quiet on two scrapes of before, and fires on one of after.
func wantAlert(t *testing.T, rule string, before, after map[string]string) {
	t.Helper()
	var input []map[string]string
	for series, value := range after {
		earlier, present := before[series]
		if !present {
			earlier = "_"
		}
		input = append(input, map[string]string{"series": series, "values": earlier + " " + earlier + " " + value})
	}
	series, err := json.Marshal(input)
	must(t, err)
	// count drops the labels, which differ from rule to rule.
	rules := fmt.Sprintf(`groups: [{name: meterd, rules: [{alert: Documented, expr: %q}]}]`, "count("+rule+")")
	tests := fmt.Sprintf(`{rule_files: [rules.yml], tests: [{interval: 1m, input_series: %s, alert_rule_test: [
		{eval_time: 1m, alertname: Documented, exp_alerts: []},
		{eval_time: 2m, alertname: Documented, exp_alerts: [{exp_labels: {}}]}]}]}`, series)
	check := exec.Command(program(t, "promtool"), "test", "rules", "tests.yml")
	check.Dir = t.TempDir()
	must(t, os.WriteFile(filepath.Join(check.Dir, "rules.yml"), []byte(rules), 0o600))
	must(t, os.WriteFile(filepath.Join(check.Dir, "tests.yml"), []byte(tests), 0o600))
	if output, err := check.CombinedOutput(); err != nil {
		t.Errorf("%s: %v\n%s", rule, err, output)
	}
}

func TestDocumentedAlertsFireOnTheirFirstEvent(t *testing.T) {
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(500) }))
	defer receiver.Close()
	dial := func(t *testing.T, m *meterd) net.Conn {
		conn, err := net.Dial("tcp", m.address)
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	for name, trouble := range map[string]struct {
		metric, settings string
		cause            func(*testing.T, *meterd)
	}{
		"one 500": {"meterd_requests_total", "", func(t *testing.T, m *meterd) {
			m.machine(t, "GET", "/gate", "").want(t, 500)
		}},
		"one 503": {"meterd_requests_total", "MIN_FREE_MB=2000000000", func(t *testing.T, m *meterd) {
			m.machine(t, "POST", "/usage", `{"user_id":7,"endpoint":"x"}`).want(t, 503)
		}},
		"one 505": {"meterd_requests_total", "", func(t *testing.T, m *meterd) {
			conn := dial(t, m)
			_, err := fmt.Fprintf(conn, "GET /backup HTTP/1.0\r\nX-Admin-Key: %s\r\n\r\n", adminKey)
			must(t, err)
			_, err = io.ReadAll(conn)
			must(t, err)
		}},
		"too many connections": {"meterd_connections_shed_total", "MAX_CONNECTIONS=16", func(t *testing.T, m *meterd) {
			for range 20 {
				dial(t, m)
			}
			eventually(t, "one is shed", func() bool { return m.metric(t, "meterd_connections_shed_total") > 0 })
		}},
		"too many clients": {"meterd_limiter_evictions_total", "RATE_LIMIT=5 RATE_MAX_CLIENTS=1 TRUSTED_PROXIES=127.0.0.1", func(t *testing.T, m *meterd) {
			for _, client := range []string{"192.0.2.1", "192.0.2.2"} {
				send(t, "GET", m.url("/ui"), "", "X-Forwarded-For", client).want(t, 200)
			}
		}},
		"a failing receiver": {"meterd_alert_failures_total", "WEBHOOK_URL=" + receiver.URL + " WEBHOOK_SECRET=whsec_" + strings.Repeat("A", 32), func(t *testing.T, m *meterd) {
			for user := range 11 {
				m.machine(t, "POST", "/usage", fmt.Sprintf(`{"user_id":%d,"endpoint":"x","quantity":1000}`, user+1)).want(t, 201)
			}
			eventually(t, "11 attempts fail", func() bool { return m.metric(t, "meterd_alert_failures_total") > 10 })
		}},
	} {
		t.Run(name, func(t *testing.T) {
			rules := documentedRules(t)
			i := slices.IndexFunc(rules, func(rule string) bool { return strings.Contains(rule, trouble.metric) })
			if i < 0 {
				t.Fatalf("no documented alert reads %s", trouble.metric)
			}
			m := startMeterd(t, strings.Fields(trouble.settings)...)
			before := m.scrape(t)
			trouble.cause(t, m)
			wantAlert(t, rules[i], before, m.scrape(t))
		})
	}
}

// This covers the alerts whose cause a test cannot bring about, such as 72 hours of failed deliveries.
func TestDocumentedAlertsHaveTheirSeriesFromTheStart(t *testing.T) {
	m := startMeterd(t)
	page := m.internal(t, "/metrics").body
	for _, rule := range documentedRules(t) {
		for _, metric := range regexp.MustCompile(`meterd_\w+`).FindAllString(rule, -1) {
			if !regexp.MustCompile(`(?m)^` + metric + `[ {]`).MatchString(page) {
				t.Errorf("a new server has no series for %s", rule)
			}
		}
	}
	if count := len(m.scrape(t)); count > 200 {
		t.Errorf("a new server has %d series, want at most 200", count)
	}
}
