package main

import (
	"errors"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A server is the HTTP API. Every request takes one path through it: request
// id, address limit, route, access rule, query and body, turn, handler, metrics and log.
type server struct {
	*config
	meter        *meter
	adminKeys    keyring
	machineKeys  keyring
	addresses    *limiter[addressKey] // nil without RATE_LIMIT
	gateRepeats  *repeatTable
	refusalLines *limiter[struct{}]
	metrics      *metrics
	log          *slog.Logger

	mux            *http.ServeMux
	chain          func(*call)
	calls          sync.Pool
	bufferedBodies atomic.Int64
	streams        chan struct{}
	shares         *shareTable
	reports        turnstile // for all but key holders
	files          turnstile
	batches        turnstile
	unreadReplies  [roleOperator + 1]memoryPool
	draining       atomic.Bool
}

func newServer(cfg *config, m *meter, log *slog.Logger) *server {
	s := &server{
		config: cfg, meter: m, log: log,
		adminKeys: newKeyring(cfg.adminSecrets), machineKeys: newKeyring(cfg.machineSecrets),
		gateRepeats:  newRepeatTable(maxGateRepeats),
		refusalLines: newLimiter[struct{}](1, m.clock()),
		metrics:      newMetrics(),
		mux:          http.NewServeMux(),
		streams:      make(chan struct{}, maxStreams),
		shares:       newShareTable(),
		reports:      make(turnstile, operatorTurns),
		files:        make(turnstile, fileTurns),
		batches:      make(turnstile, batchTurns),
	}
	for who := range s.unreadReplies {
		s.unreadReplies[who].capacity = maxUnreadReplies
	}
	s.calls.New = func() any { return &call{server: s} }
	for _, r := range apiRoutes() {
		s.register(r)
	}
	s.mux.HandleFunc("/", s.noRoute)
	s.chain = func(c *call) { s.mux.ServeHTTP(c, c.r) }
	if cfg.addressRate.calls > 0 {
		s.addresses = newLimiter[addressKey](cfg.maxClients, m.clock())
		s.chain = s.limitAddresses(s.chain)
	}
	return s
}

func (s *server) register(r route) {
	if r.access == nil {
		panic("route " + r.pattern + " has no access rule")
	}
	stats, parameters := s.metrics.addRoute(r.pattern), strings.Fields(r.query)
	serve := func(w http.ResponseWriter, _ *http.Request) {
		c := w.(*call)
		c.route = stats
		if err := s.serveRoute(c, &r, parameters); err != nil {
			s.sendProblem(c, err)
		}
	}
	s.mux.HandleFunc(r.pattern, serve)
	// The mux cannot tell the user id "/" from a trailing slash, which no wildcard matches.
	if before, after, found := strings.Cut(r.pattern, "{id}"); found {
		s.mux.HandleFunc(before+"%2F"+after, func(w http.ResponseWriter, routed *http.Request) {
			if routed.SetPathValue("id", "/"); strings.Contains(routed.URL.Path, "//") {
				serve(w, routed)
			} else {
				s.sendProblem(w.(*call), errNoRoute)
			}
		})
	}
}

var errConnectionShed = &fault{code: codeOverloaded, detail: "the connection was closed; nothing was stored, so try again"}

func (s *server) serveRoute(c *call, r *route, parameters []string) (err error) {
	if err := r.access(s, c); err != nil {
		return err
	}
	if c.isGate() && c.conn.wasAbandoned() {
		return errClientGone
	}
	c.conn.recognise(c.role)
	// Some proxies leave the client's query on a gate call, so it must mean nothing there.
	if !c.isGate() {
		if err := c.parseQuery(parameters); err != nil {
			return err
		}
	}
	if c.role == roleKeyHolder {
		return s.serveKeyHolder(c, r)
	}
	switch {
	case r.maxBody != noBody:
		budget := bodyBudget{shared: &s.bufferedBodies}
		defer budget.release()
		err = s.takeBody(c, r, &budget)
	case r.work == reportWork:
		c.endTurn, err = s.reports.takeTurn(c.r.Context())
	case r.work == fileWork:
		err = s.takeFileTurn(c)
	}
	if err != nil {
		return err
	}
	if c.role == roleOperator && !c.conn.move(connectionPinned) {
		return errConnectionShed
	}
	return r.handle(s, c)
}

// takeBody reads and parses the body. A batch waits for its turn in between, so a slow sender takes none.
func (s *server) takeBody(c *call, r *route, budget *bodyBudget) error {
	raw, err := readBody(c.r, c.buffer, r.maxBody, budget)
	if err != nil {
		return err
	}
	if c.bodyRead = true; cap(raw.bytes) <= pooledBytes {
		c.buffer = raw.bytes
	}
	if r.work == batchWork {
		c.endTurn = s.batches.takeBriefTurn(batchTurnTime)
	}
	text, err := raw.unpack(r.maxBody, budget)
	if err == nil {
		c.body, err = parseJSON(text)
	}
	return err
}

// takeFileTurn makes no copy of a file for a connection that has been closed meanwhile.
func (s *server) takeFileTurn(c *call) (err error) {
	if c.conn.mayWait() == nil {
		c.endTurn, err = s.files.takeTurn(c.r.Context())
	}
	if c.conn.mayWait() != nil {
		return errClientGone
	}
	return err
}

// serveKeyHolder runs a customer's read within that customer's share.
func (s *server) serveKeyHolder(c *call, r *route) error {
	share, err := s.shares.enter(c.user, r.work == reportWork)
	if err == nil {
		defer s.shares.leave(share, r.work == reportWork)
		if r.work == reportWork {
			c.endTurn, err = s.shares.takeTurn(c.r.Context(), share)
		}
	}
	if refusal, over := errors.AsType[overShare](err); over {
		c.setHeader("Retry-After", strconv.FormatInt(secondsUntil(refusal.wait), 10))
		c.setHeader("Connection", "close") // which also drops what was pipelined
	}
	if err != nil {
		return err
	}
	return r.handle(s, c)
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := s.calls.Get().(*call)
	c.begin(w, r, s.meter.clock())
	c.route = s.metrics.unrouted
	returned := false
	defer func() {
		if !returned && r.Context().Err() != nil {
			c.status, c.code = statusClientGone, string(codeClientGone) // it left a download
		} else if !returned {
			c.status, c.code = http.StatusInternalServerError, string(codeInternal)
		}
		s.finish(c)
	}()
	s.chain(c)
	returned = true
}

func (s *server) finish(c *call) {
	c.yieldTurn()
	elapsed := s.meter.clock().Sub(c.began)
	c.route.observe(c.status, elapsed)
	if s.isLogged(c) {
		s.logRequest(c, elapsed)
	}
	c.end()
	s.calls.Put(c)
}

// isLogged thins out a flood of refusals, with which a stranger could fill the disk.
func (s *server) isLogged(c *call) bool {
	if c.status < s.logFromStatus {
		return false
	}
	if s.logFromStatus == 0 || c.status >= http.StatusInternalServerError ||
		s.refusalLines.take(struct{}{}, rate{maxRefusalLines, time.Second}, c.began).allowed {
		return true
	}
	s.metrics.unlogged.Add(1)
	return false
}

// logRequest names the route and never the URL, where a caller may have put a key.
func (s *server) logRequest(c *call, elapsed time.Duration) {
	line := slog.NewRecord(c.began, slog.LevelInfo, "request", 0)
	client, _ := s.client(c)
	line.AddAttrs(
		slog.String("request_id", c.id), slog.String("route", c.route.pattern), slog.Int("status", c.status),
		slog.String("client", client.String()), slog.Int64("duration_us", elapsed.Microseconds()),
	)
	if c.user != "" {
		line.AddAttrs(slog.String("user_id", string(c.user)))
	}
	if c.code != "" {
		line.AddAttrs(slog.String("code", c.code))
	}
	_ = s.log.Handler().Handle(c.r.Context(), line) // there is nowhere to report a failing log
}

var errNoRoute = notFound("there is no such route; GET /openapi.json lists them, and /ui is the usage page")

// noRoute tells a wrong method from a wrong path, which the mux stops doing once "/" is taken.
func (s *server) noRoute(w http.ResponseWriter, r *http.Request) {
	c := w.(*call)
	var allowed []string
	for _, method := range []string{"GET", "HEAD", "POST", "PUT", "DELETE"} {
		if _, pattern := s.mux.Handler(&http.Request{Method: method, URL: r.URL}); pattern != "/" {
			allowed = append(allowed, method)
		}
	}
	if allowed == nil {
		s.sendProblem(c, errNoRoute)
		return
	}
	methods := strings.Join(allowed, ", ")
	c.setHeader("Allow", methods)
	s.sendProblem(c, &fault{code: codeWrongMethod, detail: "this path takes " + methods})
}

// limitAddresses refuses a client that is over RATE_LIMIT before anything else
// is done for it. A proxy's gate calls are counted by the gate instead.
func (s *server) limitAddresses(next func(*call)) func(*call) {
	return func(c *call) {
		if c.isGate() && (c.r.Method == http.MethodGet || c.r.Method == http.MethodHead) && machineOnly(s, c) == nil {
			next(c)
		} else if window := s.takeAddress(c); s.passAddress(c, window) {
			next(c)
		}
	}
}

// takeAddress counts a request against its client.
func (s *server) takeAddress(c *call) allowance {
	if s.addresses == nil {
		return allowance{}
	}
	client, certain := s.client(c)
	if certain && s.exemptClients.contains(client) {
		return allowance{}
	}
	return s.addresses.take(newAddressKey(client, s.ipv6Bits), s.addressRate, c.began)
}

// passAddress sets the address limit's headers, and sends its refusal if there is one.
func (s *server) passAddress(c *call, window allowance) bool {
	if window == (allowance{}) {
		return true
	}
	resetsIn := strconv.FormatInt(secondsUntil(window.resetsIn), 10)
	c.setHeader("X-RateLimit-Limit", strconv.FormatInt(s.addressRate.calls, 10))
	c.setHeader("X-RateLimit-Remaining", strconv.FormatInt(s.addressRate.calls-window.used, 10))
	c.setHeader("X-RateLimit-Reset", resetsIn)
	if window.allowed {
		return true
	}
	s.metrics.rateLimited.Add(1)
	c.setHeader("Retry-After", resetsIn)
	if !c.deny(http.StatusTooManyRequests, "address_limit") {
		c.send(http.StatusTooManyRequests, "text/plain; charset=utf-8", addressRefusal)
	}
	return false
}

var addressRefusal = []byte("429 Too Many Requests")
