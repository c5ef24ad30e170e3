package nm

import (
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"heddle/internal/retry"
)

const (
	magicBytes = 4
	// magicTimeout is how long a new connection may stay silent.
	magicTimeout = 30 * time.Second
)

// sharedPort lets several protocols use the node's one port, telling them apart by their first bytes.
type sharedPort struct {
	listener net.Listener
	// rest gets the connections that no service has claimed.
	rest     *branch
	branches sync.Map // magic to *branch
}

func newSharedPort(listener net.Listener) *sharedPort {
	return &sharedPort{listener: listener, rest: newBranch(listener.Addr())}
}

func (s *sharedPort) divert(magic string) net.Listener {
	b := newBranch(s.listener.Addr())
	s.branches.Store(magic, b)
	return b
}

// run sorts connections until the listener is closed.
func (s *sharedPort) run() {
	for {
		conn, err := retry.Accept(s.listener)
		if err != nil {
			return
		}
		go s.sort(conn.(*net.TCPConn))
	}
}

func (s *sharedPort) sort(conn *net.TCPConn) {
	magic := make([]byte, magicBytes)
	err := conn.SetReadDeadline(time.Now().Add(magicTimeout))
	if err == nil {
		_, err = io.ReadFull(conn, magic)
	}
	if errors.Join(err, conn.SetReadDeadline(time.Time{})) != nil {
		conn.Close()
		return
	}
	to := s.rest
	if claimed, ok := s.branches.Load(string(magic)); ok {
		to = claimed.(*branch)
	}
	select {
	case to.conns <- &peekedConn{conn, magic}:
	case <-to.closed:
		conn.Close()
	}
}

// branch is the listener of one protocol.
type branch struct {
	address net.Addr
	conns   chan net.Conn
	closed  chan struct{}
	once    sync.Once
}

func newBranch(address net.Addr) *branch {
	return &branch{address: address, conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (b *branch) Accept() (net.Conn, error) {
	select {
	case conn := <-b.conns:
		return conn, nil
	case <-b.closed:
		return nil, net.ErrClosed
	}
}

func (b *branch) Close() error {
	b.once.Do(func() { close(b.closed) })
	return nil
}

func (b *branch) Addr() net.Addr { return b.address }

// peekedConn gives back the bytes that were read to sort it.
type peekedConn struct {
	net.Conn
	peeked []byte
}

func (c *peekedConn) Read(into []byte) (int, error) {
	if len(c.peeked) == 0 {
		return c.Conn.Read(into)
	}
	n := copy(into, c.peeked)
	c.peeked = c.peeked[n:]
	return n, nil
}

// ReadFrom lets a service send files with sendfile.
func (c *peekedConn) ReadFrom(from io.Reader) (int64, error) {
	return c.Conn.(io.ReaderFrom).ReadFrom(from)
}
