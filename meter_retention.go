package main

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// applyRetention removes old records, judged by the earlier of the wall clock and the steady one.
// It also fails while days are closed ahead of the clock, so that the log says so.
func (m *meter) applyRetention(ctx context.Context) error {
	var e expiry
	var closedAhead error
	err := m.read(ctx, func(c conditions, _ view) error {
		steady := m.steady.advance(c.now)
		wallDay, steadyDay := c.calendar.dayOf(c.now), c.calendar.dayOf(steady.Now)
		e = expiry{clock: steady, now: earlier(c.now, steady.Now), today: min(wallDay, steadyDay), tomorrow: max(wallDay, steadyDay) + 1}
		if c.retentionDays > 0 {
			e.eventsBefore = e.today - day(c.retentionDays)
		}
		if c.closedThrough > wallDay {
			closedAhead = fmt.Errorf("days are closed through %s, ahead of the clock; correct the clock, or undo the close with POST /usage/reopen", c.closedThrough)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return firstError(m.ledger.expire(ctx, e), closedAhead)
}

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
	Candidate time.Time     `json:"candidate"` // a reading of the wall clock, moved on by the uptime since
	Trial     time.Duration `json:"trial"`     // how long the wall clock has agreed with Candidate
}

// newSteadyClock takes the stored state, which is zero in a new ledger.
func newSteadyClock(stored steadyState, wall time.Time, uptime func() time.Duration) *steadyClock {
	if stored.Now.IsZero() {
		stored = steadyState{Now: wall.UTC(), Candidate: wall.UTC()}
	}
	return &steadyClock{uptime: uptime, state: stored, at: uptime()}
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
