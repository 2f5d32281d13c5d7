package e2e

import (
	"debug/buildinfo"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// cloneRepository returns a clone by URL, as a user would make, and its commit.
func cloneRepository(t *testing.T) (dir, commit string) {
	t.Helper()
	git := program(t, "git")
	repository, err := filepath.Abs("..")
	must(t, err)
	dir = t.TempDir()
	succeeds(t, exec.Command(git, "clone", "--quiet", "--depth=1", "file://"+repository, dir))
	return dir, strings.TrimSpace(succeeds(t, exec.Command(git, "-C", dir, "rev-parse", "HEAD")))
}

func TestPackagingCrossCompiles(t *testing.T) {
	for _, target := range []string{"linux/amd64", "linux/arm64", "darwin/arm64"} {
		system, processor, _ := strings.Cut(target, "/")
		settings := []string{"CGO_ENABLED=0", "GOOS=" + system, "GOARCH=" + processor}
		file := filepath.Join(t.TempDir(), "meterd")
		build := exec.Command("go", "build", "-o", file, ".")
		build.Dir, build.Env = "..", append(os.Environ(), settings...)
		succeeds(t, build)
		info, err := buildinfo.ReadFile(file)
		must(t, err)
		for _, setting := range settings {
			if !strings.Contains(info.String(), setting) {
				t.Errorf("the binary for %s was built without %s", target, setting)
			}
		}
	}
}

func TestPackagingUnitsAreValidAndHardened(t *testing.T) {
	analyze := program(t, "systemd-analyze")
	dir := t.TempDir()
	// The service comes first, and alone, because the socket is optional.
	for _, name := range []string{"meterd.service", "meterd.socket"} {
		// verify wants the program to exist.
		unit, text := filepath.Join(dir, name), strings.Replace(shippedFile(t, name), "=/usr/local/bin/meterd\n", "="+binary+"\n", 1)
		must(t, os.WriteFile(unit, []byte(text), 0o600))
		must(t, os.Chmod(unit, 0o644))
		if output := succeeds(t, exec.Command(analyze, "verify", unit)); strings.Contains(output, "meterd.") {
			t.Errorf("systemd-analyze verify warns:\n%s", output)
		}
	}
	// The threshold is in tenths: an exposure of at most 2.0 out of 10.
	succeeds(t, exec.Command(analyze, "security", "--offline=true", "--threshold=20", filepath.Join(dir, "meterd.service")))
}

// A build context that lacks a tracked file or .git would lose its commit or be marked as modified.
func TestPackagingIgnoresOnlyWhatGitIgnores(t *testing.T) {
	patterns := func(path string) (list []string) {
		text, err := os.ReadFile(path)
		must(t, err)
		for line := range strings.Lines(string(text)) {
			if line = strings.Trim(line, "/\n"); line != "" && line[0] != '#' {
				list = append(list, line)
			}
		}
		return list
	}
	byGit := patterns("../.gitignore")
	for _, pattern := range patterns("../deploy/Dockerfile.dockerignore") {
		if !slices.Contains(byGit, pattern) {
			t.Errorf("the image's build leaves out %s, which git does not ignore", pattern)
		}
	}
}
