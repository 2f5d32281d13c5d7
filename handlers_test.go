package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/oklog/ulid/v2"
)

func TestQuotaIsCreatedThenUpdated(t *testing.T) {
	r := newRig(t)
	r.admin().post("/quotas", `{"user_id":7,"daily_limit":250}`).want(200, `"user_id":7,"daily_limit":250,"updated_at":"2027-03-10T12:00:00Z"`)
	r.record("7", "GET /orders").want(201)
	r.advance(time.Minute)
	r.admin().post("/quotas", `{"user_id":7,"daily_limit":5}`).want(200, `"daily_limit":5,"updated_at":"2027-03-10T12:01:00Z"`)
	r.status("7").want(200, `"user_id":7,"day":"2027-03-10","daily_limit":5,"used":1,"remaining":4,"allowed":true,"resets_at":"2027-03-11T00:00:00Z"`)
}

func TestUserWithNoQuotaHasTheDefault(t *testing.T) {
	r := newRig(t)
	r.unchanged(func() {
		r.status("7").want(200, `"daily_limit":1000,"used":0,"remaining":1000,"allowed":true,"limits":[{"source":"default"}]`)
		r.machine().post("/usage/check", `{"user_id":8}`).want(200, `"limit":1000`)
		r.breakdown("9", "").want(200, `"total":0,"breakdown":[]`)
		r.admin().get("/usage/10/events").want(200, `"events":[],"next_cursor":null`)
	})
	r.restart("DEFAULT_DAILY_LIMIT=3")
	r.status("7").want(200, `"daily_limit":3`)
}

func TestRecordCountsPastTheLimit(t *testing.T) {
	r := newRig(t)
	r.setQuota("7", `"daily_limit":2`)
	var ids []string
	for range 3 {
		recorded := r.machine().post("/usage", `{"user_id":7,"endpoint":"  GET /orders "}`).
			want(201, `"recorded":true,"user_id":7,"endpoint":"GET /orders","day_key":"2027-03-10"`)
		id, err := ulid.ParseStrict(recorded.field("event_id"))
		must(t, err)
		equal(t, "the id's time", id.Timestamp().UTC(), r.now())
		ids = append(ids, id.String())
	}
	equal(t, "distinct, rising ids", slices.IsSorted(ids) && len(slices.Compact(ids)) == 3, true)
	r.status("7").want(200, `"used":3,"remaining":0,"allowed":false`)
}

func TestCheckChangesNothing(t *testing.T) {
	r := newRig(t)
	r.setQuota("7", `"daily_limit":3`)
	r.record("7", "a", quantity(2)).want(201)
	r.unchanged(func() {
		r.machine().post("/usage/check", `{"user_id":7}`).want(200, `"user_id":7,"day":"2027-03-10","allowed":true,"remaining":1,"used":2,"limit":3`)
		r.machine().post("/usage/check", `{"user_id":7,"endpoint":"a","quantity":2}`).want(200, `"allowed":false,"remaining":1,"used":2`)
	})
}

func TestConsumeChargesUntilRefused(t *testing.T) {
	r := newRig(t)
	r.setQuota("7", `"daily_limit":5`)
	r.consume("7", "a", quantity(4)).want(200, `"allowed":true,"used":4,"remaining":1`).
		wantHeader("RateLimit-Policy", `"day";q=5;w=86400`).wantHeader("RateLimit", `"day";r=1;t=43200`)
	r.unchanged(func() {
		r.consume("7", "a", quantity(2)).want(429, `"allowed":false,"reason":"daily_limit","used":4,"remaining":1`).wantHeader("Retry-After", "43200")
		r.consume("7", "a", quantity(6)).want(429).wantHeader("Retry-After", "")
	})
	r.consume("7", "a").want(200, `"used":5,"remaining":0`)
}

func TestBreakdownIsOrderedByCount(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{"b", "c", "a", "c", "B", "c", "b", "a"} {
		r.record("7", name, quantity(int64(name[0]))).want(201)
	}
	for _, query := range []string{"", "date=", "date=2027-03-10"} {
		r.breakdown("7", query).want(200, `"user_id":7,"date":"2027-03-10","total":8,"total_quantity":753`, `"breakdown":[
			{"endpoint":"c","count":3,"quantity":297},{"endpoint":"a","count":2},{"endpoint":"b","count":2},{"endpoint":"B","count":1}]`)
	}
}

func TestMidnightStartsAFreshDay(t *testing.T) {
	r := newRig(t)
	r.setQuota("7", `"daily_limit":1`)
	r.setTime("2027-03-10T23:59:59.999Z")
	r.consume("7", "late").want(200)
	r.consume("7", "late").want(429).wantHeader("Retry-After", "1")
	r.advance(time.Millisecond)
	r.status("7").want(200, `"day":"2027-03-11","used":0,"remaining":1,"allowed":true`)
	r.machine().post("/usage/check", `{"user_id":7}`).want(200, `"day":"2027-03-11","allowed":true`)
	r.record("7", "early").want(201, `"day_key":"2027-03-11"`)
	r.breakdown("7", "").want(200, `"date":"2027-03-11","breakdown":[{"endpoint":"early"}]`)
	r.breakdown("7", "date=2027-03-10").want(200, `"breakdown":[{"endpoint":"late","count":1}]`)
}

func TestTrustedCallerNeedsOnlyHeaders(t *testing.T) {
	r := newRig(t, "TRUSTED_CALLERS=10.0.0.0/8")
	r.record("7", "a").want(201)
	trusted := r.stranger().from("10.1.2.3:999")
	trusted.get("/quotas/7").want(200, `"used":1`)
	trusted.with("X-User-Id", "7").get("/usage/7/breakdown").want(200, `"total":1`)
	trusted.get("/usage/7/breakdown").want(403)
	trusted.with("X-User-Id", "8").get("/usage/7/breakdown").want(403)
	trusted.with("X-User-Id", "8").get("/quotas/7").want(403)
	r.admin().with("X-User-Id", "8").get("/usage/7/breakdown").want(200)
}

func TestUserIDForms(t *testing.T) {
	r := newRig(t)
	for sent, returned := range map[string]string{
		`7`: `7`, `"7"`: `7`, `7.0`: `7`, `"org_9f2"`: `"org_9f2"`, `"Ann+x@example.com"`: `"Ann+x@example.com"`, `"0x"`: `"0x"`,
		`9007199254740991`: `9007199254740991`, `9007199254740992`: `"9007199254740992"`, `99999999999999999999`: `"99999999999999999999"`,
	} {
		r.machine().post("/usage", `{"user_id":%s,"endpoint":"a"}`, sent).want(201, `"user_id":`+returned)
	}
	r.status("7").want(200, `"used":3`)
	r.status("ann+x@example.com").want(200, `"used":0`)
	r.unchanged(func() {
		for _, bad := range []string{`""`, `"."`, `".."`, `"a b"`, `" 7"`, `"é"`, `7.5`, `1e16`, `null`, `true`, `[7]`, strconv.Quote(strings.Repeat("a", 256))} {
			r.machine().post("/usage", `{"user_id":%s,"endpoint":"a"}`, bad).invalid("user_id")
		}
	})
}

func TestAnyVisibleUserIDIsKeptAndReachable(t *testing.T) {
	r := newRig(t)
	users := []string{
		"_StGXR8Z5jdHi6B-myTV1", "pat.o'neil@example.com", "gid://app/Customer/1234", "012345678901", "12345678901",
		"a/../b", "...", "%2F", "export", "-1a", `a"b\`, strings.Repeat("~", maxUserIDBytes),
	}
	for c := '!'; c <= '~'; c++ {
		if c != '.' && c != '0' {
			users = append(users, string(c))
		}
	}
	for _, user := range users {
		event := r.record(user, "a", keyed("k")).want(201)
		equal(t, "the id in a reply", event.field("user_id"), user)
		r.setQuota(user, `"daily_limit":5`)
		inPath := url.PathEscape(user)
		equal(t, "the id in a status", r.status(inPath).want(200, `"used":1,"daily_limit":5`).field("user_id"), user)
		r.holderOf(user).get("/usage/"+inPath+"/breakdown").want(200, `"total":1`)
		r.admin().get("/keys?user_id="+url.QueryEscape(user)).want(200, `"keys":[{}]`)
		r.void(inPath, event.field("event_id")).want(200)
	}
	equal(t, "quotas", len(pages(r.admin(), "/quotas?limit=7", "quotas", "user_id")), len(users))
	equal(t, "events", r.verified(), int64(len(users)))
}

func TestTimesAsTheyArePrinted(t *testing.T) {
	for _, text := range []string{
		"2027-01-04T10:00Z", "2027-01-04 10:00:00+00", "2027-01-04 11:00+01", "2027-01-04t10:00:00z", " 2027-01-04 10:00:00Z\n",
		"2027-01-04 15:30:00 +05:30", "2027-01-04 05:00:00 -0500 EST", "2027-01-04 07:00:00 -0300 -03", "2027-01-04 10:00:00.000000 UTC",
		"2027-01-04 11:00:00 +0100 CET m=+0.000021", "2027-01-04T11:00+01:00[Europe/Paris]", "2027-01-04T10:00Z[UTC]",
		"2027-01-04 11:00:00.000 +01:00 Europe/Paris", "2027-01-04T10:00:00,000+00:00", "20270104T100000Z", "Mon, 04 Jan 2027 10:00:00 GMT",
		"Mon, 04 Jan 2027 11:00:00.000 CET +01:00", "2027-01-04 11:00:00 UTC +0100", "2027-01-04 10:00:00+00:00:00",
		"2027-01-04T11:00+01:00[Europe/Paris][u-ca=iso8601]", "Mon, 4 Jan 2027 11:00:00 +0100", "Mon Jan 04 2027 11:00:00 GMT+0100 (Central European Standard Time)",
	} {
		instant, err := parseInstant("at", text)
		equal(t, text, fmt.Sprint(instant, err), "2027-01-04 10:00:00 +0000 UTC <nil>")
	}
	for _, text := range []string{
		"2027-01-04 10:00:00", "2027-01-04T10:00", "2027-01-04", "2027-01-04 10:00:00 CST", "2027-01-04T10:00[Europe/Paris]", "2027-01-04 10:00+1",
		"2027-01-04 10:00:00 UTC+1", "2027-01-04 10:00:00 PM +0100", "01/04/2027 10:00Z", "2027-02-30 10:00Z", "2027-01-04 10:00+99", "1798970400", "",
	} {
		if instant, err := parseInstant("at", text); err == nil {
			t.Errorf("%q was read as %v", text, instant)
		}
	}
	r := newRig(t, "TIMEZONE=Asia/Tokyo")
	r.record("7", "a", occurred("2027-03-10 10:00:00.5+00")).want(201)
	r.admin().get("/usage/7/events").want(200, `"events":[{"occurred_at":"2027-03-10T10:00:00.5Z"}]`)
	r.admin().post("/keys", `{"user_id":7,"expires_at":"2027-04-01"}`).want(201, `"expires_at":"2027-03-31T15:00:00Z"`)
	r.admin().post("/keys", `{"user_id":7,"expires_at":"0001-01-01"}`).invalid("expires_at")
}

func TestQuantityOfZeroIsAnEventWithNoUnits(t *testing.T) {
	r := newRig(t, "DEFAULT_DAILY_LIMIT=1")
	r.batch(usageBody("7", "a", quantity(0)), usageBody("7", "a")).want(200, `"recorded":2`)
	r.record("7", "a", quantity(0)).want(201, `"quantity":0`)
	r.consume("7", "a", quantity(0)).want(200, `"used":1,"remaining":0`)
	r.breakdown("7", "").want(200, `"total":4,"total_quantity":1`)
	equal(t, "events", r.verified(), 4)
}

func TestHalfASurrogatePairNeverMergesTwoTexts(t *testing.T) {
	r := newRig(t)
	for _, half := range []string{`\\ufffd\ud800`, `\\ufffd\ud801`, `\uDC00\uD800`, `\ud83d\ud83d\ude00`, `\ud83d\\ude00`, `\\\udfff`} {
		r.record("7", "a", `"idempotency_key":"`+half+`"`).invalid("idempotency_key")
	}
	for _, whole := range []string{`\\ufffd`, `\ufffd`, `\\ud800`, `\uD83D\ude00`, `\ud7ff`} {
		r.record("7", "a", `"idempotency_key":"`+whole+`"`).want(201)
	}
	r.status("7").want(200, `"used":5`)
}

func TestBadValuesNameTheirField(t *testing.T) {
	r := newRig(t)
	r.unchanged(func() {
		for fields, field := range map[string]string{
			`"quantity":-1`: "quantity", `"quantity":1.5`: "quantity", `"quantity":"2"`: "quantity",
			`"quantity":null`: "quantity", `"quantity":1000000000001`: "quantity", `"quantity":1e99`: "quantity",
			`"quantity":1,"quantity":2`: "quantity", `"quantity":1,"quantit\u0079":2`: "quantity",
			`"qty":5`: "qty", `"Quantity":5`: "Quantity", `"ttl_seconds":5`: "ttl_seconds",
			keyed(""): "idempotency_key", keyed(strings.Repeat("k", 129)): "idempotency_key",
			occurred("2027-03-10 11:00:00"): "occurred_at", occurred("0001-01-01T00:00:00Z"): "occurred_at",
		} {
			r.record("7", "a", fields).invalid(field)
		}
		for _, name := range []string{`"(other)"`, `"a\u0000b"`, `"a\nb"`, `"a\u0085b"`, `"\ud800"`, `5`, strconv.Quote(strings.Repeat("é", 129))} {
			r.machine().post("/usage", `{"user_id":7,"endpoint":%s}`, name).invalid("endpoint")
		}
		r.machine().post("/usage", `{"user_id":7}`).invalid("endpoint").want(422, `"code":"missing_field"`)
		r.machine().post("/usage?quantity=5", "%s", usageBody("7", "a")).invalid("quantity")
		r.breakdown("7", "day=2027-03-10").invalid("day")
		r.breakdown("7", "date=2027-03-10&date=2027-03-09").invalid("date")
		r.breakdown("7", "date=%zz").want(422)
	})
}

func TestBodiesAsPeopleSendThem(t *testing.T) {
	r := newRig(t)
	for _, body := range []string{
		"\uFEFF" + `{"user_id":7,"endpoint":"a/é","quantity":20,"occurred_at":"2027-03-10T13:00:00+0100"}`,
		"\r\n{\r\n\t\"user_id\" : 7 ,\r\n\t\"endpoint\" : \"a/é\" ,\r\n\t\"quantity\" : 20\r\n}\r\n",
		`{"quantity":20.0,"endpoint":"a\/\u00e9","user_id":"7","idempotency_key":null,"occurred_at":null}`,
		`{"user_id":7,"endpoint":"a/é","quantity":2e1,"occurred_at":"2027-03-10 13:00:00+01:00"}`,
	} {
		r.machine().with("Content-Type", "application/x-www-form-urlencoded").send("POST", "/usage", body).want(201)
	}
	r.breakdown("7", "").want(200, `"breakdown":[{"endpoint":"a/é","count":4,"quantity":80}]`)
	r.unchanged(func() {
		for _, body := range []string{"", "user_id=7", `{"user_id":7`, usageBody("7", "a") + "{}", `{"user_id":7,"endpoint":"` + "\xe9" + `"}`} {
			r.machine().send("POST", "/usage", body).want(400, `"code":"bad_json"`)
		}
		for _, body := range []string{"[]", "null", "7", `"text"`} {
			r.machine().send("POST", "/usage", body).want(422)
		}
		cutOff := io.MultiReader(strings.NewReader(usageBody("7", "a")), iotest.ErrReader(io.ErrUnexpectedEOF))
		r.machine().do(r.machine().request("POST", "/usage", cutOff)).want(400)
	})
}

func TestUnknownRoutesAreProblems(t *testing.T) {
	r := newRig(t)
	r.admin().get("/nothing").want(404, `"type":"about:blank","title":"Not Found","status":404,"code":"not_found"`)
	r.admin().get("/ui/nothing.js").want(404)
	r.admin().get("/usage").want(405, `"code":"method_not_allowed"`).wantHeader("Allow", "POST")
	r.admin().put("/quotas/7", "").want(405).wantHeader("Allow", "GET, HEAD, DELETE")
	for _, path := range []string{"/quotas/", "/metrics", "/debug/vars", "/debug/pprof/"} {
		r.admin().get(path).want(404)
	}
}

func TestRequestIDReachesReplyAndLog(t *testing.T) {
	r := newRig(t)
	r.stranger().with("X-Request-Id", "mine_1.a-b").get("/quotas/7").want(403).wantHeader("X-Request-Id", "mine_1.a-b")
	generated := r.stranger().with("X-Request-Id", "not valid").get("/nothing").header.Get("X-Request-Id")
	_, err := ulid.ParseStrict(generated)
	must(t, err)
	r.admin().with("X-Request-Id", "fine").get("/quotas/7").want(200)
	log := r.finalLog()
	contains(t, log, `"request_id":"mine_1.a-b","route":"GET /quotas/{id}","status":403`, generated)
	equal(t, "log lines", strings.Count(log, "\n"), 2)
}

func TestAccessLogLevels(t *testing.T) {
	for level, lines := range map[string]int{"all": 2, "errors": 1, "off": 0} {
		r := newRig(t, "ACCESS_LOG="+level)
		r.status("7").want(200)
		r.status("0").want(422)
		equal(t, level, strings.Count(r.finalLog(), "\n"), lines)
	}
}

func TestFloodOfRefusalsIsThinnedInTheLog(t *testing.T) {
	r := newRig(t)
	for range maxRefusalLines + 10 {
		r.stranger().get("/audit").want(401)
	}
	contains(t, r.metricsPage(), "meterd_log_lines_dropped_total 10\n")
	r.advance(time.Second)
	r.stranger().with("X-Request-Id", "after-the-flood").get("/audit").want(401)
	contains(t, r.finalLog(), "after-the-flood")
}

func TestAddressLimitRefusesBeforeRoutingAndKeys(t *testing.T) {
	r := newRig(t, "RATE_LIMIT=2", "RATE_WINDOW_SECONDS=10")
	r.advance(3 * time.Second)
	r.status("7").want(200).wantHeader("X-RateLimit-Limit", "2").wantHeader("X-RateLimit-Remaining", "1").wantHeader("X-RateLimit-Reset", "10")
	r.advance(2500 * time.Millisecond)
	r.stranger().get("/nothing").want(404).wantHeader("X-RateLimit-Remaining", "0")
	for _, refused := range []reply{r.status("7"), r.stranger().get("/nothing"), r.stranger().post("/quotas", "{}")} {
		refused.want(429).wantHeader("Retry-After", "8").wantHeader("X-RateLimit-Reset", "8").
			wantHeader("X-RateLimit-Limit", "2").wantHeader("X-RateLimit-Remaining", "0")
		equal(t, "body", refused.text, "429 Too Many Requests")
		equal(t, "request id length", len(refused.header.Get("X-Request-Id")), ulid.EncodedSize)
	}
	r.admin().from("203.0.113.10:1").get("/quotas/7").want(200)
	r.advance(7499 * time.Millisecond)
	r.status("7").want(429).wantHeader("Retry-After", "1")
	r.advance(time.Millisecond)
	r.status("7").want(200).wantHeader("X-RateLimit-Reset", "10")
	contains(t, r.metricsPage(), "meterd_rate_limited_total 4\n", "meterd_limiter_clients 2\n")
	equal(t, "logged refusals", strings.Count(r.finalLog(), `"status":429`), 4)
}

func TestAddressLimitIsOffByDefault(t *testing.T) {
	r := newRig(t)
	r.status("7").want(200).wantHeader("X-RateLimit-Limit", "")
	equal(t, "there is a limiter", r.server.addresses != nil, false)
}

func TestAddressLimitFindsTheClient(t *testing.T) {
	r := newRig(t, "RATE_LIMIT=1", "TRUSTED_PROXIES=10.0.0.0/8", "RATE_LIMIT_EXEMPT=192.0.2.1,10.0.0.5")
	ask := func(peer string, headers ...string) reply {
		return r.admin().from(peer).with(headers...).get("/quotas/7")
	}
	ask("10.0.0.1:1", "X-Forwarded-For", "198.51.100.1").want(200)
	ask("10.0.0.1:1", "X-Forwarded-For", "198.51.100.2").want(200)
	ask("10.0.0.2:1", "X-Forwarded-For", "198.51.100.1, 10.0.0.1").want(429)
	ask("[2001:db8::1]:1").want(200)
	ask("[2001:db8::2]:1").want(429)
	ask("[2001:db8:0:1::1]:1").want(200)
	for range 2 {
		ask("192.0.2.1:1").want(200).wantHeader("X-RateLimit-Limit", "")
		ask("10.0.0.1:1", "X-Forwarded-For", "192.0.2.1").want(200)
		ask("10.0.0.5:1").want(200)
	}
	ask("10.0.0.1:1", "X-Forwarded-For", "10.0.0.5").want(200)
	ask("10.0.0.5:1", "X-Forwarded-For", "unknown").want(429)
}

func TestAddressTableIsCapped(t *testing.T) {
	r := newRig(t, "RATE_LIMIT=5", "RATE_MAX_CLIENTS=3")
	for i := range 10 {
		r.admin().from(fmt.Sprintf("198.51.100.%d:1", i)).get("/quotas/7").want(200).wantHeader("X-RateLimit-Remaining", "4")
	}
	contains(t, r.metricsPage(), "meterd_limiter_clients 3\n", "meterd_limiter_evictions_total 7\n")
}

func TestMetricsHaveNoCallersLabels(t *testing.T) {
	r := newRig(t, "DEFAULT_DAILY_LIMIT=1")
	r.consume("canary", "canary").want(200)
	r.consume("canary", "canary").want(429)
	r.status("canary").want(200)
	r.stranger().send("CANARY", "/canary", "").want(404)
	page := r.metricsPage()
	contains(t, page,
		`meterd_requests_total{route="POST /usage/consume",status="429"} 1`, `meterd_requests_total{route="unrouted",status="404"} 1`,
		`meterd_request_duration_seconds_count{route="GET /quotas/{id}"} 1`, `meterd_decisions_total{result="allowed"} 1`,
		`meterd_decisions_total{result="daily_limit"} 1`, "meterd_commit_size_sum 3\n", "meterd_sync_duration_seconds_count 3\n")
	if r.store != nil {
		contains(t, page, "meterd_store_size_bytes ")
	}
	equal(t, "a caller's text is in the metrics", strings.Contains(strings.ToLower(page), "canary"), false)
}

func TestOpenAPIHasExactlyTheRoutes(t *testing.T) {
	r := newRig(t)
	document := decodeReply[struct {
		Paths map[string]map[string]json.RawMessage
	}](r.stranger().get("/openapi.json").want(200))
	var documented, served []string
	for path, operations := range document.Paths {
		for method := range operations {
			if method != "parameters" {
				documented = append(documented, strings.ToUpper(method)+" "+path)
			}
		}
	}
	for _, route := range r.server.routes() {
		served = append(served, strings.ReplaceAll(route.pattern, "...", ""))
	}
	slices.Sort(documented)
	slices.Sort(served)
	equal(t, "routes", strings.Join(documented, "\n"), strings.Join(served, "\n"))
}
