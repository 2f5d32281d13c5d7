package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const minSecretChars = 12

// loadSecret reads a secret from its variable or its file. No error quotes it.
func (s setting) loadSecret(env environment, file string) (err error) {
	name := s.name
	text, given := env(name)
	if file != "" {
		if given {
			return fmt.Errorf("%s and %[1]s_FILE: set only one", name)
		}
		name, given = name+"_FILE", true
		text, err = readSecretFile(file)
	}
	if err == nil && given {
		err = s.set(text)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func readSecretFile(path string) (string, error) {
	content, err := os.ReadFile(path)
	return strings.TrimPrefix(string(content), "\uFEFF"), err
}

// parseKeys takes one key, or a list of them on one line or several.
func parseKeys(text string) (keys []string, err error) {
	for entry := range strings.SplitSeq(strings.ReplaceAll(text, "\n", ","), ",") {
		entry = strings.TrimSpace(entry)
		if len([]rune(entry)) < minSecretChars || !isPlainText(entry) {
			return nil, fmt.Errorf("every key must be at least %d characters of plain UTF-8 text; with no setting, one is generated", minSecretChars)
		}
		keys = append(keys, entry)
	}
	return keys, nil
}

func (c *config) checkRoles() error {
	if slices.ContainsFunc(c.adminSecrets, func(secret string) bool { return slices.Contains(c.machineSecrets, secret) }) {
		return errors.New("ADMIN_KEY and MACHINE_KEY: they share a key; give each role its own")
	}
	return nil
}

// ensureKeys finds or generates the keys that were not given. The caller holds the store's lock.
func (c *config) ensureKeys(log *slog.Logger) (err error) {
	if c.adminSecrets == nil {
		c.adminSecrets, err = storedKeys(filepath.Join(c.dataDir, adminKeyFile), log)
	}
	if err == nil && c.machineSecrets == nil {
		c.machineSecrets, err = storedKeys(filepath.Join(c.dataDir, machineKeyFile), log)
	}
	return firstError(err, c.checkRoles())
}

func storedKeys(path string, log *slog.Logger) ([]string, error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		err = writeFileAtomically(path, func(file *os.File) error {
			_, err := fmt.Fprintln(file, rand.Text())
			return err
		})
		if err != nil {
			return nil, err
		}
		log.Info("generated a key", "file", path)
	}
	return readKeys(path)
}

func readKeys(path string) ([]string, error) {
	text, err := readSecretFile(path)
	keys, parseErr := parseKeys(strings.TrimSpace(text))
	if err == nil && parseErr != nil {
		err = fmt.Errorf("%s: %w", path, parseErr)
	}
	return keys, err
}
