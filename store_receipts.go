package main

import (
	"context"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

// Receipts are stored by the week in which their 35 days begin. Only the current week's
// tables are ever compacted, and an old week is removed whole.
func receiptWeek(r *receipt) day { return weekOf(r.begins()) }

func weekOf(instant time.Time) day { return utcDay(instant) / 7 * 7 }

func (r *receipt) begins() time.Time { return r.id.Timestamp().Add(r.ttl.Truncate(time.Second)) }

// lapsed is true of a receipt that has expired, and only waits for the rest of its week.
func (r *receipt) lapsed(horizon time.Time) bool { return r.begins().Before(horizon) }

func (r reader) receiptHorizon() (time.Time, error) {
	horizon, err := r.metaNumber(metaReceiptsFrom)
	return time.UnixMilli(horizon), err
}

// receiptWeeks lists those that have receipts, oldest first.
func (r reader) receiptWeeks() ([]day, error) { return r.daysIn(tableReceipts, allDays) }

// daysIn lists the days that have rows in a table that is keyed by day first.
func (r reader) daysIn(table byte, days span) (found []day, err error) {
	err = r.iterate(newKey(table).day(days.from), newKey(table).day(days.to+1), func(it *pebble.Iterator) error {
		for more := it.First(); more; more = it.SeekGE(newKey(table).day(found[len(found)-1] + 1)) {
			parts := keyDecoder(it.Key())
			if found = append(found, parts.keyDay()); parts.err != nil {
				return parts.err
			}
		}
		return it.Error()
	})
	return found, err
}

// A receiptIndex says where a receipt may be. Nearly every key is new, and for those it spares the store any read.
type receiptIndex struct {
	horizon atomic.Int64 // in Unix milliseconds
	filter  *keyFilter   // It is replaced only while no update runs.

	mu    sync.Mutex
	weeks atomic.Pointer[[]day] // oldest first
}

// weeksOf takes a receipt's key without its table and week.
func (x *receiptIndex) weeksOf(name []byte) []day {
	if x.filter.isComplete.Load() && !x.filter.mayHave(name) {
		return nil
	}
	return *x.weeks.Load()
}

func (x *receiptIndex) add(week day, name []byte) {
	if x.filter.add(name); !slices.Contains(*x.weeks.Load(), week) {
		x.changeWeeks(func(weeks []day) []day { return append(weeks, week) })
	}
}

func (x *receiptIndex) changeWeeks(change func([]day) []day) {
	x.mu.Lock()
	defer x.mu.Unlock()
	weeks := change(slices.Clone(*x.weeks.Load()))
	slices.Sort(weeks)
	x.weeks.Store(new(slices.Compact(weeks)))
}

// A keyFilter is a Bloom filter that keeps each key within one word, so that a lookup touches memory once.
type keyFilter struct {
	seed       maphash.Seed
	words      []atomic.Uint64
	keys       atomic.Int64
	isComplete atomic.Bool // It has every stored key.
	isStale    atomic.Bool // Many of its keys have been removed from the store.
}

// A filter is made with 32 bits for each key, and made anew at 12, when it errs on about one key in 80.
const (
	filterBytesPerKey = 4
	fullFilterBits    = 12
	leastFilterBytes  = 4 << 20
)

func newKeyFilter(bytes int64) *keyFilter {
	return &keyFilter{seed: maphash.MakeSeed(), words: make([]atomic.Uint64, max(1, bytes/8))}
}

func (f *keyFilter) place(name []byte) (word *atomic.Uint64, bits uint64) {
	h := maphash.Bytes(f.seed, name)
	return &f.words[(h>>24)%uint64(len(f.words))], 1<<(h&63) | 1<<(h>>6&63) | 1<<(h>>12&63) | 1<<(h>>18&63)
}

func (f *keyFilter) add(name []byte) {
	word, bits := f.place(name)
	word.Or(bits)
	f.keys.Add(1)
}

func (f *keyFilter) mayHave(name []byte) bool {
	word, bits := f.place(name)
	return word.Load()&bits == bits
}

// loadReceiptIndex leaves the filter for refilter to fill, so that a start takes no longer with many receipts.
func (l *embeddedLedger) loadReceiptIndex() error {
	weeks, weeksErr := l.store.receiptWeeks()
	horizon, horizonErr := l.store.receiptHorizon()
	l.receipts.weeks.Store(&weeks)
	l.receipts.horizon.Store(horizon.UnixMilli())
	l.setFilter(newKeyFilter(min(leastFilterBytes, l.store.memory.receiptFilter)))
	l.receipts.filter.isComplete.Store(len(weeks) == 0)
	return firstError(weeksErr, horizonErr)
}

func (l *embeddedLedger) setFilter(f *keyFilter) {
	if old := l.receipts.filter; old != nil {
		l.borrowed.Add(-int64(sliceBytes(old.words)))
	}
	l.receipts.filter = f
	l.borrowed.Add(int64(sliceBytes(f.words)))
}

// refilter builds a new filter if the old one is incomplete, stale or too small. Meanwhile lookups go to the store.
func (l *embeddedLedger) refilter(ctx context.Context) error {
	const storedReceiptBytes = 32 // about the least that one takes on disk
	old, most := l.receipts.filter, l.store.memory.receiptFilter
	bytes := int64(len(old.words)) * 8
	isFull := old.keys.Load()*fullFilterBits > bytes*8 && bytes+8 <= most
	if old.isComplete.Load() && !old.isStale.Load() && !isFull {
		return nil
	}
	stored, err := l.store.db.EstimateDiskUsage(key{tableReceipts}, key{tableReceipts + 1})
	if err != nil {
		return err
	}
	keys := max(old.keys.Load(), int64(stored)/storedReceiptBytes)
	filter := newKeyFilter(min(max(keys*filterBytesPerKey, leastFilterBytes), most))
	l.settingsLock.Lock()
	l.setFilter(filter)
	l.settingsLock.Unlock()
	if err := l.store.await(l.store.lastQueued()); err != nil {
		return err
	}
	err = l.store.sweepRange(ctx, key{tableReceipts}, key{tableReceipts + 1}, func(_ *writes, k key, _ []byte) error {
		filter.add(k[dayKeyBytes:])
		return nil
	})
	filter.isComplete.Store(err == nil)
	return err
}

// expireReceipts hides those whose 35 days began before the horizon, and removes the weeks that have no others.
func (l *embeddedLedger) expireReceipts(horizon time.Time) error {
	firstKept := weekOf(horizon)
	isOld := func(week day) bool { return week < firstKept }
	anyOld := slices.ContainsFunc(*l.receipts.weeks.Load(), isOld)
	err := l.store.write(func(w *writes) {
		if w.putMetaNumber(metaReceiptsFrom, horizon.UnixMilli()); anyOld {
			w.deleteRange(key{tableReceipts}, newKey(tableReceipts).day(firstKept))
		}
	})
	if err != nil {
		return err
	}
	if l.receipts.horizon.Store(horizon.UnixMilli()); anyOld {
		l.receipts.changeWeeks(func(weeks []day) []day { return slices.DeleteFunc(weeks, isOld) })
		l.receipts.filter.isStale.Store(true)
	}
	return nil
}
