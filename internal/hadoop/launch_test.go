package hadoop

import (
	"testing"

	"github.com/stretchr/testify/require"

	pb "heddle/internal/hadoop/hadooppb"
	"heddle/internal/hadoop/site"
	"heddle/internal/storage/access"
)

func TestFilesAreFoundAsYARNFindsThem(t *testing.T) {
	for _, test := range []struct {
		defaultFS, scheme, host string
		port                    int32
		want                    string
	}{
		{"", "", "", -1, "file:///a b"},
		{"file:///", "", "", -1, "file:///a b"},
		{" hdfs://main/ ", "", "", -1, "hdfs://main/a b"},
		{"hdfs://main", "file", "", -1, "file:///a b"},
		{"hdfs://main", "hdfs", "other", 9000, "hdfs://other:9000/a b"},
		{"", "hdfs", "[::1]", 9000, "hdfs://[::1]:9000/a b"},
	} {
		url := &pb.LocalResource_Url{Scheme: &test.scheme, Host: &test.host, Port: &test.port, Path: new("/a b")}
		conf := map[string][]byte{"core-site.xml": site.Format(map[string]string{"fs.defaultFS": test.defaultFS, "fs.s3a.secret.key": "hush"})}
		spec, err := launchSpec(&pb.LaunchContext{Files: map[string]*pb.LocalResource{"name": {Url: url}}}, "ana", nil, conf)
		require.NoError(t, err)
		require.Equal(t, test.want, spec.Files[0].GetUrl())
		require.Contains(t, string(spec.Secrets[access.SecretName]), `"user":"ana"`)
		require.NotContains(t, string(spec.Secrets[access.SecretName]), "hush")
	}
}
