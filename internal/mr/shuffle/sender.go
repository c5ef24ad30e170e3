package shuffle

import (
	"crypto/tls"
	"encoding/json"
	"io"
	"net"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"heddle/internal/mr/records"
)

// sender writes answers to one connection, in chunks. It has buffers only during a transfer.
type sender struct {
	conn    *tls.Conn
	batch   *batchingConn
	counter prometheus.Counter
	buffers *transferBuffers
	// filled is how much of the plain buffer waits, and total how much has ever been put there.
	filled, total int
}

func newSender(raw net.Conn, config *tls.Config, counter prometheus.Counter) *sender {
	batch := &batchingConn{Conn: raw}
	return &sender{conn: tls.Server(batch, config), batch: batch, counter: counter}
}

// reply writes at once, so it goes before anything else in an answer.
func (s *sender) reply(r reply) error {
	_ = s.conn.SetDeadline(time.Now().Add(idleTimeout))
	return json.NewEncoder(s.conn).Encode(r)
}

// buffered lets send write and copy.
func (s *sender) buffered(send func() error) error {
	s.buffers = transferPool.Get().(*transferBuffers)
	defer func() {
		transferPool.Put(s.buffers)
		s.buffers, s.filled = nil, 0
	}()
	if err := send(); err != nil {
		return err
	}
	return s.flush()
}

// space returns the place for up to n more bytes, which the caller must fill.
func (s *sender) space(n int64) ([]byte, error) {
	if s.filled == chunkSize {
		if err := s.flush(); err != nil {
			return nil, err
		}
	}
	space := s.buffers.plain[s.filled:][:min(n, int64(chunkSize-s.filled))]
	s.filled, s.total = s.filled+len(space), s.total+len(space)
	return space, nil
}

func (s *sender) write(data []byte) error {
	for len(data) > 0 {
		space, err := s.space(int64(len(data)))
		if err != nil {
			return err
		}
		data = data[copy(space, data):]
	}
	return nil
}

func (s *sender) copy(file io.ReaderAt, runs []records.Run) error {
	for _, run := range runs {
		for done := int64(0); done < run.Length; {
			space, err := s.space(run.Length - done)
			if err == nil {
				_, err = file.ReadAt(space, run.Offset+done)
			}
			if err != nil {
				return err
			}
			done += int64(len(space))
		}
	}
	return nil
}

func (s *sender) flush() error {
	if s.filled == 0 {
		return nil
	}
	chunk := s.buffers.plain[:s.filled]
	s.filled = 0
	s.counter.Add(float64(len(chunk)))
	_ = s.conn.SetDeadline(time.Now().Add(idleTimeout))
	return s.batch.writeThrough(s.conn, chunk, s.buffers.sealed[:0])
}

type transferBuffers struct {
	plain  [chunkSize]byte
	sealed [chunkSize + chunkSize/64]byte
}

var transferPool = sync.Pool{New: func() any { return new(transferBuffers) }}

// batchingConn lets many TLS records go out in one system call.
type batchingConn struct {
	net.Conn
	held []byte
}

func (c *batchingConn) Write(p []byte) (int, error) {
	if c.held == nil {
		return c.Conn.Write(p)
	}
	c.held = append(c.held, p...)
	return len(p), nil
}

func (c *batchingConn) writeThrough(conn *tls.Conn, data, scratch []byte) error {
	c.held = scratch
	_, err := conn.Write(data)
	if err == nil {
		_, err = c.Conn.Write(c.held)
	}
	c.held = nil
	return err
}
