package e2e

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const (
	diskMB    = 96
	reserveMB = 40
	batchSize = 1000
)

// A smallDisk is a server whose store is on a tmpfs, and the units that it has acknowledged for user 7.
type smallDisk struct {
	*meterd
	root         string
	acknowledged int64
}

// mountTmpfs mounts in the namespace of a process that ends with its input,
// so the mount cannot outlive even a test that is killed.
func mountTmpfs(t *testing.T, megabytes int) string {
	t.Helper()
	dir := t.TempDir()
	holder := exec.Command(program(t, "unshare"), "--mount", "sh", "-c",
		fmt.Sprintf(`mount -t tmpfs -o size=%dm tmpfs "$0" && echo mounted && exec cat`, megabytes), dir)
	input, err := holder.StdinPipe()
	must(t, err)
	output, err := holder.StdoutPipe()
	must(t, err)
	holder.Stderr = holder.Stdout
	must(t, holder.Start())
	t.Cleanup(func() { _, _ = input.Close(), holder.Wait() })
	if line, _ := bufio.NewReader(output).ReadString('\n'); line != "mounted\n" {
		unavailable(t, "mounting a tmpfs needs root: "+line)
	}
	return fmt.Sprintf("/proc/%d/root%s", holder.Process.Pid, dir)
}

func startOnSmallDisk(t *testing.T) *smallDisk {
	t.Helper()
	d := &smallDisk{root: mountTmpfs(t, diskMB)}
	d.meterd = startMeterd(t, middayZone(), "DEFAULT_DAILY_LIMIT=unlimited",
		"DATA_DIR="+filepath.Join(d.root, "data"), fmt.Sprint("MIN_FREE_MB=", reserveMB))
	d.write(t).want(t, 200)
	return d
}

// bulkyName is an endpoint that does not compress.
func bulkyName() (name string) {
	for range 9 {
		name += rand.Text()
	}
	return name
}

func bulkyBatch(user string) string {
	events := make([]string, batchSize)
	for i := range events {
		events[i] = fmt.Sprintf(`{"user_id":%q,"endpoint":%q}`, user, bulkyName())
	}
	return `{"events":[` + strings.Join(events, ",") + `]}`
}

func (d *smallDisk) write(t *testing.T) reply {
	t.Helper()
	r := d.machine(t, "POST", "/usage/batch", bulkyBatch("7"))
	if r.status == 200 {
		d.acknowledged += batchSize
	}
	return r
}

// fillDisk takes space until so much is left, and returns what frees it again.
func fillDisk(t *testing.T, root string, leaveMB int64) (free func()) {
	t.Helper()
	var stats syscall.Statfs_t
	must(t, syscall.Statfs(root, &stats))
	size := int64(stats.Bavail)*int64(stats.Bsize) - leaveMB<<20 //nolint:unconvert // the types differ by system
	filler := filepath.Join(root, "filler")
	if err := os.WriteFile(filler, make([]byte, size), 0o600); !errors.Is(err, syscall.ENOSPC) {
		must(t, err)
	}
	return func() { must(t, os.Remove(filler)) }
}

func (d *smallDisk) isReady(t *testing.T) bool {
	t.Helper()
	return d.internal(t, "/readyz").status == 200
}

func (d *smallDisk) wantUsageRefused(t *testing.T) {
	t.Helper()
	eventually(t, "/readyz fails", func() bool { return !d.isReady(t) })
	const call = `{"user_id":7,"endpoint":"x","quantity":1}`
	for path, body := range map[string]string{"/usage": call, "/usage/consume": call, "/holds": call, "/usage/batch": bulkyBatch("7")} {
		wantDiskLow(t, d.machine(t, "POST", path, body))
	}
}

func wantDiskLow(t *testing.T, r reply) {
	t.Helper()
	if decode[struct{ Code string }](t, r.want(t, 503)).Code != "disk_low" || r.header.Get("Retry-After") == "" {
		t.Errorf("got %s with %v, want disk_low and Retry-After", r.body, r.header)
	}
}

func (d *smallDisk) wantReadsAndAdminWrites(t *testing.T) {
	t.Helper()
	d.wantAcknowledged(t)
	d.internal(t, "/healthz").want(t, 200)
	d.machine(t, "POST", "/usage/check", `{"user_id":7}`).want(t, 200)
	d.admin(t, "GET", "/usage/7/events", "").want(t, 200)
	d.admin(t, "GET", "/backup", "").want(t, 200)
	d.admin(t, "POST", "/quotas", `{"user_id":8,"daily_limit":5}`).want(t, 200)
}

func (d *smallDisk) wantAcknowledged(t *testing.T) {
	t.Helper()
	if used := d.used(t, "7"); used != d.acknowledged {
		t.Errorf("the store has %d units, and %d were acknowledged", used, d.acknowledged)
	}
}

// wantRecovery requires that writes resume, and that the disk holds all that was acknowledged.
func (d *smallDisk) wantRecovery(t *testing.T) {
	t.Helper()
	eventually(t, "/readyz passes", func() bool { return d.isReady(t) })
	d.write(t).want(t, 200)
	d.stop(syscall.SIGKILL)
	succeeds(t, d.command("verify"))
	d.start(t)
	d.wantAcknowledged(t)
	if limit := decode[struct{ Limit int }](t, d.machine(t, "POST", "/usage/check", `{"user_id":8}`)).Limit; limit != 5 {
		t.Errorf("the quota that was set on a full disk is %d, want 5", limit)
	}
}

func TestDiskFilledByAnotherFile(t *testing.T) {
	d := startOnSmallDisk(t)
	free := fillDisk(t, d.root, reserveMB/2)
	d.wantUsageRefused(t)
	d.wantReadsAndAdminWrites(t)
	free()
	d.wantRecovery(t)
}

func TestDiskFilledByUsage(t *testing.T) {
	d := startOnSmallDisk(t)
	free := fillDisk(t, d.root, reserveMB+20)
	// A compaction can give space back just after a refusal, so write until both signs show.
	eventually(t, "usage fills the disk", func() bool {
		r := d.write(t)
		if r.status != 200 {
			wantDiskLow(t, r)
		}
		return r.status != 200 && !d.isReady(t)
	})
	d.wantReadsAndAdminWrites(t)
	free()
	d.wantRecovery(t)
}

func TestDiskWithNoByteFree(t *testing.T) {
	d := startOnSmallDisk(t)
	free := fillDisk(t, d.root, 0)
	d.wantUsageRefused(t)
	wantDiskLow(t, d.admin(t, "PUT", "/plans/pro", `{}`))
	d.wantAcknowledged(t)

	d.stop(syscall.SIGKILL)
	output, err := d.command().CombinedOutput()
	if err == nil || strings.Count(string(output), "\n") != 1 || !strings.Contains(string(output), "no space left") {
		t.Errorf("starting on a full disk: %v, want one line that names the cause:\n%s", err, output)
	}
	free()
	d.start(t)
	d.wantReadsAndAdminWrites(t)
	d.wantRecovery(t)
}
