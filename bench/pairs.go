package main

import (
	"errors"
	"fmt"
)

// A pair is two workloads that run in turn, so that their ratio shows what one feature or size costs.
type pair struct {
	name          string
	ours, against workload
}

func (b *bench) allPairs() []pair {
	of := func(templates []string, users int, prepare func(*meterd, *load) error) workload {
		return workload{load: load{templates: templates, users: users}, events: 1, prepare: prepare}
	}
	on := func(s server, w workload) workload {
		w.on = s
		return w
	}
	withEndpoints := func(count int, w workload) workload {
		w.endpoints = count
		return w
	}
	plain, keyed, planned := of(consume, b.users, seen), of(keyedConsumes(), b.users, seen), of(consume, b.users/200, onPlanForTwoDays)
	batched := workload{load: load{templates: batches("/usage/consume/batch", false), users: b.users}, events: 100, prepare: seen}
	slugs := of(post("/usage/consume", `{"user_id":<user->,"endpoint":"`+slug+`"}`), b.users*3/10, withSlugs)
	return []pair{
		{"consume, against Envoy ratelimit", plain, on(envoy, of(descriptors(1), b.users, nil))},
		{"consume, against the baseline", plain, on(baseline, plain)},
		{"100 decisions a call, against single ones", batched, plain},
		{"100 decisions a call, against Envoy ratelimit with 100 descriptors", batched, workload{load: load{templates: descriptors(100), users: b.users}, events: 100, on: envoy}},
		{"With a key, against without", keyed, plain},
		{fmt.Sprintf("With a key and %d kept, against none", b.keptKeys), of(keyedConsumes(), b.users, withReceipts(b.keptKeys)), keyed},
		{"On a plan with day and month limits, against no plan", of(consume, b.users, onPlan), plain},
		{"Drawing on a grant, against no plan", of(consume, b.users, prepaid), plain},
		{"Three meters and pools of 100, against a plain call", of(metered, b.users, inPools(100)), plain},
		{"The same with a tenth of the users", of(metered, b.users/10, inPools(100)), of(consume, b.users/10, seen)},
		{"One pool of all users, against pools of 10", of(metered, b.users, inPools(b.users)), of(metered, b.users, inPools(10))},
		{"1,000 endpoints a user on two days, against 8", withEndpoints(1000, planned), withEndpoints(8, planned)},
		{"30 long paths of each user's own, against one for all", withEndpoints(30, slugs), of(consume, slugs.users, seen)},
		{"Ten times the users", of(consume, 10*b.users, seen), plain},
		{"Two instances: consume, against Envoy ratelimit", on(twoInstances, plain), on(envoy, of(descriptors(1), b.users, nil))},
		{"Two instances: one hot user, against all users", on(twoInstances, of(consume, 1, nil)), on(twoInstances, plain)},
		{"Two instances: one hot pool of 100, against all users in pools", on(twoInstances, of(metered, 100, inPools(100))), on(twoInstances, of(metered, b.users, inPools(100)))},
	}
}

func (b *bench) canRun(w *workload) bool {
	return map[server]bool{thisBuild: true, twoInstances: b.database != nil, baseline: b.baseline != "" && b.database == nil, envoy: b.peer != ""}[w.on]
}

func (b *bench) pairs() error {
	printHeader("Work", "Per second", "Against", "Ratio", "Range", "p99, ms", "Peak MB")
	for _, p := range b.allPairs() {
		if b.only.MatchString(p.name) && b.canRun(&p.ours) && b.canRun(&p.against) {
			p.ours.name, p.against.name = p.name, p.name
			s, err := b.runPair(&p)
			if err != nil {
				return err
			}
			s.print()
		}
	}
	return nil
}

// runPair has one round to warm up.
func (b *bench) runPair(p *pair) (*series, error) {
	ours, err := b.start(&p.ours)
	if err != nil {
		return nil, err
	}
	defer ours.remove()
	runOther := func() (result, error) { return b.askEnvoy(p.against.load) }
	if p.against.on != envoy {
		other, err := b.start(&p.against)
		if err != nil {
			return nil, err
		}
		defer other.remove()
		runOther = func() (result, error) {
			defer other.awaitQuiet()
			return b.checked(other, &p.against, b.duration, other.addresses()...)
		}
	}
	s := &series{name: p.name}
	for round := range b.runs + 1 {
		against, otherErr := runOther()
		r, err := b.checked(ours, &p.ours, b.duration, ours.addresses()...)
		if err = errors.Join(otherErr, err); err != nil {
			return nil, err
		}
		if ours.awaitQuiet(); round > 0 {
			against.Requests *= p.against.events
			s.add(r, against, p.ours.events)
		}
	}
	s.megabytes = ours.megabytes("VmHWM")
	return s, nil
}
