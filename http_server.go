package main

import (
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

// A server is the HTTP API. Every request takes one path through it: request
// id, address limit, route, access rule, query and body, turn, handler, metrics and log.
type server struct {
	serverOptions
	meter   *meter
	clock   func() time.Time
	log     *slog.Logger
	metrics *metrics
	mux     *http.ServeMux

	adminKeys, machineKeys keyring
	addresses              *limiter[addressKey] // nil without RATE_LIMIT
	gateRepeats            *repeatTable
	refusalLines           *limiter[struct{}]

	// These bound what large and slow calls can take.
	bufferedBodies   atomic.Int64
	unreadReplies    [roleOperator + 1]memoryPool
	streams          chan struct{}
	shares           *shareTable // for the reports of key holders
	reports, batches turnstile
}

// serverOptions are the settings that the HTTP layer needs. docs/configuration.md explains each.
type serverOptions struct {
	adminSecrets, machineSecrets   []string
	trustedCallers, trustedProxies addressList

	addressRate   rate
	maxClients    int
	ipv6Bits      int
	exemptClients addressList

	gateUserHeader, gateRequestIDHeader string
	logFromStatus                       int
}

func newServer(options serverOptions, m *meter, clock func() time.Time, log *slog.Logger) *server {
	s := &server{
		serverOptions: options, meter: m, clock: clock, log: log, metrics: newMetrics(), mux: http.NewServeMux(),
		adminKeys: newKeyring(options.adminSecrets), machineKeys: newKeyring(options.machineSecrets),
		gateRepeats: newRepeatTable(maxGateRepeats), refusalLines: newLimiter[struct{}](1, clock()),
		streams: make(chan struct{}, maxStreams), shares: newShareTable(),
		reports: make(turnstile, operatorTurns), batches: make(turnstile, batchTurns),
	}
	for who := range s.unreadReplies {
		s.unreadReplies[who].capacity = maxUnreadReplies
	}
	if options.addressRate.calls > 0 {
		s.addresses = newLimiter[addressKey](options.maxClients, clock())
	}
	for _, r := range s.routes() {
		s.register(r)
	}
	s.mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { w.(*exchange).sendError(s.noRoute(w.(*exchange))) })
	return s
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x := &exchange{ResponseWriter: w, server: s, stats: s.metrics.unrouted, status: http.StatusOK}
	x.Request, x.conn, x.began = r, connectionOf(r), s.clock()
	offered := r.Header.Get("X-Request-Id")
	if x.isGate() {
		offered = "" // It comes from the API's client, who must not choose what is logged.
	}
	x.id = requestID(offered, x.began)
	w.Header()["X-Request-Id"] = []string{x.id}

	panicked := true
	defer func() { s.finish(x, panicked) }()
	if err := s.limitAddress(x); err != nil {
		x.sendError(err)
	} else {
		s.mux.ServeHTTP(x, r)
	}
	panicked = false
}

func (s *server) register(r route) {
	if r.access == nil {
		panic("route " + r.pattern + " has no access rule")
	}
	stats, parameters := s.metrics.addRoute(r.pattern), strings.Fields(r.query)
	serve := func(w http.ResponseWriter, _ *http.Request) {
		x := w.(*exchange)
		x.stats = stats
		if err := s.serveRoute(x, &r, parameters); err != nil {
			x.sendError(err)
		}
	}
	s.mux.HandleFunc(r.pattern, serve)
	// The mux cannot tell the user id "/" from a trailing slash, which no wildcard matches.
	if before, after, found := strings.Cut(r.pattern, "{id}"); found {
		s.mux.HandleFunc(before+"%2F"+after, func(w http.ResponseWriter, routed *http.Request) {
			if routed.SetPathValue("id", "/"); strings.Contains(routed.URL.Path, "//") {
				serve(w, routed)
			} else {
				w.(*exchange).sendError(errNoRoute)
			}
		})
	}
}

var errConnectionShed = &fault{code: codeOverloaded, detail: "the connection was closed; nothing was stored, so try again"}

func (s *server) serveRoute(x *exchange, r *route, parameters []string) (err error) {
	if err := r.access(s, &x.request); err != nil {
		return err
	}
	if x.isGate() && x.conn.wasAbandoned() {
		return errClientGone
	}
	x.conn.recognise(x.role)
	if r.query != ignoredQuery {
		if err := x.parseQuery(parameters); err != nil {
			return err
		}
	}
	switch {
	case x.role == roleKeyHolder:
		return s.serveKeyHolder(x, r)
	case r.maxBody != noBody:
		budget := bodyBudget{shared: &s.bufferedBodies}
		defer budget.release()
		err = s.takeBody(x, r, &budget)
	case r.turn == reportTurn:
		x.endTurn, err = s.reports.takeTurn(x.Context())
	}
	if err != nil {
		return err
	}
	if x.role == roleOperator && !x.conn.move(connectionPinned) {
		return errConnectionShed
	}
	return r.serve(x)
}

// takeBody reads and parses the body. A batch waits for its turn in between, so a slow sender takes none.
func (s *server) takeBody(x *exchange, r *route, budget *bodyBudget) error {
	sent, packed, err := readBody(x.Request, r.maxBody, budget)
	if err != nil {
		return err
	}
	if x.bodyRead = true; r.turn == batchTurn {
		x.endTurn = s.batches.takeBriefTurn(batchTurnTime)
	}
	text, err := unpackBody(sent, packed, r.maxBody, budget)
	if err == nil {
		x.body, err = parseJSON(text)
	}
	return err
}

// serveKeyHolder runs a customer's read within that customer's share.
func (s *server) serveKeyHolder(x *exchange, r *route) error {
	isReport := r.turn == reportTurn
	share, err := s.shares.enter(x.user, isReport)
	if err != nil {
		return err
	}
	defer s.shares.leave(share, isReport)
	if isReport {
		if x.endTurn, err = s.shares.takeTurn(x.Context(), share); err != nil {
			return err
		}
	}
	return r.serve(x)
}

var errNoRoute = notFound("there is no such route; GET /openapi.json lists them, and /ui is the usage page")

// noRoute tells a wrong method from a wrong path, which the mux stops doing once "/" is taken.
func (s *server) noRoute(x *exchange) error {
	var allowed []string
	for _, method := range []string{"GET", "HEAD", "POST", "PUT", "DELETE"} {
		if _, pattern := s.mux.Handler(&http.Request{Method: method, URL: x.URL}); pattern != "/" {
			allowed = append(allowed, method)
		}
	}
	if allowed == nil {
		return errNoRoute
	}
	methods := strings.Join(allowed, ", ")
	x.Header().Set("Allow", methods)
	return &fault{code: codeWrongMethod, detail: "this path takes " + methods}
}
