package access

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLocations(t *testing.T) {
	here, err := os.Getwd()
	require.NoError(t, err)
	for location, want := range map[string]Location{
		"events 03:52:55.log":    {"file", "", here + "/events 03:52:55.log"},
		"a:b":                    {"file", "", here + "/a:b"},
		"/a/100%25?x#y/":         {"file", "", "/a/100%25?x#y"},
		"/data/http://x":         {"file", "", "/data/http:/x"},
		"file:/a":                {"file", "", "/a"},
		"FILE:///a b":            {"file", "", "/a b"},
		"hdfs://nn:8020/a/../b/": {"hdfs", "nn:8020", "/b"},
		"hdfs:///a":              {"hdfs", "", "/a"},
		"s3://bucket/a//./../b/": {"s3", "bucket", "/a//./../b/"},
		"s3a://bucket":           {"s3", "bucket", "/"},
		"s3://bucket/me@x:1%20":  {"s3", "bucket", "/me@x:1%20"},
	} {
		got, err := Parse(location)
		require.NoError(t, err)
		require.Equal(t, want, got, location)
	}
	for location, want := range map[string]string{
		"": "empty", "gs://bucket/a": "gs:// is not supported", "file://tmp/a": "file:///tmp/a", "s3:///a": "no bucket",
		"s3://id:hunter2@bucket/a": "may not hold", "s3://id:hunter2/more@bucket/a": "may not hold",
	} {
		_, err := Parse(location)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func FuzzParse(f *testing.F) {
	f.Add("s3://bucket/a//b")
	f.Add("hdfs://nn/a:b")
	f.Add("file:/a/../b")
	f.Fuzz(func(t *testing.T, location string) {
		if first, err := Parse(location); err == nil {
			again, err := Parse(first.String())
			require.NoError(t, err)
			require.Equal(t, first, again)
		}
	})
}
