package shuffle

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"net"
	"time"

	"heddle/internal/auth"
	"heddle/internal/mr/records"
)

const dialTimeout = 10 * time.Second

// connection is a client's, to one node. After an error it is of no more use.
type connection struct {
	node    string
	conn    *tls.Conn
	answers *bufio.Reader
	// job is what every request says, and version what the node speaks.
	job     request
	version int
}

func dial(ctx context.Context, node, ca string, job request) (*connection, error) {
	raw, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", node)
	if err != nil {
		return nil, err
	}
	c := &connection{node: node, job: job}
	c.conn = tls.Client(&patientConn{raw, bufio.NewReaderSize(raw, chunkSize)}, auth.ClientTLS(ca, auth.Node(node), nil))
	c.answers = bufio.NewReader(c.conn)
	defer context.AfterFunc(ctx, c.close)()
	var hello reply
	if _, err = io.WriteString(raw, magic); err == nil {
		// To a node of version 1, this asks for an attempt with no name, which is gone.
		job.Version = batchVersion
		hello, err = c.ask(job, nil)
	}
	if err == nil && hello.Error != "" && !hello.Gone {
		err = errors.New(hello.Error)
	}
	if err != nil {
		c.close()
		return nil, err
	}
	c.version = hello.Version
	return c, nil
}

func (c *connection) close() { c.conn.NetConn().Close() }

func (c *connection) ask(r request, names []byte) (answer reply, err error) {
	r.NameBytes = len(names)
	line, err := json.Marshal(r)
	if err != nil {
		return answer, err
	}
	_ = c.conn.SetWriteDeadline(time.Now().Add(idleTimeout))
	if _, err := c.conn.Write(append(append(line, '\n'), names...)); err != nil {
		return answer, err
	}
	if line, err = c.answers.ReadBytes('\n'); err != nil {
		return answer, err
	}
	return answer, json.Unmarshal(line, &answer)
}

func (c *connection) fetch(r Request, take func(Share) error) error {
	ask := c.job
	ask.Partition, ask.Local = r.Partition, r.Local
	if c.version < batchVersion {
		return c.fetchSingly(ask, r.Attempts, take)
	}
	ask.Version = batchVersion
	var names []byte
	var runs []records.Run
	for attempts := r.Attempts; len(attempts) > 0; {
		count := 0
		for names = names[:0]; count < len(attempts) && (count == 0 || len(names)+len(attempts[count]) < maxNameBytes); count++ {
			names = append(append(names, attempts[count]...), '\n')
		}
		attempts = attempts[count:]
		if answer, err := c.ask(ask, names); err != nil {
			return err
		} else if answer.Error != "" {
			return errors.New(answer.Error)
		}
		for range count {
			share, err := readShare(c.answers, runs[:0])
			if err == nil {
				runs, err = share.Runs, take(share)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// fetchSingly speaks version 1.
func (c *connection) fetchSingly(ask request, attempts []string, take func(Share) error) error {
	for _, ask.Attempt = range attempts {
		answer, err := c.ask(ask, nil)
		if err != nil {
			return err
		}
		share := Share{Runs: answer.Runs, Body: c.answers}
		if answer.Error != "" {
			share.Err = failure(answer.Error, answer.Gone)
		}
		if err := take(share); err != nil {
			return err
		}
	}
	return nil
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
