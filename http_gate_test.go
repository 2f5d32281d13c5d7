package main

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"
)

func gateEndpoint(method, uri string) (endpoint, error) {
	asked, err := parseTarget(method, uri, nil)
	if err != nil {
		return "", err
	}
	return asked.endpointUnder(limitSets{})
}

func TestMostSpecificPatternNamesTheCall(t *testing.T) {
	r := newRig(t)
	r.admin().put("/plans/p", `{"endpoint_limits":{"GET /things/{thing_id}":99,"GET /things/mine":99,"GET /items/:id":99,"POST /exports/":99,
		"GET /wild/*":99,"GET /wild/{a}/b":99,"GET /wild":"unlimited","/any/<int:id>":99,"PUT /any/{id}":99,"HEAD /Caf%C3%A9?q=":99,"GET /v{n}/{job}:cancel":99,
		"GET /files/{path...}":99,"GET /files/*.png":99,"GET /same/:a":"unlimited","GET /same/:b":98,"GET /same/{c}":99,"chat":1,"GET /Orders/{id}":99}}`).want(200)
	r.setQuota("7", `"plan":"p"`)
	secret, _ := r.newKey("7")
	for request, want := range map[string]string{
		"GET /things/507f1f77bcf86cd799439011": "GET /things/{thing_id}", "GET /things/Mine/": "GET /things/mine", "GET /things": "GET /things",
		"GET /things/a%2Fb": "GET /things/{thing_id}", "GET /things/a/b": "GET /things/a/b", "POST /things/7": "POST /things/{id}",
		"HEAD /items/slug": "GET /items/:id", "POST /exports": "POST /exports/", "POST /exports.csv": "POST /exports/", "POST /exports2": "POST /exports2",
		"GET /wild/a/c/d": "GET /wild/*", "GET /wild/a/b": "GET /wild/{a}/b", "GET /wild/": "GET /wild", "DELETE /any/1": "/any/<int:id>",
		"PUT /any/x": "PUT /any/{id}", "GET /caf%c3%a9": "HEAD /Caf%C3%A9?q=", "GET /v2/x:cancel": "GET /v{n}/{job}:cancel", "GET /v2/x": "GET /v2/x",
		"GET /files": "GET /files/{path...}", "GET /files/a.png": "GET /files/*.png", "GET /same/1": "GET /same/:b", "GET /chat": "GET /chat",
		"GET /orders/5": "GET /orders/{id}", "GET /orders/five": "GET /Orders/{id}",
	} {
		method, uri, _ := strings.Cut(request, " ")
		r.restart()
		r.machine().with("X-Api-Key", secret, "X-Forwarded-Method", method, "X-Forwarded-Uri", uri).get(gatePath).want(200)
		r.admin().get("/usage/7/events?limit=1").want(200, fmt.Sprintf(`"events":[{"endpoint":%q}]`, want))
	}
}

func TestPatternsAsFrameworksWriteThem(t *testing.T) {
	for request, spellings := range map[string][]string{
		"GET /t/x": {
			"GET https://api.example.com/t/{id}", "https://api.example.com/t/{id}", "GET t/{id}", "GET *", "*", "GET:/t/{id}", "GET/t/{id}", "GET /t/./{id}",
			"POST,GET /t/{id}", "post | get /t/{id}", "ALL /t/{id}", "* /t/:id", "GET\u00a0/t/{id}", "GET /t/{id?}", "GET /t/:id?", "GET /t/{id:[^/]+}",
			"GET /t/{id:[a-z]{1,3}}", "GET /t/[id]", "GET /t/${id}", `GET /t/(\w+)`, `GET /t/:id(\w+)`, "GET /t/x(.:format)", "GET /*/x",
		},
		"GET /f/a/b/c": {
			"GET /f/{proxy+}", "GET /f/{*path}", "GET /f/{**path}", "GET /f/<path:p>", "GET /f/{p:path}", "GET /f/:path*", "GET /f/{p:.*}", "GET /f/.*",
			"GET /f*", "GET /f/**", "GET /f/*path", "GET /f/[...slug]", "GET /f/[[...slug]]",
		},
		"GET /a/;k/run": {"GET /a/{x}/run"}, "GET /a//run": {"GET /a/{x}/run"}, "GET /search/;hello": {"GET /search/{q}"},
		"PURGE /t": {"PURGE /t"}, "GET /": {"GET /", "/"},
	} {
		method, uri, _ := strings.Cut(request, " ")
		for _, spelling := range spellings {
			limits := newEndpointLimits(map[endpoint]limitSize{endpoint(spelling): 1})
			name := func(uri string) endpoint {
				asked, err := parseTarget(method, uri, nil)
				must(t, err)
				name, err := asked.endpointUnder(limitSets{limits.set()})
				must(t, err)
				return name
			}
			if name(uri) != endpoint(spelling) || uri == "/t/x" && !strings.HasSuffix(spelling, "*") && name("/t/x/y") == endpoint(spelling) {
				t.Errorf("%q names %s %q, and one level down %q", spelling, request, name(uri), name(uri+"/y"))
			}
		}
	}
	for _, name := range []endpoint{"chat", "models/gpt", "getter", "image generation"} {
		equal(t, "patterns of "+string(name), len(parsePatterns(&limit{endpoint: name})), 0)
	}
}

func TestGateEndpoint(t *testing.T) {
	for request, want := range map[string]endpoint{
		"GET /":                       "GET /",
		"HEAD /Orders/?page=2#top":    "GET /orders",
		"post /v1/users/42/posts/007": "POST /v1/users/{id}/posts/{id}",
		"GET /a/123E4567-e89b-12d3-a456-426614174000": "GET /a/{id}",
		"GET /a/01ARZ3NDEKTSV4RRFFQ69G5FAV":           "GET /a/{id}",
		"GET /a/abcdefghijklmnopqrstuvwxyz/v2":        "GET /a/abcdefghijklmnopqrstuvwxyz/v2",
		"GET /../../a//b/./c/..;x/d;jsessionid=1":     "GET /a/b/d",
		"GET /%C3%89%2Fb%252F":                        "GET /é/b%2f",
		"GET /a?%zz":                                  "GET /a",
		"OPTIONS *":                                   "OPTIONS /*",
		"GET /" + strings.Repeat("é", 200):            endpoint("GET /" + strings.Repeat("é", 125)),
		"GET /a/%2e%2e/b":                             "GET /b",
		"GET /images/x%2F..%2F..%2Ffree":              "",
		"GET /a/..%2ffree":                            "", "GET /a/%2e.;x%2Ffree": "", "GET /a/b%2F..": "", "GET /a/b%2F..c": "GET /a/b/..c",
		"GET /%zz":   "",
		"GET /a%00":  "",
		"GET /a%0Ab": "",
		"GET /%ff":   "",
	} {
		method, uri, _ := strings.Cut(request, " ")
		got, err := gateEndpoint(method, uri)
		equal(t, request, got, want)
		equal(t, request+" fails", err != nil, want == "")
	}
}

func TestGateAnswers(t *testing.T) {
	for path, overLimit := range map[string]int{gatePath: 429, nginxGatePath: 403} {
		r := newRig(t, "DEFAULT_DAILY_LIMIT=1")
		secret, _ := r.newKey("org_1")
		allowed := r.gate(path, secret, "/Orders/5").want(200).wantHeader("X-User-Id", "org_1").wantHeader("RateLimit", `"day";r=0;t=43200`)
		equal(t, "body", allowed.text, "")
		r.breakdown("org_1", "").want(200, `"breakdown":[{"endpoint":"GET /orders/{id}"}]`)

		refusals := []reply{
			r.gate(path, secret, "/").want(overLimit).wantHeader("X-Gate-Reason", "daily_limit").wantHeader("Retry-After", "43200"),
			r.gate(path, "", "/").want(401).wantHeader("X-Gate-Reason", "bad_user_key").wantHeader("WWW-Authenticate", "Bearer"),
			r.gate(path, secret, "/%zz").want(403).wantHeader("X-Gate-Reason", "bad_path"),
		}
		r.setQuota("org_1", `"suspended":true`)
		for _, refusal := range append(refusals, r.gate(path, secret, "/").want(403).wantHeader("X-Gate-Reason", "suspended")) {
			equal(t, "the body is empty", refusal.wantHeader("X-User-Id", "").text == "", path == nginxGatePath)
		}
		r.stranger().with("X-Api-Key", secret).get(path).want(401, `"code":"bad_machine_key"`).wantHeader("X-Gate-Reason", "bad_machine_key")
		r.machine().with("X-Api-Key", secret).get(path).want(500, `"code":"proxy_misconfigured"`)
		r.gate(path, secret, "/a", "X-Forwarded-Uri", "/b").want(500)
	}
}

func TestGateLimitsTheRealClient(t *testing.T) {
	r := newRig(t, "RATE_LIMIT=2", "TRUSTED_PROXIES=203.0.113.9")
	secret, _ := r.newKey("7")
	client := []string{"X-Forwarded-For", "198.51.100.1"}
	r.gate(gatePath, secret, "/", client...).want(200).wantHeader("X-RateLimit-Remaining", "1")
	r.gate(gatePath, "wrong", "/", client...).want(401).wantHeader("X-RateLimit-Remaining", "0")
	r.unchanged(func() {
		equal(t, "body", r.gate(gatePath, secret, "/", client...).want(429).text, "429 Too Many Requests")
		r.gate(nginxGatePath, secret, "/", client...).want(403).wantHeader("X-Gate-Reason", "address_limit").wantHeader("Retry-After", "60")
		r.stranger().with(client...).get(gatePath).want(429)
	})
	r.gate(gatePath, secret, "/", "X-Forwarded-For", "198.51.100.2").want(200)
	r.restart("TRUSTED_PROXIES=")
	for range 3 {
		contains(t, r.gate(gatePath, secret, "/", client...).want(500).field("detail"), "TRUSTED_PROXIES")
	}
}

func TestGateTakesTheUserFromTheProxy(t *testing.T) {
	r := newRig(t, "GATE_USER_HEADER=remote-user")
	secret, _ := r.newKey("7")
	r.gate(gatePath, secret, "/", "Remote-User", "org_2").want(200).wantHeader("X-User-Id", "org_2")
	r.gate(gatePath, secret, "/").want(401, `"code":"bad_user_header"`)
	r.gate(gatePath, secret, "/", "Remote-User", "0").want(401)
	r.gate(gatePath, secret, "/", "Remote-User", "8", "Remote-User", "9").want(401)
}

func TestGateRepeatsADecisionForTheSameRequest(t *testing.T) {
	r := newRig(t, "GATE_REQUEST_ID_HEADER=X-Proxy-Id", "RATE_LIMIT=50", "TRUSTED_PROXIES=203.0.113.9")
	secret, _ := r.newKey("7")
	other, _ := r.newKey("8")
	ask := func(secret, uri string) reply {
		return r.gate(nginxGatePath, secret, uri, "X-Proxy-Id", "r1", "X-Forwarded-For", "198.51.100.1")
	}
	wantStatuses(t, concurrently(100, func(int) reply { return ask(secret, "/a") }), map[int]int{200: 100})
	r.status("7").want(200, `"used":1`)
	ask(secret, "/b").want(200).wantHeader("X-RateLimit-Remaining", "48")
	ask(other, "/a").want(200).wantHeader("X-User-Id", "8")
	r.advance(repeatWindow)
	ask(secret, "/a").want(200)
	r.status("7").want(200, `"used":3`)
	r.status("8").want(200, `"used":1`)
}

func TestRepeatTableIsCapped(t *testing.T) {
	table, now := newRepeatTable(10), time.Now()
	for i := range 100 {
		table.find(hashKey(strconv.Itoa(i)), now).decided = true
	}
	equal(t, "entries", len(table.entries), 10)
	equal(t, "the newest is kept", table.find(hashKey("99"), now).decided, true)
}

func TestUserKeysAreListedWithoutTheirSecret(t *testing.T) {
	r := newRig(t)
	created := r.admin().post("/keys", `{"user_id":7,"name":" ci "}`).want(201, `"user_id":7,"name":"ci","expires_at":null`)
	ids := []string{created.field("key_id")}
	for _, user := range []string{"7", "70", "7"} {
		r.advance(time.Second)
		if _, id := r.newKey(user); user == "7" {
			ids = append(ids, id)
		}
	}
	r.losePower()
	equal(t, "ids", fmt.Sprint(pages(r.admin(), "/keys?user_id=7&limit=2", "keys", "key_id")), fmt.Sprint(ids))
	all := r.admin().get("/keys").want(200, `"keys":[{},{},{"user_id":70},{}]`)
	equal(t, "a key is listed", strings.Contains(all.text, apiKeyPrefix), false)

	r.stranger().with("Authorization", "bearer  "+created.field("key")).get("/me").want(200, `"user_id":7,"daily_limit":1000`)
	r.stranger().with("Authorization", "Bearer for-the-api", "X-Api-Key", created.field("key")).get("/me").want(200)
	r.holderOf("7").with("X-User-Id", "8").get("/me").want(403)
	r.admin().post("/keys", `{"user_id":7,"expires_at":%q}`, r.ago(0)).invalid("expires_at")
	r.admin().delete("/keys/" + ids[0]).want(204)
	r.admin().delete("/keys/" + ids[0]).want(404)
}

func TestRevocationBeatsConcurrentLookups(t *testing.T) {
	r := newRig(t)
	for range 100 {
		secret, id := r.newKey("7")
		holder := r.stranger().with("X-Api-Key", secret)
		concurrently(6, func(i int) reply {
			if i == 3 {
				return r.admin().delete("/keys/" + id)
			}
			return holder.get("/me")
		})
		holder.get("/me").want(401)
	}
}
