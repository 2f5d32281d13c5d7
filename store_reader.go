package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"

	"github.com/cockroachdb/pebble/v2"
	"github.com/oklog/ulid/v2"
)

// A reader turns stored keys and values back into records. Its lookups
// return nil for a record that is not there.
type reader struct {
	source      pebble.Reader
	interrupted func() error // A scan ends once this fails.
	// spare holds iterators for reuse, by the table that they are in, which saves a
	// walk over all users most of each seek. It is nil unless the source is a snapshot.
	spare map[byte][]*pebble.Iterator
}

func newReader(source pebble.Reader) reader {
	return reader{source: source, interrupted: context.Background().Err}
}

func (r reader) until(ctx context.Context) reader { return reader{r.source, ctx.Err, r.spare} }

func (r reader) get(k key) (value []byte, found bool, err error) {
	value, closer, err := r.source.Get(k)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, false, nil
	} else if err != nil {
		return nil, false, err
	}
	return bytes.Clone(value), true, closer.Close()
}

// iterate calls use with an iterator over the keys from one up to another.
func (r reader) iterate(from, to key, use func(*pebble.Iterator) error) (err error) {
	if !sortsBefore(from, to) {
		return nil
	}
	var it *pebble.Iterator
	if spare := r.spare[from[0]]; len(spare) > 0 {
		it, r.spare[from[0]] = spare[len(spare)-1], spare[:len(spare)-1]
		it.SetBounds(from, to)
	} else if it, err = r.source.NewIter(&pebble.IterOptions{LowerBound: from, UpperBound: to}); err != nil {
		return err
	}
	defer func() { // It is deferred because a cut-off download panics.
		if r.spare == nil || it.Error() != nil {
			err = firstError(err, it.Close())
		} else {
			r.spare[from[0]] = append(r.spare[from[0]], it)
		}
	}()
	return unlessEnough(use(it))
}

// scan visits the keys from one up to another. Key and value last for one visit.
func (r reader) scan(from, to key, visit func(k key, value []byte) error) error {
	return r.iterate(from, to, func(it *pebble.Iterator) error { return r.walk(it, from, to, visit) })
}

func (r reader) walk(it *pebble.Iterator, from, to key, visit func(k key, value []byte) error) error {
	// NextPrefix jumps over the many overwritten versions of a busy counter.
	for more := it.SeekGE(from); more && bytes.Compare(it.Key(), to) < 0; more = it.NextPrefix() {
		value, err := it.ValueAndErr()
		if err = firstError(err, r.interrupted()); err == nil {
			err = visit(it.Key(), value)
		}
		if err != nil {
			return err
		}
	}
	return it.Error()
}

func decodeDocument[D document](value []byte) (*D, error) {
	d := new(D)
	if err := json.Unmarshal(value, d); err != nil {
		return nil, errors.Join(errDamagedRecord, err)
	}
	return d, nil
}

func getDocument[D document](r reader, k key) (*D, error) {
	value, found, err := r.get(k)
	if !found {
		return nil, err
	}
	return decodeDocument[D](value)
}

// metaNumber returns 0 for a number that was never stored.
func (r reader) metaNumber(name metaName) (int64, error) {
	value, found, err := r.get(metaKey(name))
	if !found {
		return 0, err
	}
	d := decoder{data: value}
	n := d.int()
	return n, d.err
}

func (r reader) metaDay(name metaName) (day, error) {
	n, err := r.metaNumber(name)
	return day(n), err
}

func (r reader) readSettings() (*settings, error) {
	closed, closedErr := r.metaDay(metaClosed)
	zone, _, zoneErr := r.get(metaKey(metaTimezone))
	clock, clockErr := getDocument[steadyState](r, metaKey(metaSteady))
	s := &settings{plans: map[planName]*plan{}, meters: map[meterName]*declaredMeter{}, closedThrough: closed, timezone: string(zone)}
	swept, sweptErr := r.metaDay(metaSwept)
	if clock != nil {
		s.clock = *clock
	} else if swept != 0 {
		s.clock.Now = swept.midnightUTC() // The first release kept no steady clock, but its last sweep shows when it ran.
	}
	err := r.scan(key{tablePlans}, key{tablePlans + 1}, func(k key, value []byte) (err error) {
		s.plans[planName(k[1:])], err = decodeDocument[plan](value)
		return err
	})
	metersErr := r.scan(key{tableMeters}, key{tableMeters + 1}, func(k key, value []byte) (err error) {
		s.meters[meterName(k[1:])], err = decodeDocument[declaredMeter](value)
		return err
	})
	return s, errors.Join(closedErr, zoneErr, clockErr, sweptErr, err, metersErr)
}

func (r reader) event(d day, at position) (*storedEvent, error) {
	// The note is read first: if retention takes both in between, the event is gone too.
	note, err := getDocument[voidNote](r, voidKey(d, at))
	value, found, getErr := r.get(eventKey(d, at))
	if err = firstError(err, getErr); !found || err != nil {
		return nil, err
	}
	ev, err := decodeEvent(eventKey(d, at), value)
	ev.void = note
	return &ev, err
}

func foundHold(value []byte, found bool, err error) (*hold, error) {
	if !found {
		return nil, err
	}
	return decodeHold(value)
}

func (r reader) grant(id ulid.ULID) (*grant, error) { return getDocument[grant](r, grantKey(id)) }

// indexedGrant takes a key that ends in a grant's id.
func (r reader) indexedGrant(k key) (*grant, error) {
	parts := decoder{data: k[max(0, len(k)-len(ulid.ULID{})):]}
	g, err := r.grant(parts.id())
	if g == nil {
		return nil, firstError(err, errDamagedRecord)
	}
	return g, nil
}

func (r reader) apiKeyByHash(hash []byte) (*apiKey, error) {
	k, err := getDocument[apiKey](r, keyHashKey(hash))
	if k != nil {
		copy(k.hash[:], hash)
	}
	return k, err
}

func (r reader) apiKey(id ulid.ULID) (*apiKey, error) {
	hash, found, err := r.get(keyIDKey(id))
	if !found {
		return nil, err
	}
	return r.apiKeyByHash(hash)
}
