package e2e

import (
	"cmp"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const databasePassword = "Database-Secret-0001"

// A postgres is a real server on loopback. Its database meterd belongs to the role meterd, which is no superuser.
type postgres struct {
	*process
	dir, address string
	settings     []string
}

// postgresProgram takes the programs in POSTGRES_BIN, or else Debian's.
func postgresProgram(t *testing.T, name string) string {
	t.Helper()
	found, _ := filepath.Glob(filepath.Join(cmp.Or(os.Getenv("POSTGRES_BIN"), "/usr/lib/postgresql/*/bin"), name))
	if len(found) == 0 {
		unavailable(t, "PostgreSQL is not installed; install Debian's postgresql, or set POSTGRES_BIN")
	}
	return found[len(found)-1]
}

func newPostgres(t *testing.T) *postgres {
	t.Helper()
	dir, err := os.MkdirTemp("", "meterd-postgres") // Another user could not reach the test's own directory.
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return &postgres{dir: dir, address: freeAddress(t)}
}

// command prepares a program that refuses to run as root. It ends with the tests, however they end.
func (p *postgres) command(t *testing.T, path string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(path, args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = p.dir, []string{"LC_ALL=C"}, &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	if os.Geteuid() == 0 {
		nobody, err := user.Lookup("nobody")
		must(t, err)
		owner := parseOwner(t, nobody.Uid+":"+nobody.Gid)
		must(t, os.Chown(p.dir, int(owner.Uid), int(owner.Gid)))
		cmd.SysProcAttr.Credential = &owner
	}
	return cmd
}

func startPostgres(t *testing.T) *postgres {
	t.Helper()
	p := newPostgres(t)
	succeeds(t, p.command(t, postgresProgram(t, "initdb"), "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"))
	p.admit(t, "host")
	p.start(t)
	p.sql(t, "postgres", "create role meterd login password '"+databasePassword+"'; create database meterd owner meterd")
	return p
}

// admit says over what kind of connection a role with a password may come, from the next start on.
func (p *postgres) admit(t *testing.T, kind string) {
	t.Helper()
	rules := "host all postgres 127.0.0.1/32 trust\nhost replication postgres 127.0.0.1/32 trust\n" + kind + " all all 127.0.0.1/32 scram-sha-256\n"
	must(t, os.WriteFile(filepath.Join(p.dir, "data", "pg_hba.conf"), []byte(rules), 0o600))
}

// start also restarts. By these defaults a commit stays in the server's memory for seconds, where a crash loses it, and waits for no standby.
func (p *postgres) start(t *testing.T) {
	t.Helper()
	host, port, _ := net.SplitHostPort(p.address)
	args := []string{"-D", "data", "-h", host, "-p", port, "-k", "", "--fsync=off", "--synchronous_commit=off", "--wal_writer_delay=10s"}
	p.process = startProcess(t, p.command(t, postgresProgram(t, "postgres"), append(args, p.settings...)...), p.address)
	t.Cleanup(p.crash)
	eventually(t, "PostgreSQL answers", func() bool { return p.psql(t, "postgres", "select").Run() == nil })
}

// crash ends all of the server's processes at once, and they write nothing more.
func (p *postgres) crash() { p.stop(syscall.SIGQUIT) }

func (p *postgres) psql(t *testing.T, database, script string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(postgresProgram(t, "psql"), "-XqAt", "-v", "ON_ERROR_STOP=1", "postgres://postgres@"+p.address+"/"+database+"?sslmode=disable")
	cmd.Env, cmd.Stdin = []string{"PGOPTIONS=-c synchronous_commit=local"}, strings.NewReader(script)
	return cmd
}

// sql runs statements as the superuser, and returns a line for each row.
func (p *postgres) sql(t *testing.T, database, script string) string {
	t.Helper()
	return strings.TrimSpace(succeeds(t, p.psql(t, database, script)))
}

// holdLocks runs statements in a transaction that lasts until it is released.
func (p *postgres) holdLocks(t *testing.T, statements string) (release func()) {
	t.Helper()
	const sleeping = " from pg_stat_activity where wait_event = 'PgSleep'"
	launch(t, p.psql(t, "meterd", "begin;"+statements+"; select pg_sleep(120)"))
	eventually(t, "the locks are held", func() bool { return p.sql(t, "postgres", "select count(*)"+sleeping) == "1" })
	return func() { p.sql(t, "postgres", "select pg_terminate_backend(pid)"+sleeping) }
}

// startStandby returns a synchronous standby, and the link over which it follows.
func (p *postgres) startStandby(t *testing.T) (*postgres, *relay) {
	t.Helper()
	standby, link := newPostgres(t), startRelay(t, p.address)
	succeeds(t, standby.command(t, postgresProgram(t, "pg_basebackup"),
		"-D", "data", "-d", "postgres://postgres@"+link.address, "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"))
	standby.start(t)
	p.sql(t, "postgres", "alter system set synchronous_standby_names = '*'; select pg_reload_conf()")
	eventually(t, "the standby is synchronous", func() bool { return p.sql(t, "postgres", "select sync_state from pg_stat_replication") == "sync" })
	return standby, link
}

func (p *postgres) promote(t *testing.T) {
	t.Helper()
	if promoted := p.sql(t, "postgres", "select pg_promote()"); promoted != "t" {
		t.Fatalf("the standby was not promoted:\n%s", p.log())
	}
}

func databaseURL(addresses ...string) string {
	return "postgres://meterd:" + databasePassword + "@" + strings.Join(addresses, ",") + "/meterd?sslmode=disable"
}
