package main

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Downloads: the export and the backup.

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

// download streams a file from one view. After a failure it breaks the
// connection, so that the client cannot take a part for the whole.
func (s *server) download(c *call, contentType, fileName string, write func(view, io.Writer) error) error {
	if !c.r.ProtoAtLeast(1, 1) {
		return errOldProtocol
	}
	release, err := s.takeStream()
	if err != nil {
		return err
	}
	defer release()
	return s.meter.store.read(func(v view) error {
		closed, err := v.metaDay(metaClosed)
		if err != nil {
			return err
		}
		if closed != 0 {
			c.setHeader("X-Closed-Through", closed.String())
		}
		c.setHeader("Content-Disposition", `attachment; filename="`+fileName+`"`)
		c.setHeader("X-Content-Type-Options", "nosniff")
		c.send(http.StatusOK, contentType, nil)
		if c.r.Method == http.MethodHead {
			return nil
		}
		buffered := bufio.NewWriterSize(patientWriter{c}, 64<<10)
		if err := write(v, buffered); err != nil || buffered.Flush() != nil {
			s.log.Warn("download cut off", "request_id", c.id, "error", firstError(err, buffered.Flush()))
			panic(http.ErrAbortHandler)
		}
		return nil
	})
}

// A patientWriter lets a download take as long as its client keeps reading.
type patientWriter struct{ c *call }

func (w patientWriter) Write(data []byte) (int, error) {
	if err := http.NewResponseController(w.c).SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return 0, err
	}
	return w.c.Write(data)
}

func (s *server) backup(c *call) error {
	name := "meterd-" + c.began.UTC().Format("20060102T150405Z") + ".backup"
	return s.download(c, "application/octet-stream", name, view.writeBackup)
}

func (s *server) export(c *call) error {
	kind, days, err := parseExport(c)
	if err != nil {
		return err
	}
	format := cmp.Or(strings.ToLower(c.query.Get("format")), "csv")
	name := fmt.Sprintf("usage-%s-%s.%s", days.from, days.to, format)
	switch format {
	case "csv":
		return s.download(c, "text/csv; charset=utf-8", name, func(v view, w io.Writer) error { return writeCSV(v, w, kind, days) })
	case "jsonl":
		return s.download(c, "application/x-ndjson", name, func(v view, w io.Writer) error { return writeJSONL(v, w, kind, days) })
	}
	return invalid("format", "must be csv or jsonl")
}

func parseExport(c *call) (kind exportKind, days span, err error) {
	switch c.query.Get("group") {
	case "":
	case "user":
		kind = perUser
	default:
		return kind, days, invalid("group", "must be user, or be left out")
	}
	from, to, period := c.query.Get("from"), c.query.Get("to"), c.query.Get("period")
	if (period == "") == (from == "" && to == "") {
		return kind, days, &fault{code: codeInvalidValue, field: "period", detail: "send either period (YYYY-MM), or from and to (YYYY-MM-DD)"}
	}
	if period != "" {
		days, err = parseMonth(period)
		return perBillingCycle, days, err
	}
	days, err = parseSpan(from, to)
	return kind, days, err
}

func writeCSV(v view, w io.Writer, kind exportKind, days span) error {
	table := csv.NewWriter(w)
	record := []string{"user_id", "from", "to", "count", "quantity"}
	if kind == perEndpointAndDay {
		record[1], record[2] = "date", "endpoint"
	}
	if err := table.Write(record); err != nil {
		return err
	}
	dates := map[day]string{}
	date := func(d day) string {
		if dates[d] == "" {
			dates[d] = d.String()
		}
		return dates[d]
	}
	err := v.export(kind, days, func(row exportRow) error {
		record[0], record[1], record[2] = defuse(string(row.user), riskyUserID), date(row.days.from), defuse(string(row.endpoint), riskyEndpoint)
		if kind != perEndpointAndDay {
			record[2] = date(row.days.to)
		}
		record[3], record[4] = strconv.FormatInt(row.count, 10), strconv.FormatInt(row.quantity, 10)
		return table.Write(record)
	})
	table.Flush()
	return firstError(err, table.Error())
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

func writeJSONL(v view, w io.Writer, kind exportKind, days span) error {
	var line jsonWriter
	return v.export(kind, days, func(row exportRow) error {
		line = append(line[:0], '{')
		line.user(row.user)
		if kind == perEndpointAndDay {
			line.day("date", row.days.from)
			line.text("endpoint", string(row.endpoint))
		} else {
			row.days.render(&line)
		}
		row.render(&line)
		line = append(line, '}', '\n')
		_, err := w.Write(line)
		return err
	})
}
