package main

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// load keeps what it has written if it fails, so a restore loads a store that it can throw away.
func (l *embeddedLedger) load(ctx context.Context, records iter.Seq2[*record, error]) (err error) {
	s := l.store
	path := s.fs.PathJoin(s.dir, "waiting-days")
	file, err := s.fs.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	defer func() { err = firstError(err, file.Close(), s.fs.Remove(path)) }()
	ld := loader{
		bulkWrites: bulkWrites{store: s}, mostUsers: int(s.memory.accounts / 512), newest: map[userID]position{},
		waiting: waitingDays{file: file, mostBytes: int(s.memory.accounts / 32)},
	}
	for r, err := range records {
		switch err = firstError(err, ctx.Err()); {
		case err != nil:
		case r.event != nil:
			err = ld.putLinked(r.event)
		case r.head != nil:
			ld.putSettings(l.settings, &r.head.settings)
			ld.put(metaKey(metaSteady), encodeDocument(&r.head.clock))
			ld.putMetaNumber(metaKeptFrom, int64(r.head.eventsKeptFrom))
		default:
			ld.putRecord(r)
		}
		if err = firstError(err, ld.submitIfLarge()); err != nil {
			return err
		}
	}
	err = ld.noteNewest()
	for _, d := range slices.Sorted(maps.Keys(ld.waiting.days)) { // These have no events.
		if err == nil {
			err = firstError(ctx.Err(), ld.putWaiting(d))
		}
	}
	if err = firstError(err, ld.drain()); err != nil {
		return err
	}
	return l.reload()
}

// A loader links each event to the one before it. It knows the last events
// of a bounded number of users, and keeps those of the others in their days' rows.
type loader struct {
	bulkWrites
	submitted ticket
	waiting   waitingDays
	mostUsers int
	last      eventPlace
	newest    map[userID]position // of the last event's day
	overflown bool                // on that day
}

// submitIfLarge lets the load go on while one part is on its way to the disk.
func (ld *loader) submitIfLarge() error {
	if !ld.isLarge() {
		return nil
	}
	defer ld.reset()
	err := ld.store.await(ld.submitted)
	ld.submitted = ld.store.submit(&ld.writes)
	return err
}

// drain makes all that was written readable.
func (ld *loader) drain() error { return firstError(ld.commit(), ld.store.await(ld.submitted)) }

func (ld *loader) putLinked(ev *event) error {
	_, at := locateEvent(ev.id)
	isSameDay := ev.day == ld.last.day
	if isSameDay && at <= ld.last.at {
		return fmt.Errorf("the event %s does not sort after the one before it", ev.id)
	}
	if !isSameDay || len(ld.newest) > ld.mostUsers {
		if err := ld.noteNewest(); err != nil {
			return err
		}
		ld.overflown = isSameDay
	}
	previous, known := ld.newest[ev.user]
	if !known && ld.overflown {
		row, err := ld.store.day(ev.user, ev.day)
		if err != nil {
			return err
		}
		previous = row.newest
	}
	if ld.putEvent(&storedEvent{*ev, previous}); ev.void != nil {
		ld.putVoid(ev)
	}
	ld.last, ld.newest[ev.user] = eventPlace{ev.day, at}, at
	return nil
}

// noteNewest commits the links into the rows of the last event's day. Its first call comes after the last counter, and sums the days.
func (ld *loader) noteNewest() (err error) {
	if ld.waiting.days == nil {
		ld.waiting.days = map[day]*waitingDay{}
		err = firstError(ld.drain(), ld.store.sumDays(ld.waiting.add))
	}
	if err == nil {
		err = ld.putWaiting(ld.last.day)
	}
	for _, user := range slices.Sorted(maps.Keys(ld.newest)) { // Their rows were written when the day overflowed.
		if err != nil {
			return err
		}
		var row storedDay
		row, err = ld.store.day(user, ld.last.day)
		row.newest = ld.newest[user]
		ld.putDay(user, &row)
		err = firstError(err, ld.submitIfLarge())
	}
	clear(ld.newest)
	return firstError(err, ld.drain())
}

// putWaiting writes a day's rows, and forgets the links that it has put in them.
func (ld *loader) putWaiting(d day) error {
	return ld.waiting.take(d, func(user userID, row storedDay) error {
		row.newest = ld.newest[user]
		delete(ld.newest, user)
		ld.putDay(user, &row)
		return ld.submitIfLarge()
	})
}

// waitingDays are the rows of tableDays until their newest events are known. They come by user and
// leave by day, so each is written once and in order of key, which spares pebble lookups and compactions.
type waitingDays struct {
	days      map[day]*waitingDay
	mostBytes int // in memory; the rest are in the file
	file      vfs.File
	fileBytes int64
	row       encoder
}

type waitingDay struct {
	inFile []filePart
	rest   encoder
}

type filePart struct{ start, size int64 }

func (w *waitingDays) add(user userID, row *storedDay) error {
	if w.days[row.day] == nil {
		w.days[row.day] = new(waitingDay)
	}
	d := w.days[row.day]
	w.row = row.encode(w.row[:0])
	if d.rest = append(d.rest.text(string(user)).int(int64(len(w.row))), w.row...); len(d.rest) < w.mostBytes/len(w.days) {
		return nil
	}
	part := filePart{w.fileBytes, int64(len(d.rest))}
	_, err := w.file.Write(d.rest)
	d.inFile, d.rest, w.fileBytes = append(d.inFile, part), nil, w.fileBytes+part.size
	return err
}

func (w *waitingDays) take(of day, visit func(userID, storedDay) error) error {
	d := w.days[of]
	if d == nil {
		return nil
	}
	delete(w.days, of)
	visitAll := func(data []byte) (err error) {
		for rows := (decoder{data: data}); rows.hasMore() && err == nil; {
			user := rows.user()
			row, rowErr := decodeDay(of, rows.take(rows.int()))
			err = firstError(rowErr, visit(user, row))
		}
		return err
	}
	for _, part := range d.inFile {
		data := make([]byte, part.size)
		if _, err := w.file.ReadAt(data, part.start); err != nil {
			return err
		}
		if err := visitAll(data); err != nil {
			return err
		}
	}
	return visitAll(d.rest)
}
