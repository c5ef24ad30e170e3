package storage

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/storage/access"
)

// withoutAWS gives the test an empty home, and returns its .aws directory.
func withoutAWS(t *testing.T) string {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	home := t.TempDir()
	t.Setenv("HOME", home)
	require.NoError(t, os.Mkdir(filepath.Join(home, ".aws"), 0o700))
	return filepath.Join(home, ".aws")
}

func TestAContainerGetsOnlyTheAccessThatItNeeds(t *testing.T) {
	aws, conf := withoutAWS(t), t.TempDir()
	require.NoError(t, os.WriteFile(aws+"/credentials", []byte("[work]\r\naws_access_key_id = ID\r\naws_secret_access_key = KEY\r\n"), 0o600))
	require.NoError(t, os.WriteFile(aws+"/config", []byte("\ufeff[profile work]\r\nregion = north\r\nendpoint_url = http://127.0.0.1:1\r\n"), 0o600))
	require.NoError(t, os.WriteFile(conf+"/core-site.xml", []byte(`<configuration>
		<property><name>fs.defaultFS</name><value> hdfs://nn </value></property>
		<property><name>fs.s3a.secret.key</name><value>hunter2</value></property></configuration>`), 0o600))
	t.Setenv("AWS_PROFILE", "work")
	t.Setenv("HADOOP_CONF_DIR", conf)
	t.Setenv("HADOOP_USER_NAME", "alice")

	secrets, err := access.Secrets("/local")
	require.NoError(t, err)
	require.Empty(t, secrets)
	secrets, err = access.Secrets("hdfs:///in")
	require.NoError(t, err)
	require.JSONEq(t, `{"hdfs": {"user": "alice", "conf": {"fs.defaultFS": "hdfs://nn"}}}`, string(secrets[access.SecretName]))
	secrets, err = access.Secrets("/local", "s3://bucket/out")
	require.NoError(t, err)
	require.JSONEq(t, `{"s3": {"endpoint": "http://127.0.0.1:1", "region": "north", "key_id": "ID", "key": "KEY"}}`, string(secrets[access.SecretName]))

	withoutAWS(t)
	t.Chdir(t.TempDir())
	t.Setenv(heddlev1.EnvContainerID, "container_1_0001_01_000001")
	require.NoError(t, os.WriteFile(access.SecretName, secrets[access.SecretName], 0o600))
	passedOn, err := access.Secrets("s3://bucket/out")
	require.NoError(t, err)
	require.Equal(t, secrets, passedOn)
}

func TestMetadataAddressesAreRefused(t *testing.T) {
	for _, address := range []string{"169.254.169.254:80", "[::ffff:169.254.170.2]:80", "[fd00:ec2::254]:80"} {
		require.Error(t, refuseMetadata(address), address)
	}
	require.NoError(t, refuseMetadata("10.0.0.1:9000"))
}

func TestAnS3ReadGoesOnAfterItsConnectionBreaks(t *testing.T) {
	const content = "0123456789"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"one"`)
		if r.Header.Get("Range") != "" {
			http.ServeContent(w, r, "", time.Now(), strings.NewReader(content))
			return
		}
		w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
		w.Header().Set("Content-Length", "10")
		_, _ = io.WriteString(w, content[:4])
	}))
	defer server.Close()
	store, err := openS3(&access.S3{Endpoint: server.URL, Region: "north"}, "bucket", caller{})
	require.NoError(t, err)
	defer store.Close()
	got, err := ReadFile(t.Context(), store, "/file")
	require.NoError(t, err)
	require.Equal(t, content, string(got))
}

func TestWebAddresses(t *testing.T) {
	conf := map[string]string{"dfs.namenode.rpc-address.ns.one": "a:8020", "dfs.namenode.http-address.ns.one": "0.0.0.0:50070"}
	require.Equal(t, []string{"a:50070", "b:9870"}, webAddresses(conf, []string{"a:8020", "b:8020"}))
}
