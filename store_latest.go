package main

import (
	"github.com/cockroachdb/pebble/v2"
	"github.com/oklog/ulid/v2"
)

// latest looks up records that were stored with putRecent, wherever they are
// on their way to the disk. It sees what was submitted before its first
// lookup, and its own call's changes. A value lasts until the next lookup.
type latest struct {
	store   *store
	changes *changes
	queued  [2]*group
	it      *pebble.Iterator
}

func (l *latest) get(k key) (value []byte, found bool, err error) {
	if value, found = l.changes.recent[string(k)]; found {
		return value, true, nil
	}
	if l.it == nil {
		// Groups move into pebble, so they are noted before pebble is.
		l.queued = l.store.queuedGroups()
		// Most lookups find nothing, and unlike Get an iterator can use the last level's Bloom filters.
		if l.it, err = l.store.db.NewIter(&pebble.IterOptions{UseL6Filters: true}); err != nil {
			return nil, false, err
		}
	}
	if value, found = l.store.queuedValue(l.queued, k); found {
		return value, true, nil
	}
	if !l.it.SeekPrefixGE(k) {
		return nil, false, l.it.Error()
	}
	value, err = l.it.ValueAndErr()
	return value, err == nil, err
}

func (l *latest) close() {
	if l.it != nil {
		_ = l.it.Close() // its errors were returned by get
	}
	l.it, l.queued = nil, [2]*group{}
}

func (l *latest) receipt(user userID, k idempotencyKey) (*receipt, error) {
	value, found, err := l.get(receiptKey(user, k))
	if !found {
		return nil, err
	}
	r, err := decodeReceipt(value)
	return &r, err
}

func (l *latest) hold(id ulid.ULID) (*hold, error) { return foundHold(l.get(holdKey(id))) }

func (l *latest) void(d day, at position) (*voidNote, error) {
	value, found, err := l.get(voidKey(d, at))
	if !found {
		return nil, err
	}
	return decodeDocument[voidNote](value)
}

func (l *latest) alerted(user userID, mark alertMark) (bool, error) {
	value, found, err := l.get(alertedKey(user, mark))
	size := decoder{data: value}
	// A mark of the first release does not say what the limit was.
	return found && (len(value) == 0 || limit(size.int()) == mark.size), err
}
