package main

import (
	"log/slog"
	"net/http"
	"time"
)

// finish counts and logs a request. panicked is also true for a download that was cut off.
func (s *server) finish(x *exchange, panicked bool) {
	if x.yieldTurn(); panicked && x.Context().Err() != nil {
		x.status, x.code = codeClientGone.status, codeClientGone.name
	} else if panicked {
		x.status, x.code = codeInternal.status, codeInternal.name
	}
	elapsed := s.clock().Sub(x.began)
	x.stats.byStatus[x.status].Add(1)
	x.stats.latency.observe(int64(max(elapsed, 0)))
	if s.isLogged(x) {
		s.logRequest(x, elapsed)
	}
}

// isLogged thins out a flood of refusals, with which a stranger could fill the disk.
func (s *server) isLogged(x *exchange) bool {
	if x.status < s.logFromStatus {
		return false
	}
	if s.logFromStatus == 0 || x.status >= http.StatusInternalServerError ||
		s.refusalLines.take(struct{}{}, rate{maxRefusalLines, time.Second}, x.began).allowed {
		return true
	}
	s.metrics.unlogged.Add(1)
	return false
}

// logRequest names the route and never the URL, where a caller may have put a key.
func (s *server) logRequest(x *exchange, elapsed time.Duration) {
	line := slog.NewRecord(x.began, slog.LevelInfo, "request", 0)
	line.AddAttrs(
		slog.String("request_id", x.id), slog.String("route", x.stats.pattern), slog.Int("status", x.status),
		slog.String("client", x.client(s.trustedProxies).address.String()), slog.Int64("duration_us", elapsed.Microseconds()),
	)
	if x.user != "" {
		line.AddAttrs(slog.String("user_id", string(x.user)))
	}
	if x.code != "" {
		line.AddAttrs(slog.String("code", x.code))
	}
	_ = s.log.Handler().Handle(x.Context(), line) // There is nowhere to report a failing log.
}
