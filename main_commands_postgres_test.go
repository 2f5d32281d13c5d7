//go:build postgres

package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func restoreIntoDatabase(t *testing.T, setting, backup string) error {
	t.Helper()
	file := filepath.Join(t.TempDir(), "backup")
	must(t, os.WriteFile(file, []byte(backup), 0o600))
	return run(t.Context(), []string{"restore", file}, lookupIn(parseSettings([]string{setting})), io.Discard, io.Discard, func(*config) {})
}

func TestEverySampleRestoresIntoPostgreSQLAndBack(t *testing.T) {
	for _, part := range sampleParts {
		for version := part.since; version <= formatVersion; version++ {
			backup, err := os.ReadFile(filepath.Join(part.in(version), "backup"))
			must(t, err)
			database := "DATABASE_URL=" + newDatabase(t)
			must(t, restoreIntoDatabase(t, database, string(backup)))
			contains(t, fmt.Sprint(restoreIntoDatabase(t, database, string(backup))), "already holds a ledger")
			r := newEmbeddedRig(t, append([]string{database}, everyRecordSettings[1:]...)...)

			direct, err := restoreInto(t, string(backup))
			must(t, err)
			moved, err := restoreInto(t, r.backup())
			must(t, err)
			got, want := rigOnDisk(t, moved).contents(), rigOnDisk(t, direct).contents()
			for k := range want {
				equal(t, fmt.Sprintf("%s, %q", part.in(version), k), got[k], want[k])
			}
			equal(t, "keys", len(got), len(want))
			part.read(r, part.ids(t, version))
		}
	}
}

func TestRefusedBackupLeavesPostgreSQLForAnotherRestore(t *testing.T) {
	r, database := newEmbeddedRig(t), "DATABASE_URL="+newDatabase(t)
	writePoolAndGrants(r)
	withoutGrants := recordsOf(t, r.backup()).changed(func(r *record) bool { return r.grant == nil }).backup(t)
	contains(t, fmt.Sprint(restoreIntoDatabase(t, database, withoutGrants)), "disagree")
	must(t, restoreIntoDatabase(t, database, r.backup()))
	equal(t, "exports", newEmbeddedRig(t, database).everyExport(""), r.everyExport(""))
}
