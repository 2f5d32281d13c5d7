package main

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
)

// inBubble serves a rig through the real http.Server on in-memory
// connections, where time passes only when everything is waiting.
func inBubble(t *testing.T, settings []string, test func(t *testing.T, r *rig, dial func() net.Conn)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := newEmbeddedRig(t, settings...)
		listener := &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
		server := newHTTPServer(r.server, r.connections, r.log)
		go func() { _ = server.Serve(connectionListener{listener}) }()
		defer server.Close()
		test(t, r, func() net.Conn {
			client, served := net.Pipe()
			listener.conns <- served
			synctest.Wait()
			return client
		})
	})
}

type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	close(l.closed)
	return nil
}

func (l *pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

// roundTrip sends a raw request and returns the reply's status.
func roundTrip(t *testing.T, conn net.Conn, request string) int {
	t.Helper()
	_, err := io.WriteString(conn, request)
	must(t, err)
	return readStatus(t, bufio.NewReader(conn))
}

func readStatus(t *testing.T, replies *bufio.Reader) int {
	t.Helper()
	response, err := http.ReadResponse(replies, nil)
	must(t, err)
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	must(t, err)
	return response.StatusCode
}
