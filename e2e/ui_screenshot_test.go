package e2e

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"
)

var screenshotDir = flag.String("screenshots", "", "save pictures of the usage page in this directory; usage-page.png is the README's")

func TestUIScreenshots(t *testing.T) {
	if *screenshotDir == "" {
		t.Skip("give -screenshots DIR to take them")
	}
	s := startSite(t, "TIMEZONE=UTC")
	b := visit(t, s.url(""))
	save := func(name string) {
		t.Helper()
		picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		must(t, err)
		must(t, os.WriteFile(filepath.Join(*screenshotDir, name+".png"), picture, 0o600))
		if name == "usage-page" && len(picture) > 200_000 {
			t.Errorf("the README's picture has %d bytes, want at most 200 kB", len(picture))
		}
	}
	saveEachLook := func(name string) {
		t.Helper()
		save(name)
		b.preferScheme("dark")
		save(name + "-dark")
		b.preferScheme("light")
		b.resize(375, 800)
		save(name + "-phone")
		b.resize(1280, 900)
	}
	saveEachLook("sign-in")
	b.submit("#key", adminKey)
	b.see("#view", "No usage")
	saveEachLook("empty")

	s.seedMonth()
	s.seedTerms()
	b.click("#refresh")
	b.see("#view", "Top users")
	saveEachLook("overview")
	b.openSection("billing", "Invoice run")
	saveEachLook("billing")
	b.openSection("plans", "Plans and meters")
	saveEachLook("plans")
	b.lookUp("org_4c1")
	saveEachLook("pool")
	b.lookUp("org_9f2")
	saveEachLook("user")
	b.click(".chart a:last-of-type")
	b.see("#view", "The last recorded first")
	saveEachLook("day")
	b.click("#back a")
	b.see("#title", "org_9f2")
	b.openEditor()
	b.submit("#monthly_limit", "1,5")
	b.see("#monthly_limit-error", "whole number")
	saveEachLook("editor")
	b.dismiss("#cancel")
	b.click("#title") // This takes the pointer off the chart.

	// The README shows the top of the page, as far as the chart.
	evaluate[bool](b, `document.querySelectorAll("#view > :nth-child(n+4), #downloads, #account").forEach((e) => e.remove()); !document.activeElement.blur()`)
	save("usage-page")
}
