package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/oklog/ulid/v2"
)

// errEnough ends a scan early without failing it.
var errEnough = errors.New("enough")

// A reader turns stored keys and values back into records. Its lookups
// return nil for a record that is not there.
type reader struct{ source pebble.Reader }

func (r reader) get(k key) (value []byte, found bool, err error) {
	value, closer, err := r.source.Get(k)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, false, nil
	} else if err != nil {
		return nil, false, err
	}
	return bytes.Clone(value), true, closer.Close()
}

// iterate calls use with an iterator over the keys from one up to another.
func (r reader) iterate(from, to key, use func(*pebble.Iterator) error) error {
	it, err := r.source.NewIter(&pebble.IterOptions{LowerBound: from, UpperBound: to})
	if err != nil {
		return err
	}
	if err = use(it); errors.Is(err, errEnough) {
		err = nil
	}
	return firstError(err, it.Close())
}

// scan visits the keys from one up to another. Key and value last for one visit.
func (r reader) scan(from, to key, visit func(k key, value []byte) error) error {
	return r.iterate(from, to, func(it *pebble.Iterator) error { return walk(it, from, to, visit) })
}

func (r reader) scanTable(table byte, visit func(k key, value []byte) error) error {
	return r.scan(key{table}, key{table + 1}, visit)
}

func walk(it *pebble.Iterator, from, to key, visit func(k key, value []byte) error) error {
	// NextPrefix jumps over the many overwritten versions of a busy counter.
	for more := it.SeekGE(from); more && bytes.Compare(it.Key(), to) < 0; more = it.NextPrefix() {
		value, err := it.ValueAndErr()
		if err == nil {
			err = visit(it.Key(), value)
		}
		if err != nil {
			return err
		}
	}
	return it.Error()
}

func decodeDocument[D document](value []byte) (*D, error) {
	d := new(D)
	if err := json.Unmarshal(value, d); err != nil {
		return nil, errors.Join(errDamagedRecord, err)
	}
	if withRules, ok := any(d).(interface{ compile() }); ok {
		withRules.compile()
	}
	return d, nil
}

func getDocument[D document](r reader, k key) (*D, error) {
	value, found, err := r.get(k)
	if !found {
		return nil, err
	}
	return decodeDocument[D](value)
}

// metaNumber returns 0 for a number that was never stored.
func (r reader) metaNumber(name metaName) (int64, error) {
	value, found, err := r.get(metaKey(name))
	if !found {
		return 0, err
	}
	d := decoder{data: value}
	return d.int(), d.err()
}

func (r reader) metaDay(name metaName) (day, error) {
	n, err := r.metaNumber(name)
	return day(n), err
}

func (r reader) timezone() (string, error) {
	value, _, err := r.get(metaKey(metaTimezone))
	return string(value), err
}

func (r reader) quota(user userID) (*quota, error) {
	q, err := getDocument[quota](r, quotaKey(user))
	if q == nil {
		q = noQuota
	}
	return q, err
}

// quotasAfter visits the quotas of the users that follow one, or of all if it is empty.
func (r reader) quotasAfter(after userID, visit func(userID, *quota) error) error {
	return r.scan(quotaKey(after).end(), key{tableQuotas + 1}, func(k key, value []byte) error {
		q, err := decodeDocument[quota](value)
		if err != nil {
			return err
		}
		parts := keyDecoder(k)
		return visit(parts.keyUser(), q)
	})
}

func (r reader) plan(name planName) (*plan, error) { return getDocument[plan](r, planKey(name)) }

func (r reader) plans() (plans []*plan, err error) {
	err = r.scanTable(tablePlans, func(_ key, value []byte) error {
		p, err := decodeDocument[plan](value)
		plans = append(plans, p)
		return err
	})
	return plans, err
}

// planUser returns one user who is on the plan, or "" if there is none.
func (r reader) planUser(name planName) (user userID, err error) {
	prefix := planUsersPrefix(name)
	err = r.scan(prefix, prefix.end(), func(k key, _ []byte) error {
		parts := decoder{data: k[len(prefix):]}
		user = parts.keyUser()
		return errEnough
	})
	return user, err
}

func (r reader) event(d day, at position) (*event, error) {
	k := eventKey(d, at)
	value, found, err := r.get(k)
	if !found {
		return nil, err
	}
	ev, err := decodeEvent(k, value)
	if err == nil {
		ev.void, err = getDocument[voidNote](r, voidKey(d, at))
	}
	return &ev, err
}

func (r reader) hold(id ulid.ULID) (*hold, error) { return foundHold(r.get(holdKey(id))) }

func foundHold(value []byte, found bool, err error) (*hold, error) {
	if !found {
		return nil, err
	}
	h, err := decodeHold(value)
	return &h, err
}

func (r reader) userKey(hash keyHash) (*userKey, error) {
	return getDocument[userKey](r, keyHashKey(hash))
}

func (r reader) userKeyByID(id ulid.ULID) (hash keyHash, k *userKey, err error) {
	value, found, err := r.get(keyIDKey(id))
	if !found {
		return hash, nil, err
	}
	copy(hash[:], value)
	k, err = r.userKey(hash)
	return hash, k, err
}

// userKeysAfter visits a user's keys, or everyone's if user is empty, in order of id.
func (r reader) userKeysAfter(user userID, after ulid.ULID, visit func(*userKey) error) error {
	index := key{tableKeyIDs}
	if user != "" {
		index = keyOwnerPrefix(user)
	}
	end := index.end()
	return r.scan(index.id(after).end(), end, func(_ key, value []byte) error {
		var hash keyHash
		copy(hash[:], value)
		k, err := r.userKey(hash)
		if k == nil {
			return firstError(err, errDamagedRecord)
		}
		return visit(k)
	})
}

// auditBefore visits the entries that precede a position, newest first.
func (r reader) auditBefore(before position, visit func(position, json.RawMessage) error) error {
	return r.iterate(key{tableAudit}, auditKey(before), func(it *pebble.Iterator) (err error) {
		for more := it.Last(); more && err == nil; more = it.Prev() {
			parts := keyDecoder(it.Key())
			err = visit(position(parts.bigEndian(8)), it.Value())
		}
		return err
	})
}

// dueAlerts also returns those that a wrong clock put off for longer than any retry waits.
// A damaged one comes as its key, so that it can be removed.
func (r reader) dueAlerts(now time.Time, most int) (due []*alert, damaged []key, err error) {
	visit := func(k key, value []byte) error {
		if len(due)+len(damaged) == most {
			return errEnough
		}
		if a, err := decodeDocument[alert](value); err == nil && bytes.Equal(outboxKey(a), k) {
			due = append(due, a)
		} else {
			damaged = append(damaged, bytes.Clone(k))
		}
		return nil
	}
	err = firstError(r.scan(key{tableOutbox}, newKey(tableOutbox).time(now).end(), visit),
		r.scan(newKey(tableOutbox).time(now.Add(2*alertMaxBackOff)), key{tableOutbox + 1}, visit))
	return due, damaged, err
}

// userRows reads one user's counters and open holds.
type userRows struct {
	user userID
	it   *pebble.Iterator
}

func (r reader) user(user userID, use func(userRows) error) error {
	prefix := usagePrefix(user)
	return r.iterate(prefix, prefix.end(), func(it *pebble.Iterator) error { return use(userRows{user, it}) })
}

// eachUser visits every user who has any usage, shorter ids first.
func (r reader) eachUser(visit func(userRows) error) error {
	return r.iterate(key{tableUsage}, key{tableUsage + 1}, func(it *pebble.Iterator) error {
		for more := it.First(); more; {
			parts := keyDecoder(it.Key())
			user := parts.keyUser()
			if err := firstError(parts.err(), visit(userRows{user, it})); err != nil {
				return err
			}
			more = it.SeekGE(usagePrefix(user).end())
		}
		return nil
	})
}

// eachUserWithQuota is eachUser with the quota table read alongside.
func (r reader) eachUserWithQuota(visit func(userRows, *quota) error) error {
	return r.iterate(key{tableQuotas}, key{tableQuotas + 1}, func(quotas *pebble.Iterator) error {
		return r.eachUser(func(rows userRows) (err error) {
			q := noQuota
			if k := quotaKey(rows.user); quotas.SeekGE(k) && bytes.Equal(quotas.Key(), k) {
				q, err = decodeDocument[quota](quotas.Value())
			}
			if err = firstError(err, quotas.Error()); err != nil {
				return err
			}
			return visit(rows, q)
		})
	})
}

func (u userRows) counters(days span, visit func(day, counter) error) error {
	from := counterPrefix(u.user, days.from)
	dayOffset := len(from) - 4
	return walk(u.it, from, counterPrefix(u.user, days.to+1), func(k key, value []byte) error {
		d, row, err := decodeCounter(k[dayOffset:], value)
		if err != nil {
			return err
		}
		return visit(d, row)
	})
}

func (u userRows) dayUsage(d day) (dayUsage, error) {
	loaded := dayUsage{day: d}
	err := u.counters(span{d, d}, func(_ day, c counter) error {
		loaded.load(c)
		return nil
	})
	return loaded, err
}

// openHolds returns the holds that may be live on a day, soonest to expire first.
func (u userRows) openHolds(today day) (holds []hold, err error) {
	from := openHoldPrefix(u.user).time((today - 1).midnightUTC())
	err = walk(u.it, from, openHoldPrefix(u.user).end(), func(_ key, value []byte) error {
		h, err := decodeHold(value)
		if !h.isFromTheFuture(today) {
			holds = append(holds, h)
		}
		return err
	})
	return holds, err
}
