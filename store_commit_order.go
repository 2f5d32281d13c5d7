package main

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/cockroachdb/pebble/v2"
)

// A sorter puts a group's writes in order of key, and keeps only the last write of each. A busy
// pool's rows are then written once a group, and pebble adds each event beside the last without a search.
type sorter struct {
	rows  []sortedRow
	order []rowOrder
}

const maxSortedRows = 1 << 15

type sortedRow struct {
	key, value []byte
	isDelete   bool
}

// A rowOrder has the start of a row's key, which settles nearly every comparison, and nothing for the collector to follow.
type rowOrder struct {
	first, second uint64
	place         int
}

func orderOf(k []byte, place int) rowOrder {
	var start [16]byte
	copy(start[:], k)
	return rowOrder{binary.BigEndian.Uint64(start[:]), binary.BigEndian.Uint64(start[8:]), place}
}

func (s *sorter) compare(a, b rowOrder) int {
	switch {
	case a.first != b.first:
		return cmp.Compare(a.first, b.first)
	case a.second != b.second:
		return cmp.Compare(a.second, b.second)
	}
	return cmp.Or(bytes.Compare(s.rows[a.place].key, s.rows[b.place].key), a.place-b.place)
}

// sort returns the batch itself if it is very large, or has a write whose place matters, such as the removal of a range. Otherwise it closes it.
func (s *sorter) sort(db *pebble.DB, batch *pebble.Batch) *pebble.Batch {
	if batch.Count() > maxSortedRows {
		return batch
	}
	defer func() {
		clear(s.rows)
		s.rows, s.order = s.rows[:0], s.order[:0]
	}()
	for rows := batch.Reader(); len(rows) > 0; {
		kind, k, value, _, err := rows.Next()
		if err != nil || kind != pebble.InternalKeyKindSet && kind != pebble.InternalKeyKindDelete {
			return batch
		}
		s.order = append(s.order, orderOf(k, len(s.rows)))
		s.rows = append(s.rows, sortedRow{k, value, kind == pebble.InternalKeyKindDelete})
	}
	slices.SortFunc(s.order, s.compare)
	sorted := db.NewBatchWithSize(batch.Len() + 64)
	for i, at := range s.order {
		switch row := &s.rows[at.place]; {
		case i+1 < len(s.order) && bytes.Equal(row.key, s.rows[s.order[i+1].place].key):
		case row.isDelete:
			_ = sorted.Delete(row.key, nil) // Only an indexed batch can fail.
		default:
			_ = sorted.Set(row.key, row.value, nil)
		}
	}
	_ = batch.Close() // only returns the batch to its pool
	return sorted
}
