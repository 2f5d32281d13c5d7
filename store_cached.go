package main

import (
	"hash/maphash"
	"strings"
	"time"
	"unsafe"
)

// accountData is what the cache knows of a user.
type accountData struct {
	loadedOn       day   // in UTC; 0 if it has not been loaded
	listBytes      int32 // of all that the items of the lists, the holds and the quota point to
	lastExpiry     int64 // in Unix milliseconds, of the holds that have been dropped as expired
	storedStanding       // Its quota is nil until it has been loaded.

	// These hold what has been asked for since the account was loaded.
	days   []cachedDay
	sums   []cachedSum
	shares []cachedShare
	marks  []alertMark

	// Most accounts need one day with one counter. Holding those in place spares the collector two objects.
	firstDay     [1]cachedDay
	firstCounter [1]cachedCounter
}

type cachedDay struct {
	storedDay
	cached []cachedCounter
}

// A cachedCounter stands for its name by two hashes, so that its size is fixed. The seed is secret, and
// with 64 bits two of a day's thousand names are less likely to meet than the disk is to misread one.
type cachedCounter struct {
	spelled uint64 // of the endpoint and the book
	folded  uint64 // of the endpoint in lower case
	total
	rest *tally // nil unless it has more than a total
}

// A cachedSum is an answer of account.used, kept up to date.
type cachedSum struct {
	days   span
	folded uint64
	tally
}

// A cachedShare is the user's memberTotal in a pool.
type cachedShare struct {
	pool                userID
	day                 day
	isStored, isChanged bool
	tally
}

var nameSeed = maphash.MakeSeed()

func spelledHash(name counterName) uint64 {
	return maphash.String(nameSeed, string(name.endpoint)) + uint64(name.book)
}

// foldedHash is 0 for the name that stands for all endpoints.
func foldedHash(name endpoint) uint64 {
	if name == "" {
		return 0
	}
	return maphash.String(nameSeed, strings.ToLower(string(name)))
}

func (s *cachedSum) covers(d day, folded uint64) bool {
	return s.days.contains(d) && (s.folded == 0 || s.folded == folded)
}

func (c *cachedCounter) tally() tally {
	if c.rest != nil {
		return *c.rest
	}
	return tally{total: c.total}
}

func (c *cachedCounter) setTally(t *tally) {
	if c.total = t.total; c.rest != nil {
		*c.rest = *t
	} else if t.listBytes() > 0 {
		c.rest = new(*t)
	}
}

func (c *cachedCounter) listBytes() int32 {
	if c.rest == nil {
		return 0
	}
	return int32(unsafe.Sizeof(*c.rest)) + c.rest.listBytes()
}

// isWhole is true if all of the day's counters are cached.
func (d *cachedDay) isWhole() bool { return len(d.cached) == int(d.counters) }

func (d *cachedDay) counter(name counterName) *cachedCounter {
	spelled := spelledHash(name)
	for i := range d.cached {
		if d.cached[i].spelled == spelled {
			return &d.cached[i]
		}
	}
	return nil
}

func (a *accountData) cachedDay(d day) *cachedDay {
	for i := range a.days {
		if a.days[i].day == d {
			return &a.days[i]
		}
	}
	return nil
}

func (a *accountData) addDay(stored storedDay) *cachedDay {
	d := cachedDay{storedDay: stored}
	if len(a.days) == 0 {
		a.days, d.cached = a.firstDay[:0], a.firstCounter[:0]
	}
	a.days = append(a.days, d)
	a.listBytes += stored.listBytes()
	return &a.days[len(a.days)-1]
}

func (a *accountData) addCounter(d *cachedDay, name counterName, stored *tally) *cachedCounter {
	d.cached = append(d.cached, cachedCounter{spelled: spelledHash(name), folded: foldedHash(name.endpoint)})
	c := &d.cached[len(d.cached)-1]
	c.setTally(stored)
	a.listBytes += c.listBytes()
	return c
}

func (a *accountData) removeHold(h *hold) {
	if a.liveHolds().has(h) {
		a.holds.remove(h)
		a.listBytes -= h.bytes()
	}
}

func (a *accountData) dropExpiredHolds(now time.Time) {
	for _, h := range a.holds.byExpiry {
		if h.expires.After(now) {
			break
		}
		a.listBytes, a.lastExpiry = a.listBytes-h.bytes(), h.expires.UnixMilli()
	}
	if a.holds.dropExpired(now); len(a.holds.byExpiry) == 0 {
		a.holds = nil
	}
}

// size is the memory that the account keeps alive, apart from its own struct. It takes no longer with many holds or counters.
func (a *accountData) size() int {
	size := int(a.listBytes) + sliceBytes(a.sums) + sliceBytes(a.shares) + sliceBytes(a.marks) + sliceBytes(a.spendable)
	for _, g := range a.spendable {
		size += int(unsafe.Sizeof(*g)) + textBytes(string(g.User)) + textBytes(string(g.Meter)) + textBytes(g.Reason)
	}
	if cap(a.days) > len(a.firstDay) {
		size += sliceBytes(a.days)
	}
	for i := range a.days {
		if cached := a.days[i].cached; i > 0 || cap(cached) > len(a.firstCounter) {
			size += sliceBytes(cached)
		}
	}
	return size
}

// recount sets listBytes after a load, or a change of the quota.
func (a *accountData) recount() {
	a.listBytes = a.storedQuota.bytes()
	for _, h := range a.liveHolds().byExpiry {
		a.listBytes += h.bytes()
	}
	for i := range a.days {
		a.listBytes += a.days[i].listBytes()
		for _, c := range a.days[i].cached {
			a.listBytes += c.listBytes()
		}
	}
	for i := range a.sums {
		a.listBytes += a.sums[i].listBytes()
	}
	for i := range a.shares {
		a.listBytes += a.shares[i].listBytes()
	}
}

// listBytes allows each amount a short name of its own.
func (t *tally) listBytes() int32 {
	return int32(sliceBytes(t.Quantities) + sliceBytes(t.credited) + 8*(len(t.Quantities)+len(t.credited)))
}

func (h *hold) bytes() int32 {
	return int32(int(unsafe.Sizeof(*h))+48+textBytes(string(h.user))+textBytes(string(h.endpoint))+textBytes(string(h.pool))) + new(h.tally()).listBytes()
}

// bytes counts a limit on an endpoint with the patterns that the gate may compile from it.
func (q *quota) bytes() int32 {
	if q == nil || q == noQuota {
		return 0
	}
	const pastTermsBytes = 320
	size := int(unsafe.Sizeof(*q)) + textBytes(string(q.Plan)) + textBytes(string(q.Parent)) + sliceBytes(q.Billing) + sliceBytes(q.Past)
	for _, ended := range q.Past {
		size += textBytes(string(ended.Plan)) + pastTermsBytes*((len(ended.Allowances)+7)/8)
	}
	for _, set := range []*limitSet{q.Endpoints.set(), q.Limits} {
		size += sliceBytes(set.all())
		for _, l := range set.all() {
			size += 2*textBytes(string(l.endpoint)) + 2*strings.Count(string(l.endpoint), "/")*int(unsafe.Sizeof(patternSegment{})) + 2*int(unsafe.Sizeof(pattern{}))
		}
	}
	return int32(size)
}
