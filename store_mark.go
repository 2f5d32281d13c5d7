package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const markInterval = time.Second

// A mark is a file beside the store that says how many commits, or links, the store has reached, so that
// lost ones are noticed. It may be behind the store, and is never ahead. The zero mark precedes a new store.
type mark struct {
	storeID uint64
	flushed uint64 // the tables alone reach this link
	last    uint64 // the tables and logs reach this link
	suspect bool   // a read met damage, so the next start checks every table
}

const markLayout = "meterd store %x flushed %d last %d suspect %t\n"

func (m mark) encode() []byte {
	line := fmt.Appendf(nil, markLayout, m.storeID, m.flushed, m.last, m.suspect)
	return fmt.Appendf(line, "crc32 %08x\n", crc32.ChecksumIEEE(line))
}

// beside returns the path of a file in DATA_DIR.
func (o storeOptions) beside(name string) string { return o.fs.PathJoin(o.fs.PathDir(o.dir), name) }

// readBeside returns the start of a small file in DATA_DIR.
func (o storeOptions) readBeside(name string) ([]byte, error) {
	file, err := o.fs.Open(o.beside(name))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, 256))
}

func (o storeOptions) readMark() (m mark, found bool, err error) {
	text, err := o.readBeside(markFile)
	if errors.Is(err, fs.ErrNotExist) {
		return m, false, nil
	} else if err != nil {
		return m, false, err
	}
	_, err = fmt.Sscanf(string(text), markLayout, &m.storeID, &m.flushed, &m.last, &m.suspect)
	if err != nil || !bytes.Equal(text, m.encode()) {
		return m, false, fmt.Errorf("%s fails its checksum", o.beside(markFile))
	}
	return m, true, nil
}

// writeMark leaves the old mark or the new one, whenever power is lost.
func (o storeOptions) writeMark(m mark) error {
	path := o.beside(markFile)
	file, err := o.fs.Create(path+".partial", vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = file.Write(m.encode())
	if err = firstError(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return firstError(o.fs.Rename(path+".partial", path), syncParent(o.fs, path))
}

// changeMark writes the mark, unless change leaves it as it was.
func (s *store) changeMark(change func(*mark)) error {
	s.markMu.Lock()
	defer s.markMu.Unlock()
	next := s.mark
	if change(&next); next == s.mark {
		return nil
	}
	err := s.writeMark(next)
	if err == nil {
		s.mark = next
	}
	return err
}

// anchor flushes a link to the tables, and notes it in the mark. A loss then shows even among
// records that were written with no links: a restore's, or an older meterd's.
func (s *store) anchor() error {
	batch := s.db.NewBatch()
	defer batch.Close()
	if err := s.chain.commit(batch); err != nil {
		return err
	}
	if err := s.db.Flush(); err != nil {
		return err
	}
	last := s.chain.onDisk.Load()
	return s.changeMark(func(m *mark) { m.storeID, m.flushed, m.last = s.chain.storeID, last, last })
}

// keepMark has the mark follow the commits, up to the last one.
func (s *store) keepMark() {
	for running, failing := true, false; running; {
		select {
		case <-time.After(markInterval):
		case <-s.stopped:
			running = false
		}
		// A mark that is behind does no harm at the next start, so a full disk need not stop the server.
		err := s.changeMark(func(m *mark) { m.last = s.chain.onDisk.Load() })
		if err != nil && !failing {
			s.log.Error("the store's mark of progress cannot be written", "error", err)
		}
		failing = err != nil
	}
}

// pebble takes a lost log, or a lost end of its MANIFEST, for a crash, and
// opens with what is left. To show such a loss, every commit adds a numbered
// link and removes the one before it. A whole store thus holds one link, which
// says how far it got, and a gap leaves a second one behind.

var afterLinks = key{tableLinks, 0xff}

type link struct {
	storeID uint64 // random and never 0, but no secret
	number  uint64
}

func (l link) key() key { return newKey(tableLinks).number(l.storeID).number(l.number) }

// lastLink returns the zero link for a store that has none yet. With
// inTables, it leaves out what is only in the logs.
func lastLink(db *pebble.DB, inTables bool) (last link, err error) {
	it, err := db.NewIter(&pebble.IterOptions{LowerBound: key{tableLinks}, UpperBound: afterLinks, OnlyReadGuaranteedDurable: inTables})
	if err != nil {
		return last, err
	}
	if it.First() {
		parts := keyDecoder(it.Key())
		last = link{parts.bigEndian(8), parts.bigEndian(8)}
		if it.Next() {
			err = errors.New("writes are missing from the middle of it")
		}
	}
	return last, firstError(it.Close(), err)
}

// A chain adds the next link to each commit. It has one writer at a time.
type chain struct {
	storeID uint64
	onDisk  atomic.Uint64 // the last link's number
}

func (c *chain) resume(last link) {
	c.storeID = cmp.Or(last.storeID, 1+rand.Uint64N(1<<63)) // A new store draws its id.
	c.onDisk.Store(last.number)
}

// commit syncs a batch with the next link in it.
func (c *chain) commit(batch *pebble.Batch) error {
	last := c.onDisk.Load()
	_ = batch.Set(link{c.storeID, last + 1}.key(), nil, nil) // Only an indexed batch can fail.
	if last > 0 {
		// A link is set only once, so this cancels it and leaves no tombstone for a start to walk over.
		_ = batch.SingleDelete(link{c.storeID, last}.key(), nil)
	}
	err := batch.Commit(pebble.Sync)
	if err == nil {
		c.onDisk.Store(last + 1)
	}
	return err
}
