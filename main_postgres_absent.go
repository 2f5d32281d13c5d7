//go:build !postgres

package main

import (
	"errors"
	"log/slog"
)

var errNoDriver = errors.New("this binary was built without PostgreSQL; run go build -tags postgres in its source directory")

func parseDatabaseSetting(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	return "", errNoDriver
}

func openDatabase(*config, host, *slog.Logger, databasePurpose) (storage, error) {
	return nil, errNoDriver
}
