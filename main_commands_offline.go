package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// The commands that open the store themselves.

func (in *invocation) openStore(dir string, readOnly bool) (*store, error) {
	return openStore(storeOptions{fs: vfs.Default, dir: dir, readOnly: readOnly, log: slog.New(slog.NewTextHandler(in.stderr, nil))})
}

// onDatabase runs a command's work on the database, which instances may be using.
func (in *invocation) onDatabase(purpose databasePurpose, work func(ledger) (string, error)) (summary string, err error) {
	// The command's own error tells what the log would.
	s, err := openDatabase(in.config, host{clock: time.Now}, slog.New(slog.DiscardHandler), purpose)
	if err != nil {
		return "", err
	}
	summary, err = work(s)
	return summary, firstError(err, s.close())
}

func runVerifyDatabase(ctx context.Context, in *invocation) error {
	summary, err := in.onDatabase(toVerify, func(l ledger) (string, error) {
		return in.check(ctx, func(step func() error) (*verification, error) { return verifyLedger(ctx, l, step) })
	})
	if err == nil {
		_, err = fmt.Fprintln(in.stdout, "ok:", summary)
	}
	return err
}

func runVerify(ctx context.Context, in *invocation) error {
	if in.config.databaseURL != "" {
		return runVerifyDatabase(ctx, in)
	}
	dir := filepath.Join(in.config.dataDir, storeDir)
	options := storeOptions{fs: vfs.Default, dir: dir}
	if _, marked, err := options.readMark(); err == nil && !marked && !options.showsStore() {
		return fmt.Errorf("DATA_DIR %s holds no store", in.config.dataDir)
	}
	scratch := filepath.Join(os.TempDir(), "meterd-"+rand.Text()) // Only a store of format 1 needs it.
	defer os.RemoveAll(scratch)
	// The store is not written, so an interrupted check need not be waited for.
	var summary string
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		summary, err = in.verify(ctx, dir, scratch)
	}()
	select {
	case <-done:
	case <-ctx.Done():
		return ctx.Err()
	}
	if errors.Is(err, errStoreInUse) {
		return fmt.Errorf("DATA_DIR %s: %w; stop it, or verify a restored backup", in.config.dataDir, err)
	} else if err != nil {
		return err
	}
	_, err = fmt.Fprintln(in.stdout, "ok:", summary)
	return err
}

func (in *invocation) verify(ctx context.Context, dir, scratch string) (summary string, err error) {
	s, err := in.openStore(dir, true)
	if err != nil {
		return "", err
	}
	defer func() { err = firstError(err, s.close()) }()
	isOld, err := s.needsMigration()
	if err = firstError(asDamage(err), s.checkTables(ctx)); err != nil {
		return "", err
	}
	checked := s
	if isOld {
		if err := os.Mkdir(scratch, 0o700); err != nil {
			return "", fmt.Errorf("a store of format 1 is checked through a copy; set TMPDIR to a directory with room for it: %w", err)
		}
		if checked, err = migratedCopy(ctx, scratch, s.eachPair); err != nil {
			return "", err
		}
		defer checked.close()
	}
	return in.check(ctx, func(step func() error) (*verification, error) {
		result, err := checked.verify(step)
		if errors.Is(err, errErasing) {
			return nil, errors.New("an erasure was cut short; start meterd, which finishes it, and verify afterwards")
		}
		return result, asDamage(err)
	})
}

// migratedCopy makes a store in a directory, from the keys and values of one in format 1.
func migratedCopy(ctx context.Context, dir string, pairs func(visit func(k, value []byte) error) error) (*store, error) {
	s, err := openStore(storeOptions{fs: vfs.Default, dir: filepath.Join(dir, storeDir), log: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	if err := s.loadFormat1(ctx, pairs); err != nil {
		return nil, firstError(s.close(), err) // A failed store knows the cause best.
	}
	return s, nil
}

// check runs a verification, and prints what disagrees.
func (in *invocation) check(ctx context.Context, verify func(step func() error) (*verification, error)) (summary string, err error) {
	p := newProgress(ctx, in.stderr, "events checked", 1)
	result, err := verify(func() error { return p.add(1) })
	if p.finish(); err != nil {
		return "", err
	}
	for _, example := range result.examples {
		_, _ = fmt.Fprintln(in.stdout, example)
	}
	if result.mismatches > 0 {
		return "", fmt.Errorf("the records disagree in at least %d places", result.mismatches)
	}
	return fmt.Sprintf("%d events agree with %d counters", result.events, result.counters), nil
}

func runRestore(ctx context.Context, in *invocation) error {
	summary, err := in.restore(ctx, in.args[0])
	if err != nil {
		return fmt.Errorf("%s was not restored: %w", in.args[0], err)
	}
	place := in.config.dataDir
	if in.config.databaseURL != "" {
		place = "the database"
	}
	_, err = fmt.Fprintf(in.stdout, "restored into %s: %s\n", place, summary)
	return err
}

func (in *invocation) restore(ctx context.Context, path string) (summary string, err error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	backup, err := checkBackup(file, info.Size())
	if err != nil {
		return "", err
	}
	if in.config.databaseURL != "" {
		return in.onDatabase(toRestore, func(l ledger) (string, error) { return in.load(ctx, backup, l, "") })
	}
	return in.restoreStore(ctx, backup, in.config.dataDir)
}

// restoreStore builds the store beside its place, and moves it there only once it is whole.
func (in *invocation) restoreStore(ctx context.Context, backup *backupFile, dataDir string) (summary string, err error) {
	if _, err := os.Stat(dataDir); errors.Is(err, fs.ErrNotExist) {
		defer os.Remove(dataDir)
	}
	empty, err := claimDataDir(dataDir)
	if !empty {
		return "", firstError(err, fmt.Errorf("DATA_DIR %s is not empty, and a restore never overwrites; name a new directory", dataDir))
	}
	building := filepath.Join(dataDir, restoringDir)
	if err := os.Mkdir(building, 0o700); err != nil {
		return "", err
	}
	defer os.RemoveAll(building)
	s, err := in.openStore(filepath.Join(building, storeDir), false)
	if err != nil {
		return "", err
	}
	l, err := newEmbeddedLedger(s, time.Now)
	if err == nil {
		summary, err = in.load(ctx, backup, l, building)
	}
	if err = firstError(s.close(), err); err != nil { // A failed store knows the cause best.
		return "", err
	}
	for _, name := range []string{storeDir, markFile} {
		if err := renameDurably(filepath.Join(building, name), filepath.Join(dataDir, name)); err != nil {
			return "", err
		}
	}
	return summary, firstError(os.Remove(building), syncParent(vfs.Default, building))
}

// load fills a ledger from a backup whose records agree. One of version 1 goes through a store in tempDir, or the system's for "".
func (in *invocation) load(ctx context.Context, backup *backupFile, into ledger, tempDir string) (summary string, err error) {
	p := newProgress(ctx, in.stderr, "kB restored", 1000)
	defer p.finish()
	records := recordList(backup.records)
	if backup.isV1 {
		scratch, err := os.MkdirTemp(tempDir, "meterd")
		if err != nil {
			return "", err
		}
		defer os.RemoveAll(scratch)
		backup.progress = p
		s, err := migratedCopy(ctx, scratch, backup.pairs)
		if err != nil {
			return "", err
		}
		defer s.close()
		records = s.records
	}
	if summary, err = in.check(ctx, func(step func() error) (*verification, error) { return verifyRecords(records, step) }); err != nil {
		return "", err
	}
	backup.progress = p
	return summary, into.load(ctx, records.all)
}
