package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

var faultRuns = flag.Int("fault-runs", 24, "how many seeded runs TestRandomFaults makes")

// A job is one keyed piece of work. Its name is its endpoint, so the
// breakdown shows how often it was counted.
type job struct {
	name, kind string
	users      []string
	acked      atomic.Bool
}

// attempt reports whether the job was acknowledged.
func (j *job) attempt(r *rig) bool {
	body := func(user string) string { return usageBody(user, j.name, quantity(1), keyed(j.name)) }
	var answer reply
	switch j.kind {
	case "/usage/batch":
		answer = r.batch(body(j.users[0]), body(j.users[1]))
	case "/holds":
		if answer = r.machine().send("POST", j.kind, body(j.users[0])); answer.status == 201 {
			answer = r.settle(answer.field("hold_id"), 1)
		}
	default:
		answer = r.machine().send("POST", j.kind, body(j.users[0]))
	}
	return answer.status/100 == 2
}

var faultUsers = []string{"1", "2", "3"}

var faultSettings = []string{"WEBHOOK_URL=http://127.0.0.1:1", "WEBHOOK_SECRET=" + testWebhookSecret, "ALERT_THRESHOLDS=1"}

// A faultRun has four reporters write while the disk fails at a seeded operation.
type faultRun struct {
	random *rand.Rand
	jobs   []*job
}

func newFaultRun(seed uint64) *faultRun {
	run := &faultRun{random: rand.New(rand.NewPCG(seed, 2))}
	for i := range 160 {
		first, kind := run.random.IntN(3), []string{"/usage", "/usage/consume", "/usage/batch", "/holds"}[run.random.IntN(4)]
		j := &job{name: fmt.Sprintf("job-%d", i), kind: kind, users: []string{faultUsers[first]}}
		if kind == "/usage/batch" {
			j.users = append(j.users, faultUsers[(first+1)%3])
		}
		run.jobs = append(run.jobs, j)
	}
	return run
}

// work returns when the jobs have run or the store has failed.
func (run *faultRun) work(r *rig, disk vfs.FS, strike func() error, acked func(*job)) {
	r.cache = run.random.Int64N(2) * maxAccountBytes
	r.memTable = 8 << 10 // puts new logs, tables and compactions in the fault's way
	var operationsLeft atomic.Int64
	r.wrapDisk = func(vfs.FS) vfs.FS {
		return errorfs.Wrap(disk, errorfs.InjectorFunc(func(errorfs.Op) error {
			if operationsLeft.Add(-1) == 0 {
				return strike()
			}
			return nil
		}))
	}
	r.open()
	operationsLeft.Store(1 + run.random.Int64N(400))
	var reporters sync.WaitGroup
	for reporter := range 4 {
		reporters.Go(func() {
			for i := reporter; i < len(run.jobs); i += 4 {
				if run.jobs[i].attempt(r) {
					acked(run.jobs[i])
				}
			}
		})
	}
	done := make(chan struct{})
	go func() {
		reporters.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-r.store.stopped:
	}
}

// losePower returns a rig on what survived, and the jobs that had been acknowledged.
func (run *faultRun) losePower(t *testing.T) (next *rig, promised []*job, struck bool) {
	t.Helper()
	r, next := prepareRig(t, faultSettings...), prepareRig(t, faultSettings...)
	loss := vfs.CrashCloneCfg{UnsyncedDataPercent: 25 * run.random.IntN(5), RNG: run.random}
	cutPower := sync.OnceFunc(func() {
		promised = slices.DeleteFunc(slices.Clone(run.jobs), func(j *job) bool { return !j.acked.Load() })
		next.disk = r.disk.CrashClone(loss)
	})
	run.work(r, r.disk, func() error {
		cutPower()
		return nil
	}, func(j *job) { j.acked.Store(true) })
	cutPower()
	next.open()
	return next, promised, len(promised) < len(run.jobs)
}

// failIO works in a process of its own, because some errors make pebble end the process.
func (run *faultRun) failIO(t *testing.T, seed uint64) (next *rig, promised []*job, struck bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	dir := t.TempDir()
	cmd := exec.CommandContext(ctx, os.Args[0], "-test.run=^TestRandomFaults$")
	cmd.Env = []string{fmt.Sprint("FAULT_SEED=", seed), "FAULT_DIR=" + dir}
	output, _ := cmd.CombinedOutput()
	must(t, ctx.Err())
	struck = bytes.Contains(output, []byte("struck\n"))
	if !struck && cmd.ProcessState.ExitCode() != workDone {
		t.Fatalf("the process ended with no fault: %s", output)
	}
	promised = slices.DeleteFunc(slices.Clone(run.jobs), func(j *job) bool { return !bytes.Contains(output, []byte(j.name+" acked\n")) })
	return rigOnDisk(t, dir, faultSettings...), promised, struck
}

const workDone = 3

func workUntilIOFails(t *testing.T, seed uint64, dir string) {
	t.Helper()
	newFaultRun(seed).work(prepareRig(t, append(faultSettings, "DATA_DIR="+dir)...), vfs.Default, func() error {
		fmt.Println("struck")
		return errorfs.ErrInjected
	}, func(j *job) { fmt.Println(j.name, "acked") })
	os.Exit(workDone) // a crash closes nothing
}

// Even seeds lose power, and odd ones get an I/O error. Afterwards every job is sent again.
func TestRandomFaults(t *testing.T) {
	if seed, err := strconv.ParseUint(os.Getenv("FAULT_SEED"), 10, 64); err == nil {
		workUntilIOFails(t, seed, os.Getenv("FAULT_DIR"))
	}
	strikes := 0
	for seed := range uint64(*faultRuns) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			run := newFaultRun(seed)
			crash := run.losePower
			if seed%2 == 1 {
				crash = func(t *testing.T) (*rig, []*job, bool) { return run.failIO(t, seed) }
			}
			r, promised, struck := crash(t)
			if struck {
				strikes++
			}
			checkJobs(r, run.jobs, promised)
			for _, j := range run.jobs {
				equal(t, j.name+" is acknowledged on its retry", j.attempt(r), true)
			}
			checkJobs(r, run.jobs, run.jobs)
			equal(t, "alerts", len(r.alertsAfter(0)), len(faultUsers))
		})
	}
	t.Logf("the fault struck under load in %d of %d runs", strikes, *faultRuns)
	if strikes < *faultRuns/3 {
		t.Error("too few faults struck under load")
	}
}

// checkJobs requires the promised jobs once, and every other job whole or not at all.
func checkJobs(r *rig, jobs, promised []*job) {
	r.t.Helper()
	r.verified()
	counts := map[string]int64{}
	for line := range strings.Lines(r.export("from=2027-03-10&to=2027-03-10")) {
		if cells := strings.Split(line, ","); cells[0] != "user_id" {
			equal(r.t, "count of "+cells[2], cells[3], "1")
			counts[cells[2]]++
		}
	}
	for _, j := range jobs {
		if counts[j.name] != 0 {
			equal(r.t, "events of "+j.name, counts[j.name], int64(len(j.users)))
		}
	}
	for _, j := range promised {
		equal(r.t, j.name+" was acknowledged and is stored", counts[j.name] != 0, true)
	}
}
