package main

import (
	"encoding/json"
	"math"
	"net/http"
	"strconv"
)

// The admin's calls: quotas, plans, keys, corrections and the audit trail.

func (s *server) setQuota(c *call) (err error) {
	var edit quotaEdit
	if c.user, edit, err = parseQuota(c.body); err != nil {
		return err
	}
	result, err := s.meter.setQuota(c.actor, c.user, edit)
	if err != nil {
		return err
	}
	result.render(c.reply(), c.user)
	return c.sendJSON(http.StatusOK)
}

func (s *server) deleteQuota(c *call) error {
	if err := c.userFromPath(); err != nil {
		return err
	}
	if err := s.meter.deleteQuota(c.actor, c.user); err != nil {
		return err
	}
	return c.sendEmpty(http.StatusNoContent)
}

func (s *server) listQuotas(c *call) (err error) {
	var after userID
	if cursor := c.query.Get("cursor"); cursor != "" {
		if after, err = decodeUserCursor(cursor); err != nil {
			return err
		}
	}
	resolve := s.meter.termsResolver()
	return s.sendPage(c, "quotas", func(v view, p *page) error {
		return v.quotasAfter(after, func(user userID, q *quota) error {
			if q.Deleted {
				return nil
			}
			binding := resolve(q)
			return p.add(encodeUserCursor(user), func(out *jsonWriter) { binding.render(out, user) })
		})
	})
}

func (s *server) setPlan(c *call) error {
	name, err := parsePlanName(c.r.PathValue("name"))
	if err != nil {
		return err
	}
	p, err := parsePlan(c.body, name)
	if err != nil {
		return err
	}
	if err := s.meter.setPlan(c.actor, p); err != nil {
		return err
	}
	p.render(c.reply())
	return c.sendJSON(http.StatusOK)
}

func (s *server) getPlan(c *call) error {
	name, err := parsePlanName(c.r.PathValue("name"))
	if err != nil {
		return err
	}
	return s.meter.store.read(func(v view) error {
		p, err := v.plan(name)
		if p == nil {
			return firstError(err, errNoPlan(name))
		}
		p.render(c.reply())
		return c.sendJSON(http.StatusOK)
	})
}

func (s *server) listPlans(c *call) error {
	return s.meter.store.read(func(v view) error {
		plans, err := v.plans()
		if err != nil {
			return err
		}
		out := c.reply()
		writeList(out, "plans", plans, func(p *plan) { p.render(out) })
		return c.sendJSON(http.StatusOK)
	})
}

func (s *server) deletePlan(c *call) error {
	name, err := parsePlanName(c.r.PathValue("name"))
	if err != nil {
		return err
	}
	if err := s.meter.deletePlan(c.actor, name); err != nil {
		return err
	}
	return c.sendEmpty(http.StatusNoContent)
}

func (s *server) createKey(c *call) error {
	k, err := parseUserKey(c.body, s.meter.calendar)
	if err != nil {
		return err
	}
	secret, err := s.meter.createKey(c.actor, k)
	if err != nil {
		return err
	}
	out := c.reply()
	k.render(out)
	out.text("key", secret)
	return c.sendJSON(http.StatusCreated)
}

func (s *server) listKeys(c *call) (err error) {
	if c.query.Has("user_id") {
		if c.user, err = parseUserID(c.query.Get("user_id")); err != nil {
			return err
		}
	}
	after, err := c.idCursor()
	if err != nil {
		return err
	}
	return s.sendPage(c, "keys", func(v view, p *page) error {
		return v.userKeysAfter(c.user, after, func(k *userKey) error { return p.add(k.ID.String(), k.render) })
	})
}

func (s *server) revokeKey(c *call) error {
	id, err := parseULID("key_id", c.r.PathValue("key_id"))
	if err != nil {
		return err
	}
	if err := s.meter.revokeKey(c.actor, id); err != nil {
		return err
	}
	return c.sendEmpty(http.StatusNoContent)
}

func (s *server) voidEvent(c *call) error {
	if err := c.userFromPath(); err != nil {
		return err
	}
	id, err := parseULID("event_id", c.r.PathValue("event_id"))
	if err != nil {
		return err
	}
	reasonField, err := onlyField(c.body, "reason")
	if err != nil {
		return err
	}
	why, err := reasonField.note()
	if err != nil {
		return err
	}
	ev, duplicate, err := s.meter.voidEvent(c.actor, c.user, id, why)
	if err != nil {
		return err
	}
	out := c.reply()
	ev.render(out)
	out.flag("duplicate", duplicate)
	return c.sendJSON(http.StatusOK)
}

func (s *server) closeDays(c *call) error {
	throughField, err := onlyField(c.body, "through")
	if err != nil {
		return err
	}
	through, err := fromText(throughField, func(text string) (day, error) { return parseDay("through", text) })
	if err != nil {
		return err
	}
	closed, err := s.meter.closeThrough(c.actor, through)
	if err != nil {
		return err
	}
	c.reply().day("closed_through", closed)
	return c.sendJSON(http.StatusOK)
}

func (s *server) reopenDays(c *call) error {
	closed, err := s.meter.reopen(c.actor)
	if err != nil {
		return err
	}
	if closed == 0 {
		c.reply().null("closed_through")
	} else {
		c.reply().day("closed_through", closed)
	}
	return c.sendJSON(http.StatusOK)
}

func (s *server) listAudit(c *call) (err error) {
	before := uint64(math.MaxUint64)
	if cursor := c.query.Get("cursor"); cursor != "" {
		if before, err = strconv.ParseUint(cursor, 36, 64); err != nil {
			return errBadCursor
		}
	}
	return s.sendPage(c, "entries", func(v view, p *page) error {
		return v.auditBefore(position(before), func(at position, entry json.RawMessage) error {
			return p.add(strconv.FormatUint(uint64(at), 36), func(out *jsonWriter) { out.members(entry) })
		})
	})
}
