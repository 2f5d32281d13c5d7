package main

import (
	"cmp"
	"context"
	"math"
	"slices"
)

// nearLimitShare is the share of a limit from which a user is listed as near it.
const nearLimitShare = 0.8

// An overview sums all users over some days, and finds who is near a limit today.
type overview struct {
	Today          date           `json:"today"`
	Timezone       string         `json:"timezone"`
	From           date           `json:"from"`
	To             date           `json:"to"`
	ActiveUsers    int64          `json:"active_users"`
	Total          int64          `json:"total"`
	TotalQuantity  int64          `json:"total_quantity"`
	Top            []userTotal    `json:"top"`
	NearLimitUsers int64          `json:"near_limit_users"`
	NearLimit      []fullestLimit `json:"near_limit"`
}

type userTotal struct {
	User shownUser `json:"user_id"`
	Plan *planName `json:"plan"`
	total
}

type fullestLimit struct {
	User shownUser `json:"user_id"`
	Plan *planName `json:"plan"`
	limitStatus
	share float64
}

// overview lists at most so many users of each kind.
func (m *meter) overview(ctx context.Context, asked *span, most int) (o overview, err error) {
	err = m.read(ctx, func(c conditions, v view) error {
		days := daysOrToday(asked, c.today)
		o = overview{Today: date(c.today), Timezone: c.timezone, From: date(days.from), To: date(days.to), Top: []userTotal{}, NearLimit: []fullestLimit{}}
		return v.eachUser(func(h history) error { return o.addUser(&c, h, days, most) })
	})
	return o, err
}

// addUser reads a user's counters once, for both the overview's days and today's limits.
func (o *overview) addUser(c *conditions, h history, asked span, most int) error {
	q, err := h.quota()
	if err != nil {
		return err
	}
	t := c.termsOf(q)
	gauges, days := c.emptyGauges(&t, c.today, nil), asked
	for i := range gauges {
		if g := &gauges[i]; g.per != perWindow {
			days = span{min(days.from, g.days.from), max(days.to, g.days.to)}
		}
	}
	sum, byLimit := userTotal{User: shownUser(h.user()), Plan: nullIfZero(q.Plan)}, map[endpoint]int64{}
	err = h.counters(days, func(counted counter) error {
		if asked.contains(counted.day) {
			sum.add(counted.total)
		}
		for i := range gauges {
			if gauges[i].covers(counted.day, counted.endpoint) {
				gauges[i].used += counted.Quantity
			}
		}
		if listed := t.Endpoints.matching(counted.endpoint); listed != nil && counted.day == c.today {
			byLimit[listed[0].endpoint] += counted.Quantity
		}
		return nil
	})
	if len(byLimit) > 0 {
		for _, g := range c.emptyGauges(&t, c.today, t.Endpoints.all()) {
			if g.used = byLimit[g.endpoint]; g.used > 0 {
				gauges = append(gauges, g)
			}
		}
	}
	o.addTotal(sum, most)
	o.addFullest(fullestLimit{User: sum.User, Plan: sum.Plan}, gauges, most)
	return err
}

func (o *overview) addTotal(sum userTotal, most int) {
	if sum.Count == 0 {
		return
	}
	o.ActiveUsers++
	o.Total += sum.Count
	o.TotalQuantity += min(sum.Quantity, math.MaxInt64-o.TotalQuantity) // This is the only sum with no bound of its own.
	o.Top = keepBest(o.Top, sum, most, func(a, b userTotal) int { return cmp.Compare(b.Quantity, a.Quantity) })
}

func (o *overview) addFullest(fullest fullestLimit, gauges []gauge, most int) {
	for _, g := range gauges {
		if share := float64(g.used) / float64(g.size); g.size.isFinite() && share > fullest.share && share >= nearLimitShare {
			fullest.share, fullest.limitStatus = share, g.status()
		}
	}
	if fullest.share > 0 {
		o.NearLimitUsers++
		o.NearLimit = keepBest(o.NearLimit, fullest, most, func(a, b fullestLimit) int { return cmp.Compare(b.share, a.share) })
	}
}

// keepBest adds an item to a sorted list that holds at most so many.
func keepBest[T userTotal | fullestLimit](best []T, item T, most int, compare func(a, b T) int) []T {
	place, _ := slices.BinarySearchFunc(best, item, func(a, b T) int { return cmp.Or(compare(a, b), -1) })
	best = slices.Insert(best, place, item)
	return best[:min(len(best), most)]
}
