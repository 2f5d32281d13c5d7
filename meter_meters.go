package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A meterName says what is counted.
type meterName string

const (
	units meterName = "units" // what quantity counts
	calls meterName = "calls" // one for each event
)

func (n meterName) isBuiltIn() bool { return n == units || n == calls }

func parseMeterName(field, text string) (meterName, error) {
	isOther := func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '_' }
	if text == "" || len(text) > maxMeterNameBytes || text[0] < 'a' || strings.ContainsFunc(text, isOther) {
		return "", invalid(field, fmt.Sprintf("has %q, but a meter's name is 1 to %d of a-z, 0-9 and _, and starts with a letter",
			cutToBytes(text, 2*maxMeterNameBytes), maxMeterNameBytes))
	}
	return meterName(text), nil
}

// A declaredMeter is one that the admin has added. Once stored it is replaced, never changed.
type declaredMeter struct {
	Name meterName `json:"name"`
	Unit string    `json:"unit,omitzero"`
	Used bool      `json:"used,omitzero"` // An event, a hold or a grant has named it, so it stays for good.
}

// knownMeter returns the name as the settings hold it, so that no cache keeps a request in memory for it.
func (s *settings) knownMeter(field string, name meterName) (meterName, error) {
	switch declared := s.meters[name]; {
	case declared != nil:
		return declared.Name, nil
	case name == units:
		return units, nil
	case name == calls:
		return calls, nil
	}
	return "", invalid(field, fmt.Sprintf("names the meter %s, which is not declared; correct the name, or declare it with PUT /meters/%[1]s", name))
}

func (s *settings) checkQuantities(quantities amounts) error {
	for i := range quantities {
		known, err := s.knownMeter("quantities", quantities[i].meter)
		if err != nil {
			return err
		}
		quantities[i].meter = known
	}
	return nil
}

func (s *settings) checkLimits(f *limitFields) error {
	for _, l := range f.Limits.all() {
		if _, err := s.knownMeter("limits", l.meter); err != nil {
			return err
		}
	}
	return nil
}

func (m *meter) declareMeter(ctx context.Context, by actor, declared declaredMeter) error {
	if declared.Name.isBuiltIn() {
		return invalid("name", "is that of a built-in meter; units is what quantity counts, and calls counts events")
	}
	return m.configure(ctx, func(c conditions, _ view, next *settings) (*auditEntry, error) {
		before := c.meters[declared.Name]
		if before == nil && len(c.meters) >= maxMeters {
			return nil, tableFull(maxMeters, "declared meters; tell models apart by endpoint instead")
		}
		declared.Used = before != nil && before.Used
		next.meters = with(maps.Clone(c.meters), declared.Name, &declared)
		return c.audit(by, "meter.set", string(declared.Name), before, declared), nil
	})
}

func (m *meter) deleteMeter(ctx context.Context, by actor, name meterName) error {
	inUse := func(why string) error { return &fault{code: codeMeterInUse, detail: "the meter stays, since " + why} }
	return m.configure(ctx, func(c conditions, v view, next *settings) (*auditEntry, error) {
		switch {
		case name.isBuiltIn():
			return nil, inUse("it is built in")
		case c.meters[name] == nil:
			return nil, notFound(fmt.Sprintf("there is no meter %s; GET /meters lists them", name))
		case c.meters[name].Used:
			return nil, inUse("usage, a hold or a grant has named it")
		}
		for _, p := range c.plans {
			if slices.ContainsFunc(p.Limits.all(), func(l limit) bool { return l.meter == name }) {
				return nil, inUse(fmt.Sprintf("the plan %s limits it", p.Name))
			}
		}
		next.meters = maps.Clone(c.meters)
		delete(next.meters, name)
		return c.audit(by, "meter.delete", string(name), c.meters[name], nil),
			v.quotas(reference{ofMeter, string(name)}, "", func(user userID, _ *quota) error { return inUse(fmt.Sprintf("the quota of %s limits it", user)) })
	})
}

// A firstUse stops an update that is the first to store some meters, until the settings have them marked as used.
type firstUse []meterName

func (firstUse) Error() string { return "meters are used for the first time" }

func (s *settings) firstUses(all []changes) (first firstUse) {
	note := func(quantities ...amount) {
		for _, one := range quantities {
			if declared := s.meters[one.meter]; declared != nil && !declared.Used {
				first = append(first, one.meter)
			}
		}
	}
	for i := range all {
		for j := range all[i].events {
			note(all[i].events[j].quantities...)
		}
		for _, g := range all[i].grants {
			note(amount{meter: g.Meter})
		}
		if h := all[i].newHold; h != nil {
			note(h.quantities...)
		}
	}
	return first
}

func (m *meter) markUsed(ctx context.Context, names firstUse) error {
	return m.configure(ctx, func(c conditions, _ view, next *settings) (*auditEntry, error) {
		next.meters = maps.Clone(c.meters)
		for _, name := range names {
			if before := next.meters[name]; before != nil && !before.Used {
				next.meters[name] = &declaredMeter{before.Name, before.Unit, true}
			}
		}
		return nil, nil
	})
}
