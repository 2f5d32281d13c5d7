package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Each of these asks the API, and fails unless it answers as the model does.

// A shownLimit is the part of a limit's status that the model works out.
type shownLimit struct {
	User                       json.RawMessage `json:"user_id"`
	Name, Meter, Per, Endpoint string
	Enforce                    bool
	Limit, Remaining           *int64
	Used, Held                 int64
}

func (g modelGauge) shown() string {
	finite := g.size >= 0
	return toJSON(shownLimit{
		json.RawMessage(g.owner.shownID()), g.field, g.meter, g.per, g.endpoint, *g.enforce, nullUnless(finite, g.size), nullUnless(finite, g.room), g.used, g.held,
	})
}

func (u *modelUser) shownID() string {
	if _, err := strconv.Atoi(u.name); err == nil {
		return u.name
	}
	return toJSON(u.name)
}

// compareDecision returns whether the call is allowed.
func (m *model) compareDecision(u *modelUser, c modelCall, answer reply) bool {
	m.t.Helper()
	want, got := m.decide(u, c), decodeReply[struct {
		Allowed   bool
		Reason    string
		OverLimit bool       `json:"over_limit"`
		RefusedBy shownLimit `json:"refused_by"`
	}](answer)
	agrees := got.Allowed && got.OverLimit == want.overLimit
	if want.suspended {
		agrees = got.Reason == "suspended"
	} else if !want.allowed() {
		agrees = slices.ContainsFunc(want.refusing, func(g modelGauge) bool { return g.field == got.Reason && g.shown() == toJSON(got.RefusedBy) })
	}
	if !agrees || got.Allowed != want.allowed() {
		m.t.Fatalf("%s for %s, %+v: got %s, want %+v", answer.request, u.name, c, answer.text, want)
	}
	return got.Allowed
}

func (m *model) compareUser(u *modelUser) {
	m.compareStatus(u)
	m.compareGrants(u)
	days := span{m.today() - day(m.random.IntN(5)), m.today()}
	m.compareEvents(u, days)
	m.compareBreakdown(u, days)
}

func (m *model) compareStatus(u *modelUser) {
	var got, want []string
	var rooms []int64
	for _, g := range m.gauges(u) {
		if want = append(want, g.shown()); g.size >= 0 && g.meter == "units" && g.endpoint == "" {
			rooms = append(rooms, g.room)
		}
	}
	remaining, cycle := "null", m.cycle(u, m.today())
	if len(rooms) > 0 {
		remaining = fmt.Sprint(slices.Min(rooms))
	}
	used, _ := m.used(u, limitKey{meter: "units"}, span{m.today(), m.today()})
	status := m.status(u.name).want(200, fmt.Sprintf(`"day":"%s","used":%d,"remaining":%s,"plan":%s,"cycle":{"from":"%s","to":"%s"}`,
		m.today(), used, remaining, textOrNull(u.plan), cycle.from, cycle.to))
	shown := decodeReply[struct {
		Members int
		Limits  []shownLimit
	}](status)
	for _, l := range shown.Limits {
		got = append(got, toJSON(l))
	}
	slices.Sort(got)
	slices.Sort(want)
	sameLines(m.t, "the limits of "+u.name, got, want)
	equal(m.t, "members", shown.Members, m.membersOf(u))
	m.compareDecision(u, modelCall{units: 1}, status)
}

// compareGrants shows that each grant is what was drawn, withdrawn, expired and left.
func (m *model) compareGrants(u *modelUser) {
	var want []string
	for _, g := range slices.SortedFunc(slices.Values(u.grants), func(a, b *modelGrant) int { return cmp.Compare(a.id, b.id) }) {
		var withdrawn, expired int64
		drawn, left := m.drawn(g), m.left(g, m.now())
		if g.withdrawn {
			withdrawn = g.quantity - drawn
		} else {
			expired = g.quantity - drawn - left
		}
		want = append(want, fmt.Sprintf(`{"grant_id":%q,"quantity":%d,"drawn":%d,"withdrawn":%d,"expired":%d,"remaining":%d}`, g.id, g.quantity, drawn, withdrawn, expired, left))
	}
	m.admin().get("/grants?user_id="+u.name).want(200, listOf("grants", want))
}

func listOf(name string, items []string) string {
	return fmt.Sprintf(`%q:[%s]`, name, strings.Join(items, ","))
}

func (m *model) compareEvents(u *modelUser, days span) {
	var want []string
	for d := days.to; d >= days.from; d-- {
		for _, e := range slices.Backward(m.events) {
			if e.user == u && e.day == d {
				want = append(want, fmt.Sprintf(`{"date":"%s","endpoint":%q,"quantity":%d,"void":%t}`, d, e.endpoint, e.units, e.void))
			}
		}
	}
	m.admin().get(fmt.Sprintf("/usage/%s/events?limit=1000&from=%s&to=%s", u.name, days.from, days.to)).want(200, listOf("events", want))
}

// sums has the total of each meter, for each group of the events that count. An event in the group "" is left out.
func (m *model) sums(days span, group func(*modelEvent) string) map[string]map[string]int64 {
	sums := map[string]map[string]int64{}
	for _, e := range m.events {
		if e.void || !days.contains(e.day) || group(e) == "" {
			continue
		}
		for _, meter := range modelMeters {
			sums[group(e)] = with(sums[group(e)], meter, sums[group(e)][meter]+e.of(meter))
		}
	}
	return sums
}

func onlyIf(holds bool, text string) string {
	if holds {
		return text
	}
	return ""
}

func (m *model) compareBreakdown(u *modelUser, days span) {
	rows := func(field string, group func(*modelEvent) string) (rows []string) {
		sums := m.sums(days, group)
		byCount := func(a, b string) int {
			return cmp.Or(cmp.Compare(sums[b]["calls"], sums[a]["calls"]), cmp.Compare(strings.Trim(a, `"`), strings.Trim(b, `"`)))
		}
		for _, name := range slices.SortedFunc(maps.Keys(sums), byCount) {
			declared := maps.Clone(sums[name])
			maps.DeleteFunc(declared, func(meter string, sum int64) bool { return sum == 0 || meter == "calls" || meter == "units" })
			rows = append(rows, fmt.Sprintf(`{%q:%s,"count":%d,"quantity":%d,"quantities":%s}`, field, name, sums[name]["calls"], sums[name]["units"], toJSON(declared)))
		}
		return rows
	}
	answer := m.breakdown(u.name, fmt.Sprintf("from=%s&to=%s", days.from, days.to))
	answer.want(200, listOf("breakdown", rows("endpoint", func(e *modelEvent) string { return onlyIf(e.countsFor(u, days), toJSON(e.endpoint)) })))
	if members := rows("user_id", func(e *modelEvent) string { return onlyIf(e.pool == u, e.user.shownID()) }); len(members) > 0 {
		answer.want(200, listOf("members", members))
	}
}

func (m *model) compareAll() {
	m.compareRangeExport()
	m.compareInvoices()
	m.compareOverview()
}

func (m *model) exportOrder() []string {
	return slices.SortedFunc(maps.Keys(m.users), func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) })
}

func (m *model) compareRangeExport() {
	days := span{m.latest - 40, m.latest}
	var want []string
	for _, name := range m.exportOrder() {
		sums := m.sums(days, func(e *modelEvent) string { return onlyIf(e.user.name == name, e.day.String()+","+e.endpoint) })
		for _, group := range slices.Sorted(maps.Keys(sums)) {
			want = append(want, fmt.Sprintf("%s,%s,%d,%d", name, group, sums[group]["calls"], sums[group]["units"]))
		}
	}
	sameLines(m.t, "export by day", m.exportRows(fmt.Sprintf("from=%s&to=%s", days.from, days.to)), want)
}

// invoice returns a month's rows for each group.
func (m *model) invoice(period string) map[string][]string {
	rows := map[string][]string{}
	for _, name := range m.exportOrder() {
		u := m.users[name]
		for _, d := range slices.Sorted(maps.Keys(u.cycleStarts)) {
			if u.cycleStarts[d] && strings.HasPrefix(d.String(), period) {
				m.addInvoiceRows(rows, u, m.cycle(u, d))
			}
		}
	}
	return rows
}

func (m *model) addInvoiceRows(rows map[string][]string, u *modelUser, cycle span) {
	start, final, terms := fmt.Sprintf("%s,%s,%s", u.name, cycle.from, cycle.to), cycle.to <= m.closed, m.termsOfCycle(u, cycle)
	pays := func(e *modelEvent) bool { return cmp.Or(e.pool, e.user) == u && e.countsFor(u, cycle) }
	sum := m.sums(cycle, func(e *modelEvent) string { return onlyIf(pays(e), start) })[start]
	if sum == nil {
		return
	}
	rows["user"] = append(rows["user"], fmt.Sprintf("%s,%d,%d", start, sum["calls"], sum["units"]))
	for _, meter := range modelMeters {
		var credited int64
		for _, e := range m.events {
			if pays(e) {
				credited += e.drawnFrom(u, meter)
			}
		}
		included := sum[meter] - credited
		if size, finite := terms.allowance(meter); finite {
			included = min(included, size)
		}
		if sum[meter] > 0 {
			rows["meter"] = append(rows["meter"], fmt.Sprintf("%s,%s,%s,%d,%d,%d,%d,%t", start, terms.plan, meter, sum[meter], included, credited, sum[meter]-credited-included, final))
		}
	}
	byEndpoint := m.sums(cycle, func(e *modelEvent) string { return onlyIf(pays(e), e.endpoint) })
	for _, name := range slices.Sorted(maps.Keys(byEndpoint)) {
		for _, meter := range modelMeters {
			if used := byEndpoint[name][meter]; used > 0 {
				rows["endpoint"] = append(rows["endpoint"], fmt.Sprintf("%s,%s,%s,%d,%t", start, name, meter, used, final))
			}
		}
	}
}

// compareInvoices also shows, from the exports alone, that each row adds up, each event is billed once, and no final row has changed.
func (m *model) compareInvoices() {
	billed, finalRows := map[string]int64{}, map[string]bool{}
	for month := mustTime(m.t, "2027-01-01T00:00:00Z"); utcDay(month) <= m.latest; month = month.AddDate(0, 1, 0) {
		period := month.Format("2006-01")
		want := m.invoice(period)
		for _, group := range []string{"user", "endpoint", "meter"} {
			rows := m.exportRows("period=" + period + "&group=" + group)
			sameLines(m.t, period+" by "+group, rows, want[group])
			for _, row := range rows {
				if strings.HasSuffix(row, ",true") {
					finalRows[row] = true
				}
				if group == "meter" {
					meter, quantity := m.addUp(row)
					billed[meter] += quantity
				}
			}
		}
	}
	for row := range m.finalRows {
		equal(m.t, "the final row "+row+" is still there", finalRows[row], true)
	}
	m.finalRows = finalRows
	all := m.sums(allDays, func(*modelEvent) string { return "all" })["all"]
	for _, meter := range modelMeters {
		equal(m.t, "all billed "+meter, billed[meter], all[meter])
	}
}

func (m *model) addUp(row string) (meter string, quantity int64) {
	var included, credited, overage int64
	_, err := fmt.Sscan(strings.Join(strings.Split(row, ",")[4:], " "), &meter, &quantity, &included, &credited, &overage)
	must(m.t, err)
	equal(m.t, row+" adds up", included+credited+overage == quantity && min(included, credited, overage) >= 0, true)
	return meter, quantity
}

func (m *model) compareOverview() {
	want := map[string][]string{}
	for _, name := range modelNames {
		if v := m.decide(m.users[name], modelCall{units: 1}); !v.allowed() {
			state := cmp.Or(onlyIf(v.suspended, "suspended"), "refused")
			want[state] = append(want[state], m.users[name].shownID())
		}
	}
	for _, state := range []string{"suspended", "refused"} {
		sameLines(m.t, state+" users", m.usersIn(state), slices.Sorted(slices.Values(want[state])))
	}
}
