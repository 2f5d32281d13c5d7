// Bench measures meterd on loopback with wrk: beside an empty net/http handler, beside itself under
// another load, and if asked beside an earlier commit or Envoy ratelimit. It prints Markdown
// tables, and fails if the stored totals do not match the successful replies.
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
	baseline string    // the binary of an earlier commit, or ""
	database *database // nil for the embedded store
	keptKeys int
	memoryMB int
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
	suites := flag.String("suites", "throughput,pairs,sync,reports,disk,nginx,soak", "what to measure")
	only := flag.String("only", "", "a pattern for the rows of throughput and pairs to run")
	commit := flag.String("baseline", "", "a commit to compare with")
	postgres := flag.Bool("postgres", false, "measure the PostgreSQL ledger, on a server that the bench starts")
	flag.IntVar(&b.keptKeys, "kept-keys", 10_000_000, "idempotency keys in the store that has many")
	flag.IntVar(&b.memoryMB, "memory-mb", 0, "MEMORY_MB of every meterd; 0 leaves the default")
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
		b.runs, b.duration, b.soakTime, b.users, b.keptKeys = 1, time.Second, 2*time.Second, 1000, 10_000
	}
	var err error
	switch {
	case *syncFile != "":
		err = serveSyncOnly(*serveEmpty, *syncFile)
	case *serveEmpty != "":
		err = http.ListenAndServe(*serveEmpty, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	default:
		err = b.run(strings.Split(*suites, ","), *commit, *postgres)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *bench) run(suites []string, commit string, postgres bool) (err error) {
	if b.dir, err = os.MkdirTemp("", "meterd-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if err := b.build(commit, postgres); err != nil {
		return err
	}
	if postgres {
		if b.database, err = startDatabase(); err != nil {
			return err
		}
		defer b.database.remove()
	}
	known := map[string]func() error{
		"throughput": b.throughput, "pairs": b.pairs, "sync": b.syncCost, "reports": b.reports, "disk": b.disk, "nginx": b.nginx, "soak": b.soak,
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

func (b *bench) build(commit string, postgres bool) error {
	script := `go build -C .. -tags "$TAGS" -o "$DIR/meterd" .`
	if b.binary = filepath.Join(b.dir, "meterd"); commit != "" {
		b.baseline = filepath.Join(b.dir, "baseline", "meterd")
		script += ` && mkdir "$DIR/baseline" && git -C .. archive "$COMMIT" | tar -xC "$DIR/baseline" && go build -C "$DIR/baseline" -o meterd .`
	}
	build := exec.Command("sh", "-c", script)
	if build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0", "DIR="+b.dir, "COMMIT="+commit, "TAGS="), os.Stderr; postgres {
		build.Env = append(build.Env, "TAGS=postgres")
	}
	return build.Run()
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func printHeader(columns ...string) {
	fmt.Printf("| %s |\n|---|%s\n", strings.Join(columns, " | "), strings.Repeat("--:|", len(columns)-1))
}
