package main

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
)

func TestNoCallIsChargedOnAShedConnection(t *testing.T) {
	r := newRig(t, "MAX_CONNECTIONS=4", "DEFAULT_DAILY_LIMIT=unlimited")
	server := httptest.NewUnstartedServer(nil)
	server.Config, server.Listener = newHTTPServer(r.server, r.connections, r.log), connectionListener{server.Listener}
	server.Start()
	const clients, callsEach = 12, 100
	statuses := make(chan int, clients*callsEach)
	concurrently(clients, func(int) reply {
		client := &http.Client{Transport: new(http.Transport)}
		defer client.CloseIdleConnections()
		for range callsEach {
			request, _ := http.NewRequest("POST", server.URL+"/usage", strings.NewReader(usageBody("7", "a")))
			request.Header.Set("X-Machine-Key", testMachineKey)
			if response, err := client.Do(request); err == nil {
				_ = response.Body.Close()
				statuses <- response.StatusCode
			}
		}
		return reply{}
	})
	server.Close()
	close(statuses)
	var acknowledged int64
	for status := range statuses {
		if status == http.StatusCreated {
			acknowledged++
		}
	}
	equal(t, "some calls passed and some connections were shed", acknowledged > 0 && r.connections.shed.Load() > 0, true)
	equal(t, "events", r.verified(), acknowledged)
}

func TestUnsentReplyKeepsItsConnectionOnlyForAKnownCaller(t *testing.T) {
	for request, kept := range map[string]bool{rawGet("/quotas/7"): true, rawGet("/openapi.json"): false} {
		inBubble(t, []string{"MAX_CONNECTIONS=1"}, func(t *testing.T, _ *rig, dial func() net.Conn) {
			conn := dial()
			_, err := io.WriteString(conn, request)
			must(t, err)
			synctest.Wait()
			dial()
			_, err = conn.Read(make([]byte, 1))
			equal(t, "the reply can be read", err == nil, kept)
		})
	}
}
