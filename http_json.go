package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// A field is one member of a JSON object, with its value as it was written.
//
// encoding/json checks the syntax, but its decoder is too forgiving for money:
// it matches names in any case, keeps the last of two, and reads null as 0.
// So the checked text is split into fields here, and each is parsed by name.
type field struct{ name, raw string }

func parseJSON(body []byte) (field, error) {
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	if !utf8.Valid(body) {
		return field{}, &fault{code: codeBadJSON, detail: "the body is not UTF-8; send it as UTF-8 JSON"}
	}
	if !json.Valid(body) {
		cause := json.Unmarshal(body, new(json.RawMessage))
		return field{}, &fault{code: codeBadJSON, detail: fmt.Sprintf("the body must be one JSON object: %v", cause)}
	}
	return field{raw: string(bytes.TrimSpace(body))}, nil
}

// cutValue takes the next name or value from inside a valid object or array. It returns "" when none is left.
func cutValue(text string) (value, rest string) {
	for end, depth := 0, 0; end < len(text); end++ {
		switch text[end] {
		case '"':
			for end++; text[end] != '"'; end++ {
				if text[end] == '\\' {
					end++
				}
			}
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth < 0 {
				return strings.TrimSpace(text[:end]), ""
			}
		case ',', ':':
			if depth == 0 {
				return strings.TrimSpace(text[:end]), text[end+1:]
			}
		}
	}
	return "", ""
}

// eachField visits the members of an object. A name may appear only once.
func (f field) eachField(visit func(field) error) error {
	if f.raw[0] != '{' {
		if f.name == "" {
			return &fault{code: codeInvalidValue, detail: "expected a JSON object"}
		}
		return invalid(f.name, "must be a JSON object")
	}
	seen := make([]string, 0, 8)
	for quotedName, rest := cutValue(f.raw[1:]); quotedName != ""; quotedName, rest = cutValue(rest) {
		name, err := (field{"a field name", quotedName}).text()
		if err != nil {
			return err
		}
		if slices.Contains(seen, name) {
			return invalid(name, "appears twice; send it once")
		}
		seen = append(seen, name)
		member := field{name: name}
		member.raw, rest = cutValue(rest)
		if err := visit(member); err != nil {
			return err
		}
	}
	return nil
}

// onlyField returns the one member that an object must have.
func (f field) onlyField(name string) (found field, err error) {
	err = f.eachField(func(member field) error {
		if found = member; member.name != name {
			return member.unknown(name)
		}
		return nil
	})
	if err == nil && found.raw == "" {
		err = missing(name)
	}
	return found, err
}

func (f field) items(most int) ([]field, error) {
	if f.raw[0] != '[' {
		return nil, invalid(f.name, "must be a JSON array")
	}
	items := make([]field, 0, min(most, strings.Count(f.raw, "{")))
	for item, rest := cutValue(f.raw[1:]); item != ""; item, rest = cutValue(rest) {
		if len(items) == most {
			return nil, invalid(f.name, fmt.Sprintf("must hold at most %d items", most))
		}
		items = append(items, field{raw: item})
	}
	return items, nil
}

func (f field) isNull() bool { return f.raw == "null" }

func (f field) unknown(known string) error {
	name := cutToBytes(f.name, maxEndpointBytes)
	return &fault{code: codeUnknownField, field: name, detail: fmt.Sprintf("%q is not known here; this call takes %s", name, known)}
}

func (f field) text() (string, error) {
	if f.raw[0] != '"' {
		return "", invalid(f.name, "must be text in quotes")
	}
	if strings.IndexByte(f.raw, '\\') < 0 {
		return f.raw[1 : len(f.raw)-1], nil
	}
	// encoding/json turns half a surrogate pair into U+FFFD, which would merge different texts.
	for _, escape := range jsonEscape.FindAllStringSubmatch(f.raw, -1) {
		if escape[1] != "" {
			return "", invalid(f.name, `has a \u escape that is half of a surrogate pair`)
		}
	}
	var text string
	err := json.Unmarshal([]byte(f.raw), &text)
	return text, err
}

// jsonEscape matches a whole surrogate pair, else half of one as its group, else any other escape.
var jsonEscape = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f])|\\.`)

// fromText parses a field that must be a JSON string.
func fromText[T ~string | day | time.Time](f field, parse func(string) (T, error)) (value T, err error) {
	text, err := f.text()
	if err != nil {
		return value, err
	}
	return parse(text)
}

// A short exponent keeps the arithmetic in wholeNumber cheap.
var decimalNumber = regexp.MustCompile(`^\d{1,20}(\.\d{1,20})?([eE][+-]?\d{1,2})?$`)

// wholeNumber also reads 250.0 and 1e6, which is how some languages write integers.
func wholeNumber(raw string) (n int64, ok bool) {
	if n, err := strconv.ParseInt(raw, 10, 64); err == nil {
		return n, true
	}
	if !decimalNumber.MatchString(raw) {
		return 0, false
	}
	exact, ok := new(big.Rat).SetString(raw)
	if !ok || !exact.IsInt() || !exact.Num().IsInt64() {
		return 0, false
	}
	return exact.Num().Int64(), true
}

func (f field) integer(least, most int64) (int64, error) {
	n, ok := wholeNumber(f.raw)
	if !ok || n < least || n > most {
		return 0, f.mustBe(fmt.Sprintf("an integer from %d to %d", least, most))
	}
	return n, nil
}

// mustBe refuses a value that is not the bare number or word that it should be.
func (f field) mustBe(wanted string) error {
	if f.raw[0] == '"' {
		wanted += ", without quotes"
	} else if f.isNull() {
		wanted += ", not null"
	}
	return invalid(f.name, "must be "+wanted)
}

func (f field) bool() (bool, error) {
	if f.raw != "true" && f.raw != "false" {
		return false, f.mustBe("true or false")
	}
	return f.raw == "true", nil
}

func (f field) userID() (userID, error) {
	if f.raw[0] == '"' {
		return fromText(f, parseUserID)
	}
	if allDigits(f.raw) {
		return parseUserID(f.raw)
	}
	if n, ok := wholeNumber(f.raw); ok && n < maxExactInteger {
		return parseUserID(strconv.FormatInt(n, 10))
	}
	return parseUserID("")
}

func (f field) note() (string, error) {
	return fromText(f, func(text string) (string, error) { return parseText(f.name, strings.TrimSpace(text), maxNoteChars) })
}

// optionalNote takes null and empty text for none.
func (f field) optionalNote() (string, error) {
	if f.isNull() || f.raw == `""` {
		return "", nil
	}
	return f.note()
}

func (f field) day() (day, error) {
	return fromText(f, func(text string) (day, error) {
		d, err := parseDay(f.name, strings.TrimSpace(text))
		return max(d, 1), err // 0 stands for no day.
	})
}

// orCleared parses a field, or gives the zero value for null, which clears the setting.
func orCleared[T any](f field, parse func() (T, error)) (value T, err error) {
	if f.isNull() {
		return value, nil
	}
	return parse()
}
