// Bench measures meterd on loopback with wrk, beside an empty net/http handler
// and, if one is running, Envoy ratelimit. It prints Markdown tables, and
// fails if the stored totals do not match the successful replies.
package main

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// A bench is one run's options and scratch directory.
type bench struct {
	dir      string
	binary   string
	runs     int
	duration time.Duration
	soakTime time.Duration
	users    int
	only     *regexp.Regexp
	peer     string
	chart    string
}

func main() {
	b := new(bench)
	suites := flag.String("suites", "throughput,sync,reports,disk,nginx,soak", "what to measure")
	only := flag.String("only", "", "a pattern for the throughput rows to run")
	smoke := flag.Bool("smoke", false, "run everything briefly, to check that it works")
	serveEmpty := flag.String("serve-empty", "", "be the empty handler on this address")
	syncFile := flag.String("sync-file", "", "with -serve-empty, sync this file before each reply")
	flag.IntVar(&b.runs, "runs", 5, "runs that each median is taken over")
	flag.DurationVar(&b.duration, "duration", 2*time.Second, "length of one run, in whole seconds")
	flag.DurationVar(&b.soakTime, "soak", 10*time.Minute, "length of the steady load")
	flag.IntVar(&b.users, "users", 100_000, "users; the other sizes follow from it")
	flag.StringVar(&b.peer, "peer", "", "loopback address of a running Envoy ratelimit's HTTP port")
	flag.StringVar(&b.chart, "chart", "", "SVG file to draw the throughput in")
	flag.Parse()
	b.only = regexp.MustCompile(*only)
	if *smoke {
		b.runs, b.duration, b.soakTime, b.users = 1, time.Second, 2*time.Second, 1000
	}
	var err error
	switch {
	case *syncFile != "":
		err = serveSyncOnly(*serveEmpty, *syncFile)
	case *serveEmpty != "":
		err = http.ListenAndServe(*serveEmpty, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	default:
		err = b.run(strings.Split(*suites, ","))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *bench) run(suites []string) (err error) {
	if b.dir, err = os.MkdirTemp("", "meterd-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	b.binary = filepath.Join(b.dir, "meterd")
	build := exec.Command("go", "build", "-o", b.binary, ".")
	build.Dir, build.Env, build.Stderr = "..", append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	if err := build.Run(); err != nil {
		return err
	}
	known := map[string]func() error{
		"throughput": b.throughput, "sync": b.syncCost, "reports": b.reports, "disk": b.disk, "nginx": b.nginx, "soak": b.soak,
	}
	for _, name := range suites {
		if known[name] == nil {
			return fmt.Errorf("there is no suite %q", name)
		}
		fmt.Printf("\n## %s\n\n", name)
		if err := known[name](); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func printHeader(columns ...string) {
	fmt.Printf("| %s |\n|---|%s\n", strings.Join(columns, " | "), strings.Repeat("--:|", len(columns)-1))
}
