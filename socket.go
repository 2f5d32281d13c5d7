package main

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A socket spares each request two costs of net/http: its eight changes of
// deadline, and the read with which it watches for the client hanging up.
type socket struct {
	net.Conn
	reading, writing lazyDeadline
	unwatched        atomic.Bool // the request in progress ends whether or not its client waits
}

type socketListener struct{ net.Listener }

func (l socketListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	lazy := &socket{Conn: conn, reading: lazyDeadline{set: conn.SetReadDeadline}, writing: lazyDeadline{set: conn.SetWriteDeadline}}
	return &connection{Conn: lazy}, nil
}

func (s *socket) Read(p []byte) (int, error) {
	// The watch asks for one byte, and takes an empty answer as no news.
	if len(p) == 1 && s.unwatched.Swap(false) {
		return 0, nil
	}
	return s.reading.during(s.Conn.Read, p)
}

func (s *socket) Write(p []byte) (int, error) { return s.writing.during(s.Conn.Write, p) }

func (s *socket) SetReadDeadline(t time.Time) error  { return s.reading.want(t) }
func (s *socket) SetWriteDeadline(t time.Time) error { return s.writing.want(t) }

func (s *socket) SetDeadline(t time.Time) error {
	return errors.Join(s.reading.want(t), s.writing.want(t))
}

// CloseWrite lets a refusal reach a client that is still sending its body.
func (s *socket) CloseWrite() error { return s.Conn.(*net.TCPConn).CloseWrite() }

// deadlineSlack is how far a deadline may be from the one that was asked for.
const deadlineSlack = 100 * time.Millisecond

// A lazyDeadline sets its timer only when a read or write needs it.
type lazyDeadline struct {
	set func(time.Time) error

	mu            sync.Mutex
	wanted, armed time.Time
	inUse         bool
}

func (d *lazyDeadline) want(t time.Time) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.wanted = t
	return d.arm()
}

func (d *lazyDeadline) during(transfer func([]byte) (int, error), p []byte) (n int, err error) {
	if err = d.use(true); err == nil {
		n, err = transfer(p)
	}
	return n, firstError(err, d.use(false))
}

func (d *lazyDeadline) use(inUse bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.inUse = inUse
	return d.arm()
}

func (d *lazyDeadline) arm() error {
	if !d.inUse || d.wanted.Sub(d.armed).Abs() < deadlineSlack {
		return nil
	}
	d.armed = d.wanted
	return d.set(d.wanted)
}
