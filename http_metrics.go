package main

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
)

// metrics counts requests and decisions. Every label is one of the program's constants.
type metrics struct {
	routes      []*routeStats
	unrouted    *routeStats
	decisions   map[reason]*atomic.Int64
	rateLimited atomic.Int64
	unlogged    atomic.Int64
}

// The results of a decision, besides the reasons for refusing.
const (
	resultAllowed   reason = "allowed"
	resultOverLimit reason = "over_limit"
	resultDuplicate reason = "duplicate"
)

func newMetrics() *metrics {
	m := &metrics{decisions: map[reason]*atomic.Int64{resultAllowed: {}, resultOverLimit: {}, resultDuplicate: {}}}
	for refusal := range reasonTexts {
		m.decisions[refusal] = new(atomic.Int64)
	}
	m.unrouted = m.addRoute("unrouted")
	return m
}

// countDecision takes the reason of a refusal, or "".
func (m *metrics) countDecision(result reason, overLimit, duplicate bool) {
	switch {
	case duplicate:
		result = resultDuplicate
	case overLimit:
		result = resultOverLimit
	case result == "":
		result = resultAllowed
	}
	m.decisions[result].Add(1)
}

type routeStats struct {
	pattern  string
	byStatus [600]atomic.Int64
	latency  *histogram
}

func (m *metrics) addRoute(pattern string) *routeStats {
	stats := &routeStats{pattern: pattern, latency: newDurationHistogram()}
	m.routes = append(m.routes, stats)
	return stats
}

// An exposition is a page in the Prometheus text format.
type exposition struct{ bytes.Buffer }

func (e *exposition) describe(name, kind, help string) {
	fmt.Fprintf(e, "# HELP meterd_%s %s\n# TYPE meterd_%s %s\n", name, help, name, kind)
}

func (e *exposition) single(name, kind, help string, value int64) {
	e.describe(name, kind, help)
	fmt.Fprintf(e, "meterd_%s %d\n", name, value)
}

// histogram takes one label, such as route="GET /me", or none.
func (e *exposition) histogram(name, label string, h *histogram) {
	var beforeBound, alone string
	if label != "" {
		beforeBound, alone = label+",", "{"+label+"}"
	}
	var count int64
	for i := range h.counts {
		bound := "+Inf"
		if i < len(h.bounds) {
			bound = strconv.FormatFloat(float64(h.bounds[i])/h.perUnit, 'g', -1, 64)
		}
		count += h.counts[i].Load()
		fmt.Fprintf(e, "meterd_%s_bucket{%sle=%q} %d\n", name, beforeBound, bound, count)
	}
	fmt.Fprintf(e, "meterd_%s_sum%s %g\nmeterd_%s_count%s %d\n", name, alone, float64(h.sum.Load())/h.perUnit, name, alone, count)
}

func (m *metrics) expose(e *exposition) {
	var used []*routeStats
	// Prometheus sees no rise in a series that is new, so the 5xx statuses are there from the start.
	faults := []int{codeInternal.status, codeOverloaded.status, codeOldProtocol.status}
	e.describe("requests_total", "counter", "Requests by route and status. A status below 500 appears once it has been sent.")
	for _, r := range m.routes {
		var total int64
		for status := range r.byStatus {
			n := r.byStatus[status].Load()
			if n > 0 || slices.Contains(faults, status) {
				fmt.Fprintf(e, "meterd_requests_total{route=%q,status=\"%d\"} %d\n", r.pattern, status, n)
			}
			total += n
		}
		if total > 0 {
			used = append(used, r)
		}
	}
	e.describe("request_duration_seconds", "histogram", "Time from a request's headers to its reply.")
	for _, r := range used {
		e.histogram("request_duration_seconds", fmt.Sprintf("route=%q", r.pattern), r.latency)
	}
	e.describe("decisions_total", "counter", "Consume, hold and gate decisions by result.")
	for _, result := range slices.Sorted(maps.Keys(m.decisions)) {
		fmt.Fprintf(e, "meterd_decisions_total{result=%q} %d\n", result, m.decisions[result].Load())
	}
	e.single("rate_limited_total", "counter", "Requests refused by the per-address limit.", m.rateLimited.Load())
}
