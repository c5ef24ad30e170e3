package records

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"math"
	"math/bits"
	"math/rand/v2"
	"unsafe"
)

// tableEntry holds a key of up to inlineKey bytes in low and high, with its length plus one
// in the top byte. For a longer key, low is its hash, and high is longKey, its length and its offset.
type tableEntry[V any] struct {
	low, high uint64
	value     V
}

// bucket finds entries by their hashes. Its tags hold a byte of each one's hash, and in the top byte their number.
type bucket struct {
	tags    uint64
	entries [bucketSize]uint32
}

const (
	inlineKey = 15
	longKey   = 0xff << 56
	maxKey    = 1<<24 - 1
	// inBatch marks an offset in batchKeys, and so differs from that of any entry.
	inBatch    = 1 << 31
	bucketSize = 6
	// maxLoad is the most entries for each bucket, on average.
	maxLoad      = 3
	firstBuckets = 1 << 8
	batchSize    = 128
	maxBatchKeys = 32 << 10
)

// Table folds together the values of equal keys, in a fixed piece of memory. V must hold no pointers.
// Its entries lie side by side in the order of their first records, which puts the frequent keys in few cache lines.
type Table[V any] struct {
	fold    func(a, b V) V
	drain   func(key []byte, value V)
	entries []tableEntry[V]
	buckets []bucket
	// entries grow from the front of space, and long keys from its back, down to firstKey.
	space    []byte
	firstKey int
	// Records wait in batch, so that the memory for many of them is fetched at once.
	batch     [batchSize]tableEntry[V]
	waiting   int
	batchKeys []byte
	seed      maphash.Seed
	salt      [2]uint64

	added, addedBytes int64
}

// NewTable returns a table that hands its records to drain, in no order, when it is full or flushed.
func NewTable[V any](memory []byte, fold func(a, b V) V, drain func(key []byte, value V)) *Table[V] {
	const bucketBytes = int(unsafe.Sizeof(bucket{}))
	perBucket := bucketBytes + maxLoad*int(unsafe.Sizeof(tableEntry[V]{}))
	if len(memory) < perBucket {
		memory = make([]byte, perBucket)
	}
	memory = memory[:min(len(memory), MaxBufferSize)]
	buckets := len(memory) / perBucket
	t := &Table[V]{fold: fold, drain: drain, space: memory[buckets*bucketBytes:], seed: maphash.MakeSeed(), salt: [2]uint64{rand.Uint64(), rand.Uint64()}}
	t.buckets = view[bucket](memory)[:min(firstBuckets, buckets):buckets]
	t.entries, t.firstKey = view[tableEntry[V]](t.space)[:0:buckets*maxLoad], len(t.space)
	clear(t.buckets)
	return t
}

// Add folds value into what the table holds for key.
func (t *Table[V]) Add(key []byte, value V) {
	t.added++
	t.addedBytes += int64(len(key))
	low, high, length := uint64(0), uint64(0), uint64(len(key)+1)<<56
	switch {
	case canOverread(key) && len(key) <= inlineKey:
		low, high = overread(key)
	case len(key) <= inlineKey:
		low, high = copy16(key)
	case len(key) > min(maxKey, len(t.space)/4):
		t.drain(key, value)
		return
	default:
		if len(t.batchKeys) > maxBatchKeys {
			t.addBatch()
		}
		low, high, length = maphash.Bytes(t.seed, key), longKey|inBatch|uint64(len(t.batchKeys)), uint64(len(key))<<32
		t.batchKeys = append(t.batchKeys, key...)
	}
	record := &t.batch[t.waiting]
	record.low, record.high, record.value = low, high|length, value
	if t.waiting++; t.waiting == batchSize {
		t.addBatch()
	}
}

// addBatch takes the records in steps. Within one, no record waits for another's load.
func (t *Table[V]) addBatch() {
	var hashes [batchSize]uint64
	var guesses [batchSize]uint32
	var addresses [2 * batchSize]uintptr
	batch, buckets := t.batch[:t.waiting], t.buckets
	t.waiting = 0
	for i := range batch {
		hashes[i] = t.hash(batch[i].low, batch[i].high)
		addresses[i] = t.homeAddress(hashes[i])
	}
	prefetchAll(addresses[:len(batch)])
	size := unsafe.Sizeof(batch[0])
	for i, hash := range hashes[:len(batch)] {
		b := &buckets[t.home(hash)]
		guesses[i] = b.entries[bits.TrailingZeros64(b.matches(hash)|1<<(8*bucketSize-1))/8]
		entry := address(t.entries) + uintptr(guesses[i])*size
		addresses[2*i], addresses[2*i+1] = entry, entry+size-1
	}
	prefetchAll(addresses[:2*len(batch)])
	if len(t.batchKeys) > 0 {
		t.prepareKeys(guesses[:len(batch)], addresses[:0])
	}
	for i := range batch {
		record := &batch[i]
		if guess := int(guesses[i]); guess < len(t.entries) {
			if e := &t.entries[guess]; (e.low^record.low)|(e.high^record.high) == 0 {
				e.value = t.fold(e.value, record.value)
				continue
			}
		}
		t.addSlowly(*record, hashes[i])
	}
	t.batchKeys = t.batchKeys[:0]
}

// prepareKeys brings the long keys of some entries into the cache.
func (t *Table[V]) prepareKeys(guesses []uint32, addresses []uintptr) {
	for _, guess := range guesses {
		if int(guess) < len(t.entries) && t.entries[guess].high >= longKey {
			key := t.keyIn(t.space, t.entries[guess].high)
			addresses = append(addresses, address(key), address(key)+uintptr(len(key)-1))
		}
	}
	prefetchAll(addresses)
}

func (t *Table[V]) hash(low, high uint64) uint64 {
	// Where a long key lies is left out.
	upper, lower := bits.Mul64(low^t.salt[0], min(high, longKey)^t.salt[1])
	upper, lower = bits.Mul64(upper^lower, 0x9e3779b97f4a7c15)
	return upper ^ lower
}

// home returns the first bucket to try for a hash.
func (t *Table[V]) home(hash uint64) int { return int(hash >> 32 * uint64(len(t.buckets)) >> 32) }

func (t *Table[V]) homeAddress(hash uint64) uintptr {
	return address(t.buckets) + uintptr(t.home(hash))*unsafe.Sizeof(bucket{})
}

// matches has the top bit set in the byte of each tag that is the hash's, and perhaps in later bytes.
func (b *bucket) matches(hash uint64) uint64 {
	const lowBits = 0x010101010101
	differences := b.tags ^ hash&0xff*lowBits
	return (differences - lowBits) &^ differences & (lowBits << 7)
}

func (b *bucket) used() int { return int(b.tags >> 56) }

// find returns the entry with that hash for which same is true, or nil.
func (t *Table[V]) find(hash uint64, same func(*tableEntry[V]) bool) *tableEntry[V] {
	for at := t.home(hash); ; at = t.after(at) {
		b := &t.buckets[at]
		for matches := b.matches(hash); matches != 0; matches &= matches - 1 {
			if i := bits.TrailingZeros64(matches) / 8; i < b.used() && same(&t.entries[b.entries[i]]) {
				return &t.entries[b.entries[i]]
			}
		}
		if b.used() < bucketSize {
			return nil
		}
	}
}

func (t *Table[V]) after(at int) int {
	if at++; at == len(t.buckets) {
		return 0
	}
	return at
}

// addSlowly is for a record whose key is long, or new, or not where it was guessed to be.
func (t *Table[V]) addSlowly(record tableEntry[V], hash uint64) {
	var key []byte
	if record.high >= longKey {
		key = t.keyIn(t.batchKeys, record.high)
	}
	same := func(e *tableEntry[V]) bool {
		return e.low == record.low && (e.high == record.high || e.high >= longKey && bytes.Equal(t.keyIn(t.space, e.high), key))
	}
	if e := t.find(hash, same); e != nil {
		e.value = t.fold(e.value, record.value)
		return
	}
	if len(t.entries) == cap(t.entries) || (len(t.entries)+1)*int(unsafe.Sizeof(record)) > t.firstKey-len(key) {
		t.empty()
	} else if len(t.entries) == maxLoad*len(t.buckets) {
		t.grow()
	}
	if key != nil {
		t.firstKey -= len(key)
		copy(t.space[t.firstKey:], key)
		record.high = record.high&^math.MaxUint32 | uint64(t.firstKey)
	}
	t.index(len(t.entries), hash)
	t.entries = append(t.entries, record)
}

// keyIn returns the long key that high describes.
func (*Table[V]) keyIn(keys []byte, high uint64) []byte {
	return keys[high&(inBatch-1):][:high>>32&maxKey]
}

func (t *Table[V]) index(entry int, hash uint64) {
	at := t.home(hash)
	for t.buckets[at].used() == bucketSize {
		at = t.after(at)
	}
	b := &t.buckets[at]
	b.entries[b.used()] = uint32(entry)
	b.tags += 1<<56 | hash&0xff<<(8*b.used())
}

func (t *Table[V]) grow() {
	t.buckets = t.buckets[:min(2*len(t.buckets), cap(t.buckets))]
	clear(t.buckets)
	var hashes [batchSize]uint64
	var addresses [batchSize]uintptr
	for first := 0; first < len(t.entries); first += batchSize {
		batch := t.entries[first:min(first+batchSize, len(t.entries))]
		for i := range batch {
			hashes[i] = t.hash(batch[i].low, batch[i].high)
			addresses[i] = t.homeAddress(hashes[i])
		}
		prefetchAll(addresses[:len(batch)])
		for i := range batch {
			t.index(first+i, hashes[i])
		}
	}
}

func (t *Table[V]) empty() {
	key := make([]byte, 16)
	for i := range t.entries {
		if e := &t.entries[i]; e.high >= longKey {
			t.drain(t.keyIn(t.space, e.high), e.value)
		} else {
			binary.LittleEndian.PutUint64(key, e.low)
			binary.LittleEndian.PutUint64(key[8:], e.high)
			t.drain(key[:e.high>>56-1], e.value)
		}
	}
	clear(t.buckets)
	t.entries, t.firstKey = t.entries[:0], len(t.space)
}

// Added returns how many records the table has been given, and their size in memory.
func (t *Table[V]) Added() (records, bytes int64) {
	return t.added, t.addedBytes + t.added*int64(unsafe.Sizeof(t.batch[0].value))
}

// Flush drains every record.
func (t *Table[V]) Flush() {
	t.addBatch()
	t.empty()
}
