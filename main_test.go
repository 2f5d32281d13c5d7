package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
)

// The test binary doubles as meterd, so that these tests can signal a real process.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_AS_METERD") != "" {
		main()
		return
	}
	defer stopDatabase()
	m.Run()
}

type child struct {
	*exec.Cmd
	log     syncBuffer
	address string
}

func prepareChild(t *testing.T, dir string, settings ...string) *child {
	t.Helper()
	c := &child{Cmd: exec.CommandContext(t.Context(), os.Args[0])}
	c.Env = append([]string{"RUN_AS_METERD=1", "LISTEN_ADDR=127.0.0.1:0", "INTERNAL_ADDR=off", "MIN_FREE_MB=1", "DATA_DIR=" + dir}, settings...)
	c.Stdout, c.Stderr = &c.log, &c.log
	return c
}

func startChild(t *testing.T, dir string, settings ...string) *child {
	t.Helper()
	c := prepareChild(t, dir, settings...)
	must(t, c.Start())
	t.Cleanup(func() { _ = c.Wait() }) // the test's context has ended it by then
	eventually(t, "meterd serves", func() bool {
		for line := range strings.Lines(c.log.String()) {
			var logged struct {
				Address string `json:"listen_addr"`
			}
			if json.Unmarshal([]byte(line), &logged) == nil && logged.Address != "" {
				c.address = logged.Address
			}
		}
		return c.address != ""
	})
	return c
}

// consumeUntilItFails returns the event ids that were acknowledged.
func (c *child) consumeUntilItFails(user string, acked *atomic.Int64) (ids []string) {
	client := &http.Client{Transport: &http.Transport{}}
	for range 100_000 {
		request, _ := http.NewRequest(http.MethodPost, "http://"+c.address+"/usage/consume", strings.NewReader(usageBody(user, "a")))
		request.Header.Set("X-Machine-Key", testMachineKey)
		response, err := client.Do(request)
		if err != nil {
			break
		}
		var answer struct {
			ID string `json:"event_id"`
		}
		if err = firstError(json.NewDecoder(response.Body).Decode(&answer), response.Body.Close()); err != nil || answer.ID == "" {
			break
		}
		ids = append(ids, answer.ID)
		acked.Add(1)
	}
	return ids
}

func TestKillUnderLoadLosesNothingAcknowledged(t *testing.T) {
	dir := t.TempDir()
	var acked atomic.Int64
	ids := make([][]string, 16)
	for round := range int64(3) {
		c := startChild(t, dir, "MACHINE_KEY="+testMachineKey, "DEFAULT_DAILY_LIMIT=unlimited")
		var clients sync.WaitGroup
		for i := range ids {
			clients.Go(func() { ids[i] = append(ids[i], c.consumeUntilItFails(fmt.Sprint(i%4+1), &acked)...) })
		}
		eventually(t, "there is load", func() bool { return acked.Load() > 1000*(round+1) })
		must(t, c.Process.Kill())
		clients.Wait()
		_ = c.Wait()
	}
	r := rigOnDisk(t, dir)
	r.verified()
	for _, text := range slices.Concat(ids...) {
		id, err := parseULID("", text)
		must(t, err)
		if ev, err := r.store.event(locateEvent(id)); ev == nil || ev.id != id {
			t.Fatalf("event %s was acknowledged and is gone (%v)", id, err)
		}
	}
}

func TestSIGTERMFinishesRequestsAndExitsWithZero(t *testing.T) {
	dir := t.TempDir()
	c := startChild(t, dir, "MACHINE_KEY="+testMachineKey)
	conn, err := net.Dial("tcp", c.address)
	must(t, err)
	defer conn.Close()
	body := usageBody("7", "a")
	_, err = fmt.Fprintf(conn, "POST /usage HTTP/1.1\r\nHost: x\r\nX-Machine-Key: %s\r\nContent-Length: %d\r\nExpect: 100-continue\r\n\r\n", testMachineKey, len(body))
	must(t, err)
	_, err = io.ReadFull(conn, make([]byte, len("HTTP/1.1 100 Continue\r\n\r\n")))
	must(t, err)

	must(t, c.Process.Signal(syscall.SIGTERM))
	eventually(t, "it is stopping", func() bool { return strings.Contains(c.log.String(), "stopping") })
	equal(t, "status", roundTrip(t, conn, body), http.StatusCreated)
	must(t, c.Wait())
	equal(t, "events", rigOnDisk(t, dir).verified(), 1)
}

func TestSecondProcessGetsOneClearLine(t *testing.T) {
	dir := t.TempDir()
	first := startChild(t, dir)
	for want, second := range map[string]*child{
		"DATA_DIR " + dir + ": in use by another meterd": prepareChild(t, dir),
		"LISTEN_ADDR: listen tcp " + first.address:       prepareChild(t, t.TempDir(), "LISTEN_ADDR="+first.address),
		"INTERNAL_ADDR: listen tcp " + first.address:     prepareChild(t, t.TempDir(), "INTERNAL_ADDR="+first.address),
	} {
		_ = second.Run()
		contains(t, second.log.String(), want)
		equal(t, "exit code and lines", [2]int{second.ProcessState.ExitCode(), strings.Count(second.log.String(), "\n")}, [2]int{1, 1})
	}
}

func TestKeysAreGeneratedOnceAndKeptPrivate(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "data")
	var keys [2]string
	for start := range keys {
		c := startChild(t, dir)
		output, err := runCommand("export", "-period", "2027-01", "-data-dir", dir, "-listen-addr", c.address)
		must(t, err)
		equal(t, "export", output, "user_id,from,to,count,quantity\n")
		must(t, c.Process.Signal(syscall.SIGTERM))
		must(t, c.Wait())
		for _, name := range []string{adminKeyFile, machineKeyFile} {
			stored, err := readKeys(filepath.Join(dir, name))
			must(t, err)
			keys[start] += stored[0]
			equal(t, "the log names "+name, strings.Contains(c.log.String(), name), start == 0)
			equal(t, "the log holds the key", strings.Contains(c.log.String(), stored[0]), false)
		}
	}
	equal(t, "keys after a restart", keys[1], keys[0])
	for name, mode := range map[string]os.FileMode{"": 0o700, storeDir: 0o700, adminKeyFile: 0o600, machineKeyFile: 0o600} {
		info, err := os.Stat(filepath.Join(dir, name))
		must(t, err)
		equal(t, "mode of "+name, info.Mode().Perm(), mode)
	}
}
