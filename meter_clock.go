package main

import (
	"sync"
	"time"
)

// A steadyClock follows the time that meterd has spent running, so a jump of the wall clock
// cannot move it. Nothing is removed for its age until both clocks say that it is old.
//
// It falls behind while meterd is stopped. So it notes the wall clock now and then, and
// takes that reading over once it has not been contradicted for 35 days of running.
type steadyClock struct {
	uptime func() time.Duration

	mu    sync.Mutex
	state steadyState
	at    time.Duration // the uptime that state was taken at
}

type steadyState struct {
	Now       time.Time     `json:"now"`
	Candidate time.Time     `json:"candidate"`
	Trial     time.Duration `json:"trial"` // how long Candidate has stood
}

// newSteadyClock takes the stored state, or nil for a store that has none.
func newSteadyClock(stored *steadyState, wall time.Time, uptime func() time.Duration) *steadyClock {
	if stored == nil {
		stored = &steadyState{Now: wall.UTC(), Candidate: wall.UTC()}
	}
	return &steadyClock{uptime: uptime, state: *stored, at: uptime()}
}

func (c *steadyClock) now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state.Now.Add(c.uptime() - c.at)
}

// advance compares the clock with the wall clock, and returns the state to store.
func (c *steadyClock) advance(wall time.Time) steadyState {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, elapsed := &c.state, c.uptime()-c.at
	c.at += elapsed
	*s = steadyState{s.Now.Add(elapsed), s.Candidate.Add(elapsed), s.Trial + elapsed}
	if wall.Sub(s.Candidate).Abs() > time.Hour {
		s.Candidate, s.Trial = wall.UTC(), 0
	} else if s.Trial >= lateWindow {
		*s = steadyState{Now: wall.UTC(), Candidate: wall.UTC()}
	}
	return *s
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
