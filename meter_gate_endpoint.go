package main

import (
	"cmp"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

var (
	errBadPath = &fault{code: codeBadPath, detail: "the path must be UTF-8, with no bad escape, control character, or .. beside an escaped slash"}

	errUnclearPath = &fault{
		code:   codeBadPath,
		detail: "servers differ on which endpoint this request means; send it with no . or .. segment, backslash, #, escaped slash or method override",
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
	rawPath := uri
	uri, _, _ = strings.Cut(uri, "#")
	decoded, err := url.PathUnescape(uri)
	if err != nil || !isPlainText(decoded) || !isPlainText(method) || decoded != uri && hiddenParent.MatchString(uri) {
		return nil, errBadPath
	}
	t := &target{methods: []string{normalMethod(method)}, rawPath: rawPath}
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
func (t *target) endpointUnder(sets limitSets) (endpoint, error) {
	if !slices.ContainsFunc(sets[:], func(s *limitSet) bool { return s != nil && len(s.patterns()) > 0 }) {
		return t.name, nil
	}
	if strings.ContainsAny(t.rawPath, `\#`) {
		return "", errUnclearPath
	}
	var found endpoint
	for _, path := range t.readings() {
		if slices.Contains(path, ".") || slices.Contains(path, "..") {
			return "", errUnclearPath
		}
		for _, method := range t.methods {
			best := bestPattern(sets, method, path)
			if best == nil {
				continue
			}
			if found != "" && compareFold(found, best.limit.endpoint) != 0 {
				return "", errUnclearPath
			}
			found = best.limit.endpoint
		}
	}
	if found == "" || compareFold(found, t.name) == 0 {
		return t.name, nil
	}
	return found, nil
}

func bestPattern(sets limitSets, method string, path []string) (best *pattern) {
	for _, s := range sets {
		if s == nil {
			continue
		}
		patterns := s.patterns()
		i := slices.IndexFunc(patterns, func(p pattern) bool { return p.matches(method, path) })
		if i >= 0 && (best == nil || comparePatterns(patterns[i], *best) < 0) {
			best = &patterns[i]
		}
	}
	return best
}

// readings returns the path's segments as each kind of back end would see them.
func (t *target) readings() [][]string {
	plain := strings.Split(strings.Trim(t.rawPath, "/"), "/") // Some keep an empty segment, or one that is all ;parameters.
	for i, segment := range plain {
		name, _, _ := strings.Cut(segment, ";")
		plain[i] = strings.ToLower(strings.TrimSpace(unescapeIfValid(name)))
	}
	// Some decode before they split, and some also decode twice or take a backslash for a slash.
	decoded := unescapeIfValid(t.rawPath)
	clean := splitPath(decoded, "/")
	readings := [][]string{clean}
	if len(clean) > 0 && !slices.Equal(plain, clean) || strings.ContainsAny(decoded, `%\`) {
		readings = append(readings, plain, splitPath(unescapeIfValid(decoded), `/\`))
	}
	// The first segment is a host to a URL parser after "//", and a script to PHP.
	if len(clean) > 0 && (strings.HasPrefix(t.rawPath, "//") || strings.HasSuffix(clean[0], ".php")) {
		readings = append(readings, clean[1:])
	}
	return readings
}

// hiddenParent matches a ".." beside an escaped slash. The gate would follow it and
// most back ends would not, so the client could choose what it is charged for.
var hiddenParent = regexp.MustCompile(`(?i)%2f(\.|%2e){2}(;|%3b|/|%2f|$)|(^|/)(\.|%2e){2}((;|%3b)[^/]*)?%2f`)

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
		patterns = append(patterns, parsePatterns(&limits[i])...)
	}
	slices.SortStableFunc(patterns, comparePatterns)
	return patterns
}

// These read a route as the common frameworks write it: its methods and its path, each
// parameter in the path, and those parameters that take the rest of it.
var (
	routeParts = regexp.MustCompile(`(?i)^(?:((?:(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|ANY|ALL)\b[\s\pZ,|:]*)+)(?:https?://[^/]*)?(.+)|(?:([\w*-]+) +)?(?:https?://[^/]*)?(/.*|\*))$`)
	parameter  = regexp.MustCompile(`\$?\{(?:[^{}]|\{[^{}]*})*}|<[^>]*>|\[[^]]*]+|\([^)]*\)|/:[^/(]+(?:\([^)]*\))?|\.[*+]|\*+\w*`)
	catchAll   = regexp.MustCompile(`^\{?\*|\.\.\.|\.[*+]|^(\{|/:)\w+[*+]|^<path:|:path}`)
)

// parsePatterns returns one pattern for each method that a limit names, or none if it names no path.
func parsePatterns(l *limit) (patterns []pattern) {
	parts := routeParts.FindStringSubmatch(string(l.endpoint))
	if parts == nil {
		return nil
	}
	route := parameter.ReplaceAllStringFunc(strings.TrimSuffix(parts[2]+parts[4], "(.:format)"), func(name string) string {
		slash := name[:len(name)-len(strings.TrimPrefix(name, "/"))]
		if catchAll.MatchString(name) {
			return slash + "**"
		}
		return slash + "*"
	})
	route, _, _ = strings.Cut(route, "?")
	p, texts := pattern{limit: l}, splitPath(path.Clean("/"+unescapeIfValid(route)), "/")
	for i, text := range texts {
		if p.takesRest = strings.HasSuffix(text, "**") && i == len(texts)-1; !p.takesRest || text != "**" {
			prefix, _, wild := strings.Cut(text, "*")
			p.segments = append(p.segments, patternSegment{prefix, text[strings.LastIndexByte(text, '*')+1:], wild})
		}
	}
	for _, method := range strings.FieldsFunc(cmp.Or(parts[1], parts[3], "*"), func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(",|:", r) }) {
		if p.method = normalMethod(method); p.method == "*" || p.method == "ANY" || p.method == "ALL" {
			p.method = ""
		}
		patterns = append(patterns, p)
	}
	return patterns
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
	first, last := strings.IndexByte(text, '.'), strings.LastIndexByte(text, '.')
	return first > 0 && (s.matches(text[:first]) || s.matches(text[:last]))
}

func normalMethod(method string) string {
	if method = strings.ToUpper(strings.TrimSpace(method)); method == "HEAD" {
		return "GET"
	}
	return method
}
