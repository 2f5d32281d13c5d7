package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

const shownDay = "Jan 2, 2006"

func TestUIShowsTheAdminEveryone(t *testing.T) {
	s := startSite(t)
	s.seedSmall()
	b := visitAsAdmin(t, s.url(""))
	b.see(".totals", "Units 15,020 Events 5 Active users 2")
	b.see("tbody tr", "7 – 2 9,020 60% org_9f2 starter 3 6,000 39%")
	b.see(".attention", "org_9f2 Near a limit 500 units left under the limit of 5,000 units a day. 90%")

	b.click(`[value="7d"]`)
	b.see("tbody tr", "org_9f2 starter 3 6,000 99% 7 – 1 20 <1%")

	b.click(".attention a")
	b.see("#now", "Units today 90% 500 left of 5,000 4,500 used Resets "+s.daysAgo(-1).Format("Jan 2")+", 00:00 ")
	b.see(`table[aria-label="Endpoints"] tbody`, "GET /orders 2 5,500 91% POST /images 1 500 8%")
	b.wantCount(`[role="meter"][aria-valuenow="4500"][aria-valuemax="5000"]`, 1)
	b.wantCount(".chart .bar", 7)
	b.wantCount(`.chart .bar:not([height="0%"])`, 2)
	b.click("summary")
	b.see("details", s.daysAgo(3).Format(shownDay)+" 1 1,500 "+s.daysAgo(2).Format(shownDay)+" 0 0")

	b.do(chromedp.Reload())
	b.see(".totals", "Units 6,000 Events 3 Daily average 857 Days with usage 2")
	b.click("#back a")
	b.see(".totals", "Units 6,020")

	b.applyRange(s.daysAgo(20), s.daysAgo(3))
	b.see(".totals", "Units 10,500 Events 2")
}

func TestUIShowsAKeyHolderOnlyTheirOwn(t *testing.T) {
	s := startSite(t)
	s.seedSmall()
	key := s.createKey(t, "org_9f2")
	b := openTab(t, s.url(""))
	b.do(chromedp.Navigate(s.url("/ui#user=7")))
	b.wantFocus("#key")
	b.submit("#key", " "+key.Key+" ")
	b.see("#title", "org_9f2")
	b.see(".totals", "Units 6,000")
	b.wantCount("#lookup, #sections, #edit-quota, #issue-key, #downloads, #back", 0)
	if kept := evaluate[string](b, `JSON.stringify([localStorage, document.cookie, location.href])`); strings.Contains(kept, key.Key) {
		t.Errorf("the key outlives the tab: %s", kept)
	}

	b.click("#sign-out")
	b.wantFocus("#key")
	left := evaluate[string](b, `document.documentElement.textContent + JSON.stringify(sessionStorage) + document.querySelector("#key").value`)
	if strings.Contains(left, key.Key) || strings.Contains(left, "org_9f2") {
		t.Errorf("the key or its user is left after signing out: %s", left)
	}
}

func TestUITellsHowToRecordTheFirstEvent(t *testing.T) {
	s := startSite(t)
	b := visitAsAdmin(t, s.url(""))
	b.see("#view", "record a first event")

	shell := exec.Command(program(t, "sh"))
	shell.Stdin = strings.NewReader(evaluate[string](b, `document.querySelector("pre").textContent`))
	shell.Env = []string{"PATH=" + os.Getenv("PATH"), "MACHINE_KEY=" + machineKey}
	program(t, "curl")
	must(t, shell.Run())
	b.click("#refresh")
	b.see(".totals", "Units 1 Events 1 Active users 1")
}

func TestUITakesItsDayFromTheServer(t *testing.T) {
	s := startSite(t)
	s.seedSmall()
	s.setQuota(`{"user_id":"org_9f2","daily_limit":4500}`)
	b := openTab(t, s.url(""))
	devtools(b, emulation.SetTimezoneOverride, emulation.SetTimezoneOverrideParams{TimezoneID: "Pacific/Pago_Pago"})
	b.do(chromedp.Navigate(s.url("/ui#user=org_9f2&range=today")))
	evaluate[bool](b, `{
		const wrong = Date.now() - 40 * 86400000;
		window.Date = class extends Date {
			static now = () => wrong;
			constructor(...parts) { super(...(parts.length ? parts : [wrong])); }
		};
		true
	}`)
	b.wantFocus("#key")
	b.submit("#key", adminKey)
	b.see("#period", s.now.Format(shownDay))
	b.see(".totals", "Units 4,500")
	b.see("#verdict", ", at "+s.daysAgo(-1).Format("Jan 2")+", 00:00 ")
}

func TestUIShowsMarkupAsText(t *testing.T) {
	const markup = `<img src=x onerror=alert(1)></code><script>alert(2)</script>&amp;`
	s := startSite(t)
	s.setQuota(fmt.Sprintf(`{"user_id":"org_9f2","endpoint_limits":{%q:10}}`, markup))
	s.record(seedEvent{"org_9f2", markup, 9, s.now})
	b := visitAsAdmin(t, s.url(""))
	b.see(".attention", markup)
	b.lookUp("org_9f2")
	b.see("#now", markup)
	b.see("tbody", markup)
	if made := evaluate[int](b, `document.querySelectorAll("main img, main script").length`); made != 0 {
		t.Errorf("an endpoint's name made %d elements", made)
	}

	// The name also survives a trip through the editor.
	b.openEditor()
	b.submit(`[name="limit"]`, "100")
	b.see("#now", "Units today on "+markup+" 9% 91 left of 100")
}

func TestUIWorksByKeyboardAlone(t *testing.T) {
	s := startSite(t)
	s.seedSmall()
	b := visit(t, s.url(""))
	b.press(adminKey + kb.Enter)
	b.wantFocus("#title")
	b.tabTo(`[value="today"]`)
	b.press(" ")
	b.see(".totals", "Units 4,520")
	b.wantFocus(`[value="today"]`)

	b.tabTo("tbody a")
	b.press(kb.Enter)
	b.see("#title", "org_9f2")
	b.wantFocus("#title")

	b.tabTo("#edit-quota")
	b.press(kb.Enter)
	b.wantFocus("#plan")
	b.press(kb.Escape)
	b.wantFocus("#edit-quota")
	b.press(kb.Enter)
	b.wantFocus("#plan")
	b.tabTo("#daily_limit")
	b.press("9k" + kb.Enter)
	b.see("#now", "4,500 left of 9,000")
	b.wantFocus("#edit-quota")

	b.tabTo("summary")
	b.press(kb.Enter)
	b.see("details", s.now.Format(shownDay)+" 2 4,500")

	b.tabTo("#lookup-id")
	b.press("7" + kb.Enter)
	b.see("#title", "User 7")
	b.tabTo("#sign-out")
	b.press(kb.Enter)
	b.wantFocus("#key")
}

func TestUIFitsAPhone(t *testing.T) {
	longID, longEndpoint, longPlan := strings.Repeat("W", 255), strings.Repeat("W", 256), strings.Repeat("W", 64)
	s := startSite(t)
	s.admin(t, "PUT", "/plans/"+longPlan, fmt.Sprintf(
		`{"daily_limit":999999999999999,"rate_limit":10,"endpoint_limits":{%q:1}}`, longEndpoint)).want(t, 200)
	s.setQuota(fmt.Sprintf(`{"user_id":%q,"plan":%q}`, longID, longPlan))
	s.record(seedEvent{longID, longEndpoint, 1e12, s.now})
	b := visit(t, s.url(""))
	b.resize(320, 640)
	wantFit := func(view string) {
		t.Helper()
		wide := evaluate[[]string](b, `[...document.querySelectorAll("html, dialog, .card")]
			.filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.tagName + " " + e.textContent.slice(0, 20))`)
		if len(wide) > 0 {
			t.Errorf("in %s, these run off to the side: %q", view, wide)
		}
	}
	wantFit("the sign-in form")
	b.submit("#key", adminKey)
	b.see(".attention", longID)
	b.click(`#presets [value=""]`)
	wantFit("the overview")
	b.lookUp(longID)
	b.click("summary")
	wantFit("a user's view")
	b.openEditor()
	b.openDialog("#remove", "Remove the quota")
	wantFit("the editor")
	b.dismiss("#decline")
	b.dismiss("#cancel")
	b.click("details tr:last-child a")
	b.see(rowsOf("Events"), longEndpoint)
	wantFit("a day")
	b.openSection("plans", "Plans and meters")
	wantFit("the plans")
	b.openSection("billing", "Invoice run")
	b.fill("#month", s.now.Format("2006-01"))
	b.see(rowsOf("Not final: still running"), longID)
	wantFit("an invoice run")
}

// faintText lists the visible text whose contrast is under WCAG's 4.5 to 1.
const faintText = `{
	const luminance = (colour) => colour.match(/[\d.]+/g).slice(0, 3).map((c) => c / 255)
		.map((c) => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
		.reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
	const ground = (e) => {
		const colour = getComputedStyle(e).backgroundColor;
		return colour.startsWith("rgba") ? ground(e.parentElement) : colour;
	};
	[...document.body.querySelectorAll("*")]
		.filter((e) => e.checkVisibility() && [...e.childNodes].some((n) => n.nodeType === Node.TEXT_NODE && n.data.trim()))
		.filter((e) => {
			const ratio = luminance(getComputedStyle(e)[e instanceof SVGElement ? "fill" : "color"]) / luminance(ground(e));
			return Math.max(ratio, 1 / ratio) < 4.5;
		}).map((e) => e.textContent);
}`

func TestUIIsLegibleInLightAndDark(t *testing.T) {
	s := startSite(t)
	s.seedSmall()
	s.setQuota(`{"user_id":"org_9f2","endpoint_limits":{"POST /images":500}}`)
	s.seedEveryState()
	b := visitAsAdmin(t, s.url(""))
	grounds := map[string]bool{}
	checkBothSchemes := func() {
		t.Helper()
		for _, scheme := range []string{"light", "dark"} {
			b.preferScheme(scheme)
			grounds[evaluate[string](b, `getComputedStyle(document.body).backgroundColor`)] = true
			if faint := evaluate[[]string](b, faintText); len(faint) > 0 {
				t.Errorf("too faint in %s: %q", scheme, faint)
			}
		}
	}
	checkBothSchemes()
	for _, user := range []string{"7", "over", "paused", "near", "org_9f2"} {
		b.lookUp(user)
		checkBothSchemes()
	}
	b.openEditor()
	b.openDialog("#remove", "Remove the quota")
	checkBothSchemes()
	if len(grounds) != 2 {
		t.Errorf("the page's backgrounds are %v, want one for each scheme", grounds)
	}
}

func TestUIKeepsEveryDigitOfAHugeTotal(t *testing.T) {
	s := startSite(t)
	s.record(slices.Repeat([]seedEvent{{"7", "GET /bytes", 1e12, s.now}}, 9007)...)
	s.record(seedEvent{"7", "GET /bytes", 1<<53 - 9007e12, s.now}, seedEvent{"7", "GET /bytes", 1, s.daysAgo(1)})
	b := visitAsAdmin(t, s.url(""))
	b.see("tbody", "9,007,199,254,740,993")
	b.lookUp("7")
	b.see(".totals", "Units 9,007,199,254,740,993")
}

func TestUIWith100000Users(t *testing.T) {
	s := startSite(t)
	events := make([]seedEvent, 100_000)
	for i := range events {
		// One user in a hundred is near the default limit of 1,000.
		events[i] = seedEvent{User: fmt.Sprintf("org_%05d", i), Endpoint: "GET /orders", Quantity: 1}
		if i%100 == 0 {
			events[i].Quantity = 900
		}
	}
	events[99_999].Quantity = 2000
	s.record(events...)

	b := visitAsAdmin(t, s.url(""))
	b.see(".totals", "Units 1,000,999 Events 100,000 Active users 100,000")
	b.see(".chips", "All 1,001 Refused 1 Near a limit 1,000")
	b.see("tbody tr:first-child", "org_99999 – 1 2,000")
	b.see(".attention li:first-child", "org_99999 Refused")
	b.see("#view", "The top 100 of 100,000 users")
	b.wantCount("tbody tr", 10)
	b.click("table + .more")
	b.wantCount("tbody tr", 100)
	b.lookUp("org_54321")
	b.see("#now", "999 left of 1,000")
}
