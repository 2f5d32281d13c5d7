package main

import (
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
)

type exportRequest struct {
	export
	format string
}

var exportTypes = map[string]string{"csv": "text/csv; charset=utf-8", "jsonl": "application/x-ndjson"}

// exportColumns are those of a CSV. Their names are also those of an exportLine.
var exportColumns = map[exportGroup][]string{
	byDayAndEndpoint: {"user_id", "date", "endpoint", "count", "quantity"},
	byUser:           {"user_id", "from", "to", "count", "quantity"},
	byMeter:          {"user_id", "from", "to", "plan", "meter", "quantity", "included", "credited", "overage", "final"},
	byEndpoint:       {"user_id", "from", "to", "endpoint", "meter", "quantity", "final"},
}

func parseExport(r *request) (in exportRequest, err error) {
	from, to, period := r.query.Get("from"), r.query.Get("to"), r.query.Get("period")
	switch in.group, in.isInvoice = exportGroup(r.query.Get("group")), period != ""; {
	case exportColumns[in.group] == nil:
		err = invalid("group", "must be user, meter or endpoint, or be left out")
	case in.isInvoice != (from == "" && to == ""):
		err = &fault{code: codeInvalidValue, field: "period", detail: "send either period (YYYY-MM), or from and to (YYYY-MM-DD)"}
	case in.isInvoice:
		in.group = cmp.Or(in.group, byUser)
		in.days, err = parseMonth(period)
	case in.group == byMeter:
		err = invalid("group", "can be meter only with period, since what is included belongs to a billing cycle")
	default:
		if in.days, err = parseSpan(from, to); err == nil && in.group == byEndpoint && in.days.to-in.days.from >= maxEndpointSumDays {
			err = invalid("to", fmt.Sprintf("must be within %d days of from with group=endpoint; export the range in parts", maxEndpointSumDays))
		}
	}
	if in.format = cmp.Or(strings.ToLower(r.query.Get("format")), "csv"); exportTypes[in.format] == "" {
		err = firstError(err, invalid("format", "must be csv or jsonl"))
	}
	user, userErr := r.userFromQuery("user_id")
	in.user = user
	return in, firstError(err, userErr)
}

func (s *server) export(ctx context.Context, in exportRequest) (download, error) {
	name := fmt.Sprintf("usage-%s-%s.%s", in.days.from, in.days.to, in.format)
	return download{exportTypes[in.format], name, func(begin func(day) error, w io.Writer) error {
		rows := func(visit func(exportRow) error) error { return s.meter.export(ctx, in.export, begin, visit) }
		if in.format == "csv" {
			return writeCSV(w, exportColumns[in.group], rows)
		}
		return writeJSONL(w, in.group, rows)
	}}, nil
}

type exportRows func(visit func(exportRow) error) error

func writeCSV(w io.Writer, columns []string, rows exportRows) error {
	table, record := csv.NewWriter(w), make([]string, len(columns))
	_ = table.Write(columns) // The writer keeps its error for table.Error.
	err := rows(func(row exportRow) error {
		for i, column := range columns {
			record[i] = row.cell(column)
		}
		return table.Write(record)
	})
	if err != nil {
		return err
	}
	table.Flush()
	return table.Error()
}

func (row *exportRow) cell(column string) string {
	switch column {
	case "user_id":
		return defuse(string(row.user), riskyUserID)
	case "date", "from":
		return row.days.from.String()
	case "to":
		return row.days.to.String()
	case "endpoint":
		return defuse(string(row.endpoint), riskyEndpoint)
	case "plan":
		return string(row.plan)
	case "meter":
		return string(row.meter)
	case "count":
		return strconv.FormatInt(row.Count, 10)
	case "quantity":
		return strconv.FormatInt(row.Quantity, 10)
	case "included":
		return strconv.FormatInt(row.included, 10)
	case "credited":
		return strconv.FormatInt(row.credited, 10)
	case "overage":
		return strconv.FormatInt(row.overage, 10)
	}
	return strconv.FormatBool(row.final)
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
	From     *date     `json:"from,omitzero"`
	To       *date     `json:"to,omitzero"`
	Endpoint endpoint  `json:"endpoint,omitzero"`
	Meter    meterName `json:"meter,omitzero"`
	Count    int64     `json:"count,omitzero"`
	Quantity int64     `json:"quantity"`
	*invoiceParts
	Final *bool `json:"final,omitzero"`
}

type invoiceParts struct {
	Plan     *planName `json:"plan"`
	Included int64     `json:"included"`
	Credited int64     `json:"credited"`
	Overage  int64     `json:"overage"`
}

func writeJSONL(w io.Writer, group exportGroup, rows exportRows) error {
	lines := newJSONEncoder(w)
	return rows(func(row exportRow) error {
		line := exportLine{User: shownUser(row.user), Endpoint: row.endpoint, Meter: row.meter, Quantity: row.Quantity}
		if group == byDayAndEndpoint {
			line.Date = date(row.days.from)
		} else {
			line.From, line.To = new(date(row.days.from)), new(date(row.days.to))
		}
		if line.Final = nullUnless(row.meter != "", row.final); row.meter == "" {
			line.Count = row.Count
		}
		if group == byMeter {
			line.invoiceParts = &invoiceParts{nullIfZero(row.plan), row.included, row.credited, row.overage}
		}
		// A closed export stays the same byte for byte, and it has always escaped <, > and & in such text.
		lines.SetEscapeHTML(strings.ContainsFunc(string(row.endpoint), func(r rune) bool { return r > '~' || r == '"' || r == '\\' }))
		return lines.Encode(&line)
	})
}
