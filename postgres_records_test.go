//go:build postgres

package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

func commandOnDatabase(t *testing.T, url string, args ...string) (string, error) {
	t.Helper()
	var printed strings.Builder
	err := run(t.Context(), args, lookupIn(map[string]string{"DATABASE_URL": url}), &printed, &printed, func(*config) {})
	return printed.String(), err
}

func backupFileOf(r *rig) string {
	file := filepath.Join(r.t.TempDir(), "backup")
	must(r.t, os.WriteFile(file, []byte(r.backup()), 0o600))
	return file
}

// writeMany makes lists that take several pages, with ids whose order in bytes is not that of any language.
func writeMany(r *rig) {
	var events []string
	for i := range 2*usersInPage + 7 {
		events = append(events, usageBody([]string{"a", "B", "_", ""}[i%4]+strconv.Itoa(i+1), "a", quantity(int64(i+500))))
	}
	for i := range 3 * fewRows {
		events = append(events, usageBody("wide", []string{"e", "E", "é", "_"}[i%4]+strconv.Itoa(i/4), occurred("2027-03-09T10:00:00.123456789Z")))
	}
	r.batch(events...).want(200)
}

func (r *rig) everyReport() (all string) {
	const days = "from=2027-03-01&to=2027-03-10"
	for _, path := range []string{
		"/usage/export?" + days, "/usage/export?period=2027-03&group=meter", "/usage/export?period=2027-03&group=endpoint", "/usage/overview?" + days,
		"/usage/wide/events?limit=1000&" + days, "/usage/ann/events", "/usage/acme/breakdown?" + days, "/usage/wide/breakdown?" + days,
		"/quotas", "/quotas/acme", "/grants?user_id=acme", "/keys", "/plans", "/meters", "/audit?limit=1000",
	} {
		all += r.admin().get(path).want(200).text
	}
	return all
}

func TestLedgerMovesToPostgresAndBack(t *testing.T) {
	first := newEmbeddedRig(t, everyRecordSettings...)
	writeEveryRecord(first)
	writeMany(first)
	url := newDatabase(t)
	_, err := commandOnDatabase(t, url, "restore", backupFileOf(first))
	must(t, err)
	shared := openRig(t, append(everyRecordSettings, "DATABASE_URL="+url)...)
	shared.nanos.Store(first.nanos.Load())
	first.restart() // Windows are in no backup.
	sameLines(t, "reports on PostgreSQL", strings.Split(shared.everyReport(), "\n"), strings.Split(first.everyReport(), "\n"))

	writeMany(shared)
	shared.erase("B2")
	printed, err := commandOnDatabase(t, url, "verify")
	contains(t, fmt.Sprint(printed, err), "ok: ")
	dir, err := restoreInto(t, shared.backup())
	must(t, err)
	last := rigOnDisk(t, dir, everyRecordSettings...)
	last.nanos.Store(first.nanos.Load())
	sameLines(t, "reports after the way back", strings.Split(last.everyReport(), "\n"), strings.Split(shared.everyReport(), "\n"))

	_, err = commandOnDatabase(t, url, "restore", backupFileOf(first))
	contains(t, fmt.Sprint(err), "already holds a ledger")
}

func TestFailedRestorePassesForNoLedger(t *testing.T) {
	source, url := newEmbeddedRig(t), newDatabase(t)
	writePoolAndGrants(source)
	_, err := commandOnDatabase(t, url, "verify")
	contains(t, fmt.Sprint(err), "holds no ledger")

	running := openRig(t, "DATABASE_URL="+url)
	records := recordsOf(t, source.backup())
	equal(t, "the load's error", running.storage.load(t.Context(), recordList(func(visit func(*record) error) error {
		return firstError(records(visit), io.ErrUnexpectedEOF)
	}).all), io.ErrUnexpectedEOF)
	running.consume("7", "a").want(503)
	running.shut()
	contains(t, running.tryOpen().Error(), "restore into this database has not finished")

	_, err = commandOnDatabase(t, url, "restore", backupFileOf(source))
	must(t, err)
	running.open()
	equal(t, "exports", running.everyExport(""), source.everyExport(""))
}

func TestRetentionFinishesAnErasureThatWasCutShort(t *testing.T) {
	r := newRig(t)
	r.record("ann", "a", keyed("k")).want(201)
	r.sql(`alter table meterd.counters add constraint cut_short check (user_id = 'ann')`)
	r.admin().delete("/users/ann").want(500)
	r.record("ann", "a").want(503)
	r.sql(`alter table meterd.counters drop constraint cut_short`)
	r.runRetention()
	equal(t, "the id is stored", strings.Contains(fmt.Sprint(r.contents()), "ann"), false)
	r.record("ann", "b", keyed("k")).want(201)
}

func TestRetentionRemovesOldRowsAndChangesNoTotal(t *testing.T) {
	r := newRig(t, "EVENT_RETENTION_DAYS=35", "WEBHOOK_URL=http://127.0.0.1:1", "WEBHOOK_SECRET="+testWebhookSecret)
	for batch := range rowsInSweep/maxBatchEvents + 1 {
		events := make([]string, maxBatchEvents)
		for i := range events {
			events[i] = usageBody("8", "a", keyed(fmt.Sprint(batch, "-", i)))
		}
		r.batch(events...).want(200)
	}
	r.hold("7", 1).want(201)
	rowsAfter := func(days int) string {
		r.advance(oneDay * time.Duration(days))
		r.runRetention()
		return r.sql(`select concat_ws(' ', (select count(*) from meterd.events), (select count(*) from meterd.receipts),
			(select count(*) from meterd.holds), (select count(*) from meterd.alert_marks))`)
	}
	equal(t, "rows on their last day", rowsAfter(lateDays), "6000 6000 1 2")
	equal(t, "rows a day later", rowsAfter(1), "0 0 0 2")
	equal(t, "rows a year later", rowsAfter(maxRangeDays), "0 0 0 0")
	r.breakdown("8", "from=2027-03-10&to=2027-03-10").want(200, `"total":6000`)
	r.verified()
}

func TestViewsAgreeWithTheAPI(t *testing.T) {
	r := newRig(t)
	writePoolAndGrants(r)
	id := r.record("cy", "it's", quantity(3), keyed("k"), occurred("2027-03-09T10:00:00Z")).want(201).field("event_id")
	equal(t, "the event", r.sql(`set timezone = 'UTC'; select concat_ws('|', event_id, user_id, date, endpoint, quantity, quantities, idempotency_key, occurred_at, recorded_at, void)
		from meterd.usage_events where user_id = 'cy'`), id+"|cy|2027-03-09|it's|3|{}|k|2027-03-09 10:00:00+00|2027-03-10 12:00:00+00|f")
	const tokens = `select user_id || ' ' || sum(quantity) || ' ' || sum(credited) from meterd.daily_usage where meter = 'tokens' and %s group by user_id order by 1`
	equal(t, "tokens by payer", r.sql(fmt.Sprintf(tokens, "is_billed")), "acme 120 20\nann 15 5")
	equal(t, "tokens by user", r.sql(fmt.Sprintf(tokens, "is_own")), "ann 105 5\nbob 30 0")
	equal(t, "tokens of the events", r.sql(`select sum((quantities -> 'tokens')::bigint) from meterd.usage_events where not void`), "135")
}

func TestRunningInstanceForgetsALedgerThatWasReplaced(t *testing.T) {
	r := newRig(t)
	for _, limit := range []int{3, 4} {
		source := newEmbeddedRig(t)
		source.admin().put("/plans/pro", fmt.Sprintf(`{"daily_limit":%d}`, limit)).want(200)
		source.setQuota("7", fmt.Sprintf(`"plan":"pro","monthly_limit":%d0`, limit))
		r.sql(`drop schema meterd cascade`)
		_, err := commandOnDatabase(t, r.settings["DATABASE_URL"], "restore", backupFileOf(source))
		must(t, err)
		r.status("7").want(200, fmt.Sprintf(`"limits":[{"limit":%d},{"limit":%[1]d0}]`, limit))
	}
}
