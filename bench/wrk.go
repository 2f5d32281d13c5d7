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

func (b *bench) wrk(address string, l load, duration time.Duration) (r result, err error) {
	script, templates, keys := filepath.Join(b.dir, "load.lua"), filepath.Join(b.dir, "templates"), filepath.Join(b.dir, "keys")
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
}

// checked runs a workload, and compares what was stored with what was acknowledged.
func (b *bench) checked(m *meterd, address string, w *workload, duration time.Duration) (result, error) {
	before, err := m.storedEvents()
	if err != nil {
		return result{}, err
	}
	r, err := b.wrk(address, w.load, duration)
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
