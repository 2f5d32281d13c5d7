package main

import (
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

// A position orders one day's events, or the audit entries. It is a time in
// milliseconds and a 16-bit count, and rises even when the clock steps back.
type position uint64

func (p position) time() time.Time { return time.UnixMilli(int64(p >> 16)).UTC() }

// positions holds the last position under each prefix that has been written to. Days
// rise separately, so that a clock which was a year ahead misdates no later event.
type positions struct {
	mu   sync.Mutex
	last map[string]position
}

func (s *store) nextPosition(prefix key, now time.Time, after position) (position, error) {
	p := &s.positions
	p.mu.Lock()
	defer p.mu.Unlock()
	last, known := p.last[string(prefix)]
	if !known {
		err := s.iterate(prefix, prefix.end(), func(it *pebble.Iterator) error {
			if it.Last() {
				parts := decoder{data: it.Key()[len(prefix):]}
				last = position(parts.bigEndian(8))
			}
			return nil
		})
		if err != nil {
			return 0, err
		}
	}
	if p.last == nil {
		p.last = map[string]position{}
	}
	next := max(last+1, after+1, position(now.UnixMilli())<<16)
	p.last[string(prefix)] = next
	return next, nil
}
