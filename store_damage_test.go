package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

var damageRuns = flag.Int("damage-runs", 3, "at how many seeded places TestEveryFileDamagedInTurn harms each file")

// An image is the files of a DATA_DIR, by their paths.
type image map[string]string

func imageOf(t *testing.T, disk vfs.FS, dataDir string) image {
	t.Helper()
	if live, ok := disk.(*vfs.MemFS); ok { // a failed store may still be deleting old files
		disk = live.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(0, 0))})
	}
	files := image{}
	for _, dir := range []string{"", storeDir} {
		names, _ := disk.List(filepath.Join(dataDir, dir)) // a test may have removed it
		for _, name := range names {
			if name == storeDir || name == "LOCK" || name == markFile+".partial" {
				continue
			}
			file, err := disk.Open(filepath.Join(dataDir, dir, name))
			must(t, err)
			content, err := io.ReadAll(file)
			must(t, firstError(err, file.Close()))
			files[filepath.Join("/data", dir, name)] = string(content)
		}
	}
	return files
}

func (files image) rig(t *testing.T) *rig {
	t.Helper()
	r := prepareRig(t)
	must(t, r.disk.MkdirAll("/data", 0o700))
	for path, content := range files {
		must(t, r.disk.MkdirAll(filepath.Dir(path), 0o700))
		file, err := r.disk.Create(path, vfs.WriteCategoryUnspecified)
		must(t, err)
		_, err = file.Write([]byte(content))
		must(t, firstError(err, file.Close()))
	}
	return r
}

func (files image) with(path, content string) image {
	changed := maps.Clone(files)
	changed[path] = content
	return changed
}

func (files image) without(prefix string) image {
	changed := maps.Clone(files)
	maps.DeleteFunc(changed, func(path, _ string) bool { return strings.HasPrefix(path, prefix) })
	return changed
}

func flipped(content string, at int, bits byte) string {
	return content[:at] + string([]byte{content[at] ^ bits}) + content[at+1:]
}

func wantRefusal(t *testing.T, what string, err error) {
	t.Helper()
	if !errors.Is(err, errDamagedStore) || strings.Contains(err.Error(), "\n") {
		t.Fatalf("%s: got %v, want one line that says to restore", what, err)
	}
}

// checkOffline is the part of verify that looks for damage.
func (r *rig) checkOffline() error {
	s, err := openStore(storeOptions{fs: r.disk, dir: "/data/store", readOnly: true, log: slog.New(slog.NewTextHandler(&r.logged, nil))})
	if err != nil {
		return err
	}
	return firstError(s.checkTables(context.Background()), s.close())
}

// refusedAtStart requires that both verify and a start refuse the files, and leave them alone.
func (files image) refusedAtStart(t *testing.T, what string) {
	t.Helper()
	r := files.rig(t)
	wantRefusal(t, what+", verify", r.checkOffline())
	wantRefusal(t, what, r.tryOpen())
	equal(t, what+", files are as they were", maps.Equal(imageOf(t, r.disk, "/data"), files), true)
	equal(t, what+", log", r.logged.String(), "")
}

// endProcess returns a call that freezes the disk, since pebble retries a damaged table until the process ends.
func (r *rig) endProcess() func() {
	var ended atomic.Bool
	r.wrapDisk = func(disk vfs.FS) vfs.FS {
		return errorfs.Wrap(disk, errorfs.InjectorFunc(func(errorfs.Op) error {
			if ended.Load() {
				select {}
			}
			return nil
		}))
	}
	return func() {
		r.shut()
		ended.Store(true)
	}
}

// wholeOrRefused reports whether the files were refused.
func (files image) wholeOrRefused(t *testing.T, what string, want map[string]string) bool {
	t.Helper()
	r := files.rig(t)
	defer r.endProcess()()
	verdict := r.checkOffline()
	if verdict == nil {
		r.open()
		equal(t, what+", every record is there", maps.Equal(r.contents(), want), true)
		return false
	}
	wantRefusal(t, what+", verify", verdict)
	if err := r.tryOpen(); err != nil {
		wantRefusal(t, what, err)
		if !strings.Contains(what, ".sst flipped") { // which a start may meet only once it has begun to write
			equal(t, what+", files are as they were", maps.Equal(imageOf(t, r.disk, "/data"), files), true)
		}
		return true
	}
	// A start does not read every table, so the damage shows when its block is read.
	contains(t, what, ".sst flipped")
	got := map[string]string{}
	err := r.store.scan(key{0}, key{0xff}, func(k key, value []byte) error {
		got[string(k)] = string(value)
		return nil
	})
	if err == nil {
		equal(t, what+", every record is there", maps.Equal(got, want), true)
		return true
	}
	wantRefusal(t, what+", once read", r.store.stop())
	imageOf(t, r.disk, "/data").refusedAtStart(t, what+", restarted")
	return true
}

func (r *rig) recordSome(events int) {
	r.t.Helper()
	for range events {
		r.record(fmt.Sprint(1+r.store.chain.onDisk.Load()%5), "a", keyed(fmt.Sprint(r.store.chain.onDisk.Load()))).want(201)
	}
}

// crashed returns what a power loss leaves, once the mark has caught up.
func (r *rig) crashed(t *testing.T) image {
	t.Helper()
	eventually(t, "the mark has caught up", func() bool {
		r.store.markMu.Lock()
		defer r.store.markMu.Unlock()
		return r.store.mark.last == r.store.chain.onDisk.Load()
	})
	return imageOf(t, r.disk.CrashClone(vfs.CrashCloneCfg{}), "/data")
}

func (r *rig) stopped(t *testing.T) image {
	t.Helper()
	r.shut()
	return imageOf(t, r.disk, "/data")
}

func releasedSample(t *testing.T) image {
	t.Helper()
	return imageOf(t, vfs.Default, "testdata/format-1").without("/data/backup").without("/data/ids.json")
}

// rigWithThreeLogs holds flushes back, so that each log has writes that are nowhere else.
func rigWithThreeLogs(t *testing.T) *rig {
	t.Helper()
	r := prepareRig(t)
	var flushes sync.RWMutex
	r.wrapDisk = func(disk vfs.FS) vfs.FS {
		return errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpCreate && strings.HasSuffix(op.Path, ".sst") {
				flushes.RLock()
				defer flushes.RUnlock()
			}
			return nil
		}))
	}
	r.open()
	flushes.Lock()
	t.Cleanup(flushes.Unlock)
	for range 2 {
		r.recordSome(30)
		_, err := r.store.db.AsyncFlush()
		must(t, err)
	}
	r.recordSome(30)
	return r
}

func TestEveryFileDamagedInTurn(t *testing.T) {
	for name, build := range map[string]func(t *testing.T) (*rig, func(*testing.T) image){
		"new": func(t *testing.T) (*rig, func(*testing.T) image) {
			r := newEmbeddedRig(t)
			r.recordSome(300)
			return r, r.stopped
		},
		"compacted and restarted": func(t *testing.T) (*rig, func(*testing.T) image) {
			r := prepareRig(t)
			r.memTable = 64 << 10
			r.open()
			r.recordSome(600)
			must(t, r.store.db.Compact(t.Context(), key{0}, afterLinks, false))
			r.restart()
			r.recordSome(150)
			return r, r.stopped
		},
		"just upgraded": func(t *testing.T) (*rig, func(*testing.T) image) {
			r := releasedSample(t).rig(t)
			r.open()
			return r, r.stopped
		},
		"crashed after a flush": func(t *testing.T) (*rig, func(*testing.T) image) {
			r := newEmbeddedRig(t)
			for range 2 {
				r.recordSome(50)
				must(t, r.store.db.Flush())
			}
			r.recordSome(50)
			return r, r.crashed
		},
		"crashed with several logs": func(t *testing.T) (*rig, func(*testing.T) image) {
			r := rigWithThreeLogs(t)
			return r, r.crashed
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, end := build(t)
			want := r.contents()
			files := end(t)
			equal(t, "the whole store is refused", files.wholeOrRefused(t, "whole", want), false)
			random := rand.New(rand.NewPCG(1, 2))
			for _, path := range slices.Sorted(maps.Keys(files)) {
				files.without(path).wholeOrRefused(t, path+" removed", want)
				content := files[path]
				if content == "" {
					continue
				}
				places := []int{0, len(content) - 1, max(0, len(content)-1-random.IntN(60))}
				for range *damageRuns {
					places = append(places, random.IntN(len(content)))
				}
				for _, at := range places {
					files.with(path, content[:at]).wholeOrRefused(t, fmt.Sprint(path, " cut at ", at), want)
					files.with(path, flipped(content, at, 1<<random.IntN(8))).wholeOrRefused(t, fmt.Sprint(path, " flipped at ", at), want)
				}
			}
			files.without("/data/store/").refusedAtStart(t, "store/ removed")
		})
	}
}

func TestMissingMiddleLogShowsWithNoMark(t *testing.T) {
	files := imageOf(t, rigWithThreeLogs(t).disk, "/data").without("/data/" + markFile)
	logs := slices.DeleteFunc(slices.Sorted(maps.Keys(files)), func(path string) bool { return !strings.HasSuffix(path, ".log") })
	files.without(logs[len(logs)-2]).refusedAtStart(t, "no middle log")
}

func TestUnreadableTableIsDamage(t *testing.T) {
	used := newEmbeddedRig(t)
	used.recordSome(200)
	must(t, used.store.db.Compact(t.Context(), key{0}, afterLinks, false))
	files := used.stopped(t)
	for _, cause := range []error{io.EOF, syscall.EIO} {
		r := files.rig(t)
		var broken atomic.Bool
		r.wrapDisk = func(disk vfs.FS) vfs.FS {
			return errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
				if broken.Load() && op.Kind == errorfs.OpFileReadAt {
					return cause
				}
				return nil
			}))
		}
		r.open()
		broken.Store(true)
		r.admin().get("/usage/1/events").want(503)
		broken.Store(false)
		wantRefusal(t, cause.Error(), r.store.stop())
	}
}

func TestAnotherCopyOfTheStoreIsRefused(t *testing.T) {
	const markPath = "/data/" + markFile
	r, other := newEmbeddedRig(t), newEmbeddedRig(t)
	older := r.stopped(t)
	r.open()
	r.recordSome(1)
	other.recordSome(20)
	newest := r.stopped(t)
	for what, files := range map[string]image{"an older copy": older, "another store": other.stopped(t), "a store with no links": releasedSample(t)} {
		files.with(markPath, newest[markPath]).refusedAtStart(t, what)
	}
	r = newest.with(markPath, older[markPath]).rig(t)
	r.open()
	equal(t, "events under an older mark", r.verified(), 1)
}

func TestStoreWithNoMarkIsRefusedByItsTraces(t *testing.T) {
	const generated = "ABCDEFGHIJKLMNOPQRSTUVWXYZ\n"
	sample := releasedSample(t)
	sample.without("/data/store/marker.manifest").refusedAtStart(t, "no manifest marker")
	sample.without("/data/store/marker.format").refusedAtStart(t, "no format marker")
	sample.without("/data/store/000011.sst").refusedAtStart(t, "no table")
	sample.without("/data/store/000004.log").with("/data/store/MANIFEST-000001", sample["/data/store/MANIFEST-000001"][:60]).refusedAtStart(t, "no beginning")
	image{"/data/" + adminKeyFile: generated}.refusedAtStart(t, "only a generated key")

	r := prepareRig(t)
	must(t, r.disk.MkdirAll("/data/store", 0o700))
	wantRefusal(t, "an emptied store/", r.tryOpen())
	image{"/data/" + adminKeyFile: testAdminKey + "\n"}.rig(t).open()
}

func TestStartSurvivesPowerLossAtEveryStep(t *testing.T) {
	used := newEmbeddedRig(t)
	used.recordSome(3)
	for events, files := range map[int64]image{0: {}, 3: used.stopped(t), 1004: releasedSample(t)} {
		r := files.rig(t)
		random := rand.New(rand.NewPCG(3, 4))
		r.disk = r.disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: random})
		var mu sync.Mutex
		var left []*vfs.MemFS
		r.wrapDisk = func(disk vfs.FS) vfs.FS {
			return errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
				mu.Lock()
				defer mu.Unlock()
				if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
					left = append(left, r.disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * random.IntN(3), RNG: random}))
				}
				// Which directory entries survive is chance, so the step that depends on it gets more tries.
				for i := 0; i < 12 && op.Kind == errorfs.OpRemove && strings.Contains(op.Path, "marker.manifest"); i++ {
					left = append(left, r.disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: random}))
				}
				return nil
			}))
		}
		r.open()
		r.shut()
		for _, disk := range left {
			next := prepareRig(t)
			next.disk = disk
			next.open()
			equal(t, "events", next.verified(), events)
			next.shut()
		}
	}
}

func TestDamageMetWhileServingEndsTheServerForGood(t *testing.T) {
	r := newEmbeddedRig(t)
	r.recordSome(200)
	must(t, r.store.db.Compact(t.Context(), key{0}, afterLinks, false))
	levels, err := r.store.db.SSTables()
	must(t, err)
	var path string
	var inside key // overlaps the table, so that a compaction cannot just move it
	for _, table := range slices.Concat(levels...) {
		if table.Smallest.UserKey[0] == tableEvents {
			path = "/data/store/" + table.BackingSSTNum.String() + ".sst"
			inside = key(bytes.Clone(table.Smallest.UserKey)).text("x")
		}
	}
	files := r.stopped(t)
	for what, meet := range map[string]func(r *rig){
		"a read": func(r *rig) { r.admin().get("/usage/1/events").want(503, `"code":"store_unavailable"`) },
		"a compaction": func(r *rig) {
			must(t, r.store.write(func(c *writes) { c.delete(inside) }))
			_ = r.store.db.Compact(t.Context(), key{0}, afterLinks, false)
		},
	} {
		r := files.with(path, flipped(files[path], 100, 1)).rig(t)
		end := r.endProcess()
		r.open()
		meet(r)
		r.admin().post("/quotas", quotaBody).want(503)
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		err = r.serve(context.Background(), listener, nil)
		wantRefusal(t, what, err)
		contains(t, err.Error(), path)
		equal(t, "it promises recovery", strings.Contains(err.Error(), "restart"), false)
		r.app = nil // serve has closed it
		end()
		after := imageOf(t, r.disk, "/data")
		after.refusedAtStart(t, what+", restarted")

		r = after.with(path, files[path]).rig(t)
		r.open()
		equal(t, "events once the table is put back", r.verified(), 200)
		equal(t, "the next start reads every table", strings.Contains(r.stopped(t)["/data/"+markFile], "suspect true"), false)
	}
}

func TestUnwritableMarkStopsNoCall(t *testing.T) {
	r := prepareRig(t)
	var full atomic.Bool
	r.wrapDisk = func(disk vfs.FS) vfs.FS {
		return errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if full.Load() && strings.Contains(op.Path, markFile) {
				return errorfs.ErrInjected
			}
			return nil
		}))
	}
	r.open()
	full.Store(true)
	r.recordSome(3)
	contains(t, r.finalLog(), "mark of progress cannot be written")
	full.Store(false)
	r.open()
	equal(t, "events", r.verified(), 3)
}

func TestVerifyReadsEveryTableOfARestoredStore(t *testing.T) {
	r := newEmbeddedRig(t, everyRecordSettings...)
	writeEveryRecord(r)
	dir, err := restoreInto(t, r.backup())
	must(t, err)
	paths, err := filepath.Glob(filepath.Join(dir, storeDir, "*.sst"))
	must(t, err)
	equal(t, "there are tables", len(paths) > 0, true)
	for _, path := range append(paths, filepath.Join(dir, markFile)) {
		whole, err := os.ReadFile(path)
		must(t, err)
		damaged := bytes.Clone(whole)
		damaged[20] ^= 1
		must(t, os.WriteFile(path, damaged, 0o600))
		_, err = runCommand("verify", "-data-dir", dir)
		wantRefusal(t, path, err)
		must(t, os.WriteFile(path, whole, 0o600))
	}
	_, err = runCommand("verify", "-data-dir", dir)
	must(t, err)
	must(t, os.RemoveAll(filepath.Join(dir, storeDir)))
	_, err = runCommand("verify", "-data-dir", dir)
	wantRefusal(t, "store/ removed", err)
}
