package registry

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	dialTimeout = 10 * time.Second
	// silenceLimit ends a connection on which nothing arrives, so that a stalled registry holds up no container for ever.
	silenceLimit = 2 * time.Minute
)

var sharedTransport = sync.OnceValue(func() http.RoundTripper {
	base := http.DefaultTransport.(*http.Transport).Clone()
	base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return impatientConn{conn}, nil
	}
	return tlsBeyondLoopback{base}
})

type impatientConn struct{ net.Conn }

func (c impatientConn) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(silenceLimit)) // fails only once closed, as the read then does
	return c.Conn.Read(p)
}

// tlsBeyondLoopback stops the library from falling back to plain HTTP on private networks, with the user's password.
type tlsBeyondLoopback struct{ http.RoundTripper }

func (t tlsBeyondLoopback) RoundTrip(request *http.Request) (*http.Response, error) {
	if host := request.URL.Hostname(); request.URL.Scheme != "https" && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return nil, fmt.Errorf("a registry beyond loopback must use HTTPS, and %s does not", request.URL.Host)
	}
	return t.RoundTripper.RoundTrip(request)
}
