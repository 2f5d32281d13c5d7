package main

import (
	"cmp"
	"context"
	"errors"
	"net/http"
)

// statusClientGone is nginx's status for a client that left, which is no failure of the server's.
const statusClientGone = 499

var errClientGone = &fault{code: codeClientGone, detail: "the connection was closed before the report was ready; keep it open until the reply"}

var faultStatus = map[faultCode]int{
	codeBadJSON:         http.StatusBadRequest,
	codeBadAdminKey:     http.StatusUnauthorized,
	codeBadMachineKey:   http.StatusUnauthorized,
	codeBadUserKey:      http.StatusUnauthorized,
	codeBadUserHeader:   http.StatusUnauthorized,
	codeForbidden:       http.StatusForbidden,
	codeBadPath:         http.StatusForbidden,
	codeNotFound:        http.StatusNotFound,
	codeWrongMethod:     http.StatusMethodNotAllowed,
	codeBodyTimeout:     http.StatusRequestTimeout,
	codeHoldClosed:      http.StatusConflict,
	codePlanInUse:       http.StatusConflict,
	codeDayClosed:       http.StatusConflict,
	codeTableFull:       http.StatusConflict,
	codeEventsRemoved:   http.StatusGone,
	codeBodyTooLarge:    http.StatusRequestEntityTooLarge,
	codeBadEncoding:     http.StatusUnsupportedMediaType,
	codeOverShare:       http.StatusTooManyRequests,
	codeInvalidValue:    http.StatusUnprocessableEntity,
	codeMissingField:    http.StatusUnprocessableEntity,
	codeUnknownField:    http.StatusUnprocessableEntity,
	codeInvalidBatch:    http.StatusUnprocessableEntity,
	codeKeyReused:       http.StatusUnprocessableEntity,
	codeTotalTooLarge:   http.StatusUnprocessableEntity,
	codeClientGone:      statusClientGone,
	codeProxyMisconfig:  http.StatusInternalServerError,
	codeUntrustedProxy:  http.StatusInternalServerError,
	codeInternal:        http.StatusInternalServerError,
	codeOverloaded:      http.StatusServiceUnavailable,
	codeDiskLow:         http.StatusServiceUnavailable,
	codeStoreNotWriting: http.StatusServiceUnavailable,
	codeOldProtocol:     http.StatusHTTPVersionNotSupported,
}

// challenges tell the receiver of a 401 what to send. A browser opens no login box for these schemes.
var challenges = map[faultCode]string{
	codeBadAdminKey:   `ApiKey header="X-Admin-Key"`,
	codeBadMachineKey: `ApiKey header="X-Machine-Key"`,
	codeBadUserKey:    "Bearer",
	codeBadUserHeader: "ProxyLogin",
}

// sendProblem answers with an RFC 9457 problem. Only a fault's own words reach the caller.
func (s *server) sendProblem(c *call, err error) {
	f, known := errors.AsType[*fault](hideDamage(err))
	if errors.Is(err, context.Canceled) {
		f = errClientGone
	} else if !known {
		s.log.Error("request failed", "request_id", c.id, "error", err)
		f = &fault{code: codeInternal, detail: "meterd failed; its log has the cause under this request's id"}
	}
	status := cmp.Or(faultStatus[f.code], http.StatusInternalServerError)
	if status == http.StatusServiceUnavailable {
		c.setHeader("Retry-After", "1")
	}
	if status == http.StatusUnauthorized {
		c.setHeader("WWW-Authenticate", challenges[f.code])
	}
	if c.deny(status, string(f.code)) {
		return
	}
	out := c.problem(status, f.detail)
	if f.field != "" {
		out.text("field", f.field)
	}
	if f.items != nil {
		writeList(out, "errors", f.items, func(item itemFault) {
			out.int("index", int64(item.index))
			out.text("code", string(item.code))
			out.text("field", item.field)
			out.text("detail", item.detail)
		})
	}
	_ = c.sendJSON(status)
}

// problem opens a reply with the members that every problem has. deny comes first.
func (c *call) problem(status int, detail string) *jsonWriter {
	out := c.reply()
	out.text("type", "about:blank")
	out.text("title", cmp.Or(http.StatusText(status), "Client Closed Request"))
	out.int("status", int64(status))
	out.text("code", c.code)
	out.text("detail", detail)
	return out
}
