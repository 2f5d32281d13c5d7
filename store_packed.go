package main

import (
	"encoding/binary"
	"slices"
	"time"
)

// A packedTable keeps the counts of evicted accounts in a seventh of the memory, which the collector need not
// scan. It is a row of buckets. Each holds the length of its entries and then the entries, oldest first.
type packedTable []byte

const (
	bucketBytes       = 2048
	lengthBytes       = 2 // before a bucket's entries, and before each entry
	maxPackedBytes    = bucketBytes / 2
	maxPackedCounters = 48 // of a day
	maxPackedGrants   = 4
)

type packedBucket []byte

func (t packedTable) bucket(hash uint64) packedBucket {
	start := hash % uint64(len(t)/bucketBytes) * bucketBytes
	return packedBucket(t[start : start+bucketBytes])
}

// endOf returns where a bucket's entries end, or where one of them does.
func (b packedBucket) endOf(start int) int {
	return start + lengthBytes + int(binary.LittleEndian.Uint16(b[start:]))
}

func (b packedBucket) remove(start int) {
	end := start + copy(b[start:], b[b.endOf(start):b.endOf(0)])
	binary.LittleEndian.PutUint16(b, uint16(end-lengthBytes))
}

// packedEntry returns nil for an account that is too large.
func (a *cachedAccount) packedEntry(room []byte) []byte {
	name := encoder(key(room[:0]).user(a.id))
	for _, counters := range [...]int{maxPackedCounters, 0} {
		if entry := a.pack(name, counters); len(entry) <= maxPackedBytes {
			return entry
		}
	}
	return nil
}

// put drops the oldest entries to make room, and reports whether it had to. The account must not be in the bucket already.
func (b packedBucket) put(entry []byte) (wasFull bool) {
	for ; b.endOf(0)+lengthBytes+len(entry) > len(b); wasFull = true {
		b.remove(lengthBytes)
	}
	filled := append(binary.LittleEndian.AppendUint16(b[:b.endOf(0)], uint16(len(entry))), entry...)
	binary.LittleEndian.PutUint16(b, uint16(len(filled)-lengthBytes))
	return wasFull
}

func (t packedTable) each(visit func(user userID, entry []byte)) {
	for bucket := range slices.Chunk(t, bucketBytes) {
		for b, start := packedBucket(bucket), lengthBytes; start < b.endOf(0); start = b.endOf(start) {
			entry := b[start+lengthBytes : b.endOf(start)]
			visit(new(decoder{data: entry}).keyUser(), entry)
		}
	}
}

// take moves a user's entry, if there is one, into a new account. No entry is thus ever out of date.
func (b packedBucket) take(a *cachedAccount) {
	for start, end := lengthBytes, b.endOf(0); start < end; start = b.endOf(start) {
		entry := decoder{data: b[start+lengthBytes : b.endOf(start)]}
		if string(entry.take(int64(entry.bigEndian(1)))) == string(a.id) {
			a.unpack(&entry)
			b.remove(start)
			return
		}
	}
}

// How much of its standing a packed account has. The rest is loaded again.
const (
	packedNoQuota = iota
	packedTerms
	packedNothing
)

func (a *accountData) packStanding(e encoder) encoder {
	switch {
	case a.storedQuota == nil || a.holds != nil || len(a.spendable) > maxPackedGrants || a.lastExpiry != 0:
	case a.storedQuota == noQuota && len(a.spendable) == 0:
		return e.int(packedNoQuota)
	case a.terms != 0:
		e = e.int(packedTerms).hash(uint64(a.terms)).int(a.storedQuota.UpdatedAt.UnixMilli()).int(int64(len(a.spendable)))
		for _, g := range a.spendable {
			e = e.id(g.ID).text(string(g.Meter)).int(g.Quantity).int(g.Drawn).int(g.ExpiresAt.Unix()).int(int64(g.ExpiresAt.Nanosecond())).text(g.Reason)
		}
		return e
	}
	return e.int(packedNothing)
}

func (a *cachedAccount) unpackStanding(d *decoder) {
	switch d.int() {
	case packedNoQuota:
		a.storedQuota = noQuota
	case packedTerms:
		a.terms = termsHash(d.bigEndian(8))
		a.storedQuota = a.terms.quota(time.UnixMilli(d.int()).UTC())
		for range d.count() {
			a.spendable = append(a.spendable, &grant{
				ID: d.id(), User: a.id, Meter: meterName(d.text()), Quantity: d.int(), Drawn: d.int(), ExpiresAt: time.Unix(d.int(), d.int()).UTC(), Reason: d.text(),
			})
		}
	}
}

// pack keeps the first so many counters of each day. The others are looked up again one by one.
func (a *accountData) pack(e encoder, counters int) encoder {
	e = a.packStanding(e.int(int64(a.loadedOn))).int(int64(len(a.days)))
	for i := range a.days {
		d := &a.days[i]
		e = e.int(int64(d.day - a.loadedOn)).int(int64(d.counters)).hash(uint64(d.newest)).int(d.pooled.Count).int(d.pooled.Quantity).innerTally(&d.tally)
		cached := d.cached[:min(len(d.cached), counters)]
		e = e.int(int64(len(cached)))
		for j := range cached {
			e = e.hash(cached[j].spelled).hash(cached[j].folded).innerTally(new(cached[j].tally()))
		}
	}
	e = e.int(int64(len(a.sums)))
	for i := range a.sums {
		s := &a.sums[i]
		e = e.int(int64(s.days.from - a.loadedOn)).int(int64(s.days.to - a.loadedOn)).hash(s.folded).innerTally(&s.tally)
	}
	e = e.int(int64(len(a.shares)))
	for i := range a.shares {
		s := &a.shares[i]
		e = e.text(string(s.pool)).int(int64(s.day - a.loadedOn)).flag(s.isStored).innerTally(&s.tally)
	}
	return e
}

func (a *cachedAccount) unpack(d *decoder) {
	a.loadedOn = day(d.int())
	a.unpackStanding(d)
	nearDay := func() day { return a.loadedOn + day(d.int()) }
	for range d.count() {
		added := a.addDay(storedDay{nearDay(), int32(d.int()), position(d.bigEndian(8)), total{d.int(), d.int()}, d.innerTally()})
		for range d.count() {
			c := cachedCounter{spelled: d.bigEndian(8), folded: d.bigEndian(8)}
			c.setTally(new(d.innerTally()))
			added.cached = append(added.cached, c)
		}
	}
	for range d.count() {
		a.sums = append(a.sums, cachedSum{span{nearDay(), nearDay()}, d.bigEndian(8), d.innerTally()})
	}
	for range d.count() {
		a.shares = append(a.shares, cachedShare{pool: userID(d.text()), day: nearDay(), isStored: d.flag(), tally: d.innerTally()})
	}
	a.recount()
}

func (e encoder) hash(n uint64) encoder { return binary.BigEndian.AppendUint64(e, n) }

// innerTally is for one that more follows, so it says whether it has a tail.
func (e encoder) innerTally(t *tally) encoder {
	return e.flag(len(t.Quantities)+len(t.credited) > 0).tally(t)
}

func (d *decoder) innerTally() tally {
	if d.flag() {
		return d.tally()
	}
	return tally{total: total{d.int(), d.int()}}
}
