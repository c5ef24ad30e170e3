// Package ipc serves Hadoop's RPC protocol, version 9, to clients that hold a token, and tells others how to get one.
package ipc

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"heddle/internal/hadoop/hadooppb"
	"heddle/internal/retry"
)

const (
	// MaxFrameBytes is the size of the largest call.
	MaxFrameBytes = 16 << 20
	// HandshakeTimeout is how long a peer has to authenticate.
	HandshakeTimeout = 30 * time.Second
	// idleTimeout ends a silent connection. Clients reconnect when they next call.
	idleTimeout  = 10 * time.Minute
	drainTimeout = 5 * time.Second
)

// Method decodes a call's request and answers it.
type Method func(ctx context.Context, request *Frame) (proto.Message, error)

// Handle makes a Method of a typed function.
func Handle[R any, Request interface {
	*R
	proto.Message
}, Response proto.Message](handler func(context.Context, Request) (Response, error)) Method {
	return func(ctx context.Context, frame *Frame) (proto.Message, error) {
		request := Request(new(R))
		if err := frame.Next(request); err != nil {
			return nil, err
		}
		return handler(ctx, request)
	}
}

// Protocol is one of Hadoop's RPC interfaces.
type Protocol struct {
	// Admit runs before each call, with the identifier of the connection's token.
	// It returns the context that the method runs in.
	Admit func(ctx context.Context, identifier []byte) (context.Context, error)
	// AdmitPeer takes the place of Admit in a protocol to which Hadoop's clients cannot present a token.
	AdmitPeer func(ctx context.Context, conn net.Conn) (context.Context, error)
	Methods   map[string]Method
	// Explain turns an error of Admit or of a method into the one that the client gets.
	Explain func(error) *Exception
}

// Server answers the calls of each connection in order.
type Server struct {
	// Password returns the password that a genuine token with this identifier has.
	// An error that is no Exception drops the connection, so that the client tries again.
	Password func(identifier []byte) ([]byte, error)
	// Protocols are keyed by the name of their Java interface.
	Protocols map[string]Protocol
	Log       *zap.Logger
}

// Serve answers on listener until ctx ends or the listener closes, and waits for its connections to end.
func (s *Server) Serve(ctx context.Context, listener net.Listener) {
	var connections sync.WaitGroup
	defer connections.Wait()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	for {
		conn, err := retry.Accept(listener)
		if err != nil {
			return
		}
		connections.Go(func() { s.serveConn(ctx, conn) })
	}
}

func (s *Server) serveConn(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	c := &connection{server: s, conn: conn, reader: bufio.NewReader(conn), call: noCall()}
	if exception, ok := errors.AsType[*Exception](c.serve(ctx)); ok {
		s.Log.Info("refused a Hadoop connection", zap.Stringer("peer", conn.RemoteAddr()), zap.String("reason", exception.Message))
		c.refuse(exception)
	}
}

type connection struct {
	server *Server
	conn   net.Conn
	reader *bufio.Reader
	// call is the header of the frame that is being answered.
	call *hadooppb.CallHeader
}

func noCall() *hadooppb.CallHeader { return &hadooppb.CallHeader{CallId: new(int32(CallNone))} }

func (c *connection) serve(ctx context.Context) error {
	if err := c.conn.SetDeadline(time.Now().Add(HandshakeTimeout)); err != nil {
		return err
	}
	identifier, err := c.handshake()
	if errors.Is(err, errNoToken) {
		return c.serveWithoutToken(ctx)
	}
	for err == nil {
		err = cmp.Or(c.conn.SetDeadline(time.Now().Add(idleTimeout)), c.serveFrame(ctx, identifier))
	}
	return err
}

// serveWithoutToken keeps to the handshake's limits of size and time. It lets
// the peer name its call, since a client that fails any earlier tries again for ever.
func (c *connection) serveWithoutToken(ctx context.Context) error {
	for {
		target, frame, err := c.readCall(maxHandshakeBytes)
		if err != nil {
			return err
		}
		if target == nil {
			continue
		}
		if c.server.Protocols[target.GetProtocol()].Admit != nil {
			return AccessDenied.Errorf("The client has no token for this address, and Heddle does not accept SIMPLE authentication. To get a token, %s",
				howToGetToken).with(hadooppb.ReplyHeader_UNAUTHORIZED)
		}
		if err := c.reply(c.dispatch(ctx, nil, target, &frame)); err != nil {
			return err
		}
	}
}

func (c *connection) serveFrame(ctx context.Context, identifier []byte) error {
	target, frame, err := c.readCall(MaxFrameBytes)
	if err != nil || target == nil {
		return err
	}
	return c.reply(c.dispatch(ctx, identifier, target, &frame))
}

// readCall takes the next frame. It has no target if it needs no answer.
func (c *connection) readCall(limit int64) (*hadooppb.CallTarget, Frame, error) {
	frame, err := c.read(limit)
	// The context frame only claims a user's name, which counts for nothing.
	if id := c.call.GetCallId(); err != nil || id == CallContext || id == CallPing {
		return nil, nil, err
	}
	target := &hadooppb.CallTarget{}
	err = frame.Next(target)
	return target, frame, err
}

func (c *connection) dispatch(ctx context.Context, identifier []byte, target *hadooppb.CallTarget, request *Frame) (response proto.Message, err error) {
	protocol := c.server.Protocols[target.GetProtocol()]
	method := protocol.Methods[target.GetMethod()]
	if method == nil {
		return nil, NoSuchMethod.Errorf("Heddle does not support %s of %s", target.GetMethod(), target.GetProtocol()).with(hadooppb.ReplyHeader_NO_SUCH_METHOD)
	}
	defer func() {
		if cause := recover(); cause != nil {
			c.server.Log.Error("a Hadoop call panicked", zap.String("method", target.GetMethod()), zap.Any("cause", cause), zap.Stack("stack"))
			err = ServerError.Errorf("internal error in %s", target.GetMethod())
		}
	}()
	if protocol.AdmitPeer != nil {
		ctx, err = protocol.AdmitPeer(ctx, c.conn)
	} else {
		ctx, err = protocol.Admit(ctx, identifier)
	}
	if err == nil {
		response, err = method(ctx, request)
	}
	if err != nil {
		return nil, protocol.Explain(err)
	}
	return response, nil
}

// read takes the next frame, and keeps its header.
func (c *connection) read(limit int64) (Frame, error) {
	c.call = noCall()
	frame, err := ReadFrame(c.reader, limit)
	if err == nil {
		err = frame.Next(c.call)
	}
	return frame, err
}

func (c *connection) reply(response proto.Message, err error) error {
	header := replyTo(c.call, hadooppb.ReplyHeader_ERROR, err)
	if err != nil {
		return WriteFrame(c.conn, header)
	}
	return WriteFrame(c.conn, header, response)
}

// refuse reports why the connection ends. It then reads what the client has already
// sent, because closing with unread data would reset the connection and lose the report.
func (c *connection) refuse(exception *Exception) {
	if c.conn.SetDeadline(time.Now().Add(drainTimeout)) == nil && WriteFrame(c.conn, replyTo(c.call, hadooppb.ReplyHeader_FATAL, exception)) == nil {
		_, _ = io.CopyN(io.Discard, c.reader, 4*MaxFrameBytes)
	}
}
