package hadoop

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"heddle/internal/auth"
	pb "heddle/internal/hadoop/hadooppb"
	"heddle/internal/hadoop/writable"
	"heddle/internal/hadoop/yarnlogs"
	"heddle/internal/ids"
)

// logAccess is the kind of token that reads logs and does nothing else, since WebHDFS sends its password along.
const logAccess auth.Kind = "logs"

// clientTokens returns what a token file needs to make client calls as subject, which is the ID of a user's token or of an application.
func (i *Issuer) clientTokens(subject, holder string) (entries []*pb.Credentials_Entry) {
	add := func(hadoopKind, service string, kind auth.Kind) {
		entries = append(entries, entryOf(newToken(i.key(), hadoopKind, service, []byte(holder), kind, subject)))
	}
	managers, _, _ := i.current() // NewIssuer has shown that the files combine
	add(clientTokenKind, strings.Join(each(managers, func(manager Address) string { return manager.IPC }), ","), auth.UserToken)
	for _, manager := range managers {
		add(historyTokenKind, manager.IPC, auth.UserToken)
		secure, web := manager.web()
		add(yarnlogs.TokenKind(secure), web, logAccess)
	}
	return entries
}

// appTokens let an application's containers make client calls, for as long as it lasts.
func (i *Issuer) appTokens(app ids.App) []*pb.Credentials_Entry {
	return i.clientTokens(app.String(), app.String())
}

func entryOf(token *pb.Token) *pb.Credentials_Entry {
	return &pb.Credentials_Entry{Alias: new("heddle " + token.GetKind() + " " + token.GetService()), Token: token}
}

// isClientToken reports whether clientTokens made a token, in this cluster or another.
func isClientToken(token *pb.Token) bool {
	claims := &pb.TokenIdentifier{}
	return proto.Unmarshal(token.GetIdentifier(), claims) == nil && slices.Contains([]auth.Kind{auth.UserToken, logAccess}, auth.Kind(claims.GetKind()))
}

// replaceManagerTokens drops the tokens that reach a ResourceManager from a token file, and adds own. Spark
// hands the submitter's to its ApplicationMaster, and the ApplicationMaster's to every executor.
func replaceManagerTokens(file []byte, own []*pb.Credentials_Entry) ([]byte, error) {
	credentials, err := writable.ParseCredentials(file)
	if err != nil {
		return nil, err
	}
	credentials.Tokens = append(slices.DeleteFunc(credentials.Tokens, func(entry *pb.Credentials_Entry) bool {
		kind := entry.GetToken().GetKind()
		return kind == clientTokenKind || kind == masterTokenKind || isClientToken(entry.GetToken())
	}), own...)
	return writable.FormatCredentials(credentials), nil
}

// withLocalAddresses makes a file's client tokens serve their IP addresses too, as this host resolves them,
// because Hadoop looks a token up by the address that it dials. The file is of use even if some are not found.
func withLocalAddresses(ctx context.Context, file []byte) ([]byte, error) {
	credentials, err := writable.ParseCredentials(file)
	if err != nil {
		return file, err
	}
	var failures []error
	for _, entry := range credentials.Tokens {
		if !isClientToken(entry.GetToken()) {
			continue
		}
		named := strings.Split(entry.Token.GetService(), ",")
		found, err := lookUp(ctx, named)
		failures = append(failures, err)
		// Only this kind may list several services.
		if entry.Token.GetKind() == clientTokenKind {
			entry.Token.Service = new(strings.Join(append(named, found...), ","))
			continue
		}
		for _, service := range found {
			token := proto.CloneOf(entry.Token)
			token.Service = &service
			credentials.Tokens = append(credentials.Tokens, entryOf(token))
		}
	}
	return writable.FormatCredentials(credentials), errors.Join(failures...)
}

// lookUp returns the other ways to write each host:port.
func lookUp(ctx context.Context, services []string) (found []string, failure error) {
	for _, service := range services {
		host, port, err := net.SplitHostPort(service)
		if err != nil {
			return nil, err
		}
		addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		if err != nil {
			failure = fmt.Errorf("cannot find the gateway's address: %w", err)
		}
		for _, address := range addresses {
			if other := address.Unmap().String() + ":" + port; !slices.Contains(services, other) && !slices.Contains(found, other) {
				found = append(found, other)
			}
		}
	}
	return found, failure
}
