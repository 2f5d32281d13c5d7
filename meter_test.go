package main

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"
)

const oneDay = 24 * time.Hour

func TestRetryBillsOnce(t *testing.T) {
	r := newRig(t)
	first := r.record("7", "a", keyed("k"), quantity(5)).want(201).field("event_id")
	same := fmt.Sprintf(`"duplicate":true,"event_id":%q,"day_key":"2027-03-10"`, first)
	r.losePower()
	r.advance(oneDay)
	r.unchanged(func() {
		r.record("7", "a", keyed("k"), quantity(5)).want(201, same)
		for _, header := range []string{`k`, `"k"`} {
			r.machine().with("Idempotency-Key", header).send("POST", "/usage", usageBody("7", "a", quantity(5))).want(201, same)
		}
		r.batch(usageBody("7", "a", keyed("k"), quantity(5))).want(200, `"recorded":0,"duplicates":1`)
		r.record("7", "a", keyed("k"), quantity(5), occurred(testStart)).invalid("idempotency_key")
		r.machine().with("Idempotency-Key", "other").send("POST", "/usage", usageBody("7", "a", keyed("k"))).invalid("idempotency_key")
	})
	r.record("8", "b", keyed("k")).want(201)
	equal(t, "events", r.verified(), 2)
}

func TestConcurrentRetriesBillOnce(t *testing.T) {
	r := newRig(t)
	ids := make([]string, 400)
	wantStatuses(t, concurrently(len(ids), func(i int) reply {
		answer := r.consume("7", "a", keyed(strconv.Itoa(i%20)))
		ids[i] = answer.field("event_id")
		return answer
	}), map[int]int{200: len(ids)})
	for i, id := range ids {
		equal(t, "event id", id, ids[i%20])
	}
	r.status("7").want(200, `"used":20`)
}

func TestRetryIsAnsweredWhateverHappenedSince(t *testing.T) {
	r := newRig(t, "DEFAULT_DAILY_LIMIT=1")
	late := occurred(r.ago(34 * oneDay))
	id := r.record("7", "a", keyed("late"), late).want(201).field("event_id")
	r.void("7", id).want(200)
	r.consume("7", "a", keyed("last")).want(200)
	r.consume("7", "a", keyed("last")).want(200, `"allowed":true,"duplicate":true,"remaining":0`)
	r.advance(10 * oneDay)
	r.unchanged(func() { r.record("7", "a", keyed("late"), late).want(201, `"duplicate":true`) })
}

func TestRefusalIsNotRemembered(t *testing.T) {
	r := newRig(t, "DEFAULT_DAILY_LIMIT=1")
	r.consume("7", "a", keyed("k"), quantity(2)).want(429)
	r.setQuota("7", `"daily_limit":2`)
	r.consume("7", "a", keyed("k"), quantity(2)).want(200, `"used":2`)
}

func TestLateEventsCountOnTheirDay(t *testing.T) {
	r := newRig(t, "TIMEZONE=Asia/Tokyo")
	r.setTime("2027-03-10T14:58:00Z")
	r.record("7", "a", occurred(r.ago(lateWindow))).want(201, `"day_key":"2027-02-03"`)
	r.record("7", "a", occurred(r.ago(-maxEventLead))).want(201, `"day_key":"2027-03-11"`)
	r.record("7", "a", occurred("2027-03-09T16:00:00.123456789+01:00")).want(201, `"day_key":"2027-03-10"`)
	r.unchanged(func() {
		r.record("7", "a", occurred(r.ago(lateWindow+time.Second))).invalid("occurred_at")
		r.record("7", "a", occurred(r.ago(-maxEventLead-time.Second))).invalid("occurred_at")
		r.consume("7", "a", occurred(r.ago(0))).invalid("occurred_at")
	})
	r.admin().get("/usage/7/events").want(200, `"events":[{"occurred_at":"2027-03-09T15:00:00.123456789Z"}]`)
}

func TestResentBatchStoresOnlyWhatIsNew(t *testing.T) {
	r := newRig(t, "DEFAULT_DAILY_LIMIT=1")
	a, b, c := usageBody("7", "a", keyed("a")), usageBody("8", "b", keyed("b")), usageBody("7", "c", keyed("c"))
	r.batch(a, b, a).want(200, `"recorded":2,"duplicates":1`)
	r.batch(a, b, c).want(200, `"recorded":1,"duplicates":2`)
	r.batch().want(200, `"recorded":0,"duplicates":0`)
	r.status("7").want(200, `"used":2`)
	equal(t, "events", r.verified(), 3)
}

func TestBadBatchStoresNothingAndNamesEveryItem(t *testing.T) {
	r := newRig(t)
	r.record("7", "a", keyed("taken")).want(201)
	good := usageBody("7", "a", keyed("fresh"))
	r.unchanged(func() {
		r.batch(good, usageBody("7", "b", keyed("taken")), usageBody("0", "a"), usageBody("8", "a", occurred("2020-01-01T00:00:00Z")), "5",
			usageBody("7", "b", keyed("fresh")), usageBody("9", "a")).
			want(422, `"errors":[{"index":1,"field":"idempotency_key"},{"index":2,"field":"user_id"},{"index":3,"field":"occurred_at"},{"index":4},{"index":5}]`)
		r.batch(slices.Repeat([]string{good}, maxBatchEvents+1)...).invalid("events")
		r.machine().with("Idempotency-Key", "k").post("/usage/batch", `{"events":[]}`).invalid("Idempotency-Key")
		r.machine().post("/usage/batch", `{}`).invalid("events")
	})
	r.status("7").want(200, `"used":1`)
	r.status("9").want(200, `"used":0`)
	r.batch(good).want(200, `"recorded":1`)
}

func TestFailedBatchesDisturbNoOtherCall(t *testing.T) {
	r := newRig(t, "DEFAULT_DAILY_LIMIT=100")
	wantStatuses(t, concurrently(600, func(i int) reply {
		switch i % 3 {
		case 0:
			return r.batch(usageBody("7", "a", quantity(50)), usageBody("8", "a"), "{}")
		case 1:
			return r.batch(usageBody("9", "a"), usageBody("8", "a"))
		}
		return r.consume("7", "a")
	}), map[int]int{422: 200, 200: 300, 429: 100})
	r.status("8").want(200, `"used":200`)
	equal(t, "events", r.verified(), 500)
}

func TestAccountCacheStaysWithinItsBudget(t *testing.T) {
	r := prepareRig(t)
	r.cache = 256 << 10
	r.open()
	for round := range 2 {
		for user := range 3000 {
			r.consume(strconv.Itoa(user+1), "a").want(200, fmt.Sprintf(`"used":%d`, round+1))
		}
	}
	accounts := 0
	for i := range r.ledger.accounts.shards {
		accounts += len(r.ledger.accounts.shards[i].accounts)
	}
	if bytes := r.ledger.accounts.bytes(); bytes > r.cache*11/10 || accounts > 1500 {
		t.Fatalf("%d accounts take %d bytes, with a budget of %d", accounts, bytes, r.cache)
	}
}

// The two sizes should cost the same, whether the user is in memory or not.
func BenchmarkCheckByEventsInTheDay(b *testing.B) {
	for _, events := range []int{10, 1_000_000} {
		r := newEmbeddedRig(b)
		items := slices.Repeat([]*usage{{user: "7", work: work{operation: opRecord, endpoint: "a", quantity: 1}}}, min(events, 1000))
		for range events / len(items) {
			must(b, r.meter.writeBatch(b.Context(), items, nil, func(int, *outcome) {}))
		}
		for _, cached := range []bool{true, false} {
			b.Run(fmt.Sprintf("events=%d/cached=%t", events, cached), func(b *testing.B) {
				for b.Loop() {
					if !cached {
						a := r.ledger.accounts.lock("7")
						a.loadedOn = 0
						r.ledger.accounts.unlock(a)
					}
					if _, err := r.meter.check(b.Context(), items[0]); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}

func TestLongBatchSeesItsOwnEarlierEvents(t *testing.T) {
	r, in := newAlertRig(t)
	r.setQuota("7", `"daily_limit":"unlimited","endpoint_limits":{"a":25}`)
	var events []string
	for i := range 90 {
		events = append(events, usageBody("7", []string{"A", "b"}[i%2], keyed(strconv.Itoa(i%48))))
	}
	r.batch(events...).want(200, `"recorded":48,"duplicates":42`)
	in.deliver(r, 200, `"endpoint":"a","threshold":80,"used":20`)
}
