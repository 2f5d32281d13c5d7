package main

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
)

// A handler serves a request that has passed its route's checks.
type handler func(*exchange) error

// typed makes a handler from a parser and a plain function, and is the only way that routes get one.
// The reply is sent as JSON with 200, unless it is one of the two kinds below.
func typed[In, Out any](parse func(*request) (In, error), handle func(context.Context, In) (Out, error)) handler {
	return func(x *exchange) error {
		in, err := parse(&x.request)
		if err != nil {
			return err
		}
		out, err := handle(x.context(), in)
		if err != nil {
			return err
		}
		status := http.StatusOK
		switch reply := any(&out).(type) {
		case rawReply:
			return reply.send(x)
		case headedReply:
			status = reply.head(x.Header())
		}
		return sendJSON(x, status, "application/json", &out)
	}
}

// A headedReply is JSON with headers or a status of its own.
type headedReply interface {
	head(http.Header) (status int)
}

// A rawReply is not JSON, and sends itself.
type rawReply interface {
	send(*exchange) error
}

type noContent struct{}

func (noContent) send(x *exchange) error {
	x.WriteHeader(http.StatusNoContent)
	return nil
}

// An exchange is one request and its response. Handlers never see it.
type exchange struct {
	http.ResponseWriter
	request
	server *server
	stats  *routeStats

	bodyRead bool
	endTurn  func() // It is set while the request has a turn.
	status   int
	code     string // why the request was refused
}

// Header is the response's. The request's is x.request.Header.
func (x *exchange) Header() http.Header { return x.ResponseWriter.Header() }

func (x *exchange) WriteHeader(status int) {
	x.status = status
	x.yieldTurn()
	if !x.bodyRead {
		skipBody(x.ResponseWriter, x.Request)
	}
	if x.role == roleKeyHolder {
		x.conn.move(connectionIdle) // A stop does not wait for a customer to read.
	}
	x.ResponseWriter.WriteHeader(status)
}

// yieldTurn frees the request's report or batch turn once the reply is ready, so that a slow reader keeps nobody waiting.
func (x *exchange) yieldTurn() {
	if x.endTurn != nil {
		x.endTurn()
		x.endTurn = nil
	}
}

func (x *exchange) send(status int, contentType string, body []byte) {
	x.Header()["Content-Type"] = []string{contentType}
	if x.Method == http.MethodGet {
		// A shared cache does not know that the key headers make a reply private.
		x.Header()["Cache-Control"] = []string{"no-store"}
	}
	x.body = field{}
	// A large reply that acknowledges no write is counted until it is read, and its connection may be closed to make room.
	if len(body) > smallReplyBytes && (x.Method == http.MethodGet || status >= http.StatusBadRequest) {
		if status >= http.StatusBadRequest {
			x.conn.move(connectionIdle)
		} else if x.role == roleOperator {
			x.conn.move(connectionOwed)
		}
		unread := &x.server.unreadReplies[x.role]
		unread.hold(x.conn, int64(cap(body)))
		defer unread.release(x.conn)
	}
	x.WriteHeader(status)
	_, _ = x.Write(body) // A client that has gone cannot be told.
}

// sendJSON relies on the encoder writing a value in one piece, and nothing if it fails.
func sendJSON[T any](x *exchange, status int, contentType string, reply *T) error {
	return newJSONEncoder(writerFunc(func(body []byte) (int, error) {
		x.send(status, contentType, body)
		return len(body), nil
	})).Encode(reply)
}

func newJSONEncoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }
