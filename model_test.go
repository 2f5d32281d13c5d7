package main

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

// A model is the ledger as plain lists, from which every answer is worked out anew.
// It knows the real one only through the ledger interface.
type model struct {
	*rig
	tested testedLedger
	random *rand.Rand
	zone   *time.Location
	users  map[string]*modelUser
	closed day
	latest day // the furthest that the clock has been
}

type modelUser struct {
	daily, monthly, onA int64 // limits; onA is that of endpoint a
	billingDay          int
	cycleStarts         map[day]bool // up to model.latest
	events              []*modelEvent
	holds               []*modelHold
	receipts            map[string]string // payload by key
}

type modelEvent struct {
	id, endpoint string
	day          day
	quantity     int64
	void         bool
}

type modelHold struct {
	modelEvent
	expires time.Time
	state   holdState
	settled int64
}

func TestLedgerAgreesWithAPlainModel(t *testing.T) {
	onEveryLedger(t, func(t *testing.T, start ledgerStarter) {
		for seed := range uint64(6) {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { runModel(t, start, seed) })
		}
	})
}

func runModel(t *testing.T, start ledgerStarter, seed uint64) {
	zone, err := time.LoadLocation([]string{"UTC", "America/Santiago", "Pacific/Auckland"}[seed%3])
	must(t, err)
	m := &model{rig: &rig{t: t}, random: rand.New(rand.NewPCG(seed, uint64(len(t.Name())))), zone: zone, users: map[string]*modelUser{}}
	m.setTime(testStart)
	m.tested = start(t, m.now)
	m.reopen()
	m.latest = m.today() - 70
	for _, name := range []string{"1", "10", "a"} {
		m.users[name] = &modelUser{daily: 30, billingDay: 1, cycleStarts: map[day]bool{}, receipts: map[string]string{}}
	}
	m.noteCycleStarts()
	for step := range 400 {
		name := []string{"1", "10", "a"}[m.random.IntN(3)]
		m.step(name, m.users[name])
		m.compareUser(name, m.users[name])
		if step%40 == 0 {
			m.compareExports()
		}
	}
	m.tested.verify()
}

// reopen builds the rules and the API anew, on what a crash leaves of the ledger.
func (m *model) reopen() {
	rules, _, err := openMeter(m.t.Context(), m.tested.crashAndOpen(), meterOptions{calendar: calendar{m.zone}, defaultDaily: 30, uptime: m.running})
	must(m.t, err)
	keys := serverOptions{adminSecrets: []string{testAdminKey}, machineSecrets: []string{testMachineKey}}
	m.app = &app{server: newServer(keys, rules, m.now, slog.New(slog.DiscardHandler))}
}

func (m *model) dayAt(instant time.Time) day { return dayFromDate(instant.In(m.zone).Date()) }
func (m *model) today() day                  { return max(m.dayAt(m.now()), m.closed+1) }

func (m *model) noteCycleStarts() {
	for ; m.latest < m.today(); m.latest++ {
		for _, u := range m.users {
			u.cycleStarts[m.latest+1] = isBillingDay(m.latest+1, u.billingDay)
		}
	}
}

func (m *model) cycle(u *modelUser, d day) span {
	starts := func(d day) bool { return u.cycleStarts[d] || d > m.latest && isBillingDay(d, u.billingDay) }
	cycle := span{d, d}
	for !starts(cycle.from) {
		cycle.from--
	}
	for !starts(cycle.to + 1) {
		cycle.to++
	}
	return cycle
}

func (u *modelUser) sum(days span, name string) (sum total) {
	for _, e := range u.events {
		if !e.void && days.contains(e.day) && (name == "" || strings.EqualFold(e.endpoint, name)) {
			sum.add(total{1, e.quantity})
		}
	}
	return sum
}

func (m *model) room(u *modelUser, limit int64, days span, name string) int64 {
	if limit == 0 {
		return 1 << 40
	}
	room := limit - u.sum(days, name).Quantity
	for _, h := range u.holds {
		if h.state == holdOpen && h.expires.After(m.now()) && days.contains(h.day) && (name == "" || strings.EqualFold(h.endpoint, name)) {
			room -= h.quantity
		}
	}
	return max(room, 0)
}

func (m *model) remaining(u *modelUser) int64 {
	return min(m.room(u, u.daily, span{m.today(), m.today()}, ""), m.room(u, u.monthly, m.cycle(u, m.today()), ""))
}

func (m *model) admits(u *modelUser, e *modelEvent) bool {
	return e.quantity <= m.remaining(u) && (e.endpoint == "b" || e.quantity <= m.room(u, u.onA, span{e.day, e.day}, "a"))
}

func (m *model) charge(u *modelUser, e modelEvent, id string) {
	if e.id = id; e.day <= m.closed {
		e.day = m.today()
	}
	u.events = append(u.events, &e)
}

func (m *model) step(name string, u *modelUser) {
	e := modelEvent{endpoint: []string{"a", "A", "b"}[m.random.IntN(3)], day: m.today(), quantity: 1 + m.random.Int64N(9)}
	body := usageBody(name, e.endpoint, quantity(e.quantity))
	switch n := m.random.IntN(100); {
	case n < 25:
		m.consumeWithKey(name, u, e)
	case n < 37:
		at := m.now().Add(-time.Duration(m.random.Int64N(int64(6 * oneDay))))
		e.day = m.dayAt(at)
		m.charge(u, e, m.record(name, e.endpoint, quantity(e.quantity), occurred(at.Format(time.RFC3339Nano))).want(201).field("event_id"))
	case n < 41:
		m.batch(body, usageBody("10", "b"), "{}").want(422)
	case n < 45:
		m.batch(body, body).want(200, `"recorded":2`)
		m.charge(u, e, "")
		m.charge(u, e, "")
	case n < 55:
		ttl := 1 + m.random.IntN(maxHoldSeconds)
		answer := m.machine().send("POST", "/holds", usageBody(name, e.endpoint, quantity(e.quantity), fmt.Sprintf(`"ttl_seconds":%d`, ttl)))
		if !m.admits(u, &e) {
			answer.want(429)
			return
		}
		e.id = answer.want(201).field("hold_id")
		u.holds = append(u.holds, &modelHold{modelEvent: e, expires: m.now().Add(time.Duration(ttl) * time.Second)})
	case n < 67 && len(u.holds) > 0:
		m.endHold(u, u.holds[max(0, len(u.holds)-1-m.random.IntN(4))], n < 63)
	case n < 72 && len(u.events) > 0:
		m.voidOne(name, u.events[max(0, len(u.events)-1-m.random.IntN(12))])
	case n < 79:
		m.changeQuota(name, u)
	case n < 81:
		m.closed = max(m.closed, m.today()-1-day(m.random.IntN(4)))
		m.closeThrough(m.closed.String()).want(200)
	case n < 84:
		m.reopen()
	case n < 87:
		m.stepBack()
	default:
		m.advance(time.Duration(m.random.IntN(80*3600)) * time.Second)
		m.noteCycleStarts()
	}
}

func (m *model) consumeWithKey(name string, u *modelUser, e modelEvent) {
	key, payload := fmt.Sprint(m.random.IntN(60)), fmt.Sprint(e.endpoint, e.quantity)
	if first := u.receipts[key]; first != "" && m.random.IntN(2) == 0 {
		payload, e.endpoint, e.quantity = first, first[:1], int64(first[1]-'0')
	}
	answer := m.consume(name, e.endpoint, quantity(e.quantity), keyed(key))
	switch {
	case u.receipts[key] == payload:
		answer.want(200, `"duplicate":true`)
	case u.receipts[key] != "":
		answer.want(422)
	case m.admits(u, &e):
		u.receipts[key] = payload
		m.charge(u, e, answer.want(200).field("event_id"))
	default:
		answer.want(429)
	}
}

func (m *model) endHold(u *modelUser, h *modelHold, settle bool) {
	amount := m.random.Int64N(3) * 6
	var answer reply
	if settle {
		answer = m.settle(h.id, amount)
	} else {
		answer = m.machine().delete("/holds/" + h.id)
	}
	switch {
	case m.now().Sub(h.expires) > lateWindow:
		answer.want(404)
	case settle && h.state == holdOpen:
		h.state, h.settled = holdSettled, amount
		if h.day > m.today()+1 {
			h.day = m.today()
		}
		m.charge(u, modelEvent{endpoint: h.endpoint, day: h.day, quantity: amount}, answer.want(200).field("event_id"))
	case settle && h.state == holdSettled && h.settled == amount:
		answer.want(200, `"duplicate":true`)
	case !settle && h.state != holdSettled:
		h.state = holdReleased
		answer.want(204)
	default:
		answer.want(409)
	}
}

func (m *model) voidOne(name string, e *modelEvent) {
	switch {
	case e.id == "": // a batch does not return ids
	case e.day <= m.closed && !e.void:
		m.void(name, e.id).want(409)
	default:
		m.void(name, e.id).want(200)
		e.void = true
	}
}

func (m *model) changeQuota(name string, u *modelUser) {
	if m.today() < m.latest {
		return // the model's walk over days has already passed today
	}
	if m.random.IntN(5) == 0 {
		m.admin().delete("/quotas/" + name).want(204)
		u.daily, u.monthly, u.onA, u.billingDay = 30, 0, 0, 1
	} else {
		u.daily, u.monthly, u.onA = 5+m.random.Int64N(40), 20+m.random.Int64N(150), 1+m.random.Int64N(20)
		if m.random.IntN(2) == 0 {
			u.billingDay = 1 + m.random.IntN(31)
		}
		m.setQuota(name, fmt.Sprintf(`"daily_limit":%d,"monthly_limit":%d,"endpoint_limits":{"a":%d},"billing_day":%d`, u.daily, u.monthly, u.onA, u.billingDay))
	}
	u.cycleStarts[m.today()] = u.cycleStarts[m.today()] || isBillingDay(m.today(), u.billingDay)
}

// stepBack stops short of any hold's expiry: whether that hold returns is left open.
func (m *model) stepBack() {
	target := m.now().Add(-time.Duration(m.random.IntN(20*3600)) * time.Second)
	for _, u := range m.users {
		for _, h := range u.holds {
			if h.expires.After(target) && !h.expires.After(m.now()) {
				target = h.expires
			}
		}
	}
	m.advance(target.Sub(m.now()))
}

func (m *model) compareUser(name string, u *modelUser) {
	today := span{m.today(), m.today()}
	m.status(name).want(200, fmt.Sprintf(`"day":"%s","used":%d,"remaining":%d`, m.today(), u.sum(today, "").Quantity, m.remaining(u)))

	d := m.today() - day(m.random.IntN(5))
	var listed []string
	for _, e := range slices.Backward(u.events) {
		if e.day == d {
			listed = append(listed, fmt.Sprintf(`{"endpoint":%q,"quantity":%d,"void":%t}`, e.endpoint, e.quantity, e.void))
		}
	}
	m.admin().get(fmt.Sprintf("/usage/%s/events?date=%s", name, d)).want(200, `"events":[`+strings.Join(listed, ",")+`]`)

	rows := u.rows(span{d, m.today()})
	names := slices.SortedFunc(maps.Keys(rows), func(a, b string) int { return cmp.Or(int(rows[b].Count-rows[a].Count), cmp.Compare(a, b)) })
	for i, name := range names {
		names[i] = fmt.Sprintf(`{"endpoint":%q,"count":%d,"quantity":%d}`, name, rows[name].Count, rows[name].Quantity)
	}
	m.breakdown(name, fmt.Sprintf("from=%s&to=%s", d, m.today())).want(200, `"breakdown":[`+strings.Join(names, ",")+`]`)
}

func (u *modelUser) rows(days span) map[string]total {
	rows := map[string]total{}
	for _, e := range u.events {
		if !e.void && days.contains(e.day) {
			rows[e.endpoint] = total{rows[e.endpoint].Count + 1, rows[e.endpoint].Quantity + e.quantity}
		}
	}
	return rows
}

func (m *model) compareExports() {
	days := span{m.latest - 40, m.latest}
	period := (m.latest - day(m.random.IntN(30))).String()[:7]
	byDay, byCycle := "user_id,date,endpoint,count,quantity\n", "user_id,from,to,count,quantity\n"
	for _, name := range []string{"1", "a", "10"} {
		u := m.users[name]
		for d := days.from; d <= days.to; d++ {
			rows := u.rows(span{d, d})
			for _, endpoint := range slices.Sorted(maps.Keys(rows)) {
				byDay += fmt.Sprintf("%s,%s,%s,%d,%d\n", name, d, endpoint, rows[endpoint].Count, rows[endpoint].Quantity)
			}
		}
		for d := m.latest - 62; d <= m.latest; d++ {
			if u.cycleStarts[d] && strings.HasPrefix(d.String(), period) {
				if cycle := m.cycle(u, d); u.sum(cycle, "").Count > 0 {
					byCycle += fmt.Sprintf("%s,%s,%s,%d,%d\n", name, d, cycle.to, u.sum(cycle, "").Count, u.sum(cycle, "").Quantity)
				}
			}
		}
	}
	equal(m.t, "export by day", m.export(fmt.Sprintf("from=%s&to=%s", days.from, days.to)), byDay)
	equal(m.t, "invoice run", m.export("period="+period), byCycle)
}
