package main

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
)

//go:embed ui openapi.json
var embedded embed.FS

// assets holds one copy of each file, which all replies share.
var assets = func() map[string][]byte {
	contents := map[string][]byte{}
	names, _ := fs.Glob(embedded, "ui/*") // Embedded files cannot fail to be listed or read.
	for _, name := range append(names, "openapi.json") {
		contents[name], _ = embedded.ReadFile(name)
	}
	// Each request counts against RATE_LIMIT, so the page loads one script and one style sheet.
	contents["ui/page.js"] = joinModules(contents, "app.js")
	contents["ui/page.css"] = slices.Concat(contents["ui/base.css"], contents["ui/dialog.css"], contents["ui/report.css"])
	return contents
}()

var (
	importLine = regexp.MustCompile(`(?m)^import (\{[^}]*\}) from "\./(.+)";$`)
	exportWord = regexp.MustCompile(`(?m)^export ((?:async function|function|const|class) (\w+))`)
)

// joinModules makes one script of a module and all that it imports. Each keeps a scope of its own, and runs
// after its imports. It knows named imports and exported declarations, which is all that the page uses.
func joinModules(files map[string][]byte, entry string) []byte {
	script, joined := []byte("const modules = {};\n"), map[string]bool{}
	var join func(name string)
	join = func(name string) {
		if joined[name] {
			return
		}
		joined[name] = true
		source := string(files[pageFolder+name])
		for _, imported := range importLine.FindAllStringSubmatch(source, -1) {
			join(imported[2])
		}
		var exported []string
		for _, declared := range exportWord.FindAllStringSubmatch(source, -1) {
			exported = append(exported, declared[2])
		}
		source = exportWord.ReplaceAllString(importLine.ReplaceAllString(source, `const $1 = modules["$2"];`), "$1")
		script = fmt.Appendf(script, "\nmodules[%q] = (() => {\n%s\nreturn { %s };\n})();\n", name, source, strings.Join(exported, ", "))
	}
	join(entry)
	return script
}

// The page loads only its own files, runs no inline script, and cannot turn text into markup.
const pagePolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Types are listed because a scratch image has no MIME table, and a host's may be wrong.
var assetTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
	".json": "application/json",
}

// parseAssetName takes the embedded file's name from the path.
func parseAssetName(r *request) (string, error) {
	if r.URL.Path == "/ui" {
		return "ui/index.html", nil
	}
	return r.URL.Path[1:], nil
}

const pageFolder = "ui/"

type asset struct {
	name    string
	content []byte
}

func readAsset(_ context.Context, name string) (asset, error) {
	content, found := assets[name]
	if !found && name != pageFolder {
		return asset{}, notFound("the usage page has no such file; it is at /ui")
	}
	return asset{name, content}, nil
}

func (a *asset) send(x *exchange) error {
	if a.name == pageFolder {
		// The page's links are relative, so that it also works under a proxy's prefix.
		x.Header().Set("Location", "../ui")
		x.WriteHeader(http.StatusTemporaryRedirect)
		return nil
	}
	x.Header().Set("Content-Security-Policy", pagePolicy)
	x.Header().Set("X-Content-Type-Options", "nosniff")
	x.Header().Set("Referrer-Policy", "no-referrer")
	x.send(http.StatusOK, assetTypes[path.Ext(a.name)], a.content)
	return nil
}
