package main

import (
	"context"
	"slices"
	"strconv"
	"time"
)

type planReply struct {
	Name planName `json:"name"`
	limitsReply
	UpdatedAt time.Time `json:"updated_at"`
}

func newPlanReply(p *plan) planReply {
	limits := slices.Concat([]limit{p.daily(), p.monthly(), p.rate()}, p.Endpoints.set().all(), p.Limits.all())
	return planReply{p.Name, newLimitsReply(&p.limitFields, limits), p.UpdatedAt}
}

func parsePlanPath(r *request) (planName, error) { return parsePlanName(r.PathValue("name")) }

func parsePlan(r *request) (p plan, err error) {
	if p.Name, err = parsePlanPath(r); err != nil {
		return p, err
	}
	var edits limitEdits
	err = r.body.eachField(func(f field) error {
		// A plan that was read can be edited and sent back as it is.
		if f.name == "updated_at" || f.name == "name" && f.raw == strconv.Quote(string(p.Name)) {
			return nil
		}
		return parseLimitField(f, &edits, limitFieldNames)
	})
	p.limitFields = edits.on(limitFields{})
	return p, firstError(err, checkSpellings(p.limitFields))
}

func (s *server) setPlan(ctx context.Context, in adminRequest[plan]) (planReply, error) {
	err := s.meter.setPlan(ctx, in.by, &in.what)
	return newPlanReply(&in.what), err
}

func (s *server) getPlan(ctx context.Context, name planName) (planReply, error) {
	current, err := s.meter.settings(ctx)
	if err != nil || current.plan(name) == nil {
		return planReply{}, firstError(err, errNoPlan(name))
	}
	return newPlanReply(current.plan(name)), nil
}

type plansReply struct {
	Plans []planReply `json:"plans"`
}

func (s *server) listPlans(ctx context.Context, _ nothing) (plansReply, error) {
	reply := plansReply{[]planReply{}}
	current, err := s.meter.settings(ctx)
	if err != nil {
		return reply, err
	}
	for _, p := range current.livePlans() {
		reply.Plans = append(reply.Plans, newPlanReply(p))
	}
	return reply, nil
}

func (s *server) deletePlan(ctx context.Context, in adminRequest[planName]) (noContent, error) {
	return noContent{}, s.meter.deletePlan(ctx, in.by, in.what)
}
