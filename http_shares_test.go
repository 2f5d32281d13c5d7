package main

import (
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// sent writes a request, and lets the server do all that it can without the reply being read.
func sent(t *testing.T, conn net.Conn, request string) net.Conn {
	t.Helper()
	_, err := io.WriteString(conn, request)
	must(t, err)
	synctest.Wait()
	return conn
}

// reportFor stands in for a report that takes so long, since a real one takes no time in a bubble.
func reportFor(t *testing.T, shares *shareTable, user userID, lasts time.Duration) error {
	t.Helper()
	s, err := shares.enter(user, true)
	if err != nil {
		return err
	}
	defer shares.leave(s, true)
	end, err := shares.takeTurn(t.Context(), s)
	if err == nil {
		time.Sleep(lasts)
		end()
	}
	return err
}

func TestReportTimeRunsOutAndComesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		holder := r.holderOf("7")
		must(t, reportFor(t, r.server.shares, "7", 3*time.Second))
		holder.get("/usage/7/breakdown").want(200)
		must(t, reportFor(t, r.server.shares, "7", 2*time.Second))
		holder.get("/usage/7/events").want(429, `"code":"over_share"`).wantHeader("Retry-After", "5")
		holder.get("/me").want(200)
		time.Sleep(5 * time.Second)
		holder.get("/usage/7/events").want(200)
	})
}

func TestLightUserSkipsAQueueOfHeavyOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		holder, end := r.holderOf("7"), time.Now().Add(10*time.Second)
		const heavyReport = 50 * time.Millisecond
		var heavy sync.WaitGroup
		defer heavy.Wait()
		for i := range 50 * maxHolderReports {
			heavy.Go(func() {
				for time.Now().Before(end) {
					if reportFor(t, r.server.shares, userID(fmt.Sprint("heavy", i%50)), heavyReport) != nil {
						time.Sleep(heavyReport)
					}
				}
			})
		}
		for time.Sleep(3 * time.Second); time.Now().Before(end); time.Sleep(time.Second) {
			began := time.Now()
			r.admin().get("/usage/7/breakdown").want(200)
			equal(t, "the admin's wait", time.Since(began), 0)
			holder.get("/usage/7/breakdown").want(200)
			if waited := time.Since(began); waited > 500*time.Millisecond {
				t.Errorf("a light user waited %v", waited)
			}
		}
	})
}

func TestUnreadStatusRepliesCountAgainstTheShare(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, r *rig, dial func() net.Conn) {
		limits := make([]string, 200)
		for i := range limits {
			limits[i] = fmt.Sprintf(`"GET /e%d":1`, i)
		}
		r.setQuota("7", `"endpoint_limits":{`+strings.Join(limits, ",")+`}`)
		secret, _ := r.newKey("7")
		for range maxHolderCalls {
			sent(t, dial(), rawRequest("GET /me", "X-Api-Key: "+secret))
		}
		r.stranger().with("X-Api-Key", secret).get("/quotas/7").want(429, `"code":"over_share"`).wantHeader("Connection", "close")
	})
}

func TestKeyHoldersCannotFillTheConnections(t *testing.T) {
	inBubble(t, []string{"MAX_CONNECTIONS=4"}, func(t *testing.T, r *rig, dial func() net.Conn) {
		fillEndpoints(r, "7", "e", maxDayEndpoints)
		secret, _ := r.newKey("7")
		for range 4 {
			sent(t, dial(), rawRequest("GET /usage/7/breakdown", "X-Api-Key: "+secret))
		}
		equal(t, "status", roundTrip(t, dial(), rawPost("/usage", usageBody("8", "a"))), 201)
	})
}

func TestOnlyAWideBreakdownWaitsForAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "DEFAULT_DAILY_LIMIT=unlimited")
		for day := range 5 {
			fillEndpoints(r, "7", fmt.Sprint("day", day), maxDayEndpoints)
			r.advance(24 * time.Hour)
		}
		r.meter.wideBreakdowns <- struct{}{}
		wide := inBackground(func() reply { return r.breakdown("7", "from=2027-03-10&to=2027-03-14") })
		r.breakdown("7", "from=2027-03-10&to=2027-03-13").want(200, `"total":4000`)
		synctest.Wait()
		equal(t, "replies to the wide one", len(wide), 0)
		<-r.meter.wideBreakdowns
		(<-wide).want(200, `"total":5000`)
		equal(t, "slots still taken", len(r.meter.wideBreakdowns), 0)
	})
}
