// Meterd meters API usage and enforces quotas and rate limits. One call makes
// an exact decision and a durable billing record.
package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime/debug"
	"sync"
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
	if os.Getenv("GOGC") == "" {
		paceCollector()
	}
	signal.Ignore(syscall.SIGPIPE)
	if err := run(ctx, os.Args[1:], os.LookupEnv, os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "meterd:", err)
		os.Exit(1)
	}
}

// paceCollector lets garbage grow to 16 MiB and half the live heap. A share
// alone would collect a small heap too often, or let a large one double.
func paceCollector() {
	ballast = make([]byte, 32<<20)
	debug.SetGCPercent(50)
}

var ballast []byte //nolint:unused // counts as live, but is never touched and so takes no memory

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
	if _, err = claimDataDir(cfg.dataDir); err != nil {
		return fmt.Errorf("DATA_DIR: %w", err)
	}
	a, err := openApp(cfg, host{fs: vfs.Default, clock: time.Now, uptime: func() time.Duration { return time.Since(started) }, log: in.stderr, cacheBytes: maxAccountBytes})
	if err != nil {
		return err
	}
	return a.serve(ctx, api, internal)
}

// serve closes the app when it is done. internal may be nil.
func (a *app) serve(ctx context.Context, api, internal net.Listener) (err error) {
	apiService := startService(a.httpServer(a.server, a.connections), a.connections, api)
	internalService, internalAddr := new(service), "off"
	if internal != nil {
		connections := newConnectionTable(maxInternalConnections)
		internalService = startService(a.httpServer(withoutBodies(a.internalHandler()), connections), connections, internal)
		internalAddr = internal.Addr().String()
	}
	a.log.Info("serving", "listen_addr", api.Addr().String(), "tls", a.config.tlsCert != "", "internal_addr", internalAddr,
		"data_dir", a.config.dataDir, "timezone", a.meter.calendar.zone.String(), "version", version())

	ctx, stopChores := context.WithCancel(ctx)
	defer stopChores()
	var chores sync.WaitGroup
	chores.Go(func() { a.repeat(ctx, "retention", time.Minute, a.tidy) })
	if a.config.webhookURL != "" {
		chores.Go(func() { a.repeat(ctx, "alert delivery", alertPoll, a.courier.deliverDue) })
	}

	patience := drainTimeout
	select {
	case <-ctx.Done():
	case <-apiService.ended:
		err = apiService.err
	case <-internalService.ended:
		err = internalService.err
	case <-a.store.stopped:
		patience = time.Second // only to send the 503s: a restart is what helps
	}
	a.log.Info("stopping")
	a.server.draining.Store(true)
	stopChores()
	time.AfterFunc(stopGrace/3, a.server.shares.close) // Customers' queues must not hold up the stop.
	drained := apiService.stop(stopGrace, patience)
	if internal != nil { // It goes last, so that /readyz tells of the stop.
		drained = internalService.stop(stopGrace/10, time.Second) && drained
	}
	if stopErr := a.store.stop(); stopErr != nil || !drained {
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
