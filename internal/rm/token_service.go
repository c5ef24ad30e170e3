package rm

import (
	"cmp"
	"context"
	"crypto/rand"
	"os/user"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	"heddle/internal/cluster"
	"heddle/internal/statepb"
)

const (
	maxTokensPerUser = 1000
	maxGroups        = 256
)

// tokenService hands out credentials.
type tokenService struct {
	*leadership
	tokens *tokens
}

// CreateToken makes a token.
func (s *tokenService) CreateToken(ctx context.Context, req *heddlev1.CreateTokenRequest) (*heddlev1.CreateTokenResponse, error) {
	caller, err := toWrite.caller(ctx)
	if err != nil {
		return nil, err
	}
	const century = 100 * 365 * 24 * time.Hour
	if req.LifetimeMs < 0 || req.LifetimeMs > century.Milliseconds() {
		return nil, status.Error(codes.InvalidArgument, "a token's lifetime must be between zero and a hundred years")
	}
	record := &heddlev1.Token{User: cmp.Or(req.User, caller.User), Groups: req.Groups, Admin: req.Admin, ReadOnly: req.ReadOnly}
	if req.LifetimeMs > 0 {
		record.ExpiresAtMs = time.Now().UnixMilli() + req.LifetimeMs
	}
	if err := s.tokens.limitToken(caller, record); err != nil {
		return nil, err
	}
	if caller.Admin && len(record.Groups) == 0 {
		record.Groups = hostGroups(record.User)
	}
	return s.issue(ctx, caller.User, record)
}

// AdminToken makes an admin's token for whoever started the ResourceManager.
func (s *tokenService) AdminToken(ctx context.Context, name string) (string, error) {
	created, err := s.issue(ctx, cluster.ByCluster, &heddlev1.Token{User: name, Groups: hostGroups(name), Admin: true})
	return created.GetBearer(), err
}

// Names go into paths, ACLs and account look-ups.
var accountName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.@-]*$`)

func (s *tokenService) issue(ctx context.Context, by string, record *heddlev1.Token) (*heddlev1.CreateTokenResponse, error) {
	if len(record.Groups) > maxGroups {
		return nil, status.Errorf(codes.InvalidArgument, "%d groups are over the limit of %d", len(record.Groups), maxGroups)
	}
	for _, name := range append([]string{record.User}, record.Groups...) {
		if len(name) > 128 || !accountName.MatchString(name) {
			return nil, status.Errorf(codes.InvalidArgument, "%.130q cannot name a user or group: use up to 128 letters, digits and _ . @ -", name)
		}
	}
	record.Id, record.CreatedAtMs = strings.ToLower(rand.Text()[:16]), time.Now().UnixMilli()
	return change(ctx, s.loop, func() (*heddlev1.CreateTokenResponse, error) {
		for _, expired := range s.tokens.where(func(t *token) bool { return t.valid.Err() != nil }) {
			s.dropToken(expired)
		}
		if len(s.tokens.where(func(t *token) bool { return t.User == record.User })) >= maxTokensPerUser {
			return nil, status.Errorf(codes.ResourceExhausted, "%s already has %d tokens: revoke some first", record.User, maxTokensPerUser)
		}
		s.tokens.add(record)
		s.loop.put(tokenPrefix+record.Id, statepb.TokenOf(record))
		s.loop.audit("token created", by, "token", record.Id, "user", record.User, "groups", strings.Join(record.Groups, " "),
			"admin", strconv.FormatBool(record.Admin), "read_only", strconv.FormatBool(record.ReadOnly))
		return &heddlev1.CreateTokenResponse{Token: record, Bearer: s.authority.Bearer(auth.UserToken, record.Id)}, nil
	})
}

func (s *tokenService) dropToken(t *token) {
	s.tokens.remove(t)
	s.loop.put(tokenPrefix+t.Id, nil)
}

// hostGroups returns the groups of this host's account of that name, if it has one, the primary first.
func hostGroups(name string) (groups []string) {
	account, err := user.Lookup(name)
	if err != nil {
		return nil
	}
	others, _ := account.GroupIds()
	for _, id := range append([]string{account.Gid}, others...) {
		if group, err := user.LookupGroupId(id); err == nil && accountName.MatchString(group.Name) && !slices.Contains(groups, group.Name) {
			groups = append(groups, group.Name)
		}
	}
	return groups[:min(len(groups), maxGroups)]
}

// ListTokens lists the caller's tokens, or for an admin everybody's.
func (s *tokenService) ListTokens(ctx context.Context, _ *heddlev1.Empty) (*heddlev1.TokenList, error) {
	caller, err := asUser.caller(ctx)
	if err != nil {
		return nil, err
	}
	list := &heddlev1.TokenList{}
	for _, t := range s.tokens.where(func(t *token) bool { return t.valid.Err() == nil && t.isFor(caller) }) {
		list.Tokens = append(list.Tokens, t.Token)
	}
	slices.SortFunc(list.Tokens, func(a, b *heddlev1.Token) int {
		return cmp.Or(cmp.Compare(a.CreatedAtMs, b.CreatedAtMs), cmp.Compare(a.Id, b.Id))
	})
	return list, nil
}

// RevokeToken shuts a token out at once, open streams included.
func (s *tokenService) RevokeToken(ctx context.Context, req *heddlev1.RevokeTokenRequest) (*heddlev1.Empty, error) {
	caller, err := toWrite.caller(ctx)
	if err != nil {
		return nil, err
	}
	return change(ctx, s.loop, func() (*heddlev1.Empty, error) {
		t := s.tokens.get(req.Id)
		if t == nil || !t.isFor(caller) {
			return nil, status.Errorf(codes.NotFound, "there is no token %.40q that you may revoke; 'heddle token list' shows their IDs", req.Id)
		}
		s.dropToken(t)
		s.loop.audit("token revoked", caller.User, "token", t.Id, "user", t.User)
		return &heddlev1.Empty{}, nil
	})
}

// CreateSignInLink returns a link that signs a browser in as the caller.
func (s *tokenService) CreateSignInLink(ctx context.Context, _ *heddlev1.Empty) (*heddlev1.SignInLink, error) {
	caller, err := asUser.caller(ctx)
	if err != nil {
		return nil, err
	}
	if s.Hooks.SignInLink == nil {
		return nil, status.Error(codes.FailedPrecondition, "this ResourceManager has no web UI")
	}
	return &heddlev1.SignInLink{Url: s.Hooks.SignInLink(caller)}, nil
}

// GetHadoopClientFiles returns what Hadoop's clients need to act as the caller.
func (s *tokenService) GetHadoopClientFiles(ctx context.Context, _ *heddlev1.Empty) (*heddlev1.HadoopClientFiles, error) {
	caller, err := asUser.caller(ctx)
	if err != nil {
		return nil, err
	}
	if s.Hooks.Hadoop == nil {
		return nil, errNoGateway
	}
	return s.Hooks.Hadoop.ClientFiles(caller)
}

var errNoGateway = status.Error(codes.FailedPrecondition, "the Hadoop gateway is off: start the ResourceManager with --hadoop")
