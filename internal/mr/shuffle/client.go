package shuffle

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"heddle/internal/auth"
	"heddle/internal/mr/records"
	"heddle/internal/nm/service"
)

// ErrGone means that map output is missing or damaged, and not just out of reach.
var ErrGone = errors.New("the map output is lost")

const dialTimeout = 10 * time.Second

// Client fetches one job's map output from one node. After an error other than ErrGone, it is of no more use.
type Client struct {
	app, secret string
	conn        *tls.Conn
	replies     *bufio.Reader
	stop        func() bool
}

// Dial connects to a node of the cluster whose authority is ca. The connection ends with ctx.
func Dial(ctx context.Context, node, ca, app, secret string) (*Client, error) {
	raw, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", node)
	if err != nil {
		return nil, err
	}
	if _, err := io.WriteString(raw, magic); err != nil {
		raw.Close()
		return nil, err
	}
	conn := tls.Client(&patientConn{raw, bufio.NewReaderSize(raw, chunkSize)}, auth.ClientTLS(ca, auth.Node(node), nil))
	stop := context.AfterFunc(ctx, func() { raw.Close() })
	return &Client{app: app, secret: secret, conn: conn, replies: bufio.NewReader(conn), stop: stop}, nil
}

// patientConn reads many TLS records in one system call, and gives up on a node that goes silent.
type patientConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c *patientConn) Read(p []byte) (int, error) {
	if c.reader.Buffered() == 0 {
		_ = c.SetReadDeadline(time.Now().Add(idleTimeout))
	}
	return c.reader.Read(p)
}

// Fetch asks for one partition of a map attempt's output. The caller must then read every run, in order.
func (c *Client) Fetch(attempt string, partition int) ([]records.Run, io.Reader, error) {
	if err := json.NewEncoder(c.conn).Encode(request{c.app, c.secret, attempt, partition}); err != nil {
		return nil, nil, err
	}
	line, err := c.replies.ReadBytes('\n')
	if err != nil {
		return nil, nil, err
	}
	var r reply
	switch err := json.Unmarshal(line, &r); {
	case err != nil:
		return nil, nil, err
	case r.Gone:
		return nil, nil, fmt.Errorf("%w: %s", ErrGone, r.Error)
	case r.Error != "":
		return nil, nil, errors.New(r.Error)
	}
	return r.Runs, c.replies, nil
}

// Close ends the connection.
func (c *Client) Close() {
	c.stop()
	c.conn.NetConn().Close()
}

// Locate finds a map attempt's output on the caller's own node, where it needs no fetching.
func Locate(localDirs []string, attempt string, partition int) (path string, runs []records.Run, err error) {
	file, runs, err := open(service.App{LocalDirs: localDirs, UID: os.Geteuid()}, attempt, partition)
	if err != nil {
		if isGone(err) {
			err = fmt.Errorf("%w: %w", ErrGone, err)
		}
		return "", nil, err
	}
	defer file.Close()
	return file.Name(), runs, nil
}
