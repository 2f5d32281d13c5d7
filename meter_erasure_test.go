package main

import (
	"compress/flate"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"
)

// An erasureCase is a user to erase, and what ties that user to others.
type erasureCase struct {
	user string
	tie  func(r *rig, user string)
}

var erasureCases = map[string]erasureCase{
	"plain":   {"zora@example.org", func(*rig, string) {}},
	"integer": {"918273645546", func(*rig, string) {}},
	"quoted":  {`zo"ra\<&>%q`, func(*rig, string) {}},
	"member": {"zora@example.org", func(r *rig, user string) {
		for _, parent := range []string{"former", "acme"} {
			r.editQuota(user, `"parent":"`+parent+`"`)
			r.record(user, "pooled", tokens(3)).want(201)
			r.record(user, "pooled", occurred(r.ago(72*time.Hour))).want(201)
			r.hold(user, 5).want(201)
		}
	}},
	"former parent": {`zo"ra<&>`, func(r *rig, user string) {
		r.editQuota("bob", `"parent":`+toJSON(user))
		r.record("bob", "pooled", tokens(3)).want(201)
		r.void("bob", r.record("bob", "wrong", occurred(r.ago(24*time.Hour))).field("event_id")).want(200)
		r.hold("bob", 5, keyed("open")).want(201)
		r.settle(r.hold("bob", 5).field("hold_id"), 4).want(200)
		r.admin().delete("/users/" + url.PathEscape(user)).want(409)
		r.editQuota("bob", `"parent":null`)
		r.record("bob", "alone").want(201)
	}},
}

// editQuota is setQuota for any id.
func (r *rig) editQuota(user, fields string) {
	r.t.Helper()
	r.admin().post("/quotas", `{"user_id":%s,%s}`, toJSON(user), fields).want(200)
}

func (r *rig) erase(user string) (heir string) {
	r.t.Helper()
	return r.admin().delete("/users/" + url.PathEscape(user)).want(200).field("erased_as")
}

// write gives the user a record of every kind, and returns a key's secret and an open hold.
func (c erasureCase) write(r *rig) (secret, holdID string) {
	r.t.Helper()
	writePoolAndGrants(r)
	r.admin().put("/plans/pro", `{"daily_limit":1000}`).want(200)
	r.editQuota(c.user, `"plan":"pro","limits":[{"meter":"tokens","per":"month","limit":10},{"meter":"calls","per":"hour","limit":50}]`)
	r.grantTokens(c.user, 100, `"reason":`+toJSON("for "+c.user), keyed("grant"))
	secret = r.admin().post("/keys", `{"user_id":%s,"name":%[1]s}`, toJSON(c.user)).want(201).field("key")
	r.gate(gatePath, secret, "/orders").want(200)
	r.record(c.user, "chat", quantity(800), tokens(25), keyed("first")).want(201)
	r.record(c.user, "chat", tokens(12), occurred(r.ago(20*24*time.Hour))).want(201)
	r.void(url.PathEscape(c.user), r.record(c.user, "wrong").field("event_id")).want(200)
	r.settle(r.hold(c.user, 1, keyed("hold")).field("hold_id"), 2).want(200)
	holdID = r.hold(c.user, 3).want(201).field("hold_id")
	c.tie(r, c.user)
	return secret, holdID
}

// spellings are the user's id as it is, and as JSON has it.
func (c erasureCase) spellings() []string {
	inJSON := strings.Trim(toJSON(c.user), `"`)
	return []string{c.user, inJSON, strings.NewReplacer(`\u003c`, "<", `\u003e`, ">", `\u0026`, "&").Replace(inJSON)}
}

func (c erasureCase) isIn(text string) bool {
	return slices.ContainsFunc(c.spellings(), func(id string) bool { return strings.Contains(text, id) })
}

// everyExport returns the rows of each export, sorted, with one user's id left out.
func (r *rig) everyExport(without string) string {
	r.t.Helper()
	var rows []string
	const days = "from=2027-02-01&to=2027-03-31"
	for _, query := range []string{days, days + "&group=user", "period=2027-03", "period=2027-02&group=meter", "period=2027-03&group=meter", "period=2027-03&group=endpoint"} {
		for line := range strings.Lines(r.export(query + "&format=jsonl")) {
			var row map[string]json.RawMessage
			must(r.t, json.Unmarshal([]byte(line), &row))
			if (&erasure{user: userID(without)}).isUser(row["user_id"]) {
				delete(row, "user_id")
			}
			rows = append(rows, query+" "+toJSON(row))
		}
	}
	slices.Sort(rows)
	return strings.Join(rows, "\n")
}

// everyAnswer is all that the admin can read without naming the user, and the text of a backup.
func (r *rig) everyAnswer() string {
	r.t.Helper()
	unpacked, err := io.ReadAll(flate.NewReader(strings.NewReader(r.backup()[len(backupMagic):])))
	must(r.t, err)
	answers := []string{string(unpacked), r.everyExport("")}
	for _, path := range []string{
		"/audit?limit=1000", "/quotas", "/quotas?parent=acme", "/keys", "/usage/overview", "/quotas/bob",
		"/usage/acme/breakdown?from=2027-03-01&to=2027-03-10", "/usage/bob/events?from=2027-03-01&to=2027-03-10",
	} {
		answers = append(answers, r.admin().get(path).want(200).text)
	}
	due, err := r.meter.ledger.dueAlerts(context.Background(), 1000)
	must(r.t, err)
	return strings.Join(append(answers, toJSON(due)), "\n")
}

func TestErasureKeepsTheSumsAndLeavesNoID(t *testing.T) {
	for name, c := range erasureCases {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, everyRecordSettings...)
			secret, holdID := c.write(r)
			exports := r.everyExport(c.user)
			equal(t, "the id shows before", c.isIn(r.everyAnswer()), true)

			heir := r.erase(c.user)
			equal(t, "exports", r.everyExport(heir), exports)
			equal(t, "the id shows", c.isIn(r.everyAnswer()), false)
			r.verified()
			r.gate(gatePath, secret, "/orders").want(401)
			r.settle(holdID, 1).want(404)
			r.status("acme").want(200, `"held":0`)
			r.consume("acme", "a").want(200, `"held":0`)
			r.admin().get("/usage/"+heir+"/events").want(200, `"events":[]`)
			r.record(heir, "a").invalid("user_id")
			r.admin().delete("/plans/pro").want(204)

			// The id starts afresh, with none of its receipts, grants or windows.
			r.editQuota(c.user, `"limits":[{"meter":"calls","per":"hour","limit":1},{"meter":"tokens","per":"month","limit":0}]`)
			r.machine().post("/usage/check", `{"user_id":%s,%s}`, toJSON(c.user), tokens(1)).want(200, `"allowed":false`)
			r.consume(c.user, "other", keyed("first")).want(200, `"used":1,"held":0`)
			r.verified()
		})
	}
}

func TestAnErasedPoolsHeirPaysForWhatIsStillOpen(t *testing.T) {
	r, c := newRig(t), erasureCases["former parent"]
	c.write(r)
	eventID := decodeReply[struct {
		Events []struct {
			ID string `json:"event_id"`
		}
	}](r.admin().get("/usage/bob/events")).Events[2].ID
	heir := r.erase(c.user)
	r.settle(r.hold("bob", 5, keyed("open")).want(201, `"duplicate":true`).field("hold_id"), 1000).want(200)
	r.void("bob", eventID).want(200, `"endpoint":"pooled","parent":"`+heir+`"`)
	contains(t, r.export("period=2027-03&group=endpoint"), heir+",2027-03-01,2027-03-31,job,units,1006,")
	equal(t, "the id shows", c.isIn(r.everyAnswer()), false)
	r.verified()
}

func TestAnAlertOnItsWayDoesNotBringAnErasedIDBack(t *testing.T) {
	r, c := newRig(t, everyRecordSettings...), erasureCases["plain"]
	c.write(r)
	due := r.alertsAfter(0)
	equal(t, "an alert has the id", c.isIn(toJSON(due)), true)
	r.erase(c.user)
	for _, a := range due {
		must(t, r.meter.ledger.retryAlert(context.Background(), a, r.now()))
	}
	equal(t, "the id shows", c.isIn(r.everyAnswer()), false)
}

func TestErasuresBesideWritesAndBackupsLoseNothing(t *testing.T) {
	r := newRig(t)
	const members, rounds = 4, 40
	r.setQuota("acme", `"daily_limit":"unlimited"`)
	backups := make([]string, rounds)
	statuses := concurrently(members*rounds, func(i int) reply {
		user := fmt.Sprint("member", i%members)
		r.setQuota(user, `"parent":"acme"`)
		r.hold(user, 1)
		if i%7 == 0 {
			r.erase(user)
		} else if i%20 == 1 {
			backups[i/members] = r.backup()
		}
		return r.record(user, "a")
	})
	wantStatuses(t, statuses, map[int]int{201: members * rounds})
	r.verified()
	var billed int64
	for line := range strings.Lines(r.export("period=2027-03&format=jsonl")) {
		var row total
		must(t, json.Unmarshal([]byte(line), &row))
		billed += row.Count
	}
	equal(t, "billed", billed, members*rounds)
	for _, backup := range slices.DeleteFunc(backups, func(b string) bool { return b == "" }) {
		equal(t, "disagreements", disagreements(t, recordsOf(t, backup)), "")
	}
}
