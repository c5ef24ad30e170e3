// Package ipctest is a Hadoop IPC client, for tests that need no JVM.
package ipctest

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net"

	"google.golang.org/protobuf/proto"

	"heddle/internal/hadoop/hadooppb"
	"heddle/internal/hadoop/ipc"
)

// Client calls one protocol over one connection.
type Client struct {
	conn     net.Conn
	protocol string
	calls    int32
}

// negotiate starts a connection, and returns what the server offers.
func negotiate(conn net.Conn, protocol string) (*Client, *hadooppb.Sasl, error) {
	if _, err := conn.Write(append([]byte(ipc.Magic), ipc.Version, 0, ipc.AuthSASL)); err != nil {
		return nil, nil, err
	}
	client, offers := &Client{conn: conn, protocol: protocol}, &hadooppb.Sasl{}
	return client, offers, client.exchange(ipc.CallSASL, offers, &hadooppb.Sasl{State: hadooppb.Sasl_NEGOTIATE.Enum()})
}

func (c *Client) sendContext() error {
	return ipc.WriteFrame(c.conn, &hadooppb.CallHeader{CallId: new(int32(ipc.CallContext))}, &hadooppb.Empty{})
}

// OpenWithoutToken does as a client that finds none of its tokens to fit.
func OpenWithoutToken(conn net.Conn, protocol string) (*Client, error) {
	client, step, err := negotiate(conn, protocol)
	if err == nil {
		simple := &hadooppb.Sasl{State: hadooppb.Sasl_INITIATE.Enum(), Offers: step.Offers[1:]}
		err = ipc.WriteFrame(conn, &hadooppb.CallHeader{CallId: new(int32(ipc.CallSASL))}, simple)
	}
	if err != nil {
		return nil, err
	}
	return client, client.sendContext()
}

// Open authenticates on conn with token.
func Open(conn net.Conn, protocol string, token *hadooppb.Token) (*Client, error) {
	client, step, err := negotiate(conn, protocol)
	if err != nil {
		return nil, err
	}
	digest := ipc.Digest{
		Identifier: token.GetIdentifier(), Password: token.GetPassword(),
		Nonce: ipc.Directives(step.GetOffers()[0].GetChallenge())["nonce"], ClientNonce: "test",
	}
	answer := fmt.Appendf(nil, "username=%q,cnonce=%q,response=%s", base64.StdEncoding.EncodeToString(digest.Identifier), digest.ClientNonce, digest.ClientProof())
	if err := client.exchange(ipc.CallSASL, step, &hadooppb.Sasl{State: hadooppb.Sasl_INITIATE.Enum(), Token: answer}); err != nil {
		return nil, err
	}
	if ipc.Directives(step.GetToken())["rspauth"] != digest.ServerProof() {
		return nil, errors.New("the server does not know the password")
	}
	return client, client.sendContext()
}

// Call calls a method. An error from the server is an *ipc.Exception.
func (c *Client) Call(method string, request, response proto.Message) error {
	c.calls++
	return c.exchange(c.calls, response, &hadooppb.CallTarget{Method: &method, Protocol: &c.protocol}, request)
}

func (c *Client) exchange(id int32, response proto.Message, request ...proto.Message) error {
	if err := ipc.WriteFrame(c.conn, append([]proto.Message{&hadooppb.CallHeader{CallId: &id}}, request...)...); err != nil {
		return err
	}
	return ReadReply(c.conn, response)
}

// ReadReply reads the next reply into response, or returns the exception that it carries.
func ReadReply(conn net.Conn, response proto.Message) error {
	frame, err := ipc.ReadFrame(conn, ipc.MaxFrameBytes)
	if err != nil {
		return err
	}
	header := &hadooppb.ReplyHeader{}
	if err := frame.Next(header); err != nil {
		return err
	}
	if header.GetStatus() != hadooppb.ReplyHeader_SUCCESS {
		return ipc.Class(header.GetExceptionClass()).Errorf("%s", header.GetMessage())
	}
	return frame.Next(response)
}
