package main

import (
	"context"
	"embed"
	"io/fs"
	"net/http"
	"path"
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
	return contents
}()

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
