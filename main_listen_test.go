package main

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// activated prepares meterd as systemd starts it: with a socket, and its own id in LISTEN_PID.
func activated(t *testing.T, dir string, socket *os.File, count string) *child {
	t.Helper()
	c := prepareChild(t, dir, "MACHINE_KEY="+testMachineKey, "LISTEN_FDS="+count)
	c.Path, c.Args = "/bin/sh", []string{"sh", "-c", `LISTEN_PID=$$ exec "$0"`, c.Path}
	c.ExtraFiles = []*os.File{socket}
	return c
}

func listeningFile(t *testing.T, network, address string) (*os.File, string) {
	t.Helper()
	listener, err := net.Listen(network, address)
	must(t, err)
	defer listener.Close()
	file, err := listener.(interface{ File() (*os.File, error) }).File()
	must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file, listener.Addr().String()
}

func TestCallsQueueOnAnInheritedSocketBetweenRuns(t *testing.T) {
	dir := t.TempDir()
	socket, address := listeningFile(t, "tcp", "127.0.0.1:0")
	for range 2 {
		conn, err := net.Dial("tcp", address)
		must(t, err)
		c := activated(t, dir, socket, "1")
		must(t, c.Start())
		equal(t, "status", roundTrip(t, conn, rawPost("/usage", usageBody("7", "a"))), http.StatusCreated)
		must(t, errors.Join(conn.Close(), c.Process.Signal(syscall.SIGTERM), c.Wait()))
	}
	equal(t, "events", rigOnDisk(t, dir).verified(), 2)
}

func TestUnusableInheritedSocketStopsStartUp(t *testing.T) {
	tcp, _ := listeningFile(t, "tcp", "127.0.0.1:0")
	local, _ := listeningFile(t, "unix", filepath.Join(t.TempDir(), "s"))
	for want, c := range map[string]*child{
		"one ListenStream":   activated(t, t.TempDir(), tcp, "2"),
		"must be TCP":        activated(t, t.TempDir(), local, "1"),
		"LISTEN_FDS: file f": activated(t, t.TempDir(), os.Stdin, "1"),
	} {
		equal(t, "it failed", c.Run() != nil, true)
		contains(t, c.log.String(), want)
	}
	startChild(t, t.TempDir(), "LISTEN_PID=1", "LISTEN_FDS=1") // These were meant for another process.
}

func TestQueuedCallsWithLongHeadersAreAllAnswered(t *testing.T) {
	socket, address := listeningFile(t, "tcp", "127.0.0.1:0")
	request := rawRequest("GET /quotas/7", "Cookie: "+strings.Repeat("a", 30_000), "X-Machine-Key: "+testMachineKey)
	queued := make([]net.Conn, 2*maxStrangerBytes/len(request))
	for i := range queued {
		conn, err := net.Dial("tcp", address)
		must(t, err)
		defer conn.Close()
		_, err = io.WriteString(conn, request)
		must(t, err)
		queued[i] = conn
	}
	c := activated(t, t.TempDir(), socket, "1")
	must(t, c.Start())
	t.Cleanup(func() { _ = c.Wait() })
	for _, conn := range queued {
		equal(t, "status", readStatus(t, bufio.NewReader(conn)), http.StatusOK)
	}
}
