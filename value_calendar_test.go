package main

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

func TestDayResetsAtTheInstantItSaid(t *testing.T) {
	for _, c := range []struct {
		name, zone, now, date, resets string
		hours                         int
	}{
		{"east", "Pacific/Kiritimati", "2027-03-10T12:00:00Z", "2027-03-11", "2027-03-11T10:00:00Z", 24},
		{"west", "America/Los_Angeles", "2027-03-10T05:00:00Z", "2027-03-09", "2027-03-10T08:00:00Z", 24},
		{"45 minutes", "Asia/Kathmandu", "2027-03-10T12:00:00Z", "2027-03-10", "2027-03-10T18:15:00Z", 24},
		{"short day", "Europe/Berlin", "2027-03-28T00:00:00Z", "2027-03-28", "2027-03-28T22:00:00Z", 23},
		{"long day", "Europe/Berlin", "2027-10-30T22:30:00Z", "2027-10-31", "2027-10-31T23:00:00Z", 25},
		{"before a skipped midnight", "America/Sao_Paulo", "2018-11-03T12:00:00Z", "2018-11-03", "2018-11-04T03:00:00Z", 24},
		{"after a skipped midnight", "America/Sao_Paulo", "2018-11-04T12:00:00Z", "2018-11-04", "2018-11-05T02:00:00Z", 23},
		{"before a doubled midnight", "America/Havana", "2023-11-04T12:00:00Z", "2023-11-04", "2023-11-05T04:00:00Z", 24},
		{"before a skipped day", "Pacific/Apia", "2011-12-29T12:00:00Z", "2011-12-29", "2011-12-30T10:00:00Z", 24},
		{"leap day", "UTC", "2028-02-29T12:00:00Z", "2028-02-29", "2028-03-01T00:00:00Z", 24},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t, "TIMEZONE="+c.zone, "DEFAULT_DAILY_LIMIT=1")
			r.setTime(c.now)
			r.consume("7", "a").want(200).wantHeader("RateLimit-Policy", fmt.Sprintf(`"day";q=1;w=%d`, c.hours*3600))
			r.status("7").want(200, fmt.Sprintf(`"day":%q,"resets_at":%q`, c.date, c.resets))
			r.setTime(c.resets)
			r.advance(-time.Nanosecond)
			r.consume("7", "a").want(429)
			r.advance(time.Nanosecond)
			r.consume("7", "a").want(200)
		})
	}
}

func TestDay31BringsNoFreshMonth(t *testing.T) {
	r := newRig(t)
	r.setQuota("7", `"monthly_limit":1`)
	r.setTime("2027-05-01T00:00:00Z")
	r.consume("7", "a").want(200)
	r.setTime("2027-05-31T23:59:59Z")
	r.consume("7", "a").want(429, `"reason":"monthly_limit"`)
	r.advance(time.Second)
	r.consume("7", "a").want(200)
}

func TestBillingDay31ClampsAndReturns(t *testing.T) {
	r := newRig(t)
	r.setQuota("7", `"monthly_limit":9,"billing_day":31`)
	for _, cycle := range [][2]string{
		{"2027-03-31", "2027-04-29"}, {"2027-04-30", "2027-05-30"}, {"2028-01-31", "2028-02-28"}, {"2028-02-29", "2028-03-30"},
		{"2029-01-31", "2029-02-27"}, {"2029-02-28", "2029-03-30"}, {"2029-03-31", "2029-04-29"},
	} {
		for used, date := range cycle {
			r.setTime(date + "T12:00:00Z")
			r.status("7").want(200, fmt.Sprintf(`"limits":[{},{"from":%q,"to":%q,"used":%d}]`, cycle[0], cycle[1], used))
			r.consume("7", "a").want(200)
		}
	}
}

func TestClockSteppingBackGrantsNothingTwice(t *testing.T) {
	r := newRig(t, "DEFAULT_DAILY_LIMIT=1")
	for _, want := range []int{200, 429} {
		for _, now := range []string{"2027-03-10T23:59:50Z", "2027-03-11T00:00:10Z"} {
			r.setTime(now)
			r.consume("7", "a").want(want)
		}
	}
	r.setTime("2027-03-10T23:59:50Z")
	r.losePower()
	r.record("7", "a").want(201)
	equal(t, "events", r.verified(), 3)

	r.setTime("2027-03-11T00:00:10Z")
	r.closeThrough("2027-03-10").want(200)
	r.setTime("2027-03-10T23:59:50Z")
	r.record("7", "a").want(201, `"day_key":"2027-03-11"`)
}

func TestZoneIsKeptAndItsChangeLogged(t *testing.T) {
	r := newRig(t, "TIMEZONE=Pacific/Auckland")
	r.record("7", "a").want(201, `"day_key":"2027-03-11"`)
	r.restart("TIMEZONE=")
	r.status("7").want(200, `"day":"2027-03-11","used":1`)
	r.restart("TIMEZONE=UTC")
	r.status("7").want(200, `"day":"2027-03-10","used":0`)
	r.breakdown("7", "date=2027-03-11").want(200, `"total":1`)
	contains(t, r.finalLog(), `"from":"Pacific/Auckland","to":"UTC"`)
}

// isBillingDay is the rule in its plainest form.
func isBillingDay(d day, dayOfMonth int) bool {
	date := d.midnightUTC()
	return date.Day() == dayOfMonth || date.Day() < dayOfMonth && date.AddDate(0, 0, 1).Day() == 1
}

func TestCyclesStartExactlyWhereADailyWalkPutsThem(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		first := dayFromDate(2027, 11, 1)
		var schedule billingSchedule
		starts, dayOfMonth := map[day]bool{}, 1
		for d := first; d < first+200; d++ {
			starts[d] = isBillingDay(d, dayOfMonth)
			for random.IntN(int(seed%20)+2) == 0 {
				dayOfMonth = random.IntN(31) + 1
				schedule = schedule.changed(dayOfMonth, d)
				starts[d] = starts[d] || isBillingDay(d, dayOfMonth)
			}
		}
		for d := first; d < first+200; d++ {
			cycle := schedule.cycle(d)
			if !cycle.contains(d) || (cycle.from == d) != starts[d] || (schedule.cycle(d-1).to == d-1) != starts[d] {
				t.Fatalf("seed %d: %s is in %v; it starts a cycle: %t", seed, d, cycle, starts[d])
			}
		}
	}
}
