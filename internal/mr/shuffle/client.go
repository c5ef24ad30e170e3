package shuffle

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"
)

const (
	// maxProbeBytes is enough to measure a node's rate.
	maxProbeBytes = 8 << 20
	probeTimeout  = 10 * time.Second
)

// Client fetches one job's map output. It is safe for concurrent use.
type Client struct {
	ca, app, secret string
	maxIdle         int

	mu sync.Mutex
	// idle holds open connections, the most recently used last.
	idle []*connection
}

// NewClient returns a client for the cluster whose authority is ca. It keeps up to maxIdle connections between fetches.
func NewClient(ca, app, secret string, maxIdle int) *Client {
	return &Client{ca: ca, app: app, secret: secret, maxIdle: maxIdle}
}

// Request asks one node for one partition of several map attempts' output.
type Request struct {
	Node      string
	Attempts  []string
	Partition int
	// Local means that the caller is on that node, and would rather read large shares in place.
	Local bool
}

// Fetch passes take each attempt's share, in order, until take or the connection fails. A share is valid only during the call.
func (c *Client) Fetch(ctx context.Context, r Request, take func(Share) error) error {
	if conn := c.reuse(r.Node); conn != nil {
		begun := false
		err := c.fetchOn(ctx, conn, r, func(share Share) error {
			begun = true
			return take(share)
		})
		// The node may have closed it meanwhile.
		if err == nil || begun {
			return err
		}
	}
	conn, err := dial(ctx, r.Node, c.ca, request{App: c.app, Secret: c.secret})
	if err != nil {
		return err
	}
	return c.fetchOn(ctx, conn, r, take)
}

func (c *Client) fetchOn(ctx context.Context, conn *connection, r Request, take func(Share) error) error {
	stop := context.AfterFunc(ctx, conn.close)
	err := conn.fetch(r, take)
	if stop() && err == nil {
		c.keep(conn)
	} else {
		conn.close()
	}
	return err
}

func (c *Client) reuse(node string) *connection {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.IndexFunc(c.idle, func(conn *connection) bool { return conn.node == node })
	if i < 0 {
		return nil
	}
	conn := c.idle[i]
	c.idle = slices.Delete(c.idle, i, i+1)
	return conn
}

func (c *Client) keep(conn *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idle = append(c.idle, conn); len(c.idle) > c.maxIdle {
		c.idle[0].close()
		c.idle = slices.Delete(c.idle, 0, 1)
	}
}

// Close ends the idle connections, and keeps no more.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.idle {
		conn.close()
	}
	c.idle, c.maxIdle = nil, 0
}

// Measure fetches a sample of a partition, and returns how many bytes a second the node sent.
func (c *Client) Measure(ctx context.Context, node string, attempts []string, partition int) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	// Connecting is not part of the rate.
	if err := c.Fetch(ctx, Request{Node: node}, nil); err != nil {
		return 0, err
	}
	enough := errors.New("the sample is complete")
	var total int64
	start := time.Now()
	err := c.Fetch(ctx, Request{Node: node, Attempts: attempts, Partition: partition}, func(share Share) error {
		if share.Err != nil {
			return share.Err
		}
		n, err := io.CopyN(io.Discard, share.Body, min(size(share.Runs), maxProbeBytes-total))
		if total += n; total == maxProbeBytes {
			return enough
		}
		return err
	})
	if err != nil && !errors.Is(err, enough) {
		return 0, err
	}
	return float64(total) / time.Since(start).Seconds(), nil
}
