package main

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

const oneYear = 365 * oneDay

func TestWrongClockLeavesNoLastingDamage(t *testing.T) {
	for _, wrongBy := range []time.Duration{oneYear, 40 * oneDay, 3 * oneDay, -oneYear} {
		for _, restarts := range []bool{false, true} {
			t.Run(fmt.Sprint(wrongBy, restarts), func(t *testing.T) {
				r := newRig(t, "EVENT_RETENTION_DAYS=35")
				move := func(step time.Duration) {
					r.runRetention()
					if r.jump(step); restarts {
						r.losePower()
					}
					r.runRetention()
				}
				r.record("7", "a", keyed("before")).want(201)
				hold := r.hold("7", 9).field("hold_id")
				move(wrongBy)
				r.record("7", "a", keyed("meanwhile")).want(201)
				r.setQuota("7", `"monthly_limit":99,"billing_day":5`)
				move(-wrongBy)

				r.record("7", "a", keyed("before")).want(201, `"duplicate":true`)
				r.record("7", "a", keyed("meanwhile")).want(201, `"duplicate":true`)
				r.status("7").want(200, `"used":1,"held":9`)
				r.settle(hold, 9).want(200)
				r.admin().get("/usage/7/events?limit=1").want(200, fmt.Sprintf(`"events":[{"quantity":9,"recorded_at":%q}]`, testStart))
				r.setQuota("7", `"billing_day":20`)
				r.admin().get("/audit?limit=1").want(200, `"entries":[{"after":{"billing_day":20}}]`)
				r.status("7").want(200, `"limits":[{},{"to":"2027-03-19"}]`)
				equal(t, "today's events are verified", r.verified() >= 2, true)

				r.advance(37 * oneDay)
				r.runRetention()
				r.admin().get("/usage/7/events?date=2027-03-10").want(410)
				r.record("7", "b", keyed("before")).want(201)
			})
		}
	}
}

func TestEventsOfARevisitedDayOverwriteNothing(t *testing.T) {
	r := newRig(t)
	for range 3 {
		for _, step := range []time.Duration{oneYear, -oneYear} {
			r.jump(step)
			r.record("7", "a").want(201)
			r.record("8", "a").want(201)
			r.restart()
		}
	}
	equal(t, "events", r.verified(), 12)
}

func TestHoldsSurviveAJumpOfTheClock(t *testing.T) {
	r := newRig(t)
	r.hold("7", 9).want(201)
	r.jump(time.Hour)
	r.status("7").want(200, `"held":0`)
	r.jump(oneYear)
	early := r.hold("7", 5).want(201).field("hold_id")
	r.jump(-oneYear)
	r.status("7").want(200, `"held":0`)
	r.jump(-time.Hour)
	r.status("7").want(200, `"held":9`)
	r.settle(early, 5).want(200, `"day_key":"2027-03-10"`)
}

func TestRetentionCatchesUpAfterALongStop(t *testing.T) {
	r := newRig(t, "EVENT_RETENTION_DAYS=100")
	r.runRetention()
	r.jump(oneYear)
	r.restart()
	r.record("7", "a").want(201)
	for range 100 {
		r.runRetention()
		r.advance(oneDay)
	}
	equal(t, "events on their last day", r.verified(), 1)
	r.advance(oneDay)
	r.runRetention()
	equal(t, "events", r.verified(), 0)
}

func TestRetentionThatWasPinnedAheadResumes(t *testing.T) {
	r := newEmbeddedRig(t)
	must(t, r.store.write(func(c *writes) { c.putMetaNumber(metaKeptFrom, int64(dayFromDate(2028, 2, 1))) }))
	r.runRetention()
	r.advance(oneDay)
	r.record("7", "a").want(201)
	equal(t, "events", r.verified(), 1)
}

func TestOnlyACloseAheadOfTheClockIsUndone(t *testing.T) {
	r := newRig(t)
	r.closeThrough("2027-02-28").want(200)
	r.unchanged(func() { r.admin().post("/usage/reopen", "").want(409, `"code":"day_closed"`) })
	r.jump(oneYear)
	r.closeThrough("2028-01-31").want(200)
	r.closeThrough("2028-02-29").want(200)
	r.jump(-oneYear)
	contains(t, fmt.Sprint(r.meter.applyRetention(t.Context())), "POST /usage/reopen")
	r.status("7").want(200, `"day":"2028-03-01"`)
	r.admin().post("/usage/reopen", "").want(200, `"closed_through":"2027-02-28"`)
	r.losePower()
	r.record("7", "a").want(201, `"day_key":"2027-03-10"`)
	r.admin().get("/audit?limit=1").want(200, `"entries":[{"action":"usage.reopen","before":{"closed_through":"2028-02-29"}}]`)
	r.runRetention()
}

func TestHoldMadeAheadLocksNobodyOut(t *testing.T) {
	r := newRig(t)
	r.setQuota("7", `"monthly_limit":100`)
	r.jump(10 * oneDay)
	r.hold("7", 100).want(201)
	r.jump(-10 * oneDay)
	r.consume("7", "a", quantity(100)).want(200)
}

func TestWrongClockAtAFirstStartLeavesNoDamage(t *testing.T) {
	upgraded := newEmbeddedRig(t, "EVENT_RETENTION_DAYS=35")
	upgraded.record("7", "a", keyed("k")).want(201)
	upgraded.runRetention()
	must(t, upgraded.store.write(func(w *writes) { w.delete(metaKey(metaSteady)) })) // as the first release leaves it
	for _, r := range []*rig{upgraded, prepareRig(t, "EVENT_RETENTION_DAYS=35")} {
		for _, step := range []time.Duration{oneYear, -oneYear} {
			r.jump(step)
			r.restart()
			r.runRetention()
		}
		equal(t, "a duplicate", strings.Contains(r.record("7", "a", keyed("k")).want(201).text, "duplicate"), r == upgraded)
		equal(t, "events", r.verified(), 1)
	}
}

func TestHoldRetriedUnderAWrongClockIsBilledOnce(t *testing.T) {
	r := newRig(t)
	first := r.hold("7", 3, keyed("k")).want(201).field("hold_id")
	r.jump(oneYear)
	second := r.hold("7", 3, keyed("k")).want(201).field("hold_id")
	r.jump(-oneYear)
	r.settle(first, 3).want(200, `"day_key":"2027-03-10"`)
	r.settle(second, 3).want(200, `"duplicate":true`)
}
