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
	today       day
	activeUsers int64
	total
	top       []userTotal
	nearCount int64
	near      []userGauge
}

type userTotal struct {
	user userID
	plan planName
	total
}

// A userGauge is a user's fullest limit.
type userGauge struct {
	user  userID
	plan  planName
	share float64
	gauge gauge
}

func (m *meter) overview(ctx context.Context, days span, most int) (o overview, err error) {
	o.today = m.currentDay()
	resolve := m.termsResolver()
	var gauges []gauge
	var today dayUsage
	err = m.store.read(func(v view) error {
		return v.eachUserWithQuota(func(rows userRows, q *quota) error {
			binding := resolve(q)
			cycle := cycleUsage{days: span{o.today, o.today}}
			if binding.Monthly != 0 {
				cycle.days = q.Billing.cycle(o.today)
			}
			sum := userTotal{user: rows.user, plan: q.Plan}
			today = dayUsage{day: o.today, counters: today.counters[:0]}
			err := rows.counters(span{min(days.from, cycle.days.from), max(days.to, cycle.days.to)}, func(d day, c counter) error {
				if days.contains(d) {
					sum.add(c.total)
				}
				if cycle.days.contains(d) {
					cycle.used += c.quantity
				}
				if d == o.today {
					today.load(c)
				}
				return nil
			})
			o.addUser(sum, most)
			if cycle.used > 0 {
				gauges = m.calendar.measure(gauges[:0], &binding, &today, cycle, binding.Endpoints, nil)
				o.addFullest(userGauge{user: rows.user, plan: q.Plan}, gauges, most)
			}
			return firstError(err, ctx.Err())
		})
	})
	return o, err
}

func (o *overview) addUser(sum userTotal, most int) {
	if sum.count == 0 {
		return
	}
	o.activeUsers++
	// The sum over all users is the only one with no bound of its own.
	o.add(total{sum.count, min(sum.quantity, math.MaxInt64-o.quantity)})
	o.top = keepBest(o.top, sum, most, func(a, b userTotal) int { return cmp.Compare(b.quantity, a.quantity) })
}

func (o *overview) addFullest(fullest userGauge, gauges []gauge, most int) {
	for _, g := range gauges {
		if share := float64(g.used) / float64(g.limit); g.limit.isFinite() && share > fullest.share {
			fullest.share, fullest.gauge = share, g
		}
	}
	if fullest.share >= nearLimitShare {
		o.nearCount++
		o.near = keepBest(o.near, fullest, most, func(a, b userGauge) int { return cmp.Compare(b.share, a.share) })
	}
}

// keepBest adds an item to a sorted list that holds at most so many.
func keepBest[T userTotal | userGauge](best []T, item T, most int, compare func(a, b T) int) []T {
	if len(best) == most && compare(item, best[most-1]) >= 0 {
		return best
	}
	place, _ := slices.BinarySearchFunc(best, item, func(a, b T) int { return cmp.Or(compare(a, b), -1) })
	best = slices.Insert(best, place, item)
	return best[:min(len(best), most)]
}
