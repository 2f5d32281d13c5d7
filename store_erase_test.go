package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/block"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// filesWith names the files that hold the id, also once a table is unpacked.
func (c erasureCase) filesWith(t *testing.T, dir string) string {
	t.Helper()
	var found []string
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if content, _ := os.ReadFile(path); c.isIn(string(content)) || len(content) > 0 && strings.HasSuffix(path, ".sst") && c.isIn(unpackTable(t, content)) {
			found = append(found, entry.Name())
		}
		return err
	}))
	return strings.Join(found, " ")
}

// unpackTable returns every block, and every key in full, whether it is live, overwritten or deleted.
func unpackTable(t *testing.T, content []byte) string {
	t.Helper()
	options := new(store).pebbleOptions()
	options.EnsureDefaults()
	table, err := sstable.NewMemReader(content, sstable.ReaderOptions{KeySchemas: options.KeySchemas})
	if err != nil {
		return "" // A compaction is still writing it, from tables that are checked.
	}
	defer table.Close()
	layout, err := table.Layout()
	must(t, err)
	blocks := append([]block.Handle{layout.TopIndex, layout.RangeDel, layout.RangeKey, layout.Properties}, layout.Index...)
	for _, data := range layout.Data {
		blocks = append(blocks, data.Handle)
	}
	var text strings.Builder
	for _, handle := range blocks {
		if handle.Length > 0 {
			unpacked, err := table.ReadValueBlockExternal(t.Context(), handle)
			must(t, err)
			text.Write(unpacked.BlockData())
			unpacked.Release()
		}
	}
	it, err := table.NewIter(sstable.NoTransforms, nil, nil, sstable.AssertNoBlobHandles)
	must(t, err)
	for pair := it.First(); pair != nil; pair = it.Next() {
		text.Write(pair.K.UserKey)
	}
	must(t, it.Close())
	return text.String()
}

func TestPurgeLeavesTheErasedIDInNoFile(t *testing.T) {
	for name, c := range erasureCases {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			r := rigOnDisk(t, dir, everyRecordSettings...)
			c.write(r)
			// The id gets into the last level, into logs that are reused, and into a table's bounds.
			must(t, r.store.compactAll(t.Context()))
			for i := range 8 {
				r.record(c.user, "a", keyed(fmt.Sprint(i))).want(201)
				must(t, r.store.db.Flush())
			}
			r.hold(c.user, 1).want(201)
			contains(t, c.filesWith(t, dir), ".sst", ".log", "MANIFEST")

			exports := r.everyExport(c.user)
			heir := r.erase(c.user)
			r.runRetention()
			equal(t, "files with the id", c.filesWith(t, dir), "")
			r.restart()
			equal(t, "files with the id after a restart", c.filesWith(t, dir), "")
			equal(t, "exports", r.everyExport(heir), exports)
			r.verified()
		})
	}
}

// A view keeps what it can see through any compaction, which leaves that in the last level.
func TestPurgeReachesTheLastLevelAndOutwaitsAView(t *testing.T) {
	dir, c := t.TempDir(), erasureCases["plain"]
	r := rigOnDisk(t, dir)
	fillEndpoints(r, "other", "e", maxDayEndpoints) // pebble itself rewrites a table that is mostly deletions.
	r.record(c.user, "a").want(201)
	view := r.store.db.NewSnapshot()
	r.erase(c.user)
	must(t, r.store.compactAll(t.Context()))
	time.AfterFunc(200*time.Millisecond, func() { _ = view.Close() })
	r.runRetention()
	equal(t, "files with the id", c.filesWith(t, dir), "")
	_, due, err := r.store.get(metaKey(metaPurgeDue))
	must(t, err)
	equal(t, "another purge is due", due, false)
}

func TestErasureIsFinishedAfterPowerLossAtAnyStep(t *testing.T) {
	for _, c := range []erasureCase{erasureCases["member"], erasureCases["former parent"]} {
		r := prepareRig(t, everyRecordSettings...)
		var recording atomic.Bool
		var crashes []*vfs.MemFS
		r.wrapDisk = func(disk vfs.FS) vfs.FS {
			return errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
				if recording.Load() && strings.HasSuffix(op.Path, ".log") && op.Kind == errorfs.OpFileSyncData {
					crashes = append(crashes, r.disk.CrashClone(vfs.CrashCloneCfg{}))
				}
				return nil
			}))
		}
		r.open()
		c.write(r)
		r.batch(slices.Repeat([]string{usageBody(c.user, "many")}, 900)...).want(200)
		exports := r.everyExport(c.user)
		r.store.memory.memTable = 8 << 10 // It makes the commits small.
		recording.Store(true)
		heir := r.erase(c.user)
		recording.Store(false)
		equal(t, "there were many commits", len(crashes) > 15, true)

		for i, disk := range crashes[1:] {
			next := prepareRig(t, everyRecordSettings...)
			next.disk = disk
			next.open()
			switch i % 3 {
			case 0:
				next.runRetention()
			case 1:
				next.machine().post("/usage/check", `{"user_id":%s}`, toJSON(c.user)).want(200, `"used":0`)
			}
			equal(t, "the id shows", c.isIn(next.everyAnswer()), false) // The backup finishes it in any case.
			equal(t, "exports", next.everyExport(heir), exports)
			next.verified()
			next.shut()
		}
	}
}

func TestOnlyItsOwnUserWaitsForAnErasure(t *testing.T) {
	r, c := newEmbeddedRig(t), erasureCases["member"]
	secret, _ := c.write(r)
	end, err := r.ledger.erasures.turn.takeTurn(t.Context())
	must(t, err)
	erased := inBackground(func() reply { return r.admin().delete("/users/" + c.user) })
	eventually(t, "the erasure has begun", func() bool { return r.ledger.erasures.isClosed(userID(c.user)) })
	own := inBackground(func() reply { return r.consume(c.user, "a") })
	r.gate(gatePath, secret, "/orders").want(503)
	r.consume("bob", "a").want(200)
	r.admin().put("/plans/other", `{}`).want(200)
	r.status("acme").want(200)
	end()
	(<-erased).want(200)
	(<-own).want(200, `"used":1`)
	r.verified()
}
