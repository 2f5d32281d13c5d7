package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"path/filepath"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	headerTimeout = 10 * time.Second
	bodyTimeout   = 30 * time.Second
	writeTimeout  = 60 * time.Second
	idleTimeout   = 120 * time.Second // above the keep-alive time of common proxies
)

// An app is all of a running meterd but its sockets and signals.
type app struct {
	config      *config
	log         *slog.Logger
	logWriter   *logWriter
	store       *store
	meter       *meter
	server      *server
	courier     *courier
	connections *connectionTable
}

// A host is what an app runs on. Tests supply a disk that can fail, a clock
// that they move, and so little memory that evictions and flushes are common.
type host struct {
	fs         vfs.FS
	clock      func() time.Time
	uptime     func() time.Duration // never jumps
	log        io.Writer
	cacheBytes int64
	memTable   uint64
}

func openApp(cfg *config, h host) (_ *app, err error) {
	a := &app{config: cfg, logWriter: newLogWriter(h.log), connections: newConnectionTable(cfg.maxConnections)}
	a.log = slog.New(slog.NewJSONHandler(a.logWriter, nil))
	a.store, err = openStore(storeOptions{
		fs: h.fs, dir: filepath.Join(cfg.dataDir, storeDir), minFreeBytes: uint64(cfg.minFreeMB) << 20, memTable: h.memTable, log: a.log,
	})
	if err != nil {
		a.logWriter.close()
		return nil, fmt.Errorf("DATA_DIR %s: %w", cfg.dataDir, err)
	}
	if err := a.wire(h); err != nil {
		return nil, firstError(a.close(), err) // a failed store knows the cause best
	}
	return a, nil
}

func (a *app) wire(h host) error {
	if err := a.config.ensureKeys(a.log); err != nil {
		return err
	}
	zone, err := a.settleZone()
	if err != nil {
		return err
	}
	options := meterOptions{clock: h.clock, uptime: h.uptime, calendar: calendar{zone}, defaultDaily: a.config.defaultDaily, cacheBytes: h.cacheBytes}
	if a.config.webhookURL != "" {
		options.alertPercents = a.config.alertPercents
	}
	if a.meter, err = newMeter(a.store, options); err != nil {
		return err
	}
	a.server = newServer(a.config, a.meter, a.log)
	a.courier = &courier{url: a.config.webhookURL, secret: a.config.webhookSecret, store: a.store, clock: h.clock, steady: a.meter.steady, log: a.log}
	return nil
}

// settleZone keeps the store's zone unless TIMEZONE names another.
func (a *app) settleZone() (*time.Location, error) {
	stored, err := a.store.timezone()
	if err != nil {
		return nil, err
	}
	zone := a.config.zone
	if zone == nil {
		if zone, err = parseZone(cmp.Or(stored, "UTC")); err != nil {
			return nil, fmt.Errorf("TIMEZONE must be set, since the store's is not known here: %w", err)
		}
	}
	if zone.String() == stored {
		return zone, nil
	}
	if stored != "" {
		a.log.Warn("TIMEZONE changed; days already counted keep their dates", "from", stored, "to", zone.String())
	}
	return zone, a.store.write(func(c *changes) { c.putTimezone(zone.String()) })
}

func (a *app) close() error {
	defer a.logWriter.close()
	return a.store.close()
}

func (a *app) httpServer(handler http.Handler, connections *connectionTable) *http.Server {
	// With HTTP/1 alone, the cap on connections is also the cap on requests in progress.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	return &http.Server{
		Handler:           connections.watch(handler),
		Protocols:         &protocols,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       bodyTimeout,
		WriteTimeout:      writeTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ConnContext:       connections.add,
		ConnState:         connections.stateChanged,
		ErrorLog:          slog.NewLogLogger(a.log.Handler(), slog.LevelWarn),

		DisableGeneralOptionsHandler: true,
	}
}

// tidy applies retention. It does nothing more on a day that it has finished.
func (a *app) tidy(ctx context.Context) error {
	m, wall := a.meter, a.meter.clock()
	steady := m.steady.advance(wall)
	if err := a.store.write(func(c *changes) { c.put(metaKey(metaSteady), encodeDocument(&steady)) }); err != nil {
		return err
	}
	if today := m.currentDay(); today > m.calendar.dayOf(wall)+1 {
		a.log.Error("days are closed ahead of the clock; correct the clock, or undo the close with POST /usage/reopen", "counting_on", today.String())
	}
	if err := a.store.unpinRetention(max(m.calendar.dayOf(wall), m.calendar.dayOf(steady.Now)) + 1); err != nil {
		return err
	}
	now := earlier(wall, steady.Now)
	today := m.calendar.dayOf(now)
	if days := a.config.retentionDays; days > 0 {
		if err := a.store.removeEventsBefore(ctx, today-day(days)); err != nil {
			return err
		}
	}
	return a.store.sweep(ctx, now, today)
}

// repeat runs a chore now and after each interval, until ctx ends.
func (a *app) repeat(ctx context.Context, name string, interval time.Duration, chore func(context.Context) error) {
	for {
		if err := chore(ctx); err != nil && ctx.Err() == nil {
			a.log.Error(name+" failed", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
	}
}
