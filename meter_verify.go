package main

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strings"

	"github.com/oklog/ulid/v2"
)

// A verification is what came of checking a ledger's records against each other.
type verification struct {
	events, counters int64 // of the days whose events are kept
	mismatches       int64 // There may be more.
	examples         []string
}

const maxExamples = 20

func (v *verification) mismatch(description string) {
	if v.mismatches++; len(v.examples) < maxExamples {
		v.examples = append(v.examples, description)
	}
}

func verifyLedger(ctx context.Context, l ledger, step func() error) (result *verification, err error) {
	err = l.read(ctx, func(v view) (err error) {
		result, err = verifyRecords(v.records, step)
		return err
	})
	return result, err
}

// verifyRecords reads the records once, and a second time only to name what disagrees.
// It calls step for each event, and stops if that fails.
func verifyRecords(records recordList, step func() error) (*verification, error) {
	v, sums := new(verification), &balances{seed: maphash.MakeSeed()}
	first := bookkeeper{post: sums.post}
	err := records(func(r *record) error {
		first.enter(r)
		switch {
		case r.event != nil && r.event.day >= first.keptFrom:
			v.events++
			return step()
		case r.counter != nil && r.counter.day >= first.keptFrom:
			v.counters++
		case r.member != nil && r.member.member.isErased():
			// The member's events are gone, and its total does not say which endpoints they had.
			sums.of(subject{check: poolAgainstEvents, user: r.user, day: r.member.day}).excused = true
		case r.grant != nil && (r.grant.Drawn < 0 || r.grant.Drawn > r.grant.Quantity):
			v.mismatch(fmt.Sprintf("user %s, grant %s: %d are drawn of %d", r.grant.User, r.grant.ID, r.grant.Drawn, r.grant.Quantity))
		}
		return nil
	})
	if wrong := sums.unbalanced(); err == nil && len(wrong) > 0 {
		named := wrong[:min(len(wrong), maxExamples)]
		v.mismatches += int64(len(wrong) - len(named))
		err = v.recount(records, func(s subject) bool { return slices.Contains(named, sums.of(s)) })
	}
	return v, err
}

// recount adds up both sides of some subjects, and names those that disagree.
func (v *verification) recount(records recordList, isSuspect func(subject) bool) error {
	sums := map[subject]*[2]tally{}
	second := bookkeeper{post: func(s subject, on side, t *tally) {
		if isSuspect(s) {
			sums[s] = cmp.Or(sums[s], new([2]tally))
			sums[s][on].add(t)
		}
	}}
	err := records(func(r *record) error {
		second.enter(r)
		return nil
	})
	for _, s := range slices.SortedFunc(maps.Keys(sums), func(a, b subject) int { return cmp.Compare(a.String(), b.String()) }) {
		if difference := s.check.compare(&sums[s][stated], &sums[s][recounted]); difference != "" {
			v.mismatch(fmt.Sprintf("%s: %s", s, difference))
		}
	}
	return err
}

// A check is one way in which records must agree.
type check uint8

const (
	counterAgainstEvents check = iota
	poolAgainstEvents
	poolAgainstMembers
	memberAgainstEvents
	grantsAgainstCounters
	grantAgainstEvents // Since events are removed, the grant may have more.
	parentAgainstQuotas
	checkCount
)

// compare returns "" if the two sides agree.
func (c check) compare(has, sum *tally) string {
	switch {
	case c == grantAgainstEvents && has.Quantity >= sum.Quantity || describe(has) == describe(sum):
		return ""
	case c == grantAgainstEvents:
		return fmt.Sprintf("%d are drawn; the events drew %d", has.Quantity, sum.Quantity)
	case c == grantsAgainstCounters:
		return fmt.Sprintf("the grants have %d drawn; the counters have %d credited", has.Quantity, sum.Quantity)
	case c == parentAgainstQuotas:
		return fmt.Sprintf("the quota has %d members; %d quotas name it as their parent", has.Count, sum.Count)
	case c == poolAgainstMembers:
		return fmt.Sprintf("the pool's counters have %s; its members' totals make %s", describe(has), describe(sum))
	case c == memberAgainstEvents:
		return fmt.Sprintf("the total has %s; the events make %s", describe(has), describe(sum))
	}
	return fmt.Sprintf("the counter has %s; the events make %s", describe(has), describe(sum))
}

func describe(t *tally) string {
	text := fmt.Sprintf("count %d, quantity %d", t.Count, t.Quantity)
	for _, one := range t.Quantities {
		text += fmt.Sprintf(", %s %d", one.meter, one.quantity)
	}
	for _, one := range t.credited {
		text += fmt.Sprintf(", credited %s %d", one.meter, one.quantity)
	}
	return text
}

// A subject is what a check is made on. It has only the fields that its check needs.
type subject struct {
	check    check
	book     book
	day      day
	user     userID
	endpoint endpoint
	member   userID
	meter    meterName
	grant    ulid.ULID
}

func (s subject) String() string {
	var parts []string
	add := func(has bool, text string) {
		if has {
			parts = append(parts, text)
		}
	}
	add(s.day != 0, s.day.String())
	add(true, "user "+string(s.user))
	add(s.book == memberBook, "as a member")
	add(s.book == poolBook, "as a pool")
	add(s.endpoint != "", fmt.Sprintf("endpoint %q", s.endpoint))
	add(s.member != "", "member "+string(s.member))
	add(s.meter != "", "meter "+string(s.meter))
	add(!s.grant.IsZero(), "grant "+s.grant.String())
	return strings.Join(parts, ", ")
}

// A side of a check is the sum that a record states, or the records that it should be the sum of.
type side uint8

const (
	stated side = iota
	recounted
)

// A bookkeeper posts each record to the checks that it takes part in.
type bookkeeper struct {
	post     func(subject, side, *tally)
	keptFrom day
	counter  counter // It is here so that no event allocates one.
}

func (b *bookkeeper) enter(r *record) {
	switch {
	case r.head != nil:
		b.keptFrom = r.head.eventsKeptFrom
	case r.event != nil && r.event.void == nil:
		b.enterEvent(r.event)
	case r.counter != nil:
		b.postCounter(r.user, r.counter, stated)
		if r.counter.book == poolBook {
			b.post(subject{check: poolAgainstMembers, user: r.user, day: r.counter.day}, stated, &r.counter.tally)
		}
		for _, one := range r.counter.credited {
			b.postDrawn(subject{check: grantsAgainstCounters, user: r.user, meter: one.meter}, recounted, one.quantity)
		}
	case r.member != nil:
		b.post(subject{check: poolAgainstMembers, user: r.user, day: r.member.day}, recounted, &r.member.tally)
		if r.member.day >= b.keptFrom && !r.member.member.isErased() {
			b.post(subject{check: memberAgainstEvents, user: r.user, day: r.member.day, member: r.member.member}, stated, &r.member.tally)
		}
	case r.grant != nil:
		b.postDrawn(subject{check: grantsAgainstCounters, user: r.grant.User, meter: r.grant.Meter}, stated, r.grant.Drawn)
		b.postDrawn(subject{check: grantAgainstEvents, user: r.grant.User, grant: r.grant.ID}, stated, r.grant.Drawn)
	case r.quota != nil:
		b.post(subject{check: parentAgainstQuotas, user: r.user}, stated, &tally{total: total{Count: int64(r.quota.Members)}})
		if r.quota.Parent != "" {
			b.post(subject{check: parentAgainstQuotas, user: r.quota.Parent}, recounted, &tally{total: total{Count: 1}})
		}
	}
}

func (b *bookkeeper) enterEvent(ev *event) {
	b.counter = ev.counterOf(ev.user)
	b.postCounter(ev.user, &b.counter, recounted)
	if ev.pool != "" && ev.day >= b.keptFrom {
		b.counter = ev.counterOf(ev.pool)
		b.postCounter(ev.pool, &b.counter, recounted)
		b.post(subject{check: memberAgainstEvents, user: ev.pool, day: ev.day, member: ev.user}, recounted, &b.counter.tally)
	}
	for _, drawn := range ev.draws {
		owner := ev.user
		if drawn.fromPool {
			owner = ev.pool
		}
		b.postDrawn(subject{check: grantAgainstEvents, user: owner, grant: drawn.grant}, recounted, drawn.quantity)
	}
}

func (b *bookkeeper) postCounter(user userID, c *counter, on side) {
	s := subject{check: counterAgainstEvents, user: user, day: c.day, book: c.book, endpoint: c.endpoint}
	if c.book == poolBook {
		s.check = poolAgainstEvents
	}
	// An erased user's own events are gone, but those of its former members stay.
	if c.day >= b.keptFrom && (on == recounted || c.book == poolBook || !user.isErased()) {
		b.post(s, on, &c.tally)
	}
}

func (b *bookkeeper) postDrawn(s subject, on side, quantity int64) {
	if !s.user.isErased() { // Its grants are gone.
		b.post(s, on, &tally{total: total{Quantity: quantity}})
	}
}

// balances check any number of subjects in constant memory. Many share a balance, to which each
// adds the difference of its sides times a random hash of itself. That comes to zero only if all agree.
type balances struct {
	seed maphash.Seed
	all  [checkCount][1 << 16]balance
}

type balance struct {
	sum     int64
	excused bool
}

func (b *balances) of(s subject) *balance {
	type group struct {
		day   day
		grant ulid.ULID
	}
	return &b.all[s.check][uint16(maphash.String(b.seed, string(s.user))+maphash.Comparable(b.seed, group{s.day, s.grant}))]
}

func (b *balances) post(s subject, on side, t *tally) {
	value := t.Quantity
	if s.check != grantAgainstEvents {
		weight := func(meter meterName) int64 { return int64(maphash.String(b.seed, string(meter)) | 1) }
		value += t.Count * weight(calls)
		for _, one := range t.Quantities {
			value += one.quantity * weight(one.meter)
		}
		for _, one := range t.credited {
			value += one.quantity * weight("credited "+one.meter)
		}
		value *= int64(maphash.Comparable(b.seed, s) | 1)
	}
	if on == recounted {
		value = -value
	}
	b.of(s).sum += value
}

func (b *balances) unbalanced() (wrong []*balance) {
	for c := range checkCount {
		for i := range b.all[c] {
			if one := &b.all[c][i]; !one.excused && (one.sum < 0 || one.sum > 0 && c != grantAgainstEvents) {
				wrong = append(wrong, one)
			}
		}
	}
	return wrong
}
