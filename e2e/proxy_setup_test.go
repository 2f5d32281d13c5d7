package e2e

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// A proxyKind is one of the proxies that deploy/ has a configuration for.
type proxyKind struct {
	name    string
	files   []string
	command func(t *testing.T, executable, dir string) *exec.Cmd
}

var (
	nginxProxy = proxyKind{"nginx", []string{"nginx.conf"}, func(t *testing.T, executable, dir string) *exec.Cmd {
		must(t, os.WriteFile(filepath.Join(dir, "main.conf"), []byte(nginxMainConfig), 0o600))
		return exec.Command(executable, "-p", dir, "-c", "main.conf", "-e", "stderr")
	}}
	caddyProxy = proxyKind{"caddy", []string{"Caddyfile"}, func(_ *testing.T, executable, _ string) *exec.Cmd {
		return exec.Command(executable, "run", "--config", "Caddyfile")
	}}
	traefikProxy = proxyKind{"traefik", []string{"traefik.yml", "traefik-gate.yml"}, func(_ *testing.T, executable, _ string) *exec.Cmd {
		return exec.Command(executable, "--configFile=traefik.yml")
	}}
	allProxies = []proxyKind{nginxProxy, caddyProxy, traefikProxy}
)

// nginxMainConfig stands in for the system's, and keeps nginx inside its directory.
const nginxMainConfig = `
daemon off;
master_process off;
pid nginx.pid;
error_log stderr info;
events {}
http {
    access_log access.log;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    include nginx.conf;
}
`

func forProxies(t *testing.T, kinds []proxyKind, test func(*testing.T, proxyKind)) {
	for _, kind := range kinds {
		t.Run(kind.name, func(t *testing.T) {
			program(t, kind.name)
			test(t, kind)
		})
	}
}

// A gatedAPI is a back end that notes what reaches it, and the meterd that guards it.
type gatedAPI struct {
	meterd  *meterd
	key     userKey // of gatedUser
	backEnd *httptest.Server

	mu       sync.Mutex
	arrivals []backEndRequest
}

const (
	gatedUser  = "7"
	trustProxy = "TRUSTED_PROXIES=127.0.0.1"
	// redirectingPath makes the back end ask nginx for an internal redirect.
	redirectingPath = "/download"
)

type backEndRequest struct {
	method, uri string
	header      http.Header
	bodyHash    [sha256.Size]byte
}

// startGatedAPI gives meterd the setting that the configurations ask for, then the test's own.
func startGatedAPI(t *testing.T, settings ...string) *gatedAPI {
	t.Helper()
	return newGatedAPI(t, startMeterd(t, append([]string{trustProxy}, settings...)...))
}

func newGatedAPI(t *testing.T, m *meterd) *gatedAPI {
	t.Helper()
	api := &gatedAPI{meterd: m, key: m.createKey(t, gatedUser)}
	api.backEnd = httptest.NewServer(api)
	t.Cleanup(api.backEnd.Close)
	return api
}

func (api *gatedAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	api.mu.Lock()
	defer api.mu.Unlock()
	api.arrivals = append(api.arrivals, backEndRequest{r.Method, r.RequestURI, r.Header, sha256.Sum256(body)})
	if r.URL.Path == redirectingPath {
		w.Header().Set("X-Accel-Redirect", "/file")
	}
	_, _ = io.WriteString(w, "from the back end")
}

// wantArrivals returns the requests that reached the back end, which must be this many.
func (api *gatedAPI) wantArrivals(t *testing.T, count int) []backEndRequest {
	t.Helper()
	api.mu.Lock()
	defer api.mu.Unlock()
	if len(api.arrivals) != count {
		t.Fatalf("%d requests reached the back end, want %d", len(api.arrivals), count)
	}
	return slices.Clone(api.arrivals)
}

func (api *gatedAPI) wantUsed(t *testing.T, user string, want int64) {
	t.Helper()
	if used := api.meterd.used(t, user); used != want {
		t.Fatalf("user %s was charged %d, want %d", user, used, want)
	}
}

// setQuota takes the members of a JSON object.
func (api *gatedAPI) setQuota(t *testing.T, members string) {
	t.Helper()
	api.meterd.admin(t, "POST", "/quotas", fmt.Sprintf(`{"user_id":%s,%s}`, gatedUser, members)).want(t, 200)
}

// wantIdentity checks every header that a framework could take for X-User-Id, and looks for the machine key.
func (r backEndRequest) wantIdentity(t *testing.T, users ...string) {
	t.Helper()
	var named []string
	for name, values := range r.header {
		if foldName(name) == "XUSERID" {
			named = append(named, values...)
		}
	}
	if !slices.Equal(named, users) {
		t.Errorf("the back end was told user %q, want %q", named, users)
	}
	if strings.Contains(fmt.Sprint(r.header), machineKey) {
		t.Errorf("the back end saw the machine key: %v", r.header)
	}
}

const balancerAddress = "127.0.0.50"

// A proxyConfig is what a user would change in a copy of the shipped files.
type proxyConfig struct {
	gateAddress, backEndAddress, machineKey string
	options                                 []string                 // the marks to take off optional lines
	edit                                    func(file string) string // any other change
}

func (api *gatedAPI) proxyConfig() proxyConfig {
	return proxyConfig{gateAddress: api.meterd.address, backEndAddress: api.backEnd.Listener.Addr().String(), machineKey: machineKey}
}

func shippedFile(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Clean(filepath.Join("..", "deploy", name)))
	must(t, err)
	return string(text)
}

// addToNginx puts directives in the shipped server block.
func addToNginx(directives string) func(string) string {
	return strings.NewReplacer("    # Your API.\n", directives+"\n").Replace
}

type runningProxy struct {
	*process
	address, dir string
}

func (api *gatedAPI) startProxy(t *testing.T, kind proxyKind) *runningProxy {
	t.Helper()
	return api.startProxyWith(t, kind, api.proxyConfig())
}

func (api *gatedAPI) startProxyWith(t *testing.T, kind proxyKind, config proxyConfig) *runningProxy {
	t.Helper()
	p := &runningProxy{address: freeAddress(t), dir: t.TempDir()}
	edits := []string{
		":8000", strings.TrimPrefix(p.address, "127.0.0.1"),
		"127.0.0.1:8080", config.gateAddress,
		"127.0.0.1:8001", freeAddress(t),
		"127.0.0.1:3000", config.backEndAddress,
		"10.0.0.1", balancerAddress,
		"YOUR_MACHINE_KEY", config.machineKey,
		"/etc/" + kind.name, p.dir,
	}
	for _, option := range config.options {
		edits = append(edits, "#"+option+" ", "")
	}
	files := map[string]string{"api.htpasswd": loginUser + ":" + loginHash + "\n", "api.users": loginUser + " " + loginHash + "\n"}
	for _, name := range kind.files {
		text := shippedFile(t, name)
		if config.edit != nil {
			text = config.edit(text)
		}
		files[name] = strings.NewReplacer(edits...).Replace(text)
	}
	for name, content := range files {
		must(t, os.WriteFile(filepath.Join(p.dir, name), []byte(content), 0o600))
	}

	cmd := kind.command(t, program(t, kind.name), p.dir)
	cmd.Dir, cmd.Env = p.dir, []string{"HOME=" + p.dir, "MACHINE_KEY=" + config.machineKey}
	p.process = startProcess(t, cmd, p.address)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s printed:\n%.4000s", kind.name, p.log())
		}
	})
	// Traefik listens before it has read its routes.
	probe := p.clientAt(t, "127.0.0.254")
	eventually(t, kind.name+" has its routes", func() bool { return probe.get(t, "/").status != http.StatusNotFound })
	return p
}

// A proxyClient calls the API from a source address of its own.
type proxyClient struct {
	*http.Client
	baseURL string
}

// client calls from an address that is not a trusted proxy's.
func (p *runningProxy) client(t *testing.T) proxyClient { return p.clientAt(t, "127.0.0.2") }

func (p *runningProxy) clientAt(t *testing.T, source string) proxyClient {
	dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}
	transport := &http.Transport{DialContext: dialer.DialContext, MaxIdleConnsPerHost: 16, ExpectContinueTimeout: 10 * time.Second}
	t.Cleanup(transport.CloseIdleConnections)
	return proxyClient{&http.Client{Transport: transport, Timeout: 30 * time.Second}, "http://" + p.address}
}

// try makes one request. Headers are pairs of name and value, and names keep their spelling.
func (c proxyClient) try(method, uri string, body io.Reader, headers ...string) (reply, error) {
	request, err := http.NewRequest(method, c.baseURL+uri, body)
	if err != nil {
		return reply{}, err
	}
	for pair := range slices.Chunk(headers, 2) {
		request.Header[pair[0]] = append(request.Header[pair[0]], pair[1])
	}
	response, err := c.Do(request)
	if err != nil {
		return reply{}, err
	}
	defer func() { _ = response.Body.Close() }()
	content, err := io.ReadAll(response.Body)
	return reply{response.StatusCode, response.Header, string(content)}, err
}

func (c proxyClient) send(t *testing.T, method, uri string, body io.Reader, headers ...string) reply {
	t.Helper()
	r, err := c.try(method, uri, body, headers...)
	must(t, err)
	return r
}

func (c proxyClient) get(t *testing.T, uri string, headers ...string) reply {
	t.Helper()
	return c.send(t, http.MethodGet, uri, nil, headers...)
}

// raw sends a request byte for byte, as no HTTP client would. Each header line ends in CRLF.
func (p *runningProxy) raw(t *testing.T, method, target, headerLines, body string) reply {
	t.Helper()
	return sendRaw(t, p.address, method+" "+target+" HTTP/1.1\r\n"+headerLines+"Host: api.example\r\n\r\n"+body)
}

func sendRaw(t *testing.T, address, request string) reply {
	t.Helper()
	conn, response := openRaw(t, address, request)
	defer func() { _ = conn.Close() }()
	content, err := io.ReadAll(response.Body)
	must(t, errors.Join(err, response.Body.Close()))
	return reply{response.StatusCode, response.Header, string(content)}
}

// openRaw returns once the head of the reply is in.
func openRaw(t *testing.T, address, request string) (net.Conn, *http.Response) {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	_, err = io.WriteString(conn, request)
	must(t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must(t, err)
	return conn, response
}

// line is the key as a header line.
func (k userKey) line() string { return "X-API-Key: " + k.Key + "\r\n" }

// with puts the key in front of a request's other headers.
func (k userKey) with(headers ...string) []string {
	return append([]string{"X-API-Key", k.Key}, headers...)
}

// wantOneHeader checks that a reply has a header once, and how its value begins.
func wantOneHeader(t *testing.T, r reply, name, prefix string) {
	t.Helper()
	if values := r.header.Values(name); len(values) != 1 || !strings.HasPrefix(values[0], prefix) {
		t.Errorf("%s is %q, want one that begins %q", name, values, prefix)
	}
}

func wantGateRefusal(t *testing.T, r reply, status int, reason string) {
	t.Helper()
	wantOneHeader(t, r.want(t, status), "X-Gate-Reason", reason)
}
