package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	_ "github.com/oapi-codegen/runtime" // The generated client imports it, so go.mod must keep it.
)

// The client is generated as a user would: from the served document, with no options.
func TestGeneratedGoClientCallsTheServer(t *testing.T) {
	m := startMeterd(t, middayZone())
	dir := t.TempDir()
	document, generated, calls := filepath.Join(dir, specFile), filepath.Join(dir, "client.go"), filepath.Join(dir, "calls_test.go")
	source, err := os.ReadFile("testdata/client_calls_test.go")
	must(t, err)
	must(t, os.WriteFile(calls, source, 0o600))
	must(t, os.WriteFile(document, []byte(send(t, "GET", m.url("/openapi.json"), "").want(t, 200).body), 0o600))

	for _, args := range [][]string{
		{"tool", "oapi-codegen", "-generate", "types,client", "-package", "client", "-o", generated, document},
		{"test", "-count=1", generated, calls},
	} {
		cmd := exec.Command("go", args...)
		cmd.Env = append(os.Environ(), "METERD_URL="+m.url(""), "ADMIN_KEY="+adminKey, "MACHINE_KEY="+machineKey)
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, output)
		}
	}
	if used := m.used(t, "7"); used != 9 {
		t.Errorf("the client's calls charged %d units, want 9", used)
	}
}
