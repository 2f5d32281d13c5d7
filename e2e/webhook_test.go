package e2e

import (
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

func signingSecret(key string) string {
	return "whsec_" + base64.StdEncoding.EncodeToString([]byte(key))
}

var alertSecret = signingSecret("the e2e tests' signing key")

// neverAnswer is the status of a receiver that hangs.
const neverAnswer = 0

// An alertReceiver keeps every attempt to deliver an alert.
type alertReceiver struct {
	address string
	status  atomic.Int64
	waiting atomic.Int64 // attempts that it has left hanging

	mu       sync.Mutex
	attempts []reply // each with the status that it was given
}

func (r *alertReceiver) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return // the sender was killed
	}
	status := int(r.status.Load())
	r.mu.Lock()
	r.attempts = append(r.attempts, reply{status, request.Header, string(body)})
	r.mu.Unlock()
	if status == neverAnswer {
		r.waiting.Add(1)
		defer r.waiting.Add(-1)
		<-request.Context().Done()
		return
	}
	w.WriteHeader(status)
}

func (r *alertReceiver) listen(t *testing.T, status int) {
	t.Helper()
	r.status.Store(int64(status))
	listener, err := net.Listen("tcp", r.address)
	must(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: r}}
	server.Start()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
}

// await returns, by webhook-id, the attempts that got a status, once so many alerts have had it.
func (r *alertReceiver) await(t *testing.T, alerts, status int) map[string]reply {
	t.Helper()
	byID := map[string]reply{}
	eventually(t, fmt.Sprintf("%d alerts get status %d", alerts, status), func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, attempt := range r.attempts {
			if attempt.status == status {
				byID[attempt.header.Get("Webhook-Id")] = attempt
			}
		}
		return len(byID) >= alerts
	})
	return byID
}

// startAlerting returns a receiver that does not listen yet.
func startAlerting(t *testing.T) (*meterd, *alertReceiver) {
	t.Helper()
	receiver := &alertReceiver{address: freeAddress(t)}
	return startMeterd(t, middayZone(), "DEFAULT_DAILY_LIMIT=10",
		"WEBHOOK_URL=http://"+receiver.address+"/alerts", "WEBHOOK_SECRET="+alertSecret), receiver
}

// reachFirstThreshold raises one alert for each of the users from first to last.
func reachFirstThreshold(t *testing.T, m *meterd, first, last int) {
	t.Helper()
	for user := first; user <= last; user++ {
		m.machine(t, "POST", "/usage/consume", fmt.Sprintf(`{"user_id":%d,"endpoint":"x","quantity":8}`, user)).want(t, 200)
	}
}

func verifyAlert(secret string, alert reply) error {
	verifier, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		return err
	}
	return verifier.Verify([]byte(alert.body), alert.header)
}

// wantAlerts checks signatures and bodies, and that the alerts are exactly those named as "user@threshold".
func wantAlerts(t *testing.T, alerts map[string]reply, want ...string) {
	t.Helper()
	spec := loadSpec(t)
	var got []string
	for _, alert := range alerts {
		must(t, verifyAlert(alertSecret, alert))
		must(t, spec.checkJSON(pointerTo("#/webhooks/thresholdReached/post/requestBody/content", "application/json"), alert.body))
		data := decode[struct {
			Data struct {
				User      int `json:"user_id"`
				Threshold int
			}
		}](t, alert).Data
		got = append(got, fmt.Sprintf("%d@%d", data.User, data.Threshold))
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("got alerts %v, want %v", got, want)
	}
}

func TestWebhookVerifiesWithReferenceLibrary(t *testing.T) {
	m, receiver := startAlerting(t)
	receiver.listen(t, http.StatusNoContent)
	m.machine(t, "POST", "/usage", `{"user_id":7,"endpoint":"x","quantity":10}`).want(t, 201)
	alerts := receiver.await(t, 2, http.StatusNoContent)
	wantAlerts(t, alerts, "7@80", "7@100")
	for _, alert := range alerts {
		if verifyAlert(signingSecret("some other signing key"), alert) == nil {
			t.Error("an alert verifies with the wrong secret")
		}
		if alert.body += " "; verifyAlert(alertSecret, alert) == nil {
			t.Error("an altered alert verifies")
		}
	}
}

func TestWebhookOutlivesBadReceiverAndRestart(t *testing.T) {
	for name, signal := range map[string]syscall.Signal{"stop": syscall.SIGTERM, "kill": syscall.SIGKILL} {
		t.Run("dead receiver, "+name, func(t *testing.T) {
			m, receiver := startAlerting(t)
			reachFirstThreshold(t, m, 1, 1)
			eventually(t, "a delivery fails", func() bool { return m.metric(t, "meterd_alert_failures_total") > 0 })
			reachFirstThreshold(t, m, 2, 3)
			m.stop(signal)
			receiver.listen(t, http.StatusOK)
			m.start(t)
			wantAlerts(t, receiver.await(t, 3, http.StatusOK), "1@80", "2@80", "3@80")
		})
		for kind, status := range map[string]int{"failing": http.StatusInternalServerError, "hanging": neverAnswer} {
			t.Run(kind+" receiver, "+name, func(t *testing.T) {
				m, receiver := startAlerting(t)
				receiver.listen(t, status)
				reachFirstThreshold(t, m, 1, 1)
				undelivered := receiver.await(t, 1, status)
				reachFirstThreshold(t, m, 2, 3)
				m.stop(signal)
				receiver.status.Store(http.StatusOK)
				m.start(t)
				delivered := receiver.await(t, 3, http.StatusOK)
				wantAlerts(t, delivered, "1@80", "2@80", "3@80")
				for id, first := range undelivered {
					if delivered[id].body != first.body {
						t.Errorf("alert %s was %s, and on its retry %q", id, first.body, delivered[id].body)
					}
				}
			})
		}
	}
}

func TestWebhookThatHangsHoldsUpNoDecision(t *testing.T) {
	m, receiver := startAlerting(t)
	receiver.listen(t, neverAnswer)
	reachFirstThreshold(t, m, 1, 1)
	eventually(t, "an attempt hangs", func() bool { return receiver.waiting.Load() == 1 })
	const users = 20 // more than meterd sends at once
	reachFirstThreshold(t, m, 2, users)
	// Had any decision waited for the receiver, an attempt would have timed out by now.
	if failures := m.metric(t, "meterd_alert_failures_total"); failures != 0 || m.used(t, strconv.Itoa(users)) != 8 {
		t.Errorf("the decisions were not all made while the first attempt hung; %v attempts ended", failures)
	}
}
