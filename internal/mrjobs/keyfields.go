package mrjobs

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"

	"heddle/api/mapreduce"
	"heddle/internal/mr/records"
)

// keyField is one -k option: a part of a key, as in sort(1). Positions count from 1, and an end of 0 is open.
type keyField struct {
	startField, startChar, endField, endChar int
	numeric, reverse                         bool
}

// parseKeyFields reads options such as "-k1,1 -k2,2nr".
func parseKeyFields(options string) (fields []keyField, ok bool) {
	pattern := regexp.MustCompile(`^-(?:([nr]+)|k([1-9]\d{0,5})(?:\.([1-9]\d{0,5}))?([nr]*)(?:,(\d{1,6})(?:\.(\d{1,6}))?([nr]*))?)$`)
	var global string
	var letters []string
	for option := range strings.FieldsSeq(regexp.MustCompile(`-k\s+`).ReplaceAllString(options, "-k")) {
		match := pattern.FindStringSubmatch(option)
		if match == nil {
			return nil, false
		}
		if global += match[1]; match[1] != "" {
			continue
		}
		number := func(group int) int {
			n, _ := strconv.Atoi(match[group]) // 0 when absent
			return n
		}
		fields = append(fields, keyField{startField: number(2), startChar: max(number(3), 1), endField: number(5), endChar: number(6)})
		letters = append(letters, match[4]+match[7])
	}
	if fields == nil && global != "" {
		fields, letters = []keyField{{startField: 1, startChar: 1}}, []string{""}
	}
	for i, own := range letters {
		if own == "" {
			own = global
		}
		fields[i].numeric, fields[i].reverse = strings.Contains(own, "n"), strings.Contains(own, "r")
	}
	return fields, true
}

// fieldBounds returns where a key's field begins and ends. A missing one is empty, at the end.
func fieldBounds(key, separator []byte, field int) (start, end int) {
	for ; ; field-- {
		n := bytes.Index(key[start:], separator)
		switch {
		case n >= 0 && field > 1:
			start += n + len(separator)
		case n >= 0:
			return start, start + n
		case field > 1:
			return len(key), len(key)
		default:
			return start, len(key)
		}
	}
}

// of returns the field's text, or nil if the key ends before it.
func (f keyField) of(key, separator []byte) []byte {
	start, _ := fieldBounds(key, separator, f.startField)
	if start += f.startChar - 1; start >= len(key) {
		return nil
	}
	end := len(key)
	if f.endField > 0 {
		var lastStart int
		if lastStart, end = fieldBounds(key, separator, f.endField); f.endChar > 0 {
			end = min(lastStart+f.endChar, len(key))
		}
	}
	return key[min(start, end):end]
}

// appendSortable appends bytes that sort as the field should, and show where they end.
func (f keyField) appendSortable(dst, key, separator []byte) []byte {
	start, text := len(dst), f.of(key, separator)
	switch {
	case text == nil: // before any text or number
		dst = append(dst, 0, 0)
	case f.numeric:
		dst = appendDecimal(dst, text)
	default:
		for _, c := range text {
			if dst = append(dst, c); c == 0 {
				dst = append(dst, 0xff)
			}
		}
		dst = append(dst, 0, 1)
	}
	if f.reverse {
		invert(dst[start:])
	}
	return dst
}

func invert(data []byte) {
	for i := range data {
		data[i] = ^data[i]
	}
}

// appendDecimal encodes exactly the number with which text begins, or else zero.
func appendDecimal(dst, text []byte) []byte {
	digits := func(text []byte) []byte { return text[:len(text)-len(bytes.TrimLeft(text, "0123456789"))] }
	text, negative := bytes.CutPrefix(bytes.TrimLeft(text, " "), []byte("-"))
	text = bytes.TrimLeft(text, "0")
	whole := digits(text)
	var fraction []byte
	if rest, ok := bytes.CutPrefix(text[len(whole):], []byte(".")); ok {
		fraction = bytes.TrimRight(digits(rest), "0")
	}
	start := len(dst)
	dst = binary.BigEndian.AppendUint32(dst, 1<<31|uint32(len(whole)))
	dst = append(append(append(dst, whole...), fraction...), 0)
	if negative && len(whole)+len(fraction) > 0 {
		invert(dst[start:])
	}
	return dst
}

func (r *settingReader) keyFields(key string) []keyField {
	fields, ok := parseKeyFields(r.text(key, ""))
	if !ok {
		r.complain(key, "options such as -k1,1 -k2,2nr")
	}
	return fields
}

// configureKeyFields does the work of Hadoop's KeyFieldBasedPartitioner and KeyFieldBasedComparator.
func configureKeyFields(j *streamJob, r *settingReader) {
	separator := r.separator("mapreduce.map.output.key.field.separator")
	partitionBy := r.keyFields("mapreduce.partition.keypartitioner.options")
	if n := r.number("num.key.fields.for.partition", 0); n > 0 {
		partitionBy = []keyField{{startField: 1, startChar: 1, endField: n}}
	}
	sortBy := r.keyFields("mapreduce.partition.keycomparator.options")
	if class := r.class("mapreduce.job.output.key.comparator.class", "KeyFieldBasedComparator"); sortBy != nil && class != "Text$Comparator" {
		j.KeyCodec = sortedBy(sortBy, separator)
		j.Partition = func(key []byte, reduces int) int { return records.HashPartition(records.Hash(1, key), reduces) }
	}
	const byFields = "KeyFieldBasedPartitioner"
	switch cmp.Or(r.class("mapred.partitioner.class", byFields), r.class("mapreduce.job.partitioner.class", byFields)) {
	case "HashPartitioner":
		return
	case byFields:
		j.Partition = partitionAsString
	}
	if partitionBy != nil {
		j.Partition = func(key []byte, reduces int) int {
			var hash int32
			for _, field := range partitionBy {
				hash = records.Hash(hash, field.of(key, separator))
			}
			return records.HashPartition(hash, reduces)
		}
	}
}

// partitionAsString is KeyFieldBasedPartitioner with no options, which takes Java's hash of the key's UTF-16.
func partitionAsString(key []byte, reduces int) int {
	var hash int32
	for _, unit := range utf16.Encode(bytes.Runes(key)) {
		hash = 31*hash + int32(unit)
	}
	return records.HashPartition(hash, reduces)
}

// sortedBy encodes a key as its sortable fields, the key itself, and its length.
func sortedBy(fields []keyField, separator []byte) mapreduce.Codec[[]byte] {
	return mapreduce.Codec[[]byte]{
		Append: func(dst, key []byte) []byte {
			for _, field := range fields {
				dst = field.appendSortable(dst, key, separator)
			}
			return binary.BigEndian.AppendUint32(append(dst, key...), uint32(len(key)))
		},
		Decode: func(data []byte) []byte {
			end := len(data) - 4
			return data[end-int(binary.BigEndian.Uint32(data[end:])) : end]
		},
		Format: func(dst, key []byte) []byte { return append(dst, key...) },
	}
}
