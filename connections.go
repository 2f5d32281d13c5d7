package main

import (
	"container/list"
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
)

// A connectionTable caps open connections. When it is full, a newcomer takes
// the place of an old connection that is doing nothing, so idle and slow
// clients cannot lock the others out.
type connectionTable struct {
	capacity int
	shed     atomic.Int64

	mu    sync.Mutex
	byAge list.List // of *socket
}

// A seat is a connection's place in the table.
type seat struct {
	place  *list.Element
	state  atomic.Int32
	served atomic.Bool // since it was last considered for closing
}

const (
	seatIdle int32 = iota
	seatBusy       // from a known caller's whole request until its reply is sent
	seatLost
)

// occupy keeps the connection open for its reply. It fails if the seat is already lost.
func (s *seat) occupy() bool {
	s.served.Store(true)
	return s.state.CompareAndSwap(seatIdle, seatBusy)
}

func (s *seat) takeAway() bool { return s.state.CompareAndSwap(seatIdle, seatLost) }

func newConnectionTable(capacity int) *connectionTable { return &connectionTable{capacity: capacity} }

// add is an http.Server's ConnContext.
func (t *connectionTable) add(ctx context.Context, conn net.Conn) context.Context {
	t.mu.Lock()
	defer t.mu.Unlock()
	added := socketUnder(conn)
	added.place = t.byAge.PushBack(added)
	if t.byAge.Len() > t.capacity {
		victim := t.chooseVictim(added)
		t.byAge.Remove(victim.place)
		t.shed.Add(1)
		_ = victim.Close() // its own goroutine hears of any error
	}
	return context.WithValue(ctx, socketKey{}, added)
}

// chooseVictim looks at a few of the oldest connections, and prefers one that
// has not been served since the last look.
func (t *connectionTable) chooseVictim(newcomer *socket) *socket {
	secondBest := newcomer
	for range min(64, t.capacity) {
		oldest := t.byAge.Front()
		t.byAge.MoveToBack(oldest)
		candidate := oldest.Value.(*socket)
		if !candidate.served.Swap(false) && candidate.takeAway() {
			return candidate
		} else if candidate.state.Load() == seatIdle {
			secondBest = candidate
		}
	}
	if secondBest.takeAway() {
		return secondBest
	}
	return newcomer
}

// stateChanged is an http.Server's ConnState.
func (t *connectionTable) stateChanged(conn net.Conn, state http.ConnState) {
	if s := socketUnder(conn); state == http.StateIdle {
		s.state.CompareAndSwap(seatBusy, seatIdle)
	} else if state == http.StateClosed {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.byAge.Remove(s.place) // does nothing if it was shed
	}
}

func (t *connectionTable) size() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return int64(t.byAge.Len())
}
