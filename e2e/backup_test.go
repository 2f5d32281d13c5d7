package e2e

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// succeeds runs a command to its end and returns all that it printed.
func succeeds(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return string(output)
}

func failsSaying(t *testing.T, cmd *exec.Cmd, words string) {
	t.Helper()
	if output, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(output), words) {
		t.Errorf("%s: got %v and %q, want a failure that says %q", cmd, err, output, words)
	}
}

func TestBackupUnderLoadHoldsAllAcknowledged(t *testing.T) {
	zone := middayZone()
	m := startMeterd(t, zone)
	const earlierBatches = 20 // so that the copy takes long enough to overlap with writes
	for range earlierBatches {
		m.machine(t, "POST", "/usage/batch", bulkyBatch("earlier")).want(t, 200)
	}
	key := m.createKey(t, "earlier")

	var acknowledged [4]atomic.Int64
	var writers sync.WaitGroup
	writing, stopWriting := context.WithTimeout(t.Context(), time.Minute)
	defer writers.Wait()
	defer stopWriting()
	for i := range acknowledged {
		// A pair in one batch shows whether the copy can split a commit.
		pair := fmt.Sprintf(`{"events":[{"user_id":"a%d","endpoint":"x"},{"user_id":"z%[1]d","endpoint":"x"}]}`, i)
		writers.Go(func() {
			for writing.Err() == nil {
				if r, err := trySend("POST", m.url("/usage/batch"), pair, "X-Machine-Key", machineKey); err != nil || r.status != 200 {
					t.Errorf("a write failed: %v %s", err, r.body)
					return
				}
				acknowledged[i].Add(1)
			}
		})
	}
	var before [len(acknowledged)]int64
	for i := range before {
		eventually(t, "the load is under way", func() bool { return acknowledged[i].Load() >= 20 })
		before[i] = acknowledged[i].Load()
	}
	file := filepath.Join(t.TempDir(), "live.backup")
	succeeds(t, m.command("backup", file))
	stopWriting()
	writers.Wait()

	restored := newMeterd(t, zone)
	succeeds(t, restored.command("restore", file))
	succeeds(t, restored.command("verify"))
	restored.start(t)
	for i, least := range before {
		first, second := restored.used(t, fmt.Sprint("a", i)), restored.used(t, fmt.Sprint("z", i))
		if most := acknowledged[i].Load(); first != second || first < least || first > most {
			t.Errorf("writer %d has %d and %d events, want the same number from %d to %d", i, first, second, least, most)
		}
	}
	own := send(t, "GET", restored.url("/me"), "", "X-API-Key", key.Key).want(t, 200)
	if used := decode[struct{ Used int64 }](t, own).Used; used != earlierBatches*batchSize {
		t.Errorf("%d earlier events were restored, want %d", used, earlierBatches*batchSize)
	}
}

// exportArgs asks for the days around today.
func exportArgs(file string) []string {
	return []string{"export", "-from", dateFromToday(-1), "-to", dateFromToday(1), file}
}

func TestBackupCommandsShowProgressOnlyOnATerminal(t *testing.T) {
	script := program(t, "script")
	m, restored, dir := startMeterd(t), newMeterd(t), t.TempDir()
	m.machine(t, "POST", "/usage/batch", bulkyBatch("7")).want(t, 200)
	if output := succeeds(t, m.command("backup", filepath.Join(dir, "piped"))); strings.Contains(output, "\r") {
		t.Errorf("progress went to a pipe: %q", output)
	}
	for _, step := range []struct {
		server   *meterd
		args     []string
		progress string
	}{
		{m, []string{"backup", "saved"}, " kB received"},
		{m, exportArgs("usage.csv"), " kB received"},
		{restored, []string{"restore", "saved"}, " kB restored"},
		{restored, []string{"verify"}, " events checked"},
	} {
		onTerminal := exec.Command(script, "--quiet", "--return", "--command", `"$METERD" `+strings.Join(step.args, " "), os.DevNull)
		onTerminal.Dir, onTerminal.Env = dir, append([]string{"METERD=" + binary}, step.server.env...)
		if output := succeeds(t, onTerminal); !strings.Contains(output, step.progress) {
			t.Errorf("meterd %s showed no progress: %q", step.args[0], output)
		}
	}
}

func wantOnlyFiles(t *testing.T, dir string, names ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	var found []string
	for _, entry := range entries {
		found = append(found, entry.Name())
	}
	if fmt.Sprint(found) != fmt.Sprint(names) {
		t.Errorf("the directory holds %v, want %v", found, names)
	}
}

// halfDownload is a server that starts a download and then does something other than finish it.
func halfDownload(t *testing.T, then func(*http.Request)) *meterd {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, strings.Repeat("7,2027-01-01,x,1,1\n", 1000))
		_ = http.NewResponseController(w).Flush()
		then(r)
	}))
	t.Cleanup(server.Close)
	return newMeterd(t, "LISTEN_ADDR="+server.Listener.Addr().String())
}

func TestBackupOrExportThatFailsLeavesNoPartialFile(t *testing.T) {
	live := startMeterd(t)
	for range 10 {
		live.machine(t, "POST", "/usage/batch", bulkyBatch(rand.Text())).want(t, 200)
	}
	for name, args := range map[string]func(string) []string{
		"backup": func(file string) []string { return []string{"backup", file} },
		"export": exportArgs,
	} {
		t.Run(name+" over an older file", func(t *testing.T) {
			dir := t.TempDir()
			file := filepath.Join(dir, "older")
			must(t, os.WriteFile(file, []byte("whole"), 0o600))
			failsSaying(t, newMeterd(t).command(args(file)...), "cannot reach")
			failsSaying(t, newMeterd(t, "LISTEN_ADDR="+live.address, "ADMIN_KEY=not-the-admin-key").command(args(file)...), "401")
			failsSaying(t, halfDownload(t, func(*http.Request) { panic(http.ErrAbortHandler) }).command(args(file)...), "cut off")
			wantOnlyFiles(t, dir, "older")
			if content, err := os.ReadFile(file); err != nil || string(content) != "whole" {
				t.Errorf("the older file now has %d bytes: %v", len(content), err)
			}
		})
		for _, ending := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
			t.Run(fmt.Sprint(name, " ", ending), func(t *testing.T) {
				if ending == syscall.SIGHUP && signal.Ignored(ending) {
					t.Skip("the command would inherit that this signal is ignored")
				}
				dir := t.TempDir()
				var stalled atomic.Bool
				var printed strings.Builder
				cmd := halfDownload(t, func(r *http.Request) {
					stalled.Store(true)
					<-r.Context().Done()
				}).command(args(filepath.Join(dir, "new"))...)
				cmd.Stderr = &printed
				must(t, cmd.Start())
				t.Cleanup(func() { _ = cmd.Process.Kill() })
				eventually(t, "the download stalls", stalled.Load)
				must(t, cmd.Process.Signal(ending))
				if err := cmd.Wait(); err == nil || !strings.Contains(printed.String(), "did not finish: "+ending.String()) {
					t.Errorf("it ended with %v and said %q", err, printed.String())
				}
				wantOnlyFiles(t, dir)
			})
		}
		t.Run(name+" to a full disk", func(t *testing.T) {
			dir := mountTmpfs(t, 1)
			failsSaying(t, live.command(args(filepath.Join(dir, "new"))...), "no space left")
			wantOnlyFiles(t, dir)
		})
	}
}

// tlsSettings makes a certificate whose name, like a real one's, is not loopback.
func tlsSettings(t *testing.T) []string {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), DNSNames: []string{"meterd.example"}, NotAfter: time.Now().Add(time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	save := func(kind string, content []byte) string {
		path := filepath.Join(t.TempDir(), "tls.pem")
		must(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: content}), 0o600))
		return path
	}
	return []string{"TLS_CERT=" + save("CERTIFICATE", certificate), "TLS_KEY=" + save("PRIVATE KEY", key)}
}

func TestBackupExportAndHealthOverTLS(t *testing.T) {
	m := startMeterd(t)
	m.machine(t, "POST", "/usage", `{"user_id":7,"endpoint":"GET /orders"}`).want(t, 201)
	m.stop(syscall.SIGTERM)
	m.env = append(m.env, tlsSettings(t)...)
	m.start(t)

	file := filepath.Join(t.TempDir(), "tls.backup")
	succeeds(t, m.command("backup", file))
	if output := succeeds(t, newMeterd(t).command("restore", file)); !strings.Contains(output, " 1 events") {
		t.Errorf("restore says %q, want 1 event", output)
	}
	if output := succeeds(t, m.command(exportArgs("-")...)); !strings.HasSuffix(output, ",GET /orders,1,1\n") {
		t.Errorf("the export is %q", output)
	}
	succeeds(t, m.command("health"))
	succeeds(t, m.command("health", "-internal-addr", "off"))

	m.env = append(m.env, tlsSettings(t)...)
	failsSaying(t, m.command("backup", file), "not the one in TLS_CERT")
}
