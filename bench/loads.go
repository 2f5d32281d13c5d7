package main

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The requests that wrk sends, and what each needs in the ledger first.

const (
	event     = `{"user_id":<user->,"endpoint":"GET /orders/<ep>"`
	threeMore = `,"quantities":{"input":1200,"output":80,"images":1}`
	// Every limit is too large to be reached, so each call is measured in full.
	llmPlan = `{"limits":[{"meter":"input","per":"month","limit":900000000000000,"enforce":false},` +
		`{"meter":"output","per":"month","limit":900000000000000,"enforce":false},{"meter":"images","per":"month","limit":900000000000000}]}`
)

var (
	consume = post("/usage/consume", event+"}")
	metered = post("/usage/consume", event+threeMore+"}")
	gate    = get("/gate", "X-Machine-Key: "+machineKey, "Authorization: Bearer <apikey>", "X-Forwarded-Method: GET", "X-Forwarded-Uri: /orders/42")
	slug    = "GET /articles/<same->-<ep>" + strings.Repeat("-a-long-title", 8)[:94] // 120 bytes
)

// batches makes many templates, so that keys are as scattered as random ones.
func batches(path string, keyed bool) (templates []string) {
	for range 200 {
		events := make([]string, 100)
		for i := range events {
			if events[i] = event + "}"; keyed {
				events[i] = fmt.Sprintf(`%s,"idempotency_key":"%016x<nonce->"}`, event, rand.Uint64())
			}
		}
		templates = append(templates, post(path, `{"events":[`+strings.Join(events, ",")+"]}")...)
	}
	return templates
}

func keyedConsumes() (templates []string) {
	for range 10_000 {
		templates = append(templates, post("/usage/consume", fmt.Sprintf(`%s,"idempotency_key":"<nonce->%016x"}`, event, rand.Uint64()))...)
	}
	return templates
}

// descriptors asks Envoy ratelimit for so many decisions in one call.
func descriptors(count int) []string {
	list := slices.Repeat([]string{`{"entries":[{"key":"user","value":"<user->"}]}`}, count)
	return post("/json", `{"domain":"bench","descriptors":[`+strings.Join(list, ",")+"]}")
}

// seen gives every user usage, so that a run does not measure only first visits.
func seen(m *meterd, l *load) error { return m.recordEach(l, "GET /orders/<ep>", "") }

func (m *meterd) recordEach(l *load, endpoint, more string) error {
	endpoints := max(l.endpoints, 1)
	return m.record(l.users*endpoints, func(i int) string {
		user := strconv.Itoa(firstUser + i/endpoints)
		name := strings.Replace(strings.Replace(endpoint, "<same->", user, 1), "<ep>", strconv.Itoa(1000+i%endpoints), 1)
		return `{"user_id":` + user + `,"endpoint":"` + name + `"` + more + "}"
	})
}

func withKeys(m *meterd, l *load) error {
	l.keys = make([]string, l.users)
	return inParallel(l.users, func(i int) error {
		created, err := m.ask("POST", "/keys", fmt.Sprintf(`{"user_id":%d}`, firstUser+i))
		l.keys[i] = created.Key
		return err
	})
}

// postForEach sends one admin call for each user. fields gives the rest of its body.
func (m *meterd) postForEach(path string, users int, fields func(i int) string) error {
	return inParallel(users, func(i int) error {
		return m.call("POST", path, fmt.Sprintf(`{"user_id":%d,%s}`, firstUser+i, fields(i)), io.Discard)
	})
}

func (m *meterd) putOnPlan(users int) error {
	return errors.Join(m.call("PUT", "/plans/pro", `{"daily_limit":1000000000,"monthly_limit":10000000000}`, io.Discard),
		m.postForEach("/quotas", users, func(i int) string { return fmt.Sprintf(`"plan":"pro","billing_day":%d`, 1+i%28) }))
}

func onPlan(m *meterd, l *load) error { return errors.Join(m.putOnPlan(l.users), seen(m, l)) }

func onPlanForTwoDays(m *meterd, l *load) error {
	return errors.Join(onPlan(m, l), m.recordEach(l, "GET /orders/<ep>", fmt.Sprintf(`,"occurred_at":%q`, daysAgo(1).Format(time.RFC3339))))
}

func withSlugs(m *meterd, l *load) error { return m.recordEach(l, slug, "") }

func withReceipts(count int) func(*meterd, *load) error {
	return func(m *meterd, l *load) error {
		return m.record(count, func(int) string {
			return fmt.Sprintf(`{"user_id":%d,"endpoint":"GET /orders/1000","idempotency_key":"%016x%08x"}`, firstUser+rand.IntN(l.users), rand.Uint64(), rand.Uint32())
		})
	}
}

func (m *meterd) declareMeters() (err error) {
	for _, name := range []string{"input", "output", "images"} {
		err = errors.Join(err, m.call("PUT", "/meters/"+name, "{}", io.Discard))
	}
	return errors.Join(err, m.call("PUT", "/plans/llm", llmPlan, io.Discard))
}

// inPools puts the users in pools of a size, each with a monthly limit on three meters.
func inPools(size int) func(*meterd, *load) error {
	return func(m *meterd, l *load) error {
		return errors.Join(m.declareMeters(),
			inParallel((l.users+size-1)/size, func(i int) error {
				return m.call("POST", "/quotas", fmt.Sprintf(`{"user_id":"org%d","plan":"llm"}`, i), io.Discard)
			}),
			m.postForEach("/quotas", l.users, func(i int) string { return fmt.Sprintf(`"parent":"org%d"`, i/size) }),
			m.recordEach(l, "GET /orders/<ep>", threeMore))
	}
}

// prepaid has every call draw on a grant.
func prepaid(m *meterd, l *load) error {
	return errors.Join(m.call("PUT", "/plans/prepaid", `{"limits":[{"meter":"units","per":"month","limit":0}]}`, io.Discard),
		m.postForEach("/quotas", l.users, func(int) string { return `"plan":"prepaid"` }),
		m.postForEach("/grants", l.users, func(int) string { return `"meter":"units","quantity":1000000000` }), seen(m, l))
}

// spendAddress uses up the one request of wrk's address.
func spendAddress(m *meterd, _ *load) error {
	response, err := (&http.Client{Transport: new(http.Transport)}).Get("http://" + m.address)
	if err != nil {
		return err
	}
	return response.Body.Close()
}
