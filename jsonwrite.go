package main

import (
	"encoding/json"
	"strconv"
	"time"

	"github.com/oklog/ulid/v2"
)

// A jsonWriter appends JSON with no reflection or allocation. Names are the
// program's own constants; the name "" stands for an array item or the top value.
type jsonWriter []byte

func (w *jsonWriter) name(name string) {
	out := *w
	if n := len(out); n > 0 && out[n-1] != '{' && out[n-1] != '[' && out[n-1] != ':' {
		out = append(out, ',')
	}
	if name != "" {
		out = append(append(append(out, '"'), name...), '"', ':')
	}
	*w = out
}

// callersName starts a member whose name needs escaping. Its value follows, with the name "".
func (w *jsonWriter) callersName(name string) {
	w.text("", name)
	*w = append(*w, ':')
}

func (w *jsonWriter) raw(name, value string) {
	w.name(name)
	*w = append(*w, value...)
}

func (w *jsonWriter) object(name string) { w.raw(name, "{") }
func (w *jsonWriter) array(name string)  { w.raw(name, "[") }
func (w *jsonWriter) endObject()         { *w = append(*w, '}') }
func (w *jsonWriter) endArray()          { *w = append(*w, ']') }
func (w *jsonWriter) null(name string)   { w.raw(name, "null") }

func (w *jsonWriter) bool(name string, value bool) { w.raw(name, strconv.FormatBool(value)) }

// flag writes a member only if it is true.
func (w *jsonWriter) flag(name string, set bool) {
	if set {
		w.bool(name, true)
	}
}

// members copies the members of an encoded object into one that was just opened.
func (w *jsonWriter) members(object []byte) { *w = append(*w, object[1:len(object)-1]...) }

func writeList[T any](w *jsonWriter, name string, items []T, writeMembers func(T)) {
	w.array(name)
	for _, item := range items {
		w.object("")
		writeMembers(item)
		w.endObject()
	}
	w.endArray()
}

func (w *jsonWriter) int(name string, n int64) {
	w.name(name)
	*w = strconv.AppendInt(*w, n, 10)
}

func (w *jsonWriter) intOrNull(name string, n int64, present bool) {
	if present {
		w.int(name, n)
	} else {
		w.null(name)
	}
}

func (w *jsonWriter) limit(name string, l limit) { w.intOrNull(name, int64(l), l.isFinite()) }

func (w *jsonWriter) text(name, text string) {
	w.name(name)
	w.quote(text)
}

func (w *jsonWriter) textOrNull(name, text string) {
	if text != "" {
		w.text(name, text)
	} else {
		w.null(name)
	}
}

func (w *jsonWriter) quote(text string) {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			escaped, _ := json.Marshal(text) // any string can be marshalled
			*w = append(*w, escaped...)
			return
		}
	}
	*w = append(append(append(*w, '"'), text...), '"')
}

func (w *jsonWriter) user(user userID) {
	if user.isNumber() {
		w.raw("user_id", string(user))
	} else {
		w.text("user_id", string(user))
	}
}

func (w *jsonWriter) id(name string, id ulid.ULID) {
	var encoded [ulid.EncodedSize]byte
	_ = id.MarshalTextTo(encoded[:]) // fails only for another size
	w.raw(name, `"`)
	*w = append(append(*w, encoded[:]...), '"')
}

func (w *jsonWriter) time(name string, instant time.Time) {
	w.raw(name, `"`)
	*w = append(instant.UTC().AppendFormat(*w, time.RFC3339Nano), '"')
}

func (w *jsonWriter) day(name string, d day) {
	w.raw(name, `"`)
	// RFC 3339 has a fast path in the time package, and a date alone does not.
	*w = d.midnightUTC().AppendFormat(*w, time.RFC3339)
	*w = append((*w)[:len(*w)-len("T00:00:00Z")], '"')
}
