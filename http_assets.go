package main

import (
	"embed"
	"net/http"
	"path"
)

//go:embed ui openapi.json
var assets embed.FS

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

func (s *server) usagePage(c *call) error { return c.sendAsset("ui/index.html") }
func (s *server) openAPI(c *call) error   { return c.sendAsset("openapi.json") }

func (s *server) usagePageFile(c *call) error {
	name := c.r.PathValue("file")
	if name == "" {
		// The page's links are relative, so that it also works under a proxy's prefix.
		c.setHeader("Location", "../ui")
		return c.sendEmpty(http.StatusTemporaryRedirect)
	}
	return c.sendAsset("ui/" + name)
}

func (c *call) sendAsset(name string) error {
	content, err := assets.ReadFile(name)
	if err != nil {
		return notFound("the usage page has no such file; it is at /ui")
	}
	c.setHeader("Content-Security-Policy", pagePolicy)
	c.setHeader("X-Content-Type-Options", "nosniff")
	c.setHeader("Referrer-Policy", "no-referrer")
	c.send(http.StatusOK, assetTypes[path.Ext(name)], content)
	return nil
}
