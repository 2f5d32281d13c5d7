package main

import (
	"bytes"
	"encoding/json"

	"github.com/cockroachdb/pebble/v2"
)

// changes are the writes of one call. They reach the disk together.
type changes struct {
	batch pebble.Batch
	// recent repeats the records that the next call may look up before they are in pebble.
	recent  map[string][]byte
	scratch encoder
}

func (c *changes) isEmpty() bool { return c.batch.Empty() }

func (c *changes) reset() {
	c.batch.Reset()
	if len(c.recent) > 8 {
		c.recent = nil // walking a large map stays slow after it is cleared
	}
	clear(c.recent)
}

// Only an indexed batch can fail in these three, and this one is not.
func (c *changes) delete(k key)             { _ = c.batch.Delete(k, nil) }
func (c *changes) deleteRange(from, to key) { _ = c.batch.DeleteRange(from, to, nil) }
func (c *changes) put(k key, value []byte)  { _ = c.batch.Set(k, value, nil) }

func (c *changes) putRecent(k key, value []byte) {
	c.put(k, value)
	if c.recent == nil {
		c.recent = map[string][]byte{}
	}
	c.recent[string(k)] = bytes.Clone(value)
}

// A document is a record that changes seldom, and is stored as JSON.
type document interface {
	quota | plan | rules | userKey | auditEntry | alert | voidNote | steadyState
}

func encodeDocument[D document](d *D) []byte {
	encoded, err := json.Marshal(d)
	if err != nil {
		panic(err) // these types hold nothing that JSON cannot
	}
	return encoded
}

func (c *changes) putMetaNumber(name metaName, n int64) { c.put(metaKey(name), encoder(nil).int(n)) }

func (c *changes) putTimezone(zone string) { c.put(metaKey(metaTimezone), []byte(zone)) }

func (c *changes) putEvent(ev *event) {
	c.scratch = ev.encode(c.scratch[:0])
	c.put(eventKey(ev.day, ev.position), c.scratch)
}

func (c *changes) putCounter(user userID, d day, row *counter) {
	c.scratch = row.encode(c.scratch[:0])
	c.put(counterKey(user, d, row.endpoint()), c.scratch)
}

func (c *changes) putVoid(ev *event) {
	c.putRecent(voidKey(ev.day, ev.position), encodeDocument(ev.void))
}

func (c *changes) putReceipt(user userID, k idempotencyKey, r *receipt) {
	c.scratch = r.encode(c.scratch[:0])
	c.putRecent(receiptKey(user, k), c.scratch)
}

func (c *changes) putHold(h *hold) {
	c.scratch = h.encode(c.scratch[:0])
	c.putRecent(holdKey(h.id), c.scratch)
	if h.state == holdOpen {
		c.put(openHoldKey(h), c.scratch)
	} else {
		c.delete(openHoldKey(h))
	}
}

func (c *changes) deleteHold(h *hold) {
	c.delete(holdKey(h.id))
	if h.state == holdOpen {
		c.delete(openHoldKey(h))
	}
}

func (c *changes) putQuota(user userID, before, after *quota) {
	if before.Plan != "" {
		c.delete(planUsersPrefix(before.Plan).user(user))
	}
	if after.Plan != "" {
		c.put(planUsersPrefix(after.Plan).user(user), nil)
	}
	if after.Deleted && len(after.Billing) == 0 {
		c.delete(quotaKey(user))
	} else {
		c.put(quotaKey(user), encodeDocument(after))
	}
}

func (c *changes) putPlan(p *plan)          { c.put(planKey(p.Name), encodeDocument(p)) }
func (c *changes) removePlan(name planName) { c.delete(planKey(name)) }

func (c *changes) putUserKey(hash keyHash, k *userKey) {
	c.put(keyHashKey(hash), encodeDocument(k))
	c.put(keyIDKey(k.ID), hash[:])
	c.put(keyOwnerPrefix(k.User).id(k.ID), hash[:])
}

func (c *changes) deleteUserKey(hash keyHash, k *userKey) {
	c.delete(keyHashKey(hash))
	c.delete(keyIDKey(k.ID))
	c.delete(keyOwnerPrefix(k.User).id(k.ID))
}

func (c *changes) putAudit(at position, entry *auditEntry) {
	c.put(auditKey(at), encodeDocument(entry))
}

func (c *changes) putAlerted(user userID, mark alertMark) {
	c.putRecent(alertedKey(user, mark), encoder(nil).int(int64(mark.size)))
}

func (c *changes) putAlert(a *alert)    { c.put(outboxKey(a), encodeDocument(a)) }
func (c *changes) deleteAlert(a *alert) { c.delete(outboxKey(a)) }
