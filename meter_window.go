package main

import (
	"slices"
	"time"
)

// A window is what has been counted under a limit since its period was opened.
type window struct {
	meter    meterName
	per      period
	endpoint endpoint
	used     int64
	ends     time.Time
}

func (d *draft) windows() []window {
	if d.changes.windows != nil {
		return d.changes.windows
	}
	return d.stored.windows()
}

// windowOf returns a limit's open window and its place in the list. If it has none, it returns the one that would open now.
func (d *draft) windowOf(l *limit) (w window, place int) {
	w = window{meter: l.meter, per: l.per, endpoint: l.endpoint, ends: d.now.Add(l.window)}
	if l.name == rateLimit {
		w.per = perWindow // It keeps its count when rate_window_seconds is raised.
	}
	windows := d.windows()
	place = slices.IndexFunc(windows, func(old window) bool { return old.meter == w.meter && old.per == w.per && old.endpoint == w.endpoint })
	// One that ends later than a new one would was opened under a longer period. The second is for clocks that differ.
	if place >= 0 && windows[place].ends.After(d.now) && !windows[place].ends.After(w.ends.Add(time.Second)) {
		w = windows[place]
	}
	return w, place
}

// countInWindows adds to each window of an endpoint what change says, given its meter, when it was opened and how long it lasts.
func (d *draft) countInWindows(name endpoint, change func(meter meterName, opened time.Time, length time.Duration) int64) {
	if sets := d.terms.sets(); !d.terms.Rate.isNamed() && !slices.ContainsFunc(sets[:], func(s *limitSet) bool { return s != nil && s.hasWindows }) {
		return
	}
	for _, l := range d.terms.limits(make([]limit, 0, usualLimits), name) {
		if !l.per.isWindow() || !l.size.isFinite() {
			continue
		}
		w, _ := d.windowOf(&l)
		if by := change(l.meter, w.ends.Add(-l.window), l.window); by != 0 {
			w.used = min(max(0, w.used+by), maxExactInteger)
			d.setWindow(&l, w)
		}
	}
}

func (d *draft) setWindow(l *limit, w window) {
	if d.changes.windows == nil {
		open := append(make([]window, 0, len(d.windows())+1), d.windows()...)
		d.changes.windows = slices.DeleteFunc(open, func(old window) bool { return !old.ends.After(d.now) })
	}
	if _, place := d.windowOf(l); place >= 0 {
		d.changes.windows[place] = w
	} else {
		d.changes.windows = append(d.changes.windows, w)
	}
}

// countAdmitted counts a consume or a hold.
func (d *draft) countAdmitted(name endpoint, cost *tally) {
	d.countInWindows(name, func(meter meterName, _ time.Time, _ time.Duration) int64 { return cost.of(meter) })
}

// countRecorded counts work that is done, unless it is older than a window. A window on calls counts only decisions.
func (d *draft) countRecorded(name endpoint, cost *tally, age time.Duration) {
	d.countInWindows(name, func(meter meterName, _ time.Time, length time.Duration) int64 {
		if meter == calls || age >= length {
			return 0
		}
		return cost.of(meter)
	})
}

// countEnded corrects a hold to its real cost in the windows that it was counted in. What it did not hold counts as a record.
func (d *draft) countEnded(h *hold, cost *tally) {
	d.countInWindows(h.endpoint, func(meter meterName, opened time.Time, _ time.Duration) int64 {
		held := new(h.tally()).of(meter)
		if meter == calls || held > 0 && opened.Truncate(time.Millisecond).After(h.placed()) {
			return 0
		}
		return cost.of(meter) - held
	})
}
