package main

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"time"
)

// limitsReply shows every field of a plan or of a user's terms, with null for no limit.
type limitsReply struct {
	Daily      *int64              `json:"daily_limit"`
	Monthly    *int64              `json:"monthly_limit"`
	Endpoints  map[endpoint]*int64 `json:"endpoint_limits"`
	Rate       *int64              `json:"rate_limit"`
	RateWindow *int64              `json:"rate_window_seconds"`
	Enforce    bool                `json:"enforce"`
}

func newLimitsReply(f *limitFields) limitsReply {
	endpoints := map[endpoint]*int64{}
	for _, l := range f.Endpoints.all() {
		endpoints[l.endpoint] = l.size.orNull()
	}
	return limitsReply{f.Daily.orNull(), f.Monthly.orNull(), endpoints, f.Rate.orNull(), nullIfZero(f.RateWindow), f.enforced()}
}

const limitFieldNames = "daily_limit, monthly_limit, endpoint_limits, rate_limit, rate_window_seconds, enforce"

// parseLimitField sets one of the fields, or clears it for null. known is for the error about any other.
func parseLimitField(f field, l *limitFields, known string) (err error) {
	switch f.name {
	case "daily_limit":
		l.Daily, err = orCleared(f, f.limitSize)
	case "monthly_limit":
		l.Monthly, err = orCleared(f, f.limitSize)
	case "rate_limit":
		l.Rate, err = orCleared(f, f.limitSize)
	case "endpoint_limits":
		l.Endpoints, err = orCleared(f, f.endpointLimits)
	case "rate_window_seconds":
		l.RateWindow, err = orCleared(f, func() (int64, error) { return f.integer(1, maxWindowSeconds) })
	case "enforce":
		enforce, err := orCleared(f, f.bool)
		l.Enforce = nullUnless(!f.isNull(), enforce)
		return err
	default:
		return f.unknown(known)
	}
	return err
}

type planReply struct {
	Name planName `json:"name"`
	limitsReply
	UpdatedAt time.Time `json:"updated_at"`
}

func newPlanReply(p *plan) planReply {
	return planReply{p.Name, newLimitsReply(&p.limitFields), p.UpdatedAt}
}

func parsePlanPath(r *request) (planName, error) { return parsePlanName(r.PathValue("name")) }

func parsePlan(r *request) (p plan, err error) {
	if p.Name, err = parsePlanPath(r); err != nil {
		return p, err
	}
	err = r.body.eachField(func(f field) error {
		// A plan that was read can be edited and sent back as it is.
		if f.name == "updated_at" || f.name == "name" && f.raw == strconv.Quote(string(p.Name)) {
			return nil
		}
		return parseLimitField(f, &p.limitFields, limitFieldNames)
	})
	return p, err
}

func (s *server) setPlan(ctx context.Context, in adminRequest[plan]) (planReply, error) {
	err := s.meter.setPlan(ctx, in.by, &in.what)
	return newPlanReply(&in.what), err
}

func (s *server) getPlan(ctx context.Context, name planName) (planReply, error) {
	plans, err := s.meter.plans(ctx)
	if plans[name] == nil {
		return planReply{}, firstError(err, errNoPlan(name))
	}
	return newPlanReply(plans[name]), err
}

type plansReply struct {
	Plans []planReply `json:"plans"`
}

func (s *server) listPlans(ctx context.Context, _ nothing) (plansReply, error) {
	plans, err := s.meter.plans(ctx)
	reply := plansReply{[]planReply{}}
	for _, name := range slices.Sorted(maps.Keys(plans)) {
		reply.Plans = append(reply.Plans, newPlanReply(plans[name]))
	}
	return reply, err
}

func (s *server) deletePlan(ctx context.Context, in adminRequest[planName]) (noContent, error) {
	return noContent{}, s.meter.deletePlan(ctx, in.by, in.what)
}
