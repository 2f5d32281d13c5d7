//go:build !postgres

package main

import "testing"

// Without the tag, every test runs on the embedded ledger and needs no server.

const buildTag = ""

var startLedger = startEmbedded

func ledgerSettings(testing.TB) []string                     { return nil }
func databaseContents(testing.TB, storage) map[string]string { return nil }
func stopDatabase()                                          {}

func TestDefaultBuildRefusesADatabase(t *testing.T) {
	contains(t, prepareRig(t, "DATABASE_URL=postgres://meterd@127.0.0.1/meterd").tryOpen().Error(), "DATABASE_URL: ", "go build -tags postgres")
}
