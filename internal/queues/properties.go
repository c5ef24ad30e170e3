package queues

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"time"

	"heddle/internal/config"
	"heddle/internal/hadoop/site"
)

// ReadFile returns a queue file in a form that Parse reads the same on any host, now and later.
func ReadFile(path string) ([]byte, error) {
	content, err := config.ReadFile(path)
	if err != nil || !isXML(path, content) {
		return content, err
	}
	return site.Detach(path, content)
}

func isXML(name string, content []byte) bool {
	// A byte order mark, and UTF-16's zeros, may come first.
	return bytes.HasPrefix(bytes.TrimLeft(content, "\ufeff\xff\xfe\x00 \t\r\n"), []byte("<")) || strings.HasSuffix(strings.ToLower(name), ".xml")
}

// properties is a Hadoop configuration file. It remembers which keys were read,
// so that the rest can be reported, and keeps the first error.
type properties struct {
	file     string
	byName   map[string]*property
	inOrder  []*property
	warnings []string
	err      error
}

type property struct {
	site.Property
	used bool
}

func readProperties(file string, content []byte) (*properties, error) {
	var conf site.Configuration
	if err := conf.Add(file, content); err != nil {
		return nil, err
	}
	if len(conf.Properties()) == 0 && bytes.Contains(content, []byte("<allocations")) {
		return nil, fmt.Errorf("%s is a fair-scheduler.xml; Heddle reads a capacity-scheduler.xml", file)
	}
	all := &properties{file: file, byName: map[string]*property{}, warnings: conf.Remarks}
	referredTo, size := map[string]bool{}, 0
	for _, written := range conf.Properties() {
		value, names, err := conf.Expand(written)
		if err != nil {
			value = written.Value // As in Hadoop, it is a fault only if the key is read.
		}
		if size += len(value); size > maxValueBytes {
			return nil, fmt.Errorf("%s: the values come to more than %d MiB", written.Where, maxValueBytes>>20)
		}
		for _, name := range names {
			referredTo[name] = true
		}
		p := &property{Property: *written}
		p.Value = value
		all.byName[p.Name], all.inOrder = p, append(all.inOrder, p)
	}
	for _, p := range all.inOrder {
		p.used = referredTo[p.Name]
	}
	return all, nil
}

// maxValueBytes bounds what references can make of a file.
const maxValueBytes = 16 << 20

func (all *properties) warn(p *property, message string) {
	all.warnings = append(all.warnings, p.Where+": "+message)
}

// fail records a problem with a key, which need not be in the file.
func (all *properties) fail(key string, err error) {
	if all.err != nil {
		return
	}
	where := all.file
	if p := all.byName[key]; p != nil {
		where = p.Where
	}
	all.err = fmt.Errorf("%s: %s: %w", where, key, err)
}

// lookup returns the parsed value of the first of the keys that is set, or nil.
func lookup[T any](all *properties, parse func(string) (T, error), keys ...string) *T {
	for _, key := range keys {
		p := all.byName[key]
		if p == nil {
			continue
		}
		p.used = true
		value, err := parse(p.Value)
		if strings.Contains(p.Value, "${") {
			err = fmt.Errorf("%q refers to a variable that cannot be resolved in this file: write the value itself", p.Value)
		}
		if err != nil {
			all.fail(key, err)
			return nil
		}
		return &value
	}
	return nil
}

// read sets target from the first of the keys that is set, and leaves it alone if none is.
func read[T any](all *properties, target *T, parse func(string) (T, error), keys ...string) {
	override(target, lookup(all, parse, keys...))
}

func parseText(text string) (string, error) { return strings.TrimSpace(text), nil }

func parseList(text string) (items []string, _ error) {
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items, nil
}

func parseBool(text string) (bool, error) {
	var word string
	err := choose(&word, []byte(strings.TrimSpace(text)), "true", "false")
	return word == "true", err
}

func parseInt[T int | int32 | int64](text string) (T, error) {
	value, err := strconv.ParseInt(strings.TrimSpace(text), 10, 32)
	if err != nil {
		return 0, fmt.Errorf("%q is not a whole number of a usable size", text)
	}
	return T(value), nil
}

// parseTime reads a count of some unit. Hadoop writes -1 for none.
func parseTime(unit time.Duration) func(string) (time.Duration, error) {
	return func(text string) (time.Duration, error) {
		count, err := parseInt[int64](text)
		return time.Duration(max(count, 0)) * unit, err
	}
}

// parsePart reads a number from 0 to whole, and returns it as a fraction.
func parsePart(whole float64) func(string) (float64, error) {
	return func(text string) (float64, error) {
		value, err := parseNumber(text)
		if err != nil || value < 0 || value > whole {
			return 0, fmt.Errorf("%q is not a number from 0 to %v", text, whole)
		}
		return value / whole, nil
	}
}

// parseACL reads "users groups": two lists with commas, and a space between them.
func parseACL(text string) (acl ACL, _ error) {
	if strings.TrimSpace(text) == Everyone {
		return ACL{Users: []string{Everyone}}, nil
	}
	users, groups, _ := strings.Cut(text, " ")
	acl.Users, _ = parseList(users)
	acl.Groups, _ = parseList(groups)
	return acl, nil
}

// parsePriorityACLs reads "[user=a,b group=g max_priority=5 default_priority=2][...]".
func parsePriorityACLs(text string) (acls []PriorityACL, err error) {
	if strings.TrimSpace(text) == Everyone {
		return nil, nil
	}
	for clause := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '[' || r == ']' }) {
		if strings.Trim(clause, ", \t\n") == "" {
			continue
		}
		var acl PriorityACL
		for field := range strings.FieldsSeq(clause) {
			switch key, value, _ := strings.Cut(field, "="); key {
			case "user":
				acl.Users, err = parseList(value)
			case "group":
				acl.Groups, err = parseList(value)
			case "max_priority":
				acl.Max, err = parseInt[int32](value)
			case "default_priority":
				acl.Default = new(int32)
				*acl.Default, err = parseInt[int32](value)
			default:
				err = fmt.Errorf("%q is none of user=, group=, max_priority= and default_priority=", field)
			}
			if err != nil {
				return nil, err
			}
		}
		acls = append(acls, acl)
	}
	return acls, nil
}

// parseMappings reads "u:NAME:QUEUE,g:NAME:QUEUE".
func parseMappings(text string) (mappings []Mapping, _ error) {
	items, _ := parseList(text)
	for _, item := range items {
		parts := strings.Split(strings.Join(strings.Fields(item), ""), ":")
		switch {
		case len(parts) == 3 && parts[0] == "u":
			mappings = append(mappings, Mapping{User: strings.Replace(parts[1], "%user", Everyone, 1), Queue: parts[2]})
		case len(parts) == 3 && parts[0] == "g":
			mappings = append(mappings, Mapping{Group: parts[1], Queue: parts[2]})
		default:
			return nil, fmt.Errorf("%q is not a mapping: write u:USER:QUEUE or g:GROUP:QUEUE", item)
		}
	}
	return mappings, nil
}

// parseAmount reads "memory=10240,vcores=12", with or without brackets.
func parseAmount(text string) (Amount, error) {
	amount := Amount{}
	items, _ := parseList(strings.Trim(strings.TrimSpace(text), "[]"))
	for _, item := range items {
		name, quantity, _ := strings.Cut(item, "=")
		name = strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(name), "yarn.io/"), "-mb")
		if err := amount.set(name, strings.TrimSpace(quantity)); err != nil {
			return nil, err
		}
	}
	return amount, nil
}

// parseHadoopCapacity reads "12.5", "2w" or "[memory=10240,vcores=12]".
func parseHadoopCapacity(text string) (Capacity, error) {
	list, isVector := strings.CutPrefix(strings.TrimSpace(text), "[")
	if !isVector {
		return parseCapacity(text)
	}
	items, _ := parseList(strings.TrimSuffix(list, "]"))
	var relative []Capacity
	for _, item := range items {
		if _, quantity, _ := strings.Cut(item, "="); strings.HasSuffix(quantity, "%") || strings.HasSuffix(quantity, "w") {
			capacity, err := parseCapacity(quantity)
			if err != nil {
				return Capacity{}, err
			}
			if len(relative) == 0 || capacity.Mode == relative[0].Mode && capacity.Value == relative[0].Value {
				relative = append(relative, capacity)
			}
		}
	}
	switch len(relative) {
	case 0:
		amount, err := parseAmount(text)
		return Capacity{Mode: Absolute, Amount: amount}, err
	case len(items):
		return relative[0], nil
	}
	return Capacity{}, fmt.Errorf("%q gives its resources different shares: write one percentage, one weight, or amounts", text)
}

func parseMaximum(text string) (Capacity, error) {
	if value, err := parseNumber(text); err == nil && value == -1 {
		return Percent(100), nil
	}
	return parseHadoopCapacity(text)
}
