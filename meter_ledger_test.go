package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"
	"testing"
	"time"
)

// A testedLedger is one ledger's storage, for the tests that hold every ledger to the interface's contract.
type testedLedger struct {
	crashAndOpen func() ledger   // The first call finds it empty.
	others       func() []ledger // If set, it opens more instances on the same data.
	verify       func()
}

type ledgerStarter func(t *testing.T, clock func() time.Time) testedLedger

// onEveryLedger runs a test on the ledger that the build is for, with and without its cache.
func onEveryLedger(t *testing.T, test func(*testing.T, ledgerStarter)) {
	name := cmp.Or(buildTag, "embedded")
	t.Run(name, func(t *testing.T) { test(t, startLedger(maxAccountBytes)) })
	t.Run(name+" with no cache", func(t *testing.T) { test(t, startLedger(0)) })
}

var (
	contractNow     = time.Date(2027, 3, 10, 12, 0, 0, 0, time.UTC)
	contractToday   = span{utcDay(contractNow), utcDay(contractNow)}
	contractWindows = []window{{calls, perWindow, "", 1, contractNow.Add(time.Minute)}}
)

func testContract(t *testing.T, test func(t *testing.T, l ledger, tested testedLedger)) {
	onEveryLedger(t, func(t *testing.T, start ledgerStarter) {
		tested := start(t, func() time.Time { return contractNow })
		test(t, tested.crashAndOpen(), tested)
		tested.verify()
	})
}

// everyChange charges one unit, and makes every other kind of change that a lookup can show.
func everyChange(a account, user userID) changes {
	today := contractToday.from
	ev := event{id: a.newEventID(today), user: user, day: today, endpoint: "a", countedAs: "a", quantity: 1, occurredAt: contractNow}
	return changes{
		events: []event{ev}, receipts: []receipt{{key: "k", id: ev.id}}, windows: contractWindows, quota: &quota{Suspended: true},
		alerts:   []raisedAlert{{id: newULID(contractNow), mark: alertMark{periodStart: today, size: 1}, message: alertMessage{Timestamp: contractNow}}},
		newHold:  &hold{id: newULID(contractNow), user: user, day: today, expires: contractNow.Add(time.Minute)},
		addedKey: &apiKey{ID: newULID(contractNow), User: user, hash: hashKey(string(user))},
	}
}

func describeAccount(t *testing.T, l ledger, user userID) (description string) {
	t.Helper()
	must(t, l.update(t.Context(), scope{users: []userID{user}}, func(_ moment, accounts []account) ([]changes, error) {
		a, today := accounts[0], contractToday.from
		_, counters := a.hasCounter(counterName{today, ownBook, "a"})
		description = fmt.Sprint(a.used(contractToday, "").Quantity, a.used(span{today - 9, today}, "A").Quantity, counters, len(a.liveHolds().byExpiry),
			a.quota().Suspended, a.receipt("k") != nil, a.alerted(alertMark{periodStart: today, size: 1}), len(a.windows()))
		return make([]changes, 1), nil
	}))
	return description
}

const untouchedAccount = "0 0 0 0 false false false 0"

// changeAll makes every change to each user, and then fails with failure unless that is nil.
func changeAll(ctx context.Context, l ledger, failure error, users ...userID) (all []changes, err error) {
	err = l.update(ctx, scope{users: users, writes: 1, usage: true}, func(_ moment, accounts []account) ([]changes, error) {
		all = nil
		for i, a := range accounts {
			all = append(all, everyChange(a, users[i]))
		}
		return all, failure
	})
	return all, err
}

func TestUpdateIsWholeOrNothing(t *testing.T) {
	testContract(t, func(t *testing.T, l ledger, tested testedLedger) {
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := changeAll(ended, l, nil, "7", "8")
		equal(t, "the error of an ended context", err, context.Canceled)
		_, err = changeAll(t.Context(), l, io.EOF, "7", "8")
		equal(t, "the error of decide", err, io.EOF)
		for _, users := range [][]userID{{"8", "7"}, {"7", "7"}} {
			_, err = changeAll(t.Context(), l, nil, users...)
			equal(t, "a bad scope fails", err != nil, true)
		}
		func() {
			defer func() { equal(t, "decide panicked", recover() != nil, true) }()
			_ = l.update(t.Context(), scope{users: []userID{"7"}, writes: 1}, func(moment, []account) ([]changes, error) { panic("a rule's bug") })
		}()
		equal(t, "after failures", describeAccount(t, l, "7"), untouchedAccount)

		_, err = changeAll(t.Context(), l, nil, "7", "8")
		must(t, err)
		equal(t, "after a success", describeAccount(t, l, "7"), "1 1 1 1 true true true 1")
		contains(t, describeAccount(t, tested.crashAndOpen(), "8"), "1 1 1 1 true true true")
	})
}

func TestAccountShowsNoOtherUsersRecord(t *testing.T) {
	testContract(t, func(t *testing.T, l ledger, _ testedLedger) {
		all, err := changeAll(t.Context(), l, nil, "7")
		must(t, err)
		var found [2][3]bool
		must(t, l.update(t.Context(), scope{users: []userID{"7", "70"}}, func(_ moment, accounts []account) ([]changes, error) {
			for i, a := range accounts {
				found[i] = [3]bool{a.event(all[0].events[0].id) != nil, a.hold(all[0].newHold.id) != nil, a.apiKey(all[0].addedKey.ID) != nil}
			}
			return make([]changes, 2), nil
		}))
		equal(t, "event, hold and key are found", found, [2][3]bool{{true, true, true}, {}})
		equal(t, "the other account", describeAccount(t, l, "70"), untouchedAccount)
	})
}

func TestOverlappingUpdatesTakeTurns(t *testing.T) {
	testContract(t, func(t *testing.T, l ledger, _ testedLedger) {
		var seen sync.Map
		wantStatuses(t, concurrently(300, func(i int) reply {
			var used int64
			err := l.update(t.Context(), scope{users: [][]userID{{"1", "5"}, {"5", "9"}, {"5"}}[i%3], writes: 1}, func(_ moment, accounts []account) ([]changes, error) {
				all, shared := make([]changes, len(accounts)), accounts[max(0, 1-i%3)]
				used, all[max(0, 1-i%3)].events = shared.used(contractToday, "").Quantity, everyChange(shared, "5").events
				return all, nil
			})
			if _, repeated := seen.LoadOrStore(used, true); repeated || err != nil {
				return reply{status: 500}
			}
			return reply{status: 200}
		}), map[int]int{200: 300})
	})
}

func TestViewIsOneInstant(t *testing.T) {
	testContract(t, func(t *testing.T, l ledger, _ testedLedger) {
		closeThrough := func(d day, failure error) error {
			return l.configure(t.Context(), func(v view) (settings, *auditEntry, error) {
				next := *v.moment().settings
				next.closedThrough = d
				return next, nil, failure
			})
		}
		_, err := changeAll(t.Context(), l, nil, "7")
		must(t, firstError(err, closeThrough(5, nil)))
		equal(t, "the error of decide", closeThrough(6, io.EOF), io.EOF)
		must(t, l.read(t.Context(), func(v view) error {
			_, err := changeAll(t.Context(), l, nil, "8")
			must(t, firstError(err, closeThrough(7, nil)))
			equal(t, "the closed day", v.moment().closedThrough, 5)
			var users []userID
			err = v.eachUser(contractToday, func(h history) error {
				users = append(users, h.user())
				return nil
			})
			equal(t, "users", fmt.Sprint(users), "[7]")
			return err
		}))
	})
}
