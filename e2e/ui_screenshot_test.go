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
	s := startSite(t)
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
	b.click("#refresh")
	b.see("#view", "Top users")
	saveEachLook("overview")
	b.lookUp("org_9f2")
	saveEachLook("usage-page")
	b.openEditor()
	b.submit("#monthly_limit", "1,5")
	b.see("#monthly_limit-error", "whole number")
	saveEachLook("editor")
}
