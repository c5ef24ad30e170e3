package storage

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// maxReplyBytes is also the most that Hadoop's own client accepts.
const maxReplyBytes = 128 << 20

var errNotNameNode = errors.New("the answer is not a NameNode's: check that the URL names its RPC port")

// dialWithin makes connections that end with life, which is the only way to interrupt the HDFS client.
func dialWithin(life context.Context, silence time.Duration) dialFunc {
	return func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := dialServer(silence)(life, network, address)
		if err != nil {
			return nil, err
		}
		return boundConn{conn, context.AfterFunc(life, func() { conn.Close() })}, nil
	}
}

type boundConn struct {
	net.Conn
	unbind func() bool
}

// Read never gives EOF, which the client would take for the end of a block, and ask for the same bytes again without a pause.
func (c boundConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if errors.Is(err, io.EOF) {
		err = errors.New("the server closed the connection")
	}
	return n, err
}

func (c boundConn) Close() error {
	c.unbind()
	return c.Conn.Close()
}

// nameNodeConn passes on only whole, well-framed replies. The client trusts the
// lengths in them, also in a goroutine of its own where a panic cannot be caught.
// It also lets dataNodes see and amend the requests for new blocks.
type nameNodeConn struct {
	net.Conn
	service *nameService
	reply   bytes.Buffer
	// growing is the file for which a block has been asked. The client makes one call at a time.
	growing string
}

// lengthBytes is the size of the length that starts a frame.
const lengthBytes = 4

// messagesOf splits a frame into its messages, each of which has a length before it.
func messagesOf(frame []byte) (messages [][]byte, ok bool) {
	for rest := frame[min(lengthBytes, len(frame)):]; len(rest) > 0; {
		message, length := protowire.ConsumeBytes(rest)
		if length < 0 {
			return nil, false
		}
		messages, rest = append(messages, message), rest[length:]
	}
	return messages, true
}

// Write is given a whole frame at a time. That of a call holds two headers, the second of which names the method, and the request.
func (c *nameNodeConn) Write(frame []byte) (int, error) {
	const methodField = 1
	messages, _ := messagesOf(frame)
	if c.growing = ""; len(messages) != 3 || string(field(messages[1], methodField)) != "addBlock" {
		return c.Conn.Write(frame)
	}
	c.growing = string(field(messages[2], addBlockPathField))
	messages[2] = c.service.dataNodes.exclude(bytes.Clone(messages[2]))
	amended := make([]byte, lengthBytes)
	for _, message := range messages {
		amended = protowire.AppendBytes(amended, message)
	}
	binary.BigEndian.PutUint32(amended, uint32(len(amended)-lengthBytes))
	if _, err := c.Conn.Write(amended); err != nil {
		return 0, err
	}
	return len(frame), nil
}

func (c *nameNodeConn) Read(p []byte) (int, error) {
	if c.reply.Len() == 0 {
		if err := c.receive(); err != nil {
			c.reply.Reset()
			return 0, err
		}
	}
	return c.reply.Read(p)
}

func (c *nameNodeConn) receive() error {
	if _, err := io.CopyN(&c.reply, c.Conn, lengthBytes); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(c.reply.Bytes())
	if size > maxReplyBytes {
		return errNotNameNode
	}
	if _, err := io.CopyN(&c.reply, c.Conn, int64(size)); err != nil {
		return err
	}
	messages, ok := messagesOf(c.reply.Bytes())
	if !ok {
		return errNotNameNode
	}
	c.service.known.Store(true)
	if c.growing != "" {
		// A refusal has only its header.
		c.service.dataNodes.remember(c.growing, append(messages, nil, nil)[1])
	}
	return nil
}
