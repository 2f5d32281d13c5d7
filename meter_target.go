package main

import (
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/oklog/ulid/v2"
)

var (
	errBadPath = &fault{code: codeBadPath, detail: "the path must be UTF-8, with no bad escape, control character, or .. beside an escaped slash"}

	errUnclearPath = &fault{
		code:   codeBadPath,
		detail: "servers differ on which endpoint this request means; send it with no . or .. segment, backslash, escaped slash or method override",
	}
)

// A target is what an API's client asked a proxy for.
type target struct {
	methods []string // the request's own, then any that it asks to be taken for
	rawPath string
	name    endpoint // when no limit's pattern matches
}

func parseTarget(method, uri string, overrides []string) (*target, error) {
	uri, query, _ := strings.Cut(uri, "?")
	uri, _, _ = strings.Cut(uri, "#")
	decoded, err := url.PathUnescape(uri)
	if err != nil || !isPlainText(decoded) || !isPlainText(method) || hidesParent(uri) {
		return nil, errBadPath
	}
	t := &target{methods: []string{normalMethod(method)}, rawPath: uri}
	for _, override := range append(overrides, methodParameters(query)...) {
		for method := range strings.SplitSeq(override, ",") {
			t.methods = append(t.methods, normalMethod(method))
		}
	}
	if len(t.methods) > maxMethodOverrides {
		return nil, errUnclearPath
	}
	segments := splitPath(decoded, "/")
	for i, segment := range segments {
		if isIdentifier(segment) {
			segments[i] = "{id}"
		}
	}
	name := t.methods[0] + " " + path.Clean("/"+strings.Join(segments, "/"))
	t.name = endpoint(strings.TrimSpace(cutToBytes(name, maxEndpointBytes)))
	return t, nil
}

// PHP reads a dot, a space or a bracket in a parameter's name as an underscore.
var methodParameter = regexp.MustCompile(`(?i)(?:^|[&;])[ +]*[_.\[]method=([^&;]*)`)

func methodParameters(query string) (methods []string) {
	for part := range strings.SplitSeq(query, "&") {
		if part = unescapeIfValid(part); strings.Contains(strings.ToLower(part), "method=") {
			for _, match := range methodParameter.FindAllStringSubmatch(part, maxMethodOverrides) {
				methods = append(methods, match[1])
			}
		}
	}
	return methods
}

func unescapeIfValid(text string) string {
	if decoded, err := url.PathUnescape(text); err == nil {
		return decoded
	}
	return text
}

// splitPath returns a path's segments in lower case, without ;parameters and empty ones.
func splitPath(path, separators string) (segments []string) {
	for segment := range strings.FieldsFuncSeq(strings.ToLower(path), func(r rune) bool { return strings.ContainsRune(separators, r) }) {
		if segment, _, _ = strings.Cut(segment, ";"); segment != "" {
			segments = append(segments, segment)
		}
	}
	return segments
}

// endpointUnder names the target by the most specific pattern that matches it. Back ends read some
// spellings in different ways, so each reading is tried, and they must not lead to two limits.
func (t *target) endpointUnder(patterns []pattern) (endpoint, error) {
	if len(patterns) == 0 {
		return t.name, nil
	}
	if strings.Contains(t.rawPath, `\`) {
		return "", errUnclearPath
	}
	var found endpoint
	for _, path := range t.readings() {
		if slices.Contains(path, ".") || slices.Contains(path, "..") {
			return "", errUnclearPath
		}
		for _, method := range t.methods {
			i := slices.IndexFunc(patterns, func(p pattern) bool { return p.matches(method, path) })
			if i < 0 {
				continue
			}
			if found != "" && found != patterns[i].limit.endpoint {
				return "", errUnclearPath
			}
			found = patterns[i].limit.endpoint
		}
	}
	if found == "" || compareFold(found, t.name) == 0 {
		return t.name, nil
	}
	return found, nil
}

// readings returns the path's segments as each kind of back end would see them.
func (t *target) readings() [][]string {
	plain := splitPath(t.rawPath, "/")
	readings := [][]string{plain}
	if strings.Contains(t.rawPath, "%") {
		// Some decode before they split, some take a backslash for a slash, and some decode twice.
		decoded := unescapeIfValid(t.rawPath)
		readings = append(readings, splitPath(decoded, "/"), splitPath(unescapeIfValid(decoded), `/\`))
		for i, segment := range plain {
			plain[i] = strings.ToLower(strings.TrimSpace(unescapeIfValid(segment)))
		}
	}
	if strings.HasPrefix(t.rawPath, "//") && len(plain) > 0 {
		readings = append(readings, plain[1:]) // A URL parser takes the first segment for a host.
	}
	return readings
}

// hidesParent finds a ".." beside an escaped slash. The gate would follow it and
// most back ends would not, so the client could choose what it is charged for.
func hidesParent(rawPath string) bool {
	if !strings.Contains(rawPath, "%") {
		return false
	}
	for segment := range strings.SplitSeq(rawPath, "/") {
		decoded, _ := url.PathUnescape(segment)
		for part := range strings.SplitSeq(decoded, "/") {
			if name, _, _ := strings.Cut(part, ";"); name == ".." && part != decoded {
				return true
			}
		}
	}
	return false
}

// isIdentifier reports whether a path segment is a number, a UUID or a ULID.
func isIdentifier(segment string) bool {
	switch {
	case allDigits(segment):
		return true
	case len(segment) == ulid.EncodedSize:
		_, err := ulid.ParseStrict(segment)
		return err == nil
	}
	const shape = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"
	if len(segment) != len(shape) {
		return false
	}
	for i := range len(shape) {
		if c := segment[i]; (c == '-') != (shape[i] == '-') || c != '-' && !isDigit(c) && (c < 'a' || c > 'f') {
			return false
		}
	}
	return true
}
