package main

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// Each assessment asserts the refusal, that nothing was stored, and that the
// legitimate twin of the request succeeds. guards/ proves that each one fails
// when its guard is taken out.

const quotaBody = `{"user_id":7,"daily_limit":250}`

func TestV01_QuotaNeedsTheAdminKey(t *testing.T) {
	r := newRig(t, "TRUSTED_CALLERS=203.0.113.9")
	callers := []caller{r.stranger(), r.stranger().with("X-Admin-Key", "wrong-but-long-enough"), r.machine(),
		r.stranger().with("X-Admin-Key", testMachineKey), r.holderOf("7")}
	r.unchanged(func() {
		for _, c := range callers {
			c.post("/quotas", quotaBody).want(401, `"code":"bad_admin_key"`)
		}
	})
	r.admin().post("/quotas", quotaBody).want(200)
}

func TestV02_NearMissesOfTheAdminKey(t *testing.T) {
	r := newRig(t)
	r.unchanged(func() {
		for _, miss := range []string{
			strings.ToLower(testAdminKey), strings.ToUpper(testAdminKey), strings.ReplaceAll(testAdminKey, "-", "_"), "",
			testAdminKey[:len(testAdminKey)-1], testAdminKey + "1", testAdminKey + "," + testAdminKey,
		} {
			r.stranger().with("X-Admin-Key", miss).post("/quotas", quotaBody).want(401)
		}
	})
	r.admin().post("/quotas", quotaBody).want(200)
}

func TestV03_LimitMustBePositive(t *testing.T) {
	r := newRig(t)
	r.unchanged(func() {
		for _, bad := range []string{"0", "-1", "-250", "0.5", "1000000000000000", `"250"`} {
			r.admin().post("/quotas", `{"user_id":7,"daily_limit":%s}`, bad).invalid("daily_limit")
		}
	})
	r.setQuota("7", `"daily_limit":1`).want(200, `"daily_limit":1`)
}

func TestV04_UsageNeedsTheMachineKey(t *testing.T) {
	r := newRig(t, "TRUSTED_CALLERS=203.0.113.9")
	callers := []caller{r.stranger(), r.stranger().with("X-Machine-Key", "wrong-but-long-enough"), r.admin(),
		r.stranger().with("X-Machine-Key", testAdminKey), r.holderOf("7")}
	r.unchanged(func() {
		for _, c := range callers {
			c.send("POST", "/usage", usageBody("7", "a")).want(401, `"code":"bad_machine_key"`)
			c.send("POST", "/usage", "not read before the key").want(401)
		}
	})
	r.record("7", "a").want(201)
}

func TestV05_EndpointIsOnlyText(t *testing.T) {
	r := newRig(t)
	r.setQuota("8", `"daily_limit":5`)
	r.record("8", "GET /orders").want(201)
	before := r.contents()
	texts := []string{
		`'; DROP TABLE usage_events; --`, `" OR 1=1 --`, `../8/2027-03-10/GET /orders`, `u/8/d`, `q8`, `mformat`, `\x00\xff`,
		`","count":999,"x":"`, `a\`, `ÿÿÿ`,
	}
	for _, text := range texts {
		equal(t, "endpoint", r.record("7", text).want(201).field("endpoint"), text)
	}
	for k, value := range before {
		if k[0] != tableMeta {
			equal(t, "record "+strconv.Quote(k), r.contents()[k], value)
		}
	}
	r.restart()
	listed := r.breakdown("7", "").want(200).counts()
	for _, text := range texts {
		equal(t, "count of "+text, listed[text], 1)
	}
	r.breakdown("8", "").want(200, `"breakdown":[{"endpoint":"GET /orders","count":1}]`)
}

func TestV06_UserIDMustBePositive(t *testing.T) {
	r := newRig(t)
	r.unchanged(func() {
		for _, bad := range []string{"0", "-1", `"0"`, `"-1"`, "-0", "0.0", `"000"`, `"-007"`} {
			r.machine().post("/usage", `{"user_id":%s,"endpoint":"a"}`, bad).invalid("user_id")
			r.machine().post("/usage/check", `{"user_id":%s}`, bad).invalid("user_id")
			r.admin().post("/quotas", `{"user_id":%s,"daily_limit":5}`, bad).invalid("user_id")
		}
		r.status("0").invalid("user_id")
		r.breakdown("-1", "").invalid("user_id")
	})
	r.record("1", "a").want(201)
}

// readersOf returns each kind of reader but the admin. The rig must trust 10.0.0.1.
func readersOf(r *rig, user string) []caller {
	return []caller{r.machine().with("X-User-Id", user), r.holderOf(user), r.stranger().from("10.0.0.1:1").with("X-User-Id", user)}
}

func TestV07_NobodyReadsAnotherUser(t *testing.T) {
	r := newRig(t, "TRUSTED_CALLERS=10.0.0.1")
	r.record("7", "mine").want(201)
	r.record("70", "private").want(201)
	readers := readersOf(r, "7")
	r.unchanged(func() {
		for _, reader := range readers {
			for _, path := range []string{"/usage/70/breakdown", "/usage/70/events", "/quotas/70"} {
				reader.get(path).want(403, `"code":"forbidden"`)
				reader.with("X-User-Id", "70").get(path).want(403)
			}
			reader.get("/usage/7/breakdown").want(200, `"breakdown":[{"endpoint":"mine"}]`)
		}
	})
	r.breakdown("70", "").want(200, `"breakdown":[{"endpoint":"private"}]`)
	r.machine().get("/usage/70/breakdown").want(200)
}

func TestV08_DateMustBeARealDay(t *testing.T) {
	r := newRig(t, "TRUSTED_CALLERS=10.0.0.1")
	r.record("7", "a").want(201)
	readers := append(readersOf(r, "7"), r.admin(), r.machine())
	r.unchanged(func() {
		for _, reader := range readers {
			for _, bad := range []string{"today", "2027-3-10", "10/03/2027", "2027-02-29", "2027-13-01", "0000-01-01", "2027-03-10\n", "../../etc/passwd", "2027-03-10/../8", "2027-03-10' OR '1"} {
				reader.get("/usage/7/breakdown?date=" + url.QueryEscape(bad)).invalid("date")
			}
			reader.get("/usage/7/breakdown?date=2027-03-10").want(200, `"total":1`)
		}
	})
}

func TestV09_RemainingIsNeverNegative(t *testing.T) {
	r := newRig(t)
	r.record("7", "a", quantity(10)).want(201)
	r.setQuota("7", `"daily_limit":4`)
	r.unchanged(func() {
		r.status("7").want(200, `"used":10,"remaining":0,"allowed":false`)
		r.machine().post("/usage/check", `{"user_id":7}`).want(200, `"used":10,"remaining":0,"allowed":false`)
		r.consume("7", "a").want(429, `"remaining":0`)
	})
	r.setQuota("7", `"daily_limit":11`)
	r.consume("7", "a").want(200, `"used":11`)
}

func TestV10_EndpointMustNotBeEmpty(t *testing.T) {
	r := newRig(t)
	r.unchanged(func() {
		for _, empty := range []string{"", "   ", "\t\n", "\u00a0"} {
			r.record("7", empty).invalid("endpoint")
			r.consume("7", empty).invalid("endpoint")
		}
	})
	r.record("7", " a ").want(201, `"endpoint":"a"`)
}

func TestV11_ClaimedUserIDIsNotBelieved(t *testing.T) {
	r := newRig(t, "TRUSTED_CALLERS=10.0.0.1")
	claim := r.stranger().with("X-User-Id", "7")
	r.unchanged(func() {
		claim.get("/usage/7/breakdown").want(403)
		claim.from("127.0.0.1:1").get("/usage/7/breakdown").want(403)
		claim.with("X-Forwarded-For", "10.0.0.1").get("/usage/7/breakdown").want(403)
		claim.from("10.0.0.1:1").with("X-Forwarded-For", "203.0.113.9").get("/usage/7/breakdown").want(403)
	})
	claim.from("10.0.0.1:1").get("/usage/7/breakdown").want(200)
}

func TestV12_QuotasAreNotPublic(t *testing.T) {
	r := newRig(t)
	r.unchanged(func() {
		for _, peer := range []string{strangerAddr, "127.0.0.1:1", "[::1]:1"} {
			contains(t, r.stranger().from(peer).get("/quotas/7").want(403).field("detail"), "X-Admin-Key", "X-Machine-Key", "TRUSTED_CALLERS")
		}
	})
	r.holderOf("7").get("/quotas/7").want(200)
}

func TestV13_NoRaceBetweenCheckAndCharge(t *testing.T) {
	r := newRig(t)
	r.cache = 0 // every idle account is evicted, so loads race with charges too
	r.restart("DEFAULT_DAILY_LIMIT=50")
	r.setQuota("known", `"daily_limit":50`)
	for _, user := range []string{"known", "never-seen"} {
		wantStatuses(t, concurrently(600, func(int) reply { return r.consume(user, "a") }), map[int]int{200: 50, 429: 550})
		r.status(user).want(200, `"used":50`)
	}

	equal(t, "events", r.verified(), 100)

	// The same race held open: the charge that takes the last room has not reached pebble.
	r, log := newSwitchedRig(t)
	r.cache = 0
	r.restart("DEFAULT_DAILY_LIMIT=50")
	log.stall()
	resume := sync.OnceFunc(log.resume)
	defer resume()
	syncing := inBackground(func() reply { return r.consume("first", "a") })
	eventually(t, "a call is syncing", log.waiting.Load)
	winner := inBackground(func() reply { return r.consume("7", "a", quantity(50)) })
	eventually(t, "the charge is queued", func() bool { return r.submitted() == 1 })
	for other := range 1000 {
		r.machine().post("/usage/check", `{"user_id":"evictor%d"}`, other).want(200)
	}
	loser := inBackground(func() reply { return r.consume("7", "a") })
	eventually(t, "all three are under way", func() bool { return r.store.queued.Load() == 3 })
	resume()
	equal(t, "statuses", [3]int{(<-syncing).status, (<-winner).status, (<-loser).status}, [3]int{200, 200, 429})
	equal(t, "events", r.verified(), 2)
}

func TestV14_WeakOrSharedKeysStopStartUp(t *testing.T) {
	for _, setting := range []string{
		"ADMIN_KEY=", "MACHINE_KEY=", "ADMIN_KEY=short-key-1", "ADMIN_KEY=" + testAdminKey + ",", "ADMIN_KEY=" + testMachineKey,
		"MACHINE_KEY=another-machine-key," + testAdminKey,
	} {
		r := prepareRig(t, setting)
		err := r.tryOpen()
		if name, _, _ := strings.Cut(setting, "="); err == nil || !strings.Contains(err.Error(), name) || strings.Contains(err.Error(), "Secret-") {
			t.Fatalf("%s: got %v, want an error that names the setting and no key", setting, err)
		}
		files, _ := r.disk.List("/")
		equal(t, "files made", len(files), 0)
	}
	r := newRig(t, "ADMIN_KEY=next-admin-key-2, "+testAdminKey)
	r.admin().post("/quotas", quotaBody).want(200)
	r.stranger().with("X-Admin-Key", "next-admin-key-2").post("/quotas", quotaBody).want(200)
}

func TestV15_SimilarIDsShareNothing(t *testing.T) {
	r := newRig(t)
	users := []string{"1", "10", "100", "a", "a.b", "ab", "ad", "ah", "A"}
	for i, user := range users {
		// Joined with no boundary, user a with key bk would be user ab with key k.
		for _, key := range []string{"k", "bk", "0k"} {
			r.record(user, "x", quantity(int64(i+1)), keyed(key)).want(201)
		}
		r.hold(user, int64(i+1)).want(201)
	}
	r.restart()
	for i, user := range users {
		r.status(user).want(200, fmt.Sprintf(`"used":%d,"held":%d`, 3*(i+1), i+1))
	}
	equal(t, "export lines", strings.Count(r.export("from=2027-03-10&to=2027-03-10"), "\n"), len(users)+1)
}

func TestV16_CountersCannotOverflow(t *testing.T) {
	r := newRig(t, "DEFAULT_DAILY_LIMIT=unlimited")
	events := make([]string, maxBatchEvents)
	for i := range events {
		events[i] = usageBody("7", "a", quantity(maxQuantity))
	}
	for range 9 {
		r.batch(events...).want(200)
	}
	r.batch(events[:7]...).want(200)
	hold := r.hold("7", 5).want(201).field("hold_id")
	const room = maxExactInteger - 9007*maxQuantity
	r.unchanged(func() {
		r.record("7", "b", quantity(room+1)).invalid("quantity")
		r.settle(hold, room+1).invalid("quantity")
		r.status("7").want(200, `"held":5`)
		r.batch(usageBody("7", "b", quantity(room)), usageBody("7", "c")).want(422, `"errors":[{"index":1,"field":"quantity"}]`)
	})
	r.record("7", "b", quantity(room)).want(201)
	r.status("7").want(200, `"used":9007199254740992`)
}

func TestV17_ForgedForwardingHeadersAreIgnored(t *testing.T) {
	r := newRig(t, "RATE_LIMIT=1", "TRUSTED_PROXIES=10.0.0.1", "RATE_LIMIT_EXEMPT=192.0.2.1")
	r.record("7", "a").want(201)
	proxy := r.machine().from("10.0.0.1:1")
	r.unchanged(func() {
		for _, forged := range []caller{
			r.machine().with("X-Forwarded-For", "192.0.2.1"), r.machine().with("X-Real-IP", "192.0.2.1", "Forwarded", "for=192.0.2.1"),
			proxy.with("X-Forwarded-For", "192.0.2.1, 203.0.113.9"), proxy.with("X-Forwarded-For", "192.0.2.1", "X-Forwarded-For", "::ffff:203.0.113.9"),
		} {
			forged.send("POST", "/usage", usageBody("7", "a")).want(429)
		}
	})
	proxy.with("X-Forwarded-For", "198.51.100.1").send("POST", "/usage", usageBody("7", "a")).want(201)
}

func TestV18_RotatingAddressesUnblocksNobody(t *testing.T) {
	r := newRig(t, "RATE_LIMIT=1", "RATE_MAX_CLIENTS=50")
	r.record("7", "a").want(201)
	r.record("7", "a").want(429)
	r.unchanged(func() {
		for i := range 2000 {
			r.advance(time.Millisecond)
			r.admin().from(fmt.Sprintf("[2001:db8:%x::1]:1", i)).get("/quotas/7").want(200)
		}
		r.record("7", "a").want(429)
	})
	equal(t, "tracked addresses", r.server.addresses.size(), 50)
	r.advance(time.Minute)
	r.record("7", "a").want(201)
}

func TestV19_EndpointsPerDayAreBounded(t *testing.T) {
	r := newRig(t)
	r.setQuota("7", `"daily_limit":"unlimited","endpoint_limits":{"POST /images":2}`)
	fillEndpoints(r, "7", "junk", maxDayEndpoints)
	fillEndpoints(r, "7", "more", 500)
	r.consume("7", "post /IMAGES").want(200)
	r.consume("7", "POST /Images").want(200)
	r.unchanged(func() { r.consume("7", "POST /images").want(429, `"reason":"endpoint_limits"`) })
	r.record("7", "junk 3").want(201)

	counts := r.breakdown("7", "").want(200, `"total":1503`).counts()
	equal(t, "rows", len(counts), maxDayEndpoints+2)
	equal(t, "counts", [3]int64{counts["(other)"], counts["POST /images"], counts["junk 3"]}, [3]int64{500, 2, 2})
	r.admin().get("/usage/7/events?limit=4").want(200, `"events":[{},{"endpoint":"POST /Images"},{},{"endpoint":"more 499"}]`)
	r.verified()
}

func TestV20_NoGateCallIsFree(t *testing.T) {
	r := newRig(t)
	r.setQuota("7", `"daily_limit":3`)
	secret, _ := r.newKey("7")
	tricks := []string{"Idempotency-Key", "same", "X-Request-Id", "same", "X-User-Id", "8"}
	for range 3 {
		allowed := r.gate("/gate?quantity=0&user_id=8", secret, "/a", tricks...).want(200).wantHeader("X-User-Id", "7")
		equal(t, "the client chose the request id", allowed.header.Get("X-Request-Id") == "same", false)
	}
	r.unchanged(func() { r.gate("/gate", secret, "/a", tricks...).want(429) })
	r.status("7").want(200, `"used":3`)
	r.status("8").want(200, `"used":0`)
}

func TestV21_CSVHoldsNoFormula(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{`=HYPERLINK("x")`, "+1", "-1", "@SUM(A1)", "a;=1", `a,"b"`, "a=1"} {
		r.record("7", name).want(201)
	}
	var cells []string
	for line := range strings.Lines(r.export("from=2027-03-10&to=2027-03-10")) {
		cells = append(cells, strings.TrimSuffix(strings.TrimPrefix(line, "7,2027-03-10,"), ",1,1\n"))
	}
	equal(t, "cells", strings.Join(cells[1:], " "), `'+1 '-1 "'=HYPERLINK(""x"")" '@SUM(A1) "a,""b""" a;'=1 a=1`)
	contains(t, r.export("from=2027-03-10&to=2027-03-10&format=jsonl"), `"endpoint":"=HYPERLINK(\"x\")"`)

	r.advance(oneDay)
	r.batch(usageBody("=a", "x"), usageBody("'=a", "x"), usageBody("o'n;@a", "x")).want(200)
	contains(t, r.export("from=2027-03-11&to=2027-03-11"), "\n'=a,", "\n''=a,", "\no'n;'@a,")
}

func TestV22_PageRunsNoInjectedMarkup(t *testing.T) {
	r := newRig(t)
	const markup = `<img src=x onerror=alert(1)>`
	r.record("7", markup).want(201)
	page := r.stranger().get("/ui").want(200).wantHeader("X-Content-Type-Options", "nosniff")
	policy := page.header.Get("Content-Security-Policy")
	contains(t, policy, "default-src 'none'", "script-src 'self';", "require-trusted-types-for 'script'", "frame-ancestors 'none'")
	equal(t, "the policy allows inline code", strings.Contains(policy, "unsafe"), false)
	equal(t, "the page holds data", strings.Contains(page.text, "onerror"), false)
	r.breakdown("7", "").want(200, `"breakdown":[{"endpoint":"`+markup+`"}]`).wantHeader("Content-Type", "application/json")
}

func TestV23_LogAndStoreHoldNoKeyOrForgedLine(t *testing.T) {
	r := newRig(t, "ACCESS_LOG=all")
	secret, _ := r.newKey("7")
	r.gate("/gate", secret, "/a?key="+secret).want(200)
	r.admin().delete("/keys/" + secret).want(422)
	r.machine().get("/nothing?key=" + testMachineKey).want(404)
	r.stranger().with("X-Admin-Key", testMachineKey, "X-Request-Id", "x\n{\"forged\":1}").get("/audit").want(401)
	stored := fmt.Sprint(r.contents())
	log := r.finalLog()
	for _, private := range []string{secret[len(apiKeyPrefix):], testAdminKey, testMachineKey, "forged"} {
		equal(t, private+" is in the log or the store", strings.Contains(log+stored, private), false)
	}
	equal(t, "log lines", strings.Count(log, "\n"), 5)
}

func TestV24_OversizedBodiesAreRefused(t *testing.T) {
	r := newRig(t)
	padded := func(body string, size int) string { return body + strings.Repeat(" ", size-len(body)) }
	event, batch := usageBody("7", "a"), `{"events":[]}`
	r.unchanged(func() {
		r.machine().send("POST", "/usage", padded(event, maxBodyBytes+1)).want(413, `"code":"body_too_large"`)
		r.machine().send("POST", "/usage/batch", padded(batch, maxBatchBytes+1)).want(413)
		ofUnknownLength := io.MultiReader(strings.NewReader(padded(event, maxBodyBytes+1)))
		r.machine().do(r.machine().request("POST", "/usage", ofUnknownLength)).want(413)
		r.machine().send("POST", "/usage", strings.Repeat("[", maxBodyBytes)).want(400)
	})
	r.machine().send("POST", "/usage", padded(event, maxBodyBytes)).want(201)
	r.machine().send("POST", "/usage/batch", padded(batch, maxBatchBytes)).want(200)
	equal(t, "bytes still reserved", r.server.bufferedBodies.Load(), 0)
}

func TestV25_SlowClientsAreCutOff(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, r *rig, dial func() net.Conn) {
		head := "POST /usage HTTP/1.1\r\nHost: x\r\nX-Machine-Key: " + testMachineKey + "\r\nContent-Length: 30\r\n"
		body := usageBody("7", "a")
		r.unchanged(func() {
			for sent, limit := range map[string]time.Duration{head: headerTimeout, head + "\r\n" + body[:9]: bodyTimeout} {
				conn, began := dial(), time.Now()
				must(t, conn.SetDeadline(began.Add(time.Hour)))
				_, err := io.WriteString(conn, sent)
				must(t, err)
				_, err = io.ReadAll(conn)
				must(t, err)
				equal(t, "time until the connection closed", time.Since(began).Truncate(time.Second), limit)
			}
		})
		equal(t, "status", roundTrip(t, dial(), head+"\r\n"+body), http.StatusCreated)
	})
}

func TestV26_IdleConnectionsLockNobodyOut(t *testing.T) {
	inBubble(t, []string{"MAX_CONNECTIONS=10"}, func(t *testing.T, r *rig, dial func() net.Conn) {
		request, regular := rawGet("/quotas/7"), dial()
		for range 20 {
			equal(t, "status", roundTrip(t, regular, request), http.StatusOK)
			for range 5 {
				dial()
			}
		}
		equal(t, "open connections", r.connections.size(), 10)
		equal(t, "a newcomer's status", roundTrip(t, dial(), request), http.StatusOK)
	})
}

func TestV27_DeadKeysFailAtOnce(t *testing.T) {
	r := newRig(t)
	revoked, id := r.newKey("7")
	expiring := r.admin().post("/keys", `{"user_id":7,"expires_at":%q}`, r.ago(-time.Hour)).want(201).field("key")
	lasting, _ := r.newKey("7")
	r.gate("/gate", revoked, "/a").want(200)
	r.gate("/gate", expiring, "/a").want(200)
	r.admin().delete("/keys/" + id).want(204)
	r.advance(time.Hour)
	r.unchanged(func() {
		r.gate("/gate", revoked, "/a").want(401)
		r.gate("/gate", expiring, "/a").want(401)
		for i := range 1000 {
			r.gate("/gate", apiKeyPrefix+strconv.Itoa(i), "/a").want(401)
		}
	})
	if r.ledger != nil {
		equal(t, "cached keys", len(r.ledger.keyOwners.owners), 1)
	}
	r.gate("/gate", lasting, "/a").want(200)
}

func TestV28_AnotherUsersEventIsOutOfReach(t *testing.T) {
	r := newRig(t)
	r.record("8", "private").want(201)
	theirs := r.record("8", "private").want(201).field("event_id")
	r.record("7", "mine").want(201)
	mine := r.record("7", "mine").want(201).field("event_id")
	holder := r.holderOf("7")
	r.unchanged(func() {
		holder.get("/usage/7/events?cursor=" + theirs).invalid("cursor")
		r.void("7", theirs).want(404)
	})
	holder.get("/usage/7/events?cursor="+mine).want(200, `"events":[{"endpoint":"mine"}]`)
}

func TestV29_PathSpellingsShareOneLimit(t *testing.T) {
	r := newRig(t)
	r.setQuota("7", `"endpoint_limits":{"GET /images/{id}":1,"GET /images":1,"DELETE /a/*":1,"GET /a/free":"unlimited"}`)
	secret, _ := r.newKey("7")
	r.gate("/gate", secret, "/images/1").want(200)
	r.gate("/gate", secret, "/images").want(200)
	r.gate("/gate", secret, "/a/1?_method=DELETE").want(200)
	r.unchanged(func() {
		for _, uri := range []string{
			"/IMAGES/2", "/images/3/", "//images//4", "/%69mages/6", "/images;v=1/7?x=1", "/images%2F8", "/images/a%2Fb", "/images%5C9", "/%2569mages",
			"/images/507f1f77bcf86cd799439011", "/images.json", "/images.", "/images.a.b", "/index.php/images", "/images%20", "//host/images", "/a/2?x=%&%5Fmethod=%64elete", "/a/2?.method=delete",
		} {
			r.gate("/gate", secret, uri).want(429, `"reason":"endpoint_limits"`)
		}
		for _, header := range []string{"X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override", "X_HTTP_METHOD_OVERRIDE"} {
			r.gate("/gate", secret, "/a/2", header, "get, delete").want(429)
		}
		for _, uri := range []string{"/images/../x", "/images/%2e%2E", "/x/..;/images", "/images/./4", "/images/#x", `/images\4`, "/a/free?_method=DELETE"} {
			r.gate("/gate", secret, uri).want(403, `"code":"bad_path"`)
		}
	})
	r.gate("/gate", secret, "/images2").want(200)
	r.gate("/gate", secret, "/a/free").want(200)
}

func TestV30_ReplayedKeyCannotCoverOtherWork(t *testing.T) {
	r := newRig(t)
	r.consume("7", "cheap", keyed("k")).want(200)
	r.unchanged(func() {
		for _, other := range []reply{r.consume("7", "costly", keyed("k")), r.consume("7", "cheap", keyed("k"), quantity(900)), r.record("7", "cheap", keyed("k"))} {
			other.invalid("idempotency_key").want(422, `"code":"idempotency_key_reused"`)
		}
		r.consume("7", "cheap", keyed("k")).want(200, `"duplicate":true,"used":1`)
	})
}

func TestV31_OneCustomerTakesOnlyAShare(t *testing.T) {
	inBubble(t, []string{"DEFAULT_DAILY_LIMIT=unlimited"}, func(t *testing.T, r *rig, dial func() net.Conn) {
		fillEndpoints(r, "7", "e", maxDayEndpoints)
		first, _ := r.newKey("7")
		second, _ := r.newKey("7")
		other := r.holderOf("8")
		var unread []net.Conn
		r.unchanged(func() {
			for range maxHolderReports {
				unread = append(unread, sent(t, dial(), rawRequest("GET /usage/7/events?limit=1000", "X-Api-Key: "+first)))
			}
			holder := r.stranger().with("X-Api-Key", second)
			holder.get("/usage/7/breakdown").want(429, `"code":"over_share"`).wantHeader("Retry-After", "1")
			holder.get("/me").want(200)
			for _, reader := range []caller{r.admin(), r.machine()} {
				reader.get("/usage/7/breakdown").want(200)
			}
			other.get("/usage/8/breakdown").want(200)
		})
		r.gate("/gate", first, "/a").want(200)
		equal(t, "a reply that was left waiting", readStatus(t, bufio.NewReader(unread[0])), http.StatusOK)
		synctest.Wait()
		r.stranger().with("X-Api-Key", second).get("/usage/7/breakdown").want(200)
	})
}

func TestV32_SlowClientsHoldBoundedMemory(t *testing.T) {
	spec, err := embedded.ReadFile("openapi.json")
	must(t, err)
	longHeaders := "GET /me HTTP/1.1\r\nX: " + strings.Repeat("a", 30_000)
	junk := rawPost("/usage/batch", `{"events":[`+strings.Repeat("1,", maxBatchEvents-1)+`1]}`)
	for request, most := range map[string]int64{
		longHeaders:                     maxStrangerBytes / 30_000,
		rawRequest("GET /openapi.json"): maxUnreadReplies / int64(len(spec)),
		junk:                            maxUnreadReplies / (70 * maxBatchEvents),
	} {
		inBubble(t, nil, func(t *testing.T, r *rig, dial func() net.Conn) {
			regular := dial()
			equal(t, "status", roundTrip(t, regular, rawGet("/quotas/7")), http.StatusOK)
			r.unchanged(func() {
				for range most + 10 {
					sent(t, dial(), request)
				}
			})
			if open := r.connections.size() - 1; open > most || open < most/2 {
				t.Fatalf("%d connections are open after %.20q, want up to %d", open, request, most)
			}
			equal(t, "the regular's status", roundTrip(t, regular, rawGet("/quotas/7")), http.StatusOK)
			equal(t, "a newcomer's status", roundTrip(t, dial(), rawRequest("GET /openapi.json")), http.StatusOK)
			equal(t, "a batch's status", roundTrip(t, dial(), rawPost("/usage/batch", `{"events":[]}`)), http.StatusOK)
		})
	}
}

func TestV33_NoStrangerOrCustomerHoldsUpAStop(t *testing.T) {
	for _, secure := range []bool{false, true} {
		whileRunning(t, secure, func(t *testing.T, r *running) {
			secret, _ := r.newKey("7")
			fillEndpoints(r.rig, "7", "e", maxDayEndpoints)
			key := "X-Api-Key: " + secret
			openings := []string{
				"", "GET /me HT", rawRequest("GET /openapi.json"), rawRequest("GET /metrics"),
				rawRequest("POST /usage", "Content-Length: 100") + "{", rawRequest("GET /healthz", "Content-Length: 100000") + "{",
				rawRequest("POST /usage", "Transfer-Encoding: chunked") + "5\r\n{",
				rawRequest("GET /me", key), rawRequest("GET /me", key, "Content-Length: 100000"), rawRequest("GET /usage/7/events?limit=1000", key),
			}
			for _, opening := range openings {
				r.internal.open(opening)
				if !secure {
					r.api.open(opening)
				}
			}
			r.api.open("\x16\x03\x01") // the start of a TLS handshake
			if took := r.stop(); took > 500*time.Millisecond {
				t.Fatalf("the stop took %v", took)
			}
		})
	}
}

func TestV34_GzipCannotOutgrowTheCap(t *testing.T) {
	r := newRig(t)
	machine := r.machine().with("Content-Encoding", "gzip")
	batch := func(size int) string {
		text := `{"events":[` + usageBody("7", "a") + `]}`
		return gzipped(t, text+strings.Repeat(" ", size-len(text)))
	}
	r.unchanged(func() {
		machine.send("POST", "/usage/batch", batch(maxBatchBytes+1)).want(413)
		machine.send("POST", "/usage/batch", strings.Repeat(batch(maxBatchBytes), 500)).want(413)
		machine.send("POST", "/usage", batch(maxBodyBytes+1)).want(413)
	})
	machine.send("POST", "/usage/batch", batch(maxBatchBytes)).want(200, `"recorded":1`)
}

func TestV35_PoolOpensNoMemberToAnother(t *testing.T) {
	r := newPoolRig(t)
	r.setQuota("colleague", `"parent":"org"`)
	r.record("colleague", "private", input(5), keyed("private")).want(201)
	member, parent := r.holderOf("7"), r.holderOf("org")
	r.unchanged(func() {
		for _, path := range []string{"/usage/%s/breakdown", "/usage/%s/events", "/quotas/%s"} {
			member.get(fmt.Sprintf(path, "org")).want(403)
			member.get(fmt.Sprintf(path, "colleague")).want(403)
			parent.get(fmt.Sprintf(path, "colleague")).want(403)
			if own := member.get(fmt.Sprintf(path, "7")).want(200).text; strings.Contains(own, "colleague") || strings.Contains(own, "private") {
				t.Errorf("a member sees another in %s", own)
			}
		}
	})
	member.get("/me").want(200, `"limits":[{"user_id":"org","used":5}]`)
	parent.get("/usage/org/breakdown").want(200, `"members":[{"user_id":"colleague"}]`)
}

func TestV36_OnlyTheAdminGrantsAndErases(t *testing.T) {
	r := newGrantRig(t, 0)
	const pack = `{"user_id":7,"meter":"input","quantity":1000}`
	id, callers := r.addGrant("7", 1, `"reason":"private"`), []caller{r.stranger(), r.holderOf("7"), r.machine()}
	r.unchanged(func() {
		for _, c := range callers {
			c.post("/grants", pack).want(401)
			c.get("/grants?user_id=7").want(401)
			c.delete("/grants/" + id).want(401)
			c.delete("/users/7").want(401)
		}
	})
	r.admin().post("/grants", pack).want(201)
}

func TestV37_ImportedHashTakesOverNoKey(t *testing.T) {
	r := newRig(t)
	importKey := func(user, secret string) reply {
		return r.admin().post("/keys", `{"user_id":%q,"key_sha256":"%x"}`, user, sha256.Sum256([]byte(secret)))
	}
	me := func(secret string) reply { return r.stranger().with("X-Api-Key", secret).get("/me") }
	secret, _ := r.newKey("7")
	r.unchanged(func() {
		importKey("8", secret).want(409, `"code":"key_exists"`)
		importKey("8", "").invalid("key_sha256")
		for _, bad := range []string{`"sk-live-1"`, toJSON(strings.Repeat("0", 64)), toJSON(strings.Repeat("a", 63)), toJSON(strings.Repeat("a", 66)), "5"} {
			r.admin().post("/keys", `{"user_id":8,"key_sha256":%s}`, bad).invalid("key_sha256")
		}
	})
	me(secret).want(200, `"user_id":7`)
	me("sk-live-1").want(401)
	wantStatuses(t, concurrently(16, func(i int) reply { return importKey(fmt.Sprint("u", i), "sk-live-1") }), map[int]int{201: 1, 409: 15})
	me("sk-live-1").want(200)
	me(fmt.Sprintf("%x", sha256.Sum256([]byte("sk-live-1")))).want(401)
}

func TestV38_InvoicesHoldNoFormula(t *testing.T) {
	r := newMeterRig(t)
	r.record("=cmd", "@SUM(A1);+1", input(1)).want(201)
	r.unchanged(func() {
		r.admin().put("/plans/-1", "{}").want(422)
		r.admin().put("/meters/=a", "{}").want(422)
		contains(t, r.export("period=2027-03&group=meter"), "\n'=cmd,2027-03-01,2027-03-31,,input,1,")
		contains(t, r.export("period=2027-03&group=endpoint"), "\n'=cmd,2027-03-01,2027-03-31,'@SUM(A1);'+1,input,1,")
	})
	contains(t, r.export("period=2027-03&group=endpoint&format=jsonl"), `"user_id":"=cmd"`, `"endpoint":"@SUM(A1);+1"`)
}

func TestV39_NoMeterGoesUnbilled(t *testing.T) {
	r := newMeterRig(t)
	id := r.hold("7", 1, quantities(`"input":5,"output":5`)).field("hold_id")
	r.record("7", "a", input(1), keyed("k")).want(201)
	r.unchanged(func() {
		for _, bad := range []string{`"inptu":1`, `"Input":1`, `"units":0`, `"calls":0`, `"input":-1`, `"input":null`, `"input":"1"`, `"input":0.5`, `"input":1000000000001`} {
			for _, path := range []string{"/usage", "/usage/consume", "/usage/check", "/holds"} {
				r.machine().send("POST", path, usageBody("7", "a", quantities("%s", bad))).invalid("quantities")
			}
			r.settleWith(id, quantities("%s", bad)).invalid("quantities")
		}
		r.record("7", "a", quantities(`"input":9,"input":0`)).want(422)
		r.record("7", "a", `"quantities":[1]`).want(422)
		r.record("7", "a", input(900), keyed("k")).invalid("idempotency_key")
		r.settleWith(id, input(5)).invalid("quantities")
		r.settle(id, 1).invalid("quantities")
	})
	r.settleWith(id, quantities(`"input":5,"output":0`)).want(200)
}

func TestV40_GrantIsSpentOnce(t *testing.T) {
	r := newPoolRig(t)
	r.addGrant("org", 50)
	call := usageBody("8", "a", input(10))
	r.consumeBatch(slices.Repeat([]string{call}, 12)...).want(200)
	wantStatuses(t, concurrently(40, func(i int) reply { return r.consume(fmt.Sprint(7+i%2), "a", input(2)) }), map[int]int{200: 15, 429: 25})
	r.losePower()
	r.setTime("2027-04-01T00:00:00Z")
	r.unchanged(func() { r.consume("7", "a", input(101)).want(429) })
	r.consume("7", "a", input(100)).want(200)
}

func TestV41_PoolsFormNoChainOrLoop(t *testing.T) {
	r := newPoolRig(t)
	r.unchanged(func() {
		for user, parent := range map[string]string{"9": "7", "org": "9", "10": "10", "7": "8"} {
			r.tryQuota(user, `"parent":`+toJSON(parent)).invalid("parent")
		}
	})
	for round := range 20 {
		pair := []string{fmt.Sprint("a", round), fmt.Sprint("b", round)}
		wantStatuses(t, concurrently(2, func(i int) reply { return r.tryQuota(pair[i], `"parent":`+toJSON(pair[1-i])) }), map[int]int{200: 1, 422: 1})
	}
}

func TestV42_MembersCannotOverflowTheirPool(t *testing.T) {
	r := newPoolRig(t)
	for i := range 9 {
		r.batch(slices.Repeat([]string{usageBody(fmt.Sprint(7+i%2), "a", input(maxQuantity))}, 1000)...).want(200)
	}
	r.batch(slices.Repeat([]string{usageBody("7", "a", input(maxQuantity))}, 7)...).want(200)
	r.unchanged(func() { r.record("8", "a", input(maxQuantity)).want(422, `"code":"total_too_large"`) })
	r.record("8", "a", input(1)).want(201)
}

func TestV43_ErasedUsersTotalsTakeNoWrite(t *testing.T) {
	r := newRig(t)
	heir := erasedPrefix + strings.Repeat("A", 26)
	r.unchanged(func() {
		r.record(heir, "a").invalid("user_id")
		r.hold(heir, 1).invalid("user_id")
		r.tryQuota(heir, `"billing_day":5`).invalid("user_id")
		r.tryQuota("7", `"parent":`+toJSON(heir)).invalid("parent")
		r.admin().post("/keys", `{"user_id":%q}`, heir).invalid("user_id")
		r.admin().delete("/users/" + heir).invalid("user_id")
	})
	r.record("erased_by_mistake", "a").want(201)
}
