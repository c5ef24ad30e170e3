package statepb

import (
	"fmt"

	"google.golang.org/protobuf/proto"
)

// Record is a change to the stored state. A nil Value deletes the key.
type Record struct {
	Key   string
	Value []byte
}

// NewRecord encodes message under key.
func NewRecord(key string, message proto.Message) Record { return Record{key, Encode(message)} }

// Encode never returns nil.
func Encode(message proto.Message) []byte {
	value, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend([]byte{}, message)
	if err != nil {
		// Only invalid UTF-8 fails, and every string has been through proto already.
		panic(fmt.Sprintf("encode a %T: %v", message, err))
	}
	return value
}

// Decode reads a message of type T. It drops fields that T does not have.
func Decode[T any, M interface {
	*T
	proto.Message
}](value []byte) (M, error) {
	message := M(new(T))
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(value, message); err != nil {
		return nil, err
	}
	return message, nil
}
