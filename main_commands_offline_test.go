package main

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// runCommand runs the program in this process, with no environment.
func runCommand(args ...string) (output string, err error) {
	var printed bytes.Buffer
	err = run(context.Background(), args, lookupIn(nil), &printed, &printed, func(*config) {})
	return printed.String(), err
}

// restoreInto restores a backup into a directory that does not exist yet.
func restoreInto(t testing.TB, backup string) (dir string, err error) {
	t.Helper()
	file, dir := filepath.Join(t.TempDir(), "backup"), filepath.Join(t.TempDir(), "data")
	must(t, os.WriteFile(file, []byte(backup), 0o600))
	_, err = runCommand("restore", file, "-data-dir", dir)
	return dir, err
}

func rigOnDisk(t testing.TB, dir string, settings ...string) *rig {
	t.Helper()
	r := prepareRig(t, append(settings, "DATA_DIR="+dir)...)
	r.wrapDisk = func(vfs.FS) vfs.FS { return vfs.Default }
	r.open()
	return r
}

func (r *rig) backup() string {
	r.t.Helper()
	return r.admin().get("/backup").want(200).text
}

func TestRestoreGivesBackEveryKey(t *testing.T) {
	r := newEmbeddedRig(t, everyRecordSettings...)
	writeEveryRecord(r)
	for _, c := range []erasureCase{erasureCases["member"], erasureCases["former parent"]} {
		c.write(r)
		r.erase(c.user)
	}
	backup, want := r.backup(), r.contents()
	for _, chore := range []metaName{metaSwept, metaReceiptsFrom, metaPurgeDue} {
		delete(want, string(metaKey(chore)))
	}
	dir, err := restoreInto(t, backup)
	must(t, err)
	// With no memory, a load must look up each user's last event in the store.
	cramped := prepareRig(t)
	cramped.cache = 0
	cramped.open()
	must(t, cramped.ledger.load(t.Context(), recordsOf(t, backup).all))
	for _, restored := range []*rig{rigOnDisk(t, dir), cramped} {
		got := restored.contents()
		for k, value := range want {
			equal(t, fmt.Sprintf("%q", k), got[k], value)
		}
		equal(t, "keys", len(got), len(want))
		restored.record("7", "a").want(201)
		restored.verified()
	}
}

func TestRestoreKeepsTheDaysThatHaveNoEventsLeft(t *testing.T) {
	r := newEmbeddedRig(t, "EVENT_RETENTION_DAYS=35")
	for range 50 {
		r.record("7", "a").want(201)
		r.record("8", "b").want(201)
		r.advance(oneDay)
		r.runRetention()
	}
	dir, err := restoreInto(t, r.backup())
	must(t, err)
	got, days := rigOnDisk(t, dir).contents(), 0
	for k := range got {
		if k[0] == tableDays {
			days++
		}
	}
	equal(t, "rows of days", days, 100)
}

func TestBackupUnderLoadHoldsAllThatWasAcknowledged(t *testing.T) {
	r := newRig(t)
	var acked atomic.Int64
	var stop atomic.Bool
	var writers sync.WaitGroup
	for writer := range 8 {
		writers.Go(func() {
			for i := 0; i < 20_000 && !stop.Load() && r.record(fmt.Sprint(writer+1), "a").status == 201; i++ {
				acked.Add(1)
			}
		})
	}
	eventually(t, "there is load", func() bool { return acked.Load() > 1000 })
	promised := acked.Load()
	backup := r.backup()
	stop.Store(true)
	writers.Wait()
	dir, err := restoreInto(t, backup)
	must(t, err)
	if events := rigOnDisk(t, dir).verified(); events < promised {
		t.Fatalf("the backup has %d events of %d", events, promised)
	}
}

func TestCutOrAlteredBackupLeavesNothing(t *testing.T) {
	r := newRig(t)
	r.record("7", "a").want(201)
	whole := r.backup()
	damaged := []string{whole + "x"}
	for i := range len(whole) {
		damaged = append(damaged, whole[:i], whole[:i]+string([]byte{whole[i] ^ 1})+whole[i+1:])
	}
	withoutEvents := recordsOf(t, whole).changed(func(r *record) bool { return r.event == nil }).backup(t)
	for _, backup := range append(damaged, withoutEvents) {
		dir, err := restoreInto(t, backup)
		if _, statErr := os.Stat(dir); err == nil || statErr == nil {
			t.Fatalf("restoring %q: error %v; DATA_DIR was left: %t", backup, err, statErr == nil)
		}
	}
}

func TestRestoreNeverOverwrites(t *testing.T) {
	backup, dir := filepath.Join(t.TempDir(), "backup"), t.TempDir()
	must(t, os.WriteFile(backup, []byte(newRig(t).backup()), 0o600))
	existing := rigOnDisk(t, dir)
	existing.record("7", "a").want(201)
	existing.shut()
	_, err := runCommand("restore", "-data-dir", dir, backup)
	contains(t, fmt.Sprint(err), "never overwrites")
	equal(t, "events", rigOnDisk(t, dir).verified(), 1)
}

func TestServerRefusesAnUnfinishedRestore(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, restoringDir), 0o700))
	_, err := runCommand("-data-dir", dir, "-listen-addr", "127.0.0.1:0", "-internal-addr", "off")
	contains(t, fmt.Sprint(err), "has not finished")
}

func TestVerifyCatchesDamageToTheStore(t *testing.T) {
	today := dayFromDate(2027, 3, 10)
	deleteFirst := func(prefix key) func(*rig, *writes) {
		return func(r *rig, w *writes) {
			must(t, r.store.scan(prefix, prefix.end(), func(k key, _ []byte) error {
				w.delete(k)
				return errEnough
			}))
		}
	}
	changeDay := func(change func(*storedDay)) func(*rig, *writes) {
		return func(r *rig, w *writes) {
			row, err := r.store.day("bob", today)
			must(t, err)
			change(&row)
			w.putDay("bob", &row)
		}
	}
	for want, damage := range map[string]func(*rig, *writes){
		"the counter has count 0, quantity 0; the events make count 2": deleteFirst(counterPrefix("acme", today)),
		"the events make count 0":                                      deleteFirst(key{tableEvents}),
		"is not the sum of its counters":                               changeDay(func(row *storedDay) { row.Quantities.add("tokens", 1) }),
		"does not follow":                                              changeDay(func(row *storedDay) { row.newest-- }),
		"open holds and unspent grants lacks":                          deleteFirst(openHoldPrefix("acme")),
		"what quotas name lacks":                                       deleteFirst(key{tableReferences}),
		"grants by user lacks":                                         deleteFirst(key{tableGrantOwners}),
		"API keys by id lacks":                                         deleteFirst(key{tableKeyIDs}),
		"members' pools lacks":                                         deleteFirst(key{tableMemberships}),
		"API keys by user has 1 entries with no record":                deleteFirst(key{tableKeyHashes}),
	} {
		dir := t.TempDir()
		r := rigOnDisk(t, dir)
		writePoolAndGrants(r)
		r.hold("bob", 1).want(201)
		r.newKey("bob")
		r.shut()
		output, err := runCommand("verify", "-data-dir", dir)
		must(t, err)
		equal(t, "output", output, "ok: 4 events agree with 6 counters\n")

		r.open()
		must(t, r.store.write(func(w *writes) { damage(r, w) }))
		r.shut()
		output, err = runCommand("verify", "-data-dir", dir)
		contains(t, output+fmt.Sprint(err), want, "disagree")
	}
}

func TestVerifyReadsFormat1AndLeavesItAsItIs(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/format-1")))
	before := imageOf(t, vfs.Default, dir)
	output, err := runCommand("verify", "-data-dir", dir)
	must(t, err)
	equal(t, "output", output, "ok: 1004 events agree with 1004 counters\n")
	equal(t, "the files are the same", maps.Equal(imageOf(t, vfs.Default, dir), before), true)
}
