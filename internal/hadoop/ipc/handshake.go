package ipc

import (
	"crypto/hmac"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"

	"heddle/internal/hadoop/hadooppb"
)

// maxHandshakeBytes bounds the frames of a peer that has proved nothing yet.
const maxHandshakeBytes = 8 << 10

// simple is offered so that a client with no fitting token gets far enough to be told.
const simple = "SIMPLE"

const howToGetToken = `run: eval "$(heddle hadoop env)"`

// errNoToken ends the handshake of a peer that has no token to present.
var errNoToken = errors.New("the peer has no token")

// handshake authenticates the peer, and returns the identifier of its token.
func (c *connection) handshake() ([]byte, error) {
	if err := c.readHello(); err != nil {
		return nil, err
	}
	if _, err := c.readSASL(hadooppb.Sasl_NEGOTIATE); err != nil {
		return nil, err
	}
	digest := Digest{Nonce: rand.Text()}
	err := c.reply(&hadooppb.Sasl{State: hadooppb.Sasl_NEGOTIATE.Enum(), Offers: []*hadooppb.Sasl_Offer{{
		Method: new("TOKEN"), Mechanism: new("DIGEST-MD5"), Protocol: new(""), ServerId: new(Realm),
		Challenge: fmt.Appendf(nil, `realm=%q,nonce=%q,qop="auth",charset=utf-8,algorithm=md5-sess`, Realm, digest.Nonce),
	}, {Method: new(simple), Mechanism: new("")}}}, nil)
	if err != nil {
		return nil, err
	}
	answer, err := c.readSASL(hadooppb.Sasl_INITIATE)
	if err != nil {
		return nil, err
	}
	if chosen := answer.GetOffers(); len(chosen) == 1 && chosen[0].GetMethod() == simple {
		return nil, errNoToken
	}
	directives := Directives(answer.GetToken())
	digest.ClientNonce = directives["cnonce"]
	if digest.Identifier, err = base64.StdEncoding.DecodeString(directives["username"]); err != nil {
		return nil, malformed(err)
	}
	if digest.Password, err = c.server.Password(digest.Identifier); err != nil {
		return nil, err
	}
	if !hmac.Equal([]byte(directives["response"]), []byte(digest.ClientProof())) {
		return nil, InvalidToken.Errorf("The token is not one of this cluster's. To get one, %s", howToGetToken).with(hadooppb.ReplyHeader_UNAUTHORIZED)
	}
	return digest.Identifier, c.reply(&hadooppb.Sasl{State: hadooppb.Sasl_SUCCESS.Enum(), Token: []byte("rspauth=" + digest.ServerProof())}, nil)
}

func (c *connection) readHello() error {
	var hello [7]byte
	if _, err := io.ReadFull(c.reader, hello[:]); err != nil {
		return err
	}
	switch {
	case string(hello[:4]) != Magic:
		return errors.New("the peer does not speak Hadoop IPC")
	case hello[4] != Version:
		return ServerError.Errorf("Heddle speaks version %d of Hadoop IPC, not %d", Version, hello[4]).with(hadooppb.ReplyHeader_VERSION_MISMATCH)
	case hello[6] != AuthSASL:
		return errNoToken
	}
	return nil
}

func (c *connection) readSASL(want hadooppb.Sasl_State) (*hadooppb.Sasl, error) {
	frame, err := c.read(maxHandshakeBytes)
	if err != nil {
		return nil, err
	}
	step := &hadooppb.Sasl{}
	if c.call.GetCallId() != CallSASL || frame.Next(step) != nil || step.GetState() != want {
		return nil, malformed(fmt.Errorf("expected the SASL step %s", want))
	}
	return step, nil
}
