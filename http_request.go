package main

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/oklog/ulid/v2"
)

// A request is what a route's parser reads: the HTTP request, who sent it, and its checked query and body.
type request struct {
	*http.Request
	conn  *connection
	began time.Time
	id    string

	role  role
	actor actor     // set for the admin
	user  userID    // whom the request is about, once that is known; it goes in the log
	key   ulid.ULID // the user's API key, if one was shown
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

func (r *request) userFromPath() (_ userID, err error) {
	r.user, err = parseUserID(r.PathValue("id"))
	return r.user, err
}

// userFromQuery returns "" if the parameter is not there.
func (r *request) userFromQuery(name string) (_ userID, err error) {
	if r.query.Has(name) {
		r.user, err = parseUserID(r.query.Get(name))
	}
	return r.user, renamed(err, name)
}

// idempotencyKey returns the key of the body, or else that of the header, which clients send both quoted and bare.
func (r *request) idempotencyKey(key idempotencyKey) (idempotencyKey, error) {
	for _, text := range r.Header["Idempotency-Key"] {
		if unquoted, err := strconv.Unquote(text); err == nil && text[0] == '"' {
			text = unquoted
		}
		inHeader, err := parseIdempotencyKey(text)
		if err != nil {
			return "", err
		}
		if key != "" && key != inHeader {
			return "", invalid("idempotency_key", "differs from the Idempotency-Key header; send one key")
		}
		key = inHeader
	}
	return key, nil
}

func (r *request) parseQuery(known []string) (err error) {
	if r.URL.RawQuery == "" {
		return nil
	}
	if r.query, err = url.ParseQuery(r.URL.RawQuery); err != nil {
		return &fault{code: codeInvalidValue, detail: "the query string cannot be read: " + err.Error()}
	}
	for name, values := range r.query {
		switch {
		case len(known) == 0:
			return field{name: name}.unknown("no query parameters")
		case !slices.Contains(known, name):
			return field{name: name}.unknown("the query parameters " + strings.Join(known, ", "))
		case len(values) > 1:
			return invalid(name, "appears twice; send it once")
		}
	}
	return nil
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
	in.size, err = strconv.Atoi(cmp.Or(r.query.Get("limit"), strconv.Itoa(defaultPageSize)))
	if err != nil || in.size < 1 || in.size > maxPageSize {
		return in, invalid("limit", fmt.Sprintf("must be an integer from 1 to %d", maxPageSize))
	}
	return in, nil
}

// An ownedList asks for a page of one user's records, or of everyone's for "".
type ownedList struct {
	user userID
	pageRequest[ulid.ULID]
}

func parseOwnedList(r *request) (ownedList, error) {
	user, err := r.userFromQuery("user_id")
	paging, pageErr := parsePage(r, ulid.ParseStrict)
	return ownedList{user, paging}, firstError(err, pageErr)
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
	return newJSONEncoder(writerFunc(func(encoded []byte) (int, error) {
		p.bytes += len(encoded)
		return len(encoded), nil
	})).Encode(item)
}
