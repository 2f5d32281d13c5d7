package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"
)

// wantPassing checks how many calls passed, and that the others were refused.
func wantPassing(t *testing.T, replies []reply, want int) {
	t.Helper()
	statuses := map[int]int{}
	for _, r := range replies {
		statuses[r.status]++
	}
	if statuses[200]+statuses[201] != want || statuses[429] != len(replies)-want {
		t.Errorf("got statuses %v, want %d to pass and the rest to get 429", statuses, want)
	}
}

func (c cluster) wantUsed(t *testing.T, user string, want int64) {
	t.Helper()
	for i, m := range c {
		if used := m.used(t, user); used != want {
			t.Errorf("instance %d says that %s used %d, want %d", i, user, used, want)
		}
	}
}

func (c cluster) gate(t *testing.T, instance int, key userKey, requestID string) reply {
	return c.resend(t, instance, "GET", "/gate", "", key.with("X-Forwarded-Method", "GET", "X-Forwarded-Uri", "/orders", "X-Gate-Request-Id", requestID)...)
}

const (
	defaultLimit = 20
	gateIDs      = "GATE_REQUEST_ID_HEADER=X-Gate-Request-Id"
)

// wantOneLedger checks the promises that span instances. They must have been started with oneLedgerSettings.
func wantOneLedger(t *testing.T, c cluster) {
	t.Run("exactly the limit passes", func(t *testing.T) { wantExactLimits(t, c) })
	t.Run("retries bill once", func(t *testing.T) { wantRetriesBilledOnce(t, c) })
	t.Run("a change binds the next call", func(t *testing.T) { wantChangesToBind(t, c) })
}

var oneLedgerSettings = []string{fmt.Sprint("DEFAULT_DAILY_LIMIT=", defaultLimit), gateIDs}

func TestPostgresInstancesActAsOne(t *testing.T) {
	db := startPostgres(t)
	c := startCluster(t, databaseURL(db.address), oneLedgerSettings...)
	load := c.startLoad(t)
	wantOneLedger(t, c)
	load.wantExactlyAcknowledged(t, db)
}

func wantExactLimits(t *testing.T, c cluster) {
	race := func(path string, passing int, users ...string) {
		t.Helper()
		wantPassing(t, together(3*passing, func(i int) reply {
			body := fmt.Sprintf(`{"user_id":%q,"endpoint":"x","quantity":1,"idempotency_key":"%d"}`, users[i/len(c)%len(users)], i)
			return c.resend(t, i, "POST", path, body)
		}), passing)
	}
	// A user's first calls have no row to lock, and each user gives only one chance to get that wrong.
	for i := range 10 {
		user := fmt.Sprint("new", i)
		race("/usage/consume", defaultLimit, user)
		c.wantUsed(t, user, defaultLimit)
	}
	race("/holds", defaultLimit, "holder")

	for i, quota := range []string{
		`{"user_id":"windowed","daily_limit":"unlimited","limits":[{"meter":"calls","per":"hour","limit":50}]}`,
		`{"user_id":"prepaid","daily_limit":"unlimited","limits":[{"meter":"units","per":"month","limit":10}]}`,
		`{"user_id":"team","daily_limit":70}`, `{"user_id":"ann","parent":"team"}`, `{"user_id":"zed","parent":"team"}`,
	} {
		c.at(i).admin(t, "POST", "/quotas", quota).want(t, 200)
	}
	for i := range 2 {
		c[i].admin(t, "POST", "/grants", `{"user_id":"prepaid","meter":"units","quantity":25}`).want(t, 201)
	}
	race("/usage/consume", 50, "windowed")
	race("/usage/consume", 60, "prepaid")
	race("/usage/consume", 70, "ann", "zed", "team")
	c.wantUsed(t, "team", 70)
	grants := decode[struct{ Grants []struct{ Drawn int } }](t, c[2].admin(t, "GET", "/grants?user_id=prepaid", "")).Grants
	if fmt.Sprint(grants) != "[{25} {25}]" {
		t.Errorf("the grants gave %v, want 25 each", grants)
	}
}

func wantRetriesBilledOnce(t *testing.T, c cluster) {
	const calls, tries = 15, 6
	for user, path := range map[string]string{"consumer": "/usage/consume", "recorder": "/usage"} {
		replies := together(calls*tries, func(i int) reply { return c.resend(t, i, "POST", path, usageBody(user, fmt.Sprint(i/tries))) })
		wantPassing(t, replies, len(replies))
		for same := range slices.Chunk(replies, tries) {
			first := decode[chargeReply](t, same[0]).EventID
			if slices.ContainsFunc(same, func(r reply) bool { return decode[chargeReply](t, r).EventID != first }) {
				t.Errorf("tries of one call got different events: %v", same)
			}
		}
		c.wantUsed(t, user, calls)
	}
	key := c[0].createKey(t, "asker")
	wantPassing(t, together(calls*tries, func(i int) reply { return c.gate(t, i, key, fmt.Sprint("ask", i/tries)) }), calls*tries)
	c.wantUsed(t, "asker", calls)
}

// wantChangesToBind lets every instance see the old state first, so that any cache of it would show.
func wantChangesToBind(t *testing.T, c cluster) {
	asks := 0
	wantGate := func(key userKey, status int) {
		t.Helper()
		for range c {
			asks++
			c.gate(t, asks, key, fmt.Sprint("ask", asks)).want(t, status)
		}
	}
	c[0].admin(t, "PUT", "/plans/tiny", `{"daily_limit":1}`).want(t, 200)
	for i, m := range c {
		user := fmt.Sprint("changing", i)
		key := m.createKey(t, user)
		setQuota := func(fields string) {
			m.admin(t, "POST", "/quotas", fmt.Sprintf(`{"user_id":%q,%s}`, user, fields)).want(t, 200)
		}
		wantGate(key, 200)
		setQuota(`"suspended":true`)
		wantGate(key, 403)
		setQuota(`"suspended":false,"plan":"tiny"`)
		wantGate(key, 429)
		m.admin(t, "PUT", "/plans/tiny", `{"daily_limit":100}`).want(t, 200)
		wantGate(key, 200)
		m.admin(t, "PUT", "/plans/tiny", `{"daily_limit":1}`).want(t, 200)
		wantGate(key, 429)
		m.admin(t, "DELETE", "/keys/"+key.ID, "").want(t, 204)
		wantGate(key, 401)

		date := dateFromToday(i - 10)
		wantOnItsOwnDay := func(want int) {
			t.Helper()
			for _, other := range c {
				other.machine(t, "POST", "/usage", fmt.Sprintf(`{"user_id":%q,"endpoint":"x","occurred_at":"%sT%sZ"}`, user, date, timeOfDay())).want(t, 201)
			}
			if total := decode[struct{ Total int }](t, m.admin(t, "GET", "/usage/"+user+"/breakdown?date="+date, "")).Total; total != want {
				t.Errorf("%s has %d events, want %d", date, total, want)
			}
		}
		wantOnItsOwnDay(len(c))
		m.admin(t, "POST", "/usage/close", `{"through":"`+date+`"}`).want(t, 200)
		wantOnItsOwnDay(len(c))
	}
}

// timeOfDay is a time in UTC that falls on the same date in middayZone.
func timeOfDay() string { return time.Now().UTC().Format(time.TimeOnly) }

func TestPostgresRaisesAndDeliversEachAlertOnce(t *testing.T) {
	const users, limit = 30, 10
	db, receiver := startPostgres(t), &alertReceiver{address: freeAddress(t)}
	receiver.listen(t, http.StatusOK)
	c := startCluster(t, databaseURL(db.address), fmt.Sprint("DEFAULT_DAILY_LIMIT=", limit), "WEBHOOK_URL=http://"+receiver.address, "WEBHOOK_SECRET="+alertSecret)
	wantPassing(t, together(2*users*limit, func(i int) reply {
		return c.resend(t, i, "POST", "/usage/consume", usageBody(fmt.Sprint(1+i/(2*limit)), fmt.Sprint(i)))
	}), users*limit)
	var want []string
	for user := 1; user <= users; user++ {
		want = append(want, fmt.Sprint(user, "@80"), fmt.Sprint(user, "@100"))
	}
	eventually(t, "no alert waits", func() bool { return db.sql(t, "meterd", "select count(*) from meterd.alerts") == "0" })
	wantAlerts(t, receiver.await(t, len(want), http.StatusOK), want...)
	receiver.mu.Lock()
	defer receiver.mu.Unlock()
	if len(receiver.attempts) != len(want) {
		t.Errorf("%d alerts came in %d deliveries", len(want), len(receiver.attempts))
	}
}
