package main

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const testWebhookSecret = "whsec_bWV0ZXJkIHRlc3Qgc2VjcmV0IG9mIDMyIGJ5dGVzISE="

// An inbox is a webhook receiver on loopback.
type inbox struct {
	mu         sync.Mutex
	status     int
	retryAfter string
	received   []reply
}

func newAlertRig(t *testing.T) (*rig, *inbox) { return newAlertRigFrom(t, newRig) }

func newAlertRigFrom(t *testing.T, open func(testing.TB, ...string) *rig) (*rig, *inbox) {
	t.Helper()
	in := &inbox{status: http.StatusNoContent}
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		in.mu.Lock()
		defer in.mu.Unlock()
		in.received = append(in.received, reply{t: t, request: "alert", header: request.Header, text: string(body)})
		w.Header().Set("Location", "/elsewhere")
		w.Header().Set("Retry-After", in.retryAfter)
		w.WriteHeader(in.status)
	}))
	t.Cleanup(receiver.Close)
	return open(t, "WEBHOOK_URL="+receiver.URL+"/token-in-url", "WEBHOOK_SECRET="+testWebhookSecret, "DEFAULT_DAILY_LIMIT=10"), in
}

// deliver answers due alerts with a status, and checks the data of those that came.
func (in *inbox) deliver(r *rig, status int, data ...string) []reply {
	r.t.Helper()
	in.mu.Lock()
	in.status, in.received = status, nil
	in.mu.Unlock()
	must(r.t, r.webhooks.deliverDue(context.Background()))
	in.mu.Lock()
	defer in.mu.Unlock()
	slices.SortFunc(in.received, func(a, b reply) int { return strings.Compare(a.text, b.text) })
	equal(r.t, "alerts", len(in.received), len(data))
	for i, message := range in.received {
		message.want(0, `"type":"usage.threshold_reached","data":{`+data[i]+`}`)
	}
	return in.received
}

func TestThresholdAlertsOncePerPeriod(t *testing.T) {
	r, in := newAlertRig(t)
	r.consume("7", "a", quantity(7)).want(200)
	in.deliver(r, 200)
	id := r.consume("7", "a").field("event_id")
	in.deliver(r, 200, `"user_id":7,"name":"daily_limit","threshold":80,"used":8,"limit":10,"from":"2027-03-10"`)

	r.void("7", id).want(200)
	r.consume("7", "a").want(200)
	r.losePower()
	r.runRetention()
	r.consume("7", "a").want(200)
	r.batch(usageBody("7", "a"), "{}").want(422)
	in.deliver(r, 200)
	r.batch(usageBody("7", "a"), usageBody("7", "a")).want(200)
	in.deliver(r, 200, `"threshold":100,"used":10`)

	r.advance(oneDay)
	r.record("7", "a", quantity(50)).want(201)
	in.deliver(r, 200, `"threshold":100,"from":"2027-03-11"`, `"threshold":80,"from":"2027-03-11"`)
}

func TestEachLimitAlertsOnItsOwn(t *testing.T) {
	r, in := newAlertRig(t)
	r.setQuota("7", `"daily_limit":"unlimited","monthly_limit":20,"endpoint_limits":{"a":10}`)
	r.record("7", "A", quantity(8)).want(201)
	in.deliver(r, 200, `"name":"endpoint_limits","endpoint":"a","threshold":80`)
	r.advance(oneDay)
	r.settle(r.hold("7", 1).field("hold_id"), 8).want(200)
	in.deliver(r, 200, `"name":"monthly_limit","threshold":80,"from":"2027-03-01","to":"2027-03-31","held":0,"remaining":4`)

	lastCycle := usageBody("7", "b", quantity(8), occurred("2027-02-20T00:00:00Z"))
	r.batch(lastCycle, usageBody("7", "b"), lastCycle).want(200)
	in.deliver(r, 200, `"name":"monthly_limit","threshold":80,"from":"2027-02-01","used":16`)
	r.status("7").want(200, `"remaining":3`)
}

func TestAlertIsRetriedAcrossRestartsFor72Hours(t *testing.T) {
	r, in := newAlertRig(t)
	r.record("7", "a", quantity(8)).want(201)
	first := in.deliver(r, http.StatusTemporaryRedirect, `"threshold":80`)[0]
	in.deliver(r, 500)
	r.losePower()
	r.advance(time.Second)
	in.deliver(r, 500, `"threshold":80`)
	r.advance(time.Second)
	in.deliver(r, 500)
	r.advance(71 * time.Hour)
	last := in.deliver(r, 500, `"threshold":80`)[0].wantHeader("Webhook-Id", first.header.Get("Webhook-Id"))
	equal(t, "the timestamp is the first attempt's", last.header.Get("Webhook-Timestamp") == first.header.Get("Webhook-Timestamp"), false)
	r.advance(time.Hour)
	in.deliver(r, 500, `"threshold":80`)
	r.advance(time.Hour)
	in.deliver(r, 200)
	contains(t, r.metricsPage(), "meterd_alerts_abandoned_total 1\n")
	equal(t, "the URL is logged", strings.Contains(r.finalLog(), "token-in-url"), false)
}

func TestChangedLimitArmsItsAlertsAgain(t *testing.T) {
	r, in := newAlertRig(t)
	r.record("7", "a", quantity(10)).want(201)
	in.deliver(r, 200, `"threshold":100`, `"threshold":80`)
	r.admin().put("/plans/pro", `{"daily_limit":100}`).want(200)
	r.setQuota("7", `"plan":"pro"`)
	r.record("7", "a", quantity(70)).want(201)
	in.deliver(r, 200, `"threshold":80,"limit":100`)
	r.setQuota("7", `"daily_limit":100`)
	r.restart()
	r.record("7", "a", quantity(20)).want(201)
	in.deliver(r, 200, `"threshold":100,"limit":100`)
}

func TestReceiverIsHeard(t *testing.T) {
	r, in := newAlertRig(t)
	for user, retryAfter := range map[string]func() string{
		"7": func() string { return "600" },
		"8": func() string { return r.now().Add(10 * time.Minute).Format(http.TimeFormat) },
	} {
		r.record(user, "a", quantity(8)).want(201)
		in.retryAfter = retryAfter()
		in.deliver(r, http.StatusTooManyRequests, `"threshold":80`)
		r.record(user, "a", quantity(2)).want(201)
		r.advance(599 * time.Second)
		in.retryAfter = ""
		in.deliver(r, 200)
		r.advance(time.Second)
		in.deliver(r, http.StatusGone, `"threshold":100`, `"threshold":80`)
		r.advance(oneDay)
		in.deliver(r, 200)
	}
	contains(t, r.metricsPage(), "meterd_alerts_abandoned_total 4\n")
}

func TestAlertsThatFailTogetherComeBackApart(t *testing.T) {
	r, in := newAlertRig(t)
	for user := range 10 {
		r.record(strconv.Itoa(user+1), "a", quantity(8)).want(201)
	}
	in.deliver(r, 500, slices.Repeat([]string{`"threshold":80`}, 10)...)
	waiting := r.alertsAfter(time.Second)
	equal(t, "their times differ", len(waiting) == 10 && waiting[9].Due.After(waiting[0].Due), true)
}

func TestAlertOutlivesAWrongClockAndADamagedNeighbour(t *testing.T) {
	r, in := newAlertRigFrom(t, newEmbeddedRig)
	r.record("7", "a", quantity(8)).want(201)
	must(t, r.store.write(func(c *writes) {
		for i := range maxAlertsAtOnce + 1 {
			c.put(newKey(tableOutbox).number(uint64(i)), []byte([]string{"{", "{}"}[i%2]))
		}
	}))
	r.jump(oneYear)
	in.deliver(r, 500, `"threshold":80`)
	r.jump(-oneYear)
	in.deliver(r, 200, `"threshold":80`)
	equal(t, "alerts that wait", r.records(tableOutbox), 0)
}

func TestMarkOfTheFirstReleaseYieldsToARaisedLimit(t *testing.T) {
	r, in := newAlertRigFrom(t, newEmbeddedRig)
	r.record("7", "a", quantity(8)).want(201)
	in.deliver(r, 200, `"threshold":80`)
	must(t, r.store.write(func(w *writes) {
		w.put(alertedKey("7", alertMark{periodStart: utcDay(r.now()), limit: string(dailyLimit), percent: 80}), nil)
	}))
	r.restart()
	r.record("7", "a").want(201)
	in.deliver(r, 200)
	r.setQuota("7", `"daily_limit":100`)
	r.record("7", "a", quantity(71)).want(201)
	in.deliver(r, 200, `"threshold":80,"limit":100`)
}

func TestDrawsOnGrantsDoNotArmAlertsAgain(t *testing.T) {
	r, in := newAlertRig(t)
	r.declare("input")
	r.setQuota("7", `"daily_limit":"unlimited",`+limits(entry("input", "month", 0)))
	r.addGrant("7", 1000, expiring("2027-03-11T00:00:00Z"))
	late, lateInMarch := occurred("2027-03-10T23:00:00Z"), occurred("2027-03-31T23:00:00Z")
	r.setTime("2027-03-11T01:00:00Z")
	r.record("7", "chat", input(1), late).want(201)
	in.deliver(r, 204, `"threshold":100,"used":1`, `"threshold":80,"used":1`)
	r.batch(usageBody("7", "chat", input(1), late), usageBody("7", "chat", input(1), late)).want(200)
	in.deliver(r, 204)

	r.addGrant("7", 997)
	r.record("7", "chat", input(897)).want(201)
	in.deliver(r, 204, `"threshold":80,"used":900,"remaining":100`)
	r.setTime("2027-04-01T01:00:00Z")
	r.record("7", "chat", input(85)).want(201)
	in.deliver(r, 204, `"threshold":80,"from":"2027-04-01","used":85`)
	for range 3 {
		r.record("7", "chat", input(1), lateInMarch).want(201)
		r.record("7", "chat", input(1)).want(201)
		in.deliver(r, 204)
	}
	r.record("7", "chat", input(9)).want(201)
	in.deliver(r, 204, `"threshold":100,"from":"2027-04-01","used":97`)
}
