package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// counts returns a breakdown's count of each endpoint.
func (r reply) counts() map[string]int64 {
	counts := map[string]int64{}
	for _, row := range decodeReply[struct{ Breakdown []endpointTotal }](r).Breakdown {
		counts[string(row.Endpoint)] = row.Count
	}
	return counts
}

// fillEndpoints records one event for each of so many endpoints.
func fillEndpoints(r *rig, user, prefix string, endpoints int) {
	r.t.Helper()
	events := make([]string, endpoints)
	for i := range events {
		events[i] = usageBody(user, prefix+" "+strconv.Itoa(i))
	}
	r.batch(events...).want(200)
}

func TestRangeBreakdownSumsDays(t *testing.T) {
	r := newRig(t)
	for _, daysAgo := range []time.Duration{0, 0, 2, 3} {
		r.record("7", "a", quantity(5), occurred(r.ago(daysAgo*oneDay))).want(201)
	}
	r.breakdown("7", "from=2027-03-08&to=2027-03-10").want(200, `"total":3,"total_quantity":15,"breakdown":[{"count":3}]`,
		`"days":[{"date":"2027-03-08","count":1,"quantity":5},{"date":"2027-03-10","count":2,"quantity":10}]`)
	r.breakdown("7", "from=2026-03-10&to=2027-03-10").want(200, `"total":4`)
	r.breakdown("7", "from=2026-03-09&to=2027-03-10").invalid("to")
	r.breakdown("7", "from=2027-03-10&to=2027-03-09").invalid("to")
	r.breakdown("7", "from=2027-03-10").invalid("to")
	r.breakdown("7", "date=2027-03-10&from=2027-03-10&to=2027-03-10").invalid("date")
}

func TestRangeBreakdownFoldsTheSmallest(t *testing.T) {
	r := newRig(t)
	r.setQuota("7", `"endpoint_limits":{"z priced":"unlimited"}`)
	fillEndpoints(r, "7", "old", 700)
	r.advance(oneDay)
	fillEndpoints(r, "7", "new", 700)
	r.batch(usageBody("7", "old 699"), usageBody("7", "z priced")).want(200)
	counts := r.breakdown("7", "from=2027-03-10&to=2027-03-11").want(200, `"total":1402`).counts()
	equal(t, "rows and counts", [4]int64{int64(len(counts)), counts["(other)"], counts["old 699"], counts["z priced"]}, [4]int64{1002, 400, 2, 1})
}

func TestEventsArePagedNewestFirst(t *testing.T) {
	r := newRig(t)
	var ids []string
	for i := range 7 {
		ids = append(ids, r.record("7", strconv.Itoa(i%3)).field("event_id"))
		r.record("8", "a").want(201)
		r.advance(-time.Second)
	}
	slices.Reverse(ids)
	equal(t, "ids", fmt.Sprint(pages(r.admin(), "/usage/7/events?limit=3", "events", "event_id")), fmt.Sprint(ids))
	r.advance(oneDay)
	r.admin().get("/usage/7/events?cursor="+ids[5]).want(200, `"events":[{"event_id":"`+ids[6]+`"}],"next_cursor":null`)
	r.admin().get("/usage/7/events?date=2027-03-11&cursor=" + ids[5]).invalid("cursor")
}

func TestVoidTakesAnEventOutOnce(t *testing.T) {
	r := newRig(t)
	r.setQuota("7", `"monthly_limit":100`)
	r.record("7", "kept").want(201)
	id := r.consume("7", "wrong", quantity(9)).field("event_id")
	r.admin().post("/usage/7/events/"+id+"/void", `{}`).invalid("reason")
	wantStatuses(t, concurrently(20, func(int) reply { return r.void("7", id) }), map[int]int{200: 20})
	r.void("7", id).want(200, `"void":true,"duplicate":true`)
	r.status("7").want(200, `"used":1,"remaining":99`)
	r.breakdown("7", "").want(200, `"total":1,"breakdown":[{"endpoint":"kept"}]`)
	r.admin().get("/usage/7/events").want(200, `"events":[{"void":true,"void_reason":"sent by mistake","quantity":9},{"void":false}]`)
	equal(t, "export", r.export("from=2027-03-10&to=2027-03-10"), "user_id,date,endpoint,count,quantity\n7,2027-03-10,kept,1,1\n")
	r.verified()
}

func TestExportShapes(t *testing.T) {
	r := newRig(t)
	r.batch(usageBody("10", "a", quantity(2)), usageBody("9", "b"), usageBody("10", "a", occurred(r.ago(oneDay))), usageBody("org", "a")).want(200)
	const days = "from=2027-03-09&to=2027-03-10"
	equal(t, "rows", r.export(days), "user_id,date,endpoint,count,quantity\n9,2027-03-10,b,1,1\n10,2027-03-09,a,1,1\n10,2027-03-10,a,1,2\norg,2027-03-10,a,1,1\n")
	contains(t, r.export(days+"&group=user"), "user_id,from,to,count,quantity\n9,", "\n10,2027-03-09,2027-03-10,2,3\n")
	contains(t, r.export(days+"&format=jsonl"), `{"user_id":9,"date":"2027-03-10","endpoint":"b","count":1,"quantity":1}`+"\n")
	contains(t, r.export("period=2027-03&format=jsonl"), `{"user_id":"org","from":"2027-03-01","to":"2027-03-31","count":1,"quantity":1}`+"\n")
	for query, field := range map[string]string{"": "period", days + "&period=2027-03": "period", "period=2027-13": "period", days + "&format=xml": "format", days + "&group=day": "group"} {
		r.admin().get("/usage/export?" + query).invalid(field)
	}
}

func TestInvoiceRunsCoverEveryEventOnce(t *testing.T) {
	r := newRig(t)
	r.setTime("2027-01-01T12:00:00Z")
	changes := map[string]string{"2027-01-05": "20", "2027-02-25": "10", "2027-04-10": "31"}
	for date := ""; date != "2027-05-31"; r.advance(oneDay) {
		if date = r.now().Format(time.DateOnly); changes[date] != "" {
			r.setQuota("7", `"billing_day":`+changes[date])
		} else if date == "2027-05-05" {
			r.admin().delete("/quotas/7").want(204)
		}
		r.record("7", "a").want(201)
	}
	var rows string
	for month := 1; month <= 5; month++ {
		_, body, _ := strings.Cut(r.export(fmt.Sprintf("period=2027-%02d", month)), "\n")
		rows += body
	}
	equal(t, "invoices", rows, `7,2027-01-01,2027-01-19,19,19
7,2027-01-20,2027-02-19,31,31
7,2027-02-20,2027-03-09,18,18
7,2027-03-10,2027-04-09,31,31
7,2027-04-10,2027-04-29,20,20
7,2027-04-30,2027-05-31,32,32
`)
}

func TestClosedPeriodNeverChanges(t *testing.T) {
	r := newRig(t, "EVENT_RETENTION_DAYS=35")
	r.setTime("2027-03-31T12:00:00Z")
	event, hold := r.record("7", "a").field("event_id"), r.hold("7", 5).field("hold_id")
	r.closeThrough("2027-03-31").invalid("through")
	r.advance(oneDay)
	r.closeThrough("2027-03-31").want(200, `"closed_through":"2027-03-31"`)
	r.closeThrough("2027-03-01").want(200, `"closed_through":"2027-03-31"`)
	exports := func() string { return r.export("period=2027-03") + r.export("from=2027-03-01&to=2027-03-31") }
	invoiced := exports()
	contains(t, invoiced, "7,2027-03-01,2027-03-31,1,1\n")

	r.losePower()
	r.record("8", "a", occurred("2027-03-20T08:00:00Z")).want(201, `"day_key":"2027-04-01"`)
	r.admin().get("/usage/8/events").want(200, `"events":[{"occurred_at":"2027-03-20T08:00:00Z","date":"2027-04-01"}]`)
	r.settle(hold, 5).want(200, `"day_key":"2027-04-01"`)
	r.void("7", event).want(409, `"code":"day_closed"`)
	r.setQuota("7", `"billing_day":15`)
	r.advance(60 * oneDay)
	r.runRetention()
	r.restart("TIMEZONE=Asia/Tokyo")
	equal(t, "exports", exports(), invoiced)
	r.admin().get("/usage/export?period=2027-03").wantHeader("X-Closed-Through", "2027-03-31")
}

// A watchedWriter is a client that takes a download piece by piece.
type watchedWriter struct {
	http.ResponseWriter
	received func(piece []byte) error
}

func (w watchedWriter) Write(piece []byte) (int, error) { return len(piece), w.received(piece) }

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestLargeExportStreamsWhileDecisionsGoOn(t *testing.T) {
	users := 100_000
	if testing.Short() {
		users = 3000
	}
	r := newEmbeddedRig(t)
	for first := 1; first <= users; first += 500 {
		must(t, r.store.write(func(c *writes) {
			for user := first; user < first+500; user++ {
				for d := range day(31) {
					c.putCounter(userID(strconv.Itoa(user)), &counter{counterName{dayFromDate(2027, 3, 1) + d, ownBook, "GET /orders"}, *plainCall})
					c.putDay(userID(strconv.Itoa(user)), &storedDay{day: dayFromDate(2027, 3, 1) + d, counters: 1, tally: *plainCall})
				}
			}
		}))
	}
	r.restart()

	var lines, pieces int
	var growth int64
	before := liveHeap()
	r.server.ServeHTTP(watchedWriter{httptest.NewRecorder(), func(piece []byte) error {
		lines += strings.Count(string(piece), ",1,1\n")
		if pieces++; pieces%40 == 2 {
			r.consume(strconv.Itoa(users), "GET /orders").want(200) // the last user, whom the export has yet to reach
			growth = max(growth, liveHeap()-before)
		}
		return nil
	}}, r.admin().request("GET", "/usage/export?from=2027-03-01&to=2027-03-31", nil))
	// A line that straddles two pieces is not counted.
	if want := users * 31; lines > want || lines < want-pieces || pieces < 2 {
		t.Fatalf("got %d lines in %d pieces, want %d", lines, pieces, want)
	}
	if growth > r.store.memory.blocks+8<<20 {
		t.Fatalf("the heap grew by %d MB", growth>>20)
	}
}

func TestCutOffExportNeverLooksComplete(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, r *rig, dial func() net.Conn) {
		fillEndpoints(r, "7", strings.Repeat("x", 200), 1000)
		must(t, r.store.write(func(c *writes) {
			c.putDay("8", &storedDay{day: utcDay(r.now())})
			c.put(counterKey("8", counterName{utcDay(r.now()), ownBook, "damaged"}), nil)
		}))
		request := "GET /usage/export?from=2027-03-10&to=2027-03-10 HTTP/1.%d\r\nHost: x\r\nX-Admin-Key: " + testAdminKey + "\r\n\r\n"
		conn := dial()
		_, err := fmt.Fprintf(conn, request, 1)
		must(t, err)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		must(t, err)
		defer response.Body.Close()
		if _, err = io.Copy(io.Discard, response.Body); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("reading the export: got %v, want an unexpected end", err)
		}
		equal(t, "status over HTTP/1.0", roundTrip(t, dial(), fmt.Sprintf(request, 0)), http.StatusHTTPVersionNotSupported)
		equal(t, "snapshots left open", r.store.db.Metrics().Snapshots.Count, 0)
	})
}

func TestDownloadsAreBounded(t *testing.T) {
	r := newRig(t)
	for range maxStreams {
		_, err := r.server.takeStream()
		must(t, err)
	}
	r.admin().get("/backup").want(503, `"code":"overloaded"`).wantHeader("Retry-After", "1")
	<-r.server.streams
	r.admin().get("/backup").want(200)
}

func TestOverviewRanksUsersAndFindsWhoIsNearALimit(t *testing.T) {
	r := newRig(t, "DEFAULT_DAILY_LIMIT=100")
	r.setQuota("monthly", `"monthly_limit":50`)
	r.setQuota("images", `"endpoint_limits":{"a":2}`)
	r.batch(usageBody("calm", "a", quantity(79)), usageBody("daily", "a", quantity(80)), usageBody("images", "A", quantity(2)),
		usageBody("monthly", "a", quantity(45), occurred(r.ago(2*oneDay)))).want(200)
	r.admin().get("/usage/overview?limit=2").want(200, `"active_users":3,"total":3,"total_quantity":161,"near_limit_users":3`,
		`"top":[{"user_id":"daily","quantity":80},{"user_id":"calm"}]`,
		`"near_limit":[{"user_id":"images","name":"endpoint_limits"},{"user_id":"monthly","used":45,"limit":50}]`)
	r.admin().get("/usage/overview?from=2027-03-01&to=2027-03-09").want(200, `"top":[{"user_id":"monthly"}],"near_limit_users":3`)
}
