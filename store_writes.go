package main

import (
	"bytes"
	"encoding/json"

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

// A document is a record that changes seldom, and is stored as JSON.
type document interface {
	quota | plan | apiKey | auditEntry | alert | alertMessage | voidNote | steadyState
}

func encodeDocument[D document](d *D) []byte {
	encoded, err := json.Marshal(d)
	if err != nil {
		panic(err) // These types hold nothing that JSON cannot.
	}
	return encoded
}

func (w *writes) putMetaNumber(name metaName, n int64) { w.put(metaKey(name), encoder(nil).int(n)) }

// putSettings writes what differs.
func (w *writes) putSettings(before, after *settings) {
	for name := range before.plans {
		if after.plans[name] == nil {
			w.delete(planKey(name))
		}
	}
	for name, p := range after.plans {
		if p != before.plans[name] {
			w.put(planKey(name), encodeDocument(p))
		}
	}
	if after.closedThrough != before.closedThrough {
		w.putMetaNumber(metaClosed, int64(after.closedThrough))
	}
	if after.timezone != before.timezone {
		w.put(metaKey(metaTimezone), []byte(after.timezone))
	}
}

func (w *writes) putEvent(ev *storedEvent) {
	w.scratch = ev.encode(w.scratch[:0])
	w.put(eventKey(locateEvent(ev.id)), w.scratch)
}

func (w *writes) putCounter(user userID, c storedCounter) {
	w.scratch = c.encode(w.scratch[:0])
	w.put(counterKey(user, c.day, c.endpoint), w.scratch)
}

func (w *writes) putVoid(ev *event) { w.put(voidKey(locateEvent(ev.id)), encodeDocument(ev.void)) }

func (w *writes) putReceipt(user userID, r *receipt) {
	w.scratch = w.scratch[:0].receipt(r)
	w.putRecent(receiptKey(user, r.key), w.scratch)
}

func (w *writes) putHold(h *hold) {
	w.scratch = w.scratch[:0].hold(h)
	w.putRecent(holdKey(h.id), w.scratch)
	if h.state == holdOpen {
		w.put(openHoldKey(h), w.scratch)
	}
}

func (w *writes) putQuota(user userID, before, after *quota) {
	if before.Plan != "" {
		w.delete(planUsersPrefix(before.Plan).user(user))
	}
	if after.Plan != "" {
		w.put(planUsersPrefix(after.Plan).user(user), nil)
	}
	if after.Deleted && len(after.Billing) == 0 {
		w.delete(quotaKey(user))
	} else {
		w.put(quotaKey(user), encodeDocument(after))
	}
}

func (w *writes) putAPIKey(k *apiKey) {
	w.put(keyHashKey(k.hash[:]), encodeDocument(k))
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
