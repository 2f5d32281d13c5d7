package main

import (
	"cmp"
	"slices"
	"strings"
)

// A pattern is a limit's endpoint as the gate reads it, such as "GET /things/{id}".
type pattern struct {
	limit     endpointLimit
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
func compilePatterns(limits []endpointLimit) (patterns []pattern) {
	for _, l := range limits {
		if p, ok := parsePattern(l); ok {
			patterns = append(patterns, p)
		}
	}
	slices.SortStableFunc(patterns, comparePatterns)
	return patterns
}

func parsePattern(l endpointLimit) (p pattern, ok bool) {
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
	return cmp.Or(cmp.Compare(b.method, a.method), cmp.Compare(uint64(a.limit.limit), uint64(b.limit.limit)))
}

func (p *pattern) specificity(segment int) int {
	switch {
	case segment >= len(p.segments) && p.takesRest:
		return -1
	case segment >= len(p.segments):
		return 0
	}
	s := p.segments[segment]
	if s.wild {
		return 1 + len(s.prefix) + len(s.suffix)
	}
	return maxEndpointBytes + len(s.prefix)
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
