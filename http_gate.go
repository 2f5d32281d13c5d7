package main

import (
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"
)

const (
	gatePath      = "/gate"
	nginxGatePath = "/gate/nginx"
	repeatWindow  = 60 * time.Second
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

func (c *call) isGate() bool { return c.r.URL.Path == gatePath || c.r.URL.Path == nginxGatePath }

// deny notes why a call is refused, and reports whether it has also sent the
// reply. It does for nginx, which turns a 429 into a 500 and closes its
// connection on any body. A proxy's own mistakes keep theirs, for the operator.
func (c *call) deny(status int, code string) (sent bool) {
	c.code = code
	if !c.isGate() {
		return false
	}
	c.setHeader("X-Gate-Reason", code)
	if status == http.StatusTooManyRequests {
		status = http.StatusForbidden
	}
	sent = c.r.URL.Path == nginxGatePath && code != string(codeBadMachineKey) &&
		(status == http.StatusUnauthorized || status == http.StatusForbidden)
	if sent {
		c.WriteHeader(status)
	}
	return sent
}

// gate decides one request for a reverse proxy, and charges it if it passes.
func (s *server) gate(c *call) error {
	methods, uris := c.r.Header["X-Forwarded-Method"], c.r.Header["X-Forwarded-Uri"]
	if len(methods) != 1 || len(uris) != 1 || methods[0] == "" || uris[0] == "" {
		return errNoForwardedRequest
	}
	if s.addresses != nil && !s.trustedProxies.contains(c.peer()) {
		return errUntrustedProxy
	}
	asked, pathErr := parseTarget(methods[0], uris[0], methodOverrides(c.r.Header))
	if err := firstError(s.gateUser(c), pathErr); err != nil {
		if !s.passAddress(c, s.takeAddress(c)) {
			return nil
		}
		return err
	}
	window, err := s.decideOnce(c, asked)
	if !s.passAddress(c, window) {
		return nil
	}
	if err != nil || !s.passQuota(c) {
		return err
	}
	if c.outcome.overLimit {
		c.setHeader("X-Gate-Reason", string(resultOverLimit))
	}
	c.setHeader("X-User-Id", string(c.user))
	return c.sendEmpty(http.StatusOK)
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

func (s *server) gateUser(c *call) (err error) {
	if s.gateUserHeader == "" {
		return keyHolder(s, c)
	}
	if lines := c.r.Header[s.gateUserHeader]; len(lines) == 1 {
		if c.user, err = parseUserID(lines[0]); err == nil {
			return nil
		}
	}
	return errBadUserHeader
}

// decideOnce gives a proxy that asks twice about one request the first answer again.
func (s *server) decideOnce(c *call, asked *target) (allowance, error) {
	ids := c.r.Header[s.gateRequestIDHeader]
	if len(ids) != 1 || ids[0] == "" {
		return s.decideRequest(c, asked)
	}
	first := s.gateRepeats.find(hashKey(ids[0]+"\n"+string(c.user)+"\n"+string(asked.name)+"\n"+asked.rawPath), c.began)
	first.mu.Lock()
	defer first.mu.Unlock()
	if first.decided {
		c.outcome = first.outcome.clone()
		c.outcome.duplicate = true
		return first.window, nil
	}
	window, err := s.decideRequest(c, asked)
	if err == nil {
		first.decided, first.window, first.outcome = true, window, c.outcome.clone()
	}
	return window, err
}

func (s *server) decideRequest(c *call, asked *target) (allowance, error) {
	window := s.takeAddress(c)
	if window.refused() {
		return window, nil
	}
	c.usage = usage{operation: opConsume, user: c.user, target: asked, quantity: 1}
	return window, s.meter.write(&c.usage, &c.outcome)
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
	window  allowance
	outcome outcome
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
