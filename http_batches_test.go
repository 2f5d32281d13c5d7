package main

import (
	"slices"
	"testing"
)

func TestBatchedDecisionsAreMadeOneByOneInOrder(t *testing.T) {
	r := newPoolRig(t)
	r.addGrant("org", 10)
	r.setQuota("9", `"daily_limit":1,"enforce":false`)
	first := usageBody("7", "a", input(70), keyed("k"))
	events := []string{first, usageBody("8", "a", input(41)), first, usageBody("8", "a", input(40)), usageBody("7", "a", input(1)), usageBody("9", "a", quantity(2))}
	r.consumeBatch(events...).want(200, `"results":[{"allowed":true},{"allowed":false,"reason":"meter_limit","refused_by":{"remaining":40}},`+
		`{"allowed":true,"duplicate":true},{"allowed":true},{"allowed":false,"refused_by":{"remaining":0}},{"allowed":true,"over_limit":true}]`)
	r.losePower()
	id := r.consume("7", "a", input(70), keyed("k")).want(200, `"duplicate":true`).field("event_id")
	r.consumeBatch(first).want(200, `"results":[{"event_id":"`+id+`"}]`)
	r.wantGrants("org", `"drawn":10`)
	equal(t, "events", r.verified(), 3)
}

func TestMalformedItemFailsTheWholeBatchOfDecisions(t *testing.T) {
	r := newMeterRig(t)
	r.setQuota("7", `"rate_limit":1`)
	good := usageBody("7", "a", keyed("k"))
	r.unchanged(func() {
		r.consumeBatch(good, "{}", usageBody("7", "a", occurred(testStart)), usageBody("7", "a", quantities(`"typo":1`)), usageBody("7", "b", keyed("k"))).want(422,
			`"errors":[{"index":1,"field":"user_id"},{"index":2,"field":"occurred_at"},{"index":3,"field":"quantities"},{"index":4,"field":"idempotency_key"}]`)
		r.consumeBatch(slices.Repeat([]string{good}, maxBatchEvents+1)...).invalid("events")
		r.machine().with("Idempotency-Key", "k").post("/usage/consume/batch", `{"events":[%s]}`, good).invalid("Idempotency-Key")
		r.consumeBatch().want(200, `"results":[]`)
	})
	r.consumeBatch(good, usageBody("7", "a")).want(200, `"results":[{"allowed":true},{"reason":"rate_limit","retry_after":60}]`)
}
