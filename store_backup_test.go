package main

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// runCommand runs the program in this process, with no environment.
func runCommand(args ...string) (output string, err error) {
	var printed bytes.Buffer
	err = run(context.Background(), args, lookupIn(nil), &printed, &printed)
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

func TestRestoreGivesBackEveryRecord(t *testing.T) {
	r := newRig(t, everyRecordSettings...)
	writeEveryRecord(r)
	dir, err := restoreInto(t, r.backup())
	must(t, err)
	restored := rigOnDisk(t, dir)
	equal(t, "the records are the same", maps.Equal(restored.contents(), r.contents()), true)
	restored.record("7", "a").want(201)
	restored.verified()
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
	must(t, r.store.write(func(c *writes) { c.putMetaNumber(metaFormat, formatVersion+1) }))
	for _, backup := range append(damaged, r.backup()) {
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

func TestVerifyCatchesDamage(t *testing.T) {
	today := dayFromDate(2027, 3, 10)
	for want, damage := range map[string]func(c *writes, first position, row counter){
		`user 7, endpoint "a": the counter has count 2 and quantity 3; the events make 2 and 2`: func(c *writes, _ position, row counter) {
			row.Quantity++
			c.putCounter("7", &row)
		},
		"the counter has count 0": func(c *writes, _ position, _ counter) { c.delete(counterKey("7", counterName{today, ownBook, "a"})) },
		"1 counters have no events": func(c *writes, _ position, row counter) {
			row.day--
			c.putCounter("8", &row)
		},
		"does not follow": func(c *writes, first position, _ counter) { c.delete(eventKey(today, first)) },
	} {
		dir := t.TempDir()
		r := rigOnDisk(t, dir)
		var first, last position
		row := counter{counterName{today, ownBook, "a"}, tally{total: total{2, 2}}}
		for range 2 {
			id, err := parseULID("", r.record("7", "a").field("event_id"))
			must(t, err)
			first = last
			_, last = locateEvent(id)
		}
		r.shut()
		output, err := runCommand("verify", "-data-dir", dir)
		must(t, err)
		equal(t, "output", output, "ok: 2 events agree with 1 counters\n")

		r.open()
		must(t, r.store.write(func(c *writes) { damage(c, first, row) }))
		backup := r.backup()
		r.shut()
		output, err = runCommand("verify", "-data-dir", dir)
		contains(t, output+fmt.Sprint(err), want, "disagree")
		_, err = restoreInto(t, backup)
		equal(t, "the restore was refused", strings.Contains(fmt.Sprint(err), "disagree"), true)
	}
}
