package main

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func rawGet(path string) string {
	return "GET " + path + " HTTP/1.1\r\nHost: x\r\nX-Admin-Key: " + testAdminKey + "\r\n\r\n"
}

func TestBusyConnectionOutlivesItsTimeoutsAndIdleOneDoesNot(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, _ *rig, dial func() net.Conn) {
		conn := dial()
		for range 2 * idleTimeout / (time.Second) {
			time.Sleep(time.Second)
			equal(t, "status", roundTrip(t, conn, rawGet("/quotas/7")), http.StatusOK)
		}
		began := time.Now()
		_, err := io.ReadAll(conn)
		must(t, err)
		equal(t, "time until the connection closed", time.Since(began).Round(time.Second), idleTimeout)
	})
}

func TestClientThatReadsNoReplyIsCutOff(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, r *rig, dial func() net.Conn) {
		_, err := io.WriteString(dial(), rawGet("/quotas/7"))
		must(t, err)
		time.Sleep(writeTimeout - time.Second)
		equal(t, "connections before the timeout", r.connections.size(), 1)
		time.Sleep(2 * time.Second)
		equal(t, "connections after it", r.connections.size(), 0)
	})
}

func TestReportStopsWhenItsClientHangsUp(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, r *rig, dial func() net.Conn) {
		for range operatorTurns {
			r.server.reports <- struct{}{}
		}
		conn := dial()
		_, err := io.WriteString(conn, rawGet("/usage/7/breakdown?from=2027-03-01&to=2027-03-10"))
		must(t, err)
		synctest.Wait()
		equal(t, "connections while it waits its turn", r.connections.size(), 1)
		must(t, conn.Close())
		synctest.Wait()
		equal(t, "connections after the client has gone", r.connections.size(), 0)
		contains(t, r.metricsPage(), `{route="GET /usage/{id}/breakdown",status="499"} 1`)
	})
}

func TestAbandonedDownloadIsNoServerError(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, r *rig, dial func() net.Conn) {
		fillEndpoints(r, "7", "e", maxDayEndpoints)
		conn := dial()
		_, err := io.WriteString(conn, rawGet("/backup"))
		must(t, err)
		synctest.Wait()
		must(t, conn.Close())
		synctest.Wait()
		contains(t, r.metricsPage(), `{route="GET /backup",status="499"} 1`)
	})
}

func TestRequestsCountOnceHoweverTheirBytesArrive(t *testing.T) {
	const calls = 5
	request := "POST /usage HTTP/1.1\r\nHost: x\r\nX-Machine-Key: " + testMachineKey + "\r\nContent-Length: 30\r\n\r\n" + usageBody("7", "a")
	for _, pieceSize := range []int{1, 7, len(request) + 1, calls * len(request)} {
		inBubble(t, nil, func(t *testing.T, r *rig, dial func() net.Conn) {
			conn := dial()
			go func() {
				for rest := strings.Repeat(request, calls); rest != ""; rest = rest[min(pieceSize, len(rest)):] {
					_, _ = io.WriteString(conn, rest[:min(pieceSize, len(rest))])
				}
			}()
			replies := bufio.NewReader(conn)
			for range calls {
				equal(t, "status", readStatus(t, replies), http.StatusCreated)
			}
			equal(t, "events", r.verified(), calls)
		})
	}
}
