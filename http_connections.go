package main

import (
	"bytes"
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// A connection tracks whether its client is owed a reply, and so whether it may be closed.
// The methods that handlers use accept nil, for a request that no http.Server read.
type connection struct {
	net.Conn
	table *connectionTable
	place *list.Element
	state atomic.Int32

	trusted atomic.Bool // it has carried a call by the machine, the admin or a trusted caller
	served  atomic.Bool // it has done so since it was last considered for closing

	// These count the bytes of the request in progress, and of the latest read.
	requestBytes, lastRead atomic.Int64
}

const (
	connectionIdle   int32 = iota // No reply is owed, so it may be closed.
	connectionOwed                // A stop waits for the call, but it has stored nothing and may be shed.
	connectionPinned              // The call may have stored something, so its reply must be sent.
	connectionCut                 // It is being closed.
)

// move changes the state, unless the connection has been cut.
func (c *connection) move(to int32) bool {
	if c == nil {
		return true
	}
	from := c.state.Load()
	return from != connectionCut && c.state.CompareAndSwap(from, to)
}

// markCut marks the connection as cut, unless its state is past most. If it did, the caller must close it.
func (c *connection) markCut(most int32) bool {
	from := c.state.Load()
	return from <= most && c.state.CompareAndSwap(from, connectionCut)
}

func (c *connection) cut(most int32) bool {
	if !c.markCut(most) {
		return false
	}
	go c.Close() // Close waits for the connection's own goroutine, which hears of any error.
	return true
}

// recognise notes that a call has shown a good credential: its reply is now owed, and its bytes stop counting.
func (c *connection) recognise(who role) {
	if c == nil || who == roleStranger {
		return
	}
	c.move(connectionOwed)
	if who == roleOperator {
		c.served.Store(true)
		c.trusted.Store(true)
	}
	if sent := c.requestBytes.Load(); sent != 0 && (who == roleOperator || sent <= ordinaryRequestBytes) {
		c.requestBytes.Store(0)
		c.table.requests.release(c)
	}
}

// wasAbandoned reports whether a proxy hung up before its first call was read. That happens to calls
// that time out in systemd's socket while meterd is down, and they must not be charged when it is back.
func (c *connection) wasAbandoned() (hungUp bool) {
	if c == nil || c.trusted.Load() {
		return false
	}
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		raw, _ := tcp.SyscallConn() // It fails only for a nil connection.
		_ = raw.Control(func(fd uintptr) {
			n, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
			hungUp = n <= 0 && !errors.Is(err, syscall.EAGAIN)
		})
	}
	return hungUp
}

// Read counts what an untrusted client sends, since net/http parses headers into many times their size.
func (c *connection) Read(p []byte) (int, error) {
	// A read of one byte is net/http watching for a hang-up, while the handler runs.
	if c.trusted.Load() || len(p) == 1 {
		return c.Conn.Read(p)
	}
	if err := c.beforeBlocking(); err != nil {
		return 0, err
	}
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.lastRead.Store(int64(n))
		c.requestBytes.Add(int64(n))
	}
	// Hundreds of header lines are slow to parse, so they are counted now and other connections go first.
	if head, _, _ := bytes.Cut(p[:n], []byte("\r\n\r\n")); bytes.Count(head, []byte("\n")) > 200 {
		c.table.requests.hold(c, c.requestBytes.Load())
		runtime.Gosched()
		if cut := c.beforeBlocking(); cut != nil {
			return 0, cut
		}
	}
	return n, err
}

// Write gives each piece its own time, so a download may take as long as its client keeps reading.
func (c *connection) Write(p []byte) (int, error) {
	if err := firstError(c.beforeBlocking(), c.SetWriteDeadline(time.Now().Add(writeTimeout))); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

// beforeBlocking counts the unfinished request in the memory pool. One that arrives whole is thus never closed to make room.
func (c *connection) beforeBlocking() error {
	c.table.requests.hold(c, c.requestBytes.Load())
	if c.state.Load() == connectionCut {
		return &net.OpError{Op: "read", Net: "tcp", Err: net.ErrClosed}
	}
	return nil
}

// CloseWrite lets a refusal reach a client that is still sending its body.
func (c *connection) CloseWrite() error {
	if tcp, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return tcp.CloseWrite()
	}
	return nil
}

// A connectionListener hands out connections, which an http.Server from newHTTPServer needs.
type connectionListener struct{ net.Listener }

func (l connectionListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &connection{Conn: conn}, nil
}

func connectionUnder(conn net.Conn) *connection {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return conn.(*connection)
}

type connectionKey struct{}

func connectionOf(r *http.Request) *connection {
	c, _ := r.Context().Value(connectionKey{}).(*connection)
	return c
}

// A connectionTable caps open connections. When it is full, a newcomer takes
// the place of an old connection that is doing nothing, so idle and slow
// clients cannot lock the others out.
type connectionTable struct {
	capacity int
	requests memoryPool // the unfinished requests of connections that are not trusted
	shed     atomic.Int64
	handlers atomic.Int64 // how many are running
	stopping atomic.Bool

	mu    sync.Mutex
	byAge list.List // of *connection
}

func newConnectionTable(capacity int) *connectionTable {
	return &connectionTable{capacity: capacity, requests: memoryPool{capacity: maxStrangerBytes}}
}

// add is an http.Server's ConnContext.
func (t *connectionTable) add(ctx context.Context, conn net.Conn) context.Context {
	added := connectionUnder(conn)
	added.table = t
	if _, secure := conn.(*tls.Conn); secure {
		added.requestBytes.Store(-handshakeBytes)
	}
	if victim := t.insert(added); victim != nil {
		t.shed.Add(1)
		_ = victim.Close() // its own goroutine hears of any error
	}
	return context.WithValue(ctx, connectionKey{}, added)
}

func (t *connectionTable) insert(added *connection) (victim *connection) {
	t.mu.Lock()
	defer t.mu.Unlock()
	added.place = t.byAge.PushBack(added)
	if t.byAge.Len() > t.capacity {
		victim = t.chooseVictim(added)
		t.byAge.Remove(victim.place)
	}
	return victim
}

// chooseVictim looks at a few of the oldest connections, and prefers one that
// has not been served since the last look.
func (t *connectionTable) chooseVictim(newcomer *connection) *connection {
	secondBest := newcomer
	for range min(64, t.capacity) {
		oldest := t.byAge.Front()
		t.byAge.MoveToBack(oldest)
		candidate := oldest.Value.(*connection)
		if candidate.state.Load() == connectionCut || !candidate.served.Swap(false) && candidate.markCut(connectionOwed) {
			return candidate
		} else if candidate.state.Load() != connectionPinned {
			secondBest = candidate
		}
	}
	if secondBest.markCut(connectionOwed) {
		return secondBest
	}
	return newcomer
}

// stateChanged is an http.Server's ConnState.
func (t *connectionTable) stateChanged(conn net.Conn, state http.ConnState) {
	c := connectionUnder(conn)
	if state == http.StateClosed {
		t.requests.release(c)
		t.mu.Lock()
		defer t.mu.Unlock()
		t.byAge.Remove(c.place) // does nothing if it was shed
	} else if state == http.StateIdle && c.move(connectionIdle) && !c.trusted.Load() {
		// The latest read may have brought the start of the next request.
		c.requestBytes.Store(c.lastRead.Load())
		t.requests.release(c)
		runtime.Gosched() // Pipelined requests would otherwise keep the processor for a whole time slice.
	}
}

// watch wraps an http.Server's handler, so that a stop can tell when none is running.
func (t *connectionTable) watch(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.handlers.Add(1)
		defer t.handlers.Add(-1)
		if connectionOf(r).state.Load() == connectionCut {
			panic(http.ErrAbortHandler)
		}
		if t.stopping.Load() {
			w.Header().Set("Connection", "close")
		}
		next.ServeHTTP(w, r)
	})
}

func (t *connectionTable) size() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return int64(t.byAge.Len())
}

func (t *connectionTable) all() (open []*connection) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for place := t.byAge.Front(); place != nil; place = place.Next() {
		open = append(open, place.Value.(*connection))
	}
	return open
}
