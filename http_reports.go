package main

import (
	"context"
	"slices"

	"github.com/oklog/ulid/v2"
)

// A reportRequest is the query of a breakdown, an event list or an overview. Each route admits only its own parameters.
type reportRequest struct {
	user    userID
	days    *span // nil for today
	isRange bool
	pageRequest[ulid.ULID]
}

func parseReport(r *request) (reportRequest, error) {
	from, to, one := r.query.Get("from"), r.query.Get("to"), r.query.Get("date")
	paging, pageErr := parsePage(r, ulid.ParseStrict)
	switch isRange := from != "" || to != ""; {
	case isRange && one != "":
		return reportRequest{}, invalid("date", "cannot go with from and to; send one or the other")
	case isRange:
		days, err := parseSpan(from, to)
		return reportRequest{r.user, &days, true, paging}, firstError(err, pageErr)
	case one != "":
		d, err := parseDay("date", one)
		return reportRequest{r.user, &span{d, d}, false, paging}, firstError(err, pageErr)
	}
	return reportRequest{r.user, nil, false, paging}, pageErr
}

type breakdownReply struct {
	User          shownUser       `json:"user_id"`
	Date          *date           `json:"date,omitzero"`
	From          *date           `json:"from,omitzero"`
	To            *date           `json:"to,omitzero"`
	Total         int64           `json:"total"`
	TotalQuantity int64           `json:"total_quantity"`
	Quantities    amounts         `json:"quantities"`
	Breakdown     []endpointTotal `json:"breakdown"`
	Days          []dayTotal      `json:"days,omitzero"`
	Members       []memberSum     `json:"members,omitzero"`
	MemberCount   *int            `json:"member_count,omitzero"`
}

func (s *server) breakdown(ctx context.Context, in reportRequest) (breakdownReply, error) {
	b, err := s.meter.breakdown(ctx, in.user, in.days)
	reply := breakdownReply{
		User: shownUser(in.user), Total: b.Count, TotalQuantity: b.Quantity, Quantities: b.Quantities, Breakdown: b.byEndpoint,
		Members: b.byMember, MemberCount: nullUnless(b.byMember != nil, b.memberCount),
	}
	if in.isRange {
		reply.From, reply.To, reply.Days = new(date(b.days.from)), new(date(b.days.to)), b.byDay
	} else {
		reply.Date = new(date(b.days.from))
	}
	return reply, err
}

type eventsReply struct {
	Events     []eventRecord `json:"events"`
	NextCursor *string       `json:"next_cursor"`
	KeptFrom   date          `json:"events_kept_from,omitzero"`
}

func (s *server) listEvents(ctx context.Context, in reportRequest) (eventsReply, error) {
	p := newPage[eventRecord](in.size)
	keptFrom, err := s.meter.listEvents(ctx, in.user, in.days, in.after, func(ev *event) error { return p.add(ev.record(), ev.id.String()) })
	return eventsReply{p.items, p.next, date(keptFrom)}, err
}

func parseOverview(r *request) (overviewRequest, error) {
	in, err := parseReport(r)
	only := state(r.query.Get("state"))
	if only == stateOK || only != "" && !slices.Contains(worstFirst, only) {
		err = firstError(err, invalid("state", "must be refused, suspended, full, overage or near"))
	}
	return overviewRequest{in.days, in.size, only}, err
}

func (s *server) overview(ctx context.Context, in overviewRequest) (overview, error) {
	release, err := s.takeStream()
	if err != nil {
		return overview{}, err
	}
	defer release()
	return s.meter.overview(ctx, in)
}
