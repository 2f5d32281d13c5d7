package e2e

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

// A tab is a page in a headless Chromium of its own. Its test fails if the page
// logs an error, breaks its policy, calls another origin or puts a key in a URL.
type tab struct {
	t   *testing.T
	ctx context.Context

	mu       sync.Mutex
	requests []string
	errors   []chromedp.ConsoleMessage

	expectsFailedCalls bool
}

func openTab(t *testing.T, origin string) *tab {
	t.Helper()
	b := startBrowser(t)
	b.watch(origin)
	return b
}

func startBrowser(t *testing.T) *tab {
	t.Helper()
	options := []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(program(t, "chromium")), // given a fresh profile, which is removed afterwards
		chromedp.Flag("no-sandbox", os.Getuid() == 0),
	}
	for flag := range strings.FieldsSeq("headless disable-gpu disable-quic no-first-run " +
		"disable-background-networking disable-component-update disable-sync") {
		options = append(options, chromedp.Flag(flag, true))
	}
	limited, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	allocator, stopBrowser := chromedp.NewExecAllocator(limited, options...)
	t.Cleanup(stopBrowser)
	ctx, closeTab := chromedp.NewContext(allocator)
	t.Cleanup(closeTab)

	b := &tab{t: t, ctx: ctx}
	// A phone's scroll bar takes no width.
	devtools(b, emulation.SetScrollbarsHidden, emulation.SetScrollbarsHiddenParams{Hidden: true})
	b.resize(1280, 900)
	return b
}

func (b *tab) watch(origin string) {
	requests, messages := chromedp.Events(b.ctx, network.RequestWillBeSent), chromedp.Console(b.ctx)
	go func() {
		for event, err := range requests {
			if err != nil {
				return
			}
			b.mu.Lock()
			b.requests = append(b.requests, event.Request.URL+event.Request.URLFragment)
			b.mu.Unlock()
		}
	}()
	go func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			if message.Type == "error" || message.Type == "warning" || message.IsException() {
				b.mu.Lock()
				b.errors = append(b.errors, message)
				b.mu.Unlock()
			}
		}
	}()
	b.t.Cleanup(func() { b.checkConduct(origin) })
}

// expectFailedCalls allows the line that Chromium itself logs for a refused or broken request.
func (b *tab) expectFailedCalls() { b.expectsFailedCalls = true }

func (b *tab) checkConduct(origin string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, message := range b.errors {
		if message.Source != "network" || !b.expectsFailedCalls {
			b.t.Errorf("the console has: %s", message)
		}
	}
	if !slices.Contains(b.requests, origin+"/ui/page.js") {
		b.t.Errorf("the page's script is not among the requests seen: %q", b.requests)
	}
	for _, url := range b.requests {
		// Chromium draws the icon of a date field from a data URL.
		if !strings.HasPrefix(url, origin+"/") && !strings.HasPrefix(url, "data:") {
			b.t.Errorf("the page called %s", url)
		}
		if strings.Contains(url, adminKey) || strings.Contains(url, "mtr_") {
			b.t.Errorf("a key is in the URL %s", url)
		}
	}
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	must(b.t, chromedp.Do(b.ctx, steps...))
}

func devtools[P, R any](b *tab, command cdp.Command[P, R], params P) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, command, params)
	must(b.t, err)
}

func evaluate[T any](b *tab, script string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script, chromedp.EvalAwaitPromise))
	must(b.t, err)
	return value
}

func (b *tab) resize(width, height int64) {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(width, height))
}

func (b *tab) preferScheme(scheme string) {
	b.t.Helper()
	features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
	devtools(b, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features})
}

// allowDownloads returns the directory that files are saved in.
func (b *tab) allowDownloads() string {
	b.t.Helper()
	dir := b.t.TempDir()
	devtools(b, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{
		Behavior: browser.SetDownloadBehaviorBehaviorAllow, DownloadPath: dir,
	})
	return dir
}

// text returns what can be seen of the matching elements, with single spaces between words.
func (b *tab) text(selector string) string {
	b.t.Helper()
	return strings.Join(strings.Fields(evaluate[string](b, fmt.Sprintf(
		`[...document.querySelectorAll(%q)].filter((e) => e.checkVisibility()).map((e) => e.innerText).join(" ")`, selector))), " ")
}

func (b *tab) count(selector string) int {
	b.t.Helper()
	return evaluate[int](b, fmt.Sprintf(`[...document.querySelectorAll(%q)].filter((e) => e.checkVisibility()).length`, selector))
}

// see waits until the matching elements show a text.
func (b *tab) see(selector, want string) {
	b.t.Helper()
	shown := false
	defer func() {
		if !shown {
			b.t.Logf("the page shows: %s", b.text("body"))
		}
	}()
	eventually(b.t, fmt.Sprintf("%s shows %q", selector, want), func() bool { return strings.Contains(b.text(selector), want) })
	shown = true
}

func (b *tab) wantCount(selector string, want int) {
	b.t.Helper()
	if got := b.count(selector); got != want {
		b.t.Errorf("%d of %s are shown, want %d", got, selector, want)
	}
}

func (b *tab) wantFocus(selector string) {
	b.t.Helper()
	eventually(b.t, selector+" has the focus", func() bool { return b.hasFocus(selector) })
}

func (b *tab) hasFocus(selector string) bool {
	b.t.Helper()
	return evaluate[bool](b, fmt.Sprintf(`document.activeElement.matches(%q)`, selector))
}

func (b *tab) click(selector string) {
	b.t.Helper()
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

// lowerEdge returns a spot just inside an element.
func (b *tab) lowerEdge(selector string) (x, y float64) {
	b.t.Helper()
	spot := evaluate[[2]float64](b, fmt.Sprintf(`{
		const element = document.querySelector(%q);
		element.scrollIntoView({ block: "center" });
		const { left, width, bottom } = element.getBoundingClientRect();
		[left + width / 2, bottom - 2]
	}`, selector))
	return spot[0], spot[1]
}

// doubleClick clicks twice at one spot, whatever has come to lie there in between.
func (b *tab) doubleClick(selector string) {
	b.t.Helper()
	x, y := b.lowerEdge(selector)
	b.do(chromedp.MouseClickXY(x, y), chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
}

// clickAgain is the second half of a double click.
func (b *tab) clickAgain(selector string) {
	b.t.Helper()
	x, y := b.lowerEdge(selector)
	b.do(chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
}

// requestsTo counts the requests so far whose URL holds a text.
func (b *tab) requestsTo(part string) (count int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, url := range b.requests {
		if strings.Contains(url, part) {
			count++
		}
	}
	return count
}

func (b *tab) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// fill sets a control's value, as if it had been typed or picked, and leaves the focus there.
func (b *tab) fill(selector, value string) {
	b.t.Helper()
	evaluate[bool](b, fmt.Sprintf(`{
		const control = document.querySelector(%q);
		control.focus();
		control.value = %q;
		["input", "change"].every((type) => control.dispatchEvent(new Event(type, { bubbles: true })));
	}`, selector, value))
}

func (b *tab) submit(selector, value string) {
	b.t.Helper()
	b.fill(selector, value)
	b.press(kb.Enter)
}

// tabTo presses Tab until a control has the focus, and checks that the focus can be seen.
func (b *tab) tabTo(selector string) {
	b.t.Helper()
	for presses := 0; !b.hasFocus(selector); presses++ {
		if presses == 80 {
			b.t.Fatalf("Tab does not reach %s", selector)
		}
		b.press(kb.Tab)
	}
	if evaluate[string](b, `getComputedStyle(document.activeElement).outlineStyle`) == "none" {
		b.t.Errorf("%s has the focus and no outline", selector)
	}
}
