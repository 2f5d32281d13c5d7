package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

// pageBlocks returns the code blocks of one language in docs/postgres.md.
func pageBlocks(t *testing.T, language string) (blocks []string) {
	t.Helper()
	page, err := os.ReadFile("../docs/postgres.md")
	must(t, err)
	for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		blocks = append(blocks, block[1])
	}
	return blocks
}

func TestPostgresRollingRestartBehindNginxFailsNoRequest(t *testing.T) {
	c := startCluster(t, databaseURL(startPostgres(t).address), trustProxy, noDailyLimit)
	api := newGatedAPI(t, c[0])
	upstream := strings.NewReplacer("10.0.1.1:8080", c[0].address, "10.0.1.2:8080", c[1].address, "10.0.1.3:8080", c[2].address).Replace(pageBlocks(t, "nginx")[0])
	config := api.proxyConfig()
	config.edit = func(file string) string {
		return regexp.MustCompile(`(?s)upstream meterd \{.*?\}`).ReplaceAllLiteralString(file, upstream)
	}
	api.callDuringRestarts(t, api.startProxyWith(t, nginxProxy, config), c[0], c[1], c[2], c[0], c[1], c[2])
}

func TestPostgresInstancesThatStartTogetherMakeOneSchema(t *testing.T) {
	db := startPostgres(t)
	// Every instance waits at its first change of the catalog, or at meterd's own lock, until all three have come that far.
	release := db.holdLocks(t, "lock pg_namespace in share mode")
	c := launchCluster(t, databaseURL(db.address))
	eventually(t, "all instances wait", func() bool {
		return db.sql(t, "postgres", "select count(*) from pg_stat_activity where wait_event_type = 'Lock'") == "3"
	})
	release()
	for _, m := range c {
		m.awaitServing(t)
		m.machine(t, "POST", "/usage", `{"user_id":7,"endpoint":"x"}`).want(t, 201)
	}
	c.wantUsed(t, "7", 3)
	if strings.Contains(db.log(), "ERROR") {
		t.Errorf("the server refused something:\n%s", db.log())
	}
}

func TestPostgresNewerSchemaIsRefusedByName(t *testing.T) {
	db := startPostgres(t)
	running := newInstance(t, databaseURL(db.address))
	running.start(t)
	db.sql(t, "meterd", "update meterd.ledger set schema_version = 99")
	const named = "schema version 99"
	for _, args := range [][]string{nil, {"verify"}, {"restore", "../testdata/format-2/backup"}} {
		failsSaying(t, newInstance(t, databaseURL(db.address)).command(args...), named)
	}
	if r := running.machine(t, "POST", "/usage", `{"user_id":7,"endpoint":"x"}`).want(t, 503); !strings.Contains(r.body, named) {
		t.Errorf("a running instance said %s", r.body)
	}
	running.internal(t, "/readyz").want(t, 503)
}

// requireTLS restarts the server so that it takes a password only over TLS, and returns its certificate's file.
func (p *postgres) requireTLS(t *testing.T) string {
	t.Helper()
	p.stop(syscall.SIGINT)
	certificate := p.makeCertificate(t, "data/server")
	p.admit(t, "hostssl")
	p.settings = append(p.settings, "--ssl=on")
	p.start(t)
	return certificate
}

func (p *postgres) makeCertificate(t *testing.T, name string) string {
	t.Helper()
	succeeds(t, p.command(t, program(t, "openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
		"-subj", "/CN=database", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", name+".key", "-out", name+".crt"))
	return filepath.Join(p.dir, name+".crt")
}

func verifiedURL(address, certificate string) string {
	return strings.Replace(databaseURL(address), "sslmode=disable", "sslmode=verify-full&sslrootcert="+certificate, 1)
}

func TestPostgresOverTLS(t *testing.T) {
	db := startPostgres(t)
	certificate := db.requireTLS(t)
	m := newInstance(t, verifiedURL(db.address, certificate))
	m.start(t)
	m.machine(t, "POST", "/usage", `{"user_id":7,"endpoint":"x"}`).want(t, 201)
	failsSaying(t, newInstance(t, verifiedURL(db.address, db.makeCertificate(t, "other"))).command(), "certificate")
	failsSaying(t, newInstance(t, databaseURL(db.address)).command(), "no encryption")
}

// With fewer server connections than instances have, and taken by turns, no transaction can count on what an earlier one left.
const bouncerConfig = `
[databases]
meterd = host=127.0.0.1 port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
server_login_retry = 1
client_tls_sslmode = require
client_tls_cert_file = data/server.crt
client_tls_key_file = data/server.key
server_tls_sslmode = require
`

func portOf(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return port
}

func TestPostgresThroughPgBouncer(t *testing.T) {
	db, address := startPostgres(t), freeAddress(t)
	certificate := db.requireTLS(t)
	must(t, os.WriteFile(filepath.Join(db.dir, "bouncer.ini"), fmt.Appendf(nil, bouncerConfig, portOf(db.address), portOf(address)), 0o644))
	must(t, os.WriteFile(filepath.Join(db.dir, "users"), fmt.Appendf(nil, "%q %q\n", "meterd", databasePassword), 0o644))
	bouncer := startProcess(t, db.command(t, program(t, "pgbouncer"), "bouncer.ini"), address)
	t.Cleanup(func() { bouncer.stop(syscall.SIGQUIT) })

	url := verifiedURL(address, certificate)
	embedded := startMeterd(t, middayZone())
	writeCustomer(t, embedded, "earlier")
	moveLedger(t, embedded, newInstance(t, url))
	c := startCluster(t, url, oneLedgerSettings...)
	load := c.startLoad(t)
	wantOneLedger(t, c)
	succeeds(t, c[1].command("backup", filepath.Join(t.TempDir(), "backup")))
	db.crash()
	db.start(t)
	load.wantExactlyAcknowledged(t, db)
}

func TestPostgresPasswordIsInNoError(t *testing.T) {
	db := startPostgres(t)
	good := databaseURL(db.address)
	withPassword := func(password string) string { return strings.Replace(good, databasePassword, password, 1) }
	inFile := func(url string) *meterd {
		file := filepath.Join(t.TempDir(), "url")
		must(t, os.WriteFile(file, []byte(url+"\n"), 0o600))
		return newInstance(t, "", "DATABASE_URL_FILE="+file).without("DATABASE_URL")
	}
	const malformed = "is not a URL"
	causes := map[string]string{
		withPassword("Wrong-Secret"):                                  "password authentication failed",
		databaseURL(freeAddress(t)):                                   "connection refused",
		strings.Replace(good, "/meterd?", "/absent?", 1):              "does not exist",
		"postgres://meterd@" + db.address + "/?password=Wrong-Secret": "password authentication failed",
		good + "&connect_timeout=soon":                                malformed,
		databaseURL("127.0.0.1:port"):                                 malformed,
		"postgres://meterd:Secret":                                    malformed,
		strings.Replace(good, "://", ":/", 1):                         malformed,
		"host=127.0.0.1 password=Secret port=none":                    malformed,
	}
	causes[""] = "empty"
	for _, stray := range []string{"@", "/", "?", "#", "%", " "} {
		causes[withPassword("Secret"+stray+"Secret")] = malformed
	}
	for url, cause := range causes {
		for _, m := range []*meterd{newInstance(t, url), inFile(url)} {
			for _, args := range [][]string{nil, {"verify"}} {
				output, err := m.command(args...).CombinedOutput()
				if err == nil || !strings.Contains(string(output), cause) || strings.Contains(string(output), "Secret") {
					t.Errorf("with %s, meterd %v ended with %v and said %q; want %q and no password", url, args, err, output, cause)
				}
			}
		}
	}

	m := inFile(good)
	m.start(t)
	db.sql(t, "postgres", "alter role meterd password 'other'; select pg_terminate_backend(pid, 30000) from pg_stat_activity where usename = 'meterd'")
	shown := m.machine(t, "POST", "/usage", `{"user_id":7,"endpoint":"x"}`).want(t, 503).body
	eventually(t, "the log names the cause", func() bool {
		shown += m.internal(t, "/readyz").want(t, 503).body
		return strings.Contains(m.log(), "password authentication failed")
	})
	if shown += m.internal(t, "/metrics").body + succeeds(t, m.command("-h")); strings.Contains(shown, databasePassword) {
		t.Errorf("the password shows in %s", shown)
	}
}

func TestPostgresNeedsItsBuildAndSharedKeys(t *testing.T) {
	url := databaseURL(freeAddress(t))
	for _, args := range [][]string{nil, {"verify"}, {"restore", "../testdata/format-2/backup"}} {
		failsSaying(t, newMeterd(t, "DATABASE_URL="+url).command(args...), "go build -tags postgres")
	}
	failsSaying(t, newInstance(t, url).without("MACHINE_KEY").command(), "MACHINE_KEY")
}
