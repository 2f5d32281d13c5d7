package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
)

// A storage is a ledger with what a process needs to run it.
type storage interface {
	ledger
	// ready says why usage cannot be taken now, and failed why the process must be restarted.
	ready(ctx context.Context) error
	failed() error
	expose(*exposition)

	// stopped is closed once no more can be written, which stop or a failure brings about.
	stopped() <-chan struct{}
	stop() error
	close() error
}

// A databasePurpose says which databases are taken. Only a restore takes one whose last restore did not finish, and a check makes no schema.
type databasePurpose int

const (
	toServe databasePurpose = iota
	toRestore
	toVerify
)

func openStorage(cfg *config, h host, log *slog.Logger) (storage, error) {
	if cfg.databaseURL != "" {
		if cfg.adminSecrets == nil || cfg.machineSecrets == nil {
			return nil, errors.New("ADMIN_KEY and MACHINE_KEY: set both with DATABASE_URL, to the same keys on every instance")
		}
		return openDatabase(cfg, h, log, toServe)
	}
	s, err := openStore(storeOptions{
		fs: h.fs, dir: filepath.Join(cfg.dataDir, storeDir), minFreeBytes: uint64(cfg.minFreeMB) << 20, memory: h.memory, log: log,
	})
	if err != nil {
		return nil, fmt.Errorf("DATA_DIR %s: %w", cfg.dataDir, err)
	}
	l, err := newEmbeddedLedger(s, h.clock)
	if err != nil {
		return nil, firstError(s.close(), err) // A failed store knows the cause best.
	}
	return embeddedStorage{l}, nil
}

type embeddedStorage struct{ *embeddedLedger }

func (s embeddedStorage) ready(context.Context) error {
	if s.store.needRoom(roomForUsage) != nil {
		return errors.New("free disk space is below MIN_FREE_MB")
	}
	return s.failed()
}

func (s embeddedStorage) failed() error {
	if s.store.failed() != nil {
		return errors.New("the store has stopped")
	}
	return nil
}

func (s embeddedStorage) stopped() <-chan struct{} { return s.store.stopped }
func (s embeddedStorage) stop() error              { return s.store.stop() }
func (s embeddedStorage) close() error             { return s.store.close() }

func (s embeddedStorage) expose(e *exposition) {
	exposeCommits(e, s.store.groupSizes, s.store.syncTimes, s.store.queued.Load(), s.accounts.bytes())
	e.single("user_limiter_users", "gauge", "Users whose rate_limit window is tracked.", s.windows.size())
	e.single("user_limiter_evictions_total", "counter", "Live user windows dropped because the table was full.", s.windows.evictions.Load())
	e.single("store_size_bytes", "gauge", "Disk space that the store takes.", s.store.sizeBytes())
	if free, err := s.store.freeBytes(); err == nil {
		e.single("disk_free_bytes", "gauge", "Free space on the store's file system.", int64(free))
	}
}

// exposeCommits shows what every ledger measures.
func exposeCommits(e *exposition, sizes, times *histogram, queued, cachedBytes int64) {
	e.describe("commit_size", "histogram", "Calls stored by one sync.")
	e.histogram("commit_size", "", sizes)
	e.describe("sync_duration_seconds", "histogram", "Time to write and sync one group.")
	e.histogram("sync_duration_seconds", "", times)
	e.single("queued_writes", "gauge", "Writes that wait for the disk.", queued)
	e.single("account_cache_bytes", "gauge", "Estimated memory of the cached users.", cachedBytes)
}
