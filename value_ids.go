package main

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/oklog/ulid/v2"
)

// The bounds on what callers send.
const (
	maxBodyBytes       = 64 << 10
	maxBatchBytes      = 1 << 20
	maxHeaderBytes     = 32 << 10
	maxBatchEvents     = 1000
	maxMethodOverrides = 8
	maxUserIDBytes     = 255
	maxEndpointBytes   = 256
	maxPlanNameBytes   = 64
	maxKeyChars        = 128
	maxNoteChars       = 500
	maxQuantity        = 1_000_000_000_000
	maxLimit           = 999_999_999_999_999 // a RateLimit field has at most 15 digits
	maxExactInteger    = 1 << 53             // JavaScript rounds integers past it
	maxWindowSeconds   = 86_400
	maxHoldSeconds     = 86_400
	maxRangeDays       = 366
	maxPageSize        = 1000
	maxEventLead       = 5 * time.Minute
	lateDays           = 35 // how long late events, retries and settles are taken
	lateWindow         = lateDays * 24 * time.Hour
	defaultPageSize    = 100
	defaultHoldTTL     = 300 * time.Second
	defaultRateWindow  = 60
)

// The bounds on tables and queues.
const (
	maxDayEndpoints        = 1000
	maxEndpointLimits      = 1000
	maxOpenHolds           = 1000
	maxPlans               = 1000
	maxBillingChanges      = 1000
	maxQueuedWrites        = 100_000
	maxBufferedBodies      = 32 << 20
	maxRefusalLines        = 5000 // in the log, each second
	maxBufferedLog         = 1 << 20
	maxAccountBytes        = 48 << 20
	maxCachedUserKeys      = 200_000
	maxRateUsers           = 200_000
	maxGateRepeats         = 32_768
	maxStreams             = 8
	maxRangeBreakdowns     = 1
	maxPageBytes           = 1 << 20 // ends a page of large items early
	maxRecordBytes         = 4 << 20 // well above the largest record, an audited quota
	maxAlertsAtOnce        = 16
	maxInternalConnections = 256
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

// isNumber reports whether every JSON reader holds the id exactly as a number.
func (u userID) isNumber() bool {
	const firstInexact = "9007199254740992"
	return allDigits(string(u)) && u[0] != '0' &&
		(len(u) < len(firstInexact) || len(u) == len(firstInexact) && u < firstInexact)
}

type planName string

func parsePlanName(text string) (planName, error) {
	if !isName(text, maxPlanNameBytes, "_.-") {
		return "", invalid("plan", "must be 1 to 64 letters, digits and _.- that start with a letter or digit")
	}
	return planName(text), nil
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

// An idempotencyKey makes a write safe to repeat. It is empty if none was sent.
type idempotencyKey string

func parseIdempotencyKey(text string) (idempotencyKey, error) {
	key, err := parseText("idempotency_key", text, maxKeyChars)
	return idempotencyKey(key), err
}

func parseText(field, text string, maxChars int) (string, error) {
	if strings.TrimSpace(text) == "" || utf8.RuneCountInString(text) > maxChars || !isPlainText(text) {
		return "", invalid(field, fmt.Sprintf("must be 1 to %d characters, none of them a control character", maxChars))
	}
	return text, nil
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

func isName(text string, maxBytes int, punctuation string) bool {
	return isToken(text, maxBytes, punctuation) && isAlphanumeric(text[0])
}

func isToken(text string, maxBytes int, punctuation string) bool {
	for i := range len(text) {
		if !isAlphanumeric(text[i]) && strings.IndexByte(punctuation, text[i]) < 0 {
			return false
		}
	}
	return text != "" && len(text) <= maxBytes
}

func isAlphanumeric(c byte) bool { return isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'z' }

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func allDigits(text string) bool {
	for i := range len(text) {
		if !isDigit(text[i]) {
			return false
		}
	}
	return text != ""
}

func isPlainText(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
}
