package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A running is a whole app in a bubble, from its first connection to its stop.
type running struct {
	*rig
	api, internal *memoryListener
	signal        func()
	ended         chan error
}

type memoryListener struct {
	pipeListener
	once sync.Once
}

func newMemoryListener() *memoryListener {
	return &memoryListener{pipeListener: pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}}
}

func (l *memoryListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

// open connects, and sends as much of text as the server takes.
func (l *memoryListener) open(text string) net.Conn {
	client, served := net.Pipe()
	l.conns <- served
	if text != "" {
		go func() { _, _ = io.WriteString(client, text) }()
	}
	synctest.Wait()
	return client
}

func whileRunning(t *testing.T, secure bool, test func(*testing.T, *running)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		r := &running{rig: newRig(t), api: newMemoryListener(), internal: newMemoryListener(), signal: cancel, ended: make(chan error)}
		var api net.Listener = connectionListener{r.api}
		if secure {
			api = tls.NewListener(api, new(tls.Config))
		}
		go func(a *app) { r.ended <- a.serve(ctx, api, connectionListener{r.internal}) }(r.app)
		test(t, r)
	})
}

// stop returns how long the rest of the stop took, and opens the store again.
func (r *running) stop() time.Duration {
	r.t.Helper()
	began := time.Now()
	r.signal()
	must(r.t, <-r.ended)
	took := time.Since(began)
	time.Sleep(time.Second) // net/http lingers on a closed connection.
	r.app = nil
	r.open()
	return took
}

func rawRequest(line string, headers ...string) string {
	text := line + " HTTP/1.1\r\nHost: x\r\n"
	for _, header := range headers {
		text += header + "\r\n"
	}
	return text + "\r\n"
}

func rawPost(path, body string) string {
	return rawRequest("POST "+path, "X-Machine-Key: "+testMachineKey, fmt.Sprint("Content-Length: ", len(body))) + body
}

func TestStopAnswersRequestsThatWereOnTheirWay(t *testing.T) {
	whileRunning(t, false, func(t *testing.T, r *running) {
		request := rawPost("/usage", usageBody("7", "a"))
		fresh, used, slow := r.api.open(""), r.api.open(""), r.api.open(request[:len(request)-5])
		equal(t, "status before the stop", roundTrip(t, used, request), http.StatusCreated)
		r.signal()
		time.Sleep(200 * time.Millisecond)
		for _, conn := range []net.Conn{fresh, used} {
			_, err := io.WriteString(conn, request)
			must(t, err)
			response, err := http.ReadResponse(bufio.NewReader(conn), nil)
			must(t, firstError(err, response.Body.Close()))
			equal(t, "it is recorded and told to reconnect", response.StatusCode == http.StatusCreated && response.Close, true)
		}
		time.Sleep(15 * time.Second)
		equal(t, "readiness", roundTrip(t, r.internal.open(""), rawRequest("GET /readyz")), http.StatusServiceUnavailable)
		equal(t, "the slow call's status", roundTrip(t, slow, request[len(request)-5:]), http.StatusCreated)
		r.stop()
		equal(t, "events", r.verified(), 4)
	})
}

func TestCallTooLateForItsReplyIsNotCharged(t *testing.T) {
	whileRunning(t, false, func(t *testing.T, r *running) {
		request := rawPost("/usage", usageBody("7", "a"))
		conn := r.api.open(request[:len(request)-1])
		r.signal()
		time.Sleep(drainTimeout - time.Millisecond)
		_, err := io.WriteString(conn, "}")
		equal(t, "the connection is closed", err != nil, true)
		r.stop()
		equal(t, "events", r.verified(), 0)
	})
}

func TestRefusalDoesNotWaitForTheBody(t *testing.T) {
	whileRunning(t, false, func(t *testing.T, r *running) {
		for _, announced := range []string{"Content-Length: 100", "Content-Length: 100000", "Transfer-Encoding: chunked"} {
			for request, status := range map[string]int{
				rawRequest("POST /usage", announced): 401, rawRequest("POST /nothing", announced): 404, rawRequest("GET //me", announced): 307,
				rawRequest("POST /usage?x=1", announced, "X-Machine-Key: "+testMachineKey): 422,
			} {
				began := time.Now()
				equal(t, "status", roundTrip(t, r.api.open(""), request), status)
				equal(t, "it came at once", time.Since(began) < 100*time.Millisecond, true)
			}
		}
		conn := r.api.open("")
		for range 2 {
			equal(t, "status on one connection", roundTrip(t, conn, rawRequest("POST /usage", "Content-Length: 2")+"{}"), 401)
		}
		r.stop()
	})
}
