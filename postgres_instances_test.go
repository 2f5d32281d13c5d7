//go:build postgres

package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
)

// newInstances opens so many rigs on one database. Each has its own clock.
func newInstances(t *testing.T, count int, settings ...string) (all []*rig) {
	t.Helper()
	settings = append(ledgerSettings(t), settings...)
	for range count {
		all = append(all, openRig(t, settings...))
	}
	return all
}

func (r *rig) database() *postgresLedger { return r.storage.(databaseStorage).postgresLedger }

func (r *rig) sql(query string) string {
	r.t.Helper()
	return strings.Join(querySQL(r.t, r.settings["DATABASE_URL"], query), "\n")
}

func TestInstancesAdmitExactlyTheLimit(t *testing.T) {
	all := newInstances(t, 3, "DEFAULT_DAILY_LIMIT=40", "WEBHOOK_URL=http://127.0.0.1:1", "WEBHOOK_SECRET="+testWebhookSecret)
	r := all[0]
	r.setQuota("window", `"daily_limit":"unlimited","rate_limit":40`)
	r.setQuota("prepaid", `"daily_limit":"unlimited","limits":[{"meter":"units","per":"month","limit":0}]`)
	r.grant("prepaid", "units", 40).want(201)
	for member := range 7 {
		r.setQuota(fmt.Sprint("member", member), `"parent":"pool"`)
	}
	for name, call := range map[string]func(r *rig, i int) reply{
		"never seen": func(r *rig, i int) reply { return r.consume("new", fmt.Sprint("e", i%25)) },
		"window":     func(r *rig, _ int) reply { return r.consume("window", "a") },
		"grant":      func(r *rig, _ int) reply { return r.consume("prepaid", "a") },
		"pool":       func(r *rig, i int) reply { return r.consume(fmt.Sprint("member", i%7), "a") },
		"holds":      func(r *rig, _ int) reply { return r.hold("holder", 1) },
	} {
		statuses := concurrently(150, func(i int) reply { return call(all[i%3], i) })
		equal(t, name+": passed and refused", [2]int{statuses[200] + statuses[201], statuses[429]}, [2]int{40, 110})
	}
	wantStatuses(t, concurrently(90, func(i int) reply { return all[i%3].record("retried", "a", keyed(strconv.Itoa(i/9))) }), map[int]int{201: 90})
	equal(t, "events", r.verified(), 4*40+10)

	// Three accounts have crossed two thresholds each. One instance at a time has an alert.
	due := slices.Concat(all[0].alertsAfter(0), all[1].alertsAfter(0), all[2].alertsAfter(0))
	equal(t, "alerts", len(due), 6)
	must(t, r.storage.retryAlert(t.Context(), due[0], r.now()))
	equal(t, "alerts that were given back", len(all[1].alertsAfter(0)), 1)
	r.sql(`update meterd.alerts set sent_until = now()`)
	equal(t, "alerts whose senders have gone", len(all[2].alertsAfter(0)), 6)
}

func TestChangeBindsTheNextCallOnEveryInstance(t *testing.T) {
	all := newInstances(t, 2)
	admin, other := all[0], all[1]
	admin.admin().put("/plans/pro", `{"daily_limit":100}`).want(200)
	admin.setQuota("7", `"plan":"pro","parent":"acme"`)
	key, id := admin.newKey("7")
	other.gate("/gate", key, "/a").want(200)

	admin.admin().delete("/keys/" + id).want(204)
	other.gate("/gate", key, "/a").want(401)
	admin.setQuota("acme", `"suspended":true`)
	other.consume("7", "a").want(429, `"reason":"suspended"`)
	admin.setQuota("7", `"parent":null`)
	other.consume("7", "a").want(200)
	admin.admin().put("/plans/pro", `{"daily_limit":2}`).want(200)
	other.consume("7", "a").want(429, `"reason":"daily_limit"`)
	admin.closeThrough("2027-03-09").want(200)
	other.record("8", "a", occurred(other.ago(oneDay))).want(201, `"day_key":"2027-03-10"`)
}

func TestClocksThatDifferGrantNothingTwice(t *testing.T) {
	all := newInstances(t, 2, "DEFAULT_DAILY_LIMIT=3")
	slow, fast := all[0], all[1]
	slow.setQuota("window", `"daily_limit":"unlimited","rate_limit":3,"rate_window_seconds":2`)
	slow.setTime("2027-03-10T23:59:56Z")
	fast.setTime("2027-03-11T00:00:04Z")
	for _, user := range []string{"day", "window"} {
		passed := 0
		for i := range 12 {
			if all[(i+1)%2].consume(user, "a").status == 200 {
				passed++
			}
		}
		equal(t, "calls of "+user, passed, 3)
	}
	// A clock that is far ahead is wrong, and is not followed.
	fast.jump(oneYear)
	fast.consume("7", "a").want(200)
	slow.record("7", "a").want(201, `"day_key":"2027-03-10"`)
}

func TestInstancesInOneLaneGiveNoTwoEventsOnePlace(t *testing.T) {
	all := newInstances(t, 2)
	for i, r := range all {
		r.database().positions.lane = 5
		r.record(strconv.Itoa(i+1), "a").want(201)
	}
	equal(t, "places", all[0].sql(`select count(distinct position) from meterd.events`), "2")
}

func TestGateRepeatIsFreeOnAnotherInstance(t *testing.T) {
	all := newInstances(t, 2, "GATE_REQUEST_ID_HEADER=X-Proxy-Id")
	r := all[0]
	key, _ := r.newKey("7")
	for _, instance := range all {
		instance.gate("/gate", key, "/a", "X-Proxy-Id", "one").want(200)
	}
	equal(t, "events", r.verified(), 1)
	for _, want := range []string{"1", "0"} {
		r.advance(repeatWindow)
		r.runRetention()
		equal(t, "receipts", r.sql(`select count(*) from meterd.receipts`), want)
	}
}

func TestErasureReachesOtherInstancesCaches(t *testing.T) {
	all := newInstances(t, 2)
	r, other := all[0], all[1]
	r.setQuota("ann", `"parent":"acme","daily_limit":9`)
	other.hold("ann", 5).want(201)
	other.status("acme").want(200, `"held":5`)
	r.erase("ann")
	other.status("acme").want(200, `"held":0`)
	r.setQuota("ann", `"daily_limit":1`)
	other.consume("ann", "a", quantity(2)).want(429)
}

func TestOneBadCallDoesNotFailItsGroup(t *testing.T) {
	r := newRig(t)
	hash := fmt.Sprintf("%x", hashKey("a key that a customer has"))
	wantStatuses(t, concurrently(40, func(i int) reply {
		if i%2 == 0 {
			return r.consume("7", "a")
		}
		return r.admin().post("/keys", `{"user_id":%d,"key_sha256":%q}`, i, hash)
	}), map[int]int{200: 20, 201: 1, 409: 19})
}

func TestFullGroupPassesOneThatWaitsForALock(t *testing.T) {
	url := newDatabase(t)
	r := openRig(t, "DATABASE_URL="+url)
	r.record("locked", "a").want(201)
	conn, err := pgx.Connect(t.Context(), url)
	must(t, err)
	must(t, conn.PgConn().Exec(t.Context(), "begin; select from meterd.accounts for update").Close())
	waiting := inBackground(func() reply { return r.record("locked", "a") })
	eventually(t, "a group waits", func() bool {
		return r.sql(`select count(*) from pg_stat_activity where wait_event_type = 'Lock' and datname = current_database()`) == "1"
	})
	var others []chan reply
	for user := range fullGroup {
		others = append(others, inBackground(func() reply { return r.record(fmt.Sprint("free", user), "a") }))
	}
	for _, answer := range others {
		(<-answer).want(201)
	}
	must(t, conn.Close(t.Context()))
	(<-waiting).want(201)
}

func TestLookersLeaveNoRows(t *testing.T) {
	r := newRig(t)
	r.unchanged(func() {
		r.status("7").want(200)
		r.consume("8", "a", quantity(5000)).want(429)
	})
}

func TestWaitingErasuresHoldUpNoDecision(t *testing.T) {
	r := newRig(t)
	conn, err := pgx.Connect(t.Context(), r.settings["DATABASE_URL"])
	must(t, err)
	defer conn.Close(t.Context())
	must(t, conn.PgConn().Exec(t.Context(), "begin; select "+erasureLock).Close()) // as a long one on another instance does
	var answers []chan reply
	for user := range 2 * maxWriters {
		answers = append(answers, inBackground(func() reply { return r.admin().delete(fmt.Sprint("/users/u", user)) }))
	}
	eventually(t, "all have begun", func() bool { return r.sql(`select count(*) from meterd.erasures`) == fmt.Sprint(len(answers)) })
	r.consume("7", "a").want(200)
	must(t, conn.Close(t.Context()))
	for _, answer := range answers {
		(<-answer).want(200)
	}
}
