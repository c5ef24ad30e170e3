package storage

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"
)

// silenceLimit is how long a server may say nothing before its connection is given up.
const silenceLimit = 30 * time.Second

var errMetadataAddress = errors.New("storage may not be at a link-local or cloud metadata address")

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// connect makes every connection of this package. Its tests confine it to loopback.
var connect = (*net.Dialer).DialContext

// dialServer never connects to a cloud's metadata service, whatever address a user names.
// Its connections fail when they are silent for too long.
func dialServer(silence time.Duration) dialFunc {
	dialer := &net.Dialer{Timeout: min(silence, 15*time.Second), Control: func(_, address string, _ syscall.RawConn) error { return refuseMetadata(address) }}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := connect(dialer, ctx, network, address)
		if err != nil {
			return nil, err
		}
		return watchedConn{conn, silence}, nil
	}
}

func refuseMetadata(address string) error {
	target, err := netip.ParseAddrPort(address)
	if ip := target.Addr().Unmap(); ip.IsLinkLocalUnicast() || ip.String() == "fd00:ec2::254" || ip.String() == "fd00:ec2::23" || ip.String() == "100.100.100.200" {
		return errMetadataAddress
	}
	return err
}

// watchedConn gives reads and writes more time whenever either begins. Between them it may idle for any time.
type watchedConn struct {
	net.Conn
	silence time.Duration
}

func (c watchedConn) Read(p []byte) (int, error) {
	_ = c.Conn.SetDeadline(time.Now().Add(c.silence))
	return c.Conn.Read(p)
}

func (c watchedConn) Write(p []byte) (int, error) {
	_ = c.Conn.SetDeadline(time.Now().Add(c.silence))
	return c.Conn.Write(p)
}

// SetDeadline keeps the HDFS client from lifting the limit.
func (watchedConn) SetDeadline(time.Time) error { return nil }
