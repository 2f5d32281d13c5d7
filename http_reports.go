package main

import (
	"net/http"
)

// Reading usage back: status, breakdown, events and the overview.

func (s *server) status(c *call) error {
	if err := s.meter.status(c.user, &c.outcome); err != nil {
		return err
	}
	out := c.reply()
	c.outcome.renderStatus(out, c.user)
	if q := c.outcome.terms.quota; !q.Deleted {
		q.renderAccount(out)
		// The page edits overrides, and only the admin has any use for them.
		if c.actor != (actor{}) {
			out.raw("overrides", string(encodeDocument(&q.rules)))
		}
	}
	return c.sendJSON(http.StatusOK)
}

func (s *server) dateOrToday(c *call) (day, error) {
	if text := c.query.Get("date"); text != "" {
		return parseDay("date", text)
	}
	return s.meter.currentDay(), nil
}

// requestedDays reads from and to, or else date.
func (s *server) requestedDays(c *call) (days span, isRange bool, err error) {
	from, to := c.query.Get("from"), c.query.Get("to")
	if from == "" && to == "" {
		d, err := s.dateOrToday(c)
		return span{d, d}, false, err
	}
	if c.query.Get("date") != "" {
		return days, true, invalid("date", "cannot go with from and to; send one or the other")
	}
	days, err = parseSpan(from, to)
	return days, true, err
}

func (s *server) breakdown(c *call) error {
	days, isRange, err := s.requestedDays(c)
	if err != nil {
		return err
	}
	b, err := s.meter.breakdown(c.r.Context(), c.user, days)
	if err != nil {
		return err
	}
	out := c.reply()
	out.user(c.user)
	if isRange {
		days.render(out)
	} else {
		out.day("date", days.from)
	}
	out.int("total", b.count)
	out.int("total_quantity", b.quantity)
	writeList(out, "breakdown", b.endpoints, func(e endpointTotal) {
		out.text("endpoint", string(e.endpoint))
		e.render(out)
	})
	if isRange {
		writeList(out, "days", b.days, func(d dayTotal) {
			out.day("date", d.day)
			d.render(out)
		})
	}
	return c.sendJSON(http.StatusOK)
}

func (s *server) listEvents(c *call) error {
	cursor, err := c.idCursor()
	if err != nil {
		return err
	}
	d, err := s.dateOrToday(c)
	if err != nil {
		return err
	}
	if !cursor.IsZero() && c.query.Get("date") == "" {
		d, _ = locateEvent(cursor) // paging goes on across midnight
	}
	return s.sendPage(c, "events", func(v view, p *page) error {
		return v.eventsBefore(c.user, d, cursor, func(ev *event) error { return p.add(ev.id().String(), ev.render) })
	})
}

func (s *server) overview(c *call) error {
	days, _, err := s.requestedDays(c)
	if err != nil {
		return err
	}
	most, err := c.pageSize()
	if err != nil {
		return err
	}
	release, err := s.takeStream()
	if err != nil {
		return err
	}
	defer release()
	o, err := s.meter.overview(c.r.Context(), days, most)
	if err != nil {
		return err
	}
	out := c.reply()
	out.day("today", o.today)
	out.text("timezone", s.meter.calendar.zone.String())
	days.render(out)
	out.int("active_users", o.activeUsers)
	out.int("total", o.count)
	out.int("total_quantity", o.quantity)
	writeList(out, "top", o.top, func(u userTotal) {
		out.user(u.user)
		out.textOrNull("plan", string(u.plan))
		u.render(out)
	})
	out.int("near_limit_users", o.nearCount)
	writeList(out, "near_limit", o.near, func(u userGauge) {
		out.user(u.user)
		out.textOrNull("plan", string(u.plan))
		u.gauge.render(out)
	})
	return c.sendJSON(http.StatusOK)
}
