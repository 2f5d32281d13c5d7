package main

import (
	"cmp"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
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
		if identifier.MatchString(segment) {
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
func (t *target) endpointUnder(limits *endpointLimits) (endpoint, error) {
	if limits == nil || len(limits.patterns) == 0 {
		return t.name, nil
	}
	patterns := limits.patterns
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

// identifier matches a path segment that is a number, a UUID or a ULID, in lower case.
var identifier = regexp.MustCompile(`^(\d+|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|[0-7][\da-hjkmnp-tv-z]{25})$`)

// A pattern is a limit's endpoint as the gate reads it, such as "GET /things/{id}".
type pattern struct {
	limit     *limit
	method    string // empty for any
	segments  []patternSegment
	takesRest bool // it ends in a wildcard for any further segments
}

// A patternSegment is literal text, or a wildcard between a prefix and a suffix.
type patternSegment struct {
	prefix, suffix string
	wild           bool
}

// compilePatterns returns the limits that name a path, the most specific first.
func compilePatterns(limits []limit) (patterns []pattern) {
	for i := range limits {
		if p, ok := parsePattern(&limits[i]); ok {
			patterns = append(patterns, p)
		}
	}
	slices.SortStableFunc(patterns, comparePatterns)
	return patterns
}

func parsePattern(l *limit) (p pattern, ok bool) {
	method, path, hasPath := strings.Cut(string(l.endpoint), "/")
	p = pattern{limit: l, method: normalMethod(method)}
	if p.method == "*" || p.method == "ANY" {
		p.method = ""
	}
	path, _, _ = strings.Cut(path, "?")
	texts := splitPath(unescapeIfValid(path), "/")
	for i, text := range texts {
		isRest := strings.HasPrefix(text, "*") && !strings.Contains(text, ".") || strings.HasSuffix(text, "...}")
		if p.takesRest = isRest && i == len(texts)-1; !p.takesRest {
			p.segments = append(p.segments, parseSegment(text))
		}
	}
	return p, hasPath && (method == "" || strings.HasSuffix(method, " ")) || l.endpoint == "*"
}

func parseSegment(text string) patternSegment {
	if strings.HasPrefix(text, ":") {
		return patternSegment{wild: true}
	}
	if first, last := strings.IndexAny(text, "{<*"), strings.LastIndexAny(text, "}>*"); 0 <= first && first <= last {
		return patternSegment{prefix: text[:first], suffix: text[last+1:], wild: true}
	}
	return patternSegment{prefix: text}
}

// comparePatterns works from the left: text comes before a wildcard, and a wildcard before the rest.
// Of two patterns that match the same requests, the lower limit comes first, so that both hold.
func comparePatterns(a, b pattern) int {
	for i := range max(len(a.segments), len(b.segments)) + 1 {
		if order := cmp.Compare(b.specificity(i), a.specificity(i)); order != 0 {
			return order
		}
	}
	return cmp.Or(cmp.Compare(b.method, a.method), cmp.Compare(uint64(a.limit.size), uint64(b.limit.size)))
}

func (p *pattern) specificity(segment int) int {
	switch {
	case segment >= len(p.segments) && p.takesRest:
		return -1
	case segment >= len(p.segments):
		return 0
	case p.segments[segment].wild:
		return 1 + len(p.segments[segment].prefix) + len(p.segments[segment].suffix)
	}
	return maxEndpointBytes + len(p.segments[segment].prefix)
}

func (p *pattern) matches(method string, path []string) bool {
	if p.method != "" && p.method != method || len(path) < len(p.segments) || len(path) > len(p.segments) && !p.takesRest {
		return false
	}
	for i, s := range p.segments {
		if !s.matches(path[i]) && (i < len(path)-1 || !s.matchesWithFormat(path[i])) {
			return false
		}
	}
	return true
}

func (s patternSegment) matches(text string) bool {
	rest, hasPrefix := strings.CutPrefix(text, s.prefix)
	return hasPrefix && (rest == "" && !s.wild || s.wild && strings.HasSuffix(rest, s.suffix))
}

// matchesWithFormat takes images.json for images, as Rails and Spring do.
func (s patternSegment) matchesWithFormat(text string) bool {
	dot := strings.LastIndexByte(text, '.')
	return dot > 0 && s.matches(text[:dot])
}

func normalMethod(method string) string {
	if method = strings.ToUpper(strings.TrimSpace(method)); method == "HEAD" {
		return "GET"
	}
	return method
}
