package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// The commands that open the store themselves.

func (in *invocation) openStore(dir string, readOnly bool) (*store, error) {
	return openStore(storeOptions{fs: vfs.Default, dir: dir, readOnly: readOnly, log: slog.New(slog.NewTextHandler(in.stderr, nil))})
}

func runVerify(ctx context.Context, in *invocation) error {
	dir := filepath.Join(in.config.dataDir, storeDir)
	options := storeOptions{fs: vfs.Default, dir: dir}
	if _, marked, err := options.readMark(); err == nil && !marked && !options.showsStore() {
		return fmt.Errorf("DATA_DIR %s holds no store", in.config.dataDir)
	}
	// Nothing is written, so an interrupted check need not be waited for.
	var summary string
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		summary, err = in.verify(ctx, dir)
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

func (in *invocation) verify(ctx context.Context, dir string) (summary string, err error) {
	s, err := in.openStore(dir, true)
	if err != nil {
		return "", err
	}
	if err := s.checkTables(ctx); err != nil {
		return "", firstError(err, s.close())
	}
	p := newProgress(ctx, in.stderr, "events checked", 1)
	result, err := s.verify(func() error { return p.add(1) })
	p.finish()
	if err = firstError(asDamage(err), s.close()); err != nil {
		return "", err
	}
	for _, example := range result.examples {
		_, _ = fmt.Fprintln(in.stdout, example)
	}
	if result.mismatches > 0 {
		return "", fmt.Errorf("counters and events disagree in %d places", result.mismatches)
	}
	return fmt.Sprintf("%d events agree with %d counters", result.events, result.counters), nil
}

func runRestore(ctx context.Context, in *invocation) error {
	summary, err := in.restore(ctx, in.args[0], in.config.dataDir)
	if err != nil {
		return fmt.Errorf("%s was not restored: %w", in.args[0], err)
	}
	_, err = fmt.Fprintf(in.stdout, "restored into %s: %s\n", in.config.dataDir, summary)
	return err
}

// restore builds the store beside its place, and moves it there only once it is verified.
func (in *invocation) restore(ctx context.Context, path, dataDir string) (summary string, err error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	records, err := checkBackup(file, info.Size())
	if err != nil {
		return "", err
	}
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
	if err := in.load(ctx, filepath.Join(building, storeDir), records); err != nil {
		return "", err
	}
	if summary, err = in.verify(ctx, filepath.Join(building, storeDir)); err != nil {
		return "", err
	}
	for _, name := range []string{storeDir, markFile} {
		if err := renameDurably(filepath.Join(building, name), filepath.Join(dataDir, name)); err != nil {
			return "", err
		}
	}
	return summary, firstError(os.Remove(building), syncParent(vfs.Default, building))
}

func (in *invocation) load(ctx context.Context, dir string, records io.Reader) error {
	s, err := in.openStore(dir, false)
	if err != nil {
		return err
	}
	p := newProgress(ctx, in.stderr, "kB restored", 1000)
	defer p.finish()
	err = s.orFailure(func() error { return s.loadBackup(io.TeeReader(records, p)) })
	return firstError(err, s.close())
}
