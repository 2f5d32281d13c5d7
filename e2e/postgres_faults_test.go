package e2e

import (
	"bytes"
	"fmt"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// freezeWithLocks stops an instance at a moment when it is in a transaction, and holds the locks that the others need.
func (c cluster) freezeWithLocks(t *testing.T, db *postgres, i int) {
	t.Helper()
	holding := fmt.Sprintf(`select count(*) from pg_stat_activity where application_name = 'instance%d'
		and state = 'idle in transaction' and backend_xid is not null`, i)
	eventually(t, "an instance is caught in a transaction", func() bool {
		must(t, c[i].cmd.Process.Signal(syscall.SIGSTOP))
		if db.sql(t, "meterd", holding) != "0" {
			return true
		}
		must(t, c[i].cmd.Process.Signal(syscall.SIGCONT))
		return false
	})
}

func TestPostgresOutlivesKilledInstances(t *testing.T) {
	db := startPostgres(t)
	c := startCluster(t, databaseURL(db.address))
	load := c.startLoad(t)
	for i := range 2 * len(c) {
		if i < len(c) {
			c.freezeWithLocks(t, db, i)
		}
		c.at(i).stop(syscall.SIGKILL)
		load.awaitProgress(t)
		c.at(i).start(t)
	}
	load.wantExactlyAcknowledged(t, db)
}

func TestPostgresOutlivesAFrozenInstance(t *testing.T) {
	db := startPostgres(t)
	c := startCluster(t, databaseURL(db.address))
	load := c.startLoad(t)
	c.freezeWithLocks(t, db, 0)
	// Each caller needs the frozen locks, and those of the frozen instance have to resend.
	goal := load.progress[0].Load() + 2
	eventually(t, "the others take over", func() bool { return load.progress[0].Load() >= goal })
	must(t, c[0].cmd.Process.Signal(syscall.SIGCONT))
	load.wantExactlyAcknowledged(t, db)
}

// wantAway requires a 503 for each kind of call, and a process that says it is alive and not ready.
func (c cluster) wantAway(t *testing.T, key userKey) {
	t.Helper()
	calls := [][]string{
		{"POST", "/usage/consume", usageBody("away", "once"), "X-Machine-Key", machineKey},
		{"POST", "/usage/check", `{"user_id":"away"}`, "X-Machine-Key", machineKey},
		{"GET", "/gate", "", "X-Machine-Key", machineKey, "X-API-Key", key.Key, "X-Forwarded-Method", "GET", "X-Forwarded-Uri", "/"},
		{"GET", "/usage/away/breakdown", "", "X-Admin-Key", adminKey},
		{"GET", "/usage/export?period=2027-01", "", "X-Admin-Key", adminKey},
		{"PUT", "/plans/away", `{"daily_limit":1}`, "X-Admin-Key", adminKey},
	}
	// A busy machine may be late once, so the time is a condition to wait for.
	eventually(t, "calls fail within 5 seconds", func() bool {
		started := time.Now()
		for i, r := range together(len(calls), func(i int) reply {
			r, _ := trySend(calls[i][0], c.at(i).url(calls[i][1]), calls[i][2], calls[i][3:]...)
			return r
		}) {
			if r.status != 503 || r.header.Get("Retry-After") == "" {
				t.Fatalf("%s got %d %s, want 503 with Retry-After", calls[i][1], r.status, r.body)
			}
		}
		return time.Since(started) < 5*time.Second
	})
	c[0].internal(t, "/readyz").want(t, 503)
	c[0].internal(t, "/healthz").want(t, 200)
}

func (c cluster) awaitReady(t *testing.T) {
	t.Helper()
	for _, m := range c {
		eventually(t, "an instance is ready", func() bool { return m.internal(t, "/readyz").status == 200 })
	}
}

func TestPostgresRecoversFromCrashesOfTheDatabase(t *testing.T) {
	db := startPostgres(t)
	c := startCluster(t, databaseURL(db.address))
	key, load := c[0].createKey(t, "away"), c.startLoad(t)
	for range 2 {
		db.crash()
		c.wantAway(t, key)
		db.start(t)
		c.awaitReady(t)
		load.awaitProgress(t)
	}
	load.wantExactlyAcknowledged(t, db)

	// With no load, no later commit carries an earlier one to the disk.
	for _, write := range []func(){
		func() { c[0].machine(t, "POST", "/usage", usageBody("quiet", "last")).want(t, 201) },
		func() { c[0].admin(t, "PUT", "/plans/last", `{"daily_limit":1}`).want(t, 200) },
	} {
		write()
		db.crash()
		db.start(t)
		c.awaitReady(t)
	}
	c.wantUsed(t, "quiet", 1)
	c[1].admin(t, "GET", "/plans/last", "").want(t, 200)
}

func confirmsCommit(isReply bool, data []byte) bool {
	return isReply && bytes.Contains(data, []byte("COMMIT\x00"))
}

func TestPostgresConnectionCutDuringCommit(t *testing.T) {
	db := startPostgres(t)
	network := startRelay(t, db.address)
	c := startCluster(t, databaseURL(network.address))

	network.cutWhen(confirmsCommit)
	lost := c[0].machine(t, "POST", "/usage/consume", usageBody("cut", "once")).want(t, 503)
	if code := decode[struct{ Code string }](t, lost).Code; code != "store_unavailable" {
		t.Errorf("a commit of unknown fate got %s", lost.body)
	}
	c[0].machine(t, "POST", "/usage/consume", `{"user_id":"keyless","endpoint":"x"}`).want(t, 503)
	network.stopCutting()
	if again := c.resend(t, 1, "POST", "/usage/consume", usageBody("cut", "once")).want(t, 200); !decode[chargeReply](t, again).Duplicate {
		t.Errorf("the resent call got %s, want a duplicate", again.body)
	}
	c.wantUsed(t, "cut", 1)
	c.wantUsed(t, "keyless", 1) // meterd itself repeats no commit.

	// Under load, some commits lose their answer, and some never reach the server.
	load := c.startLoad(t)
	var commits, writes atomic.Int64
	network.cutWhen(func(isReply bool, data []byte) bool {
		return confirmsCommit(isReply, data) && commits.Add(1)%7 == 0 || !isReply && bytes.Contains(data, []byte(loadPool)) && writes.Add(1)%23 == 0
	})
	eventually(t, "many commits are cut", func() bool { return commits.Load() > 20*7 })
	network.stopCutting()
	load.wantExactlyAcknowledged(t, db)
}

func TestPostgresFailsOverToASynchronousStandby(t *testing.T) {
	primary := startPostgres(t)
	standby, _ := primary.startStandby(t)
	c := startCluster(t, databaseURL(standby.address, primary.address)) // The URL's order must not matter.
	load := c.startLoad(t)
	primary.crash()
	standby.promote(t)
	c.awaitReady(t)
	load.wantExactlyAcknowledged(t, standby)
}

// A machine that is lost closes no connection.
func TestPostgresFailsOverFromAPrimaryThatFallsSilent(t *testing.T) {
	primary := startPostgres(t)
	standby, link := primary.startStandby(t)
	network := startRelay(t, primary.address)
	c := startCluster(t, databaseURL(network.address, standby.address))
	key, load := c[0].createKey(t, "away"), c.startLoad(t)
	link.isSilent.Store(true)
	network.isSilent.Store(true)
	c.wantAway(t, key)
	standby.promote(t)
	promoted := time.Now()
	load.awaitProgress(t)
	t.Logf("every caller got through within %v of the promotion", time.Since(promoted).Round(10*time.Millisecond))
	c.awaitReady(t)
	load.wantExactlyAcknowledged(t, standby)
}

// When the wait for a standby is cancelled, the primary keeps the commit, and shows it to the next try.
func TestPostgresAcknowledgesNothingThatTheStandbyLacks(t *testing.T) {
	primary := startPostgres(t)
	standby, link := primary.startStandby(t)
	c := startCluster(t, databaseURL(primary.address, standby.address))
	key := c[0].createKey(t, "leaver")
	link.isSilent.Store(true)
	for _, call := range [][]string{
		{"POST", "/usage/consume", usageBody("unsure", "once"), "X-Machine-Key", machineKey},
		{"PUT", "/plans/unsure", `{"daily_limit":1}`, "X-Admin-Key", adminKey},
		{"POST", "/quotas", `{"user_id":"unsure","suspended":false}`, "X-Admin-Key", adminKey},
		{"DELETE", "/keys/" + key.ID, "", "X-Admin-Key", adminKey},
	} {
		for _, m := range c[:2] {
			answer := make(chan reply, 1)
			go func() {
				r, _ := trySend(call[0], m.url(call[1]), call[2], call[3:]...)
				answer <- r
			}()
			eventually(t, "the call ends", func() bool {
				primary.sql(t, "postgres", "select pg_cancel_backend(pid) from pg_stat_activity where wait_event = 'SyncRep'")
				return len(answer) > 0
			})
			if r := <-answer; r.status != 503 {
				t.Errorf("%s %s got %d %s, want 503", call[0], call[1], r.status, r.body)
			}
		}
	}
	primary.crash()
	standby.promote(t)
	c.awaitReady(t)
	c.wantUsed(t, "unsure", 0)
	c.resend(t, 0, "POST", "/usage/consume", usageBody("unsure", "once")).want(t, 200)
	c.wantUsed(t, "unsure", 1)
	succeeds(t, c[0].command("verify"))
}

// A locked event stands for the millions that make an erasure slow.
func TestPostgresDecidesWhileErasuresWait(t *testing.T) {
	const erasures = 30 // more than an instance has connections
	db := startPostgres(t)
	m := newInstance(t, databaseURL(db.address))
	m.start(t)
	for i := range erasures {
		m.machine(t, "POST", "/usage", usageBody(fmt.Sprint("leaver", i), "once")).want(t, 201)
	}
	release := db.holdLocks(t, "select from meterd.events for update")
	answers := make(chan []reply, 1)
	go func() {
		answers <- together(erasures, func(i int) reply {
			r, _ := trySend("DELETE", m.url(fmt.Sprint("/users/leaver", i)), "", "X-Admin-Key", adminKey)
			return r
		})
	}()
	eventually(t, "every erasure has begun", func() bool {
		return db.sql(t, "meterd", "select count(*) from meterd.erasures") == fmt.Sprint(erasures)
	})
	m.machine(t, "POST", "/usage/consume", usageBody("stayer", "once")).want(t, 200)
	m.internal(t, "/readyz").want(t, 200)
	release()
	wantPassing(t, <-answers, erasures)
	succeeds(t, m.command("verify"))
}
