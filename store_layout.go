package main

import (
	"bytes"
	"encoding/binary"
	"math"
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

// The letters n, r and u were tables of format 1.
const (
	tableAudit       = 'a'  // position
	tableCounters    = 'c'  // user, day, endpoint, and the book unless it is ownBook
	tableDays        = 'd'  // day, user
	tableEvents      = 'e'  // day, position
	tableReferences  = 'f'  // kind, name, user
	tableGrants      = 'g'  // grant id
	tableHolds       = 'h'  // hold id
	tableKeyIDs      = 'i'  // key id
	tableGrantOwners = 'j'  // user, grant id
	tableKeyHashes   = 'k'  // SHA-256 of an API key
	tableAlerted     = 'l'  // first day of the period, user, limit and threshold
	tableMeta        = 'm'  // name
	tableKeyOwners   = 'o'  // user, key id
	tablePlans       = 'p'  // plan
	tableStandings   = 'q'  // user, for the quota; or user and one of the two below
	tableMembers     = 's'  // pool, day, member
	tableMeters      = 't'  // meter
	tableVoids       = 'v'  // day, position
	tableOutbox      = 'w'  // due time, alert id
	tableErasures    = 'x'  // heir, of an erasure that has not finished
	tableReceipts    = 'y'  // first day of the week, user, idempotency key
	tableMemberships = 'z'  // member, pool
	tableLinks       = 0xff // store id, link number; it sorts after every record

	// These lie beside the quota, so that one seek finds all that an account begins with.
	standingUnspent   = 'g' // expiry, grant id
	standingOpenHolds = 'h' // expiry, hold id; a member's are under its pool too
)

const (
	dayBytes    = 4
	dayKeyBytes = 1 + dayBytes // of a key that starts with a day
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

func counterPrefix(user userID, d day) key { return newKey(tableCounters).user(user).day(d) }

// An endpoint has no control characters, so a book's number sorts before any longer endpoint.
func counterKey(user userID, name counterName) key {
	k := counterPrefix(user, name.day).text(string(name.endpoint))
	if name.book != ownBook {
		k = append(k, byte(name.book))
	}
	return k
}

func dayPrefix(d day) key           { return newKey(tableDays).day(d) }
func dayKey(user userID, d day) key { return dayPrefix(d).user(user) }
func dayUser(k key) userID          { return userID(k[min(dayKeyBytes+1, len(k)):]) }

func memberPrefix(pool userID, d day) key             { return newKey(tableMembers).user(pool).day(d) }
func memberKey(pool userID, d day, member userID) key { return memberPrefix(pool, d).user(member) }
func membershipPrefix(member userID) key              { return newKey(tableMemberships).user(member) }

func openHoldPrefix(owner userID) key       { return append(quotaKey(owner), standingOpenHolds) }
func openHoldKey(owner userID, h *hold) key { return openHoldPrefix(owner).time(h.expires).id(h.id) }

func grantKey(id ulid.ULID) key        { return newKey(tableGrants).id(id) }
func grantOwnerPrefix(user userID) key { return newKey(tableGrantOwners).user(user) }
func unspentPrefix(user userID) key    { return append(quotaKey(user), standingUnspent) }

func unspentKey(g *grant) key {
	if g.ExpiresAt.IsZero() {
		return unspentPrefix(g.User).number(math.MaxInt64).id(g.ID)
	}
	return unspentPrefix(g.User).time(g.ExpiresAt).id(g.ID)
}

func referencePrefix(r reference) key {
	return append(newKey(tableReferences), byte(r.kind)).name(r.name)
}

func eventPrefix(d day) key           { return newKey(tableEvents).day(d) }
func eventKey(d day, at position) key { return eventPrefix(d).number(uint64(at)) }
func voidKey(d day, at position) key  { return newKey(tableVoids).day(d).number(uint64(at)) }
func holdKey(id ulid.ULID) key        { return newKey(tableHolds).id(id) }
func quotaKey(user userID) key        { return newKey(tableStandings).user(user) }
func planKey(name planName) key       { return newKey(tablePlans).text(string(name)) }
func meterKey(name meterName) key     { return newKey(tableMeters).text(string(name)) }
func erasureKey(heir userID) key      { return newKey(tableErasures).text(string(heir)) }
func auditKey(at position) key        { return newKey(tableAudit).number(uint64(at)) }
func keyHashKey(hash []byte) key      { return append(newKey(tableKeyHashes), hash...) }
func keyIDKey(id ulid.ULID) key       { return newKey(tableKeyIDs).id(id) }
func keyOwnerPrefix(user userID) key  { return newKey(tableKeyOwners).user(user) }
func outboxKey(a *alert) key          { return newKey(tableOutbox).time(a.Due).id(a.ID) }

func receiptKey(week day, user userID, k idempotencyKey) key {
	return newKey(tableReceipts).day(week).user(user).text(string(k))
}

// A metaName names one fact about the whole store.
type metaName string

const (
	metaFormat       metaName = "format"
	metaTimezone     metaName = "timezone"
	metaSteady       metaName = "steady_clock"
	metaClosed       metaName = "closed_through"
	metaKeptFrom     metaName = "events_kept_from"
	metaPurgeDue     metaName = "purge_due"
	metaSwept        metaName = "swept_on"
	metaReceiptsFrom metaName = "receipts_from"
)

func metaKey(name metaName) key { return newKey(tableMeta).text(string(name)) }

func alertedKey(user userID, mark alertMark) key {
	return newKey(tableAlerted).day(mark.periodStart).user(user).name(mark.limit).
		number(uint64(mark.percent)).text(string(mark.endpoint))
}
