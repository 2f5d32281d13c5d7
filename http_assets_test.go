package main

import (
	"io/fs"
	"regexp"
	"strings"
	"testing"
)

// A browser would refuse a bad import in a module. In the joined script it would be undefined until it is used.
func TestPageModulesImportOnlyWhatIsExportedBeforeThem(t *testing.T) {
	script := newRig(t).stranger().get("/ui/page.js").want(200).text
	equal(t, "a line that was not rewritten", regexp.MustCompile(`(?m)^(import|export)\b.*`).FindString(script), "")

	names, err := fs.Glob(embedded, "ui/*.js")
	must(t, err)
	place := func(name string) int { return strings.Index(script, "\nmodules[\""+name+"\"] = ") }
	for _, path := range names {
		name := strings.TrimPrefix(path, pageFolder)
		if place(name) < 0 {
			t.Errorf("nothing imports %s", name)
		}
		for _, imported := range importLine.FindAllStringSubmatch(string(assets[path]), -1) {
			from := imported[2]
			if place(from) > place(name) {
				t.Errorf("%s and %s import each other", name, from)
			}
			for _, word := range regexp.MustCompile(`\w+`).FindAllString(imported[1], -1) {
				if !regexp.MustCompile(`(?m)^export [a-z ]+ ` + word + `\b`).Match(assets[pageFolder+from]) {
					t.Errorf("%s imports %s, which %s does not export", name, word, from)
				}
			}
		}
	}
}

func TestPageLoadsFromFourFiles(t *testing.T) {
	visitor := newRig(t).stranger()
	links := regexp.MustCompile(`(?:href|src)="(ui/[^"]+)"`).FindAllStringSubmatch(visitor.get("/ui").want(200).text, -1)
	equal(t, "files besides the page", len(links), 3)
	for _, link := range links {
		visitor.get("/" + link[1]).want(200)
	}

	sheets, err := fs.Glob(embedded, "ui/*.css")
	must(t, err)
	joined := visitor.get("/ui/page.css").text
	for _, sheet := range sheets {
		equal(t, sheet+" is in the page's style sheet", strings.Contains(joined, strings.TrimSpace(string(assets[sheet]))), true)
	}
}
