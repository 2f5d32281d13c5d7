package main

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"github.com/cockroachdb/pebble/v2"
)

// A verification recounts the events of every day that is still kept, and
// compares them with the counters. It holds one day's counters in memory.
type verification struct {
	events, counters int64
	mismatches       int64
	examples         []string

	day       day
	voids     map[position]bool
	recounted map[string]*counter // by counter key
	newest    map[userID]position
	stored    map[day]int // counters that no event has accounted for yet
}

func (v *verification) mismatch(description string) {
	if v.mismatches++; len(v.examples) < 20 {
		v.examples = append(v.examples, description)
	}
}

// verify calls step for each event, and stops if it fails.
func (r reader) verify(step func() error) (*verification, error) {
	v := &verification{stored: map[day]int{}}
	keptFrom, err := r.metaDay(metaKeptFrom)
	if err != nil {
		return nil, err
	}
	err = r.eachUser(func(rows userRows) error {
		return rows.counters(span{keptFrom, 1 << 30}, func(d day, _ counter) error {
			v.counters++
			v.stored[d]++
			return nil
		})
	})
	if err != nil {
		return nil, err
	}
	err = r.scan(newKey(tableEvents).day(keptFrom), key{tableEvents + 1}, func(k key, value []byte) error {
		ev, err := decodeEvent(k, value)
		if err == nil && (ev.day != v.day || v.events == 0) {
			err = firstError(v.finishDay(r), v.startDay(r, ev.day))
		}
		if err != nil {
			return err
		}
		v.recount(&ev)
		return step()
	})
	if err = firstError(err, v.finishDay(r)); err != nil {
		return nil, err
	}
	for _, d := range slices.Sorted(maps.Keys(v.stored)) {
		if v.stored[d] > 0 {
			v.mismatch(fmt.Sprintf("%s: %d counters have no events", d, v.stored[d]))
		}
	}
	return v, nil
}

func (v *verification) startDay(r reader, d day) error {
	v.day, v.voids, v.recounted, v.newest = d, map[position]bool{}, map[string]*counter{}, map[userID]position{}
	prefix := newKey(tableVoids).day(d)
	return r.scan(prefix, prefix.end(), func(k key, _ []byte) error {
		parts := decoder{data: k[len(prefix):]}
		v.voids[position(parts.bigEndian(8))] = true
		return parts.err()
	})
}

func (v *verification) recount(ev *event) {
	v.events++
	if ev.previous != v.newest[ev.user] {
		v.mismatch(fmt.Sprintf("%s, user %s: event %s does not follow the one before it", ev.day, ev.user, ev.id()))
	}
	v.newest[ev.user] = ev.position
	k := counterKey(ev.user, ev.day, ev.countedAs)
	row := v.recounted[string(k)]
	if row == nil {
		row = new(newCounter(ev.countedAs))
		v.recounted[string(k)] = row
	}
	if row.newest = ev.position; !v.voids[ev.position] {
		row.add(total{1, ev.quantity})
	}
}

func (v *verification) finishDay(r reader) error {
	return r.iterate(key{tableUsage}, key{tableUsage + 1}, func(it *pebble.Iterator) error {
		for _, k := range slices.Sorted(maps.Keys(v.recounted)) {
			want, got := v.recounted[k], counter{}
			if it.SeekGE(key(k)) && bytes.Equal(it.Key(), key(k)) {
				v.stored[v.day]--
				values := decoder{data: it.Value()}
				got.decode(&values)
			}
			if got.total != want.total || got.newest != want.newest {
				parts := keyDecoder(key(k))
				v.mismatch(fmt.Sprintf("%s, user %s, endpoint %q: the counter has count %d and quantity %d; the events make %d and %d",
					v.day, parts.keyUser(), want.endpoint(), got.count, got.quantity, want.count, want.quantity))
			}
		}
		return nil
	})
}
