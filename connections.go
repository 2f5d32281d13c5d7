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

	mu     sync.Mutex
	byAge  list.List // of *connection
	places map[net.Conn]*list.Element
}

type connection struct {
	net.Conn
	busy   atomic.Bool // in a handler, past the access rule and the body
	served atomic.Bool // since it was last considered for closing
}

// watchClient says whether the request in progress should stop if its client hangs up.
func (c *connection) watchClient(watch bool) {
	if plain, ok := c.Conn.(*socket); ok {
		plain.unwatched.Store(!watch)
	}
}

func (c *connection) begin() { c.busy.Store(true) }

func (c *connection) end() {
	c.busy.Store(false)
	c.served.Store(true)
}

type connectionKey struct{}

func connectionOf(r *http.Request) *connection {
	conn, _ := r.Context().Value(connectionKey{}).(*connection)
	return conn
}

func newConnectionTable(capacity int) *connectionTable {
	return &connectionTable{capacity: capacity, places: map[net.Conn]*list.Element{}}
}

// add is an http.Server's ConnContext.
func (t *connectionTable) add(ctx context.Context, conn net.Conn) context.Context {
	t.mu.Lock()
	defer t.mu.Unlock()
	added := &connection{Conn: conn}
	t.places[conn] = t.byAge.PushBack(added)
	if len(t.places) > t.capacity {
		victim := t.chooseVictim(added)
		t.forget(victim.Conn)
		t.shed.Add(1)
		go victim.Close() // TLS may block on its goodbye
	}
	return context.WithValue(ctx, connectionKey{}, added)
}

// chooseVictim looks at a few of the oldest connections, and prefers one that
// has not been served since the last look.
func (t *connectionTable) chooseVictim(newcomer *connection) *connection {
	victim := newcomer
	for range min(64, t.capacity) {
		oldest := t.byAge.Front()
		t.byAge.MoveToBack(oldest)
		if conn := oldest.Value.(*connection); !conn.busy.Load() {
			if victim = conn; !conn.served.Swap(false) {
				break
			}
		}
	}
	return victim
}

// stateChanged is an http.Server's ConnState.
func (t *connectionTable) stateChanged(conn net.Conn, state http.ConnState) {
	if state == http.StateClosed {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.forget(conn)
	}
}

func (t *connectionTable) forget(conn net.Conn) {
	if place := t.places[conn]; place != nil {
		t.byAge.Remove(place)
		delete(t.places, conn)
	}
}

func (t *connectionTable) size() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return int64(len(t.places))
}
