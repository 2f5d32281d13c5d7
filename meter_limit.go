package main

import (
	"encoding/json"
	"slices"
	"sort"
	"strconv"
	"sync"
	"time"
)

// A limit allows so much of a meter in each period. Decisions, alerts and reports know only this
// type; terms.limits turns the fields of plans and quotas into it.
type limit struct {
	meter    meterName
	per      period
	window   time.Duration // how long the period is, if it is a window
	endpoint endpoint      // If set, only this endpoint counts.
	size     limitSize
	enforce  *bool // nil leaves it to the plan or the quota
	stopsAll bool  // While it has no room, it also refuses the calls that do not use its meter.

	name   reason // the field that set it, and the reason when it refuses
	source source
}

// sameAs reports whether two limits bound the same thing, so that one replaces the other.
func (l *limit) sameAs(other *limit) bool {
	return l.meter == other.meter && l.per == other.per && compareFold(l.endpoint, other.endpoint) == 0
}

func (l *limit) isEnforced() bool { return l.enforce == nil || *l.enforce }

// isAllowance is true of the limit that invoices count as included, and that grants add to.
func (l *limit) isAllowance() bool { return l.per == perMonth && l.endpoint == "" }

// policy tells a limit from the others on its endpoint.
func (l *limit) policy() string {
	if l.name == meterLimit {
		return string(l.meter) + "-" + string(l.per)
	}
	return string(l.name)
}

// A period is a day, a billing cycle, or a window. A window is opened by the first call after the last one ended.
type period string

const (
	perDay    period = "day"
	perMonth  period = "month"
	perWindow period = "window" // of a rate_limit whose length has no name
)

var namedWindows = [...]struct {
	per    period
	length time.Duration
}{{"second", time.Second}, {"minute", time.Minute}, {"hour", time.Hour}}

func (p period) isWindow() bool { return p != perDay && p != perMonth }

// length is 0 for all but a named window.
func (p period) length() time.Duration {
	for _, w := range namedWindows {
		if w.per == p {
			return w.length
		}
	}
	return 0
}

func windowPeriod(length time.Duration) period {
	for _, w := range namedWindows {
		if w.length == length {
			return w.per
		}
	}
	return perWindow
}

// A source says where a limit was set.
type source string

const (
	fromOverride source = "override"
	fromPlan     source = "plan"
	fromDefault  source = "default"
)

// A limitSize is 0 or more, or unlimited.
type limitSize int64

const unlimited limitSize = -1

func (s limitSize) isFinite() bool { return s != unlimited }

// orNull is the size as replies show it.
func (s limitSize) orNull() *int64 { return nullUnless(s.isFinite(), int64(s)) }

func (s limitSize) MarshalJSON() ([]byte, error) {
	if s == unlimited {
		return []byte(`"unlimited"`), nil
	}
	return strconv.AppendInt(nil, int64(s), 10), nil
}

func (s *limitSize) UnmarshalJSON(data []byte) error {
	if string(data) == `"unlimited"` {
		*s = unlimited
		return nil
	}
	return json.Unmarshal(data, (*int64)(s))
}

// A limitSet is limits that can be looked up by endpoint. A nil one has none.
type limitSet struct {
	sorted     []limit          // by endpoint, in compareFold order
	patterns   func() []pattern // the same limits as the gate reads them, compiled at its first call
	hasWindows bool
}

func newLimitSet(limits []limit) *limitSet {
	slices.SortStableFunc(limits, func(a, b limit) int { return compareFold(a.endpoint, b.endpoint) })
	hasWindows := slices.ContainsFunc(limits, func(l limit) bool { return l.per.isWindow() })
	return &limitSet{limits, sync.OnceValue(func() []pattern { return compilePatterns(limits) }), hasWindows}
}

func (s *limitSet) all() []limit {
	if s == nil {
		return nil
	}
	return s.sorted
}

// on returns the limits of one endpoint, or for "" those that have none.
func (s *limitSet) on(name endpoint) []limit {
	if s == nil {
		return nil
	}
	all := s.sorted
	all = all[sort.Search(len(all), func(i int) bool { return compareFold(all[i].endpoint, name) >= 0 }):]
	end := 0
	for end < len(all) && compareFold(all[end].endpoint, name) == 0 {
		end++
	}
	return all[:end]
}

func (s *limitSet) has(l *limit) bool {
	return slices.ContainsFunc(s.on(l.endpoint), func(other limit) bool { return l.sameAs(&other) })
}

// without returns nil if no limit is left.
func (s *limitSet) without(drop func(limit) bool) *limitSet {
	if kept := slices.DeleteFunc(slices.Clone(s.all()), drop); len(kept) > 0 {
		return newLimitSet(kept)
	}
	return nil
}

// A limitEntry is a limit as the list in a plan or a quota spells it.
type limitEntry struct {
	Meter    meterName `json:"meter"`
	Per      period    `json:"per"`
	Limit    limitSize `json:"limit"`
	Endpoint endpoint  `json:"endpoint,omitzero"`
	Enforce  *bool     `json:"enforce,omitzero"`
	StopAll  bool      `json:"stop_all,omitzero"`
}

func (e limitEntry) limit() limit {
	return limit{e.Meter, e.Per, e.Per.length(), e.Endpoint, e.Limit, e.Enforce, e.StopAll, meterLimit, ""}
}

func entriesOf(limits []limit) []limitEntry {
	entries := []limitEntry{}
	for _, l := range limits {
		if l.name == meterLimit {
			entries = append(entries, limitEntry{l.meter, l.per, l.size, l.endpoint, l.enforce, l.stopsAll})
		}
	}
	return entries
}

func (s *limitSet) MarshalJSON() ([]byte, error) { return json.Marshal(entriesOf(s.sorted)) }

func (s *limitSet) UnmarshalJSON(data []byte) error {
	var entries []limitEntry
	err := json.Unmarshal(data, &entries)
	limits := make([]limit, len(entries))
	for i, e := range entries {
		limits[i] = e.limit()
	}
	*s = *newLimitSet(limits)
	return err
}

// endpointLimits are a set of daily limits on units, spelled as an object.
type endpointLimits limitSet

func newEndpointLimits(sizes map[endpoint]limitSize) *endpointLimits {
	limits := make([]limit, 0, len(sizes))
	for name, size := range sizes {
		limits = append(limits, limit{name: endpointLimit, meter: units, per: perDay, endpoint: name, size: size})
	}
	return (*endpointLimits)(newLimitSet(limits))
}

func (e *endpointLimits) set() *limitSet { return (*limitSet)(e) }

func (e *endpointLimits) MarshalJSON() ([]byte, error) {
	sizes := make(map[endpoint]limitSize, len(e.sorted))
	for _, l := range e.sorted {
		sizes[l.endpoint] = l.size
	}
	return json.Marshal(sizes)
}

func (e *endpointLimits) UnmarshalJSON(data []byte) error {
	var sizes map[endpoint]limitSize
	err := json.Unmarshal(data, &sizes)
	*e = *newEndpointLimits(sizes)
	return err
}
