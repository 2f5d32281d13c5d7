package main

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const (
	alertPoll         = 500 * time.Millisecond
	alertTimeout      = 20 * time.Second
	alertFirstBackOff = time.Second
	alertLifetime     = 72 * time.Hour
)

// A webhookSender delivers stored alerts as Standard Webhooks messages. It works
// from the ledger alone, so no decision ever waits for it.
type webhookSender struct {
	url    string
	secret []byte
	ledger ledger
	clock  func() time.Time
	steady *steadyClock
	log    *slog.Logger

	pausedUntil atomic.Int64 // an uptime; a receiver that is overloaded gets nothing before it

	delivered, failures, abandoned atomic.Int64
}

var webhookClient = &http.Client{
	Timeout:       alertTimeout,
	Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: maxAlertsAtOnce, IdleConnTimeout: time.Minute},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// deliverDue tries every alert whose time has come.
func (w *webhookSender) deliverDue(ctx context.Context) error {
	for w.steady.uptime() >= time.Duration(w.pausedUntil.Load()) {
		due, err := w.ledger.dueAlerts(ctx, maxAlertsAtOnce)
		if err != nil || len(due) == 0 {
			return err
		}
		errs := make([]error, len(due))
		var attempts sync.WaitGroup
		for i, a := range due {
			attempts.Go(func() { errs[i] = w.attempt(ctx, a) })
		}
		attempts.Wait()
		if err := errors.Join(errs...); err != nil {
			return err
		}
	}
	return nil
}

// attempt sends an alert, then removes it or schedules it again.
func (w *webhookSender) attempt(ctx context.Context, a *alert) error {
	status, retryAfter, failure := w.post(ctx, a)
	if failure != nil && ctx.Err() != nil {
		return ctx.Err() // meterd is stopping, and the alert stays due.
	}
	wait := min(alertFirstBackOff<<min(a.Attempts, 20), maxAlertBackOff)
	wait -= rand.N(wait / 4) // Alerts that failed together then come back apart.
	if retryAfter > 0 || status == http.StatusTooManyRequests || status == http.StatusBadGateway || status == http.StatusGatewayTimeout {
		pause := min(max(retryAfter, alertFirstBackOff), maxAlertBackOff)
		w.pausedUntil.Store(int64(w.steady.uptime() + pause))
		wait = max(wait, pause)
	}
	var due time.Time
	switch now := w.clock(); {
	case failure == nil:
		w.delivered.Add(1)
	case status == http.StatusGone, earlier(now, w.steady.now()).Sub(a.ID.Timestamp()) >= alertLifetime:
		w.abandoned.Add(1)
		w.log.Error("alert abandoned", "webhook_id", a.ID.String(), "error", failure, "body", a.Body)
	default:
		w.failures.Add(1)
		w.log.Warn("alert not delivered", "webhook_id", a.ID.String(), "attempts", a.Attempts+1, "error", failure)
		due = now.Add(wait)
	}
	return w.ledger.retryAlert(context.WithoutCancel(ctx), a, due)
}

func (w *webhookSender) post(ctx context.Context, a *alert) (status int, retryAfter time.Duration, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url, bytes.NewReader(a.Body))
	if err != nil {
		return 0, 0, err
	}
	id, timestamp := a.ID.String(), strconv.FormatInt(w.clock().Unix(), 10)
	signature := hmac.New(sha256.New, w.secret)
	signature.Write([]byte(id + "." + timestamp + "."))
	signature.Write(a.Body)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Webhook-Id", id)
	request.Header.Set("Webhook-Timestamp", timestamp)
	request.Header.Set("Webhook-Signature", "v1,"+base64.StdEncoding.EncodeToString(signature.Sum(nil)))

	response, err := webhookClient.Do(request)
	if err != nil {
		return 0, 0, firstError(errors.Unwrap(err), err) // The outer error names the URL, which may hold a token.
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // lets the connection be used again
	if response.StatusCode/100 == 2 {
		return response.StatusCode, 0, nil
	}
	if seconds, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 32); err == nil {
		retryAfter = time.Duration(seconds) * time.Second
	} else if date, err := http.ParseTime(response.Header.Get("Retry-After")); err == nil {
		retryAfter = date.Sub(w.clock())
	}
	return response.StatusCode, retryAfter, fmt.Errorf("the receiver answered %d", response.StatusCode)
}
