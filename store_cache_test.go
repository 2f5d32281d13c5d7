package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestCacheCountsItsSizeTruly(t *testing.T) {
	long := strings.Repeat("x", 200)
	for name, use := range map[string]func(r *rig, user string){
		"one call": func(r *rig, user string) { r.consume(user, "a").want(200) },
		"long paths": func(r *rig, user string) {
			fillEndpoints(r, user, long+user, 30)
		},
		"long endpoint limits": func(r *rig, user string) {
			var limits []string
			for i := range 10 {
				limits = append(limits, fmt.Sprintf(`"GET /%s/{id}/%d":5`, long, i))
			}
			r.setQuota(user, `"monthly_limit":9,"endpoint_limits":{`+strings.Join(limits, ",")+`}`)
			r.gate("/gate", r.keyOf(user), "/a")
			r.status(user).want(200)
		},
		"holds, meters and grants": func(r *rig, user string) {
			r.setQuota(user, `"parent":"pool","limits":[{"meter":"input","per":"month","limit":0}]`)
			for i := range 4 {
				r.grant(user, "input", 100, `"reason":"`+long+long+`"`).want(201)
				r.hold(user, 1, quantities(`"input":1`)).want(201)
				r.consume(user, fmt.Sprint(i), quantities(`"input":1,"output":1`)).want(200)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newEmbeddedRig(t, "DEFAULT_DAILY_LIMIT=unlimited")
			r.declare("input", "output")
			for user := range 400 {
				use(r, fmt.Sprint(user+1))
			}
			counted := r.ledger.accounts.bytes()
			liveHeap() // Pools let go of their buffers only at the second collection.
			taken := liveHeap()
			r.ledger.accounts = newAccountCache(r.ledger.roomForAccounts, r.store.isSynced)
			if taken -= liveHeap(); counted < taken*9/10 || counted > 2*taken {
				t.Fatalf("the accounts took %d bytes, and were counted as %d", taken, counted)
			}
		})
	}
}

func (r *rig) keyOf(user string) string {
	secret, _ := r.newKey(user)
	return secret
}

// One rig keeps every account in memory. Another packs them all after each call. The last keeps none, and loses power now and then.
func TestEvictionsAndPowerLossChangeNoAnswer(t *testing.T) {
	const packingCache = 8 << 20
	run := func(cache int64) (answers []string) {
		r, random := prepareRig(t, "DEFAULT_DAILY_LIMIT=unlimited"), rand.New(rand.NewPCG(7, 8))
		r.cache = cache
		r.open()
		r.declare("input")
		const limits = `"endpoint_limits":{"é1":900},"limits":[{"meter":"input","per":"month","limit":300},{"meter":"calls","per":"month","limit":900,"endpoint":"É1"}]`
		users := []string{"1", "2", "3", "org"}
		for _, user := range users {
			r.setQuota(user, limits)
		}
		var holds []string
		var events [][2]string
		for step := range 600 {
			user, cost := users[random.IntN(4)], quantities(`"input":%d`, random.IntN(40))
			name := []string{"é1", "É1", "é10", "é", fmt.Sprint("é", step)}[random.IntN(5)]
			var answer reply
			switch random.IntN(12) {
			case 0:
				answer = r.tryQuota(user, []string{`"parent":"org"`, `"parent":"org"`, `"parent":null`}[random.IntN(3)])
			case 1:
				answer = r.grant(user, "input", 200, fmt.Sprintf(`"expires_at":%q`, r.ago(-time.Duration(1+step)*time.Hour)))
			case 2:
				if answer = r.hold(user, 1, cost); answer.status == 201 {
					holds = append(holds, answer.field("hold_id"))
				}
			case 3:
				if len(holds) > 0 {
					answer = r.settleWith(holds[random.IntN(len(holds))], cost)
				}
			case 4:
				if len(events) > 0 {
					ev := events[random.IntN(len(events))]
					answer = r.void(ev[0], ev[1])
				}
			case 5:
				answer = r.record(user, name, cost, occurred(r.ago(time.Duration(random.IntN(50))*time.Hour))).want(201)
				events = append(events, [2]string{user, answer.field("event_id")})
			case 6:
				fillEndpoints(r, user, "é", 20)
			default:
				answer = r.consume(user, name, cost, keyed(fmt.Sprint(random.IntN(300))))
			}
			r.advance(time.Duration(random.IntN(2)*random.IntN(20)) * time.Minute)
			if cache == packingCache {
				r.packAccounts()
			} else if step%97 == 0 && cache == 0 {
				r.losePower()
			}
			answers = append(answers, fmt.Sprint(step, answer.status, r.status(user).text, r.breakdown("org", "from=2027-03-01&to=2027-03-31").text))
		}
		r.verified()
		return append(answers, r.export("period=2027-03&group=meter"), r.admin().get("/usage/overview").text)
	}
	want := run(maxAccountBytes)
	for _, cache := range []int64{packingCache, 0} {
		for i, got := range run(cache) {
			equal(t, "the answer", got, want[i])
		}
	}
}

// packAccounts evicts every account into its shard's packed table.
func (r *rig) packAccounts() {
	c := r.ledger.accounts
	for i := range c.shards {
		c.used.Add(c.budget())
		for len(c.shards[i].accounts) > 0 {
			c.evict(&c.shards[i])
		}
		c.used.Add(-c.budget())
	}
}

func TestPackedAccountsNeedNoRead(t *testing.T) {
	const users = 6000
	r := prepareRig(t)
	r.cache = leastFilterBytes + 1<<20 // This holds 1,000 accounts that are not packed.
	r.open()
	for range 3 {
		for user := range users {
			r.consume(fmt.Sprint(user+1), "a").want(200)
		}
	}
	must(t, r.store.write(func(w *writes) { w.deleteRange(key{tableCounters}, key{tableDays + 1}) }))
	remembered := 0
	for user := range users {
		if r.consume(fmt.Sprint(user+1), "a").field("used") == "4" {
			remembered++
		}
	}
	if bytes := r.ledger.accounts.bytes(); remembered < users*99/100 || bytes > 1<<20 {
		t.Fatalf("%d of %d users were in memory, in %d bytes", remembered, users, bytes)
	}
}

func TestErasureReachesAPackedAccount(t *testing.T) {
	r := newEmbeddedRig(t)
	r.setQuota("7", `"parent":"org"`)
	r.consume("7", "a").want(200)
	r.setQuota("7", `"parent":null`)
	r.packAccounts()
	r.admin().delete("/users/org").want(200)
	r.packAccounts()
	r.setQuota("7", `"parent":"org"`)
	r.consume("7", "a").want(200)
	r.breakdown("org", "").want(200, `"members":[{"user_id":7,"count":1}]`)
	r.verified()
}

func TestSumOfAnEndpointSeesWritesThatAreNotOnDisk(t *testing.T) {
	r, log := newSwitchedRig(t)
	r.setQuota("7", `"endpoint_limits":{"a":9},"limits":[{"meter":"units","per":"month","limit":99,"endpoint":"a"}]`)
	r.batch(usageBody("7", "a", quantity(2)), usageBody("7", "A", quantity(3)), usageBody("7", "b")).want(200)
	r.restart()
	log.stall()
	first := inBackground(func() reply { return r.record("8", "a") })
	eventually(t, "a call is syncing", log.waiting.Load)
	queued := inBackground(func() reply { return r.record("7", "A", quantity(3)) })
	eventually(t, "the record is queued", func() bool { return r.submitted() == 1 })
	last := inBackground(func() reply { return r.consume("7", "a") })
	eventually(t, "the last room is taken", func() bool { return r.submitted() == 2 })
	log.resume()
	equal(t, "statuses", [3]int{(<-first).status, (<-queued).status, (<-last).status}, [3]int{201, 201, 200})
	r.consume("7", "a").want(429)
}

func TestEachSpellingFindsAllAndReadsFew(t *testing.T) {
	r, random := newEmbeddedRig(t), rand.New(rand.NewPCG(9, 10))
	letters := []string{"k", "K", "\u212a", "i", "İ", "/", "é", "É"}
	word := func() (name endpoint) {
		for range 1 + random.IntN(4) {
			name += endpoint(letters[random.IntN(len(letters))])
		}
		return name
	}
	stored := map[counterName]bool{}
	must(t, r.store.write(func(w *writes) {
		for range 3000 {
			name := counterName{day(1 + random.IntN(3)), book(random.IntN(3)), word()}
			stored[name] = true
			w.putCounter("7", &counter{counterName: name})
		}
		for i := range 1000 {
			w.putCounter("8", &counter{counterName: counterName{1, ownBook, endpoint(fmt.Sprint("GET /items/", 1000+i))}})
		}
		// These cannot be decoded, so a sum that reads them fails.
		for _, i := range []int{1001, 1250, 1511, 1999} {
			w.put(counterKey("8", counterName{1, ownBook, endpoint(fmt.Sprint("GET /items/", i))}), nil)
		}
	}))
	for range 100 {
		name, lacking := word(), 0
		for c := range stored {
			if c.day <= 2 && name.includes(c.endpoint) {
				lacking++
			}
		}
		must(t, r.store.eachSpelling("7", span{1, 2}, name, func(*counter) { lacking-- }))
		equal(t, "counters of "+string(name)+" that were not found", lacking, 0)
	}
	found := 0
	must(t, r.store.eachSpelling("8", span{1, 1}, "get /ITEMS/1555", func(*counter) { found++ }))
	equal(t, "counters", found, 1)
}

func TestWindowsOfBusyUsersOutlastAFlood(t *testing.T) {
	const budget = 256 << 10
	table, now := newWindowTable(budget, new(atomic.Int64)), mustTime(t, testStart)
	counted := func(used int64) []window { return []window{{calls, perWindow, "", used, now.Add(time.Minute)}} }
	table.set("busy", counted(50), now)
	for user := range 20_000 {
		table.set(userID(fmt.Sprint(user)), counted(1), now)
	}
	equal(t, "the busy user's windows", len(table.get("busy")), 1)
	if users := table.size(); users > budget/150 || users+table.evictions.Load() != 20_001 {
		t.Fatalf("%d users are kept, and %d were evicted", users, table.evictions.Load())
	}
	if held := shareMemory(defaultMemory).windows / int64(windowBytes("1234567", counted(1))); held < 200_000 {
		t.Fatalf("by default, only %d users can have a window", held)
	}
}

func TestOneHashIsNeverTwoUsersKey(t *testing.T) {
	r := newEmbeddedRig(t)
	wantStatuses(t, concurrently(50, func(i int) reply {
		return r.admin().post("/keys", `{"user_id":%d,"key_sha256":"%s"}`, i+1, strings.Repeat("ab", 32))
	}), map[int]int{201: 1, 409: 49})
}

func TestWalksListTheActiveAmongIdleUsers(t *testing.T) {
	r, random := newEmbeddedRig(t), rand.New(rand.NewPCG(11, 12))
	today, active := utcDay(r.now()), map[day][]userID{}
	for n := range 150 {
		for range 1 + random.IntN(2) {
			user, ago := userID(fmt.Sprint(n+1)), random.IntN(8)
			r.record(string(user), "a", occurred(r.ago(time.Duration(ago)*oneDay))).want(201)
			active[today-day(ago)] = append(active[today-day(ago)], user)
		}
	}
	for _, days := range []span{{today, today}, {today - 5, today - 3}, {today - 7, today}, {today + 1, today + 2}} {
		var want, walked, totalled []userID
		for d := days.from; d <= days.to; d++ {
			want = append(want, active[d]...)
		}
		events := int64(len(want))
		slices.SortFunc(want, func(a, b userID) int { return bytes.Compare(key{}.user(a), key{}.user(b)) })
		must(t, r.ledger.read(t.Context(), func(v view) error {
			return firstError(v.eachUser(days, func(h history) error {
				walked = append(walked, h.user())
				return nil
			}), v.userTotals(days, func(user userID, sum total) error {
				totalled, events = append(totalled, user), events-sum.Count
				return nil
			}))
		}))
		want = slices.Compact(want)
		must(t, r.ledger.read(t.Context(), func(v view) error {
			return v.eachCurrentUser(today, func(h history) error {
				lacking := h.used(days, "").Count
				err := h.counters(days, func(c *counter) error {
					lacking -= c.Count
					return nil
				})
				equal(t, "the difference of a current user's sum from the counters", lacking, 0)
				return err
			})
		}))
		equal(t, "the users, their totals' users, and the events left out", fmt.Sprint(walked, totalled, events), fmt.Sprint(want, want, 0))
	}
}

func TestEqualQuotasKeepTheirOwnTimes(t *testing.T) {
	for _, stored := range []string{testStart, "2027-03-11T00:00:00.5Z", testStart} {
		q, _, err := decodeQuota(encodeDocument(&quota{Plan: "pro", UpdatedAt: mustTime(t, stored)}))
		must(t, err)
		equal(t, "the quota", fmt.Sprint(q.Plan, " ", q.UpdatedAt.Format(time.RFC3339Nano)), "pro "+stored)
	}
	_, _, err := decodeQuota([]byte(`{"plan":"pro","updated_at":`))
	equal(t, "damage is reported", errors.Is(err, errDamagedRecord), true)
}
