//go:build postgres

package main

import (
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
)

// A mutingRelay passes connections on to the test server. A muted one stays open and hears nothing, as when a machine is unplugged.
type mutingRelay struct {
	address string
	isMuted sync.Map // by the port that the server sees, or by "all"
}

func startMutingRelay(t *testing.T) *mutingRelay {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	r := &mutingRelay{address: listener.Addr().String()}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go r.pass(client)
		}
	}()
	return r
}

func (r *mutingRelay) pass(client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", startedServer.address)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		_, port, _ := net.SplitHostPort(server.LocalAddr().String())
		for buffer := make([]byte, 4096); ; {
			n, err := server.Read(buffer)
			_, alone := r.isMuted.Load(port)
			if _, all := r.isMuted.Load("all"); all || alone {
				return
			} else if _, writeErr := client.Write(buffer[:n]); err != nil || writeErr != nil {
				_ = client.Close()
				return
			}
		}
	}()
	_, _ = io.Copy(server, client)
}

func TestErasuresFailOnceTheDatabaseIsSilent(t *testing.T) {
	url, relay := newDatabase(t), startMutingRelay(t)
	r := openRig(t, "DATABASE_URL="+strings.Replace(url, startedServer.address, relay.address, 1))
	const blocked = ` from pg_stat_activity where wait_event = 'advisory' and datname = current_database()`
	// erase begins some erasures, of which the first waits at the server and the others for their turn.
	erase := func(users ...string) (answers []chan reply, port string, release func()) {
		conn, err := pgx.Connect(t.Context(), url)
		must(t, err)
		must(t, conn.PgConn().Exec(t.Context(), "begin; select "+erasureLock).Close())
		for _, user := range users {
			r.record(user, "a").want(201)
			answers = append(answers, inBackground(func() reply { return r.admin().delete("/users/" + user) }))
		}
		eventually(t, "all have begun", func() bool {
			port = r.sql("select client_port" + blocked)
			return port != "" && r.sql(`select count(*) from meterd.erasures`) == fmt.Sprint(len(users))
		})
		return answers, port, func() { must(t, conn.Close(t.Context())) }
	}
	failAndAreFinishedLater := func(answers []chan reply, release func()) {
		for _, answer := range answers {
			eventually(t, "the erasure answers", func() bool { return len(answer) > 0 })
			(<-answer).want(503, `"code":"store_unavailable"`)
		}
		relay.isMuted.Clear()
		release()
		eventually(t, "the ids are gone", func() bool {
			return r.meter.applyRetention(t.Context()) == nil && !strings.Contains(fmt.Sprint(r.contents()), "leaver")
		})
	}

	answers, _, release := erase("leaver1", "leaver2", "leaver3")
	relay.isMuted.Store("all", true)
	failAndAreFinishedLater(answers, release)

	// After a failover, new connections are answered.
	answers, port, release := erase("leaver4")
	relay.isMuted.Store(port, true)
	r.sql("select pg_terminate_backend(pid)" + blocked)
	failAndAreFinishedLater(answers, release)
}
