package main

import (
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// orderedFS makes pebble's switch to a new MANIFEST safe on a file system that
// reorders unsynced directory entries. pebble creates the MANIFEST, creates its
// marker and removes the old marker, with only one directory sync at the end.
type orderedFS struct{ vfs.FS }

func (o orderedFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := o.FS.Create(path, category)
	if name := o.PathBase(path); err == nil && (strings.HasPrefix(name, "MANIFEST-") || strings.HasPrefix(name, "marker.")) {
		if err = syncParent(o.FS, path); err != nil {
			return nil, firstError(err, file.Close())
		}
	}
	return file, err
}

func (o orderedFS) Unwrap() vfs.FS { return o.FS }

func syncParent(disk vfs.FS, path string) error {
	dir, err := disk.OpenDir(disk.PathDir(path))
	if err != nil {
		return err
	}
	return firstError(dir.Sync(), dir.Close())
}
