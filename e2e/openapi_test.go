package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/pb33f/libopenapi"
	"github.com/pb33f/libopenapi-validator/schema_validation"
)

func TestOpenAPIDocumentIsValid(t *testing.T) {
	spec := loadSpec(t)
	document, err := libopenapi.NewDocument(spec.text)
	must(t, err)
	_, err = document.BuildV3Model() // resolves every reference
	must(t, err)
	if valid, faults := schema_validation.ValidateOpenAPIDocument(document); !valid || !strings.HasPrefix(document.GetVersion(), "3.1.") {
		t.Errorf("not OpenAPI 3.1: %v", faults)
	}
	for name := range spec.Components["schemas"] {
		if _, err := spec.compiler.Compile(specFile + pointerTo("#/components/schemas", name)); err != nil {
			t.Error(err)
		}
	}
}

// eachObject visits every schema in the document that lists properties.
func eachObject(pointer string, node json.RawMessage, visit func(pointer string, schema map[string]json.RawMessage)) {
	var members map[string]json.RawMessage
	var items []json.RawMessage
	if json.Unmarshal(node, &members) != nil && json.Unmarshal(node, &items) != nil {
		return
	}
	if members["properties"] != nil {
		visit(pointer, members)
	}
	for name, member := range members {
		eachObject(pointerTo(pointer, name), member, visit)
	}
	for _, item := range items {
		eachObject(pointer, item, visit)
	}
}

// An open object would let a new field into replies unnoticed.
func TestOpenAPIObjectsAreClosed(t *testing.T) {
	eachObject("#", loadSpec(t).text, func(pointer string, schema map[string]json.RawMessage) {
		if string(schema["additionalProperties"]) != "false" {
			t.Errorf("%s allows undocumented fields", pointer)
		}
	})
}

// openapi-typescript makes a field with a default required, so a default belongs in the description.
func TestOpenAPIFieldsHaveNoDefault(t *testing.T) {
	spec := loadSpec(t)
	eachObject("#", spec.text, func(pointer string, schema map[string]json.RawMessage) {
		var fields map[string]specNode
		must(t, json.Unmarshal(schema["properties"], &fields))
		for name, field := range fields {
			if field.Default != nil || spec.resolve(field, "").Default != nil {
				t.Errorf("%s has a default for %s", pointer, name)
			}
		}
	})
}

// The tour meets only some codes, and a generated client knows only those that are listed.
func TestOpenAPIListsEveryProblemCode(t *testing.T) {
	source, err := os.ReadFile("../value_fault.go")
	must(t, err)
	var codes []string
	for _, constant := range regexp.MustCompile(`faultCode\{"(\w+)"`).FindAllStringSubmatch(string(source), -1) {
		if constant[1] != "address_limit" { // Its reply is plain text.
			codes = append(codes, constant[1])
		}
	}
	slices.Sort(codes)
	var listed []string
	must(t, json.Unmarshal(loadSpec(t).Components["schemas"]["Code"].Enum, &listed))
	if slices.Sort(listed); !slices.Equal(listed, codes) {
		t.Errorf("the document lists %q, want %q", listed, codes)
	}
}

func TestOpenAPICheckNoticesDepartures(t *testing.T) {
	spec := loadSpec(t)
	plain := http.Header{"Content-Type": {"application/json"}}
	const whole = `{"recorded":1,"duplicates":0,"moved_to_today":0}`
	must(t, spec.checkReply("POST /usage/batch", reply{200, plain, whole}))
	for departure, r := range map[string]reply{
		"extra field":   {200, plain, `{"recorded":1,"duplicates":0,"moved_to_today":0,"extra":1}`},
		"missing field": {200, plain, `{"recorded":1}`},
		"wrong type":    {200, plain, `{"recorded":"1","duplicates":0,"moved_to_today":0}`},
		"no body":       {200, plain, ""},
		"other status":  {202, plain, whole},
		"extra header":  {200, http.Header{"Content-Type": {"application/json"}, "X-Extra": {"1"}}, whole},
	} {
		if spec.checkReply("POST /usage/batch", r) == nil {
			t.Errorf("%s went unnoticed", departure)
		}
	}
}

// A specTour calls a server and checks each exchange against the document.
type specTour struct {
	t         *testing.T
	spec      *apiSpec
	server    *meterd
	router    *http.ServeMux
	succeeded map[string]bool
}

// A specCaller makes a call such as "GET /plans" with its own headers, and requires a status.
type specCaller func(status int, call, body string) reply

func (tour *specTour) as(headers ...string) specCaller {
	return func(status int, call, body string) reply {
		t := tour.t
		t.Helper()
		method, target, _ := strings.Cut(call, " ")
		request := httptest.NewRequest(method, target, nil)
		_, route := tour.router.Handler(request)
		r := send(t, method, tour.server.url(target), body, headers...)
		if r.status != status {
			t.Fatalf("%s: got %d %s, want %d", call, r.status, r.body, status)
		}
		if err := tour.spec.checkReply(route, r); err != nil {
			t.Errorf("the reply to %s: %v\n%d %s", call, err, r.status, r.body)
		}
		if status < http.StatusMultipleChoices {
			tour.succeeded[route] = true
			if err := tour.spec.checkRequest(route, request.URL.Query(), body); err != nil {
				t.Errorf("the request %s: %v", call, err)
			}
		}
		return r
	}
}

func (tour *specTour) admin() specCaller   { return tour.as("X-Admin-Key", adminKey) }
func (tour *specTour) machine() specCaller { return tour.as("X-Machine-Key", machineKey) }

func (tour *specTour) proxy(key, uri string) specCaller {
	return tour.as("X-Machine-Key", machineKey, "X-API-Key", key, "X-Forwarded-Method", "GET", "X-Forwarded-Uri", uri)
}

const unknownID = "01ARZ3NDEKTSV4RRFFQ69G5FAV"

// awkwardIDs are user ids that need escaping in a URL or a page, or that look like something else.
var awkwardIDs = []string{
	"gid://app/Customer/1234", "pat.o'neil@example.com", "012345678901", "_StGXR8Z5jdHi6B-myTV1", "9007199254740993",
	"a#b?c%", "<b>", `"a\b",c`, "a+b&range=today", "%2e%2e", "../plans", "a/", "//",
}

func dateFromToday(days int) string {
	return time.Now().UTC().AddDate(0, 0, days).Format(time.DateOnly)
}

// middayZone is a TIMEZONE whose day will not end while a test runs.
func middayZone() string { return fmt.Sprintf("TIMEZONE=Etc/GMT%+d", time.Now().UTC().Hour()-12) }

func TestOpenAPIDescribesRealReplies(t *testing.T) {
	tour := &specTour{t: t, spec: loadSpec(t), router: http.NewServeMux(), succeeded: map[string]bool{}}
	for _, route := range tour.spec.routes() {
		tour.router.Handle(route, http.NotFoundHandler())
	}
	tour.server = startMeterd(t, middayZone())
	tour.setUpQuotas()
	tour.writeUsage()
	tour.holdUsage()
	tour.useKeys()
	tour.correctUsage()
	tour.sellMeters()
	tour.takeOrdinaryInput()
	tour.passShare()
	tour.readReports()
	tour.commonErrors()
	tour.undoWrongClose()
	tour.failingServers()
	for _, route := range tour.spec.routes() {
		if !tour.succeeded[route] {
			t.Errorf("%s was never called with success", route)
		}
	}
}

func (tour *specTour) setUpQuotas() {
	admin := tour.admin()
	plan := admin(200, "PUT /plans/pro", `{"daily_limit":100,"monthly_limit":1000,"rate_limit":500,"rate_window_seconds":60,
		"endpoint_limits":{"POST /images":5,"GET /free":"unlimited"},"enforce":true}`)
	admin(200, "PUT /plans/pro", plan.body)
	admin(200, "PUT /plans/spare", `{}`)
	admin(200, "GET /plans/pro", "")
	admin(200, "GET /plans", "")
	admin(200, "POST /quotas", `{"user_id":7,"plan":"pro","billing_day":15,"daily_limit":200}`)
	admin(200, "POST /quotas", `{"user_id":"full","daily_limit":1}`)
	admin(200, "POST /quotas", `{"user_id":"lax","daily_limit":1,"enforce":false}`)
	admin(200, "POST /quotas", `{"user_id":"barred","suspended":true}`)
	admin(200, "POST /quotas", `{"user_id":9007199254740993,"daily_limit":"unlimited","monthly_limit":null}`)
	admin(200, "GET /quotas/9007199254740993", "")
	page := decode[map[string]json.RawMessage](tour.t, admin(200, "GET /quotas?limit=1", ""))
	admin(200, "GET /quotas?cursor="+strings.Trim(string(page["next_cursor"]), `"`), "")
	admin(204, "DELETE /quotas/9007199254740993", "")
	admin(204, "DELETE /plans/spare", "")
	admin(404, "DELETE /plans/spare", "")
	admin(404, "GET /plans/spare", "")
	admin(409, "DELETE /plans/pro", "")
	admin(422, "POST /quotas", `{"user_id":7,"daily_limit":0}`)
}

func (tour *specTour) writeUsage() {
	machine := tour.machine()
	for range 2 { // the second of each is a duplicate
		machine(201, "POST /usage", `{"user_id":7,"endpoint":"GET /orders","quantity":3,"idempotency_key":"a"}`)
		machine(200, "POST /usage/consume", `{"user_id":7,"endpoint":"POST /images","idempotency_key":"b"}`)
		machine(200, "POST /usage/batch", `{"events":[{"user_id":"full","endpoint":"x","idempotency_key":"c"}]}`)
	}
	machine(422, "POST /usage", `{"user_id":7,"endpoint":"other","idempotency_key":"a"}`)
	machine(422, "POST /usage/batch", `{"events":[{"user_id":0,"endpoint":"x"},5]}`)
	machine(200, "POST /usage/check", `{"user_id":7,"endpoint":"POST /images","quantity":2}`)
	machine(200, "POST /usage/check", `{"user_id":"full"}`)
	machine(200, "POST /usage/consume", `{"user_id":"lax","endpoint":"x","quantity":2}`)
	machine(429, "POST /usage/consume", `{"user_id":"full","endpoint":"x"}`)
	machine(429, "POST /usage/consume", `{"user_id":"barred","endpoint":"x"}`)
}

func (tour *specTour) holdUsage() {
	machine := tour.machine()
	hold := func(body string) string {
		return "/holds/" + decode[struct {
			ID string `json:"hold_id"`
		}](tour.t, machine(201, "POST /holds", body)).ID
	}
	settled := hold(`{"user_id":7,"endpoint":"chat","quantity":10,"ttl_seconds":60,"idempotency_key":"h"}`)
	freed := hold(`{"user_id":7,"endpoint":"chat","quantity":10}`)
	machine(429, "POST /holds", `{"user_id":"full","endpoint":"chat","quantity":1}`)
	machine(200, "POST "+settled+"/settle", `{"quantity":0}`)
	machine(200, "POST "+settled+"/settle", `{"quantity":0}`)
	machine(409, "POST "+settled+"/settle", `{"quantity":1}`)
	machine(409, "DELETE "+settled, "")
	machine(204, "DELETE "+freed, "")
	const retried = `{"user_id":7,"endpoint":"chat","quantity":10,"idempotency_key":"again"}`
	for range 2 { // the second is decided afresh
		machine(204, "DELETE "+hold(retried), "")
	}
	machine(404, "DELETE /holds/"+unknownID, "")
	machine(404, "POST /holds/"+unknownID+"/settle", `{"quantity":1}`)
}

func (tour *specTour) useKeys() {
	t, admin := tour.t, tour.admin()
	key := decode[userKey](t, admin(201, "POST /keys", `{"user_id":7,"name":"laptop","expires_at":"2999-01-01T00:00:00Z"}`))
	full := decode[userKey](t, admin(201, "POST /keys", `{"user_id":"full"}`))
	barred := tour.server.createKey(t, "barred")
	admin(200, "GET /keys?user_id=7", "")
	admin(200, "GET /keys?limit=2", "")
	tour.as("Authorization", "Bearer "+key.Key)(200, "GET /me", "")
	for gate, overLimit := range map[string]int{"GET /gate": 429, "GET /gate/nginx": 403} {
		tour.proxy(key.Key, "/orders/1")(200, gate, "")
		tour.proxy("wrong", "/orders")(401, gate, "")
		tour.proxy(key.Key, "/%zz")(403, gate, "")
		tour.proxy(barred.Key, "/orders")(403, gate, "")
		tour.proxy(full.Key, "/orders")(overLimit, gate, "")
		tour.machine()(500, gate, "")
	}
	admin(204, "DELETE /keys/"+key.ID, "")
	admin(404, "DELETE /keys/"+key.ID, "")
}

func (tour *specTour) correctUsage() {
	admin := tour.admin()
	voidOfNewEvent := func(date string) string {
		body := fmt.Sprintf(`{"user_id":7,"endpoint":"late","occurred_at":"%sT12:00:00Z"}`, date)
		return "POST /usage/7/events/" + decode[struct {
			ID string `json:"event_id"`
		}](tour.t, tour.machine()(201, "POST /usage", body)).ID + "/void"
	}
	const why = `{"reason":"billed twice"}`
	inOpenDay, inClosedDay := voidOfNewEvent(dateFromToday(-2)), voidOfNewEvent(dateFromToday(-9))
	admin(200, "POST /usage/close", fmt.Sprintf(`{"through":%q}`, dateFromToday(-5)))
	voided := decode[struct{ Date string }](tour.t, admin(200, inOpenDay, why))
	admin(200, inOpenDay, why)
	admin(200, "GET /usage/7/events?date="+voided.Date, "")
	admin(409, inClosedDay, why)
	admin(404, "POST /usage/7/events/"+unknownID+"/void", why)
}

// takeOrdinaryInput checks that the document and the server take the same user ids.
func (tour *specTour) takeOrdinaryInput() {
	admin, machine := tour.admin(), tour.machine()
	event := func(user string) string { return fmt.Sprintf(`{"user_id":%q,"endpoint":"cached","quantity":0}`, user) }
	for _, user := range append(awkwardIDs, "...", "-", "-1.5", "1e3", strings.Repeat("~", 255)) {
		machine(201, "POST /usage", event(user))
		admin(201, "POST /keys", fmt.Sprintf(`{"user_id":%q}`, user))
		admin(200, "GET /keys?user_id="+url.QueryEscape(user), "")
		admin(200, "GET /usage/"+url.PathEscape(user)+"/events", "")
	}
	for _, user := range []string{"", ".", "..", "0", "00", "-0", "-7", "a b", "é", strings.Repeat("~", 256)} {
		machine(422, "POST /usage", event(user))
		if tour.spec.checkRequest("POST /usage", nil, event(user)) == nil {
			tour.t.Errorf("the document allows the user id %q", user)
		}
	}
}

// passShare asks for more reports at once than one user may have.
func (tour *specTour) passShare() {
	t, key := tour.t, tour.server.createKey(tour.t, "greedy").Key
	const event = `{"user_id":"greedy","endpoint":"x"}`
	tour.machine()(200, "POST /usage/batch", `{"events":[`+strings.Repeat(event+",", 999)+event+`]}`)
	var refusal atomic.Pointer[reply]
	eventually(t, "a report is refused", func() bool {
		var calls sync.WaitGroup
		for range 32 {
			calls.Go(func() {
				if r, err := trySend("GET", tour.server.url("/usage/greedy/events?limit=1000"), "", "X-API-Key", key); err == nil && r.status == 429 {
					refusal.Store(&r)
				}
			})
		}
		calls.Wait()
		return refusal.Load() != nil
	})
	must(t, tour.spec.checkReply("GET /usage/{id}/events", *refusal.Load()))
}

// undoWrongClose stands in for a wrong clock with a zone file that is ten days ahead.
func (tour *specTour) undoWrongClose() {
	t, admin, zones := tour.t, tour.admin(), tour.t.TempDir()
	const tenDays, oneOffsetAndName = "\x00\x0d\x2f\x00", "\x00\x00\x00\x01\x00\x00\x00\x04"
	zone := "TZif" + strings.Repeat("\x00", 32) + oneOffsetAndName + tenDays + "\x00\x00GMT\x00"
	must(t, os.WriteFile(filepath.Join(zones, "GMT"), []byte(zone), 0o600))
	tour.server = newMeterd(t, "TIMEZONE=GMT")
	settings := tour.server.env
	for _, earlier := range []bool{false, true} { // without and with a close to return to
		tour.server.env = slices.Concat(settings, []string{"ZONEINFO=" + zones})
		tour.server.start(t)
		if earlier {
			admin(200, "POST /usage/close", fmt.Sprintf(`{"through":%q}`, dateFromToday(-5)))
		}
		admin(200, "POST /usage/close", fmt.Sprintf(`{"through":%q}`, dateFromToday(5)))
		tour.server.stop(syscall.SIGTERM)
		tour.server.env = settings
		tour.server.start(t)
		admin(200, "POST /usage/reopen", "")
		admin(409, "POST /usage/reopen", "")
		admin(200, "GET /audit", "")
		tour.server.stop(syscall.SIGTERM)
	}
}

func (tour *specTour) readReports() {
	admin, anyone := tour.admin(), tour.as()
	days := "from=" + dateFromToday(-20) + "&to=" + dateFromToday(1)
	for _, path := range []string{
		"/quotas/7", "/quotas/full", "/quotas/lax", "/quotas/stranger", "/usage/7/events?limit=1",
		"/usage/7/breakdown", "/usage/7/breakdown?" + days, "/usage/stranger/breakdown?date=2020-01-01",
		"/usage/overview", "/usage/overview?limit=2&" + days, "/audit?limit=1000", "/audit?limit=1", "/backup",
		"/usage/export?" + days, "/usage/export?format=jsonl&" + days, "/usage/export?format=jsonl&group=user&" + days,
		"/usage/export?format=csv&period=" + dateFromToday(0)[:len("2006-01")],
	} {
		admin(200, "GET "+path, "")
	}
	anyone(200, "GET /ui", "")
	anyone(200, "GET /ui/index.html", "")
	anyone(404, "GET /ui/absent.js", "")
	if anyone(200, "GET /openapi.json", "").body != string(tour.spec.text) {
		tour.t.Error("the server serves another document")
	}
}

var pathParameter = regexp.MustCompile(`\{\w+\}`)

// exampleCall fills a route's path with a value that is valid for every parameter.
func exampleCall(route string) string { return pathParameter.ReplaceAllString(route, unknownID) }

// commonErrors provokes, on each operation that lists them, the errors that come before any handler.
func (tour *specTour) commonErrors() {
	everyone := tour.as("X-Admin-Key", adminKey, "X-Machine-Key", machineKey, "X-API-Key", tour.server.createKey(tour.t, "7").Key)
	for _, route := range tour.spec.routes() {
		call, responses := exampleCall(route), tour.spec.operation(route).Responses
		listed := func(status string) bool { _, found := responses[status]; return found }
		if listed("401") {
			tour.as()(401, call, "")
		} else if listed("403") {
			tour.as()(403, call, "")
		}
		if !strings.HasPrefix(route, "GET /gate") && !strings.HasPrefix(route, "GET /ui") {
			everyone(422, call+"?unknown=1", "")
		}
		if tour.spec.operation(route).RequestBody != nil {
			tour.as("X-Admin-Key", adminKey, "X-Machine-Key", machineKey, "Content-Encoding", "br")(415, call, "{}")
			everyone(400, call, "{")
			everyone(422, call, `{"unknown":1}`)
			if !strings.HasSuffix(route, "/batch") {
				everyone(413, call, strings.Repeat(" ", 65<<10))
			}
		}
	}
}

func (tour *specTour) failingServers() {
	tour.server = startMeterd(tour.t, "MIN_FREE_MB=2000000000")
	tour.machine()(503, "POST /usage", `{"user_id":7,"endpoint":"x"}`)
	tour.proxy(tour.server.createKey(tour.t, "7").Key, "/orders")(503, "GET /gate", "")

	tour.server = startMeterd(tour.t, "RATE_LIMIT=1", "RATE_WINDOW_SECONDS=3600")
	tour.admin()(200, "GET /plans", "")
	for _, route := range tour.spec.routes() {
		status := http.StatusTooManyRequests
		if route == "GET /gate/nginx" {
			status = http.StatusForbidden
		}
		tour.as()(status, exampleCall(route), "")
	}
}
