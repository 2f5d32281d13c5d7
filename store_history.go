package main

import (
	"bytes"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/cockroachdb/pebble/v2"
)

// A storedStanding is all that a user's rows in tableStandings say.
type storedStanding struct {
	storedQuota *quota
	terms       termsHash // 0 if it is not known
	holds       *holdSet  // nil for none
	spendable   []*grant
}

func (s *storedStanding) quota() *quota    { return s.storedQuota }
func (s *storedStanding) grants() []*grant { return s.spendable }

var noHolds = new(holdSet)

func (s *storedStanding) liveHolds() *holdSet {
	if s.holds == nil {
		return noHolds
	}
	return s.holds
}

// standing has the holds that expire after an instant, and the grants that are spendable then.
func (r reader) standing(user userID, since time.Time) (s storedStanding, err error) {
	prefix := quotaKey(user)
	err = r.iterate(prefix, prefix.end(), func(it *pebble.Iterator) (err error) {
		it.First()
		s, err = r.readStanding(it, user, since)
		return err
	})
	if err != nil {
		return storedStanding{storedQuota: noQuota}, err
	}
	return s, nil
}

// readStanding takes an iterator that is at the user's first row or past them all, and leaves it past them all.
func (r reader) readStanding(it *pebble.Iterator, user userID, since time.Time) (s storedStanding, err error) {
	s.storedQuota = noQuota
	prefix := quotaKey(user)
	if it.Valid() && bytes.Equal(it.Key(), prefix) {
		if s.storedQuota, s.terms, err = decodeQuota(it.Value()); err != nil {
			return s, err
		}
		it.Next()
	}
	if !it.Valid() || !bytes.HasPrefix(it.Key(), prefix) {
		return s, it.Error()
	}
	err = r.walk(it, unspentPrefix(user).time(since.Add(-2*lateWindow)), unspentPrefix(user).end(), func(k key, _ []byte) error {
		g, err := r.indexedGrant(k)
		if err == nil && g.isSpendable(since) {
			s.spendable = append(s.spendable, g) // The keys are in the order of compareGrants.
		}
		return err
	})
	if err != nil {
		return s, err
	}
	err = r.walk(it, openHoldPrefix(user).time(since.Add(time.Millisecond)), openHoldPrefix(user).end(), func(_ key, value []byte) error {
		h, err := decodeHold(value)
		s.addHold(h)
		return err
	})
	return s, err
}

func (s *storedStanding) addHold(h *hold) {
	if s.holds == nil {
		s.holds = new(holdSet)
	}
	s.holds.add(h)
}

// day returns an empty day for one that has no counters.
func (r reader) day(user userID, d day) (storedDay, error) {
	value, found, err := r.get(dayKey(user, d))
	if !found {
		return storedDay{day: d}, err
	}
	return decodeDay(d, value)
}

// tally returns an empty one for a key that is not there.
func (r reader) tally(k key) (t tally, found bool, err error) {
	value, found, err := r.get(k)
	if !found {
		return t, false, err
	}
	v := decoder{data: value}
	t = v.tally()
	return t, true, v.err
}

func (r reader) counters(user userID, days span, visit func(*counter) error) error {
	from := counterPrefix(user, days.from)
	var c counter
	return r.scan(from, counterPrefix(user, days.to+1), func(k key, value []byte) (err error) {
		if c, err = decodeCounter(k[len(from)-dayBytes:], value); err != nil {
			return err
		}
		return visit(&c)
	})
}

// eachDay sums each of a user's days. It reads the counters of a day that has
// few, since they lie side by side and days do not, and otherwise the day's own row.
func (r reader) eachDay(user userID, days span, visit func(day, *tally)) error {
	const fewCounters = 16
	from := counterPrefix(user, days.from)
	nameAt := len(from) - dayBytes
	return r.iterate(from, counterPrefix(user, days.to+1), func(it *pebble.Iterator) (err error) {
		var sum storedDay
		for more := it.First(); more && err == nil; {
			k, v := decoder{data: it.Key()[nameAt:]}, decoder{data: it.Value()}
			if d := k.keyDay(); d != sum.day {
				sum = storedDay{day: d}
			}
			if sum.counters++; sum.counters <= fewCounters {
				sum.tally.add(new(v.tally()))
				err, more = firstError(k.err, v.err), it.NextPrefix()
			} else {
				sum, err = r.day(user, sum.day)
				more = it.SeekGE(counterPrefix(user, sum.day+1))
			}
			if !more || !bytes.HasPrefix(it.Key()[nameAt:], make(key, 0, dayBytes).day(sum.day)) {
				visit(sum.day, &sum.tally)
			}
		}
		return err
	})
}

// eachSpelling visits the counters of an endpoint in any case. Wherever another endpoint parts
// from the name, it skips all that begin alike, so it reads few rows however many there are.
func (r reader) eachSpelling(user userID, days span, name endpoint, visit func(*counter)) error {
	from := counterPrefix(user, days.from)
	return r.iterate(from, counterPrefix(user, days.to+1), func(it *pebble.Iterator) error {
		for more := it.First(); more; {
			c, err := decodeCounter(it.Key()[len(from)-dayBytes:], it.Value())
			if err != nil {
				return err
			}
			if parting := partsAfter(c.endpoint, name); parting > 0 {
				more = it.SeekGE(key(it.Key()[:len(from)+parting]).end())
				continue
			}
			if name.includes(c.endpoint) {
				visit(&c)
			}
			more = it.NextPrefix()
		}
		return nil
	})
}

// partsAfter returns how many bytes it takes to show that an endpoint is no spelling of a name, or 0 if it begins one.
func partsAfter(other, name endpoint) int {
	for i, r := range other {
		wanted, size := utf8.DecodeRuneInString(string(name))
		if size == 0 || unicode.ToLower(r) != unicode.ToLower(wanted) {
			_, size = utf8.DecodeRuneInString(string(other[i:]))
			return i + size
		}
		name = name[size:]
	}
	return 0
}

// A storedHistory is one user in a snapshot. It reads what a walk over all users has not brought along.
type storedHistory struct {
	view     *snapshot
	id       userID
	standing storedStanding // Its quota is nil until it has been read.
	lastDay  storedDay      // Its day is 0 until one has been read.
	near     *nearDays      // nil unless the walk follows them
	sum      tally
}

func (h *storedHistory) loaded() *storedStanding {
	if h.standing.storedQuota == nil {
		var err error
		h.standing, err = h.view.standing(h.id, h.view.at.now)
		h.view.fail(err)
	}
	return &h.standing
}

func (h *storedHistory) user() userID        { return h.id }
func (h *storedHistory) quota() *quota       { return h.loaded().quota() }
func (h *storedHistory) liveHolds() *holdSet { return h.loaded().liveHolds() }
func (h *storedHistory) grants() []*grant    { return h.loaded().grants() }
func (h *storedHistory) windows() []window   { return h.view.windows.get(h.id) }

func (h *storedHistory) used(days span, name endpoint) *tally {
	var err error
	switch h.sum = (tally{}); {
	case name != "":
		err = h.view.eachSpelling(h.id, days, name, func(c *counter) { h.sum.add(&c.tally) })
	case days.from != days.to && h.near != nil && h.near.contains(days.from) && h.near.contains(days.to):
		err = h.near.sum(h.id, days, &h.sum)
	case days.from != days.to:
		err = h.view.eachDay(h.id, days, func(_ day, sum *tally) { h.sum.add(sum) })
	case days.from != h.lastDay.day:
		h.lastDay, err = h.view.day(h.id, days.from)
		fallthrough
	default:
		h.sum = h.lastDay.tally
	}
	h.view.fail(err)
	return &h.sum
}

func (h *storedHistory) counters(days span, visit func(*counter) error) error {
	return h.view.counters(h.id, days, visit)
}

func (h *storedHistory) members(days span, visit func(*memberTotal) error) error {
	return h.view.scan(memberPrefix(h.id, days.from), memberPrefix(h.id, days.to+1), func(k key, value []byte) error {
		_, added, err := decodeMemberTotal(k, value)
		if err != nil {
			return err
		}
		return visit(&added)
	})
}
