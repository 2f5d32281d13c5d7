package main

import (
	"fmt"
	"slices"
	"strings"
)

func (b *bench) workloads() []workload {
	spread := func(templates []string) load { return load{templates: templates, users: b.users} }
	hot := func(templates []string) load { return load{templates: templates, users: 1} }
	return []workload{
		{name: "consume", load: spread(consume), events: 1, prepare: seen},
		{name: "consume, one hot user", load: hot(consume), events: 1},
		{name: "record", load: spread(post("/usage", event+"}")), events: 1, prepare: seen},
		{name: "gate", load: spread(gate), events: 1, prepare: withKeys},
		{name: "hold and settle", load: load{templates: post("/holds", event+`,"quantity":10}`), users: b.users, settles: true}, events: 1, prepare: seen},
		{name: "check", load: spread(post("/usage/check", `{"user_id":<user->}`)), prepare: seen},
		{name: "status", load: spread(get("/quotas/<user->", "X-Machine-Key: "+machineKey)), prepare: seen},
		{name: "refusal by quota", load: spread(consume), refused: true, settings: []string{"DEFAULT_DAILY_LIMIT=1"}, prepare: seen},
		{name: "refusal by address", load: spread(consume), refused: true, settings: []string{"RATE_LIMIT=1", "RATE_WINDOW_SECONDS=3600", "RATE_LIMIT_EXEMPT=127.0.0.2"}, prepare: spendAddress},
		{name: "batches of 100 records, in events", load: spread(batches("/usage/batch", false)), events: 100, prepare: seen},
		{name: "batches of 100 records with keys, in events", load: spread(batches("/usage/batch", true)), events: 100, prepare: seen},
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
	m, err := b.start(w)
	if err != nil {
		return nil, nil, err
	}
	defer m.remove()
	ceilingLoad := w.load
	if w.events > 1 {
		ceilingLoad.templates = consume
	}
	ours = &series{name: w.name}
	if withPeer {
		peer = &series{name: strings.Replace(w.name, "consume", "Envoy ratelimit", 1)}
	}
	for round := range b.runs + 1 {
		ceiling, err := b.wrk(ceilingLoad, b.duration, empty.address)
		if err != nil {
			return nil, nil, err
		}
		r, err := b.checked(m, w, b.duration, m.address)
		if err != nil {
			return nil, nil, err
		}
		if m.awaitQuiet(); round > 0 {
			ours.add(r, ceiling, w.events)
		}
		if withPeer {
			if r, err = b.askEnvoy(load{templates: descriptors(1), users: w.users}); err != nil {
				return nil, nil, err
			}
			if round > 0 {
				peer.add(r, ceiling, 1)
			}
		}
	}
	ours.megabytes = m.megabytes("VmHWM")
	return ours, peer, nil
}
