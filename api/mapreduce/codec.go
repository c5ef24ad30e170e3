package mapreduce

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"math"
	"math/bits"
	"strconv"
	"unsafe"
)

// Codec turns values into bytes and back. Keys are sorted and grouped by their bytes.
type Codec[T any] struct {
	Append func(dst []byte, value T) []byte
	Decode func(data []byte) T
	// Format appends the text for an output file. If it is nil, that is what Append gives.
	Format func(dst []byte, value T) []byte

	// original is the codec as CodecOf made it, from which a job tells which functions were replaced.
	original *Codec[T]
	// view, if set, returns the encoding without a copy.
	view func(T) []byte
	// width, if set, returns the length of the encoding with which data begins, when each byte is XORed with flip.
	width func(data []byte, flip byte) int
	// flat means that T holds no pointers, and blank that it has no text.
	flat, blank bool
}

// Pair is a key or value with two parts. It sorts by First, then by Second, and is written with a tab between them.
type Pair[A, B any] struct {
	First  A
	Second B
}

// Descending sorts in the opposite order to Value.
type Descending[T any] struct{ Value T }

// CodecOf returns the codec for string, []byte, int, int64, float64, struct{},
// or a Pair or Descending of those. For any other type its fields are nil.
// Any of its functions may be replaced.
func CodecOf[T any]() Codec[T] {
	var codec any
	switch zero := any(*new(T)).(type) {
	case string:
		codec = textCodec(bytesOf)
	case []byte:
		codec = textCodec(func(data []byte) []byte { return data })
	case int:
		codec = integerCodec[int]()
	case int64:
		codec = integerCodec[int64]()
	case float64:
		codec = floatCodec()
	case struct{}:
		codec = Codec[struct{}]{
			Append: func(dst []byte, _ struct{}) []byte { return dst }, Decode: func([]byte) struct{} { return struct{}{} },
			view: func(struct{}) []byte { return nil }, width: func([]byte, byte) int { return 0 }, flat: true, blank: true,
		}
	case interface{ codec() any }:
		codec = zero.codec()
	}
	original, _ := codec.(Codec[T])
	known := original
	known.original = &original
	return known
}

// complete takes the functions that are nil from CodecOf, unless the codec has an encoding of its own,
// and drops the shortcuts that would bypass a function that was replaced.
func (c *Codec[T]) complete() {
	if c.Append == nil {
		given := *c
		if *c = CodecOf[T](); given.Decode != nil {
			c.Decode = given.Decode
		}
		if given.Format != nil {
			c.Format = given.Format
		}
	}
	if c.original == nil {
		return
	}
	if !sameFunc(c.Append, c.original.Append) || !sameFunc(c.Decode, c.original.Decode) {
		c.view, c.flat, c.blank = nil, false, false
	}
	c.blank = c.blank && c.Format == nil
}

// sameFunc reports whether one function value is a copy of the other.
func sameFunc[F any](a, b F) bool {
	return *(*unsafe.Pointer)(unsafe.Pointer(&a)) == *(*unsafe.Pointer)(unsafe.Pointer(&b))
}

// JSON returns a codec for any type that encoding/json can carry.
func JSON[T any]() Codec[T] {
	return Codec[T]{
		Append: func(dst []byte, value T) []byte {
			data, err := json.Marshal(value)
			if err != nil {
				panic(err) // fails the attempt
			}
			return append(dst, data...)
		},
		Decode: func(data []byte) (value T) {
			if err := json.Unmarshal(data, &value); err != nil {
				panic(err)
			}
			return value
		},
	}
}

func (c *Codec[T]) format(dst []byte, value T) []byte {
	if c.Format == nil {
		return c.Append(dst, value)
	}
	return c.Format(dst, value)
}

// formatEncoded appends the text of an encoded value.
func (c *Codec[T]) formatEncoded(dst, data []byte) []byte {
	if c.Format == nil {
		return append(dst, data...)
	}
	return c.Format(dst, c.Decode(data))
}

// encoder returns a function whose result is valid until its next call.
func (c *Codec[T]) encoder() func(T) []byte {
	if c.view != nil {
		return c.view
	}
	var scratch []byte
	return func(value T) []byte {
		scratch = c.Append(scratch[:0], value)
		return scratch
	}
}

// bytesOf returns the string's own bytes, which must not be changed.
func bytesOf(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }

func textCodec[T string | []byte](view func(T) []byte) Codec[T] {
	return Codec[T]{
		Append: func(dst []byte, text T) []byte { return append(dst, text...) },
		Decode: func(data []byte) T { return T(data[:len(data):len(data)]) },
		view:   view,
	}
}

// integerCodec writes a byte for the sign and length, then the significant bytes.
func integerCodec[T int | int64]() Codec[T] {
	length := func(head byte) int { return int((head ^ byte(int8(^head)>>7)) & 0x7f) }
	return Codec[T]{
		Append: func(dst []byte, value T) []byte {
			sign := int64(value) >> 63
			n := (bits.Len64(uint64(int64(value)^sign)) + 7) / 8
			dst = append(dst, (0x80|byte(n))^byte(sign))
			return binary.BigEndian.AppendUint64(dst, uint64(value)<<(64-8*n))[:len(dst)+n]
		},
		Decode: func(data []byte) T {
			value := int64(int8(^data[0]) >> 7)
			for _, c := range data[1:] {
				value = value<<8 | int64(c)
			}
			return T(value)
		},
		Format: func(dst []byte, value T) []byte { return strconv.AppendInt(dst, int64(value), 10) },
		width:  func(data []byte, flip byte) int { return 1 + length(data[0]^flip) },
		flat:   true,
	}
}

func floatCodec() Codec[float64] {
	const signBit = 1 << 63
	return Codec[float64]{
		Append: func(dst []byte, value float64) []byte {
			if value == 0 {
				value = 0 // -0 and 0 are one key
			}
			word := math.Float64bits(value)
			return binary.BigEndian.AppendUint64(dst, word^(uint64(int64(word)>>63)|signBit))
		},
		Decode: func(data []byte) float64 {
			word := binary.BigEndian.Uint64(data)
			return math.Float64frombits(word ^ (uint64(int64(^word)>>63) | signBit))
		},
		Format: func(dst []byte, value float64) []byte { return strconv.AppendFloat(dst, value, 'f', -1, 64) },
		width:  func([]byte, byte) int { return 8 },
		flat:   true,
	}
}

// delimited returns a codec in the same order whose encodings show where they
// end: each 0 is followed by 0xff, and the end is 0 and 1.
func (c Codec[T]) delimited() Codec[T] {
	if c.width != nil {
		return c
	}
	zero, escaped := []byte{0}, []byte{0, 0xff}
	return Codec[T]{
		Append: func(dst []byte, value T) []byte {
			start := len(dst)
			if dst = c.Append(dst, value); bytes.IndexByte(dst[start:], 0) >= 0 {
				dst = append(dst[:start], bytes.ReplaceAll(dst[start:], zero, escaped)...)
			}
			return append(dst, 0, 1)
		},
		Decode: func(data []byte) T {
			if data = data[:len(data)-2]; bytes.IndexByte(data, 0) >= 0 {
				data = bytes.ReplaceAll(data, escaped, zero)
			}
			return c.Decode(data)
		},
		width: func(data []byte, flip byte) int { return bytes.Index(data, []byte{flip, 1 ^ flip}) + 2 },
	}
}

func (Pair[A, B]) codec() any {
	a, b := CodecOf[A](), CodecOf[B]()
	if a.Append == nil || b.Append == nil {
		return nil
	}
	first := a.delimited()
	return Codec[Pair[A, B]]{
		Append: func(dst []byte, p Pair[A, B]) []byte { return b.Append(first.Append(dst, p.First), p.Second) },
		Decode: func(data []byte) Pair[A, B] {
			n := first.width(data, 0)
			return Pair[A, B]{first.Decode(data[:n]), b.Decode(data[n:])}
		},
		Format: func(dst []byte, p Pair[A, B]) []byte { return b.format(append(a.format(dst, p.First), '\t'), p.Second) },
		flat:   a.flat && b.flat,
	}
}

func (Descending[T]) codec() any {
	inner := CodecOf[T]()
	if inner.Append == nil {
		return nil
	}
	ascending := inner.delimited()
	invert := func(data []byte) []byte {
		for i := range data {
			data[i] ^= 0xff
		}
		return data
	}
	return Codec[Descending[T]]{
		Append: func(dst []byte, d Descending[T]) []byte {
			longer := ascending.Append(dst, d.Value)
			invert(longer[len(dst):])
			return longer
		},
		Decode: func(data []byte) Descending[T] { return Descending[T]{ascending.Decode(invert(bytes.Clone(data)))} },
		Format: func(dst []byte, d Descending[T]) []byte { return inner.format(dst, d.Value) },
		width:  func(data []byte, flip byte) int { return ascending.width(data, ^flip) },
		flat:   inner.flat,
	}
}
