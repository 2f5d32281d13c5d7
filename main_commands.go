package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/url"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

type command struct {
	name, arguments, help string
	least, most           int // arguments
	run                   func(context.Context, *invocation) error
}

func commands() []command {
	return []command{
		{"serve", "", "run the server (the default)", 0, 0, serve},
		{"backup", "FILE", "save a consistent copy of the running server's store; - is standard output", 1, 1, runBackup},
		{"restore", "FILE", "fill an empty DATA_DIR from a backup, and check it", 1, 1, runRestore},
		{"verify", "", "check for damage, and that counters, pools and grants agree with events, with the server stopped", 0, 0, runVerify},
		{"export", "[FILE]", "save usage: -period YYYY-MM, or -from and -to; also -group user|meter|endpoint, -user-id, -format csv|jsonl", 0, 1, runExport},
		{"health", "", "exit with 0 if the running server is healthy", 0, 0, runHealth},
		{"version", "", "print the commit that this binary was built from", 0, 0, runVersion},
	}
}

// An invocation is one run of a command.
type invocation struct {
	config         *config
	args           []string
	exportQuery    url.Values
	stdout, stderr io.Writer
}

func run(ctx context.Context, args []string, env environment, stdout, stderr io.Writer, tune func(*config)) error {
	in := &invocation{exportQuery: url.Values{}, stdout: stdout, stderr: stderr}
	flags := flag.NewFlagSet("meterd", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	for _, name := range []string{"from", "to", "period", "group", "user_id", "format"} {
		flags.Func(flagName(name), "", func(value string) error {
			in.exportQuery.Set(name, value)
			return nil
		})
	}
	cfg, words, err := loadConfig(flags, args, env)
	if errors.Is(err, flag.ErrHelp) || slices.Equal(words, []string{"help"}) {
		return printHelp(stdout)
	} else if err != nil {
		return err
	}
	if len(words) == 0 {
		words = []string{"serve"}
	}
	tune(cfg)
	in.config, in.args = cfg, words[1:]
	for _, c := range commands() {
		if c.name != words[0] {
			continue
		}
		if len(in.args) < c.least || len(in.args) > c.most || len(in.exportQuery) > 0 && c.name != "export" {
			return fmt.Errorf("usage: meterd %s; meterd -h says more", strings.TrimSpace(c.name+" "+c.arguments))
		}
		if err = c.run(ctx, in); err != nil && ctx.Err() != nil && c.name != "serve" {
			return fmt.Errorf("%s did not finish: %w", c.name, context.Cause(ctx))
		}
		return err
	}
	return fmt.Errorf("%q is not a command; meterd -h lists them", words[0])
}

func printHelp(w io.Writer) error {
	var c config
	var text strings.Builder
	text.WriteString("meterd meters API usage and enforces quotas and rate limits.\n\nCommands:\n")
	for _, command := range commands() {
		fmt.Fprintf(&text, "  meterd %s %s\t%s\n", command.name, command.arguments, command.help)
	}
	text.WriteString("\nSettings, as environment variables or flags:\n")
	for _, s := range c.settings() {
		if s.fallback != "" {
			s.help += " (default: " + s.fallback + ")"
		}
		fmt.Fprintf(&text, "  %s\t-%s\t%s\n", s.name, flagName(s.name), s.help)
	}
	for _, s := range c.secrets() {
		fmt.Fprintf(&text, "  %s\t\t%s\n  %[1]s_FILE\t-%[3]s-file\tfile that holds %[1]s\n", s.name, s.help, flagName(s.name))
	}
	text.WriteString("\nLists of addresses take IP addresses, CIDR ranges and the word private, separated by commas.\n")
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, err := io.WriteString(columns, text.String())
	return firstError(err, columns.Flush())
}

func runVersion(_ context.Context, in *invocation) error {
	_, err := fmt.Fprintf(in.stdout, "meterd %s (store format %d, %s, %s/%s)\n",
		version(), formatVersion, runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return err
}

// version is the commit that Go stamped into the binary.
func version() string {
	var commit, modified string
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, s := range build.Settings {
			if s.Key == "vcs.revision" {
				commit = s.Value
			} else if s.Key == "vcs.modified" && s.Value == "true" {
				modified = "+modified"
			}
		}
	}
	return cmp.Or(commit, "unstamped") + modified
}

// A progress shows a rising count on a terminal, and nothing elsewhere. It is
// also where a long command notices that it was interrupted.
type progress struct {
	interrupted func() error
	terminal    io.Writer // nil if there is none
	unit        string
	perUnit     int64
	count       int64
	checkAt     int64
	shownAt     time.Time
}

func newProgress(ctx context.Context, stderr io.Writer, unit string, perUnit int64) *progress {
	p := &progress{interrupted: ctx.Err, unit: unit, perUnit: perUnit}
	if file, ok := stderr.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 {
			p.terminal = file
		}
	}
	return p
}

func (p *progress) add(n int) error {
	if p.count += int64(n); p.count < p.checkAt {
		return nil
	}
	p.checkAt = p.count + 4096
	if p.terminal != nil && time.Since(p.shownAt) > 200*time.Millisecond {
		p.shownAt = time.Now()
		_, _ = fmt.Fprintf(p.terminal, "\r%d %s", p.count/p.perUnit, p.unit)
	}
	return p.interrupted()
}

// Write counts bytes, for use with io.TeeReader.
func (p *progress) Write(data []byte) (int, error) { return len(data), p.add(len(data)) }

// finish clears the line.
func (p *progress) finish() {
	if !p.shownAt.IsZero() {
		_, _ = io.WriteString(p.terminal, "\r\x1b[K")
	}
}
