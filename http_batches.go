package main

import (
	"context"
	"errors"

	"github.com/oklog/ulid/v2"
)

// A batchRequest has nil for each event that could not be parsed, and its fault.
type batchRequest struct {
	items  []*usage
	faults []itemFault
}

func (f *form) parseBatch(r *request) (b batchRequest, err error) {
	if len(r.Header["Idempotency-Key"]) > 0 {
		return b, invalid("Idempotency-Key", "cannot cover a batch; give each event its own idempotency_key")
	}
	list, err := r.body.onlyField("events")
	if err != nil {
		return b, err
	}
	events, err := list.items(maxBatchEvents)
	parsed := make([]usage, len(events))
	b.items = make([]*usage, len(events))
	for i, raw := range events {
		if bad, isBad := errors.AsType[*fault](f.parseInto(&parsed[i], raw)); isBad {
			b.faults = append(b.faults, itemFault{i, bad})
		} else {
			b.items[i] = &parsed[i]
		}
	}
	return b, err
}

type batchReply struct {
	Recorded     int `json:"recorded"`
	Duplicates   int `json:"duplicates"`
	MovedToToday int `json:"moved_to_today"`
}

func (s *server) recordBatch(ctx context.Context, b batchRequest) (reply batchReply, err error) {
	err = s.meter.writeBatch(ctx, b.items, b.faults, func(index int, out *outcome) {
		if index == 0 {
			reply = batchReply{} // The ledger may run the batch again.
		}
		if out.duplicate {
			reply.Duplicates++
		} else if reply.Recorded++; out.moved {
			reply.MovedToToday++
		}
	})
	return reply, err
}

type batchResult struct {
	Allowed    bool         `json:"allowed"`
	EventID    ulid.ULID    `json:"event_id,omitzero"`
	Duplicate  bool         `json:"duplicate,omitzero"`
	OverLimit  bool         `json:"over_limit,omitzero"`
	Reason     reason       `json:"reason,omitzero"`
	RetryAfter int64        `json:"retry_after,omitzero"`
	RefusedBy  *limitStatus `json:"refused_by,omitzero"`
}

type consumeBatchReply struct {
	Results []batchResult `json:"results"`
}

func (s *server) consumeBatch(ctx context.Context, b batchRequest) (consumeBatchReply, error) {
	results := make([]batchResult, len(b.items))
	err := s.meter.writeBatch(ctx, b.items, b.faults, func(index int, out *outcome) {
		results[index] = batchResult{out.allowed, out.id, out.duplicate, out.overLimit, out.reason, retryAfter(out.wait), out.refusingLimit()}
	})
	for i := 0; i < len(results) && err == nil; i++ {
		s.metrics.countDecision(results[i].Reason, results[i].OverLimit, results[i].Duplicate)
	}
	return consumeBatchReply{results}, err
}
