package main

import (
	"io"
	"sync"
	"sync/atomic"
	"time"
)

// A logWriter keeps requests from waiting on the log. When the destination
// falls a whole buffer behind, lines are dropped and counted.
type logWriter struct {
	dropped atomic.Int64
	wake    chan struct{}
	done    chan struct{}

	mu      sync.Mutex
	pending []byte
	closed  bool
}

func newLogWriter(destination io.Writer) *logWriter {
	w := &logWriter{wake: make(chan struct{}, 1), done: make(chan struct{})}
	go w.run(destination)
	return w
}

func (w *logWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed || len(w.pending)+len(line) > maxBufferedLog {
		w.dropped.Add(1)
		return len(line), nil
	}
	if len(w.pending) == 0 {
		w.wake <- struct{}{} // This cannot block: run took the last signal before it emptied pending.
	}
	w.pending = append(w.pending, line...)
	return len(line), nil
}

func (w *logWriter) run(destination io.Writer) {
	defer close(w.done)
	var lines []byte
	for range w.wake {
		w.mu.Lock()
		lines, w.pending = w.pending, lines[:0]
		w.mu.Unlock()
		_, _ = destination.Write(lines)  // there is nowhere to report a failing log
		time.Sleep(5 * time.Millisecond) // a flood then costs few system calls
	}
}

// close writes what is pending, unless the destination is stuck.
func (w *logWriter) close() {
	w.mu.Lock()
	w.closed = true
	close(w.wake)
	w.mu.Unlock()
	select {
	case <-w.done:
	case <-time.After(time.Second):
	}
}
