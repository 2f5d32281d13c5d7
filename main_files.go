package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// restoringDir is in DATA_DIR, and holds a restored store and its mark until they are verified.
const restoringDir = "restoring"

// writeFileAtomically leaves a whole file of mode 0600, or none.
func writeFileAtomically(path string, fill func(*os.File) error) error {
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".partial*")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err)) // the temporary name would only puzzle
	}
	defer os.Remove(file.Name())
	if err = fill(file); err == nil {
		err = file.Sync()
	}
	if err = firstError(err, file.Close()); err != nil {
		return err
	}
	return renameDurably(file.Name(), path)
}

func renameDurably(from, to string) error {
	return firstError(os.Rename(from, to), syncParent(vfs.Default, to))
}

// makePrivateDir makes a directory and its parents with mode 0700, so that power loss cannot undo it.
func makePrivateDir(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	clean := filepath.Clean(path)
	return firstError(makePrivateDir(filepath.Dir(clean)), os.Mkdir(path, 0o700), syncParent(vfs.Default, clean))
}

// claimDataDir makes DATA_DIR if need be, and reports whether it is empty.
func claimDataDir(path string) (empty bool, err error) {
	if err := makePrivateDir(path); err != nil {
		return false, err
	}
	entries, err := os.ReadDir(path)
	empty = err == nil && !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() != "lost+found" })
	if slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == restoringDir }) {
		return false, fmt.Errorf("a restore into %s has not finished; if none is running, delete %s and restore again", path, filepath.Join(path, restoringDir))
	}
	if empty {
		// A mounted volume may belong to another user. What meterd puts in it is private either way.
		_ = os.Chmod(path, 0o700) //nolint:gosec // a directory needs its search bit
	}
	return empty, err
}
