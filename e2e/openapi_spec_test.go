package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"mime"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const specFile = "openapi.json"

// An apiSpec checks requests and replies against the OpenAPI document.
type apiSpec struct {
	Paths      map[string]map[string]specNode
	Components map[string]map[string]specNode

	text     []byte
	compiler *jsonschema.Compiler
}

// A specNode holds what the checks read of an operation, parameter, response, header or field.
type specNode struct {
	Ref           string `json:"$ref"`
	Name, In      string
	Required      json.RawMessage // a list in a schema, else a boolean
	Default, Enum json.RawMessage
	RequestBody   json.RawMessage
	Parameters    []specNode
	Responses     map[string]specNode
	Headers       map[string]specNode
	Content       map[string]struct{ Schema json.RawMessage }

	pointer string // its place in the document
}

func loadSpec(t *testing.T) *apiSpec {
	t.Helper()
	text, err := os.ReadFile("../" + specFile)
	must(t, err)
	spec := &apiSpec{text: text, compiler: jsonschema.NewCompiler()}
	must(t, json.Unmarshal(text, spec))
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	must(t, err)
	spec.compiler.AssertFormat()
	must(t, spec.compiler.AddResource(specFile, document))
	return spec
}

func pointerTo(parent string, names ...string) string {
	for _, name := range names {
		parent += "/" + url.PathEscape(strings.ReplaceAll(name, "/", "~1"))
	}
	return parent
}

// resolve follows a reference, or else notes where the node was found.
func (s *apiSpec) resolve(node specNode, pointer string) specNode {
	if node.Ref != "" {
		kind, name, _ := strings.Cut(strings.TrimPrefix(node.Ref, "#/components/"), "/")
		node, pointer = s.Components[kind][name], node.Ref
	}
	node.pointer = pointer
	return node
}

// routes lists the operations in the form of http.ServeMux patterns.
func (s *apiSpec) routes() (routes []string) {
	for path, methods := range s.Paths {
		for method := range methods {
			routes = append(routes, strings.ToUpper(method)+" "+path)
		}
	}
	slices.Sort(routes)
	return routes
}

func (s *apiSpec) operation(route string) specNode {
	method, path, _ := strings.Cut(route, " ")
	method = strings.ToLower(method)
	return s.resolve(s.Paths[path][method], pointerTo("#/paths", path, method))
}

// checkJSON validates against the schema that belongs to the node at pointer.
func (s *apiSpec) checkJSON(pointer, text string) error {
	schema, err := s.compiler.Compile(specFile + pointer + "/schema")
	if err != nil {
		return err
	}
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err != nil {
		return err
	}
	return schema.Validate(value)
}

// checkText takes text that stands for a string, a number or a boolean, as a header's does.
func (s *apiSpec) checkText(pointer, text string) error {
	err := s.checkJSON(pointer, strconv.Quote(text))
	if err != nil && json.Valid([]byte(text)) {
		return s.checkJSON(pointer, text)
	}
	return err
}

// checkRequest is for a request that the server accepted.
func (s *apiSpec) checkRequest(route string, query url.Values, body string) error {
	operation := s.operation(route)
	var errs []error
	for i, parameter := range operation.Parameters {
		parameter = s.resolve(parameter, pointerTo(operation.pointer, "parameters", strconv.Itoa(i)))
		if parameter.In == "query" && query.Has(parameter.Name) {
			errs = append(errs, s.checkText(parameter.pointer, query.Get(parameter.Name)))
			query.Del(parameter.Name)
		}
	}
	if len(query) > 0 {
		errs = append(errs, fmt.Errorf("undocumented parameters %s", query.Encode()))
	}
	if body != "" {
		errs = append(errs, s.checkJSON(pointerTo(operation.pointer, "requestBody", "content", "application/json"), body))
	}
	return errors.Join(errs...)
}

func (s *apiSpec) checkReply(route string, r reply) error {
	operation, status := s.operation(route), strconv.Itoa(r.status)
	if r.status >= http.StatusInternalServerError {
		status = "default"
		if _, listed := operation.Responses["5XX"]; listed {
			status = "5XX"
		}
	}
	response, listed := operation.Responses[status]
	if !listed {
		return fmt.Errorf("undocumented status %d", r.status)
	}
	response = s.resolve(response, pointerTo(operation.pointer, "responses", status))
	return errors.Join(s.checkHeaders(response, r.header), s.checkBody(response, r))
}

// generalHeaders are plain HTTP, or are described once for the whole API.
var generalHeaders = []string{
	"Date", "Content-Type", "Content-Length", "Cache-Control", "Content-Security-Policy", "Referrer-Policy",
	"X-Content-Type-Options", "X-Request-Id", "X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset",
}

func (s *apiSpec) checkHeaders(response specNode, sent http.Header) error {
	var errs []error
	undocumented := sent.Clone()
	for _, name := range generalHeaders {
		undocumented.Del(name)
	}
	for name, header := range response.Headers {
		undocumented.Del(name)
		header = s.resolve(header, pointerTo(response.pointer, "headers", name))
		if value := sent.Get(name); value != "" {
			errs = append(errs, s.checkText(header.pointer, value))
		} else if string(header.Required) == "true" {
			errs = append(errs, fmt.Errorf("missing header %s", name))
		}
	}
	if len(undocumented) > 0 {
		errs = append(errs, fmt.Errorf("undocumented headers %v", slices.Sorted(maps.Keys(undocumented))))
	}
	return errors.Join(errs...)
}

func (s *apiSpec) checkBody(response specNode, r reply) error {
	if r.body == "" && (len(response.Content) == 0 || r.status >= http.StatusBadRequest && r.header.Get("X-Gate-Reason") != "") {
		return nil // the gate's refusals to nginx have no body
	}
	mediaType, _, _ := mime.ParseMediaType(r.header.Get("Content-Type"))
	content, listed := response.Content[mediaType]
	pointer := pointerTo(response.pointer, "content", mediaType)
	switch {
	case !listed:
		return fmt.Errorf("undocumented content type %q", mediaType)
	case content.Schema == nil:
		return nil
	case mediaType == "application/x-ndjson":
		var errs []error
		for line := range strings.SplitSeq(strings.TrimSpace(r.body), "\n") {
			errs = append(errs, s.checkJSON(pointer, line))
		}
		return errors.Join(errs...)
	case strings.HasSuffix(mediaType, "json"):
		return s.checkJSON(pointer, r.body)
	}
	return s.checkText(pointer, r.body)
}
