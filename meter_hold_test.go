package main

import (
	"strings"
	"testing"
	"time"
)

func TestHoldReservesUntilSettled(t *testing.T) {
	r := newRig(t)
	r.setQuota("7", `"daily_limit":100,"monthly_limit":500`)
	id := r.hold("7", 80).want(201, `"expires_at":"2027-03-10T12:05:00Z","held":80,"used":0,"remaining":20`).field("hold_id")
	r.losePower()
	r.status("7").want(200, `"used":0,"held":80,"remaining":20,"limits":[{"held":80},{"held":80,"remaining":420}]`)
	r.hold("7", 21).want(429, `"reason":"daily_limit"`)
	event := r.settle(id, 130).want(200).field("event_id")
	r.status("7").want(200, `"used":130,"held":0,"remaining":0`)
	r.unchanged(func() {
		r.settle(id, 130).want(200, `"duplicate":true,"event_id":"`+event+`"`)
		r.settle(id, 131).want(409, `"code":"hold_closed"`)
		r.machine().delete("/holds/" + id).want(409)
	})
}

func TestDeletedHoldFreesItsRoom(t *testing.T) {
	r := newRig(t)
	id := r.hold("7", 1000).want(201).field("hold_id")
	r.machine().delete("/holds/" + id).want(204)
	r.restart()
	r.status("7").want(200, `"held":0,"remaining":1000`)
	r.unchanged(func() {
		r.machine().delete("/holds/" + id).want(204)
		r.settle(id, 1).want(409)
		r.settle("01ARZ3NDEKTSV4RRFFQ69G5FAV", 1).want(404)
		r.settle("nonsense", 1).invalid("hold_id")
		r.machine().post("/holds/"+id+"/settle", `{}`).invalid("quantity")
		r.machine().send("POST", "/holds", usageBody("7", "a")).invalid("quantity")
		r.hold("7", 1, `"ttl_seconds":86401`).invalid("ttl_seconds")
	})
}

func TestAbandonedHoldsLockNobodyOut(t *testing.T) {
	r := newRig(t, "DEFAULT_DAILY_LIMIT=10")
	r.hold("7", 6, `"ttl_seconds":90`).want(201)
	r.hold("7", 4, `"ttl_seconds":30`).want(201)
	r.consume("7", "a", quantity(4)).want(429).wantHeader("Retry-After", "30").wantHeader("RateLimit", `"day";r=0;t=30`)
	r.consume("7", "a", quantity(5)).want(429).wantHeader("Retry-After", "90")
	r.advance(90 * time.Second)
	r.consume("7", "a", quantity(10)).want(200)
}

func TestOpenHoldsAreBounded(t *testing.T) {
	r := newRig(t, "DEFAULT_DAILY_LIMIT=unlimited")
	wantStatuses(t, concurrently(maxOpenHolds+5, func(int) reply { return r.hold("7", 1) }), map[int]int{201: maxOpenHolds, 429: 5})
	r.hold("7", 1).want(429, `"reason":"open_holds"`).wantHeader("Retry-After", "300")
	r.advance(defaultHoldTTL)
	r.hold("7", 1).want(201, `"held":1`)
}

func TestConcurrentSettlesChargeOnce(t *testing.T) {
	r := newRig(t)
	id := r.hold("7", 10).want(201).field("hold_id")
	wantStatuses(t, concurrently(100, func(i int) reply { return r.settle(id, int64(7+i%2)) }), map[int]int{200: 50, 409: 50})
	equal(t, "events", r.verified(), 1)
}

func TestSettleAfterExpiryBillsTheHoldsDay(t *testing.T) {
	r := newRig(t)
	first, second := r.hold("7", 10).field("hold_id"), r.hold("7", 10).field("hold_id")
	r.settle(r.hold("7", 10).field("hold_id"), 0).want(200, `"quantity":0`)
	r.advance(defaultHoldTTL + lateWindow)
	r.runRetention()
	r.settle(first, 25).want(200, `"day_key":"2027-03-10"`)
	r.breakdown("7", "date=2027-03-10").want(200, `"total":2,"total_quantity":25`)
	r.advance(time.Second)
	r.settle(second, 25).want(404)
}

func TestHoldBindsOnlyItsOwnDayAndMonth(t *testing.T) {
	r := newRig(t)
	r.setQuota("7", `"daily_limit":10,"monthly_limit":15,"endpoint_limits":{"JOB":9,"other":9}`)
	r.setTime("2027-03-30T23:59:00Z")
	r.hold("7", 8).want(201)
	r.status("7").want(200, `"limits":[{"held":8},{"held":8},{"endpoint":"JOB","held":8},{"held":0}]`)
	r.advance(time.Minute)
	r.status("7").want(200, `"held":0,"remaining":7`)
	r.setTime("2027-03-31T23:59:00Z")
	r.hold("7", 8).want(201)
	r.advance(time.Minute)
	r.status("7").want(200, `"remaining":10`)
}

func TestRetriedHoldIsTheSameHold(t *testing.T) {
	r := newRig(t)
	id := r.hold("7", 600, keyed("k")).want(201).field("hold_id")
	r.advance(time.Minute)
	r.hold("7", 600, keyed("k")).want(201, `"duplicate":true,"held":600,"expires_at":"2027-03-10T12:05:00Z","hold_id":"`+id+`"`)
}

func TestRetryOfADeletedHoldIsDecidedAfresh(t *testing.T) {
	r := newRig(t)
	first := r.hold("7", 600, keyed("k")).want(201).field("hold_id")
	r.machine().delete("/holds/" + first).want(204)
	r.setQuota("7", `"suspended":true`)
	r.unchanged(func() { r.hold("7", 600, keyed("k")).want(429, `"reason":"suspended"`) })
	r.setQuota("7", `"suspended":false`)
	wantStatuses(t, concurrently(20, func(int) reply { return r.hold("7", 600, keyed("k")) }), map[int]int{201: 20})
	second := r.hold("7", 600, keyed("k")).want(201, `"duplicate":true,"held":600`).field("hold_id")
	r.machine().delete("/holds/" + first).want(204)
	r.settle(first, 5).want(409)
	r.settle(second, 5).want(200)
	r.advance(oneDay)
	r.hold("7", 600, keyed("k")).want(201, `"duplicate":true,"held":0,"hold_id":"`+second+`"`)
	equal(t, "events", r.verified(), 1)
}

func TestRetryOfAnExpiredHoldIsDecidedAfreshAndBilledOnce(t *testing.T) {
	r := newRig(t)
	first := r.hold("7", 600, keyed("k")).want(201).field("hold_id")
	r.advance(defaultHoldTTL)
	r.consume("7", "a", quantity(500)).want(200)
	r.unchanged(func() { r.hold("7", 600, keyed("k")).want(429, `"reason":"daily_limit"`) })
	r.advance(oneDay)
	renewed := r.hold("7", 600, keyed("k")).want(201, `"held":600,"expires_at":"2027-03-11T12:10:00Z"`)
	equal(t, "it is a duplicate", strings.Contains(renewed.text, "duplicate"), false)
	r.losePower()
	r.hold("7", 600, keyed("k")).want(201, `"duplicate":true,"held":600,"expires_at":"2027-03-11T12:10:00Z"`)
	r.settle(first, 9).want(200, `"day_key":"2027-03-11"`)
	r.settle(renewed.field("hold_id"), 9).want(200, `"duplicate":true`)
	r.restart()
	r.status("7").want(200, `"used":9,"held":0`)
}

func TestExpiredHoldsTakeNoMemory(t *testing.T) {
	r := newEmbeddedRig(t, "DEFAULT_DAILY_LIMIT=unlimited")
	r.status("7").want(200)
	before := r.ledger.accounts.bytes()
	wantStatuses(t, concurrently(300, func(int) reply { return r.hold("7", 1) }), map[int]int{201: 300})
	r.advance(defaultHoldTTL)
	r.status("7").want(200, `"held":0`)
	equal(t, "bytes of the account", r.ledger.accounts.bytes(), before)
}
