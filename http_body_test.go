package main

import (
	"compress/gzip"
	"io"
	"strings"
	"testing"
)

func gzipped(t *testing.T, text string) string {
	t.Helper()
	var packed strings.Builder
	w := gzip.NewWriter(&packed)
	_, err := io.WriteString(w, text)
	must(t, firstError(err, w.Close()))
	return packed.String()
}

func TestGzipBodyIsRead(t *testing.T) {
	r := newRig(t)
	body := usageBody("7", "a")
	for _, name := range []string{"gzip", "GZIP", "x-gzip"} {
		r.machine().with("Content-Encoding", name).send("POST", "/usage", gzipped(t, body)).want(201)
	}
	r.machine().with("Content-Encoding", "gzip").send("POST", "/usage", gzipped(t, body[:9])+gzipped(t, body[9:])).want(201)
	r.machine().with("Content-Encoding", "identity").send("POST", "/usage", body).want(201)
	r.status("7").want(200, `"used":5`)
}

func TestUnreadableEncodingIsNamed(t *testing.T) {
	r := newRig(t)
	body := usageBody("7", "a")
	packed := gzipped(t, body)
	r.unchanged(func() {
		for _, name := range []string{"br", "deflate", "zstd", "gzip, gzip"} {
			r.machine().with("Content-Encoding", name).send("POST", "/usage", packed).want(415, `"code":"unsupported_encoding"`)
		}
		wrongSum := packed[:len(packed)-8] + "sum!" + packed[len(packed)-4:]
		for _, broken := range []string{"", body, packed[:15], packed[:len(packed)-1], wrongSum, packed + "more than a header"} {
			contains(t, r.machine().with("Content-Encoding", "gzip").send("POST", "/usage", broken).want(400).field("detail"), "whole gzip stream")
		}
		contains(t, r.machine().send("POST", "/usage", packed).want(400).field("detail"), "Content-Encoding: gzip")
	})
}
