package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
)

var (
	errTooManyStreams = &fault{code: codeOverloaded, detail: fmt.Sprintf("%d exports, backups and overviews are running; try again", maxStreams)}
	errOldProtocol    = &fault{
		code:   codeOldProtocol,
		detail: "HTTP/1.0 cannot tell a cut-off download from a whole one; use HTTP/1.1 (in nginx, proxy_http_version 1.1)",
	}
)

func (s *server) takeStream() (release func(), err error) {
	select {
	case s.streams <- struct{}{}:
		return func() { <-s.streams }, nil
	default:
		return nil, errTooManyStreams
	}
}

// A download is a reply that is streamed as a file. write calls begin before its first byte.
type download struct {
	contentType, fileName string
	write                 func(begin func(closed day) error, w io.Writer) error
}

// send breaks the connection if the file fails midway, so that the client cannot take a part for the whole.
func (d *download) send(x *exchange) error {
	if !x.ProtoAtLeast(1, 1) {
		return errOldProtocol
	}
	release, err := x.server.takeStream()
	if err != nil {
		return err
	}
	defer release()
	buffered, begun := bufio.NewWriterSize(x, 64<<10), false
	err = unlessEnough(d.write(func(closed day) error {
		if begun = true; closed != 0 {
			x.Header().Set("X-Closed-Through", closed.String())
		}
		x.Header().Set("Content-Disposition", `attachment; filename="`+d.fileName+`"`)
		x.Header().Set("X-Content-Type-Options", "nosniff")
		if x.send(http.StatusOK, d.contentType, nil); x.Method == http.MethodHead {
			return errEnough
		}
		return nil
	}, buffered))
	if err == nil {
		err = buffered.Flush()
	}
	if err != nil && begun {
		x.server.log.Warn("download cut off", "request_id", x.id, "error", err)
		panic(http.ErrAbortHandler)
	}
	return err
}

func (s *server) backup(ctx context.Context, _ nothing) (download, error) {
	name := "meterd-" + s.clock().UTC().Format("20060102T150405Z") + ".backup"
	return download{"application/octet-stream", name, func(begin func(day) error, w io.Writer) error { return s.meter.backup(ctx, begin, w) }}, nil
}
