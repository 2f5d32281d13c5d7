package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
)

// syncOnly is the least that any durable handler does: it waits for a shared
// sync and sends a fixed reply. It parses, decides and indexes nothing.
type syncOnly struct {
	mu    sync.Mutex
	group chan struct{}
	wake  chan struct{}
}

func serveSyncOnly(address, path string) error {
	const logBytes, groupBytes = 4 << 20, 2 << 10
	log, err := os.Create(path)
	for written := 0; err == nil && written < logBytes; written += groupBytes {
		_, err = log.Write(make([]byte, groupBytes)) // overwriting syncs faster than appending
	}
	if err != nil {
		return err
	}
	s := &syncOnly{group: make(chan struct{}), wake: make(chan struct{}, 1)}
	failed := make(chan error)
	go func() { failed <- http.ListenAndServe(address, s) }()
	for offset, record := int64(0), make([]byte, groupBytes); err == nil; offset = (offset + groupBytes) % logBytes {
		select {
		case err := <-failed:
			return err
		case <-s.wake:
		}
		runtime.Gosched()
		s.mu.Lock()
		group := s.group
		s.group = make(chan struct{})
		s.mu.Unlock()
		if _, err = log.WriteAt(record, offset); err == nil {
			err = syscall.Fdatasync(int(log.Fd()))
		}
		close(group)
	}
	return err
}

func (s *syncOnly) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	s.mu.Lock()
	group := s.group
	s.mu.Unlock()
	select {
	case s.wake <- struct{}{}:
	default:
	}
	<-group
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, `{"allowed":true}`)
}

// syncCost shows how much of the gap to the empty handler is the sync alone.
func (b *bench) syncCost() error {
	empty, err := startEmpty()
	if err != nil {
		return err
	}
	defer empty.stop()
	address := freeAddress()
	durable, err := startProcess(exec.Command(os.Args[0], "-serve-empty", address, "-sync-file", filepath.Join(b.dir, "log")), address)
	if err != nil {
		return err
	}
	defer durable.stop()
	var s series
	for range 2 * b.runs {
		var results [2]result
		for i, server := range []*process{durable, empty} {
			if results[i], err = b.wrk(load{templates: consume, users: b.users}, b.duration, server.address); err != nil {
				return err
			}
		}
		s.add(results[0], results[1], 1)
	}
	fmt.Printf("A handler that only waits for a shared sync: %.2f of the empty one\n", median(ratios(s.rates, s.ceilings)))
	return nil
}
