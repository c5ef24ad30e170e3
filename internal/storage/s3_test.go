package storage_test

import (
	"context"
	"io"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/internal/mr/job"
	"heddle/internal/storage"
	"heddle/internal/storage/storagetest"
)

func startS3(t *testing.T, region string) (*storagetest.S3, storage.FS) {
	server := storagetest.StartS3(t, region)
	server.Use(t)
	store, _, err := storage.Resolve("s3://bucket")
	require.NoError(t, err)
	t.Cleanup(func() { store.Close() })
	return server, store
}

func TestABucketInAnotherRegionMeetsTheContract(t *testing.T) {
	startS3(t, "eu-north-1")
	storagetest.Contract(t, "s3://bucket/dir")
}

func TestS3MeetsTheContractWhileMostRequestsFail(t *testing.T) {
	server, _ := startS3(t, "us-east-1")
	for seed := range uint64(2) {
		random := rand.New(rand.NewPCG(seed, 0))
		server.SetFault(func(*http.Request) storagetest.Fault { return storagetest.Fault(random.IntN(6) % 4 * random.IntN(2)) })
		storagetest.Contract(t, "s3://bucket/"+string(rune('a'+seed)))
	}
}

func TestS3KeysAreTakenAsTheyAre(t *testing.T) {
	server, _ := startS3(t, "us-east-1")
	keys := []string{"d/x//a", "d/x/a", "d/x///a", "d//a", "d/./a", "d/../a", "d/x/..", "d/x/", "d/x//", "d/x", "d/y/z/", "/d/a", "//a", "a"}
	for _, key := range keys {
		server.Put(key, key)
	}
	server.Put("d/marker/", "")
	for input, want := range map[string][]string{
		"": keys, "d": keys[:11], "d/": keys[:11], "d/x//a": {"d/x//a"}, "d/x//": {"d/x//a", "d/x///a", "d/x//"},
		"d/../a": {"d/../a"}, "d//a*": {"d//a"}, "/d": {"/d/a"},
	} {
		var stores job.Stores
		files, err := job.ListInputs(t.Context(), &stores, []string{"s3://bucket/" + input}, job.ReadSubdirectories)
		require.NoError(t, err, input)
		var got []string
		for _, file := range files {
			store, path, err := stores.Resolve(file.URL)
			require.NoError(t, err)
			content, err := storage.ReadFile(t.Context(), store, path)
			require.NoError(t, err)
			got = append(got, string(content))
		}
		require.ElementsMatch(t, want, got, input)
		stores.Close()
	}
}

func TestAnObjectReplacedBetweenTwoRequestsIsNotMixed(t *testing.T) {
	server, store := startS3(t, "us-east-1")
	server.Put("file", "0123456789")
	server.SetFault(func(*http.Request) storagetest.Fault { return storagetest.HangUp })
	r, err := store.Open(t.Context(), "/file", 0, -1)
	require.NoError(t, err)
	defer r.Close()
	server.SetFault(nil)
	server.Put("file", "abcdefghij")
	content, err := io.ReadAll(r)
	require.ErrorIs(t, err, storage.ErrChanged)
	require.Equal(t, "01234", string(content))
}

func TestMkdirKnowsItsOwnMarkerFromAnothers(t *testing.T) {
	server, store := startS3(t, "us-east-1")
	onFirstPut := func(fault storagetest.Fault, then func()) context.Context {
		puts := 0
		server.SetFault(func(r *http.Request) storagetest.Fault {
			if r.Method != http.MethodPut {
				return storagetest.None
			} else if puts++; puts > 1 {
				return storagetest.None
			}
			return fault
		})
		return storage.WithWaitNotice(t.Context(), func(error) { then() })
	}
	require.NoError(t, store.Mkdir(onFirstPut(storagetest.LoseAnswer, func() {}), "/own"))
	rival := func() { require.NoError(t, store.Mkdir(t.Context(), "/contested")) }
	require.ErrorIs(t, store.Mkdir(onFirstPut(storagetest.Throttle, rival), "/contested"), fs.ErrExist)
}

func TestAPartThatWasSentTwiceCountsOnce(t *testing.T) {
	server, store := startS3(t, "us-east-1")
	puts := 0
	server.SetFault(func(r *http.Request) storagetest.Fault {
		if r.Method == http.MethodPut {
			if puts++; puts == 1 {
				return storagetest.LoseAnswer
			}
		}
		return storagetest.None
	})
	w, err := store.Create(t.Context(), "/file")
	require.NoError(t, err)
	_, err = io.WriteString(w, "content")
	require.NoError(t, err)
	staged, err := w.Stage()
	require.NoError(t, err)
	require.NoError(t, store.Publish(t.Context(), staged))
	objects, _ := server.Objects("")
	require.Equal(t, map[string]string{"file": "content"}, objects)
}

func TestAnOutageThatDoesNotEndIsNamed(t *testing.T) {
	server, store := startS3(t, "us-east-1")
	server.SetFault(func(*http.Request) storagetest.Fault { return storagetest.Throttle })
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := storage.WriteFile(storage.WithWaitNotice(ctx, func(error) { cancel() }), store, "/file", strings.NewReader("x"))
	require.True(t, storage.IsOutage(err))
	require.ErrorContains(t, err, "s3://bucket/file: the server answers SlowDown")

	server.SetFault(nil)
	_, err = store.Stat(t.Context(), "/file")
	require.False(t, storage.IsOutage(err))
}

func TestAServerThatHasNeverAnsweredIsSoonGivenUp(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
	startS3(t, "us-east-1")
	t.Setenv("AWS_ENDPOINT_URL", "http://"+listener.Addr().String())
	t.Setenv("HADOOP_CONF_DIR", t.TempDir())
	for _, location := range []string{"s3://bucket/file", "hdfs://" + listener.Addr().String() + "/file"} {
		store, path, err := storage.Resolve(location)
		require.NoError(t, err)
		tries := 0
		_, err = store.Stat(storage.WithWaitNotice(t.Context(), func(error) { tries++ }), path)
		require.ErrorContains(t, err, location)
		require.True(t, storage.IsOutage(err), err)
		require.Less(t, tries, 200)
		require.NoError(t, store.Close())
	}
}
