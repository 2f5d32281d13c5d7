package main

import (
	"context"
	"time"
)

type statusRequest struct {
	user    userID
	isAdmin bool
}

func parseStatus(r *request) (statusRequest, error) {
	return statusRequest{r.user, r.actor != actor{}}, nil
}

type statusReply struct {
	decisionFields
	DailyLimit *int64    `json:"daily_limit"`
	ResetsAt   time.Time `json:"resets_at"`
	State      state     `json:"state"`
	Timezone   string    `json:"timezone"`
	quotaFields
	Limits []limitStatus `json:"limits"`

	// These are left out for a user who has no quota.
	BillingDay int   `json:"billing_day,omitzero"`
	Suspended  *bool `json:"suspended,omitzero"`

	// Only the admin has any use for these.
	Overrides *limitFields `json:"overrides,omitzero"`
	Known     *bool        `json:"known,omitzero"`
}

func (s *server) status(ctx context.Context, in statusRequest) (reply statusReply, err error) {
	status, err := s.meter.status(ctx, in.user)
	if err != nil {
		return reply, err
	}
	q, today := status.quota, status.today()
	reply = statusReply{
		decisionFields: newDecisionFields(&status.decision), DailyLimit: today.size.orNull(), ResetsAt: today.resets.UTC(),
		Timezone: s.meter.calendar.zone.String(), quotaFields: newQuotaFields(q, today.days.from), Limits: make([]limitStatus, 0, len(status.gauges)),
	}
	reply.State, _ = status.worst()
	for i := range status.gauges {
		if g := &status.gauges[i]; g.source != "" {
			reply.Limits = append(reply.Limits, g.status())
		}
	}
	if !q.Deleted {
		reply.BillingDay, reply.Suspended, reply.Overrides = q.Billing.dayOfMonth(), &q.Suspended, nullUnless(in.isAdmin, q.limitFields)
	}
	if reply.Known = nullUnless(in.isAdmin, true); in.isAdmin && q.Deleted && today.used == 0 {
		*reply.Known, err = s.meter.isKnown(ctx, in.user)
	}
	return reply, err
}
