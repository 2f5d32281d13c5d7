package e2e

import (
	byteorder "encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

// A site is a server for the usage page, in a zone where it is about noon, so that no test meets midnight.
type site struct {
	*meterd
	t   *testing.T
	now time.Time
}

func startSite(t *testing.T, settings ...string) *site {
	t.Helper()
	hoursEast := 12 - time.Now().UTC().Hour()
	zone := fmt.Sprintf("TIMEZONE=Etc/GMT%+d", -hoursEast) // these names count westwards
	m := startMeterd(t, append([]string{zone}, settings...)...)
	return &site{m, t, time.Now().In(time.FixedZone("", hoursEast*3600))}
}

// startSiteAt starts a server whose wall clock reads a chosen time, by giving it a zone that is as far from UTC as that takes.
func startSiteAt(t *testing.T, wallClock time.Time) *site {
	t.Helper()
	offset := int32(time.Until(wallClock).Seconds())
	// This is a TZif file of version 1 with no transitions and one local time, named TST.
	zone := append([]byte("TZif"), make([]byte, 32)...)
	for _, word := range []int32{1, 4, offset} {
		zone = byteorder.BigEndian.AppendUint32(zone, uint32(word))
	}
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "Elsewhere"), append(zone, "\x00\x00TST\x00"...), 0o600))
	m := startMeterd(t, "ZONEINFO="+dir, "TIMEZONE=Elsewhere")
	return &site{m, t, time.Now().In(time.FixedZone("", int(offset)))}
}

// dayOfThisMonth is a wall clock for startSiteAt.
func dayOfThisMonth(day, hour int) time.Time {
	year, month, _ := time.Now().UTC().Date()
	return time.Date(year, month, day, hour, 0, 0, 0, time.UTC)
}

func (s *site) daysAgo(days int) time.Time { return s.now.AddDate(0, 0, -days) }

type seedEvent struct {
	User       string    `json:"user_id"`
	Endpoint   string    `json:"endpoint"`
	Quantity   int64     `json:"quantity"`
	OccurredAt time.Time `json:"occurred_at,omitzero"`
}

func (s *site) record(events ...seedEvent) {
	s.t.Helper()
	for i := range events {
		events[i].OccurredAt = events[i].OccurredAt.UTC()
	}
	for batch := range slices.Chunk(events, 1000) {
		body, err := json.Marshal(map[string][]seedEvent{"events": batch})
		must(s.t, err)
		s.machine(s.t, "POST", "/usage/batch", string(body)).want(s.t, 200)
	}
}

func (s *site) setQuota(body string) {
	s.t.Helper()
	s.admin(s.t, "POST", "/quotas", body).want(s.t, 200)
}

func (s *site) put(path, body string) {
	s.t.Helper()
	s.admin(s.t, "PUT", path, body).want(s.t, 200)
}

// spend makes one of the machine's calls for a user, with further members of its body.
func (s *site) spend(path, user, members string) {
	s.t.Helper()
	if r := s.machine(s.t, "POST", path, fmt.Sprintf(`{"user_id":%q,%s}`, user, members)); r.status >= 300 {
		s.t.Fatalf("%s for %s: %d %s", path, user, r.status, r.body)
	}
}

func (s *site) addPlans() {
	s.t.Helper()
	for name, rules := range map[string]string{
		"starter": `{"daily_limit":5000,"monthly_limit":100000}`,
		"growth":  `{"daily_limit":25000,"monthly_limit":600000,"endpoint_limits":{"POST /v1/images":6000}}`,
		"scale":   `{"daily_limit":"unlimited","monthly_limit":2000000}`,
	} {
		s.put("/plans/"+name, rules)
	}
}

// seedSmall records few enough events that a test can state every figure.
func (s *site) seedSmall() {
	s.t.Helper()
	s.addPlans()
	s.setQuota(`{"user_id":"org_9f2","plan":"starter"}`)
	s.record(
		seedEvent{"org_9f2", "GET /orders", 4000, s.now},
		seedEvent{"org_9f2", "POST /images", 500, s.now},
		seedEvent{"org_9f2", "GET /orders", 1500, s.daysAgo(3)},
		seedEvent{"7", "GET /orders", 20, s.now},
		seedEvent{"7", "GET /archive", 9000, s.daysAgo(20)},
	)
}

// seedMonth records five weeks of a small API, with growth and quiet weekends.
func (s *site) seedMonth() {
	s.t.Helper()
	s.addPlans()
	users := []struct {
		id, plan string
		daily    float64
	}{
		{"org_4c1", "scale", 41000}, {"org_9f2", "growth", 20500}, {"org_b77", "growth", 14200}, {"org_e05", "growth", 9100},
		{"org_31d", "starter", 5300}, {"org_a6e", "starter", 4500}, {"org_70b", "starter", 4100}, {"org_d28", "starter", 2300},
		{"org_5fa", "starter", 1500}, {"org_c93", "", 930}, {"org_18c", "", 410}, {"org_82e", "", 160},
	}
	endpoints := []struct {
		name  string
		share float64
	}{{"POST /v1/completions", 0.47}, {"POST /v1/images", 0.26}, {"GET /v1/search", 0.16}, {"POST /v1/embeddings", 0.08}, {"GET /v1/files/{id}", 0.03}}
	var events []seedEvent
	for u, user := range users {
		if user.plan != "" {
			s.setQuota(fmt.Sprintf(`{"user_id":%q,"plan":%q}`, user.id, user.plan))
		}
		for age := range 35 {
			at := s.daysAgo(age)
			units := user.daily * (1 - 0.011*float64(age)) * (1 + 0.09*math.Sin(float64(age*age+u)))
			if age > 0 && (at.Weekday() == time.Saturday || at.Weekday() == time.Sunday) {
				units *= 0.45
			}
			for e, endpoint := range endpoints {
				calls := 1 + int(math.Sqrt(units*endpoint.share)/8) + (age+e)%3
				each := max(1, int64(units*endpoint.share)/int64(calls))
				events = append(events, slices.Repeat([]seedEvent{{user.id, endpoint.name, each, at}}, calls)...)
			}
		}
	}
	s.record(events...)
}

// seedTerms adds meters, a grant, keys, a pool and some refusals to seedMonth.
func (s *site) seedTerms() {
	s.t.Helper()
	s.put("/meters/input", `{"unit":"tokens"}`)
	s.put("/meters/output", `{"unit":"tokens"}`)
	s.put("/plans/growth", `{"daily_limit":25000,"endpoint_limits":{"POST /v1/images":5500},
		"limits":[{"meter":"input","per":"month","limit":5000000}]}`)
	for age := range 30 {
		at := s.daysAgo(age).Format(time.RFC3339)
		s.spend("/usage", "org_9f2", fmt.Sprintf(`"endpoint":"POST /v1/completions","occurred_at":%q,"quantities":{"input":%d,"output":%d}`,
			at, 161_000-2_917*age, 23_000-411*age))
	}
	s.admin(s.t, "POST", "/grants", `{"user_id":"org_9f2","meter":"input","quantity":1000000,"reason":"Prepaid pack"}`).want(s.t, 201)
	s.admin(s.t, "POST", "/keys", `{"user_id":"org_9f2","name":"Production"}`).want(s.t, 201)
	s.setQuota(`{"user_id":"org_b77","daily_limit":12000,"enforce":false}`)
	s.setQuota(`{"user_id":"org_82e","suspended":true}`)
	for i, member := range []string{"ada@4c1.example", "lin@4c1.example", "ci-bot"} {
		s.setQuota(fmt.Sprintf(`{"user_id":%q,"parent":"org_4c1"}`, member))
		s.record(seedEvent{member, "GET /v1/search", int64(2400 / (i + 1)), s.now})
	}
}

// visit opens the page at an origin, which is a server or a proxy before one.
func visit(t *testing.T, origin string) *tab {
	t.Helper()
	b := openTab(t, origin)
	b.do(chromedp.Navigate(origin + "/ui"))
	b.wantFocus("#key")
	return b
}

func (b *tab) signInAt(url, key string) {
	b.t.Helper()
	b.do(chromedp.Navigate(url))
	b.wantFocus("#key")
	b.submit("#key", key)
}

func visitAsAdmin(t *testing.T, origin string) *tab {
	t.Helper()
	b := openTab(t, origin)
	b.signInAt(origin+"/ui", adminKey)
	b.see("#title", "All users")
	return b
}

func (b *tab) lookUp(user string) {
	b.t.Helper()
	b.submit("#lookup-id", user)
	b.see("#title", user)
}

func (b *tab) openEditor() {
	b.t.Helper()
	b.click("#edit-quota")
	b.wantFocus("#plan")
}

func (b *tab) openSection(section, title string) {
	b.t.Helper()
	b.click(`#sections [href$="` + section + `"]`)
	b.see("#title", title)
}

// openDialog clicks what opens a dialog, and waits for its title.
func (b *tab) openDialog(opener, title string) {
	b.t.Helper()
	b.click(opener)
	b.see("dialog h2", title)
}

// dismiss closes a dialog. The browser tells the page only with its next frame, which a test can outrun.
func (b *tab) dismiss(button string) {
	b.t.Helper()
	b.click(button)
	eventually(b.t, "the dialog has left the page", func() bool {
		return evaluate[bool](b, `!document.querySelector("dialog:not([open])")`)
	})
}

// save submits the open dialog, and waits until the page has been read again.
func (b *tab) save(done string) {
	b.t.Helper()
	b.click("#save")
	b.see("#saved", done)
}

func (b *tab) removeQuota() {
	b.t.Helper()
	b.openDialog("#remove", "Remove the quota")
	b.click("#confirm")
	b.see("#saved", "removed")
}

func rowsOf(table string) string { return fmt.Sprintf(`table[aria-label=%q] tbody`, table) }
