package main

import (
	"errors"
	"fmt"
	"strings"
)

// The limits of plans and quotas, in bodies and in replies.

const limitFieldNames = "daily_limit, monthly_limit, endpoint_limits, rate_limit, rate_window_seconds, limits, enforce"

// parseLimitField adds the edit that sets a field, or that clears it for null. known is for the error about any other.
func parseLimitField(f field, edits *limitEdits, known string) (err error) {
	var set limitFields
	var edit func(*limitFields)
	switch f.name {
	case "daily_limit":
		set.Daily, err = orCleared(f, f.shortLimit)
		edit = func(l *limitFields) { l.Daily = set.Daily }
	case "monthly_limit":
		set.Monthly, err = orCleared(f, f.shortLimit)
		edit = func(l *limitFields) { l.Monthly = set.Monthly }
	case "rate_limit":
		set.Rate, err = orCleared(f, f.shortLimit)
		edit = func(l *limitFields) { l.Rate = set.Rate }
	case "endpoint_limits":
		set.Endpoints, err = orCleared(f, f.endpointLimits)
		edit = func(l *limitFields) { l.Endpoints = set.Endpoints }
	case "rate_window_seconds":
		set.RateWindow, err = orCleared(f, func() (int64, error) { return f.integer(1, maxWindowSeconds) })
		edit = func(l *limitFields) { l.RateWindow = set.RateWindow }
	case "limits":
		set.Limits, err = orCleared(f, f.limitList)
		edit = func(l *limitFields) { l.Limits = set.Limits }
	case "enforce":
		set.Enforce, err = orCleared(f, func() (*bool, error) { return pointerTo(f.bool()) })
		edit = func(l *limitFields) { l.Enforce = set.Enforce }
	default:
		return f.unknown(known)
	}
	*edits = append(*edits, edit)
	return err
}

func pointerTo[T any](value T, err error) (*T, error) { return &value, err }

// checkSpellings refuses a body that names one limit in two ways.
func checkSpellings(body limitFields) error {
	for _, entry := range body.Limits.all() {
		if short := body.shortSpelling(&entry); short != "" {
			return invalid("limits", fmt.Sprintf("has an entry for %s per %s, which %s also sets; send one of the two", entry.meter, entry.per, short))
		}
	}
	return nil
}

func (f field) limitSize(least int64) (limitSize, error) {
	if strings.EqualFold(f.raw, `"unlimited"`) {
		return unlimited, nil
	}
	n, err := f.integer(least, maxLimit)
	if err != nil {
		return 0, invalid(f.name, fmt.Sprintf(`must be an integer of %d or more and below 10^15, without quotes, or "unlimited"`, least))
	}
	return limitSize(n), nil
}

func (f field) shortLimit() (shortLimit, error) {
	size, err := f.limitSize(1)
	return shortLimit{size}, err
}

func (f field) endpointLimits() (*endpointLimits, error) {
	sizes, seen := map[endpoint]limitSize{}, map[string]bool{}
	err := f.eachField(func(member field) error {
		name, err := parseEndpoint(member.name)
		size := unlimited // It reads back as null.
		if err == nil && !member.isNull() {
			size, err = member.limitSize(0)
		}
		folded := strings.ToLower(string(name))
		switch {
		case err != nil:
			return invalid(f.name, "has a bad entry: "+err.Error())
		case seen[folded]:
			return invalid(f.name, fmt.Sprintf("names %q twice; endpoints match in any case", name))
		case len(sizes) == maxEndpointLimits:
			return invalid(f.name, fmt.Sprintf("must name at most %d endpoints", maxEndpointLimits))
		}
		sizes[endpoint(strings.Clone(string(name)))], seen[folded] = size, true
		return nil
	})
	return newEndpointLimits(sizes), err
}

// limitList returns nil for an empty list.
func (f field) limitList() (*limitSet, error) {
	items, err := f.items(maxLimitEntries)
	limits, seen := make([]limit, len(items)), map[limitEntry]bool{}
	for i, item := range items {
		entry, err := item.limitEntry()
		bounded := limitEntry{Meter: entry.Meter, Per: entry.Per, Endpoint: endpoint(strings.ToLower(string(entry.Endpoint)))}
		if err == nil && seen[bounded] {
			err = errors.New("an earlier one has the same meter, per and endpoint; endpoints match in any case")
		}
		if err != nil {
			return nil, invalid(f.name, fmt.Sprintf("has a bad entry at index %d: %v", i, err))
		}
		limits[i], seen[bounded] = entry.limit(), true
	}
	if len(limits) == 0 {
		return nil, err
	}
	return newLimitSet(limits), err
}

func (f field) limitEntry() (e limitEntry, err error) {
	hasSize := false
	err = f.eachField(func(member field) (err error) {
		member.raw = strings.Clone(member.raw) // A cached quota must not keep its whole request in memory.
		switch member.name {
		case "meter":
			e.Meter, err = member.meterName()
		case "per":
			e.Per, err = fromText(member, parsePeriod)
		case "limit":
			e.Limit, err = member.limitSize(0)
			hasSize = true
		case "endpoint":
			e.Endpoint, err = orCleared(member, func() (endpoint, error) { return fromText(member, parseEndpoint) })
		case "enforce":
			e.Enforce, err = orCleared(member, func() (*bool, error) { return pointerTo(member.bool()) })
		case "stop_all":
			e.StopAll, err = orCleared(member, member.bool)
		default:
			err = member.unknown("meter, per, limit, endpoint, enforce, stop_all")
		}
		return err
	})
	if err == nil && (e.Meter == "" || e.Per == "" || !hasSize) {
		err = errors.New("it needs meter, per and limit")
	}
	return e, err
}

func parsePeriod(text string) (period, error) {
	if per := period(strings.ToLower(strings.TrimSpace(text))); !per.isWindow() || per.length() != 0 {
		return per, nil
	}
	return "", invalid("per", "must be second, minute, hour, day or month")
}

// limitsReply shows every field of a plan or of a user's terms, with null for no limit.
type limitsReply struct {
	Daily      *int64              `json:"daily_limit"`
	Monthly    *int64              `json:"monthly_limit"`
	Endpoints  map[endpoint]*int64 `json:"endpoint_limits"`
	Rate       *int64              `json:"rate_limit"`
	RateWindow *int64              `json:"rate_window_seconds"`
	Limits     []limitEntry        `json:"limits"`
	Enforce    bool                `json:"enforce"`
}

// newLimitsReply shows each limit in the spelling that set it, so that a reply can be sent back as it is.
func newLimitsReply(f *limitFields, limits []limit) limitsReply {
	reply := limitsReply{Endpoints: map[endpoint]*int64{}, RateWindow: nullIfZero(f.RateWindow), Limits: entriesOf(limits), Enforce: f.enforced()}
	for _, l := range limits {
		switch l.name {
		case dailyLimit:
			reply.Daily = l.size.orNull()
		case monthlyLimit:
			reply.Monthly = l.size.orNull()
		case rateLimit:
			reply.Rate = l.size.orNull()
		case endpointLimit:
			reply.Endpoints[l.endpoint] = l.size.orNull()
		default:
		}
	}
	return reply
}
