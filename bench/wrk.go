package main

import (
	"bytes"
	"cmp"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

var (
	//go:embed load.lua
	loadScript string
	//go:embed settle.lua
	settleScript string
)

// A load is what wrk sends. load.lua describes the templates.
type load struct {
	templates   []string
	users       int
	endpoints   int // 0 is 1
	connections int // 0 is 64
	keys        []string
	settles     bool
}

func (l load) conns() int { return cmp.Or(l.connections, 64) }

func post(path, body string) []string {
	return []string{fmt.Sprintf("POST %s HTTP/1.1\r\nHost: bench\r\nX-Machine-Key: %s\r\nContent-Length: %d\r\n\r\n%s", path, machineKey, len(body), body)}
}

func get(path string, headers ...string) []string {
	return []string{strings.Join(append([]string{"GET " + path + " HTTP/1.1", "Host: bench"}, headers...), "\r\n") + "\r\n\r\n"}
}

// A result is one run of wrk. Times are in microseconds.
type result struct {
	Requests, Refused, Broken, Settled int64
	Micros, P50, P99, Max              float64
}

func (r result) perSecond() float64 { return float64(r.Requests) / r.Micros * 1e6 }

// wrk shares the load's connections out among the addresses, and sums what they did.
func (b *bench) wrk(l load, duration time.Duration, addresses ...string) (sum result, err error) {
	l.connections = l.conns() / len(addresses)
	results := make([]result, len(addresses))
	err = inParallel(len(addresses), func(i int) (err error) {
		results[i], err = b.wrkOne(addresses[i], l, duration)
		return err
	})
	for _, r := range results {
		sum = result{
			sum.Requests + r.Requests, sum.Refused + r.Refused, 0, sum.Settled + r.Settled,
			max(sum.Micros, r.Micros), max(sum.P50, r.P50), max(sum.P99, r.P99), max(sum.Max, r.Max),
		}
	}
	return sum, err
}

func (b *bench) wrkOne(address string, l load, duration time.Duration) (r result, err error) {
	dir, err := os.MkdirTemp(b.dir, "wrk")
	if err != nil {
		return r, err
	}
	defer os.RemoveAll(dir)
	script, templates, keys := filepath.Join(dir, "load.lua"), filepath.Join(dir, "templates"), filepath.Join(dir, "keys")
	source := loadScript
	if l.settles {
		source += settleScript
	}
	err = errors.Join(os.WriteFile(script, []byte(source), 0o600),
		os.WriteFile(templates, []byte(strings.Join(l.templates, "\x00")), 0o600),
		os.WriteFile(keys, []byte(strings.Join(l.keys, "\n")), 0o600))
	if err != nil {
		return r, err
	}
	output, err := exec.Command("wrk", "-t1", "--timeout=10s", fmt.Sprintf("-c%d", l.conns()), fmt.Sprintf("-d%.0fs", duration.Seconds()),
		"-s", script, "http://"+address, "--", templates, strconv.Itoa(l.users), strconv.Itoa(max(l.endpoints, 1)),
		strconv.Itoa(rand.IntN(1<<30)), keys).CombinedOutput()
	_, encoded, _ := bytes.Cut(output, []byte("RESULT "))
	if err = errors.Join(err, json.Unmarshal(encoded, &r)); err != nil || r.Broken > 0 || r.Requests == 0 {
		return r, errors.Join(err, fmt.Errorf("wrk failed:\n%s", output))
	}
	return r, nil
}

// A workload is a load, and what its replies must come to.
type workload struct {
	name string
	load
	events   int64 // stored by each successful request
	refused  bool  // every reply is a refusal
	settings []string
	prepare  func(m *meterd, l *load) error
	on       server
}

// A server is what a workload is sent to.
type server int

const (
	thisBuild server = iota
	twoInstances
	baseline
	envoy
)

// start returns a meterd that is ready for the workload.
func (b *bench) start(w *workload) (*meterd, error) {
	binary := b.binary
	if w.on == baseline {
		binary = b.baseline
	}
	m, err := b.startBuild(binary, w.settings...)
	if err != nil {
		return nil, err
	}
	if w.on == twoInstances {
		err = m.startSecond()
	}
	if err == nil && w.prepare != nil {
		err = w.prepare(m, &w.load)
	}
	if err != nil {
		m.remove()
		return nil, err
	}
	m.awaitQuiet()
	return m, nil
}

func (b *bench) askEnvoy(l load) (result, error) {
	r, err := b.wrk(l, b.duration, b.peer)
	if err == nil && r.Refused > 0 {
		err = fmt.Errorf("the peer refused %d requests", r.Refused)
	}
	return r, err
}

// checked runs a workload, and compares what was stored with what was acknowledged.
func (b *bench) checked(m *meterd, w *workload, duration time.Duration, addresses ...string) (result, error) {
	before, err := m.storedEvents()
	if err != nil {
		return result{}, err
	}
	r, err := b.wrk(w.load, duration, addresses...)
	if err != nil {
		return r, err
	}
	// wrk hangs up on the requests in flight, which may still be stored.
	after, settling := int64(-1), before
	for after != settling && err == nil {
		time.Sleep(50 * time.Millisecond)
		after = settling
		settling, err = m.storedEvents()
	}
	acknowledged := (r.Requests - r.Refused) * w.events
	if w.settles {
		acknowledged = r.Settled
	}
	switch stored := after - before; {
	case err != nil:
		return r, err
	case w.refused && r.Refused != r.Requests || !w.refused && r.Refused != 0:
		return r, fmt.Errorf("%s: %d of %d requests were refused", w.name, r.Refused, r.Requests)
	case stored < acknowledged || stored > acknowledged+int64(w.conns())*w.events:
		return r, fmt.Errorf("%s: %d events were acknowledged and %d stored", w.name, acknowledged, stored)
	}
	return r, nil
}
