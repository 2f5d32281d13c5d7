package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/oklog/ulid/v2"
)

// A grant is room beyond a meter's monthly allowance, which lasts until it is drawn, expires or is withdrawn.
// Once stored it is replaced, never changed.
type grant struct {
	ID        ulid.ULID `json:"id"` // Its time is when the grant was made.
	User      userID    `json:"user_id"`
	Meter     meterName `json:"meter"`
	Quantity  int64     `json:"quantity"`
	Drawn     int64     `json:"drawn"`
	Withdrawn bool      `json:"withdrawn,omitzero"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	Reason    string    `json:"reason,omitzero"`
}

// A draw is what one event took from one grant.
type draw struct {
	grant ulid.ULID
	amount
	fromPool bool
}

func (g *grant) left() int64 {
	if g.Withdrawn {
		return 0
	}
	return g.Quantity - g.Drawn
}

func (g *grant) isLiveAt(instant time.Time) bool {
	return g.ExpiresAt.IsZero() || g.ExpiresAt.After(instant)
}

// isSpendable is true while any event, however late, could draw on the grant.
func (g *grant) isSpendable(now time.Time) bool {
	return g.left() > 0 && g.isLiveAt(now.Add(-lateWindow-maxHoldSeconds*time.Second))
}

func compareGrants(a, b *grant) int {
	end := func(g *grant) int64 {
		if g.ExpiresAt.IsZero() {
			return math.MaxInt64
		}
		return g.ExpiresAt.UnixMilli()
	}
	return cmp.Or(cmp.Compare(end(a), end(b)), a.ID.Compare(b.ID))
}

// withGrant changes a list of spendable grants in place, so that it holds the latest state of one. The soonest to expire come first.
func withGrant(spendable []*grant, g *grant, now time.Time) []*grant {
	i, found := slices.BinarySearchFunc(spendable, g, compareGrants)
	if found {
		spendable = slices.Delete(spendable, i, i+1)
	}
	if g.isSpendable(now) {
		spendable = slices.Insert(spendable, i, g)
	}
	return spendable
}

func (d *draft) grants() []*grant {
	if d.changes.grants != nil {
		return d.spendable
	}
	return d.stored.grants()
}

func (d *draft) setGrant(g *grant) {
	if d.changes.grants == nil {
		d.spendable = slices.Clone(d.stored.grants())
	}
	d.spendable = withGrant(d.spendable, g, d.now)
	d.changes.grants = append(slices.DeleteFunc(d.changes.grants, func(old *grant) bool { return old.ID == g.ID }), g)
}

// allowanceLeft is how much of a meter a cycle still includes. It is not finite if the meter has no monthly limit.
func (d *draft) allowanceLeft(cycle span, meter meterName) limitSize {
	size := d.termsOfCycle(d.terms.quota, cycle).allowance(meter)
	if !size.isFinite() {
		return unlimited
	}
	used := d.used(cycle, "")
	return max(0, size-limitSize(used.of(meter)-used.credited.of(meter)))
}

// credit is what is left of the live grants, and what the last cycle's holds claim from them, which may be more.
func (d *draft) credit(cycle span, meter meterName) (granted, claimed int64) {
	for _, g := range d.grants() {
		if g.Meter == meter && g.isLiveAt(d.now) {
			granted += g.left()
		}
	}
	if granted == 0 {
		return 0, 0
	}
	last := d.terms.quota.Billing.cycle(cycle.from - 1)
	if held := d.held(last, "", meter); held > 0 {
		if left := d.allowanceLeft(last, meter); left.isFinite() {
			claimed = max(0, held-int64(left))
		}
	}
	return granted, claimed
}

// drawGrants covers the part of an event that its cycle's allowance does not.
func (d *draft) drawGrants(ev *event) {
	if len(d.grants()) == 0 {
		return
	}
	cycle, cost := d.terms.quota.Billing.cycle(ev.day), ev.tally()
	for _, one := range cost.byMeter() {
		canCover := func(g *grant) bool { return g.Meter == one.meter && g.isLiveAt(ev.occurredAt) }
		if !slices.ContainsFunc(d.grants(), canCover) {
			continue
		}
		left := d.allowanceLeft(cycle, one.meter)
		for lacking := one.quantity - int64(left); left.isFinite() && lacking > 0; {
			i := slices.IndexFunc(d.grants(), canCover)
			if i < 0 {
				break
			}
			g := *d.grants()[i]
			drawn := min(lacking, g.left())
			g.Drawn, lacking = g.Drawn+drawn, lacking-drawn
			ev.draws = append(ev.draws, draw{g.ID, amount{g.Meter, drawn}, d.user != ev.user})
			d.setGrant(&g)
		}
	}
}

// returnDraws gives back what a voided event drew from this account.
func (d *draft) returnDraws(ev *event) {
	for _, drawn := range ev.draws {
		if g := d.account.grant(drawn.grant); g != nil {
			returned := *g
			returned.Drawn -= drawn.quantity
			d.setGrant(&returned)
		}
	}
}

// A grantRequest has the fields of a grant that the admin chooses.
type grantRequest struct {
	grant
	key idempotencyKey
}

func (m *meter) addGrant(ctx context.Context, by actor, in *grantRequest) (shown grantRecord, duplicate bool, err error) {
	asked := work{operation: opGrant, endpoint: endpoint(in.Meter), quantity: in.Quantity, occurredAt: in.ExpiresAt}
	err = m.updateUser(ctx, in.User, func(d *draft) error {
		first, err := d.earlierTry(in.key, &asked)
		if duplicate = first != nil; duplicate && err == nil {
			shown = cmp.Or(d.account.grant(first.id), &in.grant).record(d.now)
		}
		if duplicate || err != nil {
			return err
		}
		g := in.grant
		if g.Meter, err = d.knownMeter("meter", g.Meter); err != nil {
			return err
		}
		if err := d.checkGrant(&g); err != nil {
			return err
		}
		g.ID = newULID(d.now)
		d.setGrant(&g)
		d.keepReceipt(in.key, &asked, g.ID, 0, m.steady)
		shown = g.record(d.now)
		d.changes.audit = d.audit(by, "grant.create", g.ID.String(), nil, shown)
		return nil
	})
	return shown, duplicate, err
}

func (d *draft) checkGrant(g *grant) error {
	spendable := d.grants()
	firstLive := sort.Search(len(spendable), func(i int) bool { return spendable[i].isLiveAt(d.now) })
	switch {
	case !g.isLiveAt(d.now):
		return invalid("expires_at", "must be in the future")
	case !d.allowanceLeft(d.terms.quota.Billing.cycle(d.today), g.Meter).isFinite():
		return invalid("meter", fmt.Sprintf(`has no monthly limit for this user, which a grant adds to; for a prepaid customer, set the limit {"meter":%q,"per":"month","limit":0}`, g.Meter))
	case len(spendable)-firstLive >= maxLiveGrants:
		return tableFull(maxLiveGrants, "live grants for a user; withdraw some, and grant their sum")
	case len(spendable) >= maxSpendableGrants:
		return tableFull(maxSpendableGrants, "grants for a user with those that have lately expired; withdraw some of those")
	}
	return nil
}

var errNoGrant = notFound("there is no such grant; GET /grants?user_id= lists a user's")

func (m *meter) withdrawGrant(ctx context.Context, by actor, id ulid.ULID) error {
	var found *grant
	err := m.ledger.read(ctx, func(v view) (err error) {
		found, err = v.grant(id)
		return err
	})
	if found == nil || err != nil {
		return firstError(err, errNoGrant)
	}
	return m.updateUser(ctx, found.User, func(d *draft) error {
		g := d.account.grant(id)
		if g == nil {
			return errNoGrant // Its user was erased meanwhile.
		}
		if withdrawn := *g; !g.Withdrawn {
			withdrawn.Withdrawn = true
			d.setGrant(&withdrawn)
			d.changes.audit = d.audit(by, "grant.withdraw", id.String(), g.record(d.now), withdrawn.record(d.now))
		}
		return nil
	})
}

func (m *meter) listGrants(ctx context.Context, user userID, after ulid.ULID, visit func(grantRecord) error) error {
	return m.read(ctx, func(c conditions, v view) error {
		return v.grants(user, after, func(g *grant) error { return visit(g.record(c.now)) })
	})
}

// A grantRecord is a grant as replies and the audit trail show it. Its four parts add up to its quantity.
type grantRecord struct {
	ID        ulid.ULID  `json:"grant_id"`
	User      shownUser  `json:"user_id"`
	Meter     meterName  `json:"meter"`
	Quantity  int64      `json:"quantity"`
	Drawn     int64      `json:"drawn"`
	Withdrawn int64      `json:"withdrawn"`
	Expired   int64      `json:"expired"`
	Remaining int64      `json:"remaining"`
	ExpiresAt *time.Time `json:"expires_at"`
	Reason    *string    `json:"reason"`
	CreatedAt time.Time  `json:"created_at"`
}

func (g *grant) record(now time.Time) grantRecord {
	r := grantRecord{
		ID: g.ID, User: shownUser(g.User), Meter: g.Meter, Quantity: g.Quantity, Drawn: g.Drawn,
		ExpiresAt: nullUnless(!g.ExpiresAt.IsZero(), g.ExpiresAt.UTC()), Reason: nullIfZero(g.Reason), CreatedAt: g.ID.Timestamp().UTC(),
	}
	switch rest := g.Quantity - g.Drawn; {
	case g.Withdrawn:
		r.Withdrawn = rest
	case g.isLiveAt(now):
		r.Remaining = rest
	default:
		r.Expired = rest
	}
	return r
}
