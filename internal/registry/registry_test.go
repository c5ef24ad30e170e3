package registry

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
)

type recorder struct{ sent int }

func (r *recorder) RoundTrip(*http.Request) (*http.Response, error) {
	r.sent++
	return &http.Response{Body: http.NoBody}, nil
}

func TestPlainHTTPGoesOnlyToLoopback(t *testing.T) {
	for url, allowed := range map[string]bool{
		"http://127.0.0.1:5000/v2/": true, "http://localhost/v2/": true, "http://[::1]/v2/": true, "https://10.0.0.1/v2/": true,
		"http://10.0.0.1/v2/": false, "http://registry.local/v2/": false,
	} {
		request, err := http.NewRequest(http.MethodGet, url, nil)
		require.NoError(t, err)
		var network recorder // nothing is really sent
		_, err = tlsBeyondLoopback{&network}.RoundTrip(request)
		require.Equal(t, allowed, err == nil, url)
		require.Equal(t, allowed, network.sent == 1, url)
	}
}

func TestALoginIsOnlyForItsOwnRegistry(t *testing.T) {
	config := []byte("\ufeff" + `{"auths": {"https://localhost:1/v1/": {"auth": "YTpiOmM="}, "localhost:2": {}}, "credsStore": "never-run"}`)
	for host, password := range map[string]string{"localhost:1": "b:c", "localhost:2": "", "localhost:3": ""} {
		ref, err := Parse(host + "/app")
		require.NoError(t, err)
		login, err := LoginIn(config, ref)
		require.NoError(t, err)
		require.Equal(t, password, login.GetPassword())
		require.Equal(t, password == "", login == nil)
	}
}
