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

// readBody returns the body as it was sent, and whether that is gzip. A slow sender thus holds no decompressor.
func readBody(r *http.Request, most int, budget *bodyBudget) (sent []byte, packed bool, err error) {
	encoding := strings.ToLower(strings.Join(r.Header["Content-Encoding"], ","))
	packed = encoding == "gzip" || encoding == "x-gzip"
	if !packed && encoding != "" && encoding != "identity" {
		return nil, false, errBadEncoding
	}
	if r.ContentLength > int64(most) {
		return nil, false, bodyTooLarge(most)
	}
	sent, err = readUpTo(r.Body, make([]byte, 0, min(r.ContentLength+1, freeBodyBytes)), most, budget)
	if _, refused := errors.AsType[*fault](err); refused {
		return nil, false, err
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, false, &fault{code: codeBodyTimeout, detail: fmt.Sprintf("the request must arrive within %v", bodyTimeout)}
	} else if err != nil {
		return nil, false, &fault{code: codeBadJSON, detail: "the body was cut off; send it again"}
	}
	_ = r.Body.Close() // or net/http reads it once more before it replies
	return sent, packed, nil
}

// unpackBody applies the same size cap to the unpacked body as readBody did to the sent one.
func unpackBody(sent []byte, packed bool, most int, budget *bodyBudget) (body []byte, err error) {
	if !packed {
		if bytes.HasPrefix(sent, []byte("\x1f\x8b")) {
			return nil, &fault{code: codeBadJSON, detail: "the body looks like gzip; send it with Content-Encoding: gzip"}
		}
		return sent, nil
	}
	stream, err := gzip.NewReader(bytes.NewReader(sent))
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

// skipBody keeps net/http from waiting long for a body that nobody has read. It must come before the reply.
func skipBody(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength == 0 {
		return
	}
	// A small body comes on the heels of its headers, and reading it saves the connection.
	wait := 50 * time.Millisecond
	if r.ContentLength < 0 || r.ContentLength > 4<<10 {
		// A large one is not waited for. Reading on for a moment keeps a TCP reset from overtaking the reply.
		w.Header().Set("Connection", "close")
		wait = time.Second
	}
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(wait)) // fails only if the connection is gone
}
