package config

import (
	"bytes"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

var (
	unknownField = regexp.MustCompile(`^field (.*) not found in type (.*)$`)
	wrongKind    = regexp.MustCompile(`(?s)^cannot construct !!(\w+)(.*) into (.*)$`)
	// invisible finds white space that an editor does not show, and that the parser blames on something else.
	invisible = regexp.MustCompile(`(?m)^ *\t[ \t]*[^\s#]|^[ -]*(\w+: *)?\x{a0}`)
)

// explain puts the parser's complaint in the words of the file's author.
func explain(problem *yaml.LoadError, content []byte, target reflect.Type) (line int, cause string) {
	if at := invisible.FindIndex(content); at != nil {
		if line = 1 + bytes.Count(content[:at[0]], []byte("\n")); line <= problem.Mark.Line {
			return line, "a tab or a no-break space stands where YAML needs plain spaces"
		}
	}
	keys := func(typeName string) string {
		return strings.Join(slices.Sorted(slices.Values(keysOf(target, typeName, map[reflect.Type]bool{}))), ", ")
	}
	if match := unknownField.FindStringSubmatch(problem.Message); match != nil {
		return problem.Mark.Line, fmt.Sprintf("unknown key %q; the keys here are %s", match[1], keys(match[2]))
	}
	if match := wrongKind.FindStringSubmatch(problem.Message); match != nil {
		expected := kindName(match[3])
		if known := keys(match[3]); known != "" {
			expected = "keys and values (" + known + ")"
		}
		return problem.Mark.Line, fmt.Sprintf("expected %s, but found %s%s", expected, kindName(match[1]), match[2])
	}
	return problem.Mark.Line, problem.Message
}

// kindName describes a YAML tag or a Go type.
func kindName(kind string) string {
	switch {
	case kind == "str" || kind == "string":
		return "text"
	case kind == "bool":
		return "true or false"
	case kind == "time.Duration" || kind == "config.Span":
		return "a time span such as 90s"
	case kind == "seq" || strings.HasPrefix(kind, "[]"):
		return "a list"
	case strings.HasPrefix(kind, "int") || strings.HasPrefix(kind, "uint"):
		return "a whole number"
	case strings.HasPrefix(kind, "float"):
		return "a number"
	case strings.HasPrefix(kind, "map"):
		return "keys and values"
	}
	return "another kind of value"
}

// keysOf finds the struct type called name within t, and returns its keys.
func keysOf(t reflect.Type, name string, seen map[reflect.Type]bool) []string {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || seen[t] {
		return nil
	}
	seen[t] = true
	var keys []string
	for field := range t.Fields() {
		key, option, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		switch {
		case t.String() != name:
			keys = append(keys, keysOf(field.Type, name, seen)...)
		case option == "inline":
			keys = append(keys, keysOf(field.Type, field.Type.String(), map[reflect.Type]bool{})...)
		case key != "" && key != "-":
			keys = append(keys, key)
		}
	}
	return keys
}
