package main

import (
	"context"

	"github.com/oklog/ulid/v2"
)

// parseDays reads from and to, or else date.
func parseDays(r *request) (days daysOrToday, isRange bool, err error) {
	from, to, one := r.query.Get("from"), r.query.Get("to"), r.query.Get("date")
	switch isRange = from != "" || to != ""; {
	case isRange && one != "":
		return days, true, invalid("date", "cannot go with from and to; send one or the other")
	case isRange:
		asked, err := parseSpan(from, to)
		return daysOrToday{&asked}, true, err
	case one != "":
		d, err := parseDay("date", one)
		return daysOrToday{&span{d, d}}, false, err
	}
	return days, false, nil
}

type breakdownRequest struct {
	user    userID
	days    daysOrToday
	isRange bool
}

func parseBreakdown(r *request) (breakdownRequest, error) {
	days, isRange, err := parseDays(r)
	return breakdownRequest{r.user, days, isRange}, err
}

type breakdownReply struct {
	User          shownUser       `json:"user_id"`
	Date          *date           `json:"date,omitzero"`
	From          *date           `json:"from,omitzero"`
	To            *date           `json:"to,omitzero"`
	Total         int64           `json:"total"`
	TotalQuantity int64           `json:"total_quantity"`
	Breakdown     []endpointTotal `json:"breakdown"`
	Days          []dayTotal      `json:"days,omitzero"`
}

func (s *server) breakdown(ctx context.Context, in breakdownRequest) (breakdownReply, error) {
	b, err := s.meter.breakdown(ctx, in.user, in.days)
	reply := breakdownReply{User: shownUser(in.user), Total: b.Count, TotalQuantity: b.Quantity, Breakdown: b.byEndpoint}
	if in.isRange {
		reply.From, reply.To, reply.Days = new(date(b.days.from)), new(date(b.days.to)), b.byDay
	} else {
		reply.Date = new(date(b.days.from))
	}
	return reply, err
}

type eventsRequest struct {
	user userID
	day  daysOrToday
	pageRequest[ulid.ULID]
}

func parseEventList(r *request) (eventsRequest, error) {
	asked, _, err := parseDays(r)
	paging, pageErr := parsePage(r, ulid.ParseStrict)
	return eventsRequest{r.user, asked, paging}, firstError(err, pageErr)
}

type eventsReply struct {
	Events     []eventRecord `json:"events"`
	NextCursor *string       `json:"next_cursor"`
}

func (s *server) listEvents(ctx context.Context, in eventsRequest) (eventsReply, error) {
	p := newPage[eventRecord](in.size)
	err := s.meter.listEvents(ctx, in.user, in.day, in.after, func(ev *event) error { return p.add(ev.record(), ev.id.String()) })
	return eventsReply{p.items, p.next}, err
}

type overviewRequest struct {
	days daysOrToday
	most int
}

func parseOverview(r *request) (overviewRequest, error) {
	days, _, err := parseDays(r)
	most, sizeErr := parsePageSize(r)
	return overviewRequest{days, most}, firstError(err, sizeErr)
}

func (s *server) overview(ctx context.Context, in overviewRequest) (overview, error) {
	release, err := s.takeStream()
	if err != nil {
		return overview{}, err
	}
	defer release()
	return s.meter.overview(ctx, in.days, in.most)
}
