package hadoop

import (
	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	pb "heddle/internal/hadoop/hadooppb"
	"heddle/internal/hadoop/ipc"
	"heddle/internal/ids"
)

// Hadoop's names for the kinds of token.
const (
	clientTokenKind    = "RM_DELEGATION_TOKEN"
	historyTokenKind   = "MR_DELEGATION_TOKEN"
	masterTokenKind    = "YARN_AM_RM_TOKEN"
	nodeTokenKind      = "NMToken"
	containerTokenKind = "ContainerToken"
)

// nodeAccess is the kind of token with which an ApplicationMaster calls one node. Its subject is the attempt.
const nodeAccess auth.Kind = "node"

// password binds a whole identifier to a key, so that no token need be stored.
func password(key, identifier []byte) []byte { return auth.Sign(key, "hadoop token", identifier) }

// encode is for messages that were built here, from text that is known to be UTF-8.
func encode(message proto.Message) []byte {
	data, err := proto.Marshal(message)
	if err != nil {
		panic(err)
	}
	return data
}

func newToken(key []byte, hadoopKind, service string, holder []byte, kind auth.Kind, subject string) *pb.Token {
	identifier := encode(&pb.TokenIdentifier{Holder: holder, Kind: new(string(kind)), Subject: &subject})
	return &pb.Token{Identifier: identifier, Password: password(key, identifier), Kind: &hadoopKind, Service: &service}
}

// subjectOf returns whom an authenticated identifier stands for.
func subjectOf(identifier []byte, want auth.Kind) (string, error) {
	claims := &pb.TokenIdentifier{}
	if proto.Unmarshal(identifier, claims) != nil || auth.Kind(claims.GetKind()) != want {
		return "", ipc.AccessDenied.Errorf("This call needs a %s token, not a %s token", want, claims.GetKind())
	}
	return claims.GetSubject(), nil
}

func (i *Issuer) key() []byte { return i.authority.Derive("hadoop", "gateway") }

// masterToken has no service: Hadoop's client library fills that in.
func (i *Issuer) masterToken(attempt ids.Attempt) *pb.Token {
	return newToken(i.key(), masterTokenKind, "", encode(attemptID(attempt)), auth.MasterToken, attempt.String())
}

// nodeTokens returns a token for each node of the grants. Sending one again is harmless.
func (i *Issuer) nodeTokens(attempt ids.Attempt, grants []*heddlev1.Grant) []*pb.NodeToken {
	var tokens []*pb.NodeToken
	seen := map[string]bool{}
	for _, grant := range grants {
		if node := grant.NodeId; !seen[node] {
			seen[node] = true
			token := newToken(i.authority.NodeKey(node), nodeTokenKind, node, encode(attemptID(attempt)), nodeAccess, attempt.String())
			tokens = append(tokens, &pb.NodeToken{Node: nodeID(node), Token: token})
		}
	}
	return tokens
}
