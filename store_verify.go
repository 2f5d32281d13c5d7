package main

import (
	"bytes"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/cockroachdb/pebble/v2"
)

// A verification compares counters with events on every day that is still kept.
type verification struct {
	events, counters int64
	mismatches       int64
	examples         []string
}

func (v *verification) mismatch(description string) {
	if v.mismatches++; len(v.examples) < 20 {
		v.examples = append(v.examples, description)
	}
}

// A balance is a day's events less its counters, each weighted by a random
// hash of whose it is. It comes to zero if they agree, and takes constant memory.
type balance struct {
	count, quantity, links uint64
	counters               int
}

type balances struct {
	seed  maphash.Seed
	byDay map[day]*balance
}

func (b balances) on(d day) *balance {
	if b.byDay[d] == nil {
		b.byDay[d] = new(balance)
	}
	return b.byDay[d]
}

func (b balances) add(d day, user userID, name endpoint, t total) {
	weight, sums := maphash.Comparable(b.seed, [2]string{string(user), string(name)})|1, b.on(d)
	sums.count += weight * uint64(t.Count)
	sums.quantity += weight * uint64(t.Quantity)
}

// link adds one step between a user's events. Events step up from 0 and counters step back, so a whole day sums to zero.
func (b balances) link(d day, user userID, from, to position) {
	type place struct {
		user userID
		at   position
	}
	b.on(d).links += maphash.Comparable(b.seed, place{user, to}) - maphash.Comparable(b.seed, place{user, from})
}

// verify reads each table once, and recounts only the days that do not
// balance. It calls step for each event, and stops if that fails.
func (r reader) verify(step func() error) (*verification, error) {
	v, sums := new(verification), balances{maphash.MakeSeed(), map[day]*balance{}}
	keptFrom, err := r.metaDay(metaKeptFrom)
	if err != nil {
		return nil, err
	}
	kept := span{keptFrom, 1 << 30}
	err = r.scan(key{tableCounters}, key{tableCounters + 1}, func(k key, value []byte) error {
		parts := keyDecoder(k)
		user := parts.keyUser()
		c, err := decodeCounter(parts.data, value)
		if kept.contains(c.day) && c.book.isOwnUsage() {
			sums.add(c.day, user, c.endpoint, total{-c.Count, -c.Quantity})
			sums.on(c.day).counters++
			v.counters++
		}
		return err
	})
	err = firstError(err, r.scan(dayPrefix(keptFrom), key{tableDays + 1}, func(k key, value []byte) error {
		stored, err := decodeDay(new(keyDecoder(k)).keyDay(), value)
		sums.link(stored.day, dayUser(k), stored.newest, 0)
		return err
	}))
	if err != nil {
		return nil, err
	}
	err = r.eachEvent(kept, func(ev *storedEvent, counted total) error {
		sums.link(ev.day, ev.user, ev.previous, ev.position())
		sums.add(ev.day, ev.user, ev.countedAs, counted)
		v.events++
		return step()
	})
	for _, d := range slices.Sorted(maps.Keys(sums.byDay)) {
		if b := sums.byDay[d]; err == nil && b.count|b.quantity|b.links != 0 {
			err = v.recount(r, d, b.counters)
		}
	}
	return v, err
}

// eachEvent visits events in their order, with what each adds to its counter.
func (r reader) eachEvent(days span, visit func(ev *storedEvent, counted total) error) error {
	return r.iterate(key{tableVoids}, key{tableVoids + 1}, func(voids *pebble.Iterator) error {
		voids.First()
		return r.scan(eventPrefix(days.from), eventPrefix(days.to+1), func(k key, value []byte) error {
			ev, err := decodeEvent(k, value)
			if err != nil {
				return err
			}
			for voids.Valid() && bytes.Compare(voids.Key()[1:], k[1:]) < 0 {
				voids.Next()
			}
			if voids.Valid() && bytes.Equal(voids.Key()[1:], k[1:]) {
				return visit(&ev, total{})
			}
			return visit(&ev, total{1, ev.quantity})
		})
	})
}

// recount names what is wrong with a day that has so many counters stored.
func (v *verification) recount(r reader, d day, stored int) error {
	recounted, newest := map[string]*counter{}, map[userID]position{}
	err := r.eachEvent(span{d, d}, func(ev *storedEvent, counted total) error {
		if ev.previous != newest[ev.user] {
			v.mismatch(fmt.Sprintf("%s, user %s: event %s does not follow the one before it", d, ev.user, ev.id))
		}
		name := ev.counterOf(ev.user).counterName
		k := string(counterKey(ev.user, name))
		if recounted[k] == nil {
			recounted[k] = &counter{counterName: name}
		}
		recounted[k].total.add(counted)
		newest[ev.user] = ev.position()
		return nil
	})
	for _, k := range slices.Sorted(maps.Keys(recounted)) {
		want := recounted[k]
		got, found, getErr := r.tally(key(k))
		if err = firstError(err, getErr); found {
			stored--
		}
		if got.total != want.total {
			parts := keyDecoder(key(k))
			v.mismatch(fmt.Sprintf("%s, user %s, endpoint %q: the counter has count %d and quantity %d; the events make %d and %d",
				d, parts.keyUser(), want.endpoint, got.Count, got.Quantity, want.Count, want.Quantity))
		}
	}
	for user, at := range newest {
		if got, _ := r.day(user, d); got.newest != at {
			v.mismatch(fmt.Sprintf("%s, user %s: the day does not end with its last event", d, user))
		}
	}
	if stored > 0 {
		v.mismatch(fmt.Sprintf("%s: %d counters have no events", d, stored))
	}
	return err
}
