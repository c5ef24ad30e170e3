package storage

import (
	"crypto/sha1"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/internal/storage/access"
)

// mockAWS plays STS, SSO and the metadata services. The ID of each key that it gives says how it was asked for.
type mockAWS struct {
	*httptest.Server
	t        *testing.T
	dir      string
	requests atomic.Int32
}

func startAWS(t *testing.T) *mockAWS {
	m := &mockAWS{t: t, dir: withoutAWS(t)}
	m.Server = httptest.NewServer(m)
	t.Cleanup(m.Close)
	// The SDK has looked for the home directory before the test changed it.
	t.Setenv("AWS_CONFIG_FILE", m.dir+"/config")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", m.dir+"/credentials")
	t.Setenv("AWS_ENDPOINT_URL", m.URL)
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", m.URL)
	return m
}

func (m *mockAWS) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.requests.Add(1)
	expires := time.Now().Add(time.Hour).UTC()
	switch action := r.FormValue("Action"); {
	case action != "":
		_, signer, _ := strings.Cut(r.Header.Get("Authorization"), "Credential=")
		signer, _, _ = strings.Cut(signer, "/")
		fmt.Fprintf(w, `<%[1]sResponse><%[1]sResult><Credentials><AccessKeyId>%s by %s for %s</AccessKeyId><SecretAccessKey>k</SecretAccessKey>
			<SessionToken>t</SessionToken><Expiration>%s</Expiration></Credentials></%[1]sResult></%[1]sResponse>`,
			action, r.FormValue("RoleArn"), signer+r.FormValue("WebIdentityToken"), r.FormValue("DurationSeconds"), expires.Format(time.RFC3339))
	case r.URL.Path == "/federation/credentials":
		fmt.Fprintf(w, `{"roleCredentials": {"accessKeyId": "sso by %s", "secretAccessKey": "k", "sessionToken": "t", "expiration": %d}}`,
			r.Header.Get("X-Amz-Sso_bearer_token"), expires.UnixMilli())
	case r.URL.Path == "/token":
		fmt.Fprint(w, `{"accessToken": "login", "expiresIn": 3600}`)
	case r.Method == http.MethodPut:
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "60")
		fmt.Fprint(w, "token")
	case strings.HasSuffix(r.URL.Path, "/security-credentials/"):
		fmt.Fprint(w, "instance")
	default:
		fmt.Fprintf(w, `{"Code": "Success", "AccessKeyId": %q, "SecretAccessKey": "k", "Token": "t", "Expiration": %q}`,
			filepath.Base(r.URL.Path), expires.Format(time.RFC3339))
	}
}

func (m *mockAWS) write(name, content string) string {
	path := filepath.Join(m.dir, name)
	require.NoError(m.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(m.t, os.WriteFile(path, []byte(content), 0o700))
	return path
}

// keyID returns what a job would be given.
func keyID(t *testing.T) (string, error) {
	secrets, err := access.Secrets("s3://bucket/file")
	if err != nil {
		return "", err
	}
	given, err := access.Decode(secrets[access.SecretName])
	require.NoError(t, err)
	return given.S3.KeyID, nil
}

func TestEveryKindOfAWSProfileGivesKeys(t *testing.T) {
	m := startAWS(t)
	m.write(fmt.Sprintf("sso/cache/%x.json", sha1.Sum([]byte("company"))),
		`{"accessToken": "stale", "expiresAt": "2001-01-01T00:00:00Z", "refreshToken": "r", "clientId": "c", "clientSecret": "s"}`)
	m.write("credentials", "[plain]\naws_access_key_id=written # a comment\naws_secret_access_key=k\n")
	m.write("config", fmt.Sprintf(`
[profile role]
role_arn = reader
source_profile = plain
[profile long]
role_arn = reader
source_profile = plain
duration_seconds = 7200
[profile web]
role_arn = reader
web_identity_token_file = %s
[profile sso]
sso_session = company
sso_account_id = 1
sso_role_name = reader
[sso-session company]
sso_region = us-east-1
sso_start_url = %s
[profile process]
credential_process = %s
`, m.write("token", "pod"), m.URL, m.write("print", "#!/bin/sh\necho '{\"Version\": 1, \"AccessKeyId\": \"printed\", \"SecretAccessKey\": \"k\"}'\n")))
	for profile, want := range map[string]string{
		"": "", "plain": "written", "role": "reader by written for 3600", "long": "reader by written for 7200",
		"web": "reader by pod for ", "sso": "sso by login", "process": "printed",
	} {
		t.Setenv("AWS_PROFILE", profile)
		got, err := keyID(t)
		require.NoError(t, err, profile)
		require.Equal(t, want, got)
	}
	_, guarded := dialed.Load(m.Listener.Addr().String())
	require.True(t, guarded, "the SDK has its own dialer, which would reach a metadata address")

	t.Setenv("AWS_PROFILE", "missing")
	_, err := keyID(t)
	require.ErrorContains(t, err, `the AWS profile "missing"`)
}

func TestAnInstancesRoleIsUsedOnlyWhenTurnedOn(t *testing.T) {
	m := startAWS(t)
	got, err := keyID(t)
	require.NoError(t, err)
	require.Empty(t, got)
	for _, source := range []string{"Ec2InstanceMetadata", "EcsContainer"} {
		t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", m.URL+"/container")
		m.write("config", "[default]\nrole_arn = reader\ncredential_source = "+source)
		_, err = keyID(t)
		require.ErrorIs(t, err, errInstanceRoleOff)
	}
	require.Zero(t, m.requests.Load())

	m.write("config", "")
	t.Setenv(access.EnvInstanceRole, "true")
	for uri, want := range map[string]string{m.URL + "/container": "container", "": "instance"} {
		t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", uri)
		got, err = keyID(t)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestKeysAreRenewedWhenTheyExpire(t *testing.T) {
	renewals := 0
	keys := signingKeys(&access.S3{Renew: func() (access.Keys, error) {
		renewals++
		return access.Keys{KeyID: fmt.Sprint(renewals), Expires: time.Now().Add(time.Duration(2*renewals-3) * time.Hour)}, nil
	}})
	for _, want := range []string{"1", "2", "2"} {
		got, err := keys.GetWithContext(nil)
		require.NoError(t, err)
		require.Equal(t, want, got.AccessKeyID)
	}
}
