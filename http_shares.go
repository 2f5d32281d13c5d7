package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// What one user may take with API keys, however many of them they hold.
const (
	maxHolderCalls   = 32               // at once, until the reply has been taken
	maxHolderReports = 8                // of those calls
	reportRest       = 4                // A report adds at least this many times its duration to its user's debt.
	maxReportDebt    = 10 * time.Second // Past it, the user's reports are refused. A debt shrinks as time passes.
)

// Reports and batches wait for a turn, so that only a few run at once.
const (
	holderTurns   = 2 // reports of all key holders at once
	operatorTurns = 4 // reports of the machine, the admin and trusted callers at once
	batchTurns    = 16
	batchTurnTime = 100 * time.Millisecond // A batch that takes longer is waiting for the disk.
	maxTurnWait   = 2 * time.Second        // for a key holder
	longQueue     = 256                    // Past it, a user may have only one report.
)

func refuseShare(wait time.Duration, detail string) error {
	return &fault{code: codeOverShare, detail: detail + "; try again after Retry-After", wait: wait}
}

var (
	errTooManyCalls   = refuseShare(time.Second, fmt.Sprintf("a user may have %d calls under way at once", maxHolderCalls))
	errTooManyReports = refuseShare(time.Second, fmt.Sprintf("a user may have %d reports under way at once, and fewer when many wait", maxHolderReports))
	errNoTurn         = refuseShare(time.Second, "too many reports are waiting")
)

// A shareTable divides calls and report time among key holders. The next turn
// goes to the user who has had the least of late, so a light user skips the queue.
type shareTable struct {
	closed chan struct{} // A stop closes it, which refuses the reports that wait.

	mu      sync.Mutex
	users   map[userID]*share // those with a call under way or a debt, and some to be swept
	sweepAt int
	running int
	waiting []*turn
}

type share struct {
	calls, reports int
	running        bool
	paidAt         time.Time // when the debt for past reports runs out
}

type turn struct {
	share   *share
	granted chan struct{}
}

func newShareTable() *shareTable {
	return &shareTable{closed: make(chan struct{}), users: map[userID]*share{}}
}

func (t *shareTable) close() { close(t.closed) }

// enter admits one of a user's calls, which must end with leave.
func (t *shareTable) enter(user userID, isReport bool) (*share, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.users[user]
	if s == nil {
		if len(t.users) >= t.sweepAt { // This keeps the table within about twice the users who have a call or a debt.
			now := time.Now()
			maps.DeleteFunc(t.users, func(_ userID, idle *share) bool { return idle.calls == 0 && idle.paidAt.Before(now) })
			t.sweepAt = 2*len(t.users) + 1024
		}
		s = new(share)
		t.users[user] = s
	}
	if s.calls == maxHolderCalls {
		return nil, errTooManyCalls
	}
	if isReport {
		if s.reports == maxHolderReports || s.reports > 0 && len(t.waiting) >= longQueue {
			return nil, errTooManyReports
		}
		if debt := time.Until(s.paidAt); debt > maxReportDebt {
			return nil, refuseShare(debt-maxReportDebt, "this user's reports have had their share of time")
		}
		s.reports++
	}
	s.calls++
	return s, nil
}

func (t *shareTable) leave(s *share, isReport bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.calls--
	if isReport {
		s.reports--
	}
}

// takeTurn waits until the user's report may run.
func (t *shareTable) takeTurn(ctx context.Context, s *share) (end func(), err error) {
	mine := &turn{share: s, granted: make(chan struct{})}
	t.mu.Lock()
	t.waiting = append(t.waiting, mine)
	t.grant()
	t.mu.Unlock()
	select {
	case <-mine.granted:
	case <-ctx.Done():
		err = ctx.Err()
	case <-t.closed:
		err = errNoTurn
	case <-time.After(maxTurnWait):
		err = errNoTurn
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := slices.Index(t.waiting, mine); i >= 0 { // A turn that was granted meanwhile is taken after all.
		t.waiting = slices.Delete(t.waiting, i, i+1)
		return nil, err
	}
	began := time.Now()
	return func() { t.endTurn(s, began) }, nil
}

func (t *shareTable) endTurn(s *share, began time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.paidAt.Before(began) {
		s.paidAt = began
	}
	// A longer queue adds more debt, so that the debt outlasts one round of the queue.
	s.paidAt = s.paidAt.Add(time.Since(began) * time.Duration(reportRest+len(t.waiting)/maxHolderReports))
	s.running = false
	t.running--
	t.grant()
}

// grant gives out the free turns, one to a user.
func (t *shareTable) grant() {
	for t.running < holderTurns {
		next := -1
		for i, waiter := range t.waiting {
			if !waiter.share.running && (next < 0 || waiter.share.paidAt.Before(t.waiting[next].share.paidAt)) {
				next = i
			}
		}
		if next < 0 {
			return
		}
		t.running++
		t.waiting[next].share.running = true
		close(t.waiting[next].granted)
		t.waiting = slices.Delete(t.waiting, next, next+1)
	}
}
