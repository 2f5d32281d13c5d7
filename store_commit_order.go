package main

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/cockroachdb/pebble/v2"
)

// A sorter puts a group's writes in order of key, and keeps only the last write of each. A busy
// pool's rows are then written once a group, and pebble adds each event beside the last without a search.
type sorter struct{ rows []sortedRow }

const maxSortedRows = 1 << 15

type sortedRow struct {
	key, value []byte
	place      int32
	isDelete   bool
}

// sort returns the batch itself if it is very large, or has a write whose place matters, such as the removal of a range. Otherwise it closes it.
func (s *sorter) sort(db *pebble.DB, batch *pebble.Batch) *pebble.Batch {
	if batch.Count() > maxSortedRows {
		return batch
	}
	defer func() {
		clear(s.rows)
		s.rows = s.rows[:0]
	}()
	for rows := batch.Reader(); len(rows) > 0; {
		kind, k, value, _, err := rows.Next()
		if err != nil || kind != pebble.InternalKeyKindSet && kind != pebble.InternalKeyKindDelete {
			return batch
		}
		s.rows = append(s.rows, sortedRow{k, value, int32(len(s.rows)), kind == pebble.InternalKeyKindDelete})
	}
	slices.SortFunc(s.rows, func(a, b sortedRow) int { return cmp.Or(bytes.Compare(a.key, b.key), cmp.Compare(a.place, b.place)) })
	sorted := db.NewBatchWithSize(batch.Len() + 64)
	for i, row := range s.rows {
		switch {
		case i+1 < len(s.rows) && bytes.Equal(row.key, s.rows[i+1].key):
		case row.isDelete:
			_ = sorted.Delete(row.key, nil) // Only an indexed batch can fail.
		default:
			_ = sorted.Set(row.key, row.value, nil)
		}
	}
	_ = batch.Close() // only returns the batch to its pool
	return sorted
}
