//go:build !postgres

package main

import (
	"testing"
	"time"
)

// Without the tag, every test runs on the embedded ledger and needs no server.

const buildTag = ""

func startLedger(cacheBytes int64) ledgerStarter {
	return func(t *testing.T, clock func() time.Time) testedLedger {
		r := prepareRig(t)
		r.cache = cacheBytes
		r.open()
		return testedLedger{
			crashAndOpen: func() ledger {
				r.losePower()
				l, err := newEmbeddedLedger(r.store, clock)
				must(t, err)
				return l
			},
			verify: func() { r.verified() },
		}
	}
}

func ledgerSettings(testing.TB) []string                     { return nil }
func databaseContents(testing.TB, storage) map[string]string { return nil }
func stopDatabase()                                          {}

func TestDefaultBuildRefusesADatabase(t *testing.T) {
	contains(t, prepareRig(t, "DATABASE_URL=postgres://meterd@127.0.0.1/meterd").tryOpen().Error(), "DATABASE_URL: ", "go build -tags postgres")
}
