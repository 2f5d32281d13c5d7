package e2e

import (
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
)

var notLetters = regexp.MustCompile(`[^A-Z]`)

// foldName makes all the spellings of a header's name the same.
func foldName(name string) string { return notLetters.ReplaceAllString(strings.ToUpper(name), "") }

// startPHP runs a back end that answers with the headers as a PHP program sees them.
func startPHP(t *testing.T) (address string) {
	t.Helper()
	const script = `<?php foreach ($_SERVER as $name => $value) if (str_starts_with($name, "HTTP_")) echo substr($name, 5), "=$value\n";`
	address, file := freeAddress(t), filepath.Join(t.TempDir(), "index.php")
	must(t, os.WriteFile(file, []byte(script), 0o600))
	startProcess(t, exec.Command(program(t, "php"), "-n", "-q", "-S", address, file), address)
	return address
}

// identityInPHP returns what PHP saw of the headers that only a proxy may set.
func identityInPHP(r reply) (seen []string) {
	for line := range strings.Lines(r.body) {
		name, _, _ := strings.Cut(line, "=")
		if slices.Contains([]string{"XUSERID", "XGATEUSER", "XGATEREQUESTID"}, foldName(name)) {
			seen = append(seen, strings.TrimSuffix(line, "\n"))
		}
	}
	return seen
}

// A forgery is a way to claim to be user 3. A proxy may refuse one that is malformed.
type forgery struct {
	headerLines, body string
	malformed         bool
}

func identityForgeries() map[string]forgery {
	spell := func(first, second string) string {
		return fmt.Sprintf("X%[1]sUser%[2]sId: 3\r\nx%[1]sgate%[2]suser: 3\r\nX%[1]sGATE-REQUEST%[2]sID: 3\r\n", first, second)
	}
	plain := spell("-", "-")
	const chunked, names = "Transfer-Encoding: chunked\r\n", "X-User-Id, X-Gate-User, X-Gate-Request-Id"
	all := map[string]forgery{
		"plain":             {headerLines: plain},
		"repeated":          {headerLines: plain + plain},
		"hop by hop":        {headerLines: "Connection: " + names + "\r\n"},
		"hop by hop, alias": {headerLines: "Connection: " + names + "\r\n" + plain + spell(".", ".")},
		"trailer":           {chunked, "0\r\n" + plain + spell(".", "_") + "\r\n", true},
		"announced trailer": {chunked + "Trailer: " + names + ", X.User.Id\r\n", "0\r\n" + plain + spell(".", ".") + "\r\n", true},
		"folded line":       {"Accept: */*\r\n X-User-Id: 3\r\n", "", true},
		"bare CR":           {"Accept: */*\rX-User-Id: 3\r\n", "", true},
		"bare LF":           {"Accept: */*\nX-User-Id: 3\r\n", "", true},
		"space at the end":  {"X-User-Id : 3\r\n", "", true},
	}
	for _, mark := range strings.Split("!#$%&'*+.^_`|~", "") {
		all[mark] = forgery{headerLines: spell(mark, mark) + spell("-", mark) + spell(mark, "-")}
	}
	for _, mark := range []string{" ", "\t", "\x00", "\xad", "\"", "(", ",", "/", ";", "=", "@", "[", "\\", "{"} {
		all[mark] = forgery{spell(mark, mark), "", true}
	}
	return all
}

// ungatedRoutes adds /health to each proxy, as docs/gateways.md says to.
func ungatedRoutes(file string) string {
	return strings.NewReplacer(
		"    # Your API.\n", "location = /health { auth_request off; auth_basic off; proxy_pass http://127.0.0.1:3000; }\n",
		"\n\troute {\n", "\nhandle /health {\nreverse_proxy {\nimport api\n}\n}\nroute {\n",
		"  routers:\n", "  routers:\n    health: {rule: 'Path(`/health`)', priority: 100, service: api, middlewares: [ungated]}\n",
	).Replace(file)
}

// assessIdentity tries every forgery on every route to PHP, and returns those that worked.
func assessIdentity(t *testing.T, kind proxyKind, options []string, edit func(string) string) (breaches []string) {
	t.Helper()
	type route struct {
		method, path, headerLines string
		want                      []string
	}
	var settings []string
	login := slices.Contains(options, "login")
	if login {
		settings = append(settings, "GATE_USER_HEADER=X-Gate-User")
	}
	api := startGatedAPI(t, settings...)
	config := api.proxyConfig()
	config.backEndAddress, config.options = startPHP(t), options
	config.edit = func(file string) string { return ungatedRoutes(edit(file)) }
	proxy := api.startProxyWith(t, kind, config)

	user, credentials := gatedUser, api.key.line()
	if login {
		user, credentials = loginUser, strings.Join(basicLogin(loginUser, loginPhrase), ": ")+"\r\n"
	}
	routes := []route{
		{"POST", "/orders", credentials, []string{"X_USER_ID=" + user}},
		{"GET", "/socket", credentials + "Connection: Upgrade\r\nUpgrade: websocket\r\n", []string{"X_USER_ID=" + user}},
		{"POST", "/health", "", nil},
	}
	if slices.Contains(options, "preflight") {
		routes = append(routes, route{"OPTIONS", "/orders", preflightLines, nil})
	}
	try := func(to route, name string, f forgery) {
		r := proxy.raw(t, to.method, to.path, to.headerLines+f.headerLines, f.body)
		if r.status != 200 && !f.malformed {
			t.Fatalf("%s %s with %q got %d %s", to.method, to.path, name, r.status, r.body)
		}
		if seen := identityInPHP(r); r.status == 200 && !slices.Equal(seen, to.want) {
			breaches = append(breaches, fmt.Sprintf("%s %s with %q: PHP saw %q", to.method, to.path, name, seen))
		}
	}
	all := identityForgeries()
	for _, to := range routes {
		for name, f := range all {
			try(to, name, f)
		}
	}
	if slices.Contains(options, "fail-open") {
		api.meterd.stop(syscall.SIGKILL)
		// Caddy waits for meterd each time, so the forgeries that it takes go as one.
		var together forgery
		for f := range maps.Values(all) {
			if !f.malformed && !strings.HasPrefix(f.headerLines, "Connection") {
				together.headerLines += f.headerLines
			}
		}
		together.headerLines += all["announced trailer"].headerLines
		together.body = all["announced trailer"].body
		try(route{"POST", "/failed-open", credentials, nil}, "all", together)
	}
	return breaches
}

func TestProxyLetsNoSpellingOfAnIdentityThrough(t *testing.T) {
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		combinations := [][]string{nil}
		for _, option := range []string{"balancer", "fail-open", "login", "preflight"} {
			if slices.ContainsFunc(kind.files, func(name string) bool { return strings.Contains(shippedFile(t, name), "#"+option+" ") }) {
				for _, others := range combinations {
					combinations = append(combinations, append(slices.Clone(others), option))
				}
			}
		}
		for _, options := range combinations {
			t.Run(fmt.Sprint(options), func(t *testing.T) {
				for _, breach := range assessIdentity(t, kind, options, strings.Clone) {
					t.Error(breach)
				}
			})
		}
	})
}

func TestProxyIdentityAssessmentFailsWithoutEachGuard(t *testing.T) {
	// Each guard is a pattern for its lines, and what takes their place. nginx's first two are also its defaults.
	guards := map[string][][2]string{
		"nginx": {
			{`underscores_in_headers off`, "underscores_in_headers on"},
			{`ignore_invalid_headers on`, "ignore_invalid_headers off"},
			{`(?m)^ {4}proxy_set_header X-User-Id .*`}, {`(?m)^ {8}proxy_set_header X-User-Id .*`},
			{`proxy_set_header X-Gate-User "";`}, {`proxy_set_header X-Gate-Request-Id "";`},
		},
		"caddy": {
			{`request_header -\*\.\*`}, {`request_header -\*[^.]\*`},
			{`request_header -X-User-Id`}, {`request_header -X-Gate-User`}, {`request_header -X-Gate-Request-Id`},
		},
		"traefik": {
			{`(?m)^ +# This does what drop-aliases does.\n.*`}, {`, drop-aliases`},
			{`X-User-Id: ""`}, {`X-Gate-User: ""`}, {`X-Gate-Request-Id: ""`},
		},
	}
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		for _, guard := range guards[kind.name] {
			t.Run(guard[0], func(t *testing.T) {
				remove := func(file string) string { return regexp.MustCompile(guard[0]).ReplaceAllLiteralString(file, guard[1]) }
				if len(assessIdentity(t, kind, nil, remove)) == 0 {
					t.Error("no forgery worked without the guard")
				}
			})
		}
	})
}

func TestProxyNginxKeepsItsHeaderRulesBesideALaxServer(t *testing.T) {
	addServer := func(file string) string {
		return "server { listen 127.0.0.1:8000; server_name lax; underscores_in_headers on; ignore_invalid_headers off; }\n" +
			strings.Replace(file, "    # Your API.\n", "server_name api.example;\n    # Your API.\n", 1)
	}
	for _, breach := range assessIdentity(t, nginxProxy, nil, addServer) {
		t.Error(breach)
	}
}

func TestProxyPassesAnyUserIDExactly(t *testing.T) {
	var visible []byte
	for c := byte('!'); c <= '~'; c++ {
		visible = append(visible, c)
	}
	users := []string{
		"{env.MACHINE_KEY}", `\{http.request.host\}`, "{", "$host", "${host}", `a"b\c`, `{{env"MACHINE_KEY"}}`, "gid://app/1",
		"null", "off", "-", "007", "a,b", "%2F", "a?b#c", "...", string(visible), strings.Repeat("x", 255),
	}
	forProxies(t, allProxies, func(t *testing.T, kind proxyKind) {
		api := startGatedAPI(t)
		config := api.proxyConfig()
		config.backEndAddress = startPHP(t)
		caller := api.startProxyWith(t, kind, config).client(t)
		for _, user := range users {
			key := api.meterd.createKey(t, user)
			if seen := identityInPHP(caller.get(t, "/orders", key.with()...).want(t, 200)); !slices.Equal(seen, []string{"X_USER_ID=" + user}) {
				t.Errorf("for user %s, PHP saw %q", user, seen)
			}
			path := "/_meterd/usage/" + url.PathEscape(user) + "/breakdown"
			if r := caller.get(t, path, key.with()...); r.status != 200 || !strings.Contains(r.body, `"count":1,`) {
				t.Errorf("%s got %d %s", path, r.status, r.body)
			}
		}
	})
}
