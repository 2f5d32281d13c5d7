package main

import (
	"log/slog"
	"net"
	"net/http"
	"time"
)

const (
	drainTimeout = 20 * time.Second

	// stopGrace is how long a stop keeps a connection that is owed nothing. Its
	// request may be on the way, and a proxy does not retry on a fresh connection.
	stopGrace = 300 * time.Millisecond

	// lastCall is the final part of a stop. Calls that have stored nothing by then are cut, as their replies might come too late.
	lastCall = 500 * time.Millisecond
)

const (
	headerTimeout = 10 * time.Second
	bodyTimeout   = 30 * time.Second
	writeTimeout  = 60 * time.Second
	idleTimeout   = 120 * time.Second // above the keep-alive time of common proxies
)

func newHTTPServer(handler http.Handler, connections *connectionTable, log *slog.Logger) *http.Server {
	// With HTTP/1 alone, the cap on connections is also the cap on requests in progress.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	return &http.Server{
		Handler:           connections.watch(handler),
		Protocols:         &protocols,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       bodyTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ConnContext:       connections.add,
		ConnState:         connections.stateChanged,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),

		DisableGeneralOptionsHandler: true,
	}
}

// A service is a running http.Server on one listener, which can be stopped without losing a reply.
type service struct {
	listener    net.Listener
	connections *connectionTable
	ended       chan struct{} // closed when it accepts no more
	err         error         // why it ended
}

func startService(handler http.Handler, connections *connectionTable, listener net.Listener, log *slog.Logger) *service {
	s := &service{listener: listener, connections: connections, ended: make(chan struct{})}
	go func() {
		defer close(s.ended)
		s.err = newHTTPServer(handler, connections, log).Serve(listener)
	}()
	return s
}

// stop answers the calls that are owed an answer, and reports whether all finished in time.
// http.Server.Shutdown would wait for strangers, and drop requests that it reads after it began.
func (s *service) stop(grace, patience time.Duration) bool {
	s.connections.stopping.Store(true)
	_ = s.listener.Close() // Serve reports it
	<-s.ended
	began := time.Now()
	lastOwed := map[*connection]time.Time{}
	for _, c := range s.connections.all() {
		lastOwed[c] = began
	}
	for ; time.Since(began) < patience; time.Sleep(5 * time.Millisecond) {
		now, open := time.Now(), 0
		for _, c := range s.connections.all() {
			switch state := c.state.Load(); {
			case state == connectionCut:
				continue
			case now.Sub(began) >= patience-lastCall:
				c.cut(connectionOwed)
			case state != connectionIdle:
				lastOwed[c] = now
			case now.Sub(lastOwed[c]) >= grace:
				c.cut(connectionIdle)
			}
			open++
		}
		if open == 0 && s.connections.handlers.Load() == 0 {
			return true
		}
	}
	return false
}
