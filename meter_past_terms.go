package main

import (
	"maps"
	"slices"
)

// cycleTerms are the part of a plan or a quota that an invoice rests on.
type cycleTerms struct {
	Plan       planName                `json:"plan,omitzero"`
	Allowances map[meterName]limitSize `json:"allowances,omitempty"`
}

// allowances are a plan's or a quota's, as they are or as they were.
type allowances interface {
	allowance(meterName) (size limitSize, isNamed bool)
}

func (f *limitFields) allowance(meter meterName) (limitSize, bool) {
	for _, l := range f.Limits.on("") {
		if l.isAllowance() && l.meter == meter {
			return l.size, true
		}
	}
	return f.Monthly.size(), meter == units && f.Monthly.isNamed()
}

func (t *cycleTerms) allowance(meter meterName) (limitSize, bool) {
	size, isNamed := t.Allowances[meter]
	return size, isNamed
}

func (f *limitFields) cycleTerms(name planName) cycleTerms {
	t := cycleTerms{Plan: name}
	if f.Monthly.isNamed() {
		t.Allowances = with(t.Allowances, units, f.Monthly.size())
	}
	for _, l := range f.Limits.on("") {
		if l.isAllowance() {
			t.Allowances = with(t.Allowances, l.meter, l.size)
		}
	}
	return t
}

// pastTerms are the terms that a plan or a quota has had, oldest first. Those that it has now are not among them.
type pastTerms []endedTerms

type endedTerms struct {
	cycleTerms
	Ended day `json:"ended"` // They were in force at the end of the days before this one.
}

// on returns the terms that were in force as a day ended, or nil if those are today's.
func (p pastTerms) on(d, today day) *cycleTerms {
	if i := slices.IndexFunc(p, func(t endedTerms) bool { return d < t.Ended }); i >= 0 && d < today {
		return &p[i].cycleTerms
	}
	return nil
}

// changed notes that terms were replaced on a day. Terms that saw no day's end are not noted.
func (p pastTerms) changed(before, after cycleTerms, today day) pastTerms {
	if i := slices.IndexFunc(p, func(t endedTerms) bool { return t.Ended > today+1 }); i >= 0 {
		p, before = p[:i], p[i].cycleTerms // The later ones were set while the clock was days ahead.
	}
	if before.Plan == after.Plan && maps.Equal(before.Allowances, after.Allowances) || len(p) > 0 && p[len(p)-1].Ended >= today {
		return p
	}
	return append(slices.Clone(p), endedTerms{before, today})
}

// thinned drops the terms that saw no cycle's end, once they are too old for cycle_start to give them one.
func (p pastTerms) thinned(billing billingSchedule, today day) (kept pastTerms) {
	for i, t := range p {
		if i == 0 || t.Ended > today-lateDays || billing.cycle(p[i-1].Ended).to < t.Ended {
			kept = append(kept, t)
		}
	}
	return kept
}

// billedTerms point to the terms of a quota and of its plan. They copy nothing, since each draw from a grant needs them.
type billedTerms struct {
	Plan        planName
	own, ofPlan allowances
}

func (t billedTerms) allowance(meter meterName) limitSize {
	for _, from := range [...]allowances{t.own, t.ofPlan} {
		if from != nil {
			if size, isNamed := from.allowance(meter); isNamed {
				return size
			}
		}
	}
	return unlimited
}

// termsOfCycle returns the plan and the allowances that were in force as a cycle ended, or are now if it has not.
func (c *conditions) termsOfCycle(q *quota, cycle span) billedTerms {
	q = q.on(c.today)
	t := billedTerms{Plan: q.Plan, own: &q.limitFields}
	if then := q.Past.on(cycle.to, c.today); then != nil {
		t.Plan, t.own = then.Plan, then
	}
	if p := c.plans[t.Plan]; p != nil {
		t.ofPlan = &p.limitFields
		if then := p.Past.on(cycle.to, c.today); then != nil {
			t.ofPlan = then
		}
	}
	return t
}
