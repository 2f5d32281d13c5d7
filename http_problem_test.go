package main

import (
	"net/http"
	"regexp"
	"strings"
	"testing"
)

func TestEvery401SaysWhatToSend(t *testing.T) {
	want := map[string]string{
		"bad_admin_key":   `ApiKey header="X-Admin-Key"`,
		"bad_machine_key": `ApiKey header="X-Machine-Key"`,
		"bad_user_key":    "Bearer",
		"bad_user_header": "ProxyLogin",
	}
	wildcard, seen := regexp.MustCompile(`\{.+?\}`), map[string]bool{}
	for _, setting := range []string{"GATE_USER_HEADER=", "GATE_USER_HEADER=X-Login"} {
		r := newRig(t, setting)
		wrong := r.stranger().with("X-Admin-Key", "wrong", "X-Machine-Key", "wrong", "Authorization", "Bearer wrong")
		for _, route := range r.server.routes() {
			method, target, _ := strings.Cut(wildcard.ReplaceAllString(route.pattern, "7"), " ")
			for _, c := range []caller{r.stranger(), wrong, r.machine(), r.holderOf("7")} {
				got := c.with("X-Forwarded-Method", "GET", "X-Forwarded-Uri", "/").send(method, target, "")
				if got.status != http.StatusUnauthorized {
					got.wantHeader("WWW-Authenticate", "")
					continue
				}
				code := got.header.Get("X-Gate-Reason")
				if code == "" {
					code = got.field("code")
				}
				got.wantHeader("WWW-Authenticate", want[code])
				seen[code] = true
			}
		}
	}
	for code, status := range faultStatuses(t) {
		if status == "401" && (!seen[code] || want[code] == "") {
			t.Errorf("no route was seen to send a challenge with %s", code)
		}
	}
}
