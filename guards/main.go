// Guards proves that each security assessment depends on its guard. It takes
// the guards out one at a time, in an overlay that leaves the source as it is,
// and requires the assessment's test to fail.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const root = ".."

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "guards:", err)
		os.Exit(1)
	}
}

// run checks the named assessments, such as V07, or all of them.
func run(only []string) error {
	if err := checkCoverage(only); err != nil {
		return err
	}
	if output, err := goTest("-run=^TestV[0-9]"); err != nil {
		return fmt.Errorf("the assessments must pass with their guards in place:\n%s", output)
	}
	var failures []error
	for _, r := range removals {
		if len(only) > 0 && !slices.Contains(only, r.assessment) {
			continue
		}
		if err := r.check(); err != nil {
			failures = append(failures, fmt.Errorf("%s, %s: %w", r.assessment, r.file, err))
		} else {
			fmt.Printf("%s fails without its guard in %s\n", r.assessment, r.file)
		}
	}
	return errors.Join(failures...)
}

func checkCoverage(named []string) error {
	source, err := os.ReadFile(filepath.Join(root, "vuln_test.go"))
	if err != nil {
		return err
	}
	for _, match := range regexp.MustCompile(`func Test(V\d+)_`).FindAllSubmatch(source, -1) {
		named = append(named, string(match[1]))
	}
	for _, assessment := range named {
		if !slices.ContainsFunc(removals, func(r removal) bool { return r.assessment == assessment }) {
			return fmt.Errorf("%s has no row in removals.go", assessment)
		}
	}
	return nil
}

func (r removal) check() error {
	original, err := filepath.Abs(filepath.Join(root, r.file))
	if err != nil {
		return err
	}
	source, err := os.ReadFile(original)
	if err != nil {
		return err
	}
	if n := strings.Count(string(source), r.guard); n != 1 {
		return fmt.Errorf("the guard %q is there %d times, and must be there once", r.guard, n)
	}
	dir, err := os.MkdirTemp("", "guards")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	edited, overlay := filepath.Join(dir, r.file), filepath.Join(dir, "overlay.json")
	mapping, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{original: edited}})
	err = errors.Join(err, os.WriteFile(overlay, mapping, 0o600),
		os.WriteFile(edited, []byte(strings.Replace(string(source), r.guard, r.without, 1)), 0o600))
	if err != nil {
		return err
	}
	output, err := goTest("-overlay="+overlay, "-run=^Test"+r.assessment+"_")
	switch {
	case err == nil:
		return errors.New("the test passes without its guard")
	case !bytes.Contains(output, []byte("--- FAIL: Test"+r.assessment+"_")):
		return fmt.Errorf("the edit does not compile, or the test did not run:\n%s", output)
	}
	return nil
}

func goTest(flags ...string) ([]byte, error) {
	cmd := exec.Command("go", slices.Concat([]string{"test", "-count=1", "-vet=off", "-timeout=2m"}, flags, []string{"."})...)
	cmd.Dir = root
	return cmd.CombinedOutput()
}
