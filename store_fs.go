package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// storeFS is the disk as pebble sees it.
type storeFS struct{ vfs.FS }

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
