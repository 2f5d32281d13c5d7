package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// runPage pastes a page's shell blocks, but for those that run Go, into one
// shell beside a server with generated keys. It returns the script and its output.
func runPage(t *testing.T, page string, settings ...string) (script, output string) {
	t.Helper()
	program(t, "curl")
	program(t, "jq")
	m := newMeterd(t)
	m.env = append([]string{"LISTEN_ADDR=" + m.address, "INTERNAL_ADDR=off", "DATA_DIR=" + m.dataDir, "MIN_FREE_MB=1"}, settings...)
	m.start(t)
	text, err := os.ReadFile(filepath.Join("..", page))
	must(t, err)
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		if !strings.Contains(block[1], "go run") {
			script += strings.ReplaceAll(block[1], "127.0.0.1:8080", m.address)
		}
	}
	shell := exec.Command(program(t, "bash"), "-euo", "pipefail", "-c", script)
	shell.Dir = filepath.Dir(m.dataDir)
	printed, err := shell.CombinedOutput()
	if err != nil {
		t.Fatalf("%v:\n%s", err, printed)
	}
	return script, string(printed)
}

func TestReadmeCommands(t *testing.T) {
	const breakdown = `"breakdown":[{"endpoint":"GET /orders","count":2,"quantity":2,"quantities":{}}]`
	for setting, want := range map[string]map[string]int{
		"TRUSTED_CALLERS=":          {`"allowed":true`: 2, `"status":429`: 1, breakdown: 1, `"status":403`: 2},
		"TRUSTED_CALLERS=127.0.0.1": {`"allowed":true`: 2, `"status":429`: 1, breakdown: 2, `"status":403`: 0},
	} {
		_, output := runPage(t, "README.md", setting)
		for text, times := range want {
			if got := strings.Count(output, text); got != times {
				t.Errorf("with %s, %s appears %d times, want %d:\n%s", setting, text, got, times, output)
			}
		}
	}
}

// The guide shows what its commands print as comments.
func TestBillingGuideCommands(t *testing.T) {
	script, output := runPage(t, "docs/billing.md")
	shown := regexp.MustCompile(`(?m)^# (.*\n)`).FindAllStringSubmatch(script, -1)
	if len(shown) == 0 || strings.Contains(output, `"status":`) {
		t.Fatalf("the guide shows %d lines, and printed:\n%s", len(shown), output)
	}
	for _, line := range shown {
		_, rest, printed := strings.Cut(output, line[1])
		if !printed {
			t.Fatalf("%s is missing from the rest of the output:\n%s", line[1], output)
		}
		output = rest
	}
}
