package main

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A request is what a route's parser reads: the HTTP request, who sent it, and its checked query and body.
type request struct {
	*http.Request
	conn  *connection
	began time.Time
	id    string

	role  role
	actor actor  // set for the admin
	user  userID // whom the request is about, once that is known; it goes in the log
	query url.Values
	body  field
}

func requestID(offered string, now time.Time) string {
	if isToken(offered, 64, "._-") {
		return offered
	}
	return newULID(now).String()
}

// context ends with the client's connection only for a report, which may read for seconds. Any other
// call runs to its end, since a client that has shut its half of the connection still reads the reply.
func (r *request) context() context.Context {
	if r.Method != http.MethodPost && strings.HasPrefix(r.URL.Path, "/usage/") {
		return r.Context()
	}
	return context.WithoutCancel(r.Context())
}

// firstHeader returns the first line of a header, given by its canonical name.
func (r *request) firstHeader(name string) string {
	if lines := r.Header[name]; len(lines) > 0 {
		return lines[0]
	}
	return ""
}

func (r *request) userFromPath() (_ userID, err error) {
	r.user, err = parseUserID(r.PathValue("id"))
	return r.user, err
}

func (r *request) parseQuery(known []string) (err error) {
	if r.URL.RawQuery == "" {
		return nil
	}
	if r.query, err = url.ParseQuery(r.URL.RawQuery); err != nil {
		return &fault{code: codeInvalidValue, detail: "the query string cannot be read: " + err.Error()}
	}
	for name, values := range r.query {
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

// An adminRequest is a change that the admin asks for, and who is asking.
type adminRequest[T any] struct {
	by   actor
	what T
}

// byAdmin adds the actor to what a parser returns.
func byAdmin[T any](parse func(*request) (T, error)) func(*request) (adminRequest[T], error) {
	return func(r *request) (adminRequest[T], error) {
		what, err := parse(r)
		return adminRequest[T]{r.actor, what}, err
	}
}

type nothing struct{}

func parseNothing(*request) (nothing, error) { return nothing{}, nil }

// A pageRequest asks for the items that follow a cursor. The first page has the zero cursor.
type pageRequest[Cursor any] struct {
	after Cursor
	size  int
}

func parsePage[Cursor any](r *request, parseCursor func(string) (Cursor, error)) (in pageRequest[Cursor], err error) {
	if text := r.query.Get("cursor"); text != "" {
		if in.after, err = parseCursor(text); err != nil {
			return in, invalid("cursor", "must be the next_cursor of the page before")
		}
	}
	in.size, err = parsePageSize(r)
	return in, err
}

func parsePageSize(r *request) (int, error) {
	text := r.query.Get("limit")
	if text == "" {
		return defaultPageSize, nil
	}
	size, err := strconv.Atoi(text)
	if err != nil || size < 1 || size > maxPageSize {
		return 0, invalid("limit", fmt.Sprintf("must be an integer from 1 to %d", maxPageSize))
	}
	return size, nil
}

// A page collects one part of a long list. It ends early once its items are large.
type page[Item any] struct {
	items       []Item
	next        *string // the cursor of the page after it, if there is one
	size, bytes int
	lastCursor  string
}

func newPage[Item any](size int) *page[Item] { return &page[Item]{items: []Item{}, size: size} }

// add returns errEnough if the page is full.
func (p *page[Item]) add(item Item, cursor string) error {
	if len(p.items) == p.size || p.bytes > maxPageBytes {
		p.next = &p.lastCursor
		return errEnough
	}
	p.items, p.lastCursor = append(p.items, item), cursor
	return newJSONEncoder(p).Encode(item)
}

// Write measures an item.
func (p *page[Item]) Write(encoded []byte) (int, error) {
	p.bytes += len(encoded)
	return len(encoded), nil
}
