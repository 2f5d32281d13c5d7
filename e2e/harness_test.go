// Package e2e tests the built binary together with real programs: proxies, a
// browser, and the reference tools of the formats that meterd speaks.
package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

const (
	adminKey   = "e2e-admin-key-0001"
	machineKey = "e2e-machine-key-0001"
)

// binary is meterd, built once without cgo.
var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "meterd-e2e")
	if err != nil {
		panic(err)
	}
	binary = filepath.Join(dir, "meterd")
	code := 1
	if err := buildMeterd(binary, ""); err != nil {
		fmt.Fprintln(os.Stderr, err)
	} else {
		code = m.Run()
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

func buildMeterd(path, tags string) error {
	build := exec.Command("go", "build", "-tags", tags, "-o", path, ".")
	build.Dir, build.Env = "..", append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building meterd: %w\n%s", err, output)
	}
	return nil
}

// unavailable skips a test that this machine cannot run. In CI it fails instead.
func unavailable(t *testing.T, why string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(why)
	}
	t.Skip(why)
}

// program finds a program on PATH.
func program(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		unavailable(t, name+" is not installed")
	}
	return path
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// freeAddress returns a loopback address that nothing listens on.
func freeAddress(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// eventually polls until a condition holds.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// A process is a program that runs until it is stopped or its test ends.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

// startProcess runs cmd and waits until it accepts connections at address.
func startProcess(t *testing.T, cmd *exec.Cmd, address string) *process {
	t.Helper()
	p := launch(t, cmd)
	p.awaitListening(t, address)
	return p
}

// launch runs cmd and waits for nothing.
func launch(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = p, p, time.Second
	must(t, cmd.Start())
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() { p.stop(syscall.SIGTERM) })
	return p
}

func (p *process) awaitListening(t *testing.T, address string) {
	t.Helper()
	eventually(t, p.cmd.Path+" listens", func() bool {
		select {
		case <-p.exited:
			t.Fatalf("%s exited:\n%s", p.cmd.Path, p.log())
		default:
		}
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
}

func (p *process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

// log returns all that the process has printed.
func (p *process) log() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// stop signals the process and returns its exit code.
func (p *process) stop(signal syscall.Signal) int {
	_ = p.cmd.Process.Signal(signal) // it may have exited already
	select {
	case <-p.exited:
	case <-time.After(30 * time.Second):
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
	return p.cmd.ProcessState.ExitCode()
}

// A meterd is a running server.
type meterd struct {
	*process
	address, internalAddress string
	binary, dataDir          string
	env                      []string
	socket                   *os.File // if set, it is handed to each start
}

// newMeterd prepares a server on an empty store. Settings are NAME=value, and override its own.
func newMeterd(t *testing.T, settings ...string) *meterd {
	t.Helper()
	m := &meterd{binary: binary, address: freeAddress(t), internalAddress: freeAddress(t), dataDir: filepath.Join(t.TempDir(), "data")}
	m.env = append([]string{
		"LISTEN_ADDR=" + m.address, "INTERNAL_ADDR=" + m.internalAddress, "DATA_DIR=" + m.dataDir,
		"ADMIN_KEY=" + adminKey, "MACHINE_KEY=" + machineKey, "MIN_FREE_MB=1",
	}, settings...)
	return m
}

func startMeterd(t *testing.T, settings ...string) *meterd {
	t.Helper()
	m := newMeterd(t, settings...)
	m.start(t)
	return m
}

// holdSocket opens the API's address and keeps it open between starts, as systemd does.
func (m *meterd) holdSocket(t *testing.T) {
	t.Helper()
	listener, err := net.Listen("tcp", m.address)
	must(t, err)
	defer listener.Close()
	m.socket, err = listener.(*net.TCPListener).File()
	must(t, err)
	t.Cleanup(func() { _ = m.socket.Close() })
}

// command prepares meterd with this server's settings.
func (m *meterd) command(args ...string) *exec.Cmd {
	cmd := exec.Command(m.binary, args...)
	cmd.Env = m.env
	return cmd
}

// start also restarts a stopped server, on the same store and addresses.
func (m *meterd) start(t *testing.T) {
	t.Helper()
	cmd := m.command()
	if m.socket != nil {
		cmd = exec.Command(program(t, "sh"), "-c", `LISTEN_PID=$$ LISTEN_FDS=1 exec "$0"`, m.binary)
		cmd.Env, cmd.ExtraFiles = m.env, []*os.File{m.socket}
	}
	m.process = launch(t, cmd)
	m.awaitServing(t)
}

func (m *meterd) awaitServing(t *testing.T) {
	t.Helper()
	m.awaitListening(t, m.address)
	eventually(t, "meterd serves", func() bool { return strings.Contains(m.log(), `"msg":"serving"`) })
}

type reply struct {
	status int
	header http.Header
	body   string
}

// decode reads the reply's JSON into the type that the test expects.
func decode[T any](t *testing.T, r reply) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(r.body), &value); err != nil {
		t.Fatalf("%v in %d %s", err, r.status, r.body)
	}
	return value
}

func (r reply) want(t *testing.T, status int) reply {
	t.Helper()
	if r.status != status {
		t.Fatalf("got %d %s, want %d", r.status, r.body, status)
	}
	return r
}

var client = &http.Client{
	Timeout:       time.Minute,
	Transport:     &http.Transport{MaxIdleConnsPerHost: 64},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// trySend makes one request. Headers are pairs of name and value.
func trySend(method, url, body string, headers ...string) (reply, error) {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return reply{}, err
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	response, err := client.Do(request)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return reply{response.StatusCode, response.Header, string(content)}, err
}

func send(t *testing.T, method, url, body string, headers ...string) reply {
	t.Helper()
	r, err := trySend(method, url, body, headers...)
	must(t, err)
	return r
}

func (m *meterd) url(path string) string { return "http://" + m.address + path }

func (m *meterd) admin(t *testing.T, method, path, body string) reply {
	t.Helper()
	return send(t, method, m.url(path), body, "X-Admin-Key", adminKey)
}

func (m *meterd) machine(t *testing.T, method, path, body string) reply {
	t.Helper()
	return send(t, method, m.url(path), body, "X-Machine-Key", machineKey)
}

func (m *meterd) internal(t *testing.T, path string) reply {
	t.Helper()
	return send(t, http.MethodGet, "http://"+m.internalAddress+path, "")
}

// used returns a user's units of today.
func (m *meterd) used(t *testing.T, user string) int64 {
	t.Helper()
	return decode[struct{ Used int64 }](t, m.admin(t, "GET", "/quotas/"+user, "").want(t, 200)).Used
}

type userKey struct {
	ID  string `json:"key_id"`
	Key string `json:"key"`
}

func (m *meterd) createKey(t *testing.T, user string) userKey {
	t.Helper()
	return decode[userKey](t, m.admin(t, "POST", "/keys", fmt.Sprintf(`{"user_id":%q}`, user)).want(t, 201))
}
