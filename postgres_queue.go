//go:build postgres

package main

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxGroupWeight = 2 * maxBatchEvents
	// queueLimit leaves every group some of its oldest call's time.
	queueLimit = callLimit - 1500*time.Millisecond
)

var errDatabaseBusy = &fault{code: codeOverloaded, detail: "too many calls are waiting for the database; nothing was stored, so try again"}

// A queued is a call that waits for its group.
type queued[C any] struct {
	call   C
	ctx    context.Context
	weight int
	since  time.Time
	err    error
	done   chan struct{}
}

// A groupQueue gathers the calls that arrive while one group is at the database into the next.
// So a call's group always starts after the call did, and sees all that was acknowledged before it.
type groupQueue[C any] struct {
	// run sets each call's error. Its context ends with the oldest call's time.
	run    func(context.Context, []*queued[C])
	weight atomic.Int64

	mu        sync.Mutex
	waiting   []*queued[C]
	isRunning bool
}

// submit returns once the call's group has run.
func (q *groupQueue[C]) submit(ctx context.Context, call C, weight int, since time.Time) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	defer q.weight.Add(-int64(weight))
	if q.weight.Add(int64(weight)) > maxQueuedWrites {
		return errDatabaseBusy
	}
	entry := &queued[C]{call: call, ctx: ctx, weight: weight, since: since, done: make(chan struct{})}
	q.mu.Lock()
	if q.waiting = append(q.waiting, entry); !q.isRunning {
		q.isRunning = true
		go q.drain()
	}
	q.mu.Unlock()
	<-entry.done
	return entry.err
}

func (q *groupQueue[C]) drain() {
	for {
		runtime.Gosched() // Calls that are about to arrive join this group.
		group, oldest := q.next()
		if group == nil {
			return
		}
		ctx, cancel := context.WithDeadline(context.Background(), oldest.Add(callLimit))
		q.run(ctx, group)
		cancel()
		for _, entry := range group {
			close(entry.done)
		}
	}
}

func (q *groupQueue[C]) next() (group []*queued[C], oldest time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	oldest = now
	for weight := 0; len(q.waiting) > 0 && weight < maxGroupWeight; q.waiting = q.waiting[1:] {
		entry := q.waiting[0]
		if q.waiting[0] = nil; now.Sub(entry.since) > queueLimit {
			entry.err = errDatabaseAway
			close(entry.done)
			continue
		}
		group, weight, oldest = append(group, entry), weight+entry.weight, earlier(oldest, entry.since)
	}
	q.isRunning = group != nil
	return group, oldest
}
