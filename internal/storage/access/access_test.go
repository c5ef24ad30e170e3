package access

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSubmittersAndMastersLinkNoStorageClient(t *testing.T) {
	output, err := exec.Command("go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", "heddle/api/client", "heddle/api/appmaster").Output()
	require.NoError(t, err)
	require.Subset(t, []string{
		"heddle", "go.yaml.in/yaml/v4", "golang.org/x/net", "golang.org/x/sys", "golang.org/x/text",
		"google.golang.org/genproto/googleapis/rpc", "google.golang.org/grpc", "google.golang.org/protobuf",
	}, slices.Compact(strings.Fields(string(output))))
}

func TestWithoutTheSDKWrittenKeysWorkAndARoleNamesTheImport(t *testing.T) {
	for _, name := range []string{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_WEB_IDENTITY_TOKEN_FILE"} {
		t.Setenv(name, "")
	}
	config := filepath.Join(t.TempDir(), "config")
	t.Setenv("AWS_CONFIG_FILE", config)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	require.NoError(t, os.WriteFile(config, []byte("\ufeff[profile  plain] ; mine\r\n\r\n# region = west\r\nRegion = north\r\ns3 =\r\n  region = nested\r\n"+
		"endpoint_url=http://127.0.0.1:1\r\naws_access_key_id = ID\r\naws_secret_access_key = a/b+c=\r\n[profile role]\r\nrole_arn = x"), 0o600))
	t.Setenv("AWS_PROFILE", "plain")
	found, err := findS3()
	require.NoError(t, err)
	require.Equal(t, &S3{Endpoint: "http://127.0.0.1:1", Region: "north", Keys: Keys{KeyID: "ID", Key: "a/b+c="}}, found)
	t.Setenv("AWS_PROFILE", "role")
	_, err = findS3()
	require.ErrorContains(t, err, "heddle/api/client/remote")
}

func TestFileSettings(t *testing.T) {
	for text, want := range map[string]fs.FileMode{"": 0o022, "077": 0o077, "0027": 0o027, "u=rwx,g=rx,o=": 0o027, "a=rx,u+rwx": 0o022, "u=rwx,g-w": 0o077} {
		got, err := (&HDFS{Conf: map[string]string{keyUmask: text, keyBlockSize: "64M", keyReplication: "2"}}).FileSettings()
		require.NoError(t, err)
		require.Equal(t, FileSettings{want, 2, 64 << 20}, got, text)
	}
	for key, values := range map[string][]string{
		keyUmask: {"77", "1022", "088", "u=rwt"}, keyReplication: {"0", "three"}, keyBlockSize: {"m", "1000", "-512", "9999999999t"},
	} {
		for _, value := range values {
			_, err := (&HDFS{Conf: map[string]string{key: value}}).FileSettings()
			require.ErrorContains(t, err, key, value)
		}
	}
}

func TestAJobsUmaskIsHonouredOrRefused(t *testing.T) {
	secrets, settings := map[string][]byte{SecretName: []byte(`{"hdfs": {"user": "ana"}}`)}, map[string]string{keyUmask: "077"}
	require.ErrorContains(t, ApplyJobSettings(secrets, "file:///out", settings), keyUmask)
	require.NoError(t, ApplyJobSettings(secrets, "hdfs://nn/out", settings))
	require.JSONEq(t, `{"hdfs": {"user": "ana", "conf": {"fs.permissions.umask-mode": "077"}}}`, string(secrets[SecretName]))
}
