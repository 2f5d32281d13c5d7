package main

import (
	"errors"
	"math/rand/v2"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
)

// pebble takes a lost log, or a lost end of its MANIFEST, for a crash, and
// opens with what is left. To show such a loss, every commit adds a numbered
// link and removes the one before it. A whole store thus holds one link, which
// says how far it got, and a gap leaves a second one behind.

// tableLinks sorts after every record, so no backup holds a link. Its keys are a link's two numbers.
const tableLinks = 0xff

var afterLinks = key{tableLinks, 0xff}

var errGap = errors.New("writes are missing from the middle of it")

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
			err = errGap
		}
	}
	return last, firstError(it.Close(), err)
}

// A chain has one writer at a time.
type chain struct {
	storeID uint64
	onDisk  atomic.Uint64 // the last link's number
}

func (c *chain) resume(last link) {
	if c.storeID = last.storeID; last == (link{}) {
		c.storeID = 1 + rand.Uint64N(1<<63)
	}
	c.onDisk.Store(last.number)
}

// commit syncs a batch with the next link in it.
func (c *chain) commit(batch *pebble.Batch) error {
	last := c.onDisk.Load()
	err := batch.Set(link{c.storeID, last + 1}.key(), nil, nil)
	if err == nil && last > 0 {
		// A link is set only once, so this cancels it and leaves no tombstone for a start to walk over.
		err = batch.SingleDelete(link{c.storeID, last}.key(), nil)
	}
	if err == nil {
		err = batch.Commit(pebble.Sync)
	}
	if err == nil {
		c.onDisk.Store(last + 1)
	}
	return err
}
