package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
)

var errDamagedStore = errors.New("the store is damaged; restore a backup into an empty DATA_DIR")

// asDamage blames the store for a failed read, unless the cause is outside
// it, such as a permission. It keeps to one line, which pebble's errors do not.
func asDamage(err error) error {
	errno, fromSystem := errors.AsType[syscall.Errno](err)
	notDamage := []error{errDamagedStore, errStoreInUse, errNewerFormat, context.Canceled}
	if err == nil || fromSystem && errno != syscall.ENOENT ||
		slices.ContainsFunc(notDamage, func(other error) bool { return errors.Is(err, other) }) {
		return err
	}
	cause, _, _ := strings.Cut(err.Error(), "\n")
	return fmt.Errorf("%w (%s)", errDamagedStore, cause)
}

// inspect checks that a store is whole and returns its mark, or makes the
// directory of a new one. It opens the store read-only, since a writable open
// deletes the files that pebble has lost track of.
func (o storeOptions) inspect() (mark, error) {
	m, marked, err := o.readMark()
	if err != nil {
		return m, asDamage(err)
	}
	if m.last == 0 && (marked || !o.showsStore()) {
		// The mark comes first, so that a first start that is cut short is not taken for a lost store.
		if !marked {
			err = o.writeMark(m)
		}
		if err = firstError(err, o.fs.MkdirAll(o.dir, 0o700)); err != nil {
			return m, err
		}
		if found, err := pebble.Peek(o.dir, o.fs); err != nil || !found.Exists {
			return m, err
		}
	}
	o.readOnly = true
	s, err := openStore(o)
	if err != nil {
		return m, err
	}
	if m.suspect {
		m.suspect, err = false, s.checkTables(context.Background()) // it passes if the disk only misread
	}
	return m, firstError(err, s.close())
}

// showsStore looks for traces of a store that has no mark.
func (o storeOptions) showsStore() bool {
	_, err := o.fs.Stat(o.dir)
	return !errors.Is(err, fs.ErrNotExist) || o.hasGeneratedKey()
}

// meterd generates keys only once it has a store, but an operator may bring others beforehand.
var generatedKey = regexp.MustCompile(`^[A-Z2-7]{26}\n`)

func (o storeOptions) hasGeneratedKey() bool {
	return slices.ContainsFunc([]string{adminKeyFile, machineKeyFile}, func(name string) bool {
		text, _ := o.readBeside(name) // a key that cannot be read shows nothing
		return generatedKey.Match(text)
	})
}

// openChecked opens the store read-only, and requires all that its mark
// promises. It reads the logs, and of the tables only a few blocks.
func (s *store) openChecked() error {
	m, _, err := s.readMark()
	if err != nil {
		return err
	}
	if found, err := pebble.Peek(s.dir, s.fs); err != nil || !found.Exists {
		return firstError(err, fmt.Errorf("%s is empty or has lost its marker.manifest file", s.dir))
	}
	if err := s.openPebble(); err != nil {
		return err
	}
	last, err := lastLink(s.db, false)
	flushed, flushedErr := lastLink(s.db, true)
	switch err = firstError(s.checkFormat(), err, flushedErr); {
	case err != nil:
		return err
	case last.number < m.last:
		return fmt.Errorf("it ends at write %d, and had reached %d", last.number, m.last)
	case m.last > 0 && last.storeID != m.storeID:
		return fmt.Errorf("it is not the store that %s describes", s.beside(markFile))
	case flushed.number < m.flushed:
		return errors.New("its MANIFEST has lost tables")
	case m.last == 0:
		return s.checkBeginning()
	}
	return nil
}

// checkBeginning is for a store with no mark. Its format is its first record,
// so no other can be there without it.
func (s *store) checkBeginning() error {
	if version, err := s.metaNumber(metaFormat); err != nil || version != 0 {
		return err
	}
	lost := errors.New("its first writes are missing")
	if err := s.scan(key{0}, key{tableLinks}, func(key, []byte) error { return lost }); err != nil {
		return err
	}
	// Only a first start that was cut short leaves no record, and such a start leaves no key.
	if s.hasGeneratedKey() {
		return lost
	}
	return nil
}

// checkTables reads every block of every table against its checksum.
func (s *store) checkTables(ctx context.Context) error {
	levels, err := s.db.SSTables()
	if err != nil {
		return err
	}
	options := s.pebbleOptions()
	options.EnsureDefaults()
	for _, table := range slices.Concat(levels...) {
		path := s.fs.PathJoin(s.dir, table.BackingSSTNum.String()+".sst")
		if err := firstError(ctx.Err(), s.checkTable(ctx, path, options.MakeReaderOptions())); err != nil {
			return asDamage(fmt.Errorf("%s: %w", path, err))
		}
	}
	return nil
}

func (s *store) checkTable(ctx context.Context, path string, options sstable.ReaderOptions) error {
	file, err := storeFS{FS: s.fs}.Open(path)
	if err != nil {
		return err
	}
	readable, err := sstable.NewSimpleReadable(file)
	if err != nil {
		return firstError(err, file.Close())
	}
	table, err := sstable.NewReader(ctx, readable, options)
	if err != nil {
		return firstError(err, readable.Close())
	}
	return firstError(table.ValidateBlockChecksums(), table.Close())
}

// metDamage stops a store in which a read or a compaction met a damaged table,
// before that read returns. The mark keeps a restart from serving again.
func (s *store) metDamage(cause error) {
	if s.readOnly {
		return // the read's own error says it
	}
	// If the disk refuses the mark, the next run stops when it meets the same table.
	_ = s.changeMark(func(m *mark) { m.suspect = true })
	s.fail(asDamage(cause))
}

// hideDamage tells a caller whose read met a damaged table that the store has stopped. The server's last line names the damage.
func hideDamage(err error) error {
	if err != nil && pebble.IsCorruptionError(err) {
		return errLedgerStopped
	}
	return err
}

// storeFS is the disk as pebble sees it.
type storeFS struct {
	vfs.FS
	freshLogs *atomic.Bool
}

// ReuseForWrite leaves what an old log held after the end of the new one, so a purge turns it off.
func (o storeFS) ReuseForWrite(old, path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if !o.freshLogs.Load() {
		return o.FS.ReuseForWrite(old, path, category)
	}
	if err := o.Remove(old); err != nil {
		return nil, err
	}
	return o.Create(path, category)
}

// Create keeps the switch to a new MANIFEST in order, even on a file system that
// reorders unsynced directory entries. pebble creates the MANIFEST, creates its
// marker and removes the old marker, with only one directory sync at the end.
func (o storeFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := o.FS.Create(path, category)
	if name := o.PathBase(path); err == nil && (strings.HasPrefix(name, "MANIFEST-") || strings.HasPrefix(name, "marker.")) {
		if err = syncParent(o.FS, path); err != nil {
			return nil, firstError(err, file.Close())
		}
	}
	return file, err
}

func (o storeFS) Open(path string, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := o.FS.Open(path, options...)
	if err == nil && strings.HasSuffix(path, ".sst") {
		file = tableFile{file}
	}
	return file, err
}

func (o storeFS) Unwrap() vfs.FS { return o.FS }

// A tableFile reports a bad sector, or an end that came too soon, as damage. pebble would only fail the one read.
type tableFile struct{ vfs.File }

func (f tableFile) ReadAt(into []byte, offset int64) (int, error) {
	n, err := f.File.ReadAt(into, offset)
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.EIO) {
		err = fmt.Errorf("%w: %s at byte %d", pebble.ErrCorruption, err.Error(), offset)
	}
	return n, err
}

func syncParent(disk vfs.FS, path string) error {
	dir, err := disk.OpenDir(disk.PathDir(path))
	if err != nil {
		return err
	}
	return firstError(dir.Sync(), dir.Close())
}
