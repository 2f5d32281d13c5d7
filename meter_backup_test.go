package main

import (
	"fmt"
	"slices"
	"testing"
)

// These pass their checksum, as would a backup that another program wrote.
func TestBackupWithMisplacedOrBrokenRecordsIsRefused(t *testing.T) {
	today := dayFromDate(2027, 3, 10)
	head, counted := &record{head: new(ledgerHead)}, &record{user: "7", counter: new(counter)}
	eventAt := func(d day, at position) *record {
		return &record{event: &event{id: eventID(at, d, "7"), user: "7", day: d}}
	}
	read := func(records ...*record) error {
		list := recordList(func(visit func(*record) error) error {
			for _, r := range records {
				must(t, visit(r))
			}
			return nil
		})
		return recordsOf(t, list.backup(t))(func(*record) error { return nil })
	}
	whole := []*record{head, counted, eventAt(today, 2)}
	must(t, read(append(whole, eventAt(today+1, 1))...))
	for _, next := range []*record{counted, eventAt(today, 1), eventAt(today-1, 3), {event: &event{day: today + 1}}} {
		contains(t, fmt.Sprint(read(append(slices.Clone(whole), next)...)), "its records cannot be read")
	}
}
