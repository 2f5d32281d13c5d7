package main

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

// maxPurgePause bounds the wait for the next purge, so that an erased id leaves the disk well within a day.
const maxPurgePause = 6 * time.Hour

// purgeIfDue follows an erasure with a purge. Since that rewrites the whole
// store, it then pauses for a second a megabyte, and later erasures share the next one.
func (l *embeddedLedger) purgeIfDue(ctx context.Context) error {
	s, e := l.store, &l.erasures
	last, due, err := s.get(metaKey(metaPurgeDue))
	pause := min(time.Duration(s.sizeBytes()>>20)*time.Second, maxPurgePause)
	if !due || l.clock().Sub(e.purgedAt).Abs() < pause {
		return err
	}
	if err := s.purge(ctx); err != nil {
		return err
	}
	e.purgedAt = l.clock()
	end, err := e.turn.takeTurn(ctx)
	defer end()
	if latest, _, getErr := s.get(metaKey(metaPurgeDue)); err != nil || !bytes.Equal(latest, last) {
		return firstError(err, getErr) // Another user was erased meanwhile.
	}
	return s.write(func(w *writes) { w.delete(metaKey(metaPurgeDue)) })
}

// purge takes all that has been deleted or overwritten out of the store's files.
func (s *store) purge(ctx context.Context) error {
	if err := s.rewriteTables(ctx); err != nil {
		return err
	}
	return s.replaceLogs(ctx)
}

// rewriteTables replaces every table. A compaction may move one to the last level as it is, with the keys of
// its deletions, and rewrites one there only to merge something into it. So this deletes the range keys
// of the whole store: there are none, but the deletion overlaps every table on its way down.
func (s *store) rewriteTables(ctx context.Context) error {
	old, err := s.tables()
	if err != nil {
		return err
	}
	if err := s.write(func(w *writes) { _ = w.batch.RangeKeyDelete(key{0}, afterLinks, nil) }); err != nil {
		return err
	}
	if err := s.outwaitViews(ctx); err != nil {
		return err
	}
	if err := s.compactAll(ctx); err != nil {
		return err
	}
	current, err := s.tables()
	for _, table := range current {
		// A piece of the deletion that is left may end at a key of an old table.
		if table.Properties.NumRangeKeyDels > 0 || slices.ContainsFunc(old, func(o pebble.SSTableInfo) bool { return o.FileNum == table.FileNum }) {
			return errors.New("a table was not rewritten after an erasure, so all will be again")
		}
	}
	return err
}

// outwaitViews waits for the views that are open now, since a compaction keeps what they can see.
func (s *store) outwaitViews(ctx context.Context) error {
	if err := s.db.Flush(); err != nil {
		return err
	}
	tables, err := s.tables()
	var newest pebble.SeqNum
	for _, table := range tables {
		newest = max(newest, table.LargestSeqNum)
	}
	for ; err == nil; err = ctx.Err() {
		if open := s.db.Metrics().Snapshots; open.Count == 0 || open.EarliestSeqNum > newest {
			break
		}
		time.Sleep(50 * time.Millisecond)
	}
	return err
}

func (s *store) tables() ([]pebble.SSTableInfo, error) {
	levels, err := s.db.SSTables(pebble.WithProperties())
	return slices.Concat(levels...), err
}

// compactAll takes everything to the last level. It goes a few tables at a time, which needs little free disk.
func (s *store) compactAll(ctx context.Context) error {
	const tablesPerStep = 16
	levels, err := s.db.SSTables()
	if err != nil {
		return err
	}
	from, last := key{0}, levels[len(levels)-1]
	for i := tablesPerStep; i < len(last); i += tablesPerStep {
		to := last[i].Largest.UserKey
		if err := s.db.Compact(ctx, from, to, false); err != nil {
			return err
		}
		from = to
	}
	return s.db.Compact(ctx, from, afterLinks, false)
}

// replaceLogs gets rid of the present logs and MANIFESTs. The latter have the first and last key of every
// table that there has been. pebble has no call for that, but starts new ones as it flushes and compacts.
func (s *store) replaceLogs(ctx context.Context) error {
	s.freshLogs.Store(true)
	defer s.freshLogs.Store(false)
	old, err := s.fs.List(s.dir)
	isOld := func(name string) bool {
		return (strings.HasSuffix(name, ".log") || strings.HasPrefix(name, "MANIFEST-")) && slices.Contains(old, name)
	}
	for names := old; err == nil && slices.ContainsFunc(names, isOld); {
		// An empty commit still adds a link.
		if err = firstError(s.await(s.submit(new(writes))), s.db.Compact(ctx, key{tableLinks}, afterLinks, false), ctx.Err()); err == nil {
			names, err = s.fs.List(s.dir)
		}
	}
	return firstError(err, syncParent(s.fs, s.fs.PathJoin(s.dir, "LOCK")))
}
