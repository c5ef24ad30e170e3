package nm

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/api/heddlev1/heddlerpc"
)

// callRetry is the pause before a broken call is made again.
const callRetry = 200 * time.Millisecond

// rmConn is the connection to the ResourceManager that has welcomed the node, if one has.
type rmConn struct {
	configured []string
	// welcome is the latest, also from before a restart.
	welcome atomic.Pointer[heddlev1.Welcome]
	// ready is closed at the first welcome of this run.
	ready     chan struct{}
	markReady func()

	mu     sync.Mutex
	client heddlerpc.NodeServiceClient
	lostAt time.Time
	// change is closed when client is set.
	change chan struct{}
}

func newRMConn(configured []string, last *heddlev1.Welcome) *rmConn {
	c := &rmConn{configured: configured, ready: make(chan struct{})}
	c.markReady = sync.OnceFunc(func() { close(c.ready) })
	c.welcome.Store(last)
	return c
}

func (c *rmConn) welcomed() bool {
	select {
	case <-c.ready:
		return true
	default:
		return false
	}
}

// addresses lists the configured ResourceManagers, and any others that the cluster has named.
func (c *rmConn) addresses() []string {
	addresses := slices.Clone(c.configured)
	for _, address := range c.welcome.Load().GetRmAddresses() {
		if !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

func (c *rmConn) set(client heddlerpc.NodeServiceClient) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.client = client; client == nil {
		c.lostAt = time.Now()
	}
	if c.change != nil {
		close(c.change)
		c.change = nil
	}
}

// get returns the client, which may be nil, and a channel that is closed when that changes.
func (c *rmConn) get() (heddlerpc.NodeServiceClient, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.change == nil {
		c.change = make(chan struct{})
	}
	return c.client, c.change
}

func (c *rmConn) connected() bool {
	client, _ := c.get()
	return client != nil
}

func (c *rmConn) downSince() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lostAt
}

// download writes a file that user uploaded.
func (c *rmConn) download(ctx context.Context, user, digest string, to io.Writer) error {
	written := int64(0)
	return c.persist(ctx, func(client heddlerpc.NodeServiceClient) error {
		return receiveFile(ctx, client, &heddlev1.DownloadRequest{User: user, Digest: digest}, to, &written)
	})
}

// persist makes a call, and carries on across restarts of the ResourceManager.
func (c *rmConn) persist(ctx context.Context, call func(heddlerpc.NodeServiceClient) error) error {
	for ctx.Err() == nil {
		client, changed := c.get()
		var retry <-chan time.Time
		if client != nil {
			err := call(client)
			if err == nil {
				return nil
			}
			if code := status.Code(err); code != codes.Unavailable && code != codes.Canceled {
				return errors.New(plain(err))
			}
			retry = time.After(callRetry)
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-retry:
		}
	}
	return ctx.Err()
}

// receiveFile passes over what an earlier try has written.
func receiveFile(ctx context.Context, client heddlerpc.NodeServiceClient, request *heddlev1.DownloadRequest, to io.Writer, written *int64) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := client.Download(ctx, request)
	if err != nil {
		return err
	}
	for skip := *written; ; {
		chunk, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		seen := min(skip, int64(len(chunk.Data)))
		n, err := to.Write(chunk.Data[seen:])
		if err != nil {
			return err
		}
		skip, *written = skip-seen, *written+int64(n)
	}
}
