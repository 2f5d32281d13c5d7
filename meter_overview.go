package main

import (
	"cmp"
	"context"
	"math"
	"slices"
)

// An overview sums all users over some days, and finds who needs attention now.
type overview struct {
	Today          date            `json:"today"`
	Timezone       string          `json:"timezone"`
	ClosedThrough  *date           `json:"closed_through"`
	From           date            `json:"from"`
	To             date            `json:"to"`
	ActiveUsers    int64           `json:"active_users"`
	Total          int64           `json:"total"`
	TotalQuantity  int64           `json:"total_quantity"`
	Top            []userTotal     `json:"top"`
	AttentionUsers map[state]int64 `json:"attention_users"`
	Attention      []attention     `json:"attention"`
	NearLimitUsers int64           `json:"near_limit_users"`
	NearLimit      []fullestLimit  `json:"near_limit"`

	overviewRequest
}

type overviewRequest struct {
	days *span // nil for today
	most int   // users in each list
	only state // If set, it keeps the other states out of Attention.
}

type userTotal struct {
	User shownUser `json:"user_id"`
	Plan *planName `json:"plan"`
	total
}

// An attention is a user whose state is not stateOK.
type attention struct {
	User       shownUser    `json:"user_id"`
	Plan       *planName    `json:"plan"`
	State      state        `json:"state"`
	Reason     reason       `json:"reason,omitzero"`
	RetryAfter int64        `json:"retry_after,omitzero"`
	Limit      *limitStatus `json:"limit,omitzero"`
	share      float64
}

type fullestLimit struct {
	Plan *planName `json:"plan"`
	limitStatus
	share float64
}

func (m *meter) overview(ctx context.Context, asked overviewRequest) (o overview, err error) {
	err = m.read(ctx, func(c conditions, v view) error {
		days := daysOrToday(asked.days, c.today)
		o = overview{
			Today: date(c.today), Timezone: c.timezone, ClosedThrough: nullIfZero(date(c.closedThrough)), From: date(days.from), To: date(days.to),
			Top: []userTotal{}, Attention: []attention{}, NearLimit: []fullestLimit{}, overviewRequest: asked,
			AttentionUsers: map[state]int64{stateRefused: 0, stateSuspended: 0, stateFull: 0, stateOverage: 0, stateNear: 0},
		}
		err := v.userTotals(days, o.addTotal)
		for i := 0; i < len(o.Top) && err == nil; i++ {
			err = v.user(userID(o.Top[i].User), func(h history) error {
				o.Top[i].Plan = nullIfZero(h.quota().on(c.today).Plan)
				return nil
			})
		}
		if err != nil {
			return err
		}
		s := surveyor{conditions: c, view: v}
		return v.eachCurrentUser(c.today, func(h history) error { return s.survey(h, o.addSurveyed) })
	})
	return o, err
}

func (o *overview) addTotal(user userID, sum total) error {
	if sum.Count > 0 {
		o.ActiveUsers++
		o.Total += sum.Count
		o.TotalQuantity += min(sum.Quantity, math.MaxInt64-o.TotalQuantity) // This is the only sum with no bound of its own.
		o.Top = keepBest(o.Top, userTotal{User: shownUser(user), total: sum}, o.most, func(a, b userTotal) int { return cmp.Compare(b.Quantity, a.Quantity) })
	}
	return nil
}

func (o *overview) addSurveyed(answer *decision, plan planName) {
	worst, cause := answer.worst()
	if worst == stateOK {
		return
	}
	if o.AttentionUsers[worst]++; o.only == "" || o.only == worst {
		a := attention{User: shownUser(answer.user), Plan: nullIfZero(plan), State: worst, Reason: answer.reason, RetryAfter: retryAfter(answer.wait)}
		if cause != nil {
			a.Limit, a.RetryAfter, a.share = new(cause.status()), retryAfter(cause.wait), cause.share(cause.used+cause.held)
		}
		o.Attention = keepBest(o.Attention, a, o.most, func(a, b attention) int {
			return cmp.Or(compareStates(a.State, b.State), cmp.Compare(b.share, a.share))
		})
	}
	fullest := fullestLimit{Plan: nullIfZero(plan)}
	for i := range answer.gauges {
		g := &answer.gauges[i]
		if share := g.share(g.used); g.size.isFinite() && !g.per.isWindow() && !g.ofPool && share > fullest.share && share >= nearLimitShare {
			fullest.share, fullest.limitStatus = share, g.status()
		}
	}
	if fullest.share > 0 {
		o.NearLimitUsers++
		o.NearLimit = keepBest(o.NearLimit, fullest, o.most, func(a, b fullestLimit) int { return cmp.Compare(b.share, a.share) })
	}
}

// keepBest adds an item to a sorted list that holds at most so many.
func keepBest[T userTotal | attention | fullestLimit](best []T, item T, most int, compare func(a, b T) int) []T {
	if len(best) == most && compare(item, best[most-1]) >= 0 {
		return best
	}
	place, _ := slices.BinarySearchFunc(best, item, func(a, b T) int { return cmp.Or(compare(a, b), -1) })
	best = slices.Insert(best, place, item)
	return best[:min(len(best), most)]
}
