package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// The model's plans, quotas and days, and the admin's steps that change them.

type limitKey struct{ meter, per, endpoint string }

type modelLimit struct {
	limitKey
	size    int64  // -1 for unlimited
	field   string // its short spelling, or meter_limit
	enforce *bool
	stopAll bool
}

// modelTerms are what a plan and a quota both have.
type modelTerms struct {
	limits  map[limitKey]modelLimit
	enforce *bool
}

type invoiceTerms struct {
	plan   string
	limits map[limitKey]modelLimit
}

// limitsOf has each of the quota's limits, else the plan's, else the default.
func (m *model) limitsOf(u *modelUser) map[limitKey]modelLimit {
	limits, plan := map[limitKey]modelLimit{}, cmp.Or(m.plans[u.plan], new(modelTerms))
	if daily := (limitKey{"units", "day", ""}); u.plan == "" && u.parent == nil {
		limits[daily] = modelLimit{limitKey: daily, size: modelDefaultDaily, field: "daily_limit"}
	}
	maps.Copy(limits, plan.limits)
	maps.Copy(limits, u.limits)
	for key, l := range limits {
		l.enforce = cmp.Or(l.enforce, u.enforce, plan.enforce, new(true))
		limits[key] = l
	}
	return limits
}

// termsOfCycle are those in force as the cycle ended, or now if it has not.
func (m *model) termsOfCycle(u *modelUser, cycle span) invoiceTerms {
	if cycle.to < m.today() {
		return u.termsAtEnd[cycle.to]
	}
	return invoiceTerms{u.plan, m.limitsOf(u)}
}

func (t invoiceTerms) allowance(meter string) (size int64, finite bool) {
	l, set := t.limits[limitKey{meter, "month", ""}]
	return l.size, set && l.size >= 0
}

func (m *model) dayAt(instant time.Time) day { return dayFromDate(instant.In(m.zone).Date()) }
func (m *model) today() day                  { return max(m.dayAt(m.now()), m.closed+1) }

// pass lets time go by, and walks through each midnight in it.
func (m *model) pass(step time.Duration) {
	for m.advance(step); m.latest < m.today(); m.latest++ {
		for _, u := range m.users {
			u.termsAtEnd[m.latest] = invoiceTerms{u.plan, m.limitsOf(u)}
			u.cycleStarts[m.latest+1] = isBillingDay(m.latest+1, u.billingDay)
			if u.nextPlanOn == m.latest+1 {
				u.plan, u.nextPlan, u.nextPlanOn, m.planSwitched = u.nextPlan, "", 0, m.latest+1
			}
		}
	}
}

func (m *model) cycle(u *modelUser, d day) span {
	starts := func(d day) bool { return u.cycleStarts[d] || d > m.latest && isBillingDay(d, u.billingDay) }
	cycle := span{d, d}
	for !starts(cycle.from) {
		cycle.from--
	}
	for !starts(cycle.to + 1) {
		cycle.to++
	}
	return cycle
}

// possibleLimits have the largest size of each, and its short spelling if it has one.
var possibleLimits = []modelLimit{
	{limitKey: limitKey{"units", "day", ""}, size: 80, field: "daily_limit"},
	{limitKey: limitKey{"units", "month", ""}, size: 200, field: "monthly_limit"},
	{limitKey: limitKey{"units", "day", "a"}, size: 30, field: "endpoint_limits"},
	{limitKey: limitKey{"calls", "minute", ""}, size: 6, field: "rate_limit"},
	{limitKey: limitKey{"calls", "hour", "b"}, size: 5},
	{limitKey: limitKey{"calls", "month", ""}, size: 40},
	{limitKey: limitKey{"units", "hour", ""}, size: 50},
	{limitKey: limitKey{"in", "minute", ""}, size: 80},
	{limitKey: limitKey{"in", "month", ""}, size: 150},
	{limitKey: limitKey{"in", "month", "a"}, size: 200},
	{limitKey: limitKey{"out", "day", ""}, size: 60},
	{limitKey: limitKey{"out", "month", ""}, size: 40},
}

// anyTerms also returns them as the fields of a body that leaves no earlier limit in place.
func (m *model) anyTerms() (terms modelTerms, fields string) {
	terms = modelTerms{map[limitKey]modelLimit{}, pick(m, nil, nil, nil, new(true), new(false))}
	short, entries := map[string]string{"daily_limit": "null", "monthly_limit": "null", "endpoint_limits": "null", "rate_limit": "null"}, []string{}
	for _, l := range possibleLimits {
		if isWindow := modelWindows[l.per] != 0; isWindow && m.stepsBack || !m.oneIn(2) || l.per != "month" && m.oneIn(2) {
			continue
		}
		l.size = 1 + m.random.Int64N(l.size)
		switch {
		case l.field == "endpoint_limits" && m.oneIn(2):
			short[l.field] = fmt.Sprintf(`{"a":%d}`, l.size)
		case l.field == "rate_limit" || l.field != "" && l.endpoint == "" && m.oneIn(2):
			short[l.field] = fmt.Sprint(l.size)
		default:
			l.field, l.enforce, l.stopAll = "meter_limit", pick(m, nil, nil, new(true), new(false)), m.oneIn(8)
			l.size = pick(m, l.size, l.size, l.size, l.size, l.size, 0, -1)
			size := strings.Replace(fmt.Sprint(l.size), "-1", `"unlimited"`, 1)
			entries = append(entries, fmt.Sprintf(`{"meter":%q,"per":%q,"endpoint":%s,"limit":%s,"enforce":%s,"stop_all":%t}`,
				l.meter, l.per, textOrNull(l.endpoint), size, toJSON(l.enforce), l.stopAll))
		}
		terms.limits[l.limitKey] = l
	}
	for _, name := range slices.Sorted(maps.Keys(short)) {
		fields += fmt.Sprintf(`%q:%s,`, name, short[name])
	}
	return terms, fields + fmt.Sprintf(`"enforce":%s,"limits":[%s]`, toJSON(terms.enforce), strings.Join(entries, ","))
}

func textOrNull(text string) string { return toJSON(nullIfZero(text)) }

func (m *model) changeLimits(u *modelUser) {
	terms, fields := m.anyTerms()
	m.setQuota(u.name, fields)
	u.modelTerms = terms
}

func (m *model) editPlan(*modelUser) {
	name, inUse := pick(m, modelPlans...), false
	for _, user := range modelNames {
		inUse = inUse || m.users[user].plan == name || m.users[user].nextPlan == name
	}
	switch {
	case m.plans[name] == nil || m.oneIn(2):
		terms, fields := m.anyTerms()
		m.admin().put("/plans/"+name, "{"+fields+"}").want(200)
		m.plans[name] = &terms
	case inUse:
		m.admin().delete("/plans/" + name).want(409)
	default:
		m.admin().delete("/plans/" + name).want(204)
		delete(m.plans, name)
	}
}

func (m *model) changePlan(u *modelUser) {
	name, on := pick(m, modelPlans...), m.today()+day(m.random.IntN(20))
	switch {
	case m.plans[name] == nil:
		m.tryQuota(u.name, `"plan":`+toJSON(name)).invalid("plan")
		m.editPlan(u)
	case m.oneIn(2):
		name = pick(m, name, name, "")
		if m.setQuota(u.name, `"plan":`+textOrNull(name)); name != u.plan {
			u.plan, u.nextPlan, u.nextPlanOn = name, "", 0
		}
	case on == m.today():
		m.tryQuota(u.name, fmt.Sprintf(`"next_plan":%q,"next_plan_on":"%s"`, name, on)).invalid("next_plan_on")
	default:
		m.setQuota(u.name, fmt.Sprintf(`"next_plan":%q,"next_plan_on":"%s"`, name, on))
		u.nextPlan, u.nextPlanOn = name, on
	}
}

func (m *model) membersOf(parent *modelUser) (members int) {
	for _, u := range m.users {
		if u.parent == parent {
			members++
		}
	}
	return members
}

func (m *model) changeParent(u *modelUser) {
	switch parent := pick(m, m.users["org"], m.anyUser()); {
	case u.parent != nil && m.oneIn(2):
		m.setQuota(u.name, `"parent":null`)
		u.parent = nil
	case parent == u || parent.parent != nil || m.membersOf(u) > 0:
		m.tryQuota(u.name, `"parent":`+toJSON(parent.name)).invalid("parent")
	default:
		m.setQuota(u.name, `"parent":`+toJSON(parent.name))
		u.parent = parent
	}
}

func (m *model) changeBilling(u *modelUser) {
	start := m.today() - day(m.random.IntN(pick(m, 4, 28)))
	switch {
	case m.oneIn(2):
		u.billingDay = 1 + m.random.IntN(31)
		m.setQuota(u.name, fmt.Sprintf(`"billing_day":%d`, u.billingDay))
		m.noteBillingDay(u)
	case start <= m.closed:
		m.tryQuota(u.name, fmt.Sprintf(`"cycle_start":"%s"`, start)).invalid("cycle_start")
	default:
		m.setQuota(u.name, fmt.Sprintf(`"cycle_start":"%s"`, start))
		u.billingDay = start.midnightUTC().Day()
		for d := start; d <= m.today(); d++ {
			u.cycleStarts[d] = d == start
		}
	}
}

// noteBillingDay lets a new billing day start a cycle today. One that has begun today stays.
func (m *model) noteBillingDay(u *modelUser) {
	u.cycleStarts[m.today()] = u.cycleStarts[m.today()] || isBillingDay(m.today(), u.billingDay)
}

// changeStanding deletes the quota, or suspends the user, or ends a suspension.
func (m *model) changeStanding(u *modelUser) {
	if m.oneIn(3) {
		m.admin().delete("/quotas/" + u.name).want(204)
		u.modelQuota = modelQuota{billingDay: 1}
		m.noteBillingDay(u)
		return
	}
	u.suspended = m.oneIn(4)
	m.setQuota(u.name, fmt.Sprintf(`"suspended":%t`, u.suspended))
}

func (m *model) addGrant(u *modelUser) {
	g := &modelGrant{owner: u, meter: pick(m, modelMeters...), quantity: 1 + m.random.Int64N(60)}
	expiry := `"expires_at":null`
	if !m.oneIn(3) {
		g.expires = m.now().Add(time.Duration(1+m.random.IntN(pick(m, 24, 40*24))) * time.Hour)
		expiry = `"expires_at":` + toJSON(g.expires)
	} else {
		g.expires = m.now().AddDate(99, 0, 0) // Of those that never expire, the oldest comes first.
	}
	answer := m.grant(u.name, g.meter, g.quantity, expiry)
	if _, finite := m.termsOfCycle(u, m.cycle(u, m.today())).allowance(g.meter); !finite {
		answer.invalid("meter")
		return
	}
	g.id = answer.want(201).field("grant_id")
	u.grants = append(u.grants, g)
}

func (m *model) withdraw(g *modelGrant) {
	m.admin().delete("/grants/" + g.id).want(204)
	g.withdrawn = true
}

// erase leaves a user's totals, and the terms that they are billed on, under a new name.
func (m *model) erase(u *modelUser) {
	name, answer := u.name, m.admin().delete("/users/"+u.name)
	if m.membersOf(u) > 0 {
		answer.want(409)
		return
	}
	u.name, u.parent, u.nextPlanOn, u.grants = answer.want(200).field("erased_as"), nil, 0, nil
	m.users[u.name] = u
	m.addUser(name)
	m.holds = slices.DeleteFunc(m.holds, func(h *modelHold) bool { return h.user == u })
	for _, e := range m.events {
		e.id = onlyIf(e.user != u, e.id)
	}
	for _, row := range slices.Collect(maps.Keys(m.finalRows)) {
		if rest, found := strings.CutPrefix(row, name+","); found {
			delete(m.finalRows, row)
			m.finalRows[u.name+","+rest] = true
		}
	}
}
