package main

import (
	"slices"
	"sync/atomic"
)

// A histogram counts observations for the metrics page.
type histogram struct {
	bounds  []int64
	perUnit float64        // observed values in one exposed unit
	counts  []atomic.Int64 // one more than bounds
	sum     atomic.Int64
}

func newHistogram(perUnit float64, bounds ...int64) *histogram {
	return &histogram{bounds: bounds, perUnit: perUnit, counts: make([]atomic.Int64, len(bounds)+1)}
}

func newDurationHistogram() *histogram {
	return newHistogram(1e9, 1e5, 2.5e5, 5e5, 1e6, 2.5e6, 5e6, 1e7, 2.5e7, 5e7, 1e8, 2.5e8, 1e9, 1e10)
}

func (h *histogram) observe(value int64) {
	bucket, _ := slices.BinarySearch(h.bounds, value)
	h.counts[bucket].Add(1)
	h.sum.Add(value)
}
