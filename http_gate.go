package main

import (
	"context"
	"encoding/hex"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/oklog/ulid/v2"
)

const (
	gatePath      = "/gate"
	nginxGatePath = "/gate/nginx"
)

var (
	errUntrustedProxy = &fault{
		code:   codeUntrustedProxy,
		detail: "RATE_LIMIT is on, so this proxy's address must be in TRUSTED_PROXIES, or all its clients would share one limit",
	}
	errNoForwardedRequest = &fault{
		code:   codeProxyMisconfig,
		detail: "the proxy must set X-Forwarded-Method and X-Forwarded-Uri, once each",
	}
	errBadUserHeader = &fault{code: codeBadUserHeader, detail: "the proxy must set the header in GATE_USER_HEADER to one valid user id"}
)

func (r *request) isGate() bool { return r.URL.Path == gatePath || r.URL.Path == nginxGatePath }

// nginxStatus says which refusals nginx must get with no body, and with which status. It turns a 429 into
// a 500, and closes its connection on any body. A proxy's own mistakes keep theirs, for the operator.
func nginxStatus(p *problem) (status int, bare bool) {
	if status = p.Status; status == http.StatusTooManyRequests {
		status = http.StatusForbidden
	}
	return status, p.Code != codeBadMachineKey.name && (status == http.StatusUnauthorized || status == http.StatusForbidden)
}

// A gateRequest is a proxy's question about one request of an API's client.
type gateRequest struct {
	client  client
	user    userID
	apiKey  ulid.ULID
	target  *target
	proxyID string // the proxy's id of the request, by which a repeated question is known
	invalid error  // a bad key or path, which still counts against the client's address
}

func (s *server) parseGate(r *request) (in gateRequest, err error) {
	methods, uris := r.Header["X-Forwarded-Method"], r.Header["X-Forwarded-Uri"]
	if len(methods) != 1 || len(uris) != 1 || methods[0] == "" || uris[0] == "" {
		return in, errNoForwardedRequest
	}
	if s.addresses != nil {
		if !s.trustedProxies.contains(r.peer()) {
			return in, errUntrustedProxy
		}
		in.client = r.client(s.trustedProxies)
	}
	if ids := r.Header[s.gateRequestIDHeader]; len(ids) == 1 {
		in.proxyID = ids[0]
	}
	in.target, err = parseTarget(methods[0], uris[0], methodOverrides(r.Header))
	in.invalid = firstError(s.gateUser(r), err)
	in.user, in.apiKey = r.user, r.key
	return in, nil
}

// PHP and others read any punctuation in a header's name as a hyphen.
var overrideHeader = regexp.MustCompile(`(?i)^x.(http.method(.override)?|method.override)$`)

func methodOverrides(header http.Header) (methods []string) {
	for name, lines := range header {
		if len(name) > 2 && strings.IndexByte("HhMm", name[2]) >= 0 && name != "X-Machine-Key" && overrideHeader.MatchString(name) {
			methods = append(methods, lines...)
		}
	}
	return methods
}

func (s *server) gateUser(r *request) (err error) {
	if s.gateUserHeader == "" {
		return keyHolder(s, r)
	}
	if lines := r.Header[s.gateUserHeader]; len(lines) == 1 {
		if r.user, err = parseUserID(lines[0]); err == nil {
			return nil
		}
	}
	return errBadUserHeader
}

// A gateReply carries its own error, since that too goes out with the address limit's headers.
type gateReply struct {
	address allowance
	*outcome
	err error
}

// gate decides one request, and charges it if it passes. A proxy that asks twice gets the first answer again.
func (s *server) gate(ctx context.Context, in gateRequest) (gateReply, error) {
	if in.invalid != nil || in.proxyID == "" {
		return s.decideGate(ctx, in, ""), nil
	}
	question := hashKey(in.proxyID + "\n" + string(in.user) + "\n" + string(in.target.name) + "\n" + in.target.rawPath)
	first := s.gateRepeats.find(question, s.clock())
	first.mu.Lock()
	defer first.mu.Unlock()
	reply := first.reply
	if !first.decided {
		var key idempotencyKey
		if s.meter.isShared {
			// The proxy may ask another instance. No caller's key holds a control character.
			key = idempotencyKey("\x01" + hex.EncodeToString(question[:16]))
		}
		reply = s.decideGate(ctx, in, key)
		first.reply, first.decided = reply, reply.err == nil
	} else if reply.outcome != nil {
		reply.outcome = new(*reply.outcome)
		reply.duplicate = true
	}
	return reply, nil
}

func (s *server) decideGate(ctx context.Context, in gateRequest, key idempotencyKey) gateReply {
	reply := gateReply{address: s.takeAddress(in.client), err: in.invalid}
	if !reply.address.refused() && reply.err == nil {
		reply.outcome, reply.err = s.meter.write(ctx, &usage{work: work{operation: opGate, quantity: 1}, user: in.user, key: key, target: in.target, apiKey: in.apiKey})
	}
	return reply
}

func (g *gateReply) send(x *exchange) error {
	if err := x.server.passAddress(x.Header(), g.address); err != nil {
		return err
	}
	if err := x.server.orRefusal(g.outcome, g.err); err != nil {
		return err
	}
	if setRateLimitHeaders(x.Header(), &g.decision); g.overLimit {
		x.Header().Set("X-Gate-Reason", string(resultOverLimit))
	}
	x.Header().Set("X-User-Id", string(g.user))
	x.WriteHeader(http.StatusOK)
	return nil
}

// A repeatTable remembers the latest gate decisions, and forgets the oldest first.
type repeatTable struct {
	mu      sync.Mutex
	entries map[keyHash]*repeat
	order   []*repeat // a ring
	next    int
}

type repeat struct {
	key   keyHash
	asked time.Time

	mu      sync.Mutex // held while deciding, so that a concurrent repeat waits for the answer
	decided bool
	reply   gateReply
}

func newRepeatTable(capacity int) *repeatTable {
	return &repeatTable{entries: map[keyHash]*repeat{}, order: make([]*repeat, capacity)}
}

func (t *repeatTable) find(key keyHash, now time.Time) *repeat {
	t.mu.Lock()
	defer t.mu.Unlock()
	if entry := t.entries[key]; entry != nil && now.Sub(entry.asked) < repeatWindow {
		return entry
	}
	if oldest := t.order[t.next]; oldest != nil && t.entries[oldest.key] == oldest {
		delete(t.entries, oldest.key)
	}
	entry := &repeat{key: key, asked: now}
	t.entries[key], t.order[t.next] = entry, entry
	t.next = (t.next + 1) % len(t.order)
	return entry
}
