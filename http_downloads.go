package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
)

type exportRequest struct {
	kind   exportKind
	days   span
	format string
}

var exportTypes = map[string]string{"csv": "text/csv; charset=utf-8", "jsonl": "application/x-ndjson"}

func parseExport(r *request) (in exportRequest, err error) {
	from, to, period, group := r.query.Get("from"), r.query.Get("to"), r.query.Get("period"), r.query.Get("group")
	switch {
	case group != "" && group != "user":
		err = invalid("group", "must be user, or be left out")
	case (period == "") == (from == "" && to == ""):
		err = &fault{code: codeInvalidValue, field: "period", detail: "send either period (YYYY-MM), or from and to (YYYY-MM-DD)"}
	case period != "":
		in.kind = perBillingCycle
		in.days, err = parseMonth(period)
	default:
		if in.days, err = parseSpan(from, to); group == "user" {
			in.kind = perUser
		}
	}
	if in.format = cmp.Or(strings.ToLower(r.query.Get("format")), "csv"); exportTypes[in.format] == "" {
		err = firstError(err, invalid("format", "must be csv or jsonl"))
	}
	return in, err
}

func (s *server) export(ctx context.Context, in exportRequest) (download, error) {
	name := fmt.Sprintf("usage-%s-%s.%s", in.days.from, in.days.to, in.format)
	return download{exportTypes[in.format], name, func(begin func(day) error, w io.Writer) error {
		rows := func(visit func(exportRow) error) error { return s.meter.export(ctx, in.kind, in.days, begin, visit) }
		if in.format == "csv" {
			return writeCSV(w, in.kind, rows)
		}
		return writeJSONL(w, in.kind, rows)
	}}, nil
}

type exportRows func(visit func(exportRow) error) error

func writeCSV(w io.Writer, kind exportKind, rows exportRows) error {
	table := csv.NewWriter(w)
	record := []string{"user_id", "from", "to", "count", "quantity"}
	if kind == perEndpointAndDay {
		record[1], record[2] = "date", "endpoint"
	}
	_ = table.Write(record) // The writer keeps its error for table.Error.
	err := rows(func(row exportRow) error {
		record[0], record[1], record[2] = defuse(string(row.user), riskyUserID), row.days.from.String(), defuse(string(row.endpoint), riskyEndpoint)
		if kind != perEndpointAndDay {
			record[2] = row.days.to.String()
		}
		record[3], record[4] = strconv.FormatInt(row.Count, 10), strconv.FormatInt(row.Quantity, 10)
		return table.Write(record)
	})
	if err != nil {
		return err
	}
	table.Flush()
	return table.Error()
}

// Where the list separator is a semicolon, a spreadsheet starts a new cell after one.
// A user id's own apostrophes are marked too, so that two users never share a spelling.
var (
	riskyEndpoint = regexp.MustCompile(`(^|;)([\s"]*[=+\-@＝＋－＠])`)
	riskyUserID   = regexp.MustCompile(`(^|;)("*[=+\-@'])`)
)

// defuse puts an apostrophe before text that a spreadsheet would run as a formula.
func defuse(cell string, risky *regexp.Regexp) string {
	if cell == "" || isAlphanumeric(cell[0]) && !strings.Contains(cell, ";") {
		return cell
	}
	return risky.ReplaceAllString(cell, "$1'$2")
}

type exportLine struct {
	User     shownUser `json:"user_id"`
	Date     date      `json:"date,omitzero"`
	Endpoint endpoint  `json:"endpoint,omitzero"`
	From     *date     `json:"from,omitzero"`
	To       *date     `json:"to,omitzero"`
	total
}

func writeJSONL(w io.Writer, kind exportKind, rows exportRows) error {
	lines := newJSONEncoder(w)
	return rows(func(row exportRow) error {
		line := exportLine{User: shownUser(row.user), Endpoint: row.endpoint, total: row.total}
		if kind == perEndpointAndDay {
			line.Date = date(row.days.from)
		} else {
			line.From, line.To = new(date(row.days.from)), new(date(row.days.to))
		}
		// A closed export stays the same byte for byte, and it has always escaped <, > and & in such text.
		lines.SetEscapeHTML(strings.ContainsFunc(string(row.endpoint), func(r rune) bool { return r > '~' || r == '"' || r == '\\' }))
		return lines.Encode(&line)
	})
}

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
