package main

import (
	"strings"
	"testing"
	"time"
)

// inputRow returns the user 7's invoice row for input, or "".
func (r *rig) inputRow(period string) string {
	r.t.Helper()
	for _, row := range r.exportRows("group=meter&user_id=7&period=" + period) {
		if strings.Contains(row, ",input,") {
			return row
		}
	}
	return ""
}

func TestNextPlanBeginsWithItsDay(t *testing.T) {
	r := newRig(t, "TIMEZONE=Pacific/Auckland")
	r.setPlan("trial", `"daily_limit":100`)
	r.setPlan("free", `"daily_limit":1`)
	r.setQuota("7", `"plan":"trial","next_plan":"free","next_plan_on":"2027-03-13"`).want(200, `"next_plan":"free","next_plan_on":"2027-03-13"`)
	r.admin().delete("/plans/free").want(409)
	r.setTime("2027-03-12T10:59:59Z")
	r.consume("7", "a", quantity(2)).want(200)
	r.advance(time.Second)
	r.unchanged(func() { r.consume("7", "a", quantity(2)).want(429, `"limit":1`) })
	r.admin().get("/quotas").want(200, `"quotas":[{"plan":"free"}]`)
	r.admin().delete("/plans/trial").want(204)
	r.admin().delete("/plans/free").want(409)
}

func TestChangeOfPlanClearsTheNextOne(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{"trial", "free", "pro"} {
		r.setPlan(name)
	}
	for change, want := range map[string]string{
		`"plan":"pro"`: "pro", `"next_plan":null`: "trial", `"next_plan_on":null`: "trial", `"next_plan_on":"2027-03-13"`: "trial",
		`"plan":"trial"`: "free", `"daily_limit":5`: "free", `"plan":"pro","next_plan":"free"`: "free", `"next_plan":"pro"`: "pro",
	} {
		r.setTime(testStart)
		r.setQuota("7", `"plan":"trial","next_plan":"free","next_plan_on":"2027-03-11"`)
		r.setQuota("7", change)
		r.advance(oneDay)
		equal(t, "the plan after "+change, r.status("7").field("plan"), want)
	}
}

func TestBadTermsChangeNothing(t *testing.T) {
	r := newRig(t)
	r.setPlan("free")
	r.closeThrough("2027-02-20").want(200)
	r.unchanged(func() {
		for fields, field := range map[string]string{
			`"next_plan":"free"`: "next_plan_on", `"next_plan_on":"2027-04-01"`: "next_plan", `"next_plan":"typo","next_plan_on":"2027-04-01"`: "next_plan",
			`"next_plan":"free","next_plan_on":"2027-03-10"`: "next_plan_on", `"next_plan":"free","next_plan_on":"2027-04-31"`: "next_plan_on",
			`"next_plan":"free","next_plan_on":"1970-01-01"`: "next_plan_on", `"cycle_start":"1970-01-01","suspended":true`: "cycle_start",
			`"cycle_start":"2027-03-11"`: "cycle_start", `"cycle_start":"2027-02-10"`: "cycle_start", `"cycle_start":"2027-02-20"`: "cycle_start",
			`"cycle_start":"2027-02-25","billing_day":26`: "cycle_start", `"cycle_start":20270225`: "cycle_start",
		} {
			r.tryQuota("7", fields).invalid(field)
		}
		for query, field := range map[string]string{
			"from=2027-03-01&to=2027-03-31&group=meter": "group", "period=2027-03&group=plan": "group", "period=2027-03&user_id=": "user_id", "group=meter": "period",
		} {
			r.admin().get("/usage/export?" + query).invalid(field)
		}
	})
}

func TestCycleStartMovesACustomerIn(t *testing.T) {
	r := newGrantRig(t, 100)
	r.record("7", "chat", input(7), occurred("2027-02-24T12:00:00Z")).want(201)
	r.record("7", "chat", input(60), occurred("2027-02-25T12:00:00Z")).want(201)
	r.setQuota("7", `"cycle_start":"2027-02-25"`).want(200, `"billing_day":25,"cycle":{"from":"2027-02-25","to":"2027-03-24"},"previous_cycle":{"from":"2027-02-01","to":"2027-02-24"}`)
	r.consume("7", "chat", input(41)).want(429, `"refused_by":{"used":60,"resets_at":"2027-03-25T00:00:00Z"}`)
	contains(t, r.export("period=2027-02&group=meter"), "7,2027-02-01,2027-02-24,,input,7,", "7,2027-02-25,2027-03-24,,input,60,60,0,0,false\n")
}

func TestInvoiceRestsOnTheTermsAsItsCycleEnded(t *testing.T) {
	r := newMeterRig(t)
	r.setPlan("small", limits(entry("input", "month", 10)))
	r.setPlan("large", limits(entry("input", "month", 50)))
	r.setQuota("7", `"plan":"small"`)
	r.record("7", "chat", input(80)).want(201)
	const march = "7,2027-03-01,2027-03-31,"
	equal(t, "on the first plan", r.inputRow("2027-03"), march+"small,input,80,10,0,70,false")
	r.setQuota("7", `"plan":"large","next_plan":"small","next_plan_on":"2027-04-01"`)
	equal(t, "after an upgrade", r.inputRow("2027-03"), march+"large,input,80,50,0,30,false")

	r.setTime("2027-04-01T00:00:00Z")
	r.setPlan("large", limits(entry("input", "month", 1)))
	grant := r.addGrant("7", 100)
	r.record("7", "chat", input(5), occurred("2027-03-31T23:00:00Z")).want(201)
	r.closeThrough("2027-03-31").want(200)
	final := func() string {
		return r.export("period=2027-03&group=meter") + r.export("period=2027-03&group=endpoint")
	}
	want := final()
	equal(t, "once closed", r.inputRow("2027-03"), march+"large,input,85,50,5,30,true")
	for _, change := range []func(){
		func() { r.admin().delete("/plans/large").want(204) },
		func() { r.setPlan("large") },
		func() { r.admin().delete("/grants/" + grant).want(204) },
		func() {
			r.setQuota("7", `"cycle_start":"2027-04-02","parent":"org",`+limits(entry("input", "month", 999)))
		},
		func() {
			r.batch(usageBody("7", "chat", input(1), occurred("2027-03-31T23:00:00Z"))).want(200, `"moved_to_today":1`)
		},
		func() { r.advance(90 * oneDay); r.admin().delete("/quotas/7").want(204) },
		r.losePower,
	} {
		change()
		r.advance(oneDay)
		equal(t, "the final rows", final(), want)
	}
}

func TestInvoiceShapes(t *testing.T) {
	r := newGrantRig(t, 10)
	r.record("7", "gpt", quantities(`"input":8,"output":3`), quantity(0)).want(201)
	r.record("7", "a,b", input(4)).want(201)
	const cycle, line = "7,2027-03-01,2027-03-31,", `{"user_id":7,"from":"2027-03-01","to":"2027-03-31",`
	equal(t, "by meter", r.export("period=2027-03&group=meter"), "user_id,from,to,plan,meter,quantity,included,credited,overage,final\n"+
		cycle+",calls,2,2,0,0,false\n"+cycle+",input,12,10,0,2,false\n"+cycle+",output,3,3,0,0,false\n"+cycle+",units,1,1,0,0,false\n")
	contains(t, r.export("period=2027-03&group=endpoint"), "user_id,from,to,endpoint,meter,quantity,final\n"+cycle+`"a,b",calls,1,false`+"\n", cycle+"gpt,output,3,false\n")
	contains(t, r.export("period=2027-03&group=meter&format=jsonl"), line+`"meter":"input","quantity":12,"plan":null,"included":10,"credited":0,"overage":2,"final":false}`+"\n")
	contains(t, r.export("period=2027-03&group=endpoint&format=jsonl"), line+`"endpoint":"gpt","meter":"input","quantity":8,"final":false}`+"\n")
}

func TestEventsOfARangeShowTheirKeys(t *testing.T) {
	r := newRig(t)
	r.record("7", "old", occurred("2027-03-01T00:00:00Z")).want(201)
	r.record("7", "new", keyed("job-2")).want(201)
	r.record("7", "late", keyed("job-1"), occurred("2027-03-02T00:00:00Z")).want(201)
	const days = "/usage/7/events?from=2027-03-02&to=2027-03-10"
	r.losePower()
	r.admin().get(days).want(200, `"events":[{"endpoint":"new","idempotency_key":"job-2"},{"endpoint":"late","idempotency_key":"job-1"}]`)
	equal(t, "events by pages", len(pages(r.admin(), days+"&limit=1", "events", "event_id")), 2)
	r.admin().get(days + "&date=2027-03-02").invalid("date")
}

func TestExportByEndpointIsBounded(t *testing.T) {
	r := newRig(t)
	r.admin().get("/usage/export?group=endpoint&from=2027-01-01&to=2027-03-03").want(200)
	r.admin().get("/usage/export?group=endpoint&from=2027-01-01&to=2027-03-04").want(422, `"field":"to"`)
}
