package main

import (
	"cmp"
	"strings"
)

// A surveyor decides for the users of a view as for live accounts, so that a report needs no rules of its own.
type surveyor struct {
	conditions
	view      view
	unchanged changes
	pools     map[userID]*draft // A pool is read once for all its members.
}

func (s *surveyor) survey(h history, use func(*decision, planName)) error {
	if h.user().isErased() || s.isPlainlyFine(h) {
		return nil
	}
	d := s.draftOf(h, &s.unchanged)
	if parent := d.terms.quota.Parent; parent != "" {
		if s.pools[parent] == nil {
			if err := s.view.user(parent, s.readPool); err != nil {
				return err
			}
		}
		d.pool = s.pools[parent]
	}
	var limited []endpoint
	if t := &d.terms; t.Endpoints != nil || len(t.Limits.all())+len(t.planLimits.all()) > len(t.Limits.on(""))+len(t.planLimits.on("")) {
		copied, err := s.copyStanding(h)
		if err != nil {
			return err
		}
		d.stored, limited = copied, copied.limitedEndpoints(t)
	}
	answer := d.survey(limited, nil) // The pool's own row shows its endpoints.
	use(&answer, d.terms.quota.Plan)
	return nil
}

// isPlainlyFine spares a decision for the many users who have only the default limit, and are far from it.
func (s *surveyor) isPlainlyFine(h history) bool {
	if h.quota() != noQuota || len(h.liveHolds().byExpiry) > 0 {
		return false
	}
	today := gauge{limit: limit{size: s.defaultDaily}, used: h.used(span{s.today, s.today}, "").Quantity}
	return today.state() == stateOK
}

func (s *surveyor) readPool(h history) error {
	copied, err := s.copyStanding(h)
	if copied.byEndpoint = nil; len(s.pools) >= maxSurveyedPools {
		s.pools = nil
	}
	s.pools = with(s.pools, h.user(), new(s.draftOf(copied, &s.unchanged)))
	return err
}

// A copiedStanding outlives its history, and has the sums of every endpoint from one read of the counters.
type copiedStanding struct {
	id          userID
	storedQuota *quota
	holds       *holdSet
	spendable   []*grant
	open        []window
	cycle       span
	whole       dayAndCycle
	lastCycle   tally
	byEndpoint  map[string]*dayAndCycle // by name in lower case
}

type dayAndCycle struct{ today, cycle tally }

func (s *surveyor) copyStanding(h history) (*copiedStanding, error) {
	q := h.quota()
	c := &copiedStanding{id: h.user(), storedQuota: q, holds: new(*h.liveHolds()), spendable: h.grants(), open: h.windows(), cycle: q.Billing.cycle(s.today)}
	if len(c.spendable) > 0 {
		c.lastCycle.add(h.used(q.Billing.cycle(c.cycle.from-1), ""))
	}
	t := s.termsOf(q)
	return c, h.counters(c.cycle, func(counted *counter) error {
		c.whole.add(counted, s.today)
		if t.listed(counted.endpoint) != "" {
			name := strings.ToLower(string(counted.endpoint))
			c.byEndpoint = with(c.byEndpoint, name, cmp.Or(c.byEndpoint[name], new(dayAndCycle)))
			c.byEndpoint[name].add(counted, s.today)
		}
		return nil
	})
}

func (sums *dayAndCycle) add(c *counter, today day) {
	if sums.cycle.add(&c.tally); c.day == today {
		sums.today.add(&c.tally)
	}
}

// limitedEndpoints returns those that have both a limit and something under it.
func (c *copiedStanding) limitedEndpoints(t *terms) (names []endpoint) {
	for name := range c.byEndpoint {
		names = append(names, endpoint(name))
	}
	for _, h := range c.holds.byExpiry {
		names = append(names, t.listed(h.endpoint))
	}
	for _, w := range c.open {
		names = append(names, w.endpoint)
	}
	return distinctEndpoints(names)
}

func (c *copiedStanding) user() userID        { return c.id }
func (c *copiedStanding) quota() *quota       { return c.storedQuota }
func (c *copiedStanding) liveHolds() *holdSet { return c.holds }
func (c *copiedStanding) grants() []*grant    { return c.spendable }
func (c *copiedStanding) windows() []window   { return c.open }

// used knows the spans that a decision asks about: today, this cycle and the last one.
func (c *copiedStanding) used(days span, name endpoint) *tally {
	sums := &c.whole
	if name != "" {
		sums = c.byEndpoint[strings.ToLower(string(name))]
	}
	switch {
	case sums == nil:
		return noUsage
	case days.to < c.cycle.from:
		return &c.lastCycle
	case days == c.cycle:
		return &sums.cycle
	}
	return &sums.today
}
