package main

import (
	"errors"
	"fmt"
	"net/http"
	"time"
)

// internalHandler serves INTERNAL_ADDR. It has no keys and no limits.
func (a *app) internalHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", a.serveMetrics)
	mux.HandleFunc("GET /healthz", a.serveHealth)
	mux.HandleFunc("GET /readyz", a.serveHealth)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		skipBody(w, r)
		w.Header().Set("X-Request-Id", requestID(r.Header.Get("X-Request-Id"), time.Now()))
		mux.ServeHTTP(w, r)
	})
}

// serveHealth fails /healthz when meterd needs a restart, and /readyz whenever it cannot take usage.
func (a *app) serveHealth(w http.ResponseWriter, r *http.Request) {
	err := a.storage.failed()
	if r.URL.Path == "/readyz" {
		if err = errors.New("shutting down"); !a.stopping.Load() {
			err = a.storage.ready(r.Context())
		}
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(w, "ok")
}

func (a *app) serveMetrics(w http.ResponseWriter, _ *http.Request) {
	var e exposition
	a.server.metrics.expose(&e)

	var clients, evictions int64
	if addresses := a.server.addresses; addresses != nil {
		clients, evictions = addresses.size(), addresses.evictions.Load()
	}
	e.single("limiter_clients", "gauge", "Client addresses that the limiter tracks.", clients)
	e.single("limiter_evictions_total", "counter", "Live address windows dropped because the table was full.", evictions)
	e.single("connections", "gauge", "Open API connections.", a.connections.size())
	e.single("connections_shed_total", "counter", "Connections closed because MAX_CONNECTIONS or a memory budget was reached.", a.connections.shed.Load())

	a.storage.expose(&e)

	e.single("alerts_delivered_total", "counter", "Alerts that the receiver accepted.", a.webhooks.delivered.Load())
	e.single("alert_failures_total", "counter", "Failed attempts to deliver an alert.", a.webhooks.failures.Load())
	e.single("alerts_abandoned_total", "counter", "Alerts given up after 72 hours.", a.webhooks.abandoned.Load())
	e.single("log_lines_dropped_total", "counter", "Log lines dropped in a flood of refusals, or because the log was too slow.",
		a.logWriter.dropped.Load()+a.server.metrics.unlogged.Load())

	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	_, _ = e.WriteTo(w)
}
