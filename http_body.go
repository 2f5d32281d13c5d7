package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"
)

var (
	errBusyReading = &fault{code: codeOverloaded, detail: "too many large bodies are being read; nothing was stored, so try again"}
	errBadEncoding = &fault{code: codeBadEncoding, detail: "Content-Encoding must be gzip, or be left out"}
)

// freeBodyBytes is how much of a body is not counted in the budget.
const freeBodyBytes = 2 << 10

// A bodyBudget is one request's share of the memory that all large bodies may take.
type bodyBudget struct {
	shared *atomic.Int64
	taken  int64
}

func (b *bodyBudget) take(bytes int) bool {
	b.taken += int64(bytes)
	return b.shared.Add(int64(bytes)) <= maxBufferedBodies
}

func (b *bodyBudget) release() {
	if b.taken > 0 {
		b.shared.Add(-b.taken)
	}
}

// A rawBody is a request's body as it was sent.
type rawBody struct {
	bytes  []byte
	packed bool
}

// readBody unpacks nothing, so that a slow sender holds no decompressor.
func readBody(r *http.Request, most int, budget *bodyBudget) (raw rawBody, err error) {
	encoding := strings.ToLower(strings.Join(r.Header["Content-Encoding"], ","))
	packed := encoding == "gzip" || encoding == "x-gzip"
	if !packed && encoding != "" && encoding != "identity" {
		return raw, errBadEncoding
	}
	if r.ContentLength > int64(most) {
		return raw, bodyTooLarge(most)
	}
	body, err := readUpTo(r.Body, make([]byte, 0, min(r.ContentLength+1, freeBodyBytes)), most, budget)
	if _, refused := errors.AsType[*fault](err); refused {
		return raw, err
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		return raw, &fault{code: codeBodyTimeout, detail: fmt.Sprintf("the request must arrive within %v", bodyTimeout)}
	} else if err != nil {
		return raw, &fault{code: codeBadJSON, detail: "the body was cut off; send it again"}
	}
	_ = r.Body.Close() // or net/http reads it once more before it replies
	return rawBody{body, packed}, nil
}

// unpack holds the body to the same cap as it was sent under.
func (raw rawBody) unpack(most int, budget *bodyBudget) (body []byte, err error) {
	if !raw.packed {
		if bytes.HasPrefix(raw.bytes, []byte("\x1f\x8b")) {
			return nil, &fault{code: codeBadJSON, detail: "the body looks like gzip; send it with Content-Encoding: gzip"}
		}
		return raw.bytes, nil
	}
	stream, err := gzip.NewReader(bytes.NewReader(raw.bytes))
	if err == nil {
		body, err = readUpTo(stream, nil, most, budget)
	}
	if _, refused := errors.AsType[*fault](err); err != nil && !refused {
		return nil, &fault{code: codeBadJSON, detail: "Content-Encoding is gzip, but the body is not a whole gzip stream: " + err.Error()}
	}
	return body, err
}

// readUpTo grows its buffer only as bytes arrive, so a slow sender holds little memory.
func readUpTo(source io.Reader, buffer []byte, most int, budget *bodyBudget) ([]byte, error) {
	for {
		if len(buffer) == cap(buffer) {
			size := max(2*len(buffer), freeBodyBytes)
			if size >= most {
				size = most + 1 // One byte more shows that the body is too large.
			}
			if len(buffer) > 0 && !budget.take(size-len(buffer)) {
				return nil, errBusyReading
			}
			buffer = append(make([]byte, 0, size), buffer...)
		}
		n, err := source.Read(buffer[len(buffer):cap(buffer)])
		if buffer = buffer[:len(buffer)+n]; len(buffer) > most {
			return nil, bodyTooLarge(most)
		} else if errors.Is(err, io.EOF) {
			return buffer, nil
		} else if err != nil {
			return nil, err
		}
	}
}

func bodyTooLarge(most int) error {
	return &fault{code: codeBodyTooLarge, detail: fmt.Sprintf("the body must be at most %d KiB, unpacked", most>>10)}
}

// skipBody precedes a reply to a request whose body was not read, for which net/http would wait.
func skipBody(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength == 0 {
		return
	}
	// A small body comes on the heels of its headers, and reading it saves the connection.
	wait := 50 * time.Millisecond
	if r.ContentLength < 0 || r.ContentLength > 4<<10 {
		// The reply goes first. Reading on for a moment keeps a reset from overtaking it.
		w.Header().Set("Connection", "close")
		wait = time.Second
	}
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(wait)) // fails only if the connection is gone
}

// withoutBodies is for a handler that reads no body.
func withoutBodies(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		skipBody(w, r)
		next.ServeHTTP(w, r)
	})
}
