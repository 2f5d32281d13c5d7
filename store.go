package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// formatVersion names the layout in keys.go and codec.go.
const formatVersion = 1

// Raising pebble's format is irreversible, so it is pinned. This one tells a
// corrupt log from one that a crash cut short.
const pebbleFormat = pebble.FormatTableFormatV6

const (
	memTableBytes   = 8 << 20
	blockCacheBytes = 40 << 20 // memtables are charged to it
)

var errStoreInUse = errors.New("in use by another meterd")

type storeOptions struct {
	fs           vfs.FS
	dir          string
	readOnly     bool
	minFreeBytes uint64
	memTable     uint64 // bytes; 0 is memTableBytes
	log          *slog.Logger
}

// A store is the ledger on disk. Reads go through a reader or a view, and
// every write goes through its committer.
type store struct {
	storeOptions
	*committer
	reader
	db *pebble.DB

	diskLow       atomic.Bool
	diskCheckedAt atomic.Int64
}

func openStore(options storeOptions) (*store, error) {
	s := &store{storeOptions: options, committer: newCommitter()}
	var err error
	s.db, err = pebble.Open(options.dir, s.pebbleOptions())
	if errors.Is(err, syscall.EAGAIN) {
		return nil, errStoreInUse
	} else if err != nil {
		return nil, err
	}
	s.reader = reader{s.db}
	last, err := s.metaNumber(metaPosition)
	s.start(s.db, position(last))
	if err == nil {
		err = s.checkFormat()
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *store) pebbleOptions() *pebble.Options {
	options := &pebble.Options{
		FS:                    s.fs,
		ReadOnly:              s.readOnly,
		FormatMajorVersion:    pebbleFormat,
		Logger:                pebbleLogger{s},
		CacheSize:             blockCacheBytes,
		MemTableSize:          cmp.Or(s.memTable, memTableBytes),
		L0CompactionThreshold: 4,
		L0StopWritesThreshold: 24,

		MemTableStopWritesThreshold: 3,
	}
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	options.Levels[0].Compression = func() *sstable.CompressionProfile { return sstable.SnappyCompression }
	return options
}

func (s *store) checkFormat() error {
	version, err := s.metaNumber(metaFormat)
	switch {
	case err != nil:
		return err
	case version > formatVersion:
		return fmt.Errorf("the store has format version %d, and this meterd reads up to %d; upgrade meterd", version, formatVersion)
	case version == 0 && !s.readOnly:
		return s.write(func(c *changes) { c.putMetaNumber(metaFormat, formatVersion) })
	}
	return nil
}

// write commits changes that need no user's lock, and waits for the disk.
func (s *store) write(fill func(*changes)) error {
	var c changes
	fill(&c)
	return s.await(s.submit(&c))
}

// close waits for queued writes. A failed store is left as it is: pebble may
// hold its own locks for good, and the next open recovers from the log.
func (s *store) close() error {
	if err := s.stop(); err != nil {
		return err
	}
	return s.db.Close()
}

// A view is the store at one instant, holding only what is on disk.
type view struct {
	reader
	snapshot *pebble.Snapshot
}

// read calls use with a view.
func (s *store) read(use func(view) error) error {
	snapshot := s.db.NewSnapshot()
	// pebble shows a write before it is synced, so wait out the one in flight.
	err := s.await(s.inFlight())
	if err == nil {
		err = use(view{reader{snapshot}, snapshot})
	}
	return firstError(err, snapshot.Close())
}

// hasRoom reports whether the disk is above its reserve. pebble cannot go on
// after a failed log write, so usage must be refused well before that.
func (s *store) hasRoom() bool {
	const recheckAfter = int64(10 * time.Millisecond)
	now, checked := time.Now().UnixNano(), s.diskCheckedAt.Load()
	if s.minFreeBytes > 0 && (now-checked > recheckAfter || now < checked) && s.diskCheckedAt.CompareAndSwap(checked, now) {
		free, err := s.freeBytes()
		if low := err != nil || free < s.minFreeBytes; s.diskLow.Swap(low) != low {
			s.log.Warn("free disk space crossed MIN_FREE_MB", "refusing_usage", low, "free_mb", free>>20, "error", err)
		}
	}
	return !s.diskLow.Load()
}

func (s *store) freeBytes() (uint64, error) {
	usage, err := s.fs.GetDiskUsage(s.dir)
	return usage.AvailBytes, err
}

func (s *store) sizeBytes() int64 { return int64(s.db.Metrics().DiskSpaceUsage()) }

// reclaim gives back the disk space of deleted keys from one key up to another.
func (s *store) reclaim(ctx context.Context, from, to key) error {
	return s.db.Compact(ctx, from, to, false)
}

type pebbleLogger struct{ store *store }

func (pebbleLogger) Infof(string, ...any) {}

func (l pebbleLogger) Errorf(format string, args ...any) {
	l.store.log.Error("store error", "error", fmt.Sprintf(format, args...))
}

// Fatalf must not return: pebble would report the failed commit as a success.
func (l pebbleLogger) Fatalf(format string, args ...any) {
	err := fmt.Errorf(format, args...)
	if !l.store.fail(err) {
		panic(err) // still opening, so there is nobody to hand the failure to
	}
	select {} // the process is on its way out
}

func firstError(first, second error) error {
	if first != nil {
		return first
	}
	return second
}
