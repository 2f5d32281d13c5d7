package main

import (
	"fmt"
	"time"
)

// soak keeps consume at full load, and reports on each tenth of the time.
func (b *bench) soak() error {
	m, err := b.startMeterd()
	if err != nil {
		return err
	}
	defer m.remove()
	w := workload{name: "soak", load: load{templates: consume, users: b.users}, events: 1}
	printHeader("Until", "Per second", "p99, ms", "Slowest, ms", "Memory, MB", "Disk, bytes an event")
	step := max(b.soakTime/10, time.Second)
	var events int64
	for elapsed := step; elapsed <= b.soakTime; elapsed += step {
		r, err := b.checked(m, &w, step, m.address)
		if err != nil {
			return err
		}
		bytes, err := m.diskBytes()
		if err != nil {
			return err
		}
		events += r.Requests
		fmt.Printf("| %v | %.0f | %.1f | %.0f | %d | %.1f |\n", elapsed, r.perSecond(), r.P99/1000, r.Max/1000, m.megabytes("VmRSS"), float64(bytes)/float64(events))
	}
	fmt.Printf("\n%d events; peak memory %d MB\n", events, m.megabytes("VmHWM"))
	return nil
}
