package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// formatVersion names the layout in store_layout.go, store_codec.go and meter_codec.go.
const formatVersion = 2

// Raising pebble's format is irreversible, so it is pinned. This one tells a
// corrupt log from one that a crash cut short.
const pebbleFormat = pebble.FormatTableFormatV6

const (
	tableBytes    = 4 << 20
	lastFreeBytes = 1 << 20 // below it, not even the admin writes
)

var (
	errStoreInUse  = errors.New("in use by another meterd")
	errNewerFormat = errors.New("upgrade meterd")
)

type storeOptions struct {
	fs           vfs.FS
	dir          string
	readOnly     bool
	minFreeBytes uint64
	memory       memoryShares // The zero value shares out defaultMemory.
	log          *slog.Logger
}

// A store is pebble on disk. Reads go through a reader, and every write goes through its committer.
type store struct {
	storeOptions
	*committer
	reader
	db *pebble.DB

	markMu  sync.Mutex
	mark    mark // as last written
	marking sync.WaitGroup

	errorLoggedAt atomic.Int64 // Unix seconds
	openedAt      time.Time
	freshLogs     atomic.Bool // While it is set, no log is written over an old one.
	diskLevel     atomic.Int32
	diskCheckDue  atomic.Int64 // nanoseconds after openedAt
}

// openStore refuses a store that has lost anything, and leaves it as it is.
func openStore(options storeOptions) (*store, error) {
	options.memory = cmp.Or(options.memory, shareMemory(defaultMemory))
	s := &store{storeOptions: options, committer: newCommitter(), openedAt: time.Now()}
	if s.readOnly {
		if err := s.openChecked(); err != nil {
			if s.db != nil {
				_ = s.db.Close() // nothing was written
			}
			return nil, asDamage(err)
		}
		return s, nil
	}
	var err error
	if s.mark, err = s.inspect(); err != nil {
		return nil, err
	}
	if err := s.orFailure(s.openForWriting); err != nil {
		return nil, err
	}
	s.marking.Go(s.keepMark)
	version, err := s.metaNumber(metaFormat)
	if err == nil && version == 0 {
		err = s.write(func(c *writes) { c.putMetaNumber(metaFormat, formatVersion) })
	} else if err == nil {
		err = s.migrate(context.Background())
	}
	if err != nil {
		return nil, firstError(s.close(), err)
	}
	return s, nil
}

func (s *store) openPebble() (err error) {
	s.db, err = pebble.Open(s.dir, s.pebbleOptions())
	if errors.Is(err, syscall.EAGAIN) {
		return errStoreInUse
	}
	s.reader = newReader(s.db)
	return err
}

func (s *store) openForWriting() error {
	if err := s.openPebble(); err != nil {
		return err
	}
	newest, err := lastLink(s.db, false)
	if err == nil {
		s.chain.resume(newest)
		err = s.anchor()
	}
	if err != nil {
		return firstError(err, s.db.Close())
	}
	s.start(s.db)
	return nil
}

// orFailure runs a call into pebble, and gives up on it if the store fails, since the call would then hang.
func (s *store) orFailure(call func() error) error {
	returned := make(chan error, 1)
	go func() { returned <- call() }()
	select {
	case err := <-returned:
		return firstError(s.failed(), err)
	case <-s.stopped:
		return s.failure
	}
}

func (s *store) pebbleOptions() *pebble.Options {
	options := &pebble.Options{
		FS:                    storeFS{s.fs, &s.freshLogs},
		ReadOnly:              s.readOnly,
		FormatMajorVersion:    pebbleFormat,
		Logger:                pebbleLogger{s},
		EventListener:         &pebble.EventListener{BackgroundError: s.backgroundError, DataCorruption: s.dataCorruption},
		CacheSize:             s.memory.blocks,
		MemTableSize:          uint64(s.memory.memTable),
		MaxManifestFileSize:   4 << 10, // See replaceLogs. pebble also waits for as many changes as there are tables.
		L0CompactionThreshold: 8,
		L0StopWritesThreshold: 24,

		MemTableStopWritesThreshold: 3,
	}
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	// A lookup reads a file's whole filter unless it is cached, so files stay small at every level.
	for level := 1; level < len(options.TargetFileSizes); level++ {
		options.TargetFileSizes[level] = tableBytes
	}
	options.Levels[0].Compression = func() *sstable.CompressionProfile { return sstable.SnappyCompression }
	// Events are most of the store and seldom read, so below the first level they alone get zstd.
	options.Levels[1].Compression = func() *sstable.CompressionProfile { return sstable.ZstdCompression }
	options.Experimental.ReadSamplingMultiplier = -1 // An export would otherwise set off compactions of all that it reads.
	options.Experimental.SpanPolicyFunc = compressionOf
	return options
}

// compressionOf also ends a file where the events begin and where they end, so that no compaction rewrites them for a neighbour's sake.
func compressionOf(start []byte) (policy pebble.SpanPolicy, end []byte, err error) {
	switch {
	case sortsBefore(start, key{tableEvents}):
		return pebble.SpanPolicy{PreferFastCompression: true}, key{tableEvents}, nil
	case sortsBefore(start, key{tableEvents + 1}):
		return pebble.SpanPolicy{}, key{tableEvents + 1}, nil
	}
	return pebble.SpanPolicy{PreferFastCompression: true}, nil, nil
}

func (s *store) checkFormat() error {
	version, err := s.metaNumber(metaFormat)
	if version > formatVersion {
		return fmt.Errorf("the store has format version %d, and this meterd reads up to %d; %w", version, formatVersion, errNewerFormat)
	}
	return err
}

// write commits writes that need no user's lock, and waits for the disk.
func (s *store) write(fill func(*writes)) error {
	var w writes
	fill(&w)
	return s.commit(&w)
}

func (s *store) commit(w *writes) error {
	if w.isEmpty() {
		return nil
	}
	if err := s.needRoom(roomForAdmin); err != nil {
		return err
	}
	return s.await(s.submit(w))
}

// stop commits what is queued and writes the mark. It returns the failure that came first, if any.
func (s *store) stop() error {
	if s.readOnly {
		return nil
	}
	defer s.marking.Wait()
	return s.committer.stop()
}

// close waits for queued writes. A failed store is left as it is: pebble may
// hold its own locks for good, and the next open recovers from the log.
func (s *store) close() error {
	if err := s.stop(); err != nil {
		return err
	}
	return s.db.Close()
}

// readDurable calls use once all that a snapshot shows is on disk, and closes the snapshot.
func (s *store) readDurable(frozen *pebble.Snapshot, use func(reader) error) (err error) {
	r := newReader(frozen)
	r.spare = map[byte][]*pebble.Iterator{}
	defer func() { // It is deferred because a cut-off download panics.
		for _, it := range slices.Concat(slices.Collect(maps.Values(r.spare))...) {
			err = firstError(err, it.Close())
		}
		err = firstError(err, frozen.Close())
	}()
	// pebble shows a write before it is synced, so wait out those on their way.
	if err := s.await(s.lastQueued()); err != nil {
		return err
	}
	return hideDamage(use(r))
}

type pebbleLogger struct{ store *store }

func (pebbleLogger) Infof(string, ...any) {}

func (l pebbleLogger) Errorf(format string, args ...any) {
	l.store.log.Error("store error", "error", fmt.Sprintf(format, args...))
}

// Fatalf must not return: pebble would report the failed commit as a success.
func (l pebbleLogger) Fatalf(format string, args ...any) {
	l.store.fail(fmt.Errorf(format, args...))
	select {} // the process is on its way out
}

// backgroundError hears of a failed flush or compaction, which pebble tries
// again without end. Opening waits for a flush, so during it the error must fail the store.
func (s *store) backgroundError(err error) {
	if pebble.IsCorruptionError(err) {
		s.metDamage(err)
	} else if !s.hasStarted() {
		s.fail(err)
	} else if now := time.Now().Unix(); s.errorLoggedAt.Swap(now) != now {
		s.log.Error("store error", "error", err)
	}
}

func (s *store) dataCorruption(info pebble.DataCorruptionInfo) {
	s.metDamage(fmt.Errorf("%s: %w", info.Path, info.Details))
}

// A diskLevel says which writes there is room for. pebble cannot go on after
// a failed log write, so each kind is refused well before that.
type diskLevel int32

const (
	roomForUsage diskLevel = iota
	roomForAdmin           // below MIN_FREE_MB
	roomForNothing
)

var errDiskLow = &fault{code: codeDiskLow, detail: "the disk is nearly full; nothing was stored, and writes resume when there is room"}

// needRoom fails if the disk is fuller than a level.
func (s *store) needRoom(level diskLevel) error {
	const recheckAfter = 10 * time.Millisecond
	if s.minFreeBytes == 0 {
		return nil
	}
	now, due := int64(time.Since(s.openedAt)), s.diskCheckDue.Load()
	if now >= due && s.diskCheckDue.CompareAndSwap(due, now+int64(recheckAfter)) {
		s.checkDisk()
	}
	if diskLevel(s.diskLevel.Load()) > level {
		return errDiskLow
	}
	return nil
}

func (s *store) checkDisk() {
	free, err := s.freeBytes()
	level := roomForUsage
	if err != nil || free < min(s.minFreeBytes/2, lastFreeBytes) {
		level = roomForNothing
	} else if free < s.minFreeBytes {
		level = roomForAdmin
	}
	if s.diskLevel.Swap(int32(level)) != int32(level) {
		s.log.Warn("free disk space changed what can be written", "usage", level == roomForUsage, "admin", level <= roomForAdmin,
			"free_mb", free>>20, "error", err)
	}
}

func (s *store) freeBytes() (uint64, error) {
	usage, err := s.fs.GetDiskUsage(s.dir)
	return usage.AvailBytes, err
}

func (s *store) sizeBytes() int64 { return int64(s.db.Metrics().DiskSpaceUsage()) }

// reserve claims room on the disk and in the queue before anything is decided.
// The caller returns it with release once it has its answer.
func (s *store) reserve(needs scope) error {
	level := roomForAdmin
	if needs.usage {
		level = roomForUsage
	}
	if err := s.needRoom(level); err != nil {
		return err
	}
	if s.queued.Add(int64(needs.writes)) > maxQueuedWrites {
		s.release(needs)
		return errQueueFull
	}
	return nil
}

func (s *store) release(needs scope) { s.queued.Add(-int64(needs.writes)) }
