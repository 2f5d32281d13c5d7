package main

import (
	"fmt"
	"go/ast"
	"go/build"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A layer is the files with some prefixes. They may refer to each other, and to the layers in mayUse.
type layer struct{ prefixes, mayUse, mayNotImport string }

var layers = []layer{
	{"main", "http store postgres meter limiter value", ""},
	{"http", "meter limiter value", "pebble pgx"},
	{"store", "meter limiter value", "net/http pgx"},
	{"postgres", "meter limiter value", "net/http pebble"},
	{"meter limiter", "value", "net/http pebble pgx"},
	{"value", "", "net/http pebble pgx"},
}

func filePrefix(path string) string {
	prefix, _, _ := strings.Cut(strings.TrimSuffix(filepath.Base(path), ".go"), "_")
	return prefix
}

// checkLayers type-checks the package with some files added, and returns each breach of the layers.
func checkLayers(t *testing.T, added map[string]string) (breaches []string) {
	t.Helper()
	paths, err := filepath.Glob("*.go")
	must(t, err)
	positions, builder := token.NewFileSet(), build.Default
	builder.BuildTags = []string{buildTag}
	var files []*ast.File
	for _, path := range slices.AppendSeq(paths, maps.Keys(added)) {
		if isBuilt, _ := builder.MatchFile(".", path); strings.HasSuffix(path, "_test.go") || !isBuilt && added[path] == "" {
			continue
		}
		source := []byte(added[path])
		if len(source) == 0 {
			source, err = os.ReadFile(path)
			must(t, err)
		}
		file, err := parser.ParseFile(positions, path, source, parser.SkipObjectResolution)
		must(t, err)
		files = append(files, file)
	}
	info := &types.Info{Uses: map[*ast.Ident]types.Object{}}
	checked, err := (&types.Config{Importer: compiledImporter(t, positions)}).Check("main", positions, files, info)
	must(t, err)

	for _, file := range files {
		path := positions.File(file.Pos()).Name()
		i := slices.IndexFunc(layers, func(l layer) bool { return slices.Contains(strings.Fields(l.prefixes), filePrefix(path)) })
		if i < 0 {
			breaches = append(breaches, path+" belongs to no layer")
			continue
		}
		for _, imported := range file.Imports {
			if slices.ContainsFunc(strings.Fields(layers[i].mayNotImport), func(banned string) bool { return strings.Contains(imported.Path.Value, banned) }) {
				breaches = append(breaches, path+" imports "+imported.Path.Value)
			}
		}
		for node := range ast.Preorder(file) {
			name, _ := node.(*ast.Ident)
			if used := info.Uses[name]; used != nil && used.Pkg() == checked {
				if home := positions.File(used.Pos()).Name(); !slices.Contains(strings.Fields(layers[i].prefixes+" "+layers[i].mayUse), filePrefix(home)) {
					breaches = append(breaches, fmt.Sprintf("%s uses %s of %s", path, name, home))
				}
			}
		}
	}
	return breaches
}

// compiledImporter reads dependencies from the build cache, which is far quicker than their source.
func compiledImporter(t *testing.T, positions *token.FileSet) types.Importer {
	t.Helper()
	listed, err := exec.Command("go", "list", "-tags", buildTag, "-export", "-deps", "-f", "{{.ImportPath}}={{.Export}}", ".").Output()
	must(t, err)
	exports := parseSettings(strings.Split(string(listed), "\n"))
	return importer.ForCompiler(positions, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
}

func TestNoReferenceRunsUpward(t *testing.T) {
	equal(t, "breaches", strings.Join(checkLayers(t, nil), "\n"), "")
}

func TestLayerCheckFindsEachKindOfBreach(t *testing.T) {
	breaches := checkLayers(t, map[string]string{
		"helpers.go": "package main",
		"meter_x.go": `package main; import "net/http"; var _, _ = http.StatusOK, tableEvents`,
		"http_x.go":  "package main; func _(m *meter) { _ = m.ledger.(*embeddedLedger) }",
		"value_x.go": "package main; func _() { _ = lower().spare }",
		"value_y.go": "package main; func lower() (l *limiter[int]) { return }",
	})
	contains(t, strings.Join(breaches, "\n"), "helpers.go belongs to no layer", `meter_x.go imports "net/http"`,
		"meter_x.go uses tableEvents of store_layout.go", "http_x.go uses embeddedLedger of store_ledger.go", "value_x.go uses spare of limiter.go")
}

func TestDefaultBuildLinksNoDriver(t *testing.T) {
	linked, err := exec.Command("go", "list", "-deps", ".").Output()
	must(t, err)
	equal(t, "pebble and pgx are linked", [2]bool{strings.Contains(string(linked), "pebble"), strings.Contains(string(linked), "pgx")}, [2]bool{true, false})
}
