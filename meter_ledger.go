package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/oklog/ulid/v2"
)

// A ledger keeps all that meterd knows. It owns the locks, the cache, the order of events and
// durability, and it decides nothing. No method shows what a crash could still take back.
//
// A call whose context has ended changes nothing. Once changes are on their way to the disk,
// the call waits for them whatever the context says.
type ledger interface {
	// update locks the scope's accounts, calls decide, and stores what it returns as one unit:
	// one changes for each account, in the same order. It returns once they are durable.
	//
	// If decide or one of its lookups fails, nothing changes. After errLedgerStopped, the changes
	// are either all stored or all lost. decide may be called more than once; the last call counts.
	update(ctx context.Context, s scope, decide func(moment, []account) ([]changes, error)) error

	// configure is update for the settings. It runs alone, with a view of all earlier updates,
	// and every later update sees the settings that decide returns. The entry may be nil.
	configure(ctx context.Context, decide func(view) (settings, *auditEntry, error)) error

	// read calls use with a view that holds every change acknowledged so far. It blocks no update.
	read(ctx context.Context, use func(view) error) error

	// holdUser says whose account a hold is in, or "" if there is no such hold.
	holdUser(ctx context.Context, id ulid.ULID) (userID, error)

	// keyOwner returns the zero value for an API key that is unknown or revoked.
	keyOwner(ctx context.Context, hash keyHash) (keyOwner, error)

	// dueAlerts returns at most so many alerts whose time has come. It also returns those that
	// are due later than any retry can be, which a wrong clock leaves behind.
	dueAlerts(ctx context.Context, most int) ([]*alert, error)

	// retryAlert counts a failed attempt and sets the next one's time. The zero time removes the alert.
	retryAlert(ctx context.Context, a *alert, due time.Time) error

	// expire removes old events, receipts and holds. It leaves the counters, so no total changes.
	expire(ctx context.Context, e expiry) error
}

var errLedgerStopped = &fault{
	code:   codeStoreNotWriting,
	detail: "the store has stopped; send the call again with the same idempotency key once meterd is back",
}

// A scope is what an update needs. A ledger that is short of room refuses it before decide runs.
type scope struct {
	users  []userID // sorted, and each only once
	writes int      // how many it may make; 0 if it only reads
	usage  bool     // It adds usage, which a filling disk refuses before the admin's writes.
}

// A moment is the time and the settings under which a ledger runs a call.
type moment struct {
	now time.Time
	*settings
}

// settings are what holds for all users. A ledger shares them, so they are replaced and never changed.
type settings struct {
	plans         map[planName]*plan
	closedThrough day // 0 if no day is closed
	timezone      string
	clock         steadyState // as it was stored when the ledger was opened
}

// An account is one user's records during an update, as they were before it. What it returns is
// shared, and must not be changed. A lookup that fails returns the zero value, and fails the update.
type account interface {
	quota() *quota // noQuota for a user who has none
	// liveHolds are the open holds that have not expired, soonest to expire first.
	liveHolds() []hold
	// used sums the units of some days: those of one endpoint in any case, or all of them for "".
	used(days span, name endpoint) int64
	// hasCounter reports whether a day has a counter of exactly this name, and how many it has in all.
	hasCounter(d day, name endpoint) (has bool, counters int)
	window(r rate) allowance
	alerted(mark alertMark) bool

	// These four return nil if the user has no such record.
	receipt(key idempotencyKey) *receipt
	hold(id ulid.ULID) *hold
	event(id ulid.ULID) *event
	apiKey(id ulid.ULID) *apiKey

	// newEventID returns an id that sorts after all others of the user's day. It need not be used.
	newEventID(d day) ulid.ULID
}

// changes are what one update does to one account. The zero value changes nothing.
type changes struct {
	events   []event // each is added to its counter
	voided   *event  // it is taken out of its counter
	receipts []receipt
	alerts   []raisedAlert
	admitted rate // one call is counted in the window of this rate

	oldHold, newHold     *hold // the new one replaces the old one, if there is one
	quota                *quota
	addedKey, revokedKey *apiKey
	audit                *auditEntry
}

// errEnough is what a visit returns to end a view's list early, with no error.
var errEnough = errors.New("enough")

func unlessEnough(err error) error {
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// errOtherCursor is a view's answer to a cursor that is not an event of the user and the day.
var errOtherCursor = invalid("cursor", "must be the next_cursor of a page for the same user and date")

// A view is the whole ledger at one instant. Its lists fail once the context of its call has ended.
// Users are listed with shorter ids first, and then in byte order.
type view interface {
	moment() moment
	user(id userID, use func(history) error) error
	eachUser(visit func(history) error) error // of those who have any usage
	// events lists a user's day, newest first. It starts after the cursor's event, unless that is zero.
	events(user userID, d day, cursor ulid.ULID, visit func(*event) error) error
	quotas(after userID, visit func(userID, *quota) error) error
	// planUser returns one user who is on the plan, or "".
	planUser(name planName) (userID, error)
	// apiKey returns nil if there is no such key.
	apiKey(id ulid.ULID) (*apiKey, error)
	// apiKeys lists a user's keys, or everyone's for "", in order of id.
	apiKeys(user userID, after ulid.ULID, visit func(*apiKey) error) error
	// audit lists the entries before a position, newest first, as they were stored.
	audit(before position, visit func(position, json.RawMessage) error) error
	// lastCloseBefore returns the latest close on the audit trail that ended before a day, or 0.
	lastCloseBefore(d day) (day, error)
	writeBackup(w io.Writer) error
}

// A history is one user's past in a view.
type history interface {
	user() userID
	quota() (*quota, error)
	// counters lists by day, and then by endpoint in byte order.
	counters(days span, visit func(counter) error) error
}

// An expiry says which records are old enough to remove.
type expiry struct {
	clock        steadyState // The ledger keeps it for its next start.
	now          time.Time   // Receipts and holds that ended 35 days before it are removed.
	today        day         // the day of now
	eventsBefore day         // 0 keeps every event
	tomorrow     day         // No event of this day or a later one can have been removed.
}
