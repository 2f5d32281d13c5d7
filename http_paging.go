package main

import (
	"encoding/base64"
	"errors"
	"net/http"

	"github.com/oklog/ulid/v2"
)

var errBadCursor = invalid("cursor", "must be the next_cursor of the page before")

// A page is one part of a long list.
type page struct {
	out        *jsonWriter
	room       int
	lastCursor string
	more       bool
}

// add writes one item, or returns errEnough if the page is full.
func (p *page) add(cursor string, render func(*jsonWriter)) error {
	if p.more = p.room == 0 || len(*p.out) > maxPageBytes; p.more {
		return errEnough
	}
	p.room, p.lastCursor = p.room-1, cursor
	p.out.object("")
	render(p.out)
	p.out.endObject()
	return nil
}

func (s *server) sendPage(c *call, name string, fill func(view, *page) error) error {
	size, err := c.pageSize()
	if err != nil {
		return err
	}
	p := page{out: c.reply(), room: size}
	p.out.array(name)
	if err := s.meter.store.read(func(v view) error { return fill(v, &p) }); err != nil && !errors.Is(err, errEnough) {
		return err
	}
	p.out.endArray()
	if !p.more {
		p.lastCursor = ""
	}
	p.out.textOrNull("next_cursor", p.lastCursor)
	return c.sendJSON(http.StatusOK)
}

// idCursor returns the zero id for the first page.
func (c *call) idCursor() (id ulid.ULID, err error) {
	if text := c.query.Get("cursor"); text != "" {
		if id, err = ulid.ParseStrict(text); err != nil {
			return id, errBadCursor
		}
	}
	return id, nil
}

// A user's cursor is encoded because an id may hold "+", which a query reads as a space.
func encodeUserCursor(user userID) string { return base64.RawURLEncoding.EncodeToString([]byte(user)) }

func decodeUserCursor(cursor string) (userID, error) {
	text, err := base64.RawURLEncoding.DecodeString(cursor)
	user, idErr := parseUserID(string(text))
	if err != nil || idErr != nil {
		return "", errBadCursor
	}
	return user, nil
}
