//go:build postgres

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	buildTag     = "postgres"
	testPassword = "Database-Secret-0001"
)

// A testServer is a real PostgreSQL on loopback, which all tests share. Its defaults are the least helpful ones:
// an order of text that is not that of bytes, serializable transactions, and commits that wait for no disk.
type testServer struct {
	dir, address string
	process      *exec.Cmd

	mu        sync.Mutex
	databases int
	free      []string
}

var (
	startedServer *testServer
	sharedServer  = sync.OnceValues(startTestServer)
)

// asServerUser prepares a program of the server, which refuses to run as root. It ends with the tests, however they end.
func asServerUser(dir, program string, args ...string) (*exec.Cmd, error) {
	command := exec.Command(program, args...)
	command.Dir, command.SysProcAttr = dir, &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	if os.Getuid() != 0 {
		return command, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	uid, _ := strconv.Atoi(nobody.Uid)
	command.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(uid)}
	return command, os.Chown(dir, uid, uid)
}

func freeAddress() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

// startTestServer takes the programs in POSTGRES_BIN, or else Debian's.
func startTestServer() (s *testServer, err error) {
	installed, _ := filepath.Glob(filepath.Join(cmp.Or(os.Getenv("POSTGRES_BIN"), "/usr/lib/postgresql/*/bin"), "initdb"))
	if len(installed) == 0 {
		return nil, errors.New("tests with the postgres tag need a server: install Debian's postgresql, or set POSTGRES_BIN")
	}
	s, bin := new(testServer), filepath.Dir(installed[len(installed)-1])
	if s.dir, err = os.MkdirTemp("", "meterd-postgres"); err != nil {
		return nil, err
	}
	startedServer = s
	if s.address, err = freeAddress(); err != nil {
		return nil, err
	}
	initdb, err := asServerUser(s.dir, filepath.Join(bin, "initdb"), "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8",
		"--locale=C", "--locale-provider=icu", "--icu-locale=en", "--no-sync")
	if err != nil {
		return nil, err
	}
	if output, err := initdb.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("initdb: %w: %s", err, output)
	}
	rules := "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 password\n"
	if err := os.WriteFile(filepath.Join(s.dir, "data", "pg_hba.conf"), []byte(rules), 0o600); err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(s.address)
	s.process, err = asServerUser(s.dir, filepath.Join(bin, "postgres"), "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "--fsync=off",
		"--synchronous_commit=off", "--default_transaction_isolation=serializable", "--timezone=Asia/Kathmandu", "--bytea_output=escape",
		"--max_connections=200")
	if err != nil {
		return nil, err
	}
	if err := s.process.Start(); err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		err = execSQL(s.adminURL("postgres"), "set password_encryption = md5; create role meterd login password '"+testPassword+"'")
		if err == nil || time.Now().After(deadline) {
			return s, err
		}
	}
}

func stopDatabase() {
	if s := startedServer; s != nil {
		if s.process != nil && s.process.Process != nil && s.process.Process.Signal(syscall.SIGQUIT) == nil {
			_ = s.process.Wait()
		}
		_ = os.RemoveAll(s.dir)
	}
}

func (s *testServer) adminURL(database string) string {
	return "postgres://postgres@" + s.address + "/" + database + "?sslmode=disable"
}

func execSQL(url, sql string) error {
	conn, err := pgx.Connect(context.Background(), url)
	if err != nil {
		return err
	}
	defer conn.Close(context.Background())
	return conn.PgConn().Exec(context.Background(), sql).Close()
}

// querySQL returns the first column of each row as text.
func querySQL(t testing.TB, url, sql string) []string {
	t.Helper()
	conn, err := pgx.Connect(context.Background(), url)
	must(t, err)
	defer conn.Close(context.Background())
	results, err := conn.PgConn().Exec(context.Background(), sql).ReadAll()
	must(t, err)
	return column(results[len(results)-1].Rows, func(row [][]byte) string { return string(row[0]) })
}

// newDatabase returns the URL of an empty database, for a role that owns it and is no superuser.
func newDatabase(t testing.TB) string {
	t.Helper()
	s, err := sharedServer()
	must(t, err)
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.free) == 0 {
		s.databases++
		s.free = append(s.free, fmt.Sprint("test", s.databases))
		must(t, execSQL(s.adminURL("postgres"), "create database "+s.free[0]+" owner meterd"))
	}
	name := s.free[0]
	s.free = s.free[1:]
	t.Cleanup(func() {
		must(t, execSQL(s.adminURL(name), "drop schema if exists meterd cascade"))
		s.mu.Lock()
		defer s.mu.Unlock()
		s.free = append(s.free, name)
	})
	return "postgres://meterd:" + testPassword + "@" + s.address + "/" + name + "?sslmode=disable"
}

func ledgerSettings(t testing.TB) []string { return []string{"DATABASE_URL=" + newDatabase(t)} }

// databaseContents has each row as a key, but for the derived state of accounts.
func databaseContents(t testing.TB, s storage) map[string]string {
	t.Helper()
	all, rows, contents := "select user_id from meterd.accounts", []string{}, map[string]string{}
	for _, table := range regexp.MustCompile(`create table (\S+)`).FindAllStringSubmatch(firstSchema, -1) {
		if table[1] != "meterd.accounts" {
			all += fmt.Sprintf(" union all select '%s ' || stored::text from %[1]s as stored", table[1])
		}
	}
	must(t, s.(databaseStorage).db.readers.QueryRow(context.Background(), "select array("+all+")").Scan(&rows))
	for _, row := range rows {
		contents[row] = ""
	}
	return contents
}

func openTestLedger(t testing.TB, url string, clock func() time.Time, cacheBytes int64) *postgresLedger {
	t.Helper()
	l, err := openPostgresLedger(t.Context(), postgresOptions{url: url, clock: clock, cacheBytes: cacheBytes, log: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(l.close)
	return l
}

func startLedger(cacheBytes int64) ledgerStarter {
	return func(t *testing.T, clock func() time.Time) testedLedger {
		url := newDatabase(t)
		var running []*postgresLedger
		open := func() ledger {
			running = append(running, openTestLedger(t, url, clock, cacheBytes))
			return running[len(running)-1]
		}
		return testedLedger{
			crashAndOpen: func() ledger {
				for _, l := range running {
					l.db.close()
				}
				running = nil
				return open()
			},
			others: func() []ledger { return []ledger{open(), open()} },
			verify: func() {
				result, err := verifyLedger(t.Context(), running[0], func() error { return nil })
				must(t, err)
				equal(t, "mismatches", fmt.Sprint(result.examples), "[]")
			},
		}
	}
}
