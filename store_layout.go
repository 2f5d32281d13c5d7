package main

import (
	"bytes"
	"encoding/binary"
	"time"

	"github.com/oklog/ulid/v2"
)

// Inside DATA_DIR.
const (
	storeDir       = "store"
	markFile       = "store.mark"
	adminKeyFile   = "admin.key"
	machineKeyFile = "machine.key"
)

// A key is a table's byte and then its parts. Names carry their length and
// numbers have a fixed width, so no user's or day's prefix starts another's.
// Free text only ever comes last.
type key []byte

const (
	tableAudit     = 'a'  // position
	tableEvents    = 'e'  // day, position
	tableHolds     = 'h'  // hold id
	tableKeyIDs    = 'i'  // key id
	tableKeyHashes = 'k'  // SHA-256 of an API key
	tableAlerted   = 'l'  // first day of the period, user, limit and threshold
	tableMeta      = 'm'  // name
	tablePlanUsers = 'n'  // plan, user
	tableKeyOwners = 'o'  // user, key id
	tablePlans     = 'p'  // plan
	tableQuotas    = 'q'  // user
	tableReceipts  = 'r'  // user, idempotency key
	tableUsage     = 'u'  // user, then one of the two below
	tableVoids     = 'v'  // day, position
	tableOutbox    = 'w'  // due time, alert id
	tableLinks     = 0xff // store id, link number; it sorts after every record, so no backup holds one

	usageCounters  = 'd' // day, endpoint
	usageOpenHolds = 'h' // expiry, hold id
)

func newKey(table byte) key { return append(make(key, 0, 64), table) }

func (k key) name(name string) key       { return append(append(k, byte(len(name))), name...) }
func (k key) user(user userID) key       { return k.name(string(user)) }
func (k key) day(d day) key              { return binary.BigEndian.AppendUint32(k, uint32(d)+1<<31) }
func (k key) number(n uint64) key        { return binary.BigEndian.AppendUint64(k, n) }
func (k key) time(instant time.Time) key { return k.number(uint64(instant.UnixMilli())) }
func (k key) id(id ulid.ULID) key        { return append(k, id[:]...) }
func (k key) text(text string) key       { return append(k, text...) }

// end returns the first key after all those that start with k.
func (k key) end() key {
	end := bytes.Clone(k)
	for end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	end[len(end)-1]++
	return end
}

func usagePrefix(user userID) key { return newKey(tableUsage).user(user) }

func counterPrefix(user userID, d day) key { return append(usagePrefix(user), usageCounters).day(d) }

func counterKey(user userID, d day, name endpoint) key {
	return counterPrefix(user, d).text(string(name))
}

func openHoldPrefix(user userID) key { return append(usagePrefix(user), usageOpenHolds) }

func openHoldKey(h *hold) key { return openHoldPrefix(h.user).time(h.expires).id(h.id) }

func eventPrefix(d day) key           { return newKey(tableEvents).day(d) }
func eventKey(d day, at position) key { return eventPrefix(d).number(uint64(at)) }
func voidKey(d day, at position) key  { return newKey(tableVoids).day(d).number(uint64(at)) }
func holdKey(id ulid.ULID) key        { return newKey(tableHolds).id(id) }
func quotaKey(user userID) key        { return newKey(tableQuotas).user(user) }
func planKey(name planName) key       { return newKey(tablePlans).text(string(name)) }
func planUsersPrefix(p planName) key  { return newKey(tablePlanUsers).name(string(p)) }
func auditKey(at position) key        { return newKey(tableAudit).number(uint64(at)) }
func keyHashKey(hash []byte) key      { return append(newKey(tableKeyHashes), hash...) }
func keyIDKey(id ulid.ULID) key       { return newKey(tableKeyIDs).id(id) }
func keyOwnerPrefix(user userID) key  { return newKey(tableKeyOwners).user(user) }
func outboxKey(a *alert) key          { return newKey(tableOutbox).time(a.Due).id(a.ID) }

func receiptKey(user userID, k idempotencyKey) key {
	return newKey(tableReceipts).user(user).text(string(k))
}

// A metaName names one fact about the whole store.
type metaName string

const (
	metaFormat   metaName = "format"
	metaTimezone metaName = "timezone"
	metaSteady   metaName = "steady_clock"
	metaClosed   metaName = "closed_through"
	metaKeptFrom metaName = "events_kept_from"
	metaSwept    metaName = "swept_on"
)

func metaKey(name metaName) key { return newKey(tableMeta).text(string(name)) }

func alertedKey(user userID, mark alertMark) key {
	return newKey(tableAlerted).day(mark.periodStart).user(user).name(string(mark.limit)).
		number(uint64(mark.percent)).text(string(mark.endpoint))
}
