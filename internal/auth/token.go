package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"strings"

	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
)

// Kind says what a bearer token's subject is.
type Kind string

// The kinds of bearer token.
const (
	UserToken   Kind = "user"   // the subject is a token ID
	MasterToken Kind = "master" // the subject is an attempt ID
)

// ErrBadToken means that a token was not issued by this cluster.
var ErrBadToken = errors.New("the token is not one of this cluster's")

// Bearer returns the token for a subject. Only the subject need be stored.
func (a *Authority) Bearer(kind Kind, subject string) string {
	return "heddle." + string(kind) + "." + subject + "." + hex.EncodeToString(a.Derive("bearer "+string(kind), subject))
}

// VerifyBearer returns a genuine token's kind and subject. The caller checks that the subject still stands.
func (a *Authority) VerifyBearer(token string) (Kind, string, error) {
	parts := strings.SplitN(token, ".", 4)
	if len(parts) != 4 || !hmac.Equal([]byte(token), []byte(a.Bearer(Kind(parts[1]), parts[2]))) {
		return "", "", ErrBadToken
	}
	return Kind(parts[1]), parts[2], nil
}

// JoinToken lets a node and the ResourceManager trust each other.
type JoinToken struct {
	// CA is the authority's fingerprint.
	CA     string
	Secret string
}

func (t JoinToken) String() string { return "heddle.join." + t.CA + "." + t.Secret }

// ParseJoinToken reads the content of a join-token file.
func ParseJoinToken(text string) (JoinToken, error) {
	rest, ok := strings.CutPrefix(strings.Trim(text, "\ufeff \t\r\n"), "heddle.join.")
	ca, secret, _ := strings.Cut(rest, ".")
	if !ok || len(ca) != 2*sha256.Size || secret == "" {
		return JoinToken{}, errors.New("not a join token: copy the file join-token from the ResourceManager's data directory")
	}
	return JoinToken{CA: ca, Secret: secret}, nil
}

// SignContainer returns the token for claims: their bytes, then a MAC under the node's key.
func SignContainer(nodeKey []byte, claims *heddlev1.ContainerClaims) ([]byte, error) {
	return NewContainerSigner(nodeKey).Sign(claims)
}

// A ContainerSigner is SignContainer for many tokens of one node. It is not safe for concurrent use.
type ContainerSigner struct{ mac hash.Hash }

// NewContainerSigner prepares a node's key.
func NewContainerSigner(nodeKey []byte) *ContainerSigner {
	return &ContainerSigner{hmac.New(sha256.New, nodeKey)}
}

// containerPurpose is what Sign puts before the data for the purpose "container".
var containerPurpose = []byte("container\x00")

// Sign returns a container's token.
func (s *ContainerSigner) Sign(claims *heddlev1.ContainerClaims) ([]byte, error) {
	const usualBytes = 160
	data, err := proto.MarshalOptions{}.MarshalAppend(make([]byte, 0, usualBytes), claims)
	s.mac.Reset()
	s.mac.Write(containerPurpose)
	s.mac.Write(data)
	return s.mac.Sum(data), err
}

// VerifyContainer returns a genuine token's claims. The caller checks expiry and epoch.
func VerifyContainer(nodeKey, token []byte) (*heddlev1.ContainerClaims, error) {
	split := len(token) - sha256.Size
	if len(nodeKey) == 0 || split < 0 || !hmac.Equal(token[split:], Sign(nodeKey, "container", token[:split])) {
		return nil, errors.New("the container token was not issued for this node")
	}
	claims := &heddlev1.ContainerClaims{}
	return claims, proto.Unmarshal(token[:split], claims)
}
