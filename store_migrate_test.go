package main

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// writeFormatOne stores what the first release did for 60 users with 3 days each, and returns the export that it gave.
func writeFormatOne(r *rig) (export string) {
	export = "user_id,date,endpoint,count,quantity\n"
	today := utcDay(r.now())
	must(r.t, r.store.write(func(w *writes) {
		w.putMetaNumber(metaFormat, 1)
		w.put(planKey("pro"), []byte(`{"name":"pro","daily_limit":100}`))
		for n := range 60 {
			user := userID(fmt.Sprint(n + 1))
			for d := today - 2; d <= today; d++ {
				var previous position
				for i, name := range []endpoint{"A", "a", "b"} {
					at := positionAt(r.now()) + position(3*n+i)
					ev := event{id: eventID(at, d, user), user: user, day: d, endpoint: name, countedAs: name, quantity: 2, occurredAt: r.now()}
					w.putEvent(&storedEvent{ev, previous})
					w.put(append(newKey(formerUsage).user(user), 'd').day(d).text(string(name)), encoder(nil).int(1).int(2).int(int64(at)))
					kept := receipt{work: work{operation: opConsume, endpoint: name, quantity: 2}, id: ev.id}
					w.put(newKey(formerReceipts).user(user).text(fmt.Sprint(d, " ", name)), encoder(nil).receipt(&kept))
					previous, export = at, export+fmt.Sprintf("%s,%s,%s,1,2\n", user, d, name)
				}
			}
			h := &hold{id: newULID(r.now()), user: user, endpoint: "a", quantity: 5, day: today, expires: r.now().Add(time.Hour)}
			w.put(holdKey(h.id), encoder(nil).hold(h))
			w.put(append(newKey(formerUsage).user(user), 'h').time(h.expires).id(h.id), encoder(nil).hold(h))
			w.put(quotaKey(user), []byte(`{"plan":"pro"}`))
			w.put(newKey(formerPlanUsers).name("pro").user(user), nil)
		}
	}))
	return export
}

func TestMigrationSurvivesPowerLossAtEveryStep(t *testing.T) {
	r := newEmbeddedRig(t)
	export := writeFormatOne(r)
	r.shut()

	random := rand.New(rand.NewPCG(5, 6))
	var mu sync.Mutex
	var left []*vfs.MemFS
	r.memTable = 32 << 10 // A step of the migration is an eighth of it.
	r.wrapDisk = func(disk vfs.FS) vfs.FS {
		return errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
			mu.Lock()
			defer mu.Unlock()
			if op.Kind.ReadOrWrite() == errorfs.OpIsWrite && strings.HasSuffix(op.Path, ".log") {
				left = append(left, r.disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * random.IntN(3), RNG: random}))
			}
			return nil
		}))
	}
	r.open()
	migrated := r.contents()
	contains(t, r.finalLog(), "upgraded the store")

	halfDone := 0
	for _, disk := range left {
		next := prepareRig(t)
		next.disk = disk
		unopened, err := openStore(storeOptions{fs: disk, dir: "/data/store", readOnly: true})
		must(t, err)
		version, versionErr := unopened.metaNumber(metaFormat)
		begun, begunErr := unopened.daysIn(tableDays, allDays)
		needed, err := unopened.needsMigration()
		must(t, firstError(versionErr, begunErr, err, unopened.close()))
		if len(begun) > 0 && needed {
			halfDone++
			equal(t, "the version that an older meterd would see", version, formatVersion)
		}
		next.open()
		equal(t, "the store is as if power had not been lost", maps.Equal(next.contents(), migrated), true)
		next.shut()
	}
	if halfDone < 3 {
		t.Fatalf("power was lost in the middle only %d times", halfDone)
	}

	r.wrapDisk = func(disk vfs.FS) vfs.FS { return disk }
	r.open()
	equal(t, "the export", r.export("from=2027-03-08&to=2027-03-10"), export)
	equal(t, "events", r.verified(), 540)
	r.admin().delete("/plans/pro").want(409)
	for n := range 60 {
		user := fmt.Sprint(n + 1)
		r.status(user).want(200, `"used":6,"held":5`)
		r.consume(user, "b", quantity(2), keyed("2027-03-08 b")).want(200, `"duplicate":true`)
		r.admin().get("/usage/"+user+"/events").want(200, `"events":[{"endpoint":"b"},{"endpoint":"a"},{"endpoint":"A"}]`)
	}
}
