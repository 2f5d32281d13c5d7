//go:build postgres

package main

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxGroupWeight = 2 * maxBatchEvents
	maxGatherTime  = 2 * time.Millisecond
	fewCallers     = 8
	// A group costs the database as much as a dozen calls do. One of this many is worth that, so it need not wait for another to end.
	fullGroup        = 32
	maxRunningGroups = 2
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

// A groupQueue gathers the calls that arrive while a group is at the database into the next.
// So a call's group always starts after the call did, and sees all that was acknowledged before it.
type groupQueue[C any] struct {
	// run sets each call's error. Its context ends with the oldest call's time.
	run    func(context.Context, []*queued[C])
	weight atomic.Int64

	mu       sync.Mutex
	waiting  []*queued[C]
	running  int
	enough   int           // how many calls gather waits for
	gathered chan struct{} // It is closed when they have come.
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
	if q.waiting = append(q.waiting, entry); q.gathered != nil && len(q.waiting) >= q.enough {
		close(q.gathered)
		q.gathered = nil
	} else if q.running == 0 || q.running < maxRunningGroups && len(q.waiting) >= fullGroup {
		q.running++
		go q.drain()
	}
	q.mu.Unlock()
	<-entry.done
	return entry.err
}

func (q *groupQueue[C]) drain() {
	for {
		group, oldest := q.next()
		if group == nil {
			return
		}
		ctx, cancel := context.WithDeadline(context.Background(), oldest.Add(callLimit))
		started := time.Now()
		q.run(ctx, group)
		cancel()
		q.answerAndGather(group, min(time.Since(started), maxGatherTime))
	}
}

// answerAndGather waits briefly for the callers to come back, if there are many, so that the next group is large.
func (q *groupQueue[C]) answerAndGather(group []*queued[C], most time.Duration) {
	var gathered chan struct{}
	q.mu.Lock()
	if q.enough = min(len(group)+len(q.waiting), fullGroup); q.enough >= fewCallers && q.running == 1 && len(q.waiting) < q.enough {
		gathered = make(chan struct{})
	}
	q.gathered = gathered
	q.mu.Unlock()
	for _, entry := range group {
		close(entry.done)
	}
	if gathered != nil {
		select {
		case <-gathered:
		case <-time.After(most):
		}
	}
}

func (q *groupQueue[C]) next() (group []*queued[C], oldest time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	oldest, q.gathered = now, nil
	mayStart := q.running == 1 || len(q.waiting) >= fullGroup
	for weight := 0; mayStart && len(q.waiting) > 0 && weight < maxGroupWeight; q.waiting = q.waiting[1:] {
		entry := q.waiting[0]
		if q.waiting[0] = nil; now.Sub(entry.since) > queueLimit {
			entry.err = errDatabaseAway
			close(entry.done)
			continue
		}
		group, weight, oldest = append(group, entry), weight+entry.weight, earlier(oldest, entry.since)
	}
	if group == nil {
		q.running--
	}
	return group, oldest
}
