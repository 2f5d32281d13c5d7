//go:build postgres

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// callLimit is how long a call waits for the database before it fails with 503.
	callLimit = 4500 * time.Millisecond
	// connectLimit is for each host of the URL, so that a dead one leaves time for the next.
	connectLimit = 2 * time.Second

	maxWriters = 6
	maxReaders = maxStreams + 4
)

// A database is the connections to PostgreSQL. None keeps state between transactions, so PgBouncer may stand in between.
type database struct {
	// Reports and downloads can take all the readers, and still hold up no decision.
	writers, readers *pgxpool.Pool
	log              *slog.Logger

	failures atomic.Int64
	loggedAt atomic.Int64 // in Unix seconds
}

func connectDatabase(ctx context.Context, url string, log *slog.Logger) (*database, error) {
	config, err := parseDatabaseURL(url)
	if err != nil {
		return nil, err
	}
	first := config.ConnConfig.Copy()
	_ = config.BeforeConnect(ctx, first) // It cannot fail.
	probe, err := pgx.ConnectConfig(ctx, first)
	if err != nil {
		return nil, err
	}
	defer probe.Close(ctx)
	var process uint32
	if err := probe.QueryRow(ctx, `select pg_backend_pid()`).Scan(&process); err != nil {
		return nil, err
	}
	// A pooler makes up a process id. Without one, statements can stay prepared.
	if process == probe.PgConn().PID() {
		config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheStatement
	}
	db, forReaders := &database{log: log}, config.Copy()
	config.MaxConns, forReaders.MaxConns = maxWriters, maxReaders
	if db.writers, err = pgxpool.NewWithConfig(ctx, config); err == nil {
		db.readers, err = pgxpool.NewWithConfig(ctx, forReaders)
	}
	return db, err
}

var errBadDatabaseURL = errors.New("it is not a URL such as postgres://user:password@host:5432/database?sslmode=verify-full, " +
	"with any @ / ? # or % in a name or password percent-encoded")

// parseDatabaseURL quotes no part of the URL in its errors.
func parseDatabaseURL(url string) (*pgxpool.Config, error) {
	// A stray character would make part of the password a host or a database, which errors do name.
	scheme, rest, _ := strings.Cut(url, "://")
	if at := strings.LastIndexByte(rest, '@'); scheme != "postgres" && scheme != "postgresql" || strings.ContainsAny(rest[:max(at, 0)], "@/?#") {
		return nil, errBadDatabaseURL
	}
	config, err := pgxpool.ParseConfig(url)
	if unreadable, isFile := errors.AsType[*fs.PathError](err); isFile {
		return nil, unreadable
	} else if err != nil {
		return nil, errBadDatabaseURL
	}
	c := config.ConnConfig
	c.ConnectTimeout = cmp.Or(c.ConnectTimeout, connectLimit)
	config.BeforeConnect = new(primaryFinder).prepare
	c.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	c.RuntimeParams["application_name"] = cmp.Or(c.RuntimeParams["application_name"], "meterd")
	c.RuntimeParams["client_encoding"] = "UTF8"
	c.OnNotice = func(conn *pgconn.PgConn, notice *pgconn.Notice) {
		if notice.SeverityUnlocalized == "WARNING" {
			conn.CustomData()[lastWarning] = notice.Message
		}
	}
	return config, nil
}

func (db *database) connections() int64 {
	return int64(db.writers.Stat().TotalConns() + db.readers.Stat().TotalConns())
}

// close does not wait for connections that a report still uses, or whose server does not answer.
func (db *database) close() {
	closed := make(chan struct{})
	go func() {
		db.writers.Close()
		db.readers.Close()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(time.Second):
	}
}

var errDatabaseAway = &fault{
	code:   codeStoreNotWriting,
	detail: "the database did not answer, so a write may or may not be stored; send the call again with the same idempotency key",
}

// away returns the error for a failure that is the database's and not the call's. It logs one cause a second.
func (db *database) away(cause error) error {
	db.failures.Add(1)
	if now := time.Now().Unix(); db.loggedAt.Swap(now) != now {
		db.log.Error("the database failed", "error", cause)
	}
	return fmt.Errorf("%w: %w", errDatabaseAway, cause)
}

// The SQLSTATE codes that meterd acts on.
const (
	sqlUniqueViolation = "23505"
	sqlStandby         = "0A000" // for a transaction that would write
	sqlReadOnly        = "25006"
	sqlDeadlock        = "40P01"
	sqlLockTimeout     = "55P03"
)

// refusalOf returns the error with which the server rolled a transaction back, or an empty one.
func refusalOf(err error) *pgconn.PgError {
	if refused, ok := errors.AsType[*pgconn.PgError](err); ok && refused.SeverityUnlocalized == "ERROR" {
		return refused
	}
	return new(pgconn.PgError)
}

// isServerTrouble is false only for the classes in which the server refuses a statement or its data. Any
// other code may come from a proxy that has lost the server, and so does not tell that nothing was stored.
func isServerTrouble(code string) bool {
	return len(code) > 2 && !slices.Contains([]string{"21", "22", "23", "42", "54"}, code[:2])
}
