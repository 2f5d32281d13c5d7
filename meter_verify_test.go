package main

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"
	"time"
)

func tokens(n int64) string { return fmt.Sprintf(`"quantities":{"tokens":%d}`, n) }

func (r *rig) grantTokens(user string, amount int64, fields ...string) string {
	r.t.Helper()
	body := append([]string{`"user_id":` + toJSON(user), `"meter":"tokens"`, quantity(amount)}, fields...)
	return r.admin().post("/grants", "{%s}", strings.Join(body, ",")).want(201).field("grant_id")
}

// writePoolAndGrants has ann draw 5 tokens from her own grant, and bob 20 from that of their pool.
func writePoolAndGrants(r *rig) {
	r.t.Helper()
	r.admin().put("/meters/tokens", `{"unit":"tokens"}`).want(200)
	r.setQuota("acme", `"limits":[{"meter":"tokens","per":"month","limit":100}]`)
	r.setQuota("ann", `"limits":[{"meter":"tokens","per":"month","limit":10}]`)
	r.grantTokens("acme", 1000)
	r.grantTokens("ann", 50)
	r.record("ann", "alone", tokens(15)).want(201)
	r.setQuota("ann", `"parent":"acme","limits":[]`)
	r.setQuota("bob", `"parent":"acme"`)
	r.record("ann", "chat", tokens(90)).want(201)
	r.record("bob", "chat", tokens(30)).want(201)
	r.void("bob", r.record("bob", "wrong", tokens(7)).field("event_id")).want(200)
}

// recordsOf reads a backup, so each record is a new one that a test may change.
func recordsOf(t testing.TB, backup string) recordList {
	t.Helper()
	file, err := checkBackup(strings.NewReader(backup), int64(len(backup)))
	must(t, err)
	return file.records
}

// changed passes each record through change, which returns false to drop it.
func (list recordList) changed(change func(*record) bool) recordList {
	return func(visit func(*record) error) error {
		return list(func(r *record) error {
			if !change(r) {
				return nil
			}
			return visit(r)
		})
	}
}

func (list recordList) backup(t testing.TB) string {
	t.Helper()
	var file bytes.Buffer
	must(t, writeBackup(&file, list))
	return file.String()
}

func disagreements(t testing.TB, list recordList) string {
	t.Helper()
	result, err := verifyRecords(list, context.Background().Err)
	must(t, err)
	equal(t, "there are mismatches", result.mismatches > 0, len(result.examples) > 0)
	return strings.Join(result.examples, "\n")
}

func changeWhere(matches func(*record) bool, change func(*record)) func(*record) bool {
	return func(r *record) bool {
		if matches(r) {
			change(r)
		}
		return true
	}
}

func isCounter(user userID, name endpoint) func(*record) bool {
	return func(r *record) bool { return r.counter != nil && r.user == user && r.counter.endpoint == name }
}

func TestEachCheckOfVerifyCanFail(t *testing.T) {
	r := newRig(t)
	writePoolAndGrants(r)
	records := recordsOf(t, r.backup())
	equal(t, "disagreements", disagreements(t, records), "")

	isGrant := func(r *record) bool { return r.grant != nil && r.grant.User == "ann" }
	isMember := func(r *record) bool { return r.member != nil && r.member.member == "bob" }
	for want, change := range map[string]func(*record) bool{
		`2027-03-10, user ann, endpoint "alone": the counter has count 2, quantity 1, tokens 15, credited tokens 5; the events make count 1,`: changeWhere(
			isCounter("ann", "alone"), func(r *record) { r.counter.Count++ }),
		"the counter has count 1, quantity 2, tokens 15": changeWhere(isCounter("ann", "alone"), func(r *record) { r.counter.Quantity++ }),
		`user bob, as a member, endpoint "chat": the counter has count 1, quantity 1, tokens 31`: changeWhere(
			isCounter("bob", "chat"), func(r *record) { r.counter.Quantities.add("tokens", 1) }),
		"the counter has count 1, quantity 1, tokens 15, credited tokens 6;": changeWhere(
			isCounter("ann", "alone"), func(r *record) { r.counter.credited.add("tokens", 1) }),
		`user bob, endpoint "chat": the counter has count 1`: changeWhere(isCounter("bob", "chat"), func(r *record) { r.counter.book = ownBook }),
		`user acme, as a pool, endpoint "other": the counter has count 2`: changeWhere(
			isCounter("acme", "chat"), func(r *record) { r.counter.endpoint = "other" }),
		"the counter has count 0, quantity 0; the events make count 1": func(r *record) bool { return !isCounter("bob", "chat")(r) },
		"the events make count 0":                                      func(r *record) bool { return r.event == nil },
		`endpoint "wrong": the counter has count 0`: changeWhere(
			func(r *record) bool { return r.event != nil }, func(r *record) { r.event.void = nil }),
		"user acme: the pool's counters have count 2, quantity 2, tokens 120, credited tokens 20; its members' totals make count 1": func(r *record) bool {
			return !isMember(r)
		},
		"user acme, member eve: the total has count 1": changeWhere(isMember, func(r *record) { r.member.member = "eve" }),
		"5 are drawn of 4":   changeWhere(isGrant, func(r *record) { r.grant.Quantity = 4 }),
		"-1 are drawn of 50": changeWhere(isGrant, func(r *record) { r.grant.Drawn = -1 }),
		"user ann, meter tokens: the grants have 6 drawn; the counters have 5 credited": changeWhere(isGrant, func(r *record) { r.grant.Drawn++ }),
		": 0 are drawn; the events drew 5":                                              changeWhere(isGrant, func(r *record) { r.grant.ID[15]++ }),
		"user acme: the quota has 2 members; 1 quotas name it":                          func(r *record) bool { return r.quota == nil || r.user != "bob" },
		"user acme: the quota has 0 members; 2 quotas name it":                          func(r *record) bool { return r.quota == nil || r.user != "acme" },
		"user erased_": changeWhere(
			func(r *record) bool { return r.event != nil }, func(r *record) { r.event.user = erasedPrefix + "ABCDEFGHIJKLMNOPQRSTUVWXYZ" }),
	} {
		contains(t, disagreements(t, records.changed(change)), want)
	}
}

func TestVerifyAllowsForRetentionAndStillChecksTotals(t *testing.T) {
	r := newRig(t, "EVENT_RETENTION_DAYS=35")
	writePoolAndGrants(r)
	r.advance(40 * 24 * time.Hour)
	r.record("bob", "later", tokens(101)).want(201)
	r.runRetention()
	equal(t, "events", r.verified(), 1)
	changed := recordsOf(t, r.backup()).changed(changeWhere(isCounter("acme", "chat"), func(r *record) { r.counter.credited.add("tokens", 1) }))
	contains(t, disagreements(t, changed), "its members' totals make", "the grants have 21 drawn; the counters have 22 credited")
}

func TestVerifyNamesOnlyAFewOfManyDisagreements(t *testing.T) {
	r := newRig(t)
	for user := range 100 {
		r.record(fmt.Sprint("user", user), "a").want(201)
	}
	result, err := verifyRecords(recordsOf(t, r.backup()).changed(func(r *record) bool { return r.counter == nil }), context.Background().Err)
	must(t, err)
	equal(t, "examples", len(result.examples), maxExamples)
	equal(t, "most are counted", result.mismatches > 90, true)
}
