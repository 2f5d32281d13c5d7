package main

import (
	"reflect"
	"testing"
	"time"
)

// readsBack tries a record with each subset of its optional fields.
func readsBack[T any](t *testing.T, plain T, encode func(encoder, *T) encoder, decode func(*decoder) *T, options ...func(*T)) {
	t.Helper()
	for subset := range 1 << len(options) {
		want := plain
		for i, set := range options {
			if subset>>i&1 == 1 {
				set(&want)
			}
		}
		stored := encode(nil, &want)
		d := decoder{data: stored}
		if got := decode(&d); d.err != nil || d.hasMore() || !reflect.DeepEqual(*got, want) {
			t.Fatalf("got %+v and %v, want %+v", *got, d.err, want)
		}
		for end := range stored {
			decode(&decoder{data: stored[:end]}) // A value that is cut short must not cause a panic.
		}
	}
}

func TestRecordsReadBack(t *testing.T) {
	now, some := mustTime(t, testStart), amounts{{"input", 1200}, {"output", 0}}
	id := newULID(now)
	readsBack(t, event{id: id, endpoint: "a", countedAs: "a", quantity: 3, occurredAt: now.Add(-time.Hour)}, encoder.event,
		func(d *decoder) *event {
			ev := &event{id: id}
			d.event(ev)
			return ev
		},
		func(ev *event) { ev.countedAs = otherEndpoints }, func(ev *event) { ev.key = "k" }, func(ev *event) { ev.apiKey = id },
		func(ev *event) { ev.quantities = some }, func(ev *event) { ev.draws = []draw{{id, some[0], true}, {id, some[1], false}} },
		func(ev *event) { ev.pool, ev.pooledAs = "org", "a" }, func(ev *event) { ev.pool, ev.pooledAs = "org", otherEndpoints })
	readsBack(t, hold{id: id, user: "7", endpoint: "a", quantity: 3, day: 5, expires: now}, encoder.hold, (*decoder).hold,
		func(h *hold) { h.quantities = some }, func(h *hold) { h.settledQuantities = some },
		func(h *hold) { h.pool = "org" }, func(h *hold) { h.renewed = now })
	readsBack(t, receipt{key: "k", work: work{operation: opRecord, endpoint: "a"}, id: id, ttl: time.Minute}, encoder.receipt,
		func(d *decoder) *receipt { return d.receipt("k") },
		func(r *receipt) { r.occurredAt = now.Add(1) }, func(r *receipt) { r.quantities = some },
		func(r *receipt) { r.work = work{operation: opSettle, holdID: id, quantities: r.quantities} })
	readsBack(t, tally{total: total{1, 2}}, encoder.tally, func(d *decoder) *tally { return new(d.tally()) },
		func(t *tally) { t.Quantities = some }, func(t *tally) { t.credited = some })
	readsBack(t, []window{{calls, perWindow, "", 1, now}, {"input", "hour", "a", 9, now.Add(1)}},
		func(e encoder, all *[]window) encoder { return e.windows(*all) }, func(d *decoder) *[]window { return new(d.windows()) })
}

func TestPlainEventHasNoTail(t *testing.T) {
	now := mustTime(t, testStart)
	ev := event{id: newULID(now), endpoint: "a", countedAs: "a", quantity: 1, occurredAt: now}
	equal(t, "the stored bytes", string(encoder(nil).event(&ev)), "\x02\x00\x02a\x00")
}
