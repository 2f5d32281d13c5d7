package main

import (
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

var writeSample = flag.Bool("write-sample", false, "write testdata for a new format version")

var everyRecordSettings = []string{
	"TIMEZONE=Europe/Berlin", "EVENT_RETENTION_DAYS=35", "WEBHOOK_URL=http://127.0.0.1:1", "WEBHOOK_SECRET=" + testWebhookSecret,
}

// sampleIDs are the values that were random when a sample store was written.
type sampleIDs struct {
	Key, KeyID, Event, OpenHold, SettledHold, ReleasedHold, Heir string `json:",omitzero"`
}

// writeEveryRecord leaves a record in every table, some in pebble's tables and some only in its log.
func writeEveryRecord(r *rig) (ids sampleIDs) {
	r.t.Helper()
	r.admin().put("/plans/pro", `{"daily_limit":100,"monthly_limit":"unlimited","endpoint_limits":{"POST /é":5},"rate_limit":9,"rate_window_seconds":2,"enforce":false}`).want(200)
	r.setQuota("7", `"plan":"pro","monthly_limit":900,"billing_day":10`)
	r.setQuota("org_1", `"suspended":true`)
	ids.Key, ids.KeyID = r.newKey("7")
	ids.Event = r.record("7", "POST /é", quantity(4), keyed("first"), occurred("2027-03-08T10:00:00.5Z")).want(201).field("event_id")
	r.void("7", r.record("7", "wrong").field("event_id")).want(200)
	fillEndpoints(r, "org_1", "e", maxDayEndpoints)
	r.record("org_1", "folded").want(201)
	must(r.t, r.store.db.Flush())
	ids.OpenHold = r.hold("7", 11, keyed("hold")).field("hold_id")
	ids.SettledHold, ids.ReleasedHold = r.hold("7", 1).field("hold_id"), r.hold("7", 1).field("hold_id")
	r.settle(ids.SettledHold, 20).want(200)
	r.machine().delete("/holds/" + ids.ReleasedHold).want(204)
	r.closeThrough("2027-03-08").want(200)
	r.runRetention()
	must(r.t, r.store.write(func(w *writes) { w.putMetaNumber(metaKeptFrom, int64(dayFromDate(2027, 2, 3))) }))
	return ids
}

func readEveryRecord(r *rig, ids sampleIDs) {
	r.t.Helper()
	equal(r.t, "events", r.verified(), 1004)
	r.admin().get("/plans/pro").want(200, `"daily_limit":100,"endpoint_limits":{"POST /é":5},"rate_limit":9,"rate_window_seconds":2,"enforce":false`)
	r.admin().delete("/plans/pro").want(409)
	r.admin().get("/quotas").want(200, `"quotas":[{"user_id":7,"plan":"pro","billing_day":10,"monthly_limit":900},{"suspended":true}]`)
	r.stranger().with("X-Api-Key", ids.Key).get("/me").want(200, `"user_id":7,"used":20,"held":11,"resets_at":"2027-03-10T23:00:00Z"`)
	r.admin().get("/keys?user_id=7").want(200, `"keys":[{"key_id":"`+ids.KeyID+`"}]`)
	r.admin().get("/audit").want(200, `"entries":[{"action":"usage.close"},{},{},{},{},{"action":"plan.set"}]`)
	r.admin().get("/usage/7/events").want(200, `"events":[{"quantity":20},{"void_reason":"sent by mistake"}]`)
	r.admin().get("/usage/7/events?date=2027-03-08").want(200, `"events":[{"endpoint":"POST /é","occurred_at":"2027-03-08T10:00:00.5Z"}]`)
	must(r.t, r.meter.ledger.read(r.t.Context(), func(v view) error {
		keptFrom, err := v.eventsKeptFrom()
		equal(r.t, "events are kept from", keptFrom.String(), "2027-02-03")
		return err
	}))
	r.admin().get("/usage/org_1/events?limit=1").want(200, `"events":[{"endpoint":"folded"}]`)
	equal(r.t, "invoices", r.export("period=2027-03"),
		"user_id,from,to,count,quantity\n7,2027-03-01,2027-03-09,1,4\n7,2027-03-10,2027-04-09,1,20\norg_1,2027-03-01,2027-03-31,1001,1001\n")

	r.record("7", "POST /é", quantity(4), keyed("first"), occurred("2027-03-08T10:00:00.5Z")).want(201, `"duplicate":true,"event_id":"`+ids.Event+`"`)
	r.hold("7", 11, keyed("hold")).want(201, `"duplicate":true,"expires_at":"2027-03-10T12:05:00Z"`)
	r.void("7", ids.Event).want(409)
	r.settle(ids.SettledHold, 20).want(200, `"duplicate":true`)
	r.settle(ids.ReleasedHold, 1).want(409)
	r.settle(ids.OpenHold, 1).want(200)
	r.record("org_1", "one more").want(201)
	equal(r.t, "alerts, none of them raised twice", len(r.alertsAfter(time.Hour)), 3)
	r.admin().delete("/keys/" + ids.KeyID).want(204)
	equal(r.t, "events", r.verified(), 1006)
}

// writeFormat2Records leaves what format 2 brought: meters, grants, a pool, past terms and an erased member.
func writeFormat2Records(r *rig) (ids sampleIDs) {
	r.t.Helper()
	r.setTime("2027-02-20T12:00:00Z")
	writePoolAndGrants(r)
	r.setPlan("gold", `"limits":[{"meter":"tokens","per":"month","limit":40,"enforce":false}]`)
	r.setQuota("cy", `"plan":"gold"`)
	r.record("cy", "chat", tokens(50)).want(201)
	r.setQuota("gone", `"parent":"acme"`)
	r.record("gone", "chat", tokens(8)).want(201)

	r.setTime(testStart)
	r.setPlan("gold", `"limits":[{"meter":"tokens","per":"month","limit":7,"stop_all":true}]`)
	r.setPlan("free")
	r.setQuota("cy", `"next_plan":"free","next_plan_on":"2027-04-01"`)
	r.grantTokens("cy", 9, `"expires_at":"2027-06-01T00:00:00Z"`, `"reason":"goodwill"`, keyed("pack"))
	r.admin().delete("/grants/" + r.grantTokens("cy", 3)).want(204)
	must(r.t, r.store.db.Flush())
	ids.Heir = r.erase("gone")
	ids.Event = r.record("bob", "chat", tokens(110), keyed("pooled")).want(201).field("event_id")
	ids.OpenHold = r.hold("bob", 1, tokens(6)).want(201).field("hold_id")
	ids.Key, ids.KeyID = r.newKey("ann")
	r.gate(gatePath, ids.Key, "/orders").want(200)
	return ids
}

func readFormat2Records(r *rig, ids sampleIDs) {
	r.t.Helper()
	equal(r.t, "events", r.verified(), 7)
	r.admin().get("/meters").want(200, `"meters":[{},{},{"name":"tokens","unit":"tokens"}]`)
	r.admin().delete("/meters/tokens").want(409)
	contains(r.t, r.export("period=2027-02&group=meter"),
		"acme,2027-02-01,2027-02-28,,tokens,128,100,28,0,", "ann,2027-02-01,2027-02-28,,tokens,15,10,5,0,", "cy,2027-02-01,2027-02-28,gold,tokens,50,40,0,10,")
	contains(r.t, r.export("from=2027-02-01&to=2027-02-28"), ids.Heir+",2027-02-20,chat,1,1")
	contains(r.t, r.breakdown("acme", "date=2027-02-20").want(200, `"member_count":3`).text, ids.Heir)
	r.admin().get("/quotas?parent=acme").want(200, `"quotas":[{"user_id":"ann"},{"user_id":"bob"}]`)
	r.status("cy").want(200, `"next_plan":"free","next_plan_on":"2027-04-01"`)
	r.wantLimit("cy", `"meter":"tokens","limit":7,"stop_all":true,"credit":9`)
	r.wantLimit("acme", `"meter":"tokens","used":110,"held":6,"credited":10`)
	r.admin().get("/grants?user_id=cy").want(200, `"grants":[{},{}]`)
	contains(r.t, r.admin().get("/grants?user_id=cy").text, `"withdrawn":3`, `"expires_at":"2027-06-01T00:00:00Z","reason":"goodwill"`)
	r.admin().get("/usage/ann/events").want(200, `"events":[{"parent":"acme","key_id":"`+ids.KeyID+`"}]`)

	r.record("bob", "chat", tokens(110), keyed("pooled")).want(201, `"duplicate":true,"event_id":"`+ids.Event+`"`)
	r.void("bob", ids.Event).want(200, `"credited":{"tokens":10},"idempotency_key":"pooled"`)
	r.wantGrants("acme", `"drawn":28`)
	r.settle(ids.OpenHold, 1).invalid("quantities")
	r.machine().post("/holds/"+ids.OpenHold+"/settle", "{%s}", tokens(5)).want(200)
	r.erase("bob")
	equal(r.t, "events", r.verified(), 4)
}

// A samplePart is a store and its backup, in a directory of each sample since some format.
type samplePart struct {
	dir   string
	since int
	write func(*rig) sampleIDs
	read  func(*rig, sampleIDs)
}

var sampleParts = []samplePart{{".", 1, writeEveryRecord, readEveryRecord}, {"meters", 2, writeFormat2Records, readFormat2Records}}

func (p samplePart) in(version int) string {
	return filepath.Join(fmt.Sprint("testdata/format-", version), p.dir)
}

func (p samplePart) ids(t *testing.T, version int) (ids sampleIDs) {
	t.Helper()
	encoded, err := os.ReadFile(filepath.Join(p.in(version), "ids.json"))
	must(t, firstError(err, json.Unmarshal(encoded, &ids)))
	return ids
}

// Every release must open the samples of all earlier formats. They are never rewritten.
func TestSampleOfEveryFormatOpens(t *testing.T) {
	for _, part := range sampleParts {
		if *writeSample {
			part.save(t)
		}
		for version := part.since; version <= formatVersion; version++ {
			for _, dir := range openableCopies(t, part.in(version)) {
				part.read(rigOnDisk(t, dir, everyRecordSettings[1:]...), part.ids(t, version))
			}
		}
	}
}

func (p samplePart) save(t *testing.T) {
	t.Helper()
	dir := p.in(formatVersion)
	must(t, os.Mkdir(dir, 0o750))
	r := rigOnDisk(t, dir, everyRecordSettings...)
	must(t, os.WriteFile(filepath.Join(dir, "ids.json"), []byte(toJSON(p.write(r))), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "backup"), []byte(r.backup()), 0o600))
	r.shut()
}

func TestSampleCoversEveryTable(t *testing.T) {
	var tables []byte
	for _, part := range sampleParts {
		r := newEmbeddedRig(t, everyRecordSettings...)
		part.write(r)
		for k := range r.contents() {
			tables = append(tables, k[0])
		}
	}
	slices.Sort(tables)
	equal(t, "tables", string(slices.Compact(tables)), string([]byte{
		tableAudit, tableCounters, tableDays, tableEvents, tableReferences, tableGrants, tableHolds, tableKeyIDs, tableGrantOwners, tableKeyHashes,
		tableAlerted, tableMeta, tableKeyOwners, tablePlans, tableStandings, tableMembers, tableMeters, tableVoids, tableOutbox, tableReceipts, tableMemberships,
	}))
}

func TestNewerFormatIsRefusedByName(t *testing.T) {
	r := newEmbeddedRig(t)
	must(t, r.store.write(func(c *writes) { c.putMetaNumber(metaFormat, 99) }))
	r.shut()
	contains(t, fmt.Sprint(r.tryOpen()), "format version 99", "upgrade meterd")
}

// The digests were made with the first release.
func TestFormat1GivesTheSameExportsAsTheFirstRelease(t *testing.T) {
	digests, err := os.ReadFile("testdata/format-1-exports.txt")
	must(t, err)
	for _, dir := range openableCopies(t, "testdata/format-1") {
		r := rigOnDisk(t, dir)
		for line := range strings.Lines(string(digests)) {
			query, want, _ := strings.Cut(strings.TrimSpace(line), " ")
			equal(t, query, fmt.Sprintf("%x", sha256.Sum256([]byte(r.export(query)))), want)
		}
	}
}

// openableCopies returns a copy of a sample's store, and a restore of its backup.
func openableCopies(t *testing.T, sample string) []string {
	t.Helper()
	copied := t.TempDir()
	must(t, os.CopyFS(copied, os.DirFS(sample)))
	backup, err := os.ReadFile(filepath.Join(sample, "backup"))
	must(t, err)
	restored, err := restoreInto(t, string(backup))
	must(t, err)
	return []string{copied, restored}
}
