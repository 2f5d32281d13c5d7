package main

import (
	"fmt"
	"sync"
	"testing"
)

func (r *rig) recordKeyed(from, to int) reply {
	var events []string
	for i := from; i < to; i++ {
		events = append(events, usageBody(fmt.Sprint(1+i%7), "a", keyed(fmt.Sprint(i))))
	}
	return r.batch(events...)
}

func TestReceiptsAreFoundWhileTheFilterIsRebuilt(t *testing.T) {
	r := newEmbeddedRig(t)
	for week := range 3 {
		r.recordKeyed(1000*week, 1000*week+1000).want(200, `"duplicates":0`)
		r.advance(7 * oneDay)
	}
	r.losePower()
	r.recordKeyed(500, 1500).want(200, `"duplicates":1000`)
	var rebuilding sync.WaitGroup
	rebuilding.Go(func() {
		for range 20 {
			r.ledger.receipts.filter.isStale.Store(true)
			r.runRetention()
		}
	})
	for first := 3000; first < 6000; first += 50 {
		r.recordKeyed(first-50, first+50).want(200, `"duplicates":50`)
	}
	rebuilding.Wait()
	for first := 0; first < 6000; first += 1000 {
		r.recordKeyed(first, first+1000).want(200, `"duplicates":1000`)
	}
	reads := 0
	for i := range 1000 {
		reads += len(r.ledger.receipts.weeksOf(key{}.user("1").text(fmt.Sprint("new ", i))))
	}
	if reads > 20 {
		t.Fatalf("1,000 new keys took %d reads", reads)
	}
}

func TestRenewedReceiptIsStoredOnce(t *testing.T) {
	r := newEmbeddedRig(t)
	id := r.hold("7", 1, keyed("k")).want(201).field("hold_id")
	r.advance(8 * oneDay)
	r.hold("7", 1, keyed("k")).want(201, `"hold_id":"`+id+`"`)
	equal(t, "receipts", r.records(tableReceipts), 1)
	r.losePower()
	r.hold("7", 1, keyed("k")).want(201, `"duplicate":true`)
}
