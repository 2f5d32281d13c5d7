package main

// How each record looks in replies, alerts and the audit trail. Every method
// writes members into an object that the caller has opened.

func (t total) render(out *jsonWriter) {
	out.int("count", t.count)
	out.int("quantity", t.quantity)
}

func (s span) render(out *jsonWriter) {
	out.day("from", s.from)
	out.day("to", s.to)
}

func (g *gauge) render(out *jsonWriter) {
	out.text("name", string(g.name))
	if g.endpoint != "" {
		out.text("endpoint", string(g.endpoint))
	}
	out.text("source", string(g.source))
	out.limit("limit", g.limit)
	out.int("used", g.used)
	out.int("held", g.held)
	out.intOrNull("remaining", g.room(), g.limit.isFinite())
	if g.name != rateLimit {
		g.days.render(out)
	}
	out.time("resets_at", g.resets)
}

// renderDecision writes what status, check, consume and hold have in common.
func (o *outcome) renderDecision(out *jsonWriter, user userID) {
	today := o.today()
	out.user(user)
	out.day("day", today.days.from)
	out.bool("allowed", o.allowed)
	if !o.allowed {
		out.text("reason", string(o.reason))
	}
	out.flag("over_limit", o.overLimit)
	out.int("used", today.used)
	out.int("held", today.held)
	remaining, limited := o.remaining()
	out.intOrNull("remaining", remaining, limited)
}

func (o *outcome) renderStatus(out *jsonWriter, user userID) {
	o.renderDecision(out, user)
	out.limit("daily_limit", o.terms.Daily)
	out.time("resets_at", o.today().resets)
	out.textOrNull("plan", string(o.terms.quota.Plan))
	out.array("limits")
	for i := range o.gauges {
		if g := &o.gauges[i]; g.limit != 0 {
			out.object("")
			g.render(out)
			out.endObject()
		}
	}
	out.endArray()
}

func (r *rules) render(out *jsonWriter) {
	out.limit("daily_limit", r.Daily)
	out.limit("monthly_limit", r.Monthly)
	out.object("endpoint_limits")
	for _, l := range r.Endpoints {
		out.callersName(string(l.endpoint))
		out.limit("", l.limit)
	}
	out.endObject()
	out.limit("rate_limit", r.Rate)
	out.intOrNull("rate_window_seconds", r.RateWindow, r.RateWindow != 0)
	out.bool("enforce", r.enforced())
}

func (p *plan) render(out *jsonWriter) {
	out.text("name", string(p.Name))
	p.rules.render(out)
	out.time("updated_at", p.UpdatedAt)
}

func (t *terms) render(out *jsonWriter, user userID) {
	out.user(user)
	out.textOrNull("plan", string(t.quota.Plan))
	t.rules.render(out)
	t.quota.renderAccount(out)
	out.raw("overrides", string(encodeDocument(&t.quota.rules)))
	out.time("updated_at", t.quota.UpdatedAt)
}

func (q *quota) renderAccount(out *jsonWriter) {
	out.int("billing_day", int64(q.Billing.dayOfMonth()))
	out.bool("suspended", q.Suspended)
}

func (ev *event) render(out *jsonWriter) {
	out.id("event_id", ev.id())
	out.user(ev.user)
	out.day("date", ev.day)
	out.text("endpoint", string(ev.endpoint))
	out.int("quantity", ev.quantity)
	out.time("occurred_at", ev.occurredAt)
	out.time("recorded_at", ev.position.time())
	out.bool("void", ev.void != nil)
	if ev.void != nil {
		out.text("void_reason", ev.void.Reason)
		out.time("voided_at", ev.void.Time)
	}
}

func (k *userKey) render(out *jsonWriter) {
	out.id("key_id", k.ID)
	out.user(k.User)
	out.textOrNull("name", k.Name)
	out.time("created_at", k.CreatedAt)
	if k.ExpiresAt.IsZero() {
		out.null("expires_at")
	} else {
		out.time("expires_at", k.ExpiresAt)
	}
}
