package main

import (
	"context"
	"io"
)

func (m *meter) backup(ctx context.Context, begin func(closed day) error, w io.Writer) error {
	return m.read(ctx, func(c conditions, v view) error {
		if err := begin(c.closedThrough); err != nil {
			return err
		}
		return v.(interface{ writeBackup(io.Writer) error }).writeBackup(w)
	})
}
