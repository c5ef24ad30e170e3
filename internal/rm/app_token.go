package rm

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/internal/auth"
	"heddle/internal/cluster"
	"heddle/internal/ids"
)

// identifyApp returns the caller for the token with which an application's containers make client calls.
// It is the submitter, but never an admin, and may change things only while some token of the submitter's may.
func (s *access) identifyApp(id ids.App) (auth.Identity, error) {
	submitter, err := peek(s.ctx, s.loop, func() (cluster.User, error) {
		user, live := s.loop.core.Submitter(id)
		if !live {
			return user, status.Errorf(codes.Unauthenticated, "the token is that of %s, which has ended", id)
		}
		return user, nil
	})
	if err != nil {
		return auth.Identity{}, err
	}
	if s.limiter("containers of "+submitter.Name).Wait(s.ctx) != nil {
		return auth.Identity{}, errStopping
	}
	writers := s.tokens.where(func(t *token) bool { return t.User == submitter.Name && !t.ReadOnly && t.valid.Err() == nil })
	return auth.Identity{User: submitter.Name, Groups: submitter.Groups, ReadOnly: len(writers) == 0, TokenID: id.String()}, nil
}
