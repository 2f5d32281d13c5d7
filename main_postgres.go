//go:build postgres

package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"
)

// parseDatabaseSetting refuses an empty secret, with which one instance would quietly keep a ledger of its own.
func parseDatabaseSetting(text string) (string, error) {
	if text == "" {
		return "", errors.New("it is empty; give the database's URL, or unset it to use DATA_DIR")
	}
	_, err := parseDatabaseURL(text)
	return text, err
}

// openDatabase needs only the host's clock and memory.
func openDatabase(cfg *config, h host, log *slog.Logger, purpose databasePurpose) (storage, error) {
	l, err := openPostgresLedger(context.Background(), postgresOptions{
		url: cfg.databaseURL, clock: h.clock, log: log, forRestore: purpose == toRestore, mustExist: purpose == toVerify,
		cacheBytes: 2 * h.memory.accounts, // They have the room that a store's blocks would take.
	})
	if err != nil {
		return nil, fmt.Errorf("DATABASE_URL: %w", err)
	}
	return databaseStorage{l}, nil
}

// A databaseStorage never fails for good, since it reconnects by itself.
type databaseStorage struct{ *postgresLedger }

func (s databaseStorage) ready(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if s.ping(ctx) != nil {
		return errors.New("the database cannot be used; the log says why")
	}
	return nil
}

func (databaseStorage) failed() error            { return nil }
func (databaseStorage) stopped() <-chan struct{} { return nil }
func (databaseStorage) stop() error              { return nil }

func (s databaseStorage) close() error {
	s.postgresLedger.close()
	return nil
}

func (s databaseStorage) expose(e *exposition) {
	exposeCommits(e, s.groupSizes, s.groupTimes, s.updates.weight.Load(), s.cache.bytes.Load())
	e.single("database_connections", "gauge", "Open connections to PostgreSQL.", s.db.connections())
	e.single("database_failures_total", "counter", "Transactions that PostgreSQL did not answer, or that waited too long for a lock.", s.db.failures.Load())
}
