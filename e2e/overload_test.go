package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

const (
	memoryCapMB      = 768
	idleConnections  = 10_000 // the default MAX_CONNECTIONS
	floodSenders     = 128
	batchesPerSender = 4
)

// startCapped limits the writable memory of the server, which dies if it asks for more.
// Unlike a cgroup this needs no root. GOMEMLIMIT is as the operations page advises.
func startCapped(t *testing.T) *meterd {
	t.Helper()
	var files syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files))
	if files.Cur < idleConnections+1000 {
		unavailable(t, fmt.Sprintf("ulimit -n is only %d", files.Cur))
	}
	m := newMeterd(t, middayZone(), "DEFAULT_DAILY_LIMIT=unlimited", "ACCESS_LOG=off",
		"GOMAXPROCS=2", fmt.Sprintf("GOMEMLIMIT=%dMiB", memoryCapMB/2))
	capped := exec.Command(program(t, "prlimit"), fmt.Sprint("--data=", memoryCapMB<<20), binary)
	capped.Env = m.env
	m.process = startProcess(t, capped, m.address)
	t.Cleanup(func() {
		if log := m.log(); t.Failed() {
			t.Log(log[:min(len(log), 2000)])
		}
	})
	return m
}

// occupy opens connections that do nothing useful, and returns what closes them.
func occupy(t *testing.T, address string) (release func()) {
	t.Helper()
	const finished = "GET /me HTTP/1.1\r\nHost: meterd\r\n\r\n"
	// Those that meterd tolerates longest come first, so that all are open together.
	openings := []string{
		finished,
		"POST /usage/batch HTTP/1.1\r\nHost: meterd\r\nX-Machine-Key: " + machineKey + "\r\nContent-Length: 1000000\r\n\r\n{",
		"GET /me HTTP/1.1\r\nHost: met",
		"",
	}
	var conns []*net.TCPConn
	release = sync.OnceFunc(func() {
		for _, conn := range conns {
			_, _ = conn.SetLinger(0), conn.Close() // a reset frees the port at once
		}
	})
	t.Cleanup(release)
	for i := range idleConnections {
		conn, err := net.DialTimeout("tcp", address, time.Minute)
		must(t, err)
		conns = append(conns, conn.(*net.TCPConn))
		opening := openings[i*len(openings)/idleConnections]
		_, err = io.WriteString(conn, opening)
		must(t, err)
		if opening == finished {
			must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
			response, err := http.ReadResponse(bufio.NewReader(conn), nil)
			must(t, err)
			must(t, response.Body.Close())
		}
	}
	return release
}

// A batchFlood counts the outcomes of more large batches than meterd takes at once.
type batchFlood struct {
	sync.WaitGroup
	stored, refused, cutOff atomic.Int64
}

func startFlood(t *testing.T, m *meterd) *batchFlood {
	t.Helper()
	flood, body := new(batchFlood), bulkyBatch("flood")
	body += strings.Repeat(" ", 1<<20-len(body))
	t.Cleanup(flood.Wait)
	for range floodSenders {
		flood.Go(func() {
			for range batchesPerSender {
				switch r, err := trySend("POST", m.url("/usage/batch"), body, "X-Machine-Key", machineKey); {
				case err != nil:
					flood.cutOff.Add(1) // a refusal can arrive while the body is being sent
				case r.status == http.StatusOK:
					flood.stored.Add(1)
				case r.status == http.StatusServiceUnavailable && r.header.Get("Retry-After") != "":
					flood.refused.Add(1)
				default:
					t.Errorf("a batch got %d %s", r.status, r.body)
				}
			}
		})
	}
	return flood
}

func peakResidentMB(t *testing.T, p *process) int {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	must(t, err)
	kilobytes, err := strconv.Atoi(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindStringSubmatch(string(status))[1])
	must(t, err)
	return kilobytes >> 10
}

func TestOverloadIsShedUnderMemoryCap(t *testing.T) {
	m := startCapped(t)
	release := occupy(t, m.address)
	m.admin(t, "GET", "/plans", "").want(t, 200) // it is accepted after all the others
	open, idleMB := m.metric(t, "meterd_connections"), peakResidentMB(t, m.process)
	flood := startFlood(t, m)

	var calls int64
	for calls == 0 || flood.stored.Load()+flood.refused.Load()+flood.cutOff.Load() < floodSenders*batchesPerSender && !t.Failed() {
		m.machine(t, "POST", "/usage/consume", `{"user_id":"customer","endpoint":"GET /orders"}`).want(t, 200)
		calls++
	}
	flood.Wait()
	shed := m.metric(t, "meterd_connections_shed_total")
	if shed == 0 && flood.refused.Load() == 0 {
		t.Error("no connection was closed and no batch refused, so this was no overload")
	}
	if now := m.metric(t, "meterd_connections"); now > idleConnections {
		t.Errorf("%v connections are open, above MAX_CONNECTIONS", now)
	}

	release()
	client.CloseIdleConnections()
	eventually(t, "connections and queue are empty", func() bool {
		return m.metric(t, "meterd_connections") == 0 && m.metric(t, "meterd_queued_writes") == 0
	})
	m.internal(t, "/readyz").want(t, 200)
	m.machine(t, "POST", "/usage/batch", bulkyBatch("afterwards")).want(t, 200)
	if used := m.used(t, "customer"); used != calls {
		t.Errorf("the customer made %d calls and was charged %d", calls, used)
	}
	least := flood.stored.Load() * batchSize
	if used := m.used(t, "flood"); used < least || used > least+flood.cutOff.Load()*batchSize || used%batchSize != 0 {
		t.Errorf("the flood was charged %d, with %d acknowledged", used, least)
	}
	t.Logf("peak resident memory: %d MB with %v connections, %d MB with the flood; %d calls served; "+
		"%v connections shed; batches: %d stored, %d refused, %d cut off",
		idleMB, open, peakResidentMB(t, m.process), calls, shed, flood.stored.Load(), flood.refused.Load(), flood.cutOff.Load())
}

// leaveUnread sends a request on each of many connections, and reads no reply.
func leaveUnread(t *testing.T, address string, connections int, request string) {
	t.Helper()
	for range connections {
		conn, err := net.DialTimeout("tcp", address, time.Minute)
		must(t, err)
		t.Cleanup(func() { _, _ = conn.(*net.TCPConn).SetLinger(0), conn.Close() })
		must(t, conn.(*net.TCPConn).SetReadBuffer(4096))
		must(t, conn.SetWriteDeadline(time.Now().Add(time.Minute)))
		_, _ = io.WriteString(conn, request) // meterd may have closed it already
	}
}

func TestOverloadByCustomersAndStrangersStaysInBudget(t *testing.T) {
	m := startCapped(t)
	m.machine(t, "POST", "/usage/batch", bulkyBatch("greedy")).want(t, 200)
	created := m.admin(t, "POST", "/keys", `{"user_id":"greedy"}`)
	created.want(t, 201)
	key := regexp.MustCompile(`"key":"([^"]+)"`).FindStringSubmatch(created.body)[1]
	var tinyHeaders strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&tinyHeaders, "%x:\n", i)
	}
	junk := `{"events":[` + strings.Repeat("1,", batchSize-1) + `1]}`
	for _, request := range []string{
		strings.Repeat("GET /usage/greedy/events?limit=1000 HTTP/1.1\r\nHost: meterd\r\nX-Api-Key: "+key+"\r\n\r\n", 20),
		strings.Repeat("GET /openapi.json HTTP/1.1\r\nHost: meterd\r\n\r\n", 60),
		"GET /me HTTP/1.1\r\n" + tinyHeaders.String(),
		fmt.Sprintf("POST /usage/batch HTTP/1.1\r\nHost: meterd\r\nX-Machine-Key: %s\r\nContent-Length: %d\r\n\r\n%s", machineKey, len(junk), junk),
	} {
		leaveUnread(t, m.address, 1500, request)
		m.machine(t, "POST", "/usage/consume", `{"user_id":"customer","endpoint":"GET /orders"}`).want(t, 200)
		m.admin(t, "GET", "/usage/greedy/breakdown", "").want(t, 200)
	}
	if peak := peakResidentMB(t, m.process); peak > 300 {
		t.Errorf("memory peaked at %d MB", peak)
	}
}
