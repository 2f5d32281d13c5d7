package main

import (
	"container/heap"
	"context"
	"hash/maphash"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// A limiter counts calls per key in fixed windows, each opened by its key's
// first call. It never tracks more than capacity keys.
type limiter[K comparable] struct {
	seed      maphash.Seed // secret, so that nobody can aim keys at one shard
	epoch     time.Time    // windows are measured from it, on the monotonic clock
	shards    []limiterShard[K]
	spare     atomic.Int64 // capacity left, beyond the one place that each shard keeps
	evictions atomic.Int64
}

type limiterShard[K comparable] struct {
	mu      sync.Mutex
	windows map[K]*keyWindow[K]
	byState [windowStates]windowHeap[K]
}

// A windowState orders eviction. Dropping a window resets its count, so those of blocked keys go last.
type windowState uint8

const (
	windowOpen windowState = iota
	windowSpent
	windowBlocked
	windowStates
)

type keyWindow[K comparable] struct {
	key   K
	ends  time.Duration
	count int64
	index int32
	state windowState
}

// isLive is false for a window that was opened under a longer rate. The second
// of slack is for calls that reach the lock out of order.
func (w *keyWindow[K]) isLive(now time.Duration, r rate) bool {
	return now < w.ends && w.ends-now <= r.window+time.Second
}

// A rate allows so many calls in a window.
type rate struct {
	calls  int64
	window time.Duration
}

// An allowance is the limiter's whole answer.
type allowance struct {
	allowed  bool
	used     int64
	resetsIn time.Duration
}

// refused is false for the zero allowance, which stands for no limit.
func (a allowance) refused() bool { return !a.allowed && a.used > 0 }

func newLimiter[K comparable](capacity int, now time.Time) *limiter[K] {
	// Shards are large enough that each holds a fair sample of the whole table.
	const minShardSize, maxShards = 4096, 32
	l := &limiter[K]{seed: maphash.MakeSeed(), epoch: now}
	l.shards = make([]limiterShard[K], min(max(capacity/minShardSize, 1), maxShards))
	for i := range l.shards {
		l.shards[i].windows = map[K]*keyWindow[K]{}
	}
	l.spare.Store(int64(capacity - len(l.shards)))
	return l
}

func (l *limiter[K]) lockShard(key K) *limiterShard[K] {
	shard := &l.shards[maphash.Comparable(l.seed, key)%uint64(len(l.shards))]
	shard.mu.Lock()
	return shard
}

// take counts one call if the window has room. A refusal does not extend the window.
func (l *limiter[K]) take(key K, r rate, at time.Time) allowance {
	now := at.Sub(l.epoch)
	shard := l.lockShard(key)
	defer shard.mu.Unlock()

	w := shard.windows[key]
	if w == nil || !w.isLive(now, r) {
		if w == nil {
			w = l.makeRoom(shard, now)
			shard.windows[key] = w
		} else {
			heap.Remove(&shard.byState[w.state], int(w.index))
		}
		*w = keyWindow[K]{key: key, ends: now + r.window}
		heap.Push(&shard.byState[windowOpen], w)
	}
	state := windowBlocked
	if w.count < r.calls {
		w.count++
		if state = windowOpen; w.count == r.calls {
			state = windowSpent
		}
	}
	if state != w.state {
		heap.Remove(&shard.byState[w.state], int(w.index))
		w.state = state
		heap.Push(&shard.byState[state], w)
	}
	return allowance{allowed: state != windowBlocked, used: w.count, resetsIn: min(w.ends-now, r.window)}
}

// makeRoom finds a window for a newcomer: an expired one, else a new one, else a live one.
func (l *limiter[K]) makeRoom(shard *limiterShard[K], now time.Duration) *keyWindow[K] {
	for state, windows := range shard.byState {
		if len(windows) > 0 && windows[0].ends <= now {
			return shard.dropSoonest(state)
		}
	}
	if len(shard.windows) == 0 || l.spare.Load() > 0 && l.spare.Add(-1) >= 0 {
		return new(keyWindow[K])
	}
	l.evictions.Add(1)
	state := 0
	for len(shard.byState[state]) == 0 {
		state++
	}
	return shard.dropSoonest(state)
}

func (s *limiterShard[K]) dropSoonest(state int) *keyWindow[K] {
	w := heap.Pop(&s.byState[state]).(*keyWindow[K])
	delete(s.windows, w.key)
	return w
}

func (l *limiter[K]) size() (keys int64) {
	for i := range l.shards {
		shard := &l.shards[i]
		shard.mu.Lock()
		keys += int64(len(shard.windows))
		shard.mu.Unlock()
	}
	return keys
}

// A windowHeap keeps the window that ends soonest on top. It implements heap.Interface.
type windowHeap[K comparable] []*keyWindow[K]

func (h windowHeap[K]) Len() int           { return len(h) }
func (h windowHeap[K]) Less(i, j int) bool { return h[i].ends < h[j].ends }

func (h windowHeap[K]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = int32(i), int32(j)
}

func (h *windowHeap[K]) Push(pushed any) {
	w := pushed.(*keyWindow[K])
	w.index = int32(len(*h))
	*h = append(*h, w)
}

func (h *windowHeap[K]) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// A turnstile lets so many through at once, in order of arrival.
type turnstile chan struct{}

func (t turnstile) takeTurn(ctx context.Context) (end func(), err error) {
	select {
	case t <- struct{}{}:
		runtime.Gosched() // Turns would otherwise pass from one to the next ahead of all small calls.
		return func() { <-t }, nil
	case <-ctx.Done():
		return func() {}, ctx.Err()
	}
}

// takeBriefTurn ends the turn after most, if the caller has not.
func (t turnstile) takeBriefTurn(most time.Duration) (end func()) {
	yield, _ := t.takeTurn(context.Background()) // It fails only when its context ends.
	lapse := time.AfterFunc(most, yield)
	return func() {
		if lapse.Stop() {
			yield()
		}
	}
}
