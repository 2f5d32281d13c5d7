package main

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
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
	// The accounts are sorted by user. If decide fails with moreUsers, it is called again with those
	// as well. A ledger may add accounts unasked, to save that step. The last call of decide counts:
	// a ledger may also run it again after lookups that it had not fetched yet, and on any goroutine.
	//
	// If decide or one of its lookups fails, nothing changes. After an error with
	// codeStoreNotWriting, the changes are either all stored or all lost.
	update(ctx context.Context, s scope, decide func(moment, []account) ([]changes, error)) error

	// configure is update for the settings. It runs alone, with a view of all earlier updates,
	// and every later update sees the settings that decide returns. The entry may be nil.
	configure(ctx context.Context, decide func(view) (settings, *auditEntry, error)) error

	// read calls use with a view that holds every change acknowledged so far. It blocks no update.
	read(ctx context.Context, use func(view) error) error

	// holdUser says whose hold it is, or "" if there is no such hold.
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

	// load fills an empty ledger with the records of a view. Nothing else uses the ledger meanwhile.
	load(ctx context.Context, records iter.Seq2[*record, error]) error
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
	calls  []*usage // what is to be decided, so that a ledger can fetch receipts, holds and counters ahead
}

var errBadScope = errors.New("an update needs its users sorted, each once, and one changes for each")

// moreUsers are accounts that a rule turned out to need, such as a member's pool.
type moreUsers []userID

func (moreUsers) Error() string { return "the update needs more accounts" }

// A moment is the time and the settings under which a ledger runs a call.
type moment struct {
	now time.Time
	*settings
}

// settings are what holds for all users. A ledger shares them, so they are replaced and never changed.
type settings struct {
	plans         map[planName]*plan // with the deleted ones that past invoices rest on
	meters        map[meterName]*declaredMeter
	closedThrough day // 0 if no day is closed
	timezone      string
	clock         steadyState // as it was stored when the ledger was opened
}

// A standing is what decides a user's calls. What it returns is shared, and must not be changed.
// A lookup that fails returns an empty value, and fails the update or the view that it is part of.
type standing interface {
	user() userID
	quota() *quota // noQuota for a user who has none
	// used sums the user's counters of some days, in all books: those of one endpoint in any case, or all for "".
	// It is never nil, and lasts until the next lookup.
	used(days span, name endpoint) *tally
	// liveHolds are the open holds that have not expired, the user's own and those in the user's pool. It is never nil.
	liveHolds() *holdSet
	// grants are the spendable ones, in the order that withGrant keeps.
	grants() []*grant
	// windows may include some that have ended.
	windows() []window
}

// An account is one user's records during an update, as they were before it.
type account interface {
	standing
	// hasCounter reports whether a day has exactly this counter, and how many it has in all books.
	hasCounter(name counterName) (has bool, counters int)
	alerted(mark alertMark) bool

	// These return nil if the user has no such record. A hold or an event is its member's, not its pool's.
	receipt(key idempotencyKey) *receipt
	hold(id ulid.ULID) *hold
	event(id ulid.ULID) *event
	grant(id ulid.ULID) *grant
	apiKey(id ulid.ULID) *apiKey

	// newEventID returns an id that sorts after all others of the user's day. It need not be used.
	newEventID(d day) ulid.ULID
}

// changes are what one update does to one account. The zero value changes nothing.
//
// A pooled event or hold is in the changes of both its member and its pool. It is stored once, as the member's.
// Each of the two adds the event to its counterOf, and the pool also adds it to that member's memberTotal.
type changes struct {
	events   []event
	voided   *event // It is taken out of what it was added to.
	receipts []receipt
	alerts   []raisedAlert
	windows  []window // If not nil, they replace the account's. They need not survive a restart.
	grants   []*grant // Each is new, or replaces the one with its id.

	oldHold, newHold *hold // The old one ends or is renewed. A pool that a renewed hold has left gets no new one.
	quota            *quota
	addedKey         *apiKey // If any user has a key with its hash, the update fails with errKeyExists.
	revokedKey       *apiKey
	audit            *auditEntry
	erasure          *erasure
}

// errEnough is what a visit returns to end a view's list early, with no error.
var errEnough = errors.New("enough")

func unlessEnough(err error) error {
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// errOtherCursor is a view's answer to a cursor that is not an event of the user and the days.
var errOtherCursor = invalid("cursor", "must be the next_cursor of a page for the same user and dates")

// A view is the whole ledger at one instant. Its lists fail once the context of its call has ended, or a
// lookup has failed. A visit may use the view again. Users are listed with shorter ids first, and then in byte order.
type view interface {
	moment() moment
	user(id userID, use func(history) error) error
	// eachUser lists at least those who have a counter on one of the days.
	eachUser(days span, visit func(history) error) error
	// eachCurrentUser lists at least those who have a quota, a live hold, or a counter of today.
	eachCurrentUser(today day, visit func(history) error) error
	// userTotals lists each user who has events of their own on the days, with the sum of those.
	userTotals(days span, visit func(userID, total) error) error

	// events lists those of a user that are still kept, by day and then by id, the latest first.
	// It starts after the cursor's event, unless that is zero.
	events(user userID, days span, cursor ulid.ULID, visit func(*event) error) error
	// eventsKeptFrom returns the day before which expire has removed events, or 0.
	eventsKeptFrom() (day, error)

	// quotas lists those that have a reference, or all for the zero one.
	quotas(naming reference, after userID, visit func(userID, *quota) error) error
	// grant and apiKey return nil if there is no such record.
	grant(id ulid.ULID) (*grant, error)
	apiKey(id ulid.ULID) (*apiKey, error)
	// grants lists all of a user's, and apiKeys a user's or everyone's for "". Both go in order of id.
	grants(user userID, after ulid.ULID, visit func(*grant) error) error
	apiKeys(user userID, after ulid.ULID, visit func(*apiKey) error) error
	// audit lists the entries before a position, newest first, as they were stored.
	audit(before position, visit func(position, json.RawMessage) error) error

	// records lists all that the ledger keeps but its windows. A record lasts for one visit.
	records(visit func(*record) error) error
}

// A history is one user in a view.
type history interface {
	standing
	// counters lists by day, then by endpoint in byte order, and then by book.
	counters(days span, visit func(*counter) error) error
	// members lists, in any order, what each member added to the user's pool on each day.
	members(days span, visit func(*memberTotal) error) error
}

// An expiry says which records are old enough to remove.
type expiry struct {
	clock        steadyState // The ledger keeps it for its next start.
	now          time.Time   // Receipts and holds that ended 35 days before it are removed.
	today        day         // the day of now
	eventsBefore day         // 0 keeps every event
	tomorrow     day         // No event of this day or a later one can have been removed.
}
