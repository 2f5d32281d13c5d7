package main

import (
	"cmp"
	"slices"
	"time"
)

// limitFields are limits as a plan or a quota spells and stores them. A zero value names nothing.
// All but Limits and Enforce are short spellings of what Limits can hold, and a limit has one spelling at a time.
type limitFields struct {
	Daily      shortLimit      `json:"daily_limit,omitzero"`
	Monthly    shortLimit      `json:"monthly_limit,omitzero"`
	Endpoints  *endpointLimits `json:"endpoint_limits,omitzero"`
	Rate       shortLimit      `json:"rate_limit,omitzero"`
	RateWindow int64           `json:"rate_window_seconds,omitzero"`
	Limits     *limitSet       `json:"limits,omitzero"`
	Enforce    *bool           `json:"enforce,omitzero"`
}

// A shortLimit is a size in a field of its own, where 0 names nothing.
type shortLimit struct{ limitSize }

func (s shortLimit) isNamed() bool   { return s.limitSize != 0 }
func (s shortLimit) size() limitSize { return cmp.Or(s.limitSize, unlimited) }

func (f *limitFields) daily() limit {
	return limit{name: dailyLimit, meter: units, per: perDay, size: f.Daily.size()}
}

func (f *limitFields) monthly() limit {
	return limit{name: monthlyLimit, meter: units, per: perMonth, size: f.Monthly.size()}
}

func (f *limitFields) rate() limit {
	length := time.Duration(cmp.Or(f.RateWindow, defaultRateWindow)) * time.Second
	return limit{name: rateLimit, meter: calls, per: windowPeriod(length), window: length, size: f.Rate.size()}
}

func (f *limitFields) enforced() bool { return f.Enforce == nil || *f.Enforce }

// shortSpelling returns the field that names the same limit as an entry of the list, or "".
func (f *limitFields) shortSpelling(entry *limit) reason {
	switch {
	case f.Daily.isNamed() && entry.sameAs(new(f.daily())):
		return dailyLimit
	case f.Monthly.isNamed() && entry.sameAs(new(f.monthly())):
		return monthlyLimit
	case f.Rate.isNamed() && entry.sameAs(new(f.rate())):
		return rateLimit
	case f.Endpoints.set().has(entry):
		return endpointLimit
	}
	return ""
}

// keepOneSpelling settles the limits that an edit has left with two spellings, in favour of the newer one.
func (f *limitFields) keepOneSpelling(listIsNewer bool) {
	if !listIsNewer {
		f.Limits = f.Limits.without(func(entry limit) bool { return f.shortSpelling(&entry) != "" })
	}
	for _, entry := range f.Limits.all() {
		switch f.shortSpelling(&entry) {
		case dailyLimit:
			f.Daily = shortLimit{}
		case monthlyLimit:
			f.Monthly = shortLimit{}
		case rateLimit:
			f.Rate = shortLimit{}
		case endpointLimit:
			// The set stays even if it is empty, since it still replaces the plan's.
			f.Endpoints = (*endpointLimits)(newLimitSet(f.Endpoints.set().without(func(l limit) bool { return f.Limits.has(&l) }).all()))
		default:
		}
	}
}

// terms are what binds one user: each of the quota's overrides, else the plan's.
type terms struct {
	limitFields           // with the quota's own list
	planLimits  *limitSet // the plan's list
	quota       *quota    // as it is today
}

func (c *conditions) termsOf(q *quota) terms {
	q = q.on(c.today)
	var base limitFields
	if p := c.plan(q.Plan); p != nil {
		base = p.limitFields
	} else if q.Parent == "" {
		base.Daily = shortLimit{c.defaultDaily}
	}
	return terms{limitFields{
		cmp.Or(q.Daily, base.Daily), cmp.Or(q.Monthly, base.Monthly), cmp.Or(q.Endpoints, base.Endpoints), cmp.Or(q.Rate, base.Rate),
		cmp.Or(q.RateWindow, base.RateWindow, defaultRateWindow), q.Limits, cmp.Or(q.Enforce, base.Enforce),
	}, base.Limits, q}
}

// limitSets are a user's endpoint_limits, the plan's list and the quota's list.
type limitSets [3]*limitSet

func (t *terms) sets() limitSets { return limitSets{t.Endpoints.set(), t.planLimits, t.Limits} }

// listed returns an endpoint as its limits spell it, or "" if it has none.
func (t *terms) listed(name endpoint) endpoint {
	for _, s := range t.sets() {
		if limits := s.on(name); len(limits) > 0 {
			return limits[0].endpoint
		}
	}
	return ""
}

// endpoints returns all that have a limit.
func (t *terms) endpoints() (names []endpoint) {
	for _, s := range t.sets() {
		for _, l := range s.all()[len(s.on("")):] {
			names = append(names, l.endpoint)
		}
	}
	return distinctEndpoints(names)
}

func distinctEndpoints(names []endpoint) []endpoint {
	slices.SortFunc(names, compareFold)
	return slices.CompactFunc(names, func(a, b endpoint) bool { return compareFold(a, b) == 0 })
}

// limits fills a list with the user's limits that have no endpoint, and those of the given endpoints. The one on a
// day's units comes first, even if none was set, since every answer tells what was used today. It then has no source.
func (t *terms) limits(list []limit, endpoints ...endpoint) []limit {
	own := &t.quota.limitFields
	if list = t.add(list, 0, t.daily(), own.Daily.isNamed()); !t.Daily.isNamed() {
		list[0].source = ""
	}
	if t.Monthly.isNamed() {
		list = t.add(list, 0, t.monthly(), own.Monthly.isNamed())
	}
	for _, name := range endpoints {
		if name != "" {
			list = t.addSets(list, len(list), name)
		}
	}
	if t.Rate.isNamed() {
		list = t.add(list, 0, t.rate(), own.Rate.isNamed())
	}
	return slices.DeleteFunc(t.addSets(list, 0, ""), func(l limit) bool { return l.name == rateLimit && !l.size.isFinite() })
}

func (t *terms) addSets(list []limit, from int, name endpoint) []limit {
	isOwn := [3]bool{t.quota.Endpoints != nil, false, true}
	for i, s := range t.sets() {
		for _, l := range s.on(name) {
			list = t.add(list, from, l, isOwn[i])
		}
	}
	return list
}

// add puts a limit in the place of the same one in list[from:], unless that is the user's own and this is not.
func (t *terms) add(list []limit, from int, l limit, isOwn bool) []limit {
	if l.source, l.enforce = fromDefault, cmp.Or(l.enforce, t.Enforce); isOwn {
		l.source = fromOverride
	} else if t.quota.Plan != "" {
		l.source = fromPlan
	}
	for i := from; i < len(list); i++ {
		if list[i].sameAs(&l) {
			if isOwn || list[i].source != fromOverride {
				list[i] = l
			}
			return list
		}
	}
	return append(list, l)
}
