package main

import (
	"bytes"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/cockroachdb/pebble/v2"
)

// verify checks the records against each other, and then all that the store derives from them.
func (r reader) verify(step func() error) (*verification, error) {
	v, err := verifyRecords(r.records, step)
	if err != nil {
		return nil, err
	}
	return v, firstError(r.verifyDays(v), r.verifyIndexes(v))
}

// verifyDays checks the rows of tableDays against the counters and the links, in constant memory: a random
// hash is added for all that one side says and taken away for the other, so a day that agrees comes to zero.
func (r reader) verifyDays(v *verification) error {
	seed, sums, links := maphash.MakeSeed(), map[day]uint64{}, map[day]uint64{}
	hashSum := func(user userID, row storedDay) uint64 {
		row.newest = 0
		return maphash.Bytes(seed, row.encode(encoder(user)))
	}
	// Events step up from 0, and the row steps back.
	step := func(d day, user userID, from, to position) {
		type place struct {
			user userID
			at   position
		}
		links[d] += maphash.Comparable(seed, place{user, to}) - maphash.Comparable(seed, place{user, from})
	}
	keptFrom, keptErr := r.eventsKeptFrom()
	sumsErr := r.sumDays(func(user userID, sum *storedDay) error {
		sums[sum.day] += hashSum(user, *sum)
		return nil
	})
	rowsErr := r.scan(key{tableDays}, key{tableDays + 1}, func(k key, value []byte) error {
		row, err := decodeDay(new(keyDecoder(k)).keyDay(), value)
		sums[row.day] -= hashSum(dayUser(k), row)
		step(row.day, dayUser(k), row.newest, 0)
		return err
	})
	err := firstError(keptErr, sumsErr, rowsErr, r.scan(eventPrefix(keptFrom), key{tableEvents + 1}, func(k key, value []byte) error {
		ev, err := decodeEvent(k, value)
		step(ev.day, ev.user, ev.previous, ev.position())
		return err
	}))
	for _, d := range slices.Sorted(maps.Keys(sums)) {
		if sums[d] != 0 {
			v.mismatch(fmt.Sprintf("%s: a user's total of the day is not the sum of its counters", d))
		}
		if links[d] != 0 && d >= keptFrom {
			v.mismatch(fmt.Sprintf("%s: a user's event does not follow the one before it", d))
		}
	}
	return err
}

var indexNames = map[byte]string{
	tableStandings: "open holds and unspent grants", tableReferences: "what quotas name", tableGrantOwners: "grants by user",
	tableKeyIDs: "API keys by id", tableKeyOwners: "API keys by user", tableMemberships: "members' pools",
}

// verifyIndexes requires each key that writing the records anew would derive from them, and no other.
func (r reader) verifyIndexes(v *verification) error {
	var w writes
	derived, seen := map[byte]int{}, map[string]bool{} // A membership is derived from many totals.
	err := r.indexedRecords(func(one record) error {
		w.reset()
		w.putRecord(&one)
		for keys := w.batch.Reader(); ; {
			kind, k, value, more, err := keys.Next()
			if !more {
				return err
			}
			if kind != pebble.InternalKeyKindSet || indexNames[k[0]] == "" || seen[string(k)] {
				continue
			}
			if derived[k[0]]++; k[0] == tableMemberships {
				if len(seen) >= maxMembers {
					clear(seen)
				}
				seen[string(k)] = true
			}
			stored, found, err := r.get(k)
			if err != nil {
				return err
			} else if !found || one.quota == nil && !bytes.Equal(stored, value) {
				v.mismatch(fmt.Sprintf("the index of %s lacks %q", indexNames[k[0]], k[1:]))
			}
		}
	})
	for _, table := range slices.Sorted(maps.Keys(indexNames)) {
		err = firstError(err, r.scan(key{table}, key{table + 1}, func(key, []byte) error {
			derived[table]--
			return nil
		}))
		if derived[table] < 0 {
			v.mismatch(fmt.Sprintf("the index of %s has %d entries with no record", indexNames[table], -derived[table]))
		}
	}
	return err
}
