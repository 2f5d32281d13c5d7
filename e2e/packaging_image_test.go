package e2e

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// An image is the Dockerfile's last stage, laid out in a directory with no container engine.
type image struct {
	root, commit            string
	user                    syscall.Credential
	env                     []string
	entrypoint, healthCheck []string
	volume, port            string
}

func parseOwner(t *testing.T, text string) (owner syscall.Credential) {
	t.Helper()
	_, err := fmt.Sscanf(text, "%d:%d", &owner.Uid, &owner.Gid)
	must(t, err)
	return owner
}

// assembleImage runs the build stage's commands in a clone, with /out moved
// to a temporary directory, and then follows the last stage.
func assembleImage(t *testing.T) *image {
	t.Helper()
	if os.Geteuid() != 0 {
		unavailable(t, "chroot needs root")
	}
	text, err := os.ReadFile("../deploy/Dockerfile")
	must(t, err)
	buildStage, lastStage, found := strings.Cut(string(text), "\nFROM scratch\n")
	if !found {
		t.Fatal("the image is not FROM scratch")
	}
	clone, commit := cloneRepository(t)
	moveOut := strings.NewReplacer("/out/", t.TempDir()+"/")
	for line := range strings.Lines(moveOut.Replace(buildStage)) {
		if script, isRun := strings.CutPrefix(line, "RUN "); isRun {
			step := exec.Command("sh", "-c", script)
			step.Dir = clone
			succeeds(t, step)
		}
	}
	img := &image{root: t.TempDir(), commit: commit}
	must(t, os.Chmod(img.root, 0o755))
	for line := range strings.Lines(moveOut.Replace(lastStage)) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			img.follow(t, line)
		}
	}
	return img
}

func (img *image) follow(t *testing.T, line string) {
	t.Helper()
	switch instruction, rest, _ := strings.Cut(line, " "); instruction {
	case "COPY":
		img.copyIn(t, strings.Fields(rest))
	case "USER":
		img.user = parseOwner(t, rest)
	case "ENV":
		img.env = append(img.env, strings.Fields(rest)...)
	case "VOLUME":
		img.volume = rest
	case "EXPOSE":
		img.port = rest
	case "ENTRYPOINT":
		must(t, json.Unmarshal([]byte(rest), &img.entrypoint))
	case "HEALTHCHECK":
		_, command, _ := strings.Cut(rest, "CMD ")
		must(t, json.Unmarshal([]byte(command), &img.healthCheck))
	default:
		t.Fatalf("this test cannot follow %q", line)
	}
}

func (img *image) copyIn(t *testing.T, words []string) {
	t.Helper()
	from, to := words[len(words)-2], filepath.Join(img.root, words[len(words)-1])
	succeeds(t, exec.Command("sh", "-c", `umask 022 && mkdir -p "${1%/*}" && cp -RL "$0" "$1" && chmod a+rX "$1"`, from, to))
	for _, word := range words {
		if text, found := strings.CutPrefix(word, "--chown="); found {
			owner := parseOwner(t, text)
			must(t, os.Chown(to, int(owner.Uid), int(owner.Gid)))
		}
	}
}

// command runs as the image's user, with only the image's files and environment.
func (img *image) command(argv []string, args ...string) *exec.Cmd {
	return &exec.Cmd{
		Path: argv[0], Args: slices.Concat(argv, args), Dir: "/", Env: img.env,
		SysProcAttr: &syscall.SysProcAttr{Chroot: img.root, Credential: &img.user},
	}
}

func TestPackagingImageServesInAChroot(t *testing.T) {
	img := assembleImage(t)
	if img.user.Uid == 0 || img.user.Gid == 0 || img.port != "8080" ||
		!slices.Contains(img.env, "LISTEN_ADDR=:8080") || !slices.Contains(img.env, "DATA_DIR="+img.volume) {
		t.Fatalf("want a user other than root, port 8080 and the store on the volume, got %+v", img)
	}
	if version := succeeds(t, img.command(img.entrypoint, "version")); !strings.HasPrefix(version, "meterd "+img.commit+" (") {
		t.Errorf("got %q, want commit %s", version, img.commit)
	}

	// A chroot shares the host's ports, so only the addresses differ from the image's.
	m := newMeterd(t)
	img.env = append(img.env, "LISTEN_ADDR="+m.address, "INTERNAL_ADDR="+m.internalAddress, "TIMEZONE=Asia/Kathmandu", "MIN_FREE_MB=1")
	failsSaying(t, img.command(img.healthCheck), "cannot reach")
	start := func() {
		m.process = startProcess(t, img.command(img.entrypoint), m.address)
		eventually(t, "the health check passes", func() bool { return img.command(img.healthCheck).Run() == nil })
	}
	start()
	generated, err := os.ReadFile(filepath.Join(img.root, img.volume, "machine.key"))
	must(t, err)
	key := strings.TrimSpace(string(generated))
	consume := func() reply {
		return send(t, "POST", m.url("/usage/consume"), `{"user_id":7,"endpoint":"GET /orders","idempotency_key":"once"}`,
			"X-Machine-Key", key).want(t, 200)
	}
	consume()
	status := send(t, "GET", m.url("/quotas/7"), "", "X-Machine-Key", key).want(t, 200)
	resets := decode[struct {
		At time.Time `json:"resets_at"`
	}](t, status).At
	if got := resets.Format(time.TimeOnly); got != "18:15:00" {
		t.Errorf("the day ends at %s UTC, which is not midnight in Kathmandu", got)
	}
	send(t, "GET", m.url("/ui"), "").want(t, 200)
	succeeds(t, img.command(img.entrypoint, "backup", img.volume+"/meterd.backup"))
	backup := succeeds(t, img.command(img.entrypoint, "backup", "-"))
	must(t, os.WriteFile(filepath.Join(img.root, "backup"), []byte(backup), 0o644))
	if said := succeeds(t, img.command(img.entrypoint, "restore", "/backup", "-data-dir", img.volume+"/restored")); !strings.Contains(said, " 1 events") {
		t.Errorf("the restore said %q", said)
	}

	if code := m.stop(syscall.SIGTERM); code != 0 {
		t.Errorf("meterd exited with %d:\n%s", code, m.log())
	}
	succeeds(t, img.command(img.entrypoint, "verify"))
	start()
	if !decode[struct{ Duplicate bool }](t, consume()).Duplicate {
		t.Error("the volume did not keep the first call")
	}
	m.stop(syscall.SIGTERM)
	t.Run("CA roots", func(t *testing.T) { wantRootsInUse(t, img, m, key) })
}

// wantRootsInUse adds a receiver's certificate to the image's bundle, and requires that an alert reaches it.
func wantRootsInUse(t *testing.T, img *image, m *meterd, key string) {
	t.Helper()
	receiver := new(alertReceiver)
	receiver.status.Store(http.StatusOK)
	server := httptest.NewTLSServer(receiver)
	defer server.Close()
	bundle, err := os.OpenFile(filepath.Join(img.root, "etc/ssl/certs/ca-certificates.crt"), os.O_APPEND|os.O_WRONLY, 0)
	must(t, err)
	must(t, errors.Join(pem.Encode(bundle, &pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), bundle.Close()))

	img.env = append(img.env, "WEBHOOK_URL="+server.URL, "WEBHOOK_SECRET="+alertSecret)
	m.process = startProcess(t, img.command(img.entrypoint), m.address)
	send(t, "POST", m.url("/usage"), `{"user_id":8,"endpoint":"x","quantity":800}`, "X-Machine-Key", key).want(t, 201)
	wantAlerts(t, receiver.await(t, 1, http.StatusOK), "8@80")
}
