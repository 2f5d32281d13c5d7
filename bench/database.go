package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// A database is a PostgreSQL server from Debian's package, with its default settings, on loopback.
type database struct {
	dir, address string
	cmd          *exec.Cmd
	created      int
}

func startDatabase() (d *database, err error) {
	d = &database{address: freeAddress()}
	if d.dir, err = os.MkdirTemp("", "meterd-bench-postgres"); err != nil {
		return nil, err
	}
	programs, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(programs) == 0 {
		return nil, errors.New("install the postgresql package")
	}
	owner, err := d.giveAway()
	if err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(d.address)
	initdb := exec.Command(programs[0], "-D", d.dir, "-U", "bench", "-A", "trust", "--no-sync")
	d.cmd = exec.Command(filepath.Join(filepath.Dir(programs[0]), "postgres"), "-D", d.dir, "-h", "127.0.0.1", "-p", port, "-k", "")
	initdb.SysProcAttr, d.cmd.SysProcAttr, initdb.Dir, d.cmd.Dir = owner, owner, d.dir, d.dir
	if output, err := initdb.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("initdb: %w: %s", err, output)
	}
	if err := d.cmd.Start(); err != nil {
		return nil, err
	}
	for range 100 {
		if _, err = d.query(d.url("postgres"), "SELECT 1"); err == nil {
			return d, nil
		}
		time.Sleep(100 * time.Millisecond)
	}
	d.remove()
	return nil, err
}

// giveAway hands the directory to the postgres user if the bench runs as root, which the server refuses to.
func (d *database) giveAway() (*syscall.SysProcAttr, error) {
	if os.Getuid() != 0 {
		return new(syscall.SysProcAttr), nil
	}
	account, err := user.Lookup("postgres")
	if err != nil {
		return nil, err
	}
	uid, _ := strconv.Atoi(account.Uid)
	gid, _ := strconv.Atoi(account.Gid)
	return &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}, os.Chown(d.dir, uid, gid)
}

func (d *database) url(name string) string {
	return "postgres://bench@" + d.address + "/" + name + "?sslmode=disable"
}

func (d *database) query(url, sql string) (string, error) {
	output, err := exec.Command("psql", "-XAtc", sql, url).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("psql: %w: %s", err, output)
	}
	return strings.TrimSpace(string(output)), err
}

func (d *database) create() (url string, err error) {
	d.created++
	name := fmt.Sprint("ledger", d.created)
	_, err = d.query(d.url("postgres"), "CREATE DATABASE "+name)
	return d.url(name), err
}

// drop keeps a finished ledger's vacuum from slowing the next one.
func (d *database) drop(url string) {
	name, _, _ := strings.Cut(path.Base(url), "?")
	_, _ = d.query(d.url("postgres"), "DROP DATABASE "+name+" WITH (FORCE)")
}

func (d *database) bytes(url string) (int64, error) {
	size, err := d.query(url, "SELECT pg_database_size(current_database())")
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(size, 10, 64)
}

func (d *database) remove() {
	_ = d.cmd.Process.Signal(syscall.SIGQUIT)
	_ = d.cmd.Wait()
	_ = os.RemoveAll(d.dir)
}
