package main

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	testAdminKey   = "Admin-Secret-0001"
	testMachineKey = "Machine-Secret-0001"
	strangerAddr   = "203.0.113.9:4711"
	testStart      = "2027-03-10T12:00:00Z"
)

const maxAccountBytes = 48 << 20

// A rig is the whole handler chain on a real ledger: pebble on a disk in memory, which can lose power,
// or PostgreSQL in a build with that tag. Its clock moves only when told to.
type rig struct {
	*app
	ledger *embeddedLedger // These two are nil on PostgreSQL.
	store  *store

	t        testing.TB
	settings map[string]string
	disk     *vfs.MemFS
	wrapDisk func(vfs.FS) vfs.FS
	cache    int64
	memTable int64
	nanos    atomic.Int64
	uptime   atomic.Int64
	logged   syncBuffer
}

// prepareRig takes settings as NAME=value. The rig is embedded unless they name a database, and is not open yet.
func prepareRig(t testing.TB, settings ...string) *rig {
	t.Helper()
	r := &rig{t: t, disk: vfs.NewCrashableMem(), cache: maxAccountBytes, wrapDisk: func(fs vfs.FS) vfs.FS { return fs }}
	r.settings = map[string]string{"ADMIN_KEY": testAdminKey, "MACHINE_KEY": testMachineKey, "MIN_FREE_MB": "0", "DATA_DIR": "/data"}
	maps.Copy(r.settings, parseSettings(settings))
	r.setTime(testStart)
	t.Cleanup(r.shut)
	return r
}

// newRig opens the ledger that the build is for.
func newRig(t testing.TB, settings ...string) *rig {
	t.Helper()
	return openRig(t, append(ledgerSettings(t), settings...)...)
}

// newEmbeddedRig is for tests that are about pebble.
var newEmbeddedRig = openRig

func openRig(t testing.TB, settings ...string) *rig {
	t.Helper()
	r := prepareRig(t, settings...)
	r.open()
	return r
}

func parseSettings(settings []string) map[string]string {
	parsed := map[string]string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		parsed[name] = value
	}
	return parsed
}

func lookupIn(settings map[string]string) environment {
	return func(name string) (string, bool) {
		value, set := settings[name]
		return value, set
	}
}

func (r *rig) tryOpen() error {
	cfg, _, err := loadConfig(flag.NewFlagSet("", flag.ContinueOnError), nil, lookupIn(r.settings))
	if err == nil {
		// The server makes DATA_DIR, for good, before it opens the store.
		must(r.t, firstError(r.disk.MkdirAll("/data", 0o700), syncParent(r.disk, "/data")))
		memory := shareMemory(defaultMemory)
		memory.accounts, memory.memTable = r.cache, cmp.Or(r.memTable, memory.memTable)
		r.app, err = openApp(cfg, host{fs: r.wrapDisk(r.disk), clock: r.now, uptime: r.running, log: &r.logged, memory: memory})
	}
	if err == nil {
		if embedded, ok := r.storage.(embeddedStorage); ok {
			r.ledger, r.store = embedded.embeddedLedger, embedded.store
		}
	}
	return err
}

func (r *rig) open() {
	r.t.Helper()
	must(r.t, r.tryOpen())
}

func (r *rig) shut() {
	if r.app != nil {
		_ = r.close() // a test may have broken the disk on purpose
		r.app = nil
	}
}

func (r *rig) restart(settings ...string) {
	r.t.Helper()
	r.shut()
	maps.Copy(r.settings, parseSettings(settings))
	r.open()
}

// losePower restarts on a disk that has only what was synced.
func (r *rig) losePower() {
	r.t.Helper()
	r.disk = r.disk.CrashClone(vfs.CrashCloneCfg{})
	r.restart()
}

func (r *rig) now() time.Time               { return time.Unix(0, r.nanos.Load()).UTC() }
func (r *rig) running() time.Duration       { return time.Duration(r.uptime.Load()) }
func (r *rig) jump(step time.Duration)      { r.nanos.Add(int64(step)) }
func (r *rig) setTime(instant string)       { r.nanos.Store(mustTime(r.t, instant).UnixNano()) }
func (r *rig) ago(ago time.Duration) string { return r.now().Add(-ago).Format(time.RFC3339Nano) }

// advance lets time pass. A step back moves only the wall clock, as jump and setTime do.
func (r *rig) advance(step time.Duration) {
	r.jump(step)
	r.uptime.Add(int64(max(step, 0)))
}

// finalLog stops the app and returns all that it logged.
func (r *rig) finalLog() string {
	r.shut()
	return r.logged.String()
}

// contents returns every stored key and value.
func (r *rig) contents() map[string]string {
	r.t.Helper()
	if r.store == nil {
		return databaseContents(r.t, r.storage)
	}
	stored := map[string]string{}
	must(r.t, r.store.scan(key{0}, key{0xff}, func(k key, value []byte) error {
		stored[string(k)] = string(value)
		return nil
	}))
	return stored
}

// unchanged fails the test if anything is stored during attempt.
func (r *rig) unchanged(attempt func()) {
	r.t.Helper()
	before := r.contents()
	attempt()
	if !maps.Equal(before, r.contents()) {
		r.t.Fatal("stored data changed")
	}
}

// verified fails the test unless counters and events agree. It returns the number of events.
func (r *rig) verified() int64 {
	r.t.Helper()
	step := func() error { return nil }
	result, err := verifyLedger(context.Background(), r.storage, step)
	if r.store != nil && err == nil && result.mismatches == 0 {
		result, err = r.store.verify(step) // This also checks what the store derives from its records.
	}
	must(r.t, err)
	if result.mismatches > 0 {
		r.t.Fatalf("counters and events disagree: %q", result.examples)
	}
	return result.events
}

func (r *rig) runRetention() {
	r.t.Helper()
	must(r.t, r.meter.applyRetention(context.Background()))
}

// alertsAfter lets some time pass, and returns the alerts that are then due.
func (r *rig) alertsAfter(wait time.Duration) []*alert {
	r.t.Helper()
	r.advance(wait)
	due, err := r.storage.dueAlerts(context.Background(), 100)
	must(r.t, err)
	return due
}

func (r *rig) metricsPage() string {
	return r.stranger().via(r.internalHandler()).get("/metrics").want(200).text
}

// concurrently makes so many calls at once, and counts their statuses.
func concurrently(calls int, call func(i int) reply) map[int]int {
	var mu sync.Mutex
	var running sync.WaitGroup
	start, statuses := make(chan struct{}), map[int]int{}
	for i := range calls {
		running.Go(func() {
			<-start
			status := call(i).status
			mu.Lock()
			defer mu.Unlock()
			statuses[status]++
		})
	}
	close(start)
	running.Wait()
	return statuses
}

func wantStatuses(t testing.TB, got, want map[int]int) {
	t.Helper()
	if !maps.Equal(got, want) {
		t.Fatalf("statuses are %v, want %v", got, want)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

func mustTime(t testing.TB, text string) time.Time {
	t.Helper()
	instant, err := time.Parse(time.RFC3339, text)
	must(t, err)
	return instant
}

type syncBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *syncBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(data)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
