package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
)

const (
	event       = `{"user_id":<user->,"endpoint":"GET /orders/<e>"`
	peerRequest = `{"domain":"bench","descriptors":[{"entries":[{"key":"user","value":"<user->"}]}]}`
)

var (
	consume = post("/usage/consume", event+"}")
	gate    = get("/gate", "X-Machine-Key: "+machineKey, "Authorization: Bearer <apikey>", "X-Forwarded-Method: GET", "X-Forwarded-Uri: /orders/42")
)

// batches makes many templates, so that keys are as scattered as random ones.
func batches(keyed bool) (templates []string) {
	for range 200 {
		events := make([]string, 100)
		for i := range events {
			if events[i] = event + "}"; keyed {
				events[i] = fmt.Sprintf(`%s,"idempotency_key":"%016x<nonce->"}`, event, rand.Uint64())
			}
		}
		templates = append(templates, post("/usage/batch", `{"events":[`+strings.Join(events, ",")+"]}")...)
	}
	return templates
}

func keyedConsumes() (templates []string) {
	for range 10_000 {
		templates = append(templates, post("/usage/consume", fmt.Sprintf(`%s,"idempotency_key":"<nonce->%016x"}`, event, rand.Uint64()))...)
	}
	return templates
}

func withKeys(m *meterd, l *load) (err error) {
	l.keys, err = m.createKeys(l.users)
	return err
}

func onPlan(m *meterd, l *load) error { return m.putOnPlan(l.users) }

// seen gives every user usage, so that a run does not measure only first visits.
func seen(m *meterd, l *load) error {
	endpoints := max(l.endpoints, 1)
	return m.record(l.users*endpoints, func(i int) string {
		return fmt.Sprintf(`{"user_id":%d,"endpoint":"GET /orders/%d"}`, firstUser+i/endpoints, 100+i%endpoints)
	})
}

// withReceipts stores 100 idempotency keys for each user.
func withReceipts(m *meterd, l *load) error {
	return m.record(100*l.users, func(int) string {
		return fmt.Sprintf(`{"user_id":%d,"endpoint":"GET /orders/100","idempotency_key":"%016x%08x"}`, firstUser+rand.IntN(l.users), rand.Uint64(), rand.Uint32())
	})
}

// spendAddress uses up the one request of wrk's address.
func spendAddress(m *meterd, _ *load) error {
	response, err := (&http.Client{Transport: new(http.Transport)}).Get("http://" + m.address)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func (b *bench) workloads() []workload {
	spread := func(templates []string) load { return load{templates: templates, users: b.users} }
	hot := func(templates []string) load { return load{templates: templates, users: 1} }
	record := post("/usage", event+"}")
	return []workload{
		{name: "consume", load: spread(consume), events: 1, prepare: seen},
		{name: "consume, one hot user", load: hot(consume), events: 1},
		{name: "record", load: spread(record), events: 1, prepare: seen},
		{name: "record, one hot user", load: hot(record), events: 1},
		{name: "gate", load: spread(gate), events: 1, prepare: withKeys},
		{name: "gate, one hot user", load: hot(gate), events: 1, prepare: withKeys},
		{name: "consume with idempotency keys", load: spread(keyedConsumes()), events: 1, prepare: seen},
		{name: "consume with keys, 100 kept for each user", load: spread(keyedConsumes()), events: 1, prepare: withReceipts},
		{name: "consume on a plan with day and month limits", load: spread(consume), events: 1, prepare: onPlan},
		{name: "hold and settle", load: load{templates: post("/holds", event+`,"quantity":10}`), users: b.users, settles: true}, events: 1, prepare: seen},
		{name: "check", load: spread(post("/usage/check", `{"user_id":<user->}`)), prepare: seen},
		{name: "status", load: spread(get("/quotas/<user->", "X-Machine-Key: "+machineKey)), prepare: seen},
		{name: "refusal by quota", load: spread(consume), refused: true, settings: []string{"DEFAULT_DAILY_LIMIT=1"}, prepare: seen},
		{name: "refusal by address", load: spread(consume), refused: true, settings: []string{"RATE_LIMIT=1", "RATE_WINDOW_SECONDS=3600", "RATE_LIMIT_EXEMPT=127.0.0.2"}, prepare: spendAddress},
		{name: "batches of 100, in events", load: spread(batches(false)), events: 100, prepare: seen},
		{name: "batches of 100 with keys, in events", load: spread(batches(true)), events: 100, prepare: seen},
		{name: "consume, ten times the users", load: load{templates: consume, users: 10 * b.users}, events: 1, prepare: seen},
		{name: "consume, 8 endpoints a user", load: load{templates: consume, users: b.users, endpoints: 8}, events: 1, prepare: seen},
		{name: "consume, 1 connection", load: load{templates: consume, users: b.users, connections: 1}, events: 1, prepare: seen},
		{name: "consume, 1,000 connections", load: load{templates: consume, users: b.users, connections: 1000}, events: 1, prepare: seen},
	}
}

// A series is the runs of one server under one load.
type series struct {
	name                 string
	rates, ceilings, p99 []float64
	megabytes            int
}

func (s *series) add(r, ceiling result, events int64) {
	s.rates, s.ceilings = append(s.rates, r.perSecond()*float64(max(events, 1))), append(s.ceilings, ceiling.perSecond())
	s.p99 = append(s.p99, r.P99/1000)
}

// ratios divides each run by the run beside it.
func ratios(rates, beside []float64) (quotients []float64) {
	for i := range rates {
		quotients = append(quotients, rates[i]/beside[i])
	}
	return quotients
}

func (s *series) print() {
	shares, memory := ratios(s.rates, s.ceilings), ""
	if s.megabytes > 0 {
		memory = fmt.Sprint(s.megabytes)
	}
	fmt.Printf("| %s | %.0f | %.0f | %.2f | %.2f to %.2f | %.1f | %s |\n",
		s.name, median(s.rates), median(s.ceilings), median(shares), slices.Min(shares), slices.Max(shares), median(s.p99), memory)
}

func (b *bench) throughput() error {
	empty, err := startEmpty()
	if err != nil {
		return err
	}
	defer empty.stop()
	printHeader("Work", "Per second", "Empty handler", "Ratio", "Range", "p99, ms", "Peak MB")
	var all []*series
	var notes []string
	for i, w := range b.workloads() {
		if !b.only.MatchString(w.name) {
			continue
		}
		ours, peer, err := b.compare(&w, empty, i < 2 && b.peer != "")
		if err != nil {
			return err
		}
		ours.print()
		if all = append(all, ours); peer != nil {
			peer.print()
			all = append(all, peer)
			notes = append(notes, fmt.Sprintf("%s: %.2f times Envoy ratelimit", w.name, median(ratios(ours.rates, peer.rates))))
		}
	}
	fmt.Printf("\n%s\n", strings.Join(notes, "\n"))
	return b.drawChart(all)
}

// compare interleaves runs of the empty handler, meterd and perhaps the peer, after one round to warm up.
func (b *bench) compare(w *workload, empty *process, withPeer bool) (ours, peer *series, err error) {
	m, err := b.startMeterd(w.settings...)
	if err != nil {
		return nil, nil, err
	}
	defer m.remove()
	if w.prepare != nil {
		if err := w.prepare(m, &w.load); err != nil {
			return nil, nil, err
		}
	}
	m.awaitQuiet()
	ceilingLoad := w.load
	if w.events > 1 {
		ceilingLoad.templates = consume
	}
	ours = &series{name: w.name}
	if withPeer {
		peer = &series{name: strings.Replace(w.name, "consume", "Envoy ratelimit", 1)}
	}
	for round := range b.runs + 1 {
		ceiling, err := b.wrk(empty.address, ceilingLoad, b.duration)
		if err != nil {
			return nil, nil, err
		}
		r, err := b.checked(m, m.address, w, b.duration)
		if err != nil {
			return nil, nil, err
		}
		if m.awaitQuiet(); round > 0 {
			ours.add(r, ceiling, w.events)
		}
		if withPeer {
			if r, err = b.wrk(b.peer, load{templates: post("/json", peerRequest), users: w.users}, b.duration); err != nil || r.Refused > 0 {
				return nil, nil, errors.Join(err, fmt.Errorf("the peer refused %d requests", r.Refused))
			}
			if round > 0 {
				peer.add(r, ceiling, 1)
			}
		}
	}
	ours.megabytes = m.megabytes("VmHWM")
	return ours, peer, nil
}
