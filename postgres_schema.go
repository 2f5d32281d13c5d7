//go:build postgres

package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strconv"
	"time"
)

//go:embed postgres_schema.sql
var firstSchema string

// migrations[n] takes a schema from version n to the next, and sets ledger.schema_version.
var migrations = []string{firstSchema}

const (
	oldestPostgres   = 15
	migrationTimeout = 10 * time.Minute
)

var errRestoreUnfinished = errors.New("a restore into this database has not finished; run meterd restore again, or drop the schema meterd")

// checkSchema is part of every transaction, since a newer meterd may migrate the schema under this one.
func checkSchema(version int) error {
	if version <= len(migrations) {
		return nil
	}
	return &fault{code: codeStoreNotWriting, detail: fmt.Sprintf(
		"the database has schema version %d, and this meterd knows only up to version %d; run the newer meterd", version, len(migrations))}
}

// migrate brings the schema up to date in one transaction. Instances that start together take turns.
func (db *database) migrate(ctx context.Context, options *postgresOptions) error {
	return db.transact(ctx, db.writers, migrationTimeout, func(t *pgTransaction) error {
		var server, encoding string
		var hasSchema, hasTables, isRestoring bool
		t.begin(migrationLock, idleLimit, 0)
		t.scan(`select current_setting('server_version_num'), current_setting('server_encoding'),
			exists (select from pg_namespace where nspname = 'meterd'),
			exists (select from pg_tables where schemaname = 'meterd' and tablename = 'ledger')`, nil, &server, &encoding, &hasSchema, &hasTables)
		if err := t.send(); err != nil {
			return err
		}
		if number, _ := strconv.Atoi(server); number/10_000 < oldestPostgres || encoding != "UTF8" {
			return fmt.Errorf("meterd needs PostgreSQL %d or later and the encoding UTF8, but the database has %d and %s", oldestPostgres, number/10_000, encoding)
		}
		version := 0
		if hasTables {
			t.scan(`select schema_version, is_restoring from meterd.ledger`, nil, &version, &isRestoring)
		} else if !hasSchema { // A role that was given the schema may lack the right to create one.
			t.exec(`create schema meterd`)
		}
		if err := firstError(t.send(), checkSchema(version)); err != nil {
			return err
		}
		if isRestoring && !options.forRestore {
			return errRestoreUnfinished
		} else if options.mustExist && version < len(migrations) {
			return fmt.Errorf("the database holds no ledger of schema version %d", len(migrations))
		}
		for _, script := range migrations[version:] {
			if err := t.script(script); err != nil {
				return err
			}
		}
		return t.commit()
	})
}
