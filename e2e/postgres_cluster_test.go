package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

var buildWithPostgres = sync.OnceValue(func() error { return buildMeterd(binary+"-postgres", "postgres") })

// newInstance prepares a meterd on a database. When the test ends, it must have kept nothing on disk and not have logged the password.
func newInstance(t *testing.T, url string, settings ...string) *meterd {
	t.Helper()
	must(t, buildWithPostgres())
	m := newMeterd(t, append([]string{"DATABASE_URL=" + url, middayZone()}, settings...)...)
	m.binary += "-postgres"
	t.Cleanup(func() {
		if _, err := os.Stat(m.dataDir); err == nil {
			t.Error("an instance made its DATA_DIR")
		}
		if m.process == nil {
			return
		}
		if strings.Contains(m.log(), databasePassword) {
			t.Error("an instance logged the password")
		}
		if t.Failed() {
			t.Logf("the instance at %s printed, besides requests:\n%.2000s", m.address, regexp.MustCompile(`.*"msg":"request".*\n`).ReplaceAllString(m.log(), ""))
		}
	})
	return m
}

// without drops one of the server's settings.
func (m *meterd) without(name string) *meterd {
	m.env = slices.DeleteFunc(m.env, func(setting string) bool { return strings.HasPrefix(setting, name+"=") })
	return m
}

// A cluster is three instances on one database. Their connections are named instance0 to instance2.
type cluster []*meterd

func launchCluster(t *testing.T, url string, settings ...string) (c cluster) {
	t.Helper()
	for i := range 3 {
		m := newInstance(t, fmt.Sprint(url, "&application_name=instance", i), settings...)
		m.process = launch(t, m.command())
		t.Cleanup(func() { m.stop(syscall.SIGKILL) }) // It may be frozen.
		c = append(c, m)
	}
	return c
}

func startCluster(t *testing.T, url string, settings ...string) cluster {
	t.Helper()
	c := launchCluster(t, url, settings...)
	for _, m := range c {
		m.awaitServing(t)
	}
	return c
}

func (c cluster) at(i int) *meterd { return c[i%len(c)] }

// impatient gives up on a call before meterd does, so that a resent call can meet its first try.
var impatient = proxyClient{Client: &http.Client{Timeout: 3 * time.Second, Transport: client.Transport}}

// resend does what the docs ask of a back end: after a 503 or a broken connection it sends the same call to the next instance.
func (c cluster) resend(t *testing.T, first int, method, path, body string, headers ...string) (r reply) {
	var err error
	for i, deadline := first, time.Now().Add(time.Minute); time.Now().Before(deadline) && t.Context().Err() == nil; i++ {
		r, err = impatient.try(method, c.at(i).url(path), strings.NewReader(body), append([]string{"X-Machine-Key", machineKey}, headers...)...)
		if err == nil && r.status != http.StatusServiceUnavailable {
			return r
		}
		time.Sleep(20 * time.Millisecond)
	}
	t.Errorf("%s %s never got through: %v %s", path, body, err, r.body)
	return r
}

// together makes calls from many goroutines at once.
func together(calls int, call func(i int) reply) []reply {
	replies := make([]reply, calls)
	var next atomic.Int64
	var callers sync.WaitGroup
	for range min(calls, 48) {
		callers.Go(func() {
			for i := int(next.Add(1)) - 1; i < calls; i = int(next.Add(1)) - 1 {
				replies[i] = call(i)
			}
		})
	}
	callers.Wait()
	return replies
}

func usageBody(user, key string) string {
	return fmt.Sprintf(`{"user_id":%q,"endpoint":"x","idempotency_key":%q}`, user, key)
}

type chargeReply struct {
	EventID   string `json:"event_id"`
	HoldID    string `json:"hold_id"`
	Duplicate bool
}

// A resendingLoad charges the members of one pool through every instance, so that all its calls need the same lock.
type resendingLoad struct {
	cluster  cluster
	progress [12]atomic.Int64 // by caller
	isDone   atomic.Bool
	callers  sync.WaitGroup

	mu           sync.Mutex
	events       []string // those that were acknowledged
	lastAnswer   time.Time
	longestPause time.Duration
}

const loadPool = "load"

func loadMember(caller int) string { return fmt.Sprint("member", caller%4) }

func (c cluster) startLoad(t *testing.T) *resendingLoad {
	t.Helper()
	l := &resendingLoad{cluster: c}
	c[0].admin(t, "POST", "/quotas", `{"user_id":"`+loadPool+`","daily_limit":1000000}`).want(t, 200)
	for caller := range l.progress {
		c[0].admin(t, "POST", "/quotas", fmt.Sprintf(`{"user_id":%q,"parent":%q}`, loadMember(caller), loadPool)).want(t, 200)
	}
	t.Cleanup(l.stop)
	for caller := range l.progress {
		l.callers.Go(func() {
			for n := 0; n < 20_000 && !l.isDone.Load() && l.charge(t, caller, n); n++ {
				l.progress[caller].Add(1)
			}
		})
	}
	l.awaitProgress(t)
	return l
}

// charge bills one unit, by turns with a consume, a record, and a hold that another instance settles.
func (l *resendingLoad) charge(t *testing.T, caller, n int) bool {
	var charged chargeReply
	post := func(instance int, path, body string) bool {
		r := l.cluster.resend(t, instance, "POST", path, body)
		if r.status/100 != 2 || json.Unmarshal([]byte(r.body), &charged) != nil {
			t.Errorf("%s %s got %d %s", path, body, r.status, r.body)
			return false
		}
		return true
	}
	body := fmt.Sprintf(`{"user_id":%q,"endpoint":"x","quantity":1,"idempotency_key":"%d-%d"}`, loadMember(caller), caller, n)
	if !post(caller, []string{"/usage/consume", "/usage", "/holds"}[n%3], body) ||
		charged.HoldID != "" && !post(caller+1, "/holds/"+charged.HoldID+"/settle", `{"quantity":1}`) {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.events != nil {
		l.longestPause = max(l.longestPause, time.Since(l.lastAnswer))
	}
	l.events, l.lastAnswer = append(l.events, charged.EventID), time.Now()
	return true
}

// awaitProgress returns once every caller has got some more calls through.
func (l *resendingLoad) awaitProgress(t *testing.T) {
	t.Helper()
	for caller := range l.progress {
		goal := l.progress[caller].Load() + 2
		eventually(t, "every caller gets through", func() bool { return l.progress[caller].Load() >= goal || t.Failed() })
	}
}

func (l *resendingLoad) stop() {
	l.isDone.Store(true)
	l.callers.Wait()
}

// wantExactlyAcknowledged ends the load, and requires that the database holds its acknowledged events and no others.
func (l *resendingLoad) wantExactlyAcknowledged(t *testing.T, db *postgres) {
	t.Helper()
	l.awaitProgress(t)
	l.stop()
	stored := strings.Fields(db.sql(t, "meterd", "select event_id from meterd.usage_events where parent = '"+loadPool+"'"))
	slices.Sort(stored)
	if slices.Sort(l.events); !slices.Equal(stored, l.events) {
		t.Errorf("the %d stored events are not the %d that were acknowledged", len(stored), len(l.events))
	}
	for i := range l.cluster {
		status := decode[struct{ Used, Held int }](t, l.cluster.resend(t, i, "GET", "/quotas/"+loadPool, "").want(t, 200))
		if status.Used != len(l.events) || status.Held != 0 {
			t.Errorf("instance %d says %+v, want %d used and none held", i, status, len(l.events))
		}
	}
	succeeds(t, l.cluster[0].command("verify"))
	t.Logf("%d calls were acknowledged; none was for %v at the longest", len(l.events), l.longestPause.Round(10*time.Millisecond))
}
