package yarnlogs

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strconv"
	"unicode/utf16"
)

// An uncompressed TFile of one block is laid out as follows. Its reader starts from the end.
//
//	magic
//	for each container   key length, key, value in chunks
//	TFile.meta           version, number of keys, no comparator
//	TFile.index          the first key; the block's last key and number of keys
//	BCFile.index         compression, where the block is
//	meta index           where those three are
//	where the meta index is, version, magic
const (
	magic         = "\xd1\x11\xd3\x68\x91\xb5\xd7\xb6\x39\xdf\x41\x40\x92\xba\xe1\x50"
	version       = "\x00\x01\x00\x00"
	uncompressed  = "none"
	maxChunkBytes = 1 << 30
)

// span is a range of one log.
type span struct {
	container, file string
	offset, length  int64
}

// piece is a stretch of a TFile: text that is at hand, or else a span to fetch.
type piece struct {
	span
	text []byte
}

func literal(text []byte) piece { return piece{span: span{length: int64(len(text))}, text: text} }

// nodeLogs collects one node's logs, in the order they are read.
type nodeLogs struct {
	containers   []*containerLogs
	modifiedAtMs int64
}

type containerLogs struct {
	id    string
	files []*logFile
}

type logFile struct {
	name   string
	size   int64
	pieces []piece
}

func (n *nodeLogs) add(container, file string, part piece, modifiedAtMs int64) {
	n.modifiedAtMs = max(n.modifiedAtMs, modifiedAtMs)
	if len(n.containers) == 0 || last(n.containers).id != container {
		n.containers = append(n.containers, &containerLogs{id: container})
	}
	c := last(n.containers)
	if len(c.files) == 0 || last(c.files).name != file {
		c.files = append(c.files, &logFile{name: file})
	}
	f := last(c.files)
	f.size += part.length
	switch i := len(f.pieces) - 1; {
	case part.length == 0:
	case i >= 0 && part.text == nil && f.pieces[i].text == nil && f.pieces[i].offset+f.pieces[i].length == part.offset && f.pieces[i].length+part.length <= maxChunkBytes:
		f.pieces[i].length += part.length
	default:
		f.pieces = append(f.pieces, part)
	}
}

func last[T any](list []T) T { return list[len(list)-1] }

// tfile is a file that exists only as a list of what it would hold.
type tfile struct {
	pieces       []piece
	size         int64
	modifiedAtMs int64
}

// append adds a piece, and returns where it starts.
func (t *tfile) append(part piece) (offset int64) {
	offset = t.size
	t.pieces, t.size = append(t.pieces, part), t.size+part.length
	return offset
}

// appendChunk adds part of a value. A negative length says that more follows.
func (t *tfile) appendChunk(part piece) {
	t.append(literal(appendNumber(nil, -part.length)))
	t.append(part)
}

func (n *nodeLogs) tfile() *tfile {
	t := &tfile{modifiedAtMs: n.modifiedAtMs}
	t.append(literal([]byte(magic)))
	for _, c := range n.containers {
		t.append(literal(appendBytes(nil, appendJavaText(nil, c.id))))
		for _, f := range c.files {
			t.appendChunk(literal(appendJavaText(appendJavaText(nil, f.name), strconv.FormatInt(f.size, 10))))
			for _, part := range f.pieces {
				t.appendChunk(part)
			}
		}
		t.append(literal(appendNumber(nil, 0)))
	}
	count, start := int64(len(n.containers)), int64(len(magic))
	firstKey := appendBytes(nil, appendJavaText(nil, n.containers[0].id))
	block := appendNumber(appendBytes(nil, appendJavaText(nil, last(n.containers).id)), count)
	metas := []struct {
		name string
		text []byte
	}{
		{"TFile.meta", appendBytes(appendNumber([]byte(version), count), "")},
		{"TFile.index", appendBytes(appendBytes(nil, firstKey), block)},
		{"BCFile.index", appendRegion(appendNumber(appendBytes(nil, uncompressed), 1), start, t.size-start)},
	}
	index := appendNumber(nil, int64(len(metas)))
	for _, meta := range metas {
		index = appendRegion(appendBytes(appendBytes(index, "data:"+meta.name), uncompressed), t.append(literal(meta.text)), int64(len(meta.text)))
	}
	t.append(literal(slices.Concat(binary.BigEndian.AppendUint64(index, uint64(t.size)), []byte(version+magic))))
	return t
}

// writeRange writes count bytes from offset. It fails if fetch does not send all of a span.
func (t *tfile) writeRange(w io.Writer, offset, count int64, fetch func(part span, send func([]byte) error) error) error {
	for _, part := range t.pieces {
		skip := min(offset, part.length)
		left := min(count, part.length-skip)
		if offset, count = offset-skip, count-left; left == 0 {
			continue
		}
		send := func(data []byte) error {
			left -= int64(len(data))
			_, err := w.Write(data)
			return err
		}
		var err error
		if part.text != nil {
			err = send(part.text[skip : skip+left])
		} else {
			err = fetch(span{part.container, part.file, part.offset + skip, left}, send)
		}
		if err == nil && left != 0 {
			err = fmt.Errorf("%s of %s changed while it was being read", part.file, part.container)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// appendNumber writes TFile's own kind of variable-length integer, in its shortest form or its longest.
func appendNumber(b []byte, n int64) []byte {
	const eightBytesFollow = 0x87
	if -32 <= n && n < 128 {
		return append(b, byte(n))
	}
	return binary.BigEndian.AppendUint64(append(b, eightBytesFollow), uint64(n))
}

func appendBytes[T string | []byte](b []byte, text T) []byte {
	return append(appendNumber(b, int64(len(text))), text...)
}

// appendRegion gives the length twice, as stored and as uncompressed.
func appendRegion(b []byte, offset, length int64) []byte {
	return appendNumber(appendNumber(appendNumber(b, offset), length), length)
}

// appendJavaText writes as DataOutput.writeUTF does, which encodes each half of a surrogate pair by itself.
func appendJavaText(b []byte, text string) []byte {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		if utf16.IsSurrogate(rune(unit)) {
			encoded = append(encoded, 0xe0|byte(unit>>12), 0x80|byte(unit>>6)&0x3f, 0x80|byte(unit)&0x3f)
		} else {
			encoded = append(encoded, string(rune(unit))...)
		}
	}
	return append(binary.BigEndian.AppendUint16(b, uint16(len(encoded))), encoded...)
}
