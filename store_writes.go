package main

import (
	"bytes"

	"github.com/cockroachdb/pebble/v2"
)

// writes are the keys and values of one call. They reach the disk together.
type writes struct {
	batch pebble.Batch
	// recent repeats the records that the next call may look up before they are in pebble.
	recent  []recentRecord
	scratch encoder
}

type recentRecord struct {
	key   string
	value []byte
}

func (w *writes) isEmpty() bool { return w.batch.Empty() }

func (w *writes) reset() {
	w.batch.Reset()
	clear(w.recent)
	w.recent = w.recent[:0]
}

// Only an indexed batch can fail in these three, and this one is not indexed.
func (w *writes) delete(k key)             { _ = w.batch.Delete(k, nil) }
func (w *writes) deleteRange(from, to key) { _ = w.batch.DeleteRange(from, to, nil) }
func (w *writes) put(k key, value []byte)  { _ = w.batch.Set(k, value, nil) }

func (w *writes) putRecent(k key, value []byte) {
	w.put(k, value)
	w.recent = append(w.recent, recentRecord{string(k), bytes.Clone(value)})
}

func (w *writes) putMetaNumber(name metaName, n int64) { w.put(metaKey(name), encoder(nil).int(n)) }

// putSettings writes what differs.
func (w *writes) putSettings(before, after *settings) {
	putChanged(w, before.plans, after.plans, planKey)
	putChanged(w, before.meters, after.meters, meterKey)
	if after.closedThrough != before.closedThrough {
		w.putMetaNumber(metaClosed, int64(after.closedThrough))
	}
	if after.timezone != before.timezone {
		w.put(metaKey(metaTimezone), []byte(after.timezone))
	}
}

func putChanged[N comparable, D document](w *writes, before, after map[N]*D, keyOf func(N) key) {
	for name := range before {
		if after[name] == nil {
			w.delete(keyOf(name))
		}
	}
	for name, d := range after {
		if d != before[name] {
			w.put(keyOf(name), encodeDocument(d))
		}
	}
}

func (w *writes) putEvent(ev *storedEvent) {
	w.scratch = ev.encode(w.scratch[:0])
	w.put(eventKey(locateEvent(ev.id)), w.scratch)
}

func (w *writes) putCounter(user userID, c *counter) {
	w.scratch = w.scratch[:0].tally(&c.tally)
	w.put(counterKey(user, c.counterName), w.scratch)
}

func (w *writes) putDay(user userID, d *storedDay) {
	w.scratch = d.encode(w.scratch[:0])
	w.put(dayKey(user, d.day), w.scratch)
}

// putMemberTotal also indexes one that is new.
func (w *writes) putMemberTotal(pool userID, added *memberTotal, isNew bool) {
	w.scratch = w.scratch[:0].tally(&added.tally)
	if w.put(memberKey(pool, added.day, added.member), w.scratch); isNew {
		w.put(membershipPrefix(added.member).user(pool), nil)
	}
}

func (w *writes) putVoid(ev *event) { w.put(voidKey(locateEvent(ev.id)), encodeDocument(ev.void)) }

func (w *writes) putReceipt(user userID, r *receipt) {
	w.scratch = w.scratch[:0].receipt(r)
	w.putRecent(receiptKey(receiptWeek(r), user, r.key), w.scratch)
}

func (w *writes) putHold(h *hold) {
	w.scratch = w.scratch[:0].hold(h)
	w.putRecent(holdKey(h.id), w.scratch)
	if h.state == holdOpen {
		if w.put(openHoldKey(h.user, h), w.scratch); h.pool != "" {
			w.put(openHoldKey(h.pool, h), w.scratch)
		}
	}
}

// closeHold takes a hold out of the lists of open ones.
func (w *writes) closeHold(h *hold) {
	if h.state == holdOpen {
		if w.delete(openHoldKey(h.user, h)); h.pool != "" {
			w.delete(openHoldKey(h.pool, h))
		}
	}
}

func (w *writes) putGrant(g *grant) {
	w.put(grantKey(g.ID), encodeDocument(g))
	if w.put(grantOwnerPrefix(g.User).id(g.ID), nil); g.left() > 0 {
		w.put(unspentKey(g), nil)
	} else {
		w.delete(unspentKey(g))
	}
}

func (w *writes) putQuota(user userID, before, after *quota) {
	for _, r := range before.references() {
		w.delete(referencePrefix(r).user(user))
	}
	for _, r := range after.references() {
		w.put(referencePrefix(r).user(user), nil)
	}
	if after.isEmpty() {
		w.delete(quotaKey(user))
	} else {
		w.put(quotaKey(user), encodeDocument(after))
	}
}

func (w *writes) putAPIKey(k *apiKey) {
	w.putRecent(keyHashKey(k.hash[:]), encodeDocument(k))
	w.put(keyIDKey(k.ID), k.hash[:])
	w.put(keyOwnerPrefix(k.User).id(k.ID), k.hash[:])
}

func (w *writes) deleteAPIKey(k *apiKey) {
	w.delete(keyHashKey(k.hash[:]))
	w.delete(keyIDKey(k.ID))
	w.delete(keyOwnerPrefix(k.User).id(k.ID))
}

func (w *writes) putAudit(at position, entry *auditEntry) { w.put(auditKey(at), encodeDocument(entry)) }

func (w *writes) putRaisedAlert(user userID, a *raisedAlert) {
	w.putRecent(alertedKey(user, a.mark), encoder(nil).int(int64(a.mark.size)))
	w.putAlert(&alert{ID: a.id, Due: a.message.Timestamp, Body: encodeDocument(&a.message)})
}

func (w *writes) putAlert(a *alert) { w.put(outboxKey(a), encodeDocument(a)) }
