package main

import (
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"testing"
	"time"
)

var modelSeeds = flag.Uint64("model-seeds", 6, "how many seeded runs TestLedgerAgreesWithAPlainModel makes on each ledger")

const modelDefaultDaily = 30

var (
	modelNames  = []string{"1", "a", "10", "org"}
	modelPlans  = []string{"p", "q", "r"}
	modelMeters = []string{"calls", "in", "out", "units"}
)

// A model is the ledger as plain lists, from which every answer is worked out anew by the documented rules.
// It knows the real one only through the API.
type model struct {
	*rig
	tested    testedLedger
	instances []*server
	random    *rand.Rand
	zone      *time.Location
	stepsBack bool // Such a run has no windows, since what they hold after a step back is left open.

	plans  map[string]*modelTerms
	users  map[string]*modelUser // with the ids that erased users have left
	events []*modelEvent
	holds  []*modelHold
	closed day
	latest day // the furthest that the clock has been

	planSwitched day             // the last next_plan_on that has come
	finalRows    map[string]bool // all that an export has shown
}

type modelUser struct {
	name string
	modelQuota
	cycleStarts map[day]bool // up to model.latest
	termsAtEnd  map[day]invoiceTerms
	grants      []*modelGrant
	windows     map[limitKey]*modelWindow
	receipts    map[string]modelCall
}

type modelQuota struct {
	modelTerms
	plan, nextPlan string
	nextPlanOn     day
	parent         *modelUser
	suspended      bool
	billingDay     int
}

// A modelCall is what a caller asks for.
type modelCall struct {
	endpoint       string
	units, in, out int64
}

type modelEvent struct {
	modelCall
	id         string // "" if it came in a batch of records, or its user was erased
	user, pool *modelUser
	day        day
	occurred   time.Time
	void       bool
	draws      map[*modelGrant]int64
}

type modelHold struct {
	modelEvent
	key     string
	expires time.Time
	state   holdState
	settled modelCall
}

type modelGrant struct {
	id, meter string
	owner     *modelUser
	quantity  int64
	expires   time.Time
	withdrawn bool
}

func TestLedgerAgreesWithAPlainModel(t *testing.T) {
	onEveryLedger(t, func(t *testing.T, start ledgerStarter) {
		for seed := range *modelSeeds {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { runModel(t, start, seed) })
		}
	})
}

func runModel(t *testing.T, start ledgerStarter, seed uint64) {
	zone, err := time.LoadLocation([]string{"UTC", "America/Santiago", "Pacific/Auckland"}[seed%3])
	must(t, err)
	m := &model{
		rig: &rig{t: t}, random: rand.New(rand.NewPCG(seed, uint64(len(t.Name())))), zone: zone, stepsBack: seed%4 == 3,
		plans: map[string]*modelTerms{}, users: map[string]*modelUser{}, finalRows: map[string]bool{},
	}
	m.setTime(testStart)
	m.tested = start(t, m.now)
	m.reopen()
	m.latest = m.today()
	for _, name := range modelNames {
		m.addUser(name)
	}
	m.declare("in", "out")
	for step := range 500 {
		m.pass(time.Second)
		name := pick(m, modelNames...)
		m.anyInstance()
		m.step(m.users[name])
		m.anyInstance()
		m.compareUser(m.users[name])
		if step%40 == 0 {
			m.compareAll()
		}
	}
	m.compareAll()
	m.tested.verify()
}

// addUser makes one of whom the ledger knows nothing.
func (m *model) addUser(name string) {
	u := &modelUser{
		name: name, modelQuota: modelQuota{billingDay: 1}, cycleStarts: map[day]bool{}, termsAtEnd: map[day]invoiceTerms{},
		windows: map[limitKey]*modelWindow{}, receipts: map[string]modelCall{},
	}
	for d := m.latest - 70; d <= m.latest; d++ {
		u.cycleStarts[d] = isBillingDay(d, 1)
	}
	m.users[name] = u
}

// reopen builds the rules and the API anew, on what a crash leaves of the ledger.
func (m *model) reopen() {
	ledgers := []ledger{m.tested.crashAndOpen()}
	if m.tested.others != nil {
		ledgers = append(ledgers, m.tested.others()...)
	}
	m.instances = nil
	for _, l := range ledgers {
		options := meterOptions{calendar: calendar{m.zone}, defaultDaily: modelDefaultDaily, uptime: m.running, isShared: len(ledgers) > 1}
		rules, _, err := openMeter(m.t.Context(), l, options)
		must(m.t, err)
		keys := serverOptions{adminSecrets: []string{testAdminKey}, machineSecrets: []string{testMachineKey}}
		m.instances = append(m.instances, newServer(keys, rules, m.now, slog.New(slog.DiscardHandler)))
	}
	m.app = &app{server: m.instances[0]}
}

// anyInstance has the next calls go to any of the instances.
func (m *model) anyInstance() { m.server = pick(m, m.instances...) }

func pick[T any](m *model, choices ...T) T { return choices[m.random.IntN(len(choices))] }

// pickRecent takes one of the last few.
func pickRecent[T any](m *model, few int, all []T) T { return pick(m, all[max(0, len(all)-few):]...) }

func (m *model) oneIn(n int) bool    { return m.random.IntN(n) == 0 }
func (m *model) anyUser() *modelUser { return m.users[pick(m, modelNames...)] }

func (m *model) step(u *modelUser) {
	switch n := m.random.IntN(100); {
	case n < 16:
		m.consumeOne(u)
	case n < 20:
		m.consumeMany()
	case n < 29:
		m.recordLate(u)
	case n < 33:
		m.recordMany(u)
	case n < 43:
		m.placeHold(u)
	case n < 53 && len(m.holds) > 0:
		m.endHold(pickRecent(m, 6, m.holds))
	case n < 57 && len(m.events) > 0:
		m.voidOne(pickRecent(m, 20, m.events))
	case n < 64:
		m.addGrant(u)
	case n < 65 && len(u.grants) > 0:
		m.withdraw(pickRecent(m, 3, u.grants))
	case n < 80 && m.today() < m.latest:
		// The model's walk over days has already passed today, so terms stay as they are.
	case n == 79 && m.oneIn(2):
		m.erase(u)
	case n < 80:
		pick(m, m.changeLimits, m.changeLimits, m.changePlan, m.changeParent, m.changeBilling, m.changeStanding, m.editPlan)(u)
	case n < 82:
		m.closed = max(m.closed, m.today()-1-day(m.random.IntN(4)))
		m.closeThrough(m.closed.String()).want(200)
	case n < 84:
		m.pass(time.Hour) // A ledger need not keep its windows.
		m.reopen()
	case n < 87 && m.stepsBack:
		m.stepBack()
	case n == 97:
		m.holdPastTheCycle(u)
	case n > 97 && !m.stepsBack:
		m.waitOutARefusal(u)
	default:
		m.pass(time.Duration(m.random.IntN(pick(m, 100, 3600, 30*3600, 200*3600))) * time.Second)
	}
}

// stepBack stops short of any hold's expiry: whether that hold returns is left open.
// So is a step over a change of plan, or of more than a day.
func (m *model) stepBack() {
	target := m.now().Add(-time.Duration(m.random.IntN(20*3600)) * time.Second)
	for _, h := range m.holds {
		if h.expires.After(target) && !h.expires.After(m.now()) {
			target = h.expires
		}
	}
	if m.dayAt(target) >= max(m.latest-1, m.planSwitched) {
		m.advance(target.Sub(m.now()))
	}
}
