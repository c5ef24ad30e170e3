package store

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// backend lets one set of tests run on bbolt and on etcd.
type backend struct {
	place Place
	open  func() Store
	// put writes beneath the store, to the format or to a record.
	put func(bucket, key string, value []byte)
	// aside returns a record that was set aside.
	aside func(key string) []byte
}

func testBackend(t *testing.T, fresh func(*testing.T) backend) {
	for name, test := range map[string]func(*testing.T, backend){
		"keeps what was committed": testKeepsWhatWasCommitted,
		"sets damage aside":        testSetsDamageAside,
		"refuses a newer format":   testRefusesNewerFormat,
		"is copied":                testIsCopied,
	} {
		t.Run(name, func(t *testing.T) { test(t, fresh(t)) })
	}
}

func load(t *testing.T, s Store) ([]Record, []Damage) {
	t.Helper()
	var records []Record
	damage, err := s.Load(t.Context(), func(record Record) error {
		records = append(records, record)
		return nil
	})
	require.NoError(t, err)
	return records, damage
}

func textRecords(keys ...string) (records []Record) {
	for _, key := range keys {
		records = append(records, Record{Key: key, Value: []byte("value of " + key)})
	}
	return records
}

// The batches repeat keys, and pass etcd's limits on a transaction and a page.
func testKeepsWhatWasCommitted(t *testing.T, b backend) {
	random := rand.New(rand.NewPCG(1, 2))
	model := map[string][]byte{}
	s := b.open()
	for _, size := range []int{0, 1, 5, 300, 4000} {
		batch := make([]Record, size)
		for i := range batch {
			record := Record{Key: fmt.Sprint("app/", random.IntN(size/2+1))}
			switch draw := random.IntN(1000); {
			case draw == 0:
				record.Value = bytes.Repeat([]byte{byte(i)}, 1<<20)
			case draw < 800:
				record.Value = bytes.Repeat([]byte{byte(i)}, random.IntN(50))
			}
			batch[i], model[record.Key] = record, record.Value
		}
		require.NoError(t, s.Commit(t.Context(), batch))
	}
	require.NoError(t, s.Close())

	var want []Record
	for _, key := range slices.Sorted(maps.Keys(model)) {
		if model[key] != nil {
			want = append(want, Record{Key: key, Value: model[key]})
		}
	}
	require.Greater(t, len(want), pageRecords)
	got, damage := load(t, b.open())
	require.Empty(t, damage)
	require.Equal(t, want, got)
}

func testSetsDamageAside(t *testing.T, b backend) {
	records := textRecords("flipped", "good", "moved", "refused", "short")
	s := b.open()
	require.NoError(t, s.Commit(t.Context(), records))
	require.NoError(t, s.Close())
	flipped := seal(records[0])
	flipped[3] ^= 4
	b.put(recordBucket, "flipped", flipped)
	b.put(recordBucket, "moved", seal(records[1]))
	b.put(recordBucket, "short", []byte{})

	s = b.open()
	refusal := errors.New("makes no sense")
	damage, err := s.Load(t.Context(), func(record Record) error {
		if record.Key == "refused" {
			return refusal
		}
		return nil
	})
	require.NoError(t, err)
	require.Equal(t, []Damage{{"flipped", errChecksum}, {"moved", errChecksum}, {"refused", refusal}, {"short", errChecksum}}, damage)

	got, damage := load(t, s)
	require.Empty(t, damage)
	require.Equal(t, textRecords("good"), got)
	require.NoError(t, s.Close())
	require.Equal(t, flipped, b.aside("flipped"))
}

func testRefusesNewerFormat(t *testing.T, b backend) {
	require.NoError(t, b.open().Close())
	b.put(metaBucket, formatKey, []byte("3"))
	const want = "the state has format 3, and this release reads up to 2"
	_, err := b.place.Read(t.Context())
	require.ErrorContains(t, err, want)
	require.ErrorContains(t, b.place.Write(t.Context(), textRecords("a"), true), want)
}

func testIsCopied(t *testing.T, b backend) {
	ctx := t.Context()
	_, err := b.place.Read(ctx)
	require.Error(t, err, "a mistyped place must not pass for an empty cluster")

	require.NoError(t, b.place.Write(ctx, textRecords("a", "b"), false))
	require.ErrorIs(t, b.place.Write(ctx, textRecords("c"), false), ErrNotEmpty)
	require.NoError(t, b.place.Write(ctx, textRecords("b", "c"), true))
	b.put(recordBucket, "d", []byte("noise"))
	snapshot, err := b.place.Read(ctx)
	require.NoError(t, err)
	require.Equal(t, Snapshot{Records: textRecords("b", "c"), Damage: []Damage{{"d", errChecksum}}}, snapshot)

	s := b.open()
	served := make(chan error, 1)
	go func() { served <- ServeBackups(ctx, s) }()
	t.Cleanup(func() { require.NoError(t, <-served) })
	require.NoError(t, s.Commit(ctx, append(textRecords("e"), Record{Key: "d"})))
	require.ErrorIs(t, b.place.Write(ctx, nil, true), ErrInUse)
	snapshot, err = b.place.Read(ctx)
	require.NoError(t, err)
	require.Equal(t, Snapshot{Records: textRecords("b", "c", "e"), Live: true}, snapshot)
}

func FuzzUnseal(f *testing.F) {
	f.Add("key", seal(Record{Key: "key", Value: []byte("value")}))
	f.Add("", []byte{0})
	f.Fuzz(func(t *testing.T, key string, sealed []byte) {
		if record, err := unseal(key, sealed); err == nil {
			require.Equal(t, sealed, seal(record))
		}
	})
}

func TestEtcdSettingsThatWouldExposeKeysAreRefused(t *testing.T) {
	for want, cfg := range map[string]EtcdConfig{
		"endpoints is empty":          {Prefix: "/a"},
		"write it as https://":        {Endpoints: []string{"etcd.example:2379"}},
		"beyond loopback":             {Endpoints: []string{"http://etcd.example:2379"}},
		"with cert_file and key_file": {Endpoints: []string{"https://etcd.example:2379"}, CAFile: "ca"},
		"set both":                    {Endpoints: []string{"https://etcd.example:2379"}, CertFile: "cert"},
		"the same scheme":             {Endpoints: []string{"https://etcd.example:2379", "http://localhost:1"}, CertFile: "c", KeyFile: "k"},
		"must start with https://":    {Endpoints: []string{"http://localhost:2379"}, CAFile: "ca"},
		"no lease under 2":            {Endpoints: []string{"http://localhost:2379"}, LeaseSeconds: 1},
	} {
		require.True(t, cfg.Enabled())
		require.ErrorContains(t, cfg.Validate(), want)
	}
	require.NoError(t, EtcdConfig{Endpoints: []string{"http://127.0.0.1:2379", "http://[::1]:2379"}}.Validate())
}
