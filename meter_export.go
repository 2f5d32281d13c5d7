package main

import (
	"context"
	"maps"
	"slices"
)

// An export lists usage by user and then by day. Each event is in it once: in an invoice run
// under the account that pays, and otherwise under its own user.
type export struct {
	days      span
	isInvoice bool // Its rows are of the billing cycles that start on the days.
	group     exportGroup
	user      userID // "" for all
}

// An exportGroup says what one row stands for.
type exportGroup string

const (
	byDayAndEndpoint exportGroup = ""
	byUser           exportGroup = "user"
	byMeter          exportGroup = "meter"
	byEndpoint       exportGroup = "endpoint" // and meter
)

// An exportRow has the fields that its group shows.
type exportRow struct {
	user     userID
	days     span
	endpoint endpoint
	total    // Quantity is of the meter, if the row has one.
	meter    meterName
	plan     planName
	final    bool

	included, credited, overage int64
}

// export visits the rows that have usage. Before the first, it tells begin how far days are closed.
func (m *meter) export(ctx context.Context, e export, begin func(closed day) error, visit func(exportRow) error) error {
	return m.read(ctx, func(c conditions, v view) error {
		if err := begin(c.closedThrough); err != nil {
			return err
		}
		x := exporter{c, e, visit}
		if e.user != "" {
			return v.user(e.user, x.exportUser)
		}
		if e.isInvoice {
			e.days.to += maxRangeDays // Changes of billing day can stretch a cycle.
		}
		return v.eachUser(e.days, x.exportUser)
	})
}

type exporter struct {
	conditions
	export
	visit func(exportRow) error
}

func (x *exporter) exportUser(h history) (err error) {
	switch {
	case x.group == byDayAndEndpoint:
		return x.exportDays(h)
	case !x.isInvoice:
		return x.exportSpan(h, x.days)
	}
	billing := h.quota().Billing
	for d := x.days.from; d <= x.days.to && err == nil; {
		cycle := billing.cycle(d)
		if d = cycle.to + 1; cycle.from >= x.days.from {
			err = x.exportSpan(h, cycle)
		}
	}
	return err
}

// counters lists those that belong in the export, but for the ones whose events are all void.
func (x *exporter) counters(h history, days span, visit func(*counter) error) error {
	return h.counters(days, func(c *counter) error {
		if c.Count > 0 && (x.isInvoice && c.book.isBilled() || !x.isInvoice && c.book.isOwnUsage()) {
			return visit(c)
		}
		return nil
	})
}

// exportDays makes one row of an endpoint's books, which come side by side.
func (x *exporter) exportDays(h history) error {
	var row exportRow
	err := x.counters(h, x.days, func(c *counter) (err error) {
		if row.days.from != c.day || row.endpoint != c.endpoint {
			err = x.visitIfUsed(row)
			row = exportRow{user: h.user(), days: span{c.day, c.day}, endpoint: c.endpoint}
		}
		row.add(c.total)
		return err
	})
	if err != nil {
		return err
	}
	return x.visitIfUsed(row)
}

func (x *exporter) visitIfUsed(row exportRow) error {
	if row.Count == 0 {
		return nil
	}
	return x.visit(row)
}

func (x *exporter) exportSpan(h history, days span) error {
	row := exportRow{user: h.user(), days: days, final: days.to <= x.closedThrough}
	if x.group == byEndpoint {
		return x.exportEndpoints(h, row)
	}
	var sum tally
	err := x.counters(h, days, func(c *counter) error {
		sum.add(&c.tally)
		return nil
	})
	if row.total = sum.total; err != nil || sum.Count == 0 {
		return err
	}
	if x.group == byUser {
		return x.visit(row)
	}
	t := x.termsOfCycle(h.quota(), days)
	for _, one := range sum.byMeter() {
		row.plan, row.meter, row.Quantity, row.credited = t.Plan, one.meter, one.quantity, sum.credited.of(one.meter)
		if row.included = row.Quantity - row.credited; t.allowance(one.meter).isFinite() {
			row.included = min(row.included, int64(t.allowance(one.meter)))
		}
		row.overage = row.Quantity - row.credited - row.included
		if err := x.visit(row); err != nil {
			return err
		}
	}
	return nil
}

func (x *exporter) exportEndpoints(h history, row exportRow) error {
	sums := map[endpoint]*tally{}
	err := x.counters(h, row.days, func(c *counter) error {
		if sums[c.endpoint] == nil {
			sums[c.endpoint] = new(tally)
		}
		sums[c.endpoint].add(&c.tally)
		return nil
	})
	for _, name := range slices.Sorted(maps.Keys(sums)) {
		for _, one := range sums[name].byMeter() {
			if row.endpoint, row.meter, row.Quantity = name, one.meter, one.quantity; err == nil {
				err = x.visit(row)
			}
		}
	}
	return err
}
