package site

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"golang.org/x/net/html/charset"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Property is one setting, as it is written.
type Property struct {
	Name, Value string
	Final       bool
	// Where is its file and line.
	Where string
}

// item is a property, an XInclude, or an element that Hadoop passes over.
type item struct {
	Property
	include *include
	unknown string
}

type include struct {
	href        string
	hasFallback bool
	fallback    []item
}

// whereAttribute keeps a property's first place when it is written to another file. Hadoop ignores it.
const whereAttribute = "written-at"

const maxNesting = 32

// scanner reads the elements of one file.
type scanner struct {
	*xml.Decoder
	file  string
	depth int
}

func scan(file string, content []byte) ([]item, error) {
	// A byte order mark says more than the declaration does.
	content, _, err := transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	s := scanner{Decoder: xml.NewDecoder(bytes.NewReader(content)), file: file}
	s.CharsetReader = func(label string, input io.Reader) (io.Reader, error) {
		// UTF-16 has been converted, or its declaration could not have been read. Java has names of its own for
		// encodings; under one that is unknown, text that is not UTF-8 is still an error.
		if known, name := charset.Lookup(label); known == nil || strings.HasPrefix(name, "utf-16") {
			return input, nil
		}
		return charset.NewReaderLabel(label, input)
	}
	items, err := s.children(nil)
	if syntax, ok := errors.AsType[*xml.SyntaxError](err); ok {
		err = errors.New("not well-formed XML: " + syntax.Msg)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.where(), err)
	}
	return items, nil
}

func (s *scanner) where() string {
	line, _ := s.InputPos()
	return fmt.Sprintf("%s:%d", s.file, line)
}

// children reads to the end of the current element, which is within if that is not nil.
func (s *scanner) children(within *include) (items []item, err error) {
	if s.depth++; s.depth > maxNesting {
		return nil, fmt.Errorf("elements are nested more than %d deep", maxNesting)
	}
	defer func() { s.depth-- }()
	for {
		token, err := s.Token()
		if errors.Is(err, io.EOF) {
			return items, nil
		} else if err != nil {
			return nil, err
		}
		switch token := token.(type) {
		case xml.EndElement:
			return items, nil
		case xml.Directive:
			s.declareEntities(token)
		case xml.StartElement:
			found, err := s.element(token, within)
			if err != nil {
				return nil, err
			}
			items = append(items, found...)
		}
	}
}

// element looks for properties at any depth, as Hadoop does.
func (s *scanner) element(start xml.StartElement, within *include) (items []item, err error) {
	here := item{Property: Property{Where: s.where()}}
	switch name := start.Name.Local; {
	case name == "configuration":
		return s.children(nil)
	case name == "property":
		err = s.property(start, &here.Property)
	case name == "include":
		here.include = &include{href: attribute(start, "href")}
		_, err = s.children(here.include)
	case name == "fallback" && within != nil:
		within.hasFallback = true
		within.fallback, err = s.children(nil)
		return nil, err
	default:
		here.unknown = name
		items, err = s.children(nil)
	}
	return append([]item{here}, items...), err
}

func (s *scanner) property(start xml.StartElement, p *Property) error {
	fields := struct {
		Name  string `xml:"name"`
		Value string `xml:"value"`
		Final string `xml:"final"`
	}{attribute(start, "name"), attribute(start, "value"), attribute(start, "final")}
	err := s.DecodeElement(&fields, &start)
	// Values keep their spaces, which matter in an ACL.
	p.Name, p.Value, p.Final = strings.TrimSpace(fields.Name), fields.Value, fields.Final == "true"
	if where := attribute(start, whereAttribute); where != "" {
		p.Where = where
	}
	return err
}

func attribute(start xml.StartElement, name string) string {
	for _, attribute := range start.Attr {
		if attribute.Name.Local == name {
			return attribute.Value
		}
	}
	return ""
}

// declareEntities takes a DOCTYPE's entities that are short, plain text. The use of any other is an error.
func (s *scanner) declareEntities(doctype xml.Directive) {
	s.Entity = map[string]string{}
	declaration := regexp.MustCompile(`<!ENTITY\s+(\S+)\s+(?:"([^"<&]{0,200})"|'([^'<&]{0,200})')\s*>`)
	for _, match := range declaration.FindAllStringSubmatch(string(doctype), -1) {
		s.Entity[match[1]] = match[2] + match[3]
	}
}

func format(items []item) []byte {
	var out bytes.Buffer
	out.WriteString(xml.Header + `<configuration xmlns:xi="http://www.w3.org/2001/XInclude">` + "\n")
	writeItems(&out, items)
	out.WriteString("</configuration>\n")
	return out.Bytes()
}

func writeItems(out *bytes.Buffer, items []item) {
	for _, it := range items {
		switch {
		case it.include != nil:
			fmt.Fprintf(out, `  <xi:include href="%s">`, escape(it.include.href))
			if it.include.hasFallback {
				out.WriteString("<xi:fallback>")
				writeItems(out, it.include.fallback)
				out.WriteString("</xi:fallback>")
			}
			out.WriteString("</xi:include>\n")
		case it.unknown == "":
			out.WriteString("  <property")
			if it.Where != "" {
				fmt.Fprintf(out, ` %s="%s"`, whereAttribute, escape(it.Where))
			}
			fmt.Fprintf(out, "><name>%s</name><value>%s</value>", escape(it.Name), escape(it.Value))
			if it.Final {
				out.WriteString("<final>true</final>")
			}
			out.WriteString("</property>\n")
		}
	}
}

func escape(text string) string {
	var escaped strings.Builder
	_ = xml.EscapeText(&escaped, []byte(text)) // A builder does not fail.
	return escaped.String()
}
