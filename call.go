package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// A call is one request and its reply. Calls are pooled for their buffers.
type call struct {
	http.ResponseWriter
	r      *http.Request
	socket *socket
	began  time.Time
	id     string
	route  *routeStats

	stranger bool   // the route asks for no key
	actor    actor  // set for the admin
	user     userID // whom the call is about, once that is known
	query    url.Values
	body     field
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
	if c.socket = socketOf(r); c.socket != nil {
		c.socket.unwatched.Store(!c.isReport())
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
	kept := call{outcome: c.outcome}
	if cap(c.out) <= pooledBytes && cap(c.buffer) <= pooledBytes {
		kept.out, kept.buffer = c.out[:0], c.buffer[:0]
	}
	*c = kept
}

// Unwrap is for http.ResponseController.
func (c *call) Unwrap() http.ResponseWriter { return c.ResponseWriter }

func (c *call) WriteHeader(status int) {
	c.status = status
	c.ResponseWriter.WriteHeader(status)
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

// A bodyBudget is one request's share of the memory that all large bodies may take.
type bodyBudget struct {
	shared *atomic.Int64
	taken  int64
}

func (b *bodyBudget) take(bytes int) bool {
	b.taken += int64(bytes)
	return b.shared.Add(int64(bytes)) <= maxBufferedBodies
}

func (b *bodyBudget) release() {
	if b.taken > 0 {
		b.shared.Add(-b.taken)
	}
}

var errBusyReading = &fault{code: codeOverloaded, detail: "too many large bodies are being read; nothing was stored, so try again"}

// readBody grows its buffer only as bytes arrive, so a slow sender holds little memory.
func (c *call) readBody(most int, budget *bodyBudget) (err error) {
	const freeBytes = 2 << 10
	for err == nil && c.r.ContentLength <= int64(most) && len(c.buffer) <= most {
		if len(c.buffer) == cap(c.buffer) {
			if len(c.buffer) > 0 && !budget.take(len(c.buffer)) {
				return errBusyReading
			}
			c.buffer = append(make([]byte, 0, max(2*len(c.buffer), freeBytes)), c.buffer...)
		}
		var n int
		n, err = c.r.Body.Read(c.buffer[len(c.buffer):cap(c.buffer)])
		c.buffer = c.buffer[:len(c.buffer)+n]
	}
	switch {
	case err == nil || len(c.buffer) > most:
		return &fault{code: codeBodyTooLarge, detail: fmt.Sprintf("the body must be at most %d KiB", most>>10)}
	case errors.Is(err, os.ErrDeadlineExceeded):
		return &fault{code: codeBodyTimeout, detail: fmt.Sprintf("the request must arrive within %v", bodyTimeout)}
	case !errors.Is(err, io.EOF):
		return &fault{code: codeBadJSON, detail: "the body was cut off; send it again"}
	}
	_ = c.r.Body.Close() // or net/http reads it once more before it replies
	c.body, err = parseJSON(c.buffer)
	return err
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
	c.WriteHeader(status)
	_, _ = c.Write(body) // a client that has gone cannot be told
}

func (c *call) sendEmpty(status int) error {
	c.WriteHeader(status)
	return nil
}
