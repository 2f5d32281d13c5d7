package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// moveLedger takes the steps of docs/postgres.md.
func moveLedger(t *testing.T, from, to *meterd) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "ledger.backup")
	succeeds(t, from.command("backup", file))
	from.stop(syscall.SIGTERM)
	succeeds(t, to.command("restore", file))
	succeeds(t, to.command("verify"))
	to.start(t)
}

// A customer is a pool and its member, with a record of every kind.
type customer struct {
	pool, member string
	key          userKey
	openHold     string
}

func (c *customer) keyedCall() string {
	return fmt.Sprintf(`{"user_id":%q,"endpoint":"=\"é\", 雪","quantities":{"tokens":90},"idempotency_key":"k"}`, c.member)
}

func writeCustomer(t *testing.T, m *meterd, name string) *customer {
	t.Helper()
	c := &customer{pool: name, member: name + "'s"}
	fill := strings.NewReplacer("POOL", c.pool, "MEMBER", c.member).Replace
	write := func(method, path, body string) chargeReply {
		t.Helper()
		r := send(t, method, m.url(fill(path)), fill(body), "X-Admin-Key", adminKey, "X-Machine-Key", machineKey)
		if r.status/100 != 2 {
			t.Fatalf("%s %s got %d %s", method, path, r.status, r.body)
		}
		return decode[chargeReply](t, r)
	}
	write("PUT", "/meters/tokens", `{"unit":"token"}`)
	write("PUT", "/plans/POOL", `{"daily_limit":1000,"limits":[{"meter":"tokens","per":"month","limit":50}]}`)
	write("POST", "/quotas", `{"user_id":"POOL","plan":"POOL","billing_day":15}`)
	write("POST", "/quotas", `{"user_id":"MEMBER","parent":"POOL","next_plan":"POOL","next_plan_on":"`+dateFromToday(9)+`"}`)
	write("POST", "/grants", `{"user_id":"POOL","meter":"tokens","quantity":50,"reason":"<b>","idempotency_key":"g"}`)
	write("POST", "/usage/consume", c.keyedCall()) // It draws on the grant, and raises an alert.
	write("POST", "/usage", `{"user_id":"POOL","endpoint":"old","occurred_at":"`+time.Now().AddDate(0, 0, -30).Format(time.RFC3339Nano)+`"}`)
	write("POST", "/usage/MEMBER/events/"+write("POST", "/usage", `{"user_id":"MEMBER","endpoint":"x"}`).EventID+"/void", `{"reason":"wrong"}`)
	const hold = `{"user_id":"MEMBER","endpoint":"x","quantity":5,"ttl_seconds":3600}`
	write("POST", "/holds/"+write("POST", "/holds", hold).HoldID+"/settle", `{"quantity":4}`)
	c.openHold, c.key = write("POST", "/holds", hold).HoldID, m.createKey(t, c.member)
	cluster{m}.gate(t, 0, c.key, "ask").want(t, 200)
	write("POST", "/usage", `{"user_id":"erased-POOL","endpoint":"x"}`)
	write("DELETE", "/users/erased-POOL", "")
	write("POST", "/usage/close", `{"through":"`+dateFromToday(-20)+`"}`)
	return c
}

// everyAnswer is what the admin can read, by path.
func everyAnswer(t *testing.T, m *meterd, customers ...*customer) map[string]string {
	t.Helper()
	days := "from=" + dateFromToday(-40) + "&to=" + dateFromToday(1)
	paths := []string{"/plans", "/meters", "/quotas", "/keys", "/audit?limit=1000", "/usage/overview?" + days}
	queries := []string{days, days + "&group=user", days + "&group=endpoint"}
	for _, back := range []int{0, -25, -50} {
		period := "period=" + dateFromToday(back)[:len("YYYY-MM")]
		queries = append(queries, period, period+"&group=meter", period+"&group=endpoint")
	}
	for _, query := range queries {
		paths = append(paths, "/usage/export?"+query, "/usage/export?format=jsonl&"+query)
	}
	for _, c := range customers {
		for _, user := range []string{c.pool, c.member} {
			paths = append(paths, "/quotas/"+user, "/grants?user_id="+user, "/usage/"+user+"/events?"+days, "/usage/"+user+"/breakdown?"+days)
		}
	}
	answers := map[string]string{}
	for _, path := range paths {
		r := m.admin(t, "GET", path, "").want(t, 200)
		answers[path] = r.header.Get("X-Closed-Through") + "\n" + r.body
	}
	return answers
}

func TestPostgresTakesALedgerAndGivesItBack(t *testing.T) {
	receiver := &alertReceiver{address: freeAddress(t)}
	settings := []string{middayZone(), "WEBHOOK_URL=http://" + receiver.address, "WEBHOOK_SECRET=" + alertSecret, "ALERT_THRESHOLDS=80"}
	m, url := startMeterd(t, settings...), databaseURL(startPostgres(t).address)
	var customers []*customer
	for i, next := range []*meterd{newInstance(t, url, settings...), newMeterd(t, settings...)} {
		customers = append(customers, writeCustomer(t, m, fmt.Sprint("team", i)))
		before := everyAnswer(t, m, customers...)
		moveLedger(t, m, next)
		m = next
		for path, answer := range everyAnswer(t, m, customers...) {
			if answer != before[path] {
				t.Errorf("after move %d, %s is\n%s\nand was\n%s", i+1, path, answer, before[path])
			}
		}
		c := customers[i]
		if r := m.machine(t, "POST", "/usage/consume", c.keyedCall()).want(t, 200); !decode[chargeReply](t, r).Duplicate {
			t.Errorf("a call from before the move was billed again: %s", r.body)
		}
		m.machine(t, "POST", "/holds/"+c.openHold+"/settle", `{"quantity":1}`).want(t, 200)
		send(t, "GET", m.url("/me"), "", c.key.with()...).want(t, 200)
	}
	receiver.listen(t, http.StatusOK)
	receiver.await(t, len(customers), http.StatusOK)
	failsSaying(t, newInstance(t, url).command("restore", "../testdata/format-2/backup"), "already holds a ledger")
}

// The digests are those of the first release's exports.
func TestPostgresRestoresAFormat1Backup(t *testing.T) {
	m := newInstance(t, databaseURL(startPostgres(t).address), "TIMEZONE=")
	succeeds(t, m.command("restore", "../testdata/format-1/backup"))
	succeeds(t, m.command("verify"))
	m.start(t)
	digests, err := os.ReadFile("../testdata/format-1-exports.txt")
	must(t, err)
	for line := range strings.Lines(string(digests)) {
		query, want, _ := strings.Cut(strings.TrimSpace(line), " ")
		if export := m.admin(t, "GET", "/usage/export?"+query, "").want(t, 200).body; fmt.Sprintf("%x", sha256.Sum256([]byte(export))) != want {
			t.Errorf("%s differs from the first release's:\n%s", query, export)
		}
	}
}

// The page's first SQL block makes a role, as which the others run.
func TestPostgresViewsAgreeWithTheAPI(t *testing.T) {
	db := startPostgres(t)
	m := newInstance(t, databaseURL(db.address))
	m.start(t)
	c := writeCustomer(t, m, "acme")
	blocks := pageBlocks(t, "sql")
	db.sql(t, "meterd", blocks[0])
	const asReader = "set role reports;"
	failsSaying(t, db.psql(t, "meterd", asReader+"table meterd.api_keys"), "permission denied")
	for _, query := range blocks[1:] {
		if db.sql(t, "meterd", asReader+query) == "" {
			t.Errorf("no rows came of %s", query)
		}
	}
	today := decode[struct{ Day string }](t, m.admin(t, "GET", "/quotas/acme", "")).Day
	for query, want := range map[string]int64{
		"daily_usage where meter = 'units' and is_billed and user_id = 'acme'":   m.used(t, c.pool),
		"daily_usage where meter = 'units' and is_own and user_id like 'acme_s'": m.used(t, c.member),
		"usage_events where not void and parent = 'acme'":                        m.used(t, c.pool),
		"daily_usage where meter = 'tokens' and is_billed and credited = 40":     90,
	} {
		if got := db.sql(t, "meterd", asReader+"select sum(quantity) from meterd."+query+" and date = '"+today+"'"); got != fmt.Sprint(want) {
			t.Errorf("%s sums to %s, want %d", query, got, want)
		}
	}
}

func TestPostgresRunningInstanceFollowsASecondRestore(t *testing.T) {
	db, embedded := startPostgres(t), startMeterd(t, middayZone())
	m := newInstance(t, databaseURL(db.address))
	for _, limit := range []int{1, 2} {
		embedded.admin(t, "PUT", "/plans/p", fmt.Sprintf(`{"daily_limit":%d}`, limit)).want(t, 200)
		embedded.admin(t, "POST", "/quotas", `{"user_id":"planned","plan":"p"}`).want(t, 200)
		embedded.admin(t, "POST", "/quotas", fmt.Sprintf(`{"user_id":"own","daily_limit":%d}`, limit)).want(t, 200)
		file := filepath.Join(t.TempDir(), "backup")
		succeeds(t, embedded.command("backup", file))
		db.sql(t, "meterd", "drop schema if exists meterd cascade")
		succeeds(t, m.command("restore", file))
		if m.process == nil {
			m.start(t)
		}
		for _, user := range []string{"planned", "own"} {
			wantPassing(t, together(3, func(i int) reply {
				return cluster{m}.resend(t, 0, "POST", "/usage/consume", usageBody(user, fmt.Sprint(i)))
			}), limit)
		}
	}
}
