package main

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

var errQueueFull = &fault{code: codeOverloaded, detail: "too many writes are waiting for the disk; nothing was stored, so try again"}

// A ticket names a group of writes. Groups reach the disk in ticket order.
type ticket uint64

// A committer gathers the writes of concurrent calls into groups, and syncs
// one group while the next one fills.
type committer struct {
	db      *pebble.DB
	chain   chain
	sorter  sorter
	synced  atomic.Uint64 // the last ticket on disk
	queued  atomic.Int64
	wake    chan struct{}
	stopped chan struct{} // closed once no more can be written

	mu       sync.Mutex
	filling  *group
	syncing  *group // nil while idle
	enough   int64  // how many calls gather waits for
	stopping bool
	failure  error

	groupSizes, syncTimes *histogram
}

type group struct {
	ticket  ticket
	batch   *pebble.Batch
	recent  map[string][]byte // see writes.recent
	calls   int64
	settled chan struct{}
}

func newCommitter() *committer {
	return &committer{
		wake:       make(chan struct{}, 1),
		stopped:    make(chan struct{}),
		groupSizes: newHistogram(1, 1, 2, 4, 8, 16, 32, 64, 128, 512, 2048),
		syncTimes:  newDurationHistogram(),
	}
}

func (c *committer) start(db *pebble.DB) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.db = db
	c.filling = c.newGroup(1)
	go c.run()
}

func (c *committer) newGroup(t ticket) *group {
	return &group{ticket: t, batch: c.db.NewBatch(), settled: make(chan struct{})}
}

// submit queues writes, which will be stored whole or not at all.
func (c *committer) submit(w *writes) ticket {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.filling
	if c.failure != nil {
		return g.ticket
	}
	if err := g.batch.Apply(&w.batch, nil); err != nil {
		c.haltLocked(err)
		return g.ticket
	}
	if g.recent == nil && len(w.recent) > 0 {
		g.recent = map[string][]byte{}
	}
	for _, record := range w.recent {
		g.recent[record.key] = record.value
	}
	if g.calls++; g.calls == 1 || g.calls == c.enough {
		c.nudge()
	}
	return g.ticket
}

func (c *committer) nudge() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *committer) isSynced(t ticket) bool { return ticket(c.synced.Load()) >= t }

// await returns nil only once the ticket's group is on disk.
func (c *committer) await(t ticket) error {
	if c.isSynced(t) {
		return nil
	}
	c.mu.Lock()
	g := c.filling
	if t < g.ticket {
		g = c.syncing
	}
	failed := c.failure != nil
	c.mu.Unlock()
	if !failed && g != nil && g.ticket == t {
		<-g.settled
	}
	if !c.isSynced(t) {
		return errLedgerStopped
	}
	return nil
}

// lastQueued returns the ticket of the last write that was submitted.
func (c *committer) lastQueued() ticket {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.filling.calls > 0 {
		return c.filling.ticket
	}
	return c.filling.ticket - 1
}

// queuedValue searches the groups that may not be in pebble yet, newest first.
func (c *committer) queuedValue(k key) (value []byte, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, g := range []*group{c.filling, c.syncing} {
		if g != nil && !found {
			value, found = g.recent[string(k)]
		}
	}
	return value, found
}

func (c *committer) run() {
	defer func() {
		// pebble can panic with its commit lock held, after which nothing is writable.
		if cause := recover(); cause != nil {
			c.fail(fmt.Errorf("commit: %v", cause))
		}
	}()
	for range c.wake {
		c.gather()
		g, more := c.takeGroup()
		if g != nil {
			began := time.Now()
			g.batch = c.sorter.sort(c.db, g.batch)
			if err := c.chain.commit(g.batch); err != nil {
				c.fail(err)
				return
			}
			c.syncTimes.observe(int64(time.Since(began)))
			c.groupSizes.observe(g.calls)
			c.finish(g)
		}
		if !more {
			c.fail(errLedgerStopped)
			return
		}
	}
}

// gather lets more calls join the group. Under load it waits briefly for half of the callers, so that one half
// is served while the other's writes sync. Otherwise nearly all would end up in one group, with the processors idle.
func (c *committer) gather() {
	c.mu.Lock()
	enough, calls := c.enough, c.filling.calls
	c.mu.Unlock()
	switch {
	case enough < 8:
		runtime.Gosched()
	case calls > 0 && calls < enough:
		select {
		case <-c.wake:
		case <-time.After(time.Millisecond):
		}
	}
}

func (c *committer) takeGroup() (g *group, more bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failure == nil && c.filling.calls > 0 {
		g = c.filling
		c.syncing, c.filling = g, c.newGroup(g.ticket+1)
	}
	return g, c.failure == nil && !c.stopping
}

func (c *committer) finish(g *group) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failure == nil {
		c.synced.Store(uint64(g.ticket))
		c.syncing = nil
		// gather's target rises to half of the waiting calls, and falls only to the size of a group that missed it.
		c.enough = max(min(c.enough, g.calls), (g.calls+c.filling.calls)/2)
		close(g.settled)
	}
	_ = g.batch.Close() // only returns the batch to its pool
}

func (c *committer) hasStarted() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.filling != nil
}

func (c *committer) failed() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.failure
}

// fail stops all writing for good, and fails every waiting call.
func (c *committer) fail(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.haltLocked(cause)
}

func (c *committer) haltLocked(cause error) {
	if c.failure != nil {
		return
	}
	c.failure = cause
	for _, g := range []*group{c.filling, c.syncing} {
		if g != nil {
			close(g.settled)
		}
	}
	close(c.stopped)
	c.nudge()
}

// stop commits what is queued, and returns the failure that came first, if any.
func (c *committer) stop() error {
	c.mu.Lock()
	c.stopping = true
	c.nudge()
	c.mu.Unlock()
	<-c.stopped
	if c.failure == error(errLedgerStopped) { //nolint:errorlint // identity: the mark of a clean stop
		return nil
	}
	return c.failure
}

// latest looks up a record that was stored with putRecent, wherever it is on its way to the disk.
// The queue is searched first, so a write that moves from it into pebble meanwhile is still seen.
func (s *store) latest(k key) (value []byte, found bool, err error) {
	if value, found = s.queuedValue(k); found {
		return value, true, nil
	}
	return s.get(k)
}
