package main

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"
)

var endpointNames = []string{
	"GET /v1/models", "POST /v1/chat/completions", "POST /v1/embeddings", "GET /v1/files/{id}",
	"POST /v1/images/generations", "DELETE /v1/files/{id}", "GET /v1/search", "POST /v1/audio/transcriptions",
}

// mixedEvent is an event with one of a few endpoints and a weight such as a token count.
func mixedEvent(user string) string {
	return fmt.Sprintf(`{"user_id":%s,"endpoint":%q,"quantity":%d`, user, endpointNames[rand.IntN(len(endpointNames))], 1+rand.IntN(2000))
}

// A timing is one thing to time. A slow one is timed once.
type timing struct {
	name string
	slow bool
	do   func() error
}

// reports times reads and commands on a month of usage, at two sizes, and on the baseline at the larger one.
func (b *bench) reports() error {
	small, names, smallErr := b.timeReports(b.binary, b.users/10)
	large, _, err := b.timeReports(b.binary, b.users)
	columns := []string{"Work", fmt.Sprintf("%d users, ms", b.users/10), fmt.Sprintf("%d users, ms", b.users), "Growth"}
	var before map[string]float64
	if err = errors.Join(smallErr, err); err == nil && b.baseline != "" {
		before, _, err = b.timeReports(b.baseline, b.users)
		columns = append(columns, "Times as fast as the baseline")
	}
	if err != nil {
		return err
	}
	printHeader(columns...)
	for _, name := range names {
		fmt.Printf("| %s | %.1f | %.1f | %.1f |", name, small[name], large[name], large[name]/small[name])
		if before[name] > 0 {
			fmt.Printf(" %.1f |", before[name]/large[name])
		} else if before != nil {
			fmt.Print(" |")
		}
		fmt.Println()
	}
	return nil
}

func (b *bench) timeReports(binary string, users int) (millis map[string]float64, names []string, err error) {
	m, err := b.startBuild(binary)
	if err != nil {
		return nil, nil, err
	}
	defer m.remove()
	restored, err := b.newLedger()
	if err != nil {
		return nil, nil, err
	}
	if err := fillMonth(m, users); err != nil {
		return nil, nil, err
	}
	m.awaitQuiet()
	backup := filepath.Join(b.dir, fmt.Sprint("backup", rand.Uint64()))
	defer os.Remove(backup)
	onRestored := func(args ...string) func() error {
		cmd := m.command(args...)
		cmd.Env = append(slices.Clone(cmd.Env), restored)
		return cmd.Run
	}
	period := "/usage/export?period=" + daysAgo(15).Format("2006-01")
	read := func(path string) func() error { return func() error { return m.call("GET", path, "", io.Discard) } }
	timings := []timing{
		{"breakdown, one day", false, read("/usage/busy/breakdown")},
		{"breakdown, 31 days", false, read("/usage/busy/breakdown?" + lastDays(31))},
		{"events, a page of 100", false, read("/usage/busy/events")},
		{"quotas, a page of 100", false, read("/quotas")},
		{"overview, today", false, read("/usage/overview")},
		{"overview, 31 days", false, read("/usage/overview?" + lastDays(31))},
		{"export, 31 days", false, read("/usage/export?" + lastDays(31))},
		{"export, invoice run", false, read(period)},
		{"`meterd backup`", true, m.command("backup", backup).Run},
		{"`meterd restore`", true, onRestored("restore", backup)},
		{"`meterd verify`", true, onRestored("verify")},
		{"start-up", false, m.start},
	}
	if millis = map[string]float64{}; binary == b.binary {
		timings = append(timings, timing{"export, invoice run by meter", false, read(period + "&group=meter")},
			timing{"export, one user's invoice", false, read(period + "&group=meter&user_id=busy")},
			timing{"erasure of the busy user", true, func() error { return m.call("DELETE", "/users/busy", "", io.Discard) }})
	}
	for _, t := range timings {
		var runs []float64
		for len(runs) == 0 || !t.slow && len(runs) < b.runs {
			if t.name == "start-up" {
				m.stop()
			}
			began := time.Now()
			if err := t.do(); err != nil {
				return nil, nil, fmt.Errorf("%s: %w", t.name, err)
			}
			runs = append(runs, time.Since(began).Seconds()*1000)
		}
		millis[t.name], names = median(runs), append(names, t.name)
	}
	return millis, names, nil
}

// fillMonth gives each user an event on each of 31 days, and one busy user a twentieth as many again.
func fillMonth(m *meterd, users int) error {
	errs := []error{m.putOnPlan(users / 10)}
	for ago := 30; ago >= 0; ago-- {
		occurred := fmt.Sprintf(`,"occurred_at":%q}`, daysAgo(ago).Format(time.RFC3339))
		order := rand.Perm(users + users/20)
		errs = append(errs, m.record(len(order), func(i int) string {
			if order[i] >= users {
				return mixedEvent(`"busy"`) + occurred
			}
			return mixedEvent(fmt.Sprint(firstUser+order[i])) + occurred
		}))
	}
	return errors.Join(errs...)
}

// disk measures all of DATA_DIR after 100 events for each user.
func (b *bench) disk() error {
	printHeader("Events", "Count", "Bytes each")
	events := 100 * b.users
	randomUser := func() string { return fmt.Sprint(firstUser + rand.IntN(b.users)) }
	for _, kind := range []struct {
		name  string
		event func(int) string
	}{
		{"one endpoint, quantity 1", func(int) string { return `{"user_id":` + randomUser() + `,"endpoint":"GET /orders"}` }},
		{"8 endpoints, random quantities", func(int) string { return mixedEvent(randomUser()) + "}" }},
	} {
		m, err := b.startMeterd()
		if err != nil {
			return err
		}
		err = m.record(events, kind.event)
		stored, countErr := m.storedEvents()
		bytes, sizeErr := m.diskBytes()
		m.remove()
		if err = errors.Join(err, countErr, sizeErr); err != nil || stored != int64(events) {
			return errors.Join(err, fmt.Errorf("%d of %d events were stored", stored, events))
		}
		fmt.Printf("| %s | %d | %.1f |\n", kind.name, events, float64(bytes)/float64(events))
	}
	return nil
}
