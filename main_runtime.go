package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"slices"
)

const (
	minMemoryMB = 96
	// programBytes are the parts of the binary that a running meterd has read in.
	programBytes = 18 << 20
)

func (c *config) memoryBytes() int64 { return c.memoryMB << 20 }

// tuneRuntime has the collector use the room that MEMORY_MB leaves, and no more. Go's own variables overrule it.
func (c *config) tuneRuntime() {
	heap := c.memoryBytes() - programBytes
	if build, _ := debug.ReadBuildInfo(); c.databaseURL == "" && slices.Contains(build.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "1"}) {
		heap -= shareMemory(c.memoryBytes()).blocks // pebble then keeps them outside Go's heap.
	}
	for variable, set := range map[string]func(){
		"GOMEMLIMIT": func() { debug.SetMemoryLimit(heap) },
		"GOGC":       func() { debug.SetGCPercent(300) },
		"GOMAXPROCS": func() { runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1) }, // A sync occupies one while it waits for the disk.
	} {
		if os.Getenv(variable) == "" {
			set()
		}
	}
}
