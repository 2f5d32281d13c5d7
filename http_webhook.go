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
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const (
	alertPoll         = 500 * time.Millisecond
	alertTimeout      = 20 * time.Second
	alertFirstBackOff = time.Second
	alertMaxBackOff   = time.Hour
	alertLifetime     = 72 * time.Hour
)

// A courier delivers stored alerts as Standard Webhooks messages. It works
// from the store alone, so no decision ever waits for it.
type courier struct {
	url    string
	secret []byte
	store  *store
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
func (c *courier) deliverDue(ctx context.Context) error {
	for {
		if c.store.needRoom(roomForAdmin) != nil {
			return nil //nolint:nilerr // a delivery could not be noted, so it would be repeated without end
		}
		if c.steady.uptime() < time.Duration(c.pausedUntil.Load()) {
			return nil
		}
		var due []*alert
		var damaged []key
		err := c.store.read(func(v view) (err error) {
			due, damaged, err = v.dueAlerts(c.clock(), maxAlertsAtOnce)
			return err
		})
		for _, k := range damaged {
			c.abandoned.Add(1)
			c.log.Error("alert abandoned", "error", errDamagedRecord)
			err = firstError(err, c.store.write(func(changes *changes) { changes.delete(k) }))
		}
		if err != nil || len(due)+len(damaged) == 0 {
			return err
		}
		errs := make([]error, len(due))
		var attempts sync.WaitGroup
		for i, a := range due {
			attempts.Go(func() { errs[i] = c.attempt(ctx, a) })
		}
		attempts.Wait()
		if err := errors.Join(errs...); err != nil {
			return err
		}
	}
}

// attempt sends an alert, then removes it or schedules it again.
func (c *courier) attempt(ctx context.Context, a *alert) error {
	wait := min(alertFirstBackOff<<min(a.Attempts, 20), alertMaxBackOff)
	wait -= rand.N(wait / 4) // Alerts that failed together then come back apart.
	failure := c.post(ctx, a)
	refused, answered := errors.AsType[*receiverError](failure)
	if answered {
		wait = max(wait, min(refused.retryAfter, alertMaxBackOff))
		if refused.asksToSlowDown() {
			c.pausedUntil.Store(int64(c.steady.uptime() + max(alertFirstBackOff, min(refused.retryAfter, alertMaxBackOff))))
		}
	}
	if failure != nil && ctx.Err() != nil {
		return ctx.Err() // shutting down; the alert stays due
	}
	return c.store.write(func(changes *changes) {
		changes.deleteAlert(a)
		now := c.clock()
		switch {
		case failure == nil:
			c.delivered.Add(1)
		case answered && refused.status == http.StatusGone, earlier(now, c.steady.now()).Sub(a.ID.Timestamp()) >= alertLifetime:
			c.abandoned.Add(1)
			c.log.Error("alert abandoned", "webhook_id", a.ID.String(), "error", failure, "body", a.Body)
		default:
			c.failures.Add(1)
			c.log.Warn("alert not delivered", "webhook_id", a.ID.String(), "attempts", a.Attempts+1, "error", failure)
			a.Due = now.Add(wait)
			a.Attempts++
			changes.putAlert(a)
		}
	})
}

func (c *courier) post(ctx context.Context, a *alert) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, bytes.NewReader(a.Body))
	if err != nil {
		return err
	}
	id, timestamp := a.ID.String(), strconv.FormatInt(c.clock().Unix(), 10)
	signature := hmac.New(sha256.New, c.secret)
	signature.Write([]byte(id + "." + timestamp + "."))
	signature.Write(a.Body)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Webhook-Id", id)
	request.Header.Set("Webhook-Timestamp", timestamp)
	request.Header.Set("Webhook-Signature", "v1,"+base64.StdEncoding.EncodeToString(signature.Sum(nil)))

	response, err := webhookClient.Do(request)
	if err != nil {
		return withoutURL(err)
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // lets the connection be used again
	if response.StatusCode/100 == 2 {
		return nil
	}
	refused := &receiverError{status: response.StatusCode}
	if seconds, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 32); err == nil {
		refused.retryAfter = time.Duration(seconds) * time.Second
	} else if date, err := http.ParseTime(response.Header.Get("Retry-After")); err == nil {
		refused.retryAfter = date.Sub(c.clock())
	}
	return refused
}

// A receiverError is an answer other than 2xx.
type receiverError struct {
	status     int
	retryAfter time.Duration
}

func (e *receiverError) Error() string { return fmt.Sprintf("the receiver answered %d", e.status) }

func (e *receiverError) asksToSlowDown() bool {
	return e.retryAfter > 0 || e.status == http.StatusTooManyRequests || e.status == http.StatusBadGateway || e.status == http.StatusGatewayTimeout
}

// withoutURL keeps a URL, which may hold a token, out of the log.
func withoutURL(err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return withURL.Err
	}
	return err
}
