package main

import "strconv"

// A shownUser is a user id as replies show it: a number, if every JSON reader holds it exactly as one.
type shownUser userID

func (u shownUser) MarshalJSON() ([]byte, error) {
	const firstInexact = "9007199254740992"
	if allDigits(string(u)) && u[0] != '0' && (len(u) < len(firstInexact) || len(u) == len(firstInexact) && u < firstInexact) {
		return []byte(u), nil
	}
	return strconv.AppendQuote(nil, string(u)), nil // For visible ASCII, Go's quoting is JSON's.
}

// A date is a day as replies show it. Stored documents hold a day as a number.
type date day

func (d date) MarshalText() ([]byte, error) { return day(d).appendTo(make([]byte, 0, 24)), nil }

func (d *date) UnmarshalText(text []byte) error {
	parsed, err := parseDay("date", string(text))
	*d = date(parsed)
	return err
}

// nullUnless returns nil, which is null in JSON, for a value that is not there.
func nullUnless[T any](present bool, value T) *T {
	if !present {
		return nil
	}
	return new(value)
}

func nullIfZero[T comparable](value T) *T { return nullUnless(value != *new(T), value) }
