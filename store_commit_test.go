package main

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// A logSwitch lets a test stall or fail the syncs of pebble's log.
type logSwitch struct {
	mu      sync.Mutex
	waiting atomic.Bool
	broken  atomic.Bool
}

func newSwitchedRig(t *testing.T) (*rig, *logSwitch) {
	t.Helper()
	r, s := prepareRig(t), new(logSwitch)
	r.wrapDisk = func(fs vfs.FS) vfs.FS {
		return errorfs.Wrap(fs, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if !strings.HasSuffix(op.Path, ".log") || op.Kind != errorfs.OpFileSyncData && op.Kind != errorfs.OpFileSync {
				return nil
			}
			s.waiting.Store(true)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.waiting.Store(false)
			if s.broken.Load() {
				return errorfs.ErrInjected
			}
			return nil
		}))
	}
	r.open()
	return r, s
}

func (s *logSwitch) stall()  { s.mu.Lock() }
func (s *logSwitch) resume() { s.mu.Unlock() }

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func inBackground(call func() reply) chan reply {
	answer := make(chan reply, 1)
	go func() { answer <- call() }()
	return answer
}

// submitted returns how many calls wait in the group that is filling.
func (r *rig) submitted() int64 {
	r.store.mu.Lock()
	defer r.store.mu.Unlock()
	return r.store.filling.calls
}

func TestOneUsersCallsShareASync(t *testing.T) {
	r, log := newSwitchedRig(t)
	log.stall()
	answers := []chan reply{inBackground(func() reply { return r.consume("7", "a") })}
	eventually(t, "the first call is syncing", log.waiting.Load)
	for i := range 50 {
		answers = append(answers, inBackground(func() reply { return r.consume("7", "a", keyed(fmt.Sprint(i))) }))
	}
	eventually(t, "the others are decided behind it", func() bool { return r.submitted() == 50 })
	before := r.store.synced.Load()
	log.resume()
	for _, answer := range answers {
		(<-answer).want(200)
	}
	equal(t, "syncs", r.store.synced.Load()-before, 2)
}

func TestFailedSyncIsNeverAcknowledged(t *testing.T) {
	r, log := newSwitchedRig(t)
	r.record("7", "kept").want(201)
	log.stall()
	write := func() reply { return r.record("7", "lost", keyed("k")) }
	answers := []chan reply{inBackground(write)}
	eventually(t, "the write is syncing", log.waiting.Load)
	// pebble already shows the write, and none of these may pass it on.
	for _, call := range []func() reply{
		write, func() reply { return r.status("7") }, func() reply { return r.breakdown("7", "") },
		func() reply { return r.admin().get("/usage/export?period=2027-03") }, func() reply { return r.consume("8", "a") },
	} {
		answers = append(answers, inBackground(call))
	}
	eventually(t, "a call is queued behind it", func() bool { return r.submitted() == 1 })
	log.broken.Store(true)
	log.resume()
	for _, answer := range answers {
		(<-answer).want(503, `"code":"store_unavailable"`)
	}
	r.stranger().via(r.internalHandler()).get("/healthz").want(503)

	log.broken.Store(false)
	r.losePower()
	r.status("7").want(200, `"used":1`)
	equal(t, "the retry is a duplicate", strings.Contains(write().want(201).text, "duplicate"), false)
	r.status("7").want(200, `"used":2`)
}

func TestNoAnswerRestsOnAnUnsyncedPlan(t *testing.T) {
	r, log := newSwitchedRig(t)
	r.admin().put("/plans/pro", `{"daily_limit":5}`).want(200)
	r.setQuota("7", `"plan":"pro"`)
	log.stall()
	change := inBackground(func() reply { return r.admin().put("/plans/pro", `{"daily_limit":9}`) })
	eventually(t, "the plan is syncing", log.waiting.Load)
	status := inBackground(func() reply { return r.status("7") })
	time.Sleep(10 * time.Millisecond) // This gives a wrong answer the time to come.
	log.broken.Store(true)
	log.resume()
	(<-change).want(503)
	(<-status).want(200, `"daily_limit":5`)
}

func TestFailedSyncEndsTheServer(t *testing.T) {
	r, log := newSwitchedRig(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	log.broken.Store(true)
	answer := inBackground(func() reply { return r.record("7", "a") })
	err = r.serve(context.Background(), listener, nil)
	(<-answer).want(503)
	r.app = nil // serve has closed it
	contains(t, fmt.Sprint(err), "the store failed", "injected error")
}

func TestFullQueueRefusesAtOnce(t *testing.T) {
	r, log := newSwitchedRig(t)
	log.stall()
	events := slices.Repeat([]string{usageBody("7", "a")}, maxBatchEvents)
	var answers []chan reply
	for range maxQueuedWrites / maxBatchEvents {
		answers = append(answers, inBackground(func() reply { return r.batch(events...) }))
	}
	eventually(t, "the queue is full", func() bool { return r.store.queued.Load() == maxQueuedWrites })
	r.consume("8", "a").want(503, `"code":"overloaded"`).wantHeader("Retry-After", "1")
	r.machine().post("/usage/check", `{"user_id":8}`).want(200, `"used":0`)
	log.resume()
	for _, answer := range answers {
		(<-answer).want(200)
	}
	r.consume("8", "a").want(200, `"used":1`)
}

func TestLowDiskRefusesOnlyUsage(t *testing.T) {
	r := prepareRig(t, "MIN_FREE_MB=10")
	setFree := func(megabytes uint64) {
		r.disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: megabytes << 20, TotalBytes: 1 << 30})
		r.store.diskCheckDue.Store(0)
	}
	r.disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: 10 << 20})
	r.open()
	hold := r.hold("7", 1).want(201).field("hold_id")
	setFree(9)
	r.unchanged(func() {
		for _, refused := range []reply{r.record("7", "a"), r.consume("7", "a"), r.hold("7", 1), r.settle(hold, 1), r.batch(usageBody("7", "a"))} {
			refused.want(503, `"code":"disk_low"`)
		}
	})
	r.stranger().via(r.internalHandler()).get("/readyz").want(503)
	r.stranger().via(r.internalHandler()).get("/healthz").want(200)
	r.setQuota("7", `"daily_limit":5`)
	r.status("7").want(200)
	setFree(0)
	r.admin().post("/quotas", quotaBody).want(503, `"code":"disk_low"`)
	r.status("7").want(200)
	setFree(11)
	r.settle(hold, 1).want(200)
	r.stranger().via(r.internalHandler()).get("/readyz").want(200)
}

func TestStuckLogDelaysNoRequest(t *testing.T) {
	r := newEmbeddedRig(t, "ACCESS_LOG=all")
	r.logged.mu.Lock()
	defer r.logged.mu.Unlock()
	for range 15_000 {
		r.stranger().get("/audit").want(401)
	}
	if r.logWriter.dropped.Load() == 0 {
		t.Fatal("no line was dropped, so the buffer has no bound")
	}
}

func TestLastWriteOfAKeyInAGroupCounts(t *testing.T) {
	r := newEmbeddedRig(t)
	for _, removesRange := range []bool{false, true} {
		must(t, r.store.write(func(w *writes) {
			for i := range 50 {
				w.put(metaKey("~1"), []byte(fmt.Sprint(i)))
				w.delete(metaKey("~2"))
				w.put(metaKey("~2"), []byte("put back"))
				w.put(metaKey("~3"), nil)
			}
			if removesRange {
				w.deleteRange(metaKey("~3"), metaKey("~4"))
			} else {
				w.delete(metaKey("~3"))
			}
		}))
		stored := r.contents()
		_, third := stored["m~3"]
		equal(t, "the three keys", fmt.Sprint(stored["m~1"], stored["m~2"], third), "49put backfalse")
	}
}
