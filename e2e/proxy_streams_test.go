package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
)

func (api *gatedAPI) startProxyTo(t *testing.T, kind proxyKind, backEnd http.HandlerFunc, options ...string) *runningProxy {
	t.Helper()
	server := httptest.NewServer(backEnd)
	t.Cleanup(server.Close)
	config := api.proxyConfig()
	config.backEndAddress, config.options = server.Listener.Addr().String(), options
	return api.startProxyWith(t, kind, config)
}

// The back end writes an event only once the client has the one before, so a proxy that holds any back times out.
func TestProxyPassesServerSentEventsAsTheyCome(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		const count = 5
		api, received := startGatedAPI(t), make(chan struct{}, count)
		proxy := api.startProxyTo(t, kind, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			w.Header().Set("Transfer-Encoding", r.URL.Query().Get("encoding"))
			for i := range count {
				_, _ = fmt.Fprintf(w, "data: %d\n\n", i)
				_ = http.NewResponseController(w).Flush()
				select {
				case <-received:
				case <-r.Context().Done():
				}
			}
		})
		// With identity, the stream ends when its connection does.
		for _, encoding := range []string{"chunked", "identity"} {
			_, response := openRaw(t, proxy.address, "GET /events?encoding="+encoding+" HTTP/1.1\r\nHost: api.example\r\n"+api.key.line()+"\r\n")
			for i := range count {
				wantNext(t, response.Body, fmt.Sprintf("data: %d\n\n", i))
				received <- struct{}{}
			}
			must(t, response.Body.Close())
		}
		api.wantUsed(t, gatedUser, 2)
	})
}

func wantNext(t *testing.T, stream io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(stream, got); err != nil || string(got) != want {
		t.Fatalf("read %q, want %q: %v", got, want, err)
	}
}

// upgradeToAnything agrees to any protocol, and then answers each line with the user and that line.
func upgradeToAnything(w http.ResponseWriter, r *http.Request) {
	protocol := r.Header.Get("Upgrade")
	if protocol == "" || r.Header.Get("Connection") == "" || r.ProtoMinor == 0 {
		return
	}
	conn, stream, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", protocol)
	for lines := bufio.NewScanner(stream); lines.Scan(); {
		_, _ = fmt.Fprintln(conn, r.Header.Get("X-User-Id"), lines.Text())
	}
}

func TestProxyUpgradesToWebSocketsOnly(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t)
		proxy := api.startProxyTo(t, kind, upgradeToAnything)
		upgrade := func(protocol string) string {
			return "Connection: keep-alive, Upgrade\r\nUpgrade: " + protocol + "\r\n"
		}
		for _, protocol := range []string{"websocket", "WebSocket"} {
			conn, response := openRaw(t, proxy.address, "GET /socket HTTP/1.1\r\nHost: api.example\r\n"+api.key.line()+upgrade(protocol)+"\r\n")
			must(t, response.Body.Close())
			reply{status: response.StatusCode}.want(t, http.StatusSwitchingProtocols)
			for _, message := range []string{"one\n", "two\n"} {
				_, err := io.WriteString(conn, message)
				must(t, err)
				wantNext(t, conn, gatedUser+" "+message)
			}
			must(t, conn.Close())
		}
		api.wantUsed(t, gatedUser, 2)
		proxy.raw(t, "GET", "/socket", upgrade("websocket"), "").want(t, 401)

		// Inside an h2c tunnel, a client could name any user and pay nothing.
		for _, protocol := range []string{"h2c", "h2c, websocket", "websocket, h2c", "h2c\r\nUpgrade: websocket"} {
			proxy.raw(t, "GET", "/socket", api.key.line()+upgrade(protocol), "").want(t, 200)
		}
	})
}
