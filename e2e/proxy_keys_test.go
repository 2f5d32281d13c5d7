package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

// The account of the "login" option. The hash is bcrypt, at its lowest cost.
const (
	loginUser   = "alice"
	loginPhrase = "open sesame"
	loginHash   = "$2a$04$meterdgatewaytestsalteJncVfnbzSqQTArBxCBTKBbz9Hu9k99O"
)

func TestProxyTellsTheBackEndOnlyTheKeysUser(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t)
		caller := api.startProxy(t, kind).client(t)
		attempts := [][]string{
			{"Authorization", "Bearer " + api.key.Key},
			api.key.with(),
			api.key.with("Authorization", "Bearer a-token-for-the-back-end"),
			api.key.with("X-User-Id", "8"),
			api.key.with("X-User-Id", "8", "X-User-Id", "9", "x-user-id", "10"),
			api.key.with("X_User_Id", "8", "x-user_id", "9", "X_USER-ID", "10"),
			api.key.with("Connection", "X-User-Id"),
			api.key.with("Connection", "keep-alive, X-User-Id, X-Machine-Key", "X-User-Id", "8"),
			api.key.with("Connection", "Upgrade, X-User-Id", "Upgrade", "websocket"),
			api.key.with("X-Machine-Key", "the-clients-own"),
		}
		for _, headers := range attempts {
			if r := caller.get(t, "/orders", headers...); r.status != 200 || r.body != "from the back end" {
				t.Fatalf("got %d %s with %q", r.status, r.body, headers)
			}
		}
		for _, arrival := range api.wantArrivals(t, len(attempts)) {
			arrival.wantIdentity(t, gatedUser)
		}
		api.wantUsed(t, gatedUser, int64(len(attempts)))
	})
}

func TestProxyRefusesKeysThatAreNotLive(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t)
		caller := api.startProxy(t, kind).client(t)
		wantUnauthorized := func(headers ...string) {
			t.Helper()
			r := caller.get(t, "/orders", headers...)
			wantGateRefusal(t, r, 401, "bad_user_key")
			wantOneHeader(t, r, "WWW-Authenticate", "Bearer")
		}
		wantUnauthorized()
		wantUnauthorized("X-User-Id", gatedUser)
		wantUnauthorized("X-API-Key", "mtr_unknown")

		caller.get(t, "/orders", api.key.with()...).want(t, 200)
		api.meterd.admin(t, "DELETE", "/keys/"+api.key.ID, "").want(t, 204)
		wantUnauthorized(api.key.with()...)

		expiry := time.Now().Add(time.Second)
		body := fmt.Sprintf(`{"user_id":%s,"expires_at":%q}`, gatedUser, expiry.Format(time.RFC3339Nano))
		shortLived := decode[userKey](t, api.meterd.admin(t, "POST", "/keys", body).want(t, 201))
		caller.get(t, "/orders", shortLived.with()...).want(t, 200)
		time.Sleep(time.Until(expiry))
		wantUnauthorized(shortLived.with()...)

		api.wantArrivals(t, 2)
		api.wantUsed(t, gatedUser, 2)
	})
}

func TestProxyUnknownKeysFillNoTable(t *testing.T) {
	tableSizes := regexp.MustCompile(`(?m)^meterd_(account_cache_bytes|limiter_clients|user_limiter_users) \d+$`)
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t, "RATE_LIMIT=100000")
		caller := api.startProxy(t, kind).client(t)
		caller.get(t, "/orders", api.key.with()...).want(t, 200)
		sizes := func() []string { return tableSizes.FindAllString(api.meterd.internal(t, "/metrics").body, -1) }

		before := sizes()
		for range 500 {
			caller.get(t, "/orders", "X-API-Key", "mtr_"+rand.Text()).want(t, 401)
		}
		if after := sizes(); len(after) != 3 || fmt.Sprint(after) != fmt.Sprint(before) {
			t.Errorf("the tables went from %q to %q", before, after)
		}
	})
}

func TestProxyLeavesNoKeyInStoreOrLogs(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t, "ACCESS_LOG=all")
		api.setQuota(t, `"daily_limit":1`)
		proxy := api.startProxy(t, kind)
		caller := proxy.client(t)
		headers := api.key.with("Authorization", "Bearer "+api.key.Key)
		caller.get(t, "/orders", headers...).want(t, 200)
		caller.get(t, "/orders", headers...).want(t, 429)
		api.meterd.stop(syscall.SIGTERM)
		caller.get(t, "/orders", headers...).want(t, statusWithoutGate[kind.name]) // proxies log the most when they fail
		proxy.stop(syscall.SIGTERM)

		written := map[string]string{
			"meterd's log":    api.meterd.log(),
			"the store":       contentOfFiles(t, api.meterd.dataDir, "*"),
			"the proxy's log": proxy.log() + contentOfFiles(t, proxy.dir, "*.log"),
		}
		if !strings.Contains(written["the store"], api.key.ID) {
			t.Fatal("the key's record is not readable in the store, so the search would prove nothing")
		}
		for place, content := range written {
			for _, secret := range []string{api.key.Key, machineKey, adminKey} {
				if strings.Contains(content, secret) {
					t.Errorf("%s holds %s", place, secret)
				}
			}
		}
	})
}

// contentOfFiles joins the files at any depth under dir whose names match a pattern.
func contentOfFiles(t *testing.T, dir, pattern string) string {
	t.Helper()
	var all []byte
	root := os.DirFS(dir)
	must(t, fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if matches, err := path.Match(pattern, entry.Name()); !matches {
			return err
		}
		content, err := fs.ReadFile(root, name)
		all = append(all, content...)
		return err
	}))
	return string(all)
}

func basicLogin(user, phrase string, headers ...string) []string {
	return append([]string{"Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+phrase))}, headers...)
}

func TestProxyLoginNamesTheUser(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t, "GATE_USER_HEADER=X-Gate-User")
		config := api.proxyConfig()
		config.options = []string{"login"}
		caller := api.startProxyWith(t, kind, config).client(t)

		wantOneHeader(t, caller.get(t, "/orders", "X-Gate-User", loginUser).want(t, 401), "WWW-Authenticate", "Basic")
		caller.get(t, "/orders", basicLogin(loginUser, "a wrong guess")...).want(t, 401)
		caller.get(t, "/orders", api.key.with()...).want(t, 401)

		caller.get(t, "/orders", basicLogin(loginUser, loginPhrase)...).want(t, 200)
		caller.get(t, "/orders", basicLogin(loginUser, loginPhrase, "X-Gate-User", gatedUser, "X-User-Id", gatedUser)...).want(t, 200)
		caller.get(t, "/orders", basicLogin(loginUser, loginPhrase, "Connection", "X-Gate-User")...).want(t, 200)
		for _, arrival := range api.wantArrivals(t, 3) {
			arrival.wantIdentity(t, loginUser)
			if arrival.header.Get("X-Gate-User") == gatedUser {
				t.Error("the back end got a forged X-Gate-User")
			}
		}
		api.wantUsed(t, loginUser, 3)
		api.wantUsed(t, gatedUser, 0)
	})
}

func TestProxyWithoutLoginLetsNoClientNameAUser(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t, "GATE_USER_HEADER=X-Gate-User")
		r := api.startProxy(t, kind).client(t).get(t, "/orders", basicLogin(gatedUser, "", "X-Gate-User", gatedUser)...)
		wantGateRefusal(t, r, http.StatusUnauthorized, "bad_user_header")
		api.wantArrivals(t, 0)
	})
}
