package main

import (
	"cmp"
	cryptorand "crypto/rand"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net/url"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/oklog/ulid/v2"
)

// A userID is an integer in decimal or a text id. 7 and "7" are one user.
type userID string

func parseUserID(text string) (userID, error) {
	isInvisible := func(r rune) bool { return r <= ' ' || r > '~' }
	digits := strings.TrimPrefix(text, "-")
	switch {
	case text == "" || len(text) > maxUserIDBytes || strings.ContainsFunc(text, isInvisible):
		return "", invalid("user_id", "must be an integer above 0, or 1 to 255 visible ASCII characters with no space")
	case text == "." || text == "..":
		return "", invalid("user_id", "must not be . or .., which cannot stand in a path")
	case allDigits(digits) && (digits != text || strings.Trim(digits, "0") == ""):
		return "", invalid("user_id", "must be above 0 if it is an integer")
	}
	return userID(text), nil
}

// An erased user's totals stay under a random id of this form.
const (
	erasedPrefix = "erased_"
	erasedLength = len(erasedPrefix) + 26
)

func newErasedID() userID { return userID(erasedPrefix + cryptorand.Text())[:erasedLength] }

func (u userID) isErased() bool {
	return len(u) == erasedLength && strings.TrimRight(string(u), "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567") == erasedPrefix
}

func (u userID) checkWritable() error {
	if u.isErased() {
		return invalid("user_id", "stands for an erased user, whose totals stay as they are")
	}
	return nil
}

type planName string

func parsePlanName(text string) (planName, error) {
	if !isName(text, maxPlanNameBytes, "_.-") {
		return "", invalid("plan", "must be 1 to 64 letters, digits and _.- that start with a letter or digit")
	}
	return planName(strings.Clone(text)), nil // A cached quota must not keep its whole request in memory.
}

// An endpoint is the caller's name for what was used.
type endpoint string

// otherEndpoints sums the endpoints that no longer fit in a user's day.
const otherEndpoints endpoint = "(other)"

func parseEndpoint(text string) (endpoint, error) {
	text = strings.TrimSpace(text)
	switch {
	case text == "":
		return "", invalid("endpoint", `must not be empty; name what was used, such as "GET /orders"`)
	case len(text) > maxEndpointBytes:
		return "", invalid("endpoint", fmt.Sprintf("must be at most %d bytes", maxEndpointBytes))
	case !isPlainText(text):
		return "", invalid("endpoint", "must not hold control characters")
	case endpoint(text) == otherEndpoints:
		return "", invalid("endpoint", "must not be (other), which names the sum of overflowing endpoints")
	}
	return endpoint(text), nil
}

// compareFold orders endpoints with case ignored, as endpoint limits match them.
func compareFold(a, b endpoint) int {
	for a != "" && b != "" {
		if a[0] == b[0] && a[0] < utf8.RuneSelf {
			a, b = a[1:], b[1:]
			continue
		}
		runeA, sizeA := utf8.DecodeRuneInString(string(a))
		runeB, sizeB := utf8.DecodeRuneInString(string(b))
		if order := cmp.Compare(unicode.ToLower(runeA), unicode.ToLower(runeB)); order != 0 {
			return order
		}
		a, b = a[sizeA:], b[sizeB:]
	}
	return cmp.Compare(len(a), len(b))
}

// includes reports whether usage of an endpoint counts under this one. The empty endpoint includes all.
func (e endpoint) includes(name endpoint) bool { return e == "" || compareFold(e, name) == 0 }

// An idempotencyKey makes a write safe to repeat. It is empty if none was sent.
type idempotencyKey string

func parseIdempotencyKey(text string) (idempotencyKey, error) {
	key, err := parseText("idempotency_key", text, maxKeyChars)
	return idempotencyKey(key), err
}

func parseULID(field, text string) (ulid.ULID, error) {
	id, err := ulid.ParseStrict(text)
	if err != nil {
		return ulid.ULID{}, invalid(field, "must be the 26 characters that meterd gave out")
	}
	return id, nil
}

// newULID makes an id that is unique but no secret. Unlike ulid.Make it takes no lock.
func newULID(now time.Time) (id ulid.ULID) {
	binary.BigEndian.PutUint64(id[:8], uint64(now.UnixMilli())<<16|rand.Uint64()>>48)
	binary.BigEndian.PutUint64(id[8:], rand.Uint64())
	return id
}

// A position orders one day's events, or the audit entries. It is a time in
// milliseconds and a 16-bit count, and rises even when the clock steps back.
type position uint64

func positionAt(now time.Time) position { return position(now.UnixMilli()) << 16 }

func (p position) time() time.Time { return time.UnixMilli(int64(p >> 16)).UTC() }

// eventID makes a ULID that says where its event is stored. The user's checksum
// keeps ids apart when several stores share out the users.
func eventID(at position, d day, user userID) (id ulid.ULID) {
	binary.BigEndian.PutUint64(id[:], uint64(at))
	binary.BigEndian.PutUint32(id[8:], uint32(d))
	binary.BigEndian.PutUint32(id[12:], crc32.ChecksumIEEE([]byte(user)))
	return id
}

func locateEvent(id ulid.ULID) (day, position) {
	return day(binary.BigEndian.Uint32(id[8:])), position(binary.BigEndian.Uint64(id[:]))
}

func parseText(field, text string, maxChars int) (string, error) {
	if strings.TrimSpace(text) == "" || utf8.RuneCountInString(text) > maxChars || !isPlainText(text) {
		return "", invalid(field, fmt.Sprintf("must be 1 to %d characters, none of them a control character", maxChars))
	}
	return text, nil
}

func isName(text string, maxBytes int, punctuation string) bool {
	return isToken(text, maxBytes, punctuation) && isAlphanumeric(text[0])
}

// isToken reports whether text is 1 to maxBytes letters, digits and bytes of the given punctuation.
func isToken(text string, maxBytes int, punctuation string) bool {
	isOther := func(r rune) bool { return r > '~' || !isAlphanumeric(byte(r)) && !strings.ContainsRune(punctuation, r) }
	return text != "" && len(text) <= maxBytes && !strings.ContainsFunc(text, isOther)
}

func isAlphanumeric(c byte) bool { return '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z' }

func allDigits(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool { return r < '0' || r > '9' })
}

func isPlainText(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

// cutToBytes shortens text without splitting a character.
func cutToBytes(text string, most int) string {
	if len(text) <= most {
		return text
	}
	for most > 0 && !utf8.RuneStart(text[most]) {
		most--
	}
	return text[:most]
}

// splitList takes commas, spaces and line ends alike.
func splitList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

func unescapeIfValid(text string) string {
	if decoded, err := url.PathUnescape(text); err == nil {
		return decoded
	}
	return text
}
