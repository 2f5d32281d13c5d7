// Meterd meters API usage and enforces quotas and rate limits. One call makes
// an exact decision and a durable billing record.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func main() {
	endings := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		endings = append(endings, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), endings...)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	signal.Ignore(syscall.SIGPIPE)
	if err := run(ctx, os.Args[1:], os.LookupEnv, os.Stdout, os.Stderr, (*config).tuneRuntime); err != nil {
		fmt.Fprintln(os.Stderr, "meterd:", err)
		os.Exit(1)
	}
}

// serve runs the server until ctx ends or the store fails.
func serve(ctx context.Context, in *invocation) error {
	cfg, started := in.config, time.Now()
	api, err := listenAPI(cfg)
	if err != nil {
		return err
	}
	defer api.Close()
	var internal net.Listener
	if cfg.internalAddr != "" {
		if internal, err = listen("INTERNAL_ADDR", cfg.internalAddr); err != nil {
			return err
		}
		defer internal.Close()
	}
	if cfg.databaseURL == "" {
		if _, err = claimDataDir(cfg.dataDir); err != nil {
			return fmt.Errorf("DATA_DIR: %w", err)
		}
	}
	a, err := openApp(cfg, host{fs: vfs.Default, clock: time.Now, uptime: func() time.Duration { return time.Since(started) }, log: in.stderr, memory: shareMemory(cfg.memoryBytes())})
	if err != nil {
		return err
	}
	return a.serve(ctx, api, internal)
}

// serve closes the app when it is done. internal may be nil.
func (a *app) serve(ctx context.Context, api, internal net.Listener) (err error) {
	apiService := startService(a.server, a.connections, api, a.log)
	internalService, internalAddr := new(service), "off"
	if internal != nil {
		internalService = startService(a.internalHandler(), newConnectionTable(maxInternalConnections), internal, a.log)
		internalAddr = internal.Addr().String()
	}
	place := slog.String("data_dir", a.config.dataDir)
	if a.config.databaseURL != "" {
		place = slog.String("store", "postgres")
	}
	a.log.Info("serving", "listen_addr", api.Addr().String(), "tls", a.config.tlsCert != "", "internal_addr", internalAddr,
		place, "timezone", a.meter.calendar.zone.String(), "version", version())

	ctx, stopChores := context.WithCancel(ctx)
	defer stopChores()
	var chores sync.WaitGroup
	chores.Go(func() { a.repeat(ctx, "retention", time.Minute, a.meter.applyRetention) })
	if a.config.webhookURL != "" {
		chores.Go(func() { a.repeat(ctx, "alert delivery", alertPoll, a.webhooks.deliverDue) })
	}

	patience := drainTimeout
	select {
	case <-ctx.Done():
	case <-apiService.ended:
		err = apiService.err
	case <-internalService.ended:
		err = internalService.err
	case <-a.storage.stopped():
		patience = time.Second // only to send the 503s: a restart is what helps
	}
	a.log.Info("stopping")
	a.stopping.Store(true)
	stopChores()
	time.AfterFunc(stopGrace/3, a.server.shares.close) // Customers' queues must not hold up the stop.
	drained := apiService.stop(stopGrace, patience)
	if internal != nil { // It goes last, so that /readyz tells of the stop.
		drained = internalService.stop(stopGrace/10, time.Second) && drained
	}
	if stopErr := a.storage.stop(); stopErr != nil || !drained {
		// Something may still be inside pebble. All that was acknowledged is synced, so leave it open.
		a.logWriter.close()
		if errors.Is(stopErr, errDamagedStore) {
			return stopErr
		} else if stopErr != nil {
			return fmt.Errorf("the store failed; what it acknowledged is safe, and a restart recovers it: %w", stopErr)
		}
		return err
	}
	chores.Wait()
	return errors.Join(err, a.close())
}

// An app is all of a running meterd but its sockets and signals.
type app struct {
	config      *config
	log         *slog.Logger
	logWriter   *logWriter
	storage     storage
	meter       *meter
	server      *server
	webhooks    *webhookSender
	connections *connectionTable
	stopping    atomic.Bool
}

// A host is what an app runs on. Tests supply a disk that can fail, a clock
// that they move, and so little memory that evictions and flushes are common.
type host struct {
	fs     vfs.FS
	clock  func() time.Time
	uptime func() time.Duration // never jumps
	log    io.Writer
	memory memoryShares
}

func openApp(cfg *config, h host) (_ *app, err error) {
	a := &app{config: cfg, logWriter: newLogWriter(h.log), connections: newConnectionTable(cfg.maxConnections)}
	a.log = slog.New(slog.NewJSONHandler(a.logWriter, nil))
	if a.storage, err = openStorage(cfg, h, a.log); err != nil {
		a.logWriter.close()
		return nil, err
	}
	if err := a.wire(h); err != nil {
		return nil, firstError(a.close(), err) // a failed store knows the cause best
	}
	return a, nil
}

// wire builds each layer on the one below it.
func (a *app) wire(h host) (err error) {
	cfg := a.config
	if err := cfg.ensureKeys(a.log); err != nil {
		return err
	}
	cfg.isShared = cfg.databaseURL != ""
	if cfg.uptime = h.uptime; cfg.webhookURL == "" {
		cfg.alertPercents = nil
	}
	var formerZone string
	if a.meter, formerZone, err = openMeter(context.Background(), a.storage, cfg.meterOptions); err != nil {
		return err
	}
	if zone := a.meter.calendar.zone.String(); formerZone != "" && formerZone != zone {
		a.log.Warn("TIMEZONE changed; days already counted keep their dates", "from", formerZone, "to", zone)
	}
	a.server = newServer(cfg.serverOptions, a.meter, h.clock, a.log)
	a.webhooks = &webhookSender{url: cfg.webhookURL, secret: cfg.webhookSecret, ledger: a.storage, clock: h.clock, steady: a.meter.steady, log: a.log}
	return nil
}

func (a *app) close() error {
	defer a.logWriter.close()
	return a.storage.close()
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
