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

func (t cycleTerms) allowance(meter meterName) limitSize {
	if size, named := t.Allowances[meter]; named {
		return size
	}
	return unlimited
}

// pastTerms are the terms that a plan or a quota has had, oldest first. Those that it has now are not among them.
type pastTerms []endedTerms

type endedTerms struct {
	cycleTerms
	Ended day `json:"ended"` // They were in force at the end of the days before this one.
}

// on returns the terms that were in force as a day ended.
func (p pastTerms) on(d day, current cycleTerms) cycleTerms {
	if i := slices.IndexFunc(p, func(t endedTerms) bool { return d < t.Ended }); i >= 0 {
		return p[i].cycleTerms
	}
	return current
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

// termsOfCycle returns the plan and the allowances that were in force as a cycle ended, or are now if it has not.
func (c *conditions) termsOfCycle(q *quota, cycle span) cycleTerms {
	then := func(past pastTerms, current cycleTerms) cycleTerms {
		if cycle.to >= c.today {
			return current
		}
		return past.on(cycle.to, current)
	}
	q = q.on(c.today)
	own := then(q.Past, q.cycleTerms(q.Plan))
	merged := cycleTerms{own.Plan, map[meterName]limitSize{}}
	if p := c.plans[own.Plan]; p != nil {
		maps.Copy(merged.Allowances, then(p.Past, p.cycleTerms("")).Allowances)
	}
	maps.Copy(merged.Allowances, own.Allowances)
	return merged
}
