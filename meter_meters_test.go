package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestMeterLifeCycle(t *testing.T) {
	r := newRig(t)
	read := r.admin().put("/meters/input", `{"unit":"tokens"}`).want(200, `"name":"input","unit":"tokens","built_in":false`)
	r.admin().put("/meters/input", read.text).want(200)
	r.declare("audio")
	r.losePower()
	r.admin().get("/meters").want(200, `"meters":[{"name":"units","built_in":true},{"name":"calls"},{"name":"audio","unit":null},{"name":"input","unit":"tokens"}]`)
	r.setQuota("7", limits(entry("input", "day", 5)))
	r.holderOf("7").get("/me").want(200, `"limits":[{"meter":"units"},{"meter":"input","unit":"tokens"}]`)
	r.admin().delete("/meters/audio").want(204)
	r.admin().get("/audit?limit=1").want(200, `"entries":[{"action":"meter.delete","target":"audio","after":null}]`)
	r.admin().delete("/meters/audio").want(404)
	r.record("7", "a", quantities(`"audio":1`)).invalid("quantities")
}

func TestMeterStaysWhileAnythingNamesIt(t *testing.T) {
	r := newRig(t)
	r.declare("planned", "limited", "recorded", "held", "granted", "refused")
	r.setPlan("pro", limits(entry("planned", "day", 1)))
	r.setQuota("7", limits(entry("limited", "day", 1), entry("granted", "month", 0), entry("refused", "day", 0)))
	r.void("7", r.record("7", "a", quantities(`"recorded":1`)).field("event_id")).want(200)
	r.hold("7", 1, quantities(`"held":1`)).want(201)
	r.grant("7", "granted", 1).want(201)
	r.consume("7", "a", quantities(`"refused":1`)).want(429)
	r.declare("recorded")
	r.losePower()
	wantKept := func(names ...string) {
		t.Helper()
		for _, name := range names {
			r.unchanged(func() { r.admin().delete("/meters/"+name).want(409, `"code":"meter_in_use"`) })
		}
	}
	wantKept("planned", "limited", "units", "calls")
	r.admin().delete("/plans/pro").want(204)
	r.admin().delete("/quotas/7").want(204)
	wantKept("recorded", "held", "granted")
	for _, name := range []string{"planned", "limited", "refused"} {
		r.admin().delete("/meters/" + name).want(204)
	}
}

func TestMeterIsNeverDeletedUnderItsFirstEvent(t *testing.T) {
	r := newRig(t)
	for round := range 30 {
		name := fmt.Sprint("m", round)
		r.declare(name)
		statuses := concurrently(2, func(i int) reply {
			if i == 0 {
				return r.admin().delete("/meters/" + name)
			}
			return r.record("7", "a", quantities(`%q:1`, name))
		})
		if statuses[201]+statuses[204] != 1 {
			t.Fatalf("exactly one of the two must succeed: %v", statuses)
		}
	}
}

func TestMetersAndQuantitiesAreBounded(t *testing.T) {
	r := newRig(t)
	r.unchanged(func() {
		for _, bad := range []string{"Input", "1st", "_a", "a-b", "a%20b", "%C3%A9", "units", "calls", strings.Repeat("a", 33)} {
			r.admin().put("/meters/"+bad, "{}").invalid("name")
		}
		for _, bad := range []string{"5", `"a\nb"`, toJSON(strings.Repeat("a", 33))} {
			r.admin().put("/meters/a", `{"unit":`+bad+"}").invalid("unit")
		}
	})
	var all []string
	for i := range maxMeters {
		r.declare(fmt.Sprintf("m%031d", i))
		all = append(all, fmt.Sprintf(`"m%031d":%d`, i, maxQuantity))
	}
	r.admin().put("/meters/more", "{}").want(409, `"code":"table_full"`)
	r.declare(fmt.Sprintf("m%031d", 0))
	r.record("7", "a", quantities("%s", strings.Join(all[:17], ","))).invalid("quantities")
	r.record("7", "a", quantities("%s", strings.Join(all[:16], ","))).want(201)
	r.record("7", "a", `"quantities":null`).want(201)
	r.record("7", "a", `"quantities":{}`).want(201)
}
