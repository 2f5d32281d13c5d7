package main

import (
	"cmp"
	"slices"
	"sort"
	"time"
)

// A holdSet is an account's live holds. A pool may have many, so a large set keeps the sums that
// it is asked for up to date. The zero value is empty. It is not safe for concurrent use.
type holdSet struct {
	byExpiry []*hold // the soonest first
	sums     map[sumKey]*tally
}

// fewHolds are summed anew each time.
const fewHolds = 16

func compareHolds(a, b *hold) int { return cmp.Or(a.expires.Compare(b.expires), a.id.Compare(b.id)) }

func (s *holdSet) add(h *hold) {
	if i, found := slices.BinarySearchFunc(s.byExpiry, h, compareHolds); !found {
		s.byExpiry = slices.Insert(s.byExpiry, i, h)
		s.count(h, 1)
	}
}

func (s *holdSet) has(h *hold) bool {
	_, found := slices.BinarySearchFunc(s.byExpiry, h, compareHolds)
	return found
}

func (s *holdSet) remove(h *hold) {
	if i, found := slices.BinarySearchFunc(s.byExpiry, h, compareHolds); found {
		s.count(s.byExpiry[i], -1)
		s.deleteAt(i)
	}
}

// deleteAt closes the gap from the nearer end. Holds tend to be settled either in order or at once, so few move.
func (s *holdSet) deleteAt(i int) {
	if i > len(s.byExpiry)/2 {
		s.byExpiry = slices.Delete(s.byExpiry, i, i+1)
		return
	}
	copy(s.byExpiry[1:], s.byExpiry[:i])
	if s.byExpiry[0], s.byExpiry = nil, s.byExpiry[1:]; len(s.byExpiry) == 0 {
		*s = holdSet{}
	}
}

// dropExpired returns when the last of those that it drops expired, or the zero time.
func (s *holdSet) dropExpired(now time.Time) (last time.Time) {
	for len(s.byExpiry) > 0 && !s.byExpiry[0].expires.After(now) {
		s.count(s.byExpiry[0], -1)
		last = s.byExpiry[0].expires
		s.deleteAt(0)
	}
	return last
}

func (s *holdSet) count(h *hold, factor int64) {
	for key, sum := range s.sums {
		if key.covers(h.day, h.endpoint) {
			sum.addTimes(new(h.tally()), factor)
		}
	}
}

// held sums one meter over the holds that a key covers.
func (s *holdSet) held(key sumKey, meter meterName) (held int64) {
	if len(s.byExpiry) <= fewHolds {
		for _, h := range s.byExpiry {
			if key.covers(h.day, h.endpoint) {
				held += new(h.tally()).of(meter)
			}
		}
		return held
	}
	if s.sums[key] == nil {
		sum := new(tally)
		for _, h := range s.byExpiry {
			if key.covers(h.day, h.endpoint) {
				sum.add(new(h.tally()))
			}
		}
		if len(s.sums) >= maxHeldSums {
			s.sums = nil
		}
		s.sums = with(s.sums, key, sum)
	}
	return s.sums[key].of(meter)
}

// current leaves out the holds that were made while the clock was days ahead, which expire last.
func (s *holdSet) current(today day) []*hold {
	return s.byExpiry[:sort.Search(len(s.byExpiry), func(i int) bool { return s.byExpiry[i].isFromTheFuture(today) })]
}
