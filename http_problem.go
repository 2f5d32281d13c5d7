package main

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"
)

var errClientGone = &fault{code: codeClientGone, detail: "the connection was closed before the report was ready; keep it open until the reply"}

// challenges tell the receiver of a 401 what to send. A browser opens no login box for these schemes.
var challenges = map[faultCode]string{
	codeBadAdminKey:   `ApiKey header="X-Admin-Key"`,
	codeBadMachineKey: `ApiKey header="X-Machine-Key"`,
	codeBadUserKey:    "Bearer",
	codeBadUserHeader: "ProxyLogin",
}

// A problem is an error as RFC 9457 has it.
type problem struct {
	Type           string        `json:"type"`
	Title          string        `json:"title"`
	Status         int           `json:"status"`
	Code           string        `json:"code"`
	Detail         string        `json:"detail"`
	Field          string        `json:"field,omitzero"`
	Errors         []itemProblem `json:"errors,omitzero"`
	*decisionReply               // of a refusal
}

type itemProblem struct {
	Index  int    `json:"index"`
	Code   string `json:"code"`
	Field  string `json:"field"`
	Detail string `json:"detail"`
}

// sendError answers with a problem, but for the two refusals that must have another form.
func (x *exchange) sendError(err error) {
	var p problem
	if refused, ok := errors.AsType[refusal](err); ok {
		p = x.refusalProblem(refused)
	} else {
		p = x.faultProblem(err)
	}
	if x.code = p.Code; x.isGate() {
		x.Header().Set("X-Gate-Reason", p.Code)
	}
	if status, bare := nginxStatus(&p); bare && x.URL.Path == nginxGatePath {
		x.WriteHeader(status)
	} else if p.Code == codeAddressLimit.name {
		x.send(p.Status, "text/plain; charset=utf-8", []byte(p.Detail))
	} else {
		p.Type, p.Title = "about:blank", cmp.Or(http.StatusText(p.Status), "Client Closed Request")
		_ = sendJSON(x, p.Status, "application/problem+json", &p) // A problem holds nothing that JSON cannot.
	}
}

func (x *exchange) refusalProblem(r refusal) problem {
	reply, status := newDecisionReply(r.outcome), http.StatusTooManyRequests
	if reply.head(x.Header()); r.wait != never {
		setRetryAfter(x.Header(), r.wait)
	}
	if r.reason == suspended && x.isGate() {
		status = http.StatusForbidden
	}
	return problem{Status: status, Code: string(r.reason), Detail: r.Error(), decisionReply: &reply}
}

// faultProblem lets only a fault's own words reach the caller. Any other error goes to the log.
func (x *exchange) faultProblem(err error) problem {
	f, known := errors.AsType[*fault](err)
	if errors.Is(err, context.Canceled) {
		f = errClientGone
	} else if !known {
		x.server.log.Error("request failed", "request_id", x.id, "error", err)
		f = &fault{code: codeInternal, detail: "meterd failed; its log has the cause under this request's id"}
	}
	p := problem{Status: f.code.status, Code: f.code.name, Detail: f.detail, Field: f.field}
	for _, item := range f.items {
		p.Errors = append(p.Errors, itemProblem{item.index, item.code.name, item.field, item.detail})
	}
	if p.Status == http.StatusServiceUnavailable || f.wait > 0 {
		setRetryAfter(x.Header(), f.wait)
	}
	if p.Status == http.StatusUnauthorized {
		x.Header()["WWW-Authenticate"] = []string{challenges[f.code]}
	}
	if f.code == codeOverShare {
		x.Header().Set("Connection", "close") // This also drops what the client has pipelined.
	}
	return p
}

func setRetryAfter(h http.Header, wait time.Duration) {
	h.Set("Retry-After", strconv.FormatInt(secondsUntil(wait), 10))
}
