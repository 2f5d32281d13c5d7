package main

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"
)

var twoAMinute = rate{calls: 2, window: time.Minute}

func TestLimiterEvictsExpiredThenOpenThenBlocked(t *testing.T) {
	now := time.Now()
	l := newLimiter[string](3, now)
	take := func(key string, calls int) {
		for range calls {
			l.take(key, twoAMinute, now)
		}
		now = now.Add(10 * time.Second)
	}
	tracked := func() (keys string) {
		for _, key := range strings.Fields("expired blocked open a b c d") {
			if l.shards[0].windows[key] != nil {
				keys += key + " "
			}
		}
		return keys
	}
	take("expired", 3)
	now = now.Add(30 * time.Second)
	take("blocked", 3)
	take("open", 1)
	take("a", 2)
	equal(t, "after a", fmt.Sprint(tracked(), l.evictions.Load()), "blocked open a 0")
	take("b", 3)
	equal(t, "after b", tracked(), "blocked a b ")
	take("c", 3)
	equal(t, "after c", tracked(), "blocked b c ")
	take("d", 1)
	equal(t, "after d", fmt.Sprint(tracked(), l.evictions.Load()), "b c d 3")
}

func TestLimiterIsExactUnderConcurrency(t *testing.T) {
	now := time.Now()
	l := newLimiter[int](100_000, now)
	wantStatuses(t, concurrently(2000, func(i int) reply {
		if l.take(i%100, twoAMinute, now).allowed {
			return reply{status: 200}
		}
		return reply{status: 429}
	}), map[int]int{200: 200, 429: 1800})
}

func nthAddress(n int) addressKey {
	return newAddressKey(netip.AddrFrom4([4]byte{byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)}), 64)
}

func TestRotatingAddressesLeaveMemoryFlat(t *testing.T) {
	const capacity, blocked = 100_000, 1000
	addresses := 5_000_000
	if testing.Short() {
		addresses = 600_000
	}
	now := time.Now()
	l := newLimiter[addressKey](capacity, now)
	for n := range blocked * 3 {
		l.take(nthAddress(n/3), twoAMinute, now)
	}
	var heapOnceFull int64
	for n := blocked; n < addresses; n++ {
		if n == 5*capacity {
			heapOnceFull = liveHeap()
		}
		if now = now.Add(time.Microsecond); !l.take(nthAddress(n), twoAMinute, now).allowed {
			t.Fatalf("newcomer %d was refused", n)
		}
	}
	if growth := liveHeap() - heapOnceFull; growth > 8<<20 {
		t.Fatalf("the heap grew by %d MB", growth>>20)
	}
	equal(t, "tracked addresses", l.size(), capacity)
	for n := range blocked {
		equal(t, "a blocked client is allowed", l.take(nthAddress(n), twoAMinute, now).allowed, false)
	}
}

func BenchmarkRequestByDistinctAddresses(b *testing.B) {
	for _, addresses := range []int{1000, 5_000_000} {
		b.Run(fmt.Sprint(addresses), func(b *testing.B) {
			r := newRig(b, "RATE_LIMIT=1000000000")
			admin := r.admin()
			for n := 0; b.Loop(); n++ {
				r.advance(time.Microsecond)
				admin.from(netip.AddrPortFrom(netip.AddrFrom16(nthAddress(n%addresses)), 1).String()).get("/quotas/7")
			}
		})
	}
}

func TestClientAddress(t *testing.T) {
	proxies, err := parseAddressList("private, ::ffff:192.0.2.7")
	must(t, err)
	for _, c := range []struct {
		peer, forwardedFor, want string // lines are separated by |
		certain                  bool
	}{
		{"203.0.113.1:9", "198.51.100.1", "203.0.113.1", true},
		{"192.0.2.7:9", "198.51.100.1", "198.51.100.1", true},
		{"[::ffff:10.0.0.1]:9", "1.1.1.1, 198.51.100.1:443 ,10.0.0.2", "198.51.100.1", true},
		{"[fe80::1%eth0]:9", "1.1.1.1|[2001:db8::1]:80|10.0.0.2", "2001:db8::1", true},
		{"10.0.0.1:9", "[2001:db8::1]", "2001:db8::1", true},
		{"10.0.0.1:9", "2001:db8::1%eth0", "2001:db8::1", true},
		{"10.0.0.1:9", "::ffff:198.51.100.1", "198.51.100.1", true},
		{"10.0.0.1:9", "10.0.0.3, 10.0.0.2", "10.0.0.3", false},
		{"10.0.0.1:9", "198.51.100.1, unknown, 10.0.0.2", "10.0.0.2", false},
		{"10.0.0.1:9", "198.51.100.1,", "10.0.0.1", false},
		{"10.0.0.1:9", "", "10.0.0.1", false},
	} {
		client, certain := clientAddress(parseAddress(c.peer), strings.Split(c.forwardedFor, "|"), proxies)
		equal(t, c.forwardedFor, fmt.Sprint(client, certain), fmt.Sprint(c.want, " ", c.certain))
	}
}
