package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"
)

// A progress shows a rising count on a terminal, and nothing elsewhere. It is
// also where a long command notices that it was interrupted.
type progress struct {
	interrupted func() error
	terminal    io.Writer // nil if there is none
	unit        string
	perUnit     int64
	count       int64
	checkAt     int64
	shownAt     time.Time
}

func newProgress(ctx context.Context, stderr io.Writer, unit string, perUnit int64) *progress {
	p := &progress{interrupted: ctx.Err, unit: unit, perUnit: perUnit}
	if file, ok := stderr.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 {
			p.terminal = file
		}
	}
	return p
}

func (p *progress) add(n int) error {
	if p.count += int64(n); p.count < p.checkAt {
		return nil
	}
	p.checkAt = p.count + 4096
	if p.terminal != nil && time.Since(p.shownAt) > 200*time.Millisecond {
		p.shownAt = time.Now()
		_, _ = fmt.Fprintf(p.terminal, "\r%d %s", p.count/p.perUnit, p.unit)
	}
	return p.interrupted()
}

// Write counts bytes, for use with io.TeeReader.
func (p *progress) Write(data []byte) (int, error) { return len(data), p.add(len(data)) }

// finish clears the line.
func (p *progress) finish() {
	if !p.shownAt.IsZero() {
		_, _ = io.WriteString(p.terminal, "\r\x1b[K")
	}
}
