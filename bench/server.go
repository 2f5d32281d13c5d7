package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	adminKey   = "bench-admin-key"
	machineKey = "bench-machine-key"
	firstUser  = 1_000_000 // every id has seven digits, so a request's length is fixed
	clients    = 32
)

// A process is a server that the bench started.
type process struct {
	cmd     *exec.Cmd
	address string
}

func freeAddress() string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

// startProcess returns once the program answers an HTTP request.
func startProcess(cmd *exec.Cmd, address string) (*process, error) {
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{cmd, address}
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if response, err := client.Get("http://" + address); err == nil {
			return p, response.Body.Close()
		}
	}
	p.stop()
	return nil, fmt.Errorf("%s did not start", cmd.Path)
}

func (p *process) stop() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	_ = p.cmd.Wait()
}

// megabytes reads one of the memory figures of the process, such as VmHWM.
func (p *process) megabytes(figure string) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	match := regexp.MustCompile(figure + `:\s+(\d+)`).FindSubmatch(status)
	if match == nil {
		return 0
	}
	kilobytes, _ := strconv.Atoi(string(match[1]))
	return kilobytes >> 10
}

// awaitQuiet lets compaction finish, which would otherwise slow the server that is measured next.
func (p *process) awaitQuiet() {
	const glance, busyTicks = 200 * time.Millisecond, 2
	ticks := func() (sum int) {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.cmd.Process.Pid))
		for i, field := range strings.Fields(string(stat)) {
			if n, _ := strconv.Atoi(field); i == 13 || i == 14 { // user and system time
				sum += n
			}
		}
		return sum
	}
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); {
		before := ticks()
		if time.Sleep(glance); ticks()-before < busyTicks {
			return
		}
	}
}

func startEmpty() (*process, error) {
	address := freeAddress()
	return startProcess(exec.Command(os.Args[0], "-serve-empty", address), address)
}

type meterd struct {
	*process
	binary, dataDir string
	env             []string
	database        *database
	second          *meterd // another instance on the same database, or nil
}

// startMeterd keeps the default settings, but for a daily limit that the load cannot reach.
func (b *bench) startMeterd(settings ...string) (*meterd, error) {
	return b.startBuild(b.binary, settings...)
}

func (b *bench) startBuild(binary string, settings ...string) (*meterd, error) {
	m := &meterd{binary: binary, database: b.database}
	place, err := b.newLedger()
	if err != nil {
		return nil, err
	}
	m.env = append([]string{place, "ADMIN_KEY=" + adminKey, "MACHINE_KEY=" + machineKey, "DEFAULT_DAILY_LIMIT=1000000000"}, settings...)
	if m.dataDir, _ = strings.CutPrefix(place, "DATA_DIR="); b.memoryMB > 0 {
		m.env = append(m.env, fmt.Sprint("MEMORY_MB=", b.memoryMB))
	}
	return m, m.startAnywhere()
}

// newLedger returns the setting that names an empty one.
func (b *bench) newLedger() (setting string, err error) {
	if b.database != nil {
		url, err := b.database.create()
		return "DATABASE_URL=" + url, err
	}
	dir, err := os.MkdirTemp(b.dir, "data")
	return "DATA_DIR=" + dir, err
}

func (m *meterd) startAnywhere() error {
	m.process = &process{address: freeAddress()}
	m.env = append(slices.Clone(m.env), "LISTEN_ADDR="+m.address, "INTERNAL_ADDR="+freeAddress())
	return m.start()
}

func (m *meterd) startSecond() error {
	m.second = new(*m)
	return m.second.startAnywhere()
}

func (m *meterd) addresses() []string {
	if m.second != nil {
		return []string{m.address, m.second.address}
	}
	return []string{m.address}
}

func (m *meterd) command(args ...string) *exec.Cmd {
	cmd := exec.Command(m.binary, args...)
	cmd.Env = m.env
	return cmd
}

func (m *meterd) start() error {
	started, err := startProcess(m.command(), m.address)
	if err == nil {
		m.process = started
	}
	return err
}

func (m *meterd) remove() {
	if m.stop(); m.second != nil {
		m.second.stop()
	}
	if m.database != nil {
		m.database.drop(m.url())
	} else {
		_ = os.RemoveAll(m.dataDir)
	}
}

func (m *meterd) url() string {
	return strings.TrimPrefix(m.env[0], "DATABASE_URL=")
}

// The bench's own calls come from another loopback address than wrk's, so that only wrk is rate limited.
var client = &http.Client{Transport: &http.Transport{
	MaxIdleConnsPerHost: clients,
	DialContext:         (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}).DialContext,
}}

// call sends both keys, and copies a successful reply.
func (m *meterd) call(method, path, body string, reply io.Writer) error {
	request, err := http.NewRequest(method, "http://"+m.address+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = http.Header{"X-Admin-Key": {adminKey}, "X-Machine-Key": {machineKey}}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		problem, _ := io.ReadAll(response.Body)
		return fmt.Errorf("%s %s: %s", method, path, problem)
	}
	_, err = io.Copy(reply, response.Body)
	return err
}

// answer holds the members of replies that the bench reads.
type answer struct {
	Key   string
	Total int64
}

func (m *meterd) ask(method, path, body string) (a answer, err error) {
	var reply strings.Builder
	if err := m.call(method, path, body, &reply); err != nil {
		return a, err
	}
	err = json.Unmarshal([]byte(reply.String()), &a)
	return a, err
}

func daysAgo(days int) time.Time { return time.Now().UTC().AddDate(0, 0, -days) }

func lastDays(days int) string {
	return "from=" + daysAgo(days-1).Format(time.DateOnly) + "&to=" + daysAgo(0).Format(time.DateOnly)
}

// storedEvents includes yesterday, for a run that crosses midnight.
func (m *meterd) storedEvents() (int64, error) {
	overview, err := m.ask("GET", "/usage/overview?limit=1&"+lastDays(2), "")
	return overview.Total, err
}

func (m *meterd) diskBytes() (total int64, err error) {
	if m.database != nil {
		return m.database.bytes(m.url())
	}
	err = filepath.WalkDir(m.dataDir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if info, err := entry.Info(); err == nil { // compaction may have removed it
			total += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return nil
	})
	return total, err
}

// inParallel runs do for 0 to count-1.
func inParallel(count int, do func(i int) error) error {
	errs := make([]error, clients)
	var workers sync.WaitGroup
	for worker := range clients {
		workers.Go(func() {
			for i := worker; i < count && errs[worker] == nil; i += clients {
				errs[worker] = do(i)
			}
		})
	}
	workers.Wait()
	return errors.Join(errs...)
}

// record stores so many events in batches.
func (m *meterd) record(events int, event func(i int) string) error {
	const size = 500
	return inParallel((events+size-1)/size, func(batch int) error {
		var items []string
		for i := batch * size; i < min(events, (batch+1)*size); i++ {
			items = append(items, event(i))
		}
		return m.call("POST", "/usage/batch", `{"events":[`+strings.Join(items, ",")+`]}`, io.Discard)
	})
}
