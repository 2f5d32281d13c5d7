//go:build postgres

package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

func TestInstancesThatStartTogetherMakeOneSchema(t *testing.T) {
	url := newDatabase(t)
	wantStatuses(t, concurrently(6, func(int) reply {
		l, err := openPostgresLedger(t.Context(), postgresOptions{url: url, clock: time.Now, log: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Error(err)
			return reply{}
		}
		l.close()
		return reply{status: 200}
	}), map[int]int{200: 6})
}

func TestNewerSchemaIsRefusedByName(t *testing.T) {
	r := newRig(t)
	r.sql(`update meterd.ledger set schema_version = 99`)
	contains(t, r.record("7", "a").want(503).text, "schema version 99")
	r.stranger().via(r.internalHandler()).get("/readyz").want(503)
	r.stranger().via(r.internalHandler()).get("/healthz").want(200)
	r.shut()
	contains(t, r.tryOpen().Error(), "schema version 99", "run the newer meterd")
}

func TestDatabaseNeedsBothKeysAndNoDisk(t *testing.T) {
	r := newRig(t)
	r.record("7", "a").want(201)
	files, _ := r.disk.List("/data")
	equal(t, "files", len(files), 0)
	r.shut()
	contains(t, prepareRig(t, "DATABASE_URL_FILE="+os.DevNull).tryOpen().Error(), "DATABASE_URL_FILE: it is empty")
	delete(r.settings, "MACHINE_KEY")
	contains(t, r.tryOpen().Error(), "ADMIN_KEY and MACHINE_KEY: set both")
}

func TestPasswordIsInNoError(t *testing.T) {
	url := newDatabase(t)
	closed, err := freeAddress()
	must(t, err)
	bad := []string{
		url + "&sslmode=sometimes", url + "&connect_timeout=soon", url + "&sslmode=verify-full&sslrootcert=/no/such/file", "mysql" + url[len("postgres"):],
		"host=" + closed + " password='" + testPassword, "postgres://meterd:" + testPassword + "@" + closed + "/x",
		"postgres://meterd:" + testPassword + "@127.0.0.1:port/x", "postgres://" + closed + "/x?password=" + testPassword,
	}
	for _, stray := range []string{"wrong", "@", "/", "?", "#", "%", " "} {
		bad = append(bad, strings.Replace(url, testPassword, "1"+stray+testPassword, 1))
	}
	for _, text := range bad {
		r := prepareRig(t, "DATABASE_URL="+text)
		if told := fmt.Sprint(r.tryOpen(), r.logged.String()); !strings.HasPrefix(told, "DATABASE_URL: ") || strings.Contains(told, "Secret") {
			t.Errorf("%s: got %s", text, told)
		}
	}
}

// The server's default is not to wait, so this also shows that a commit does.
func TestCancelledWaitForAStandbyIsNoSuccess(t *testing.T) {
	r := newRig(t)
	_, keyID := r.newKey("7")
	r.admin().put("/plans/pro", "{}").want(200)
	admin := startedServer.adminURL("postgres")
	needStandby := func(name string) {
		must(t, firstError(execSQL(admin, "alter system set synchronous_standby_names = '"+name+"'"), execSQL(admin, "select pg_reload_conf()")))
	}
	needStandby("absent")
	defer needStandby("")
	waits := func(call func() reply) (cancelled bool) {
		answer := inBackground(call)
		eventually(t, "the call ends", func() bool {
			cancelled = cancelled || len(querySQL(t, admin, "select pg_cancel_backend(pid) from pg_stat_activity where wait_event = 'SyncRep'")) > 0
			return len(answer) > 0
		})
		if cancelled {
			contains(t, (<-answer).want(503, `"code":"store_unavailable"`).text, "may or may not be stored")
		}
		return cancelled
	}
	eventually(t, "the server has the setting", func() bool { return waits(func() reply { return r.record("7", "a") }) })
	// Each retry finds its work done, and must wait all the same.
	for name, call := range map[string]func() reply{
		"a record":     func() reply { return r.record("7", "a", keyed("k")) },
		"a revocation": func() reply { return r.admin().delete("/keys/" + keyID) },
		"a deletion":   func() reply { return r.admin().delete("/plans/pro") },
		"a key's move": func() reply { return r.admin().post("/keys", `{"user_id":7,"key_sha256":"%x"}`, hashKey("theirs")) },
	} {
		equal(t, name+" and its retry wait", [2]bool{waits(call), waits(call)}, [2]bool{true, true})
	}
}

func TestConnectionsThatDiedWhileIdleFailNoCall(t *testing.T) {
	r := newRig(t)
	key, _ := r.newKey("7")
	for _, call := range []func() reply{
		func() reply { return r.consume("7", "a") }, func() reply { return r.gate("/gate", key, "/a") }, func() reply { return r.breakdown("7", "") },
	} {
		call().want(200)
		r.sql(`select pg_terminate_backend(pid, 5000) from pg_stat_activity where application_name = 'meterd' and datname = current_database()`)
		call().want(200)
	}
}

func TestSilentHostIsWaitedForOnlyOnce(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer silent.Close()
	var tries atomic.Int64
	go func() {
		for conn, err := silent.Accept(); err == nil; conn, err = silent.Accept() {
			tries.Add(1)
			t.Cleanup(func() { _ = conn.Close() })
		}
	}()
	r := openRig(t, "DATABASE_URL="+strings.Replace(newDatabase(t), "@", "@"+silent.Addr().String()+",", 1)+"&connect_timeout=1")
	atFirst := tries.Load()
	r.database().db.writers.Reset()
	r.consume("7", "a").want(200)
	equal(t, "it was tried at first, and later", [2]bool{atFirst > 0, tries.Load() > atFirst}, [2]bool{true, false})
}

func TestFrozenInstanceLosesItsLocks(t *testing.T) {
	all := newInstances(t, 2)
	r := all[0]
	r.record("7", "a").want(201)
	passes := func() {
		eventually(t, "the user's calls pass", func() bool { return r.consume("7", "a").status == 200 })
	}

	deciding, thaw, failure := make(chan struct{}), make(chan struct{}), make(chan error)
	go func() {
		failure <- all[1].storage.update(t.Context(), scope{users: []userID{"7"}, writes: 1}, func(moment, []account) ([]changes, error) {
			close(deciding)
			<-thaw
			return []changes{{quota: &quota{Suspended: true}}}, nil
		})
	}()
	<-deciding
	passes()
	close(thaw)
	equal(t, "the frozen update is in doubt", errors.Is(<-failure, errDatabaseAway), true)

	// One that froze halfway through a round trip is not idle as the server sees it.
	conn, err := pgx.Connect(t.Context(), r.settings["DATABASE_URL"])
	must(t, err)
	defer conn.Close(context.Background())
	pipeline := conn.PgConn().StartPipeline(t.Context())
	pipeline.SendQueryParams(`select `+sharedSettingsLock+` from meterd.accounts for update`, nil, nil, nil, nil)
	pipeline.SendFlushRequest()
	must(t, pipeline.Flush())
	eventually(t, "it has the lock", func() bool { return r.sql(`select user_id from meterd.accounts for update skip locked`) == "" })
	passes()
}
