package mrjobs

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strconv"

	"heddle/api/mapreduce"
	"heddle/internal/mr/job"
)

// KeyRows is the setting that holds the number of records for TeraGen.
const KeyRows = "mapreduce.terasort.num-rows"

const (
	teraRecord = 100
	teraKey    = 10
	maxRows    = 1e15
)

// TeraGen writes records of 100 bytes, each with a random key of 10. A record depends only on its row number.
func TeraGen() *mapreduce.Job[[]byte, struct{}] {
	return &mapreduce.Job[[]byte, struct{}]{
		Name: "teragen", MapOnly: true, RecordSize: teraRecord, OwnSettings: []string{KeyRows},
		Configure: func(job *mapreduce.Job[[]byte, struct{}], settings mapreduce.Settings) (err error) {
			if job.Rows, err = strconv.ParseInt(settings[KeyRows], 10, 64); err != nil || job.Rows < 1 || job.Rows > maxRows {
				return fmt.Errorf("teragen needs --rows, a whole number from 1 to %d", int64(maxRows))
			}
			return nil
		},
		Map: func(in *mapreduce.Input, emit func([]byte, struct{})) error {
			var checksum int64
			record := make([]byte, 0, teraRecord)
			for row := range in.Rows() {
				record = appendTeraRecord(record[:0], uint64(row))
				checksum += int64(crc32.ChecksumIEEE(record))
				emit(record, struct{}{})
			}
			in.Counter("TeraSort", "CHECKSUM").Add(checksum)
			return nil
		},
	}
}

// appendTeraRecord appends a key, the row number in hex, and filler.
func appendTeraRecord(record []byte, row uint64) []byte {
	var random rand.PCG
	random.Seed(row, row*0x9e3779b97f4a7c15)
	record = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint64(record, random.Uint64()), uint16(random.Uint64()))
	var number [8]byte
	binary.BigEndian.PutUint64(number[:], row)
	record = hex.AppendEncode(record, number[:])
	for filler := random.Uint64(); len(record)+8 <= teraRecord; filler >>= 4 {
		record = binary.BigEndian.AppendUint64(record, 0x0101010101010101*('A'+filler&15))
	}
	return append(record, '\r', '\n')
}

// TeraSort sorts records of 100 bytes by their first 10.
func TeraSort() *mapreduce.Job[[]byte, []byte] {
	return &mapreduce.Job[[]byte, []byte]{
		Name: "terasort", RecordSize: teraRecord, TotalOrder: true,
		Map: func(in *mapreduce.Input, emit func(key, value []byte)) error {
			for record := range in.Lines() {
				emit(record[:teraKey], record[teraKey:])
			}
			return nil
		},
	}
}

// place is a file, and an offset in it.
type place = mapreduce.Pair[string, int64]

// span sums up the records of one piece.
type span struct {
	First, Last       []byte
	Records, Checksum int64
}

// TeraValidate fails unless the records are in order, file after file. It writes their number and checksum.
func TeraValidate() *mapreduce.Job[place, span] {
	return &mapreduce.Job[place, span]{
		Name: "teravalidate", RecordSize: teraRecord, Reduces: 1, ValueCodec: mapreduce.JSON[span](),
		Configure: func(_ *mapreduce.Job[place, span], settings mapreduce.Settings) error {
			if reduces, set := settings[job.KeyReduces]; set && reduces != "1" {
				return errors.New("teravalidate has exactly one reducer")
			}
			return nil
		},
		Map: validatePiece, Reduce: validateSpans,
	}
}

func misorder(file string, offset int64) error {
	return fmt.Errorf("the record at byte %d of %s is out of order", offset, file)
}

func validatePiece(in *mapreduce.Input, emit func(place, span)) error {
	var start place
	var s span
	for record := range in.Lines() {
		key := record[:teraKey]
		if s.Records == 0 {
			start, s.First = place{First: in.File(), Second: in.Offset()}, bytes.Clone(key)
		}
		if bytes.Compare(key, s.Last) < 0 {
			return misorder(in.File(), in.Offset())
		}
		s.Last, s.Records, s.Checksum = append(s.Last[:0], key...), s.Records+1, s.Checksum+int64(crc32.ChecksumIEEE(record))
	}
	if s.Records > 0 {
		emit(start, s)
	}
	return nil
}

func validateSpans(in *mapreduce.Groups[place, span], out *mapreduce.Output[place, span]) error {
	var all span
	for start := range in.Keys() {
		for s := range in.Values() {
			if bytes.Compare(s.First, all.Last) < 0 {
				return misorder(start.First, start.Second)
			}
			all.Last, all.Records, all.Checksum = s.Last, all.Records+s.Records, all.Checksum+s.Checksum
		}
	}
	in.Counter("TeraSort", "CHECKSUM").Add(all.Checksum)
	out.Linef("checksum\t%x", uint64(all.Checksum))
	out.Linef("records\t%d", all.Records)
	return nil
}
