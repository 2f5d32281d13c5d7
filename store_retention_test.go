package main

import (
	"crypto/rand"
	"strconv"
	"testing"
)

func (r *rig) records(table byte) (n int) {
	r.t.Helper()
	must(r.t, r.store.scan(key{table}, key{table + 1}, func(key, []byte) error {
		n++
		return nil
	}))
	return n
}

func TestRetentionGivesSpaceBackAndChangesNoTotal(t *testing.T) {
	r := rigOnDisk(t, t.TempDir(), "EVENT_RETENTION_DAYS=35", "DEFAULT_DAILY_LIMIT=unlimited")
	for range 30 {
		fillEndpoints(r, "7", rand.Text(), 1000)
	}
	r.void("7", r.record("7", "wrong").field("event_id")).want(200)
	hold := r.hold("7", 1, `"ttl_seconds":86400`).field("hold_id")
	r.advance(oneDay)
	r.record("7", "kept").want(201)
	const days = "from=2027-03-01&to=2027-03-31"
	totals := r.export(days)
	must(t, r.store.db.Flush())
	tableBytes := func() int64 { return r.store.db.Metrics().Total().TablesSize }
	before := tableBytes()

	r.advance(34 * oneDay)
	r.runRetention()
	equal(t, "events on their last day", r.verified(), 30_002)
	r.advance(oneDay)
	r.runRetention()
	equal(t, "events and voids", [2]int{r.records(tableEvents), r.records(tableVoids)}, [2]int{1, 0})
	if after := tableBytes(); after > before/5 {
		t.Fatalf("tables took %d bytes, and still take %d", before, after)
	}
	r.restart()
	equal(t, "totals", r.export(days), totals)
	equal(t, "events", r.verified(), 1)
	r.admin().get("/usage/7/events?date=2027-03-10").want(410, `"code":"events_removed"`)
	r.settle(hold, 5).want(200, `"day_key":"2027-03-10"`)
	r.admin().get("/usage/7/events?date=2027-03-10").want(200, `"events":[{"quantity":5}]`)
}

func TestReceiptsAndHoldsGoAfterTheir35Days(t *testing.T) {
	r := newEmbeddedRig(t)
	for batch := range 5 {
		events := make([]string, maxBatchEvents)
		for i := range events {
			events[i] = usageBody("8", "a", keyed(strconv.Itoa(batch*maxBatchEvents+i)))
		}
		r.batch(events...).want(200)
	}
	r.record("7", "a", keyed("old")).want(201)
	r.hold("7", 1).want(201)
	r.settle(r.hold("7", 1).field("hold_id"), 1).want(200)
	r.advance(lateWindow)
	r.runRetention()
	r.record("7", "a", keyed("old")).want(201, `"duplicate":true`)
	r.record("7", "a", keyed("new")).want(201)
	equal(t, "holds", r.records(tableHolds), 2)

	r.advance(oneDay)
	r.runRetention()
	equal(t, "holds and their index", [2]int{r.records(tableHolds), r.records(tableStandings)}, [2]int{0, 0})
	r.record("7", "b", keyed("old")).want(201)
	r.advance(7 * oneDay)
	r.runRetention()
	equal(t, "receipts once their week has gone", r.records(tableReceipts), 2)
	equal(t, "events", r.verified(), 5004)
}
