package main

import (
	"regexp"
	"strings"
	"time"
)

// timeParts splits a time into its date and clock, its offset, and the zone's name that may follow.
// Go's monotonic reading, "m=+0.5", may come last.
var timeParts = regexp.MustCompile(`^(.*?\d(?::\d\d|T\d{6})(?:[.,]\d+)?) ?(?:(?:UTC|GMT)?([+-]\d\d(?::?\d\d)?)(?: [+-]\d+)?|Z|UTC|GMT)` +
	`(?: [A-Z][\w/+-]*| ?\[[^]]+]| \([^)]+\))?(?: M=[+-][\d.]+)?$`)

// A layout with seconds also takes a fraction after them.
var timeLayouts = []string{
	"2006-01-02T15:04:05", "2006-01-02 15:04:05", "2006-01-02T15:04", "2006-01-02 15:04", "20060102T150405",
	"Mon, 2 Jan 2006 15:04:05", "Mon Jan 2 2006 15:04:05",
}

// parseInstant reads RFC 3339, and the spellings that databases and languages
// print. It needs the offset: a zone's name alone, such as CST, is ambiguous.
func parseInstant(field, text string) (time.Time, error) {
	instant, err := time.Parse(time.RFC3339, text)
	if err != nil {
		instant = parseOtherSpelling(strings.ToUpper(strings.TrimSpace(text)))
	}
	if instant.Unix() < 0 || instant.UTC().Year() > 9999 {
		return time.Time{}, invalid(field, "must be a time from 1970 on with its offset, such as 2027-01-31T09:30:00Z or 2027-01-31 10:30+01")
	}
	return instant.UTC(), nil
}

// parseOtherSpelling returns the zero time for text that it cannot read.
func parseOtherSpelling(text string) time.Time {
	if parts := timeParts.FindStringSubmatch(text); parts != nil {
		offset := strings.Replace(parts[2], ":", "", 1)
		offset += "+0000"[len(offset):]
		for _, layout := range timeLayouts {
			if instant, err := time.Parse(layout+"-0700", parts[1]+offset); err == nil {
				return instant
			}
		}
	}
	return time.Time{}
}

// parseExpiry also takes a bare date, which stands for the start of that day.
func (c calendar) parseExpiry(text string) (time.Time, error) {
	if d, err := parseDay("expires_at", strings.TrimSpace(text)); err == nil {
		return c.start(max(d, 1)), nil
	}
	return parseInstant("expires_at", text)
}
