package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
)

// A caller sends requests from one address with a fixed set of headers.
type caller struct {
	t       testing.TB
	handler http.Handler
	address string
	headers []string // pairs of name and value
}

func (r *rig) stranger() caller { return caller{t: r.t, handler: r.server, address: strangerAddr} }
func (r *rig) admin() caller    { return r.stranger().with("X-Admin-Key", testAdminKey) }
func (r *rig) machine() caller  { return r.stranger().with("X-Machine-Key", testMachineKey) }

func (r *rig) newKey(user string) (secret, id string) {
	r.t.Helper()
	created := r.admin().post("/keys", `{"user_id":%q}`, user).want(201)
	return created.field("key"), created.field("key_id")
}

func (r *rig) holderOf(user string) caller {
	r.t.Helper()
	secret, _ := r.newKey(user)
	return r.stranger().with("Authorization", "Bearer "+secret)
}

func (c caller) with(headers ...string) caller {
	c.headers = slices.Concat(c.headers, headers)
	return c
}

func (c caller) from(address string) caller {
	c.address = address
	return c
}

func (c caller) via(handler http.Handler) caller {
	c.handler = handler
	return c
}

func (c caller) request(method, target string, body io.Reader) *http.Request {
	request := httptest.NewRequest(method, target, body)
	request.RemoteAddr = c.address
	for i := 0; i < len(c.headers); i += 2 {
		request.Header.Add(c.headers[i], c.headers[i+1])
	}
	return request
}

func (c caller) do(request *http.Request) reply {
	recorded := httptest.NewRecorder()
	c.handler.ServeHTTP(recorded, request)
	header := http.Header{}
	for name, lines := range recorded.Header() {
		header[http.CanonicalHeaderKey(name)] = lines
	}
	return reply{c.t, request.Method + " " + request.URL.String(), recorded.Code, header, recorded.Body.String()}
}

func (c caller) send(method, target, body string) reply {
	return c.do(c.request(method, target, strings.NewReader(body)))
}

func (c caller) get(target string) reply       { return c.send("GET", target, "") }
func (c caller) delete(target string) reply    { return c.send("DELETE", target, "") }
func (c caller) put(target, body string) reply { return c.send("PUT", target, body) }

func (c caller) post(target, format string, args ...any) reply {
	return c.send("POST", target, fmt.Sprintf(format, args...))
}

func (r *rig) tryQuota(user, fields string) reply {
	return r.admin().post("/quotas", `{"user_id":%q,%s}`, user, fields)
}

func (r *rig) setQuota(user, fields string) reply {
	r.t.Helper()
	return r.tryQuota(user, fields).want(200)
}

func (r *rig) declare(meters ...string) {
	r.t.Helper()
	for _, name := range meters {
		r.admin().put("/meters/"+name, "{}").want(200)
	}
}

// usageBody is an event for a user, with any further fields.
func usageBody(user, name string, fields ...string) string {
	start := `{"user_id":` + toJSON(user) + `,"endpoint":` + toJSON(name)
	return strings.Join(append([]string{start}, fields...), ",") + "}"
}

func toJSON[T any](value T) string {
	encoded, _ := json.Marshal(value) // Tests pass only what JSON can hold.
	return string(encoded)
}

func quantity(n int64) string     { return fmt.Sprintf(`"quantity":%d`, n) }
func keyed(key string) string     { return fmt.Sprintf(`"idempotency_key":%q`, key) }
func occurred(when string) string { return fmt.Sprintf(`"occurred_at":%q`, when) }

func quantities(members string, args ...any) string {
	return `"quantities":{` + fmt.Sprintf(members, args...) + "}"
}

func (r *rig) record(user, name string, fields ...string) reply {
	return r.machine().send("POST", "/usage", usageBody(user, name, fields...))
}

func (r *rig) consume(user, name string, fields ...string) reply {
	return r.machine().send("POST", "/usage/consume", usageBody(user, name, fields...))
}

func (r *rig) hold(user string, amount int64, fields ...string) reply {
	return r.machine().send("POST", "/holds", usageBody(user, "job", append(fields, quantity(amount))...))
}

func (r *rig) settle(holdID string, amount int64) reply {
	return r.settleWith(holdID, quantity(amount))
}

func (r *rig) settleWith(holdID string, fields ...string) reply {
	return r.machine().post("/holds/"+holdID+"/settle", "{%s}", strings.Join(fields, ","))
}

func (r *rig) batch(events ...string) reply {
	return r.machine().post("/usage/batch", `{"events":[%s]}`, strings.Join(events, ","))
}

func (r *rig) consumeBatch(events ...string) reply {
	return r.machine().post("/usage/consume/batch", `{"events":[%s]}`, strings.Join(events, ","))
}

func (r *rig) grant(user, meter string, amount int64, fields ...string) reply {
	return r.admin().post("/grants", `{"user_id":%q,"meter":%q,%s}`, user, meter, strings.Join(append(fields, quantity(amount)), ","))
}

func (r *rig) void(user, eventID string) reply {
	return r.admin().post("/usage/"+user+"/events/"+eventID+"/void", `{"reason":"sent by mistake"}`)
}

func (r *rig) closeThrough(date string) reply {
	return r.admin().post("/usage/close", `{"through":%q}`, date)
}

func (r *rig) status(user string) reply { return r.admin().get("/quotas/" + user) }

func (r *rig) breakdown(user, query string) reply {
	return r.admin().get("/usage/" + user + "/breakdown?" + query)
}

func (r *rig) export(query string) string {
	r.t.Helper()
	return r.admin().get("/usage/export?" + query).want(200).text
}

// exportRows leaves out the header.
func (r *rig) exportRows(query string) []string {
	r.t.Helper()
	return strings.Split(strings.TrimSpace(r.export(query)), "\n")[1:]
}

func sameLines(t testing.TB, what string, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got\n%s\nwant\n%s", what, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// usersIn returns, sorted and as JSON, the ids that the overview lists in a state.
func (r *rig) usersIn(state string) (users []string) {
	r.t.Helper()
	for _, row := range decodeReply[struct{ Attention []map[string]json.RawMessage }](r.admin().get("/usage/overview?state=" + state).want(200)).Attention {
		users = append(users, string(row["user_id"]))
	}
	slices.Sort(users)
	return users
}

// gate asks about one request, as a proxy would.
func (r *rig) gate(path, userKey, uri string, headers ...string) reply {
	return r.machine().with("X-Api-Key", userKey, "X-Forwarded-Method", "GET", "X-Forwarded-Uri", uri).with(headers...).get(path)
}

type reply struct {
	t       testing.TB
	request string
	status  int
	header  http.Header
	text    string
}

// want checks the status, and that the body holds each of the given JSON members.
func (r reply) want(status int, members ...string) reply {
	r.t.Helper()
	if r.status != status {
		r.t.Fatalf("%s: got %d %s, want %d", r.request, r.status, r.text, status)
	}
	if wanted := "{" + strings.Join(members, ",") + "}"; len(members) > 0 && !holdsJSON([]byte(r.text), []byte(wanted)) {
		r.t.Fatalf("%s: got %s, want it to hold %s", r.request, r.text, wanted)
	}
	return r
}

// invalid checks for a 422 that names the field.
func (r reply) invalid(field string) reply {
	r.t.Helper()
	return r.want(422, fmt.Sprintf(`"field":%q`, field)).wantHeader("Content-Type", "application/problem+json")
}

func (r reply) wantHeader(name, value string) reply {
	r.t.Helper()
	if got := r.header.Get(name); got != value {
		r.t.Fatalf("%s: %s is %q, want %q", r.request, name, got, value)
	}
	return r
}

// holdsJSON lets got's objects have more members than want's. Arrays must be as long.
func holdsJSON(got, want json.RawMessage) bool {
	switch want[0] {
	case '{':
		var gotMembers, wantMembers map[string]json.RawMessage
		if json.Unmarshal(got, &gotMembers) != nil || json.Unmarshal(want, &wantMembers) != nil {
			return false
		}
		for name, value := range wantMembers {
			if !holdsJSON(gotMembers[name], value) {
				return false
			}
		}
		return true
	case '[':
		var gotItems, wantItems []json.RawMessage
		return got != nil && got[0] == '[' && json.Unmarshal(got, &gotItems) == nil && json.Unmarshal(want, &wantItems) == nil &&
			slices.EqualFunc(gotItems, wantItems, holdsJSON)
	}
	return bytes.Equal(got, want)
}

func decodeReply[T any](r reply) (value T) {
	r.t.Helper()
	must(r.t, json.Unmarshal([]byte(r.text), &value))
	return value
}

// field returns a top-level member: the text of a string, or else its JSON.
func (r reply) field(name string) string {
	r.t.Helper()
	raw, present := decodeReply[map[string]json.RawMessage](r)[name]
	if !present {
		r.t.Fatalf("%s: no %s in %d %s", r.request, name, r.status, r.text)
	}
	var text string
	if raw[0] != '"' || json.Unmarshal(raw, &text) != nil {
		return string(raw)
	}
	return text
}
