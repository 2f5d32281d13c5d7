package main

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A call is one request and its reply. Calls are pooled for their buffers.
type call struct {
	http.ResponseWriter
	server *server
	r      *http.Request
	conn   *connection
	began  time.Time
	id     string
	route  *routeStats

	role     role
	actor    actor  // set for the admin
	user     userID // whom the call is about, once that is known
	query    url.Values
	body     field
	bodyRead bool
	endTurn  func() // set while the call has a turn
	usage    usage

	outcome outcome
	out     jsonWriter
	status  int
	code    string // why the call was refused

	buffer       []byte
	headerValues []string
}

// pooledBytes is the largest buffer that a pooled call keeps.
const pooledBytes = 16 << 10

func (c *call) begin(w http.ResponseWriter, r *http.Request, now time.Time) {
	c.ResponseWriter, c.r, c.began, c.status = w, r, now, http.StatusOK
	if c.conn = connectionOf(r); c.conn != nil {
		c.conn.Conn.(*socket).unwatched.Store(!c.isReport())
	}
	var offered string
	if !c.isGate() { // there it comes from the API's client, who must not choose what is logged
		offered = c.header("X-Request-Id")
	}
	c.id = requestID(offered, now)
	c.setHeader("X-Request-Id", c.id)
}

// isReport is true of the calls that may read for seconds before they reply.
func (c *call) isReport() bool {
	return c.r.Method != http.MethodPost && strings.HasPrefix(c.r.URL.Path, "/usage/")
}

func requestID(offered string, now time.Time) string {
	if isToken(offered, 64, "._-") {
		return offered
	}
	return newULID(now).String()
}

func (c *call) end() {
	c.outcome.reset()
	kept := call{server: c.server, outcome: c.outcome}
	if cap(c.out) <= pooledBytes && cap(c.buffer) <= pooledBytes {
		kept.out, kept.buffer = c.out[:0], c.buffer[:0]
	}
	*c = kept
}

// Unwrap is for http.ResponseController.
func (c *call) Unwrap() http.ResponseWriter { return c.ResponseWriter }

func (c *call) WriteHeader(status int) {
	c.status = status
	c.yieldTurn()
	if !c.bodyRead {
		skipBody(c.ResponseWriter, c.r)
	}
	if c.role == roleKeyHolder {
		c.conn.move(connectionIdle) // A stop does not wait for a customer to read.
	}
	c.ResponseWriter.WriteHeader(status)
}

// yieldTurn comes when the reply is ready, so that a slow reader keeps nobody waiting.
func (c *call) yieldTurn() {
	if c.endTurn != nil {
		c.endTurn()
		c.endTurn = nil
	}
}

// header returns the first line of a request header, given by its canonical name.
func (c *call) header(name string) string {
	if lines := c.r.Header[name]; len(lines) > 0 {
		return lines[0]
	}
	return ""
}

// setHeader keeps the name's spelling, and lets a reply's headers share one allocation.
func (c *call) setHeader(name, value string) {
	if len(c.headerValues) == cap(c.headerValues) {
		c.headerValues = make([]string, 0, 4)
	}
	c.headerValues = append(c.headerValues, value)
	n := len(c.headerValues)
	c.Header()[name] = c.headerValues[n-1 : n : n]
}

func (c *call) peer() netip.Addr { return parseAddress(c.r.RemoteAddr) }

func (s *server) client(c *call) (client netip.Addr, certain bool) {
	forwardedFor := c.r.Header["X-Forwarded-For"]
	client, certain = clientAddress(c.peer(), forwardedFor, s.trustedProxies)
	// A gate call that names no client speaks for any of them.
	return client, certain && (len(forwardedFor) > 0 || !c.isGate())
}

func (c *call) userFromPath() (err error) {
	c.user, err = parseUserID(c.r.PathValue("id"))
	return err
}

func (c *call) parseQuery(known []string) (err error) {
	if c.r.URL.RawQuery == "" {
		return nil
	}
	if c.query, err = url.ParseQuery(c.r.URL.RawQuery); err != nil {
		return &fault{code: codeInvalidValue, detail: "the query string cannot be read: " + err.Error()}
	}
	for name, values := range c.query {
		if !slices.Contains(known, name) {
			return field{name: name}.unknown(describeParameters(known))
		}
		if len(values) > 1 {
			return invalid(name, "appears twice; send it once")
		}
	}
	return nil
}

func describeParameters(known []string) string {
	if len(known) == 0 {
		return "no query parameters"
	}
	return "the query parameters " + strings.Join(known, ", ")
}

// pageSize reads the limit parameter.
func (c *call) pageSize() (int, error) {
	text := c.query.Get("limit")
	if text == "" {
		return defaultPageSize, nil
	}
	size, err := strconv.Atoi(text)
	if err != nil || size < 1 || size > maxPageSize {
		return 0, invalid("limit", fmt.Sprintf("must be an integer from 1 to %d", maxPageSize))
	}
	return size, nil
}

// reply opens the reply's JSON object, which sendJSON closes.
func (c *call) reply() *jsonWriter {
	c.out = append(c.out[:0], '{')
	return &c.out
}

func (c *call) sendJSON(status int) error {
	contentType := "application/json"
	if status >= http.StatusBadRequest {
		contentType = "application/problem+json"
	}
	c.out = append(c.out, '}', '\n')
	c.send(status, contentType, c.out)
	return nil
}

func (c *call) send(status int, contentType string, body []byte) {
	c.setHeader("Content-Type", contentType)
	if c.r.Method == http.MethodGet {
		// A shared cache does not know that the key headers make a reply private.
		c.setHeader("Cache-Control", "no-store")
	}
	c.body = field{}
	// A reply that acknowledges no write may be dropped if it is not taken.
	if len(body) > smallReplyBytes && (c.r.Method == http.MethodGet || status >= http.StatusBadRequest) {
		if status >= http.StatusBadRequest {
			c.conn.move(connectionIdle)
		} else if c.role == roleOperator {
			c.conn.move(connectionOwed)
		}
		unread := &c.server.unreadReplies[c.role]
		unread.hold(c.conn, int64(cap(body)))
		defer unread.release(c.conn)
	}
	c.WriteHeader(status)
	_, _ = c.Write(body) // a client that has gone cannot be told
}

func (c *call) sendEmpty(status int) error {
	c.WriteHeader(status)
	return nil
}
