package rm

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/cluster"
	"heddle/internal/ids"
)

// masterService talks with ApplicationMasters.
type masterService struct {
	*leadership
	// Only events may touch masters.
	masters map[ids.Attempt]*masterSession
}

func (s *masterService) route(messages []cluster.MasterMessage) {
	for _, message := range messages {
		if session := s.masters[message.Attempt]; session != nil && !s.needless(session, message.Response) {
			s.loop.afterStoring(func() { session.deliver(message) })
		}
	}
}

// Register starts the conversation with an ApplicationMaster.
func (s *masterService) Register(ctx context.Context, req *heddlev1.RegisterRequest) (*heddlev1.RegisterResponse, error) {
	caller, err := asMaster.caller(ctx)
	if err != nil {
		return nil, err
	}
	return change(ctx, s.loop, func() (*heddlev1.RegisterResponse, error) {
		s.attach(caller.Attempt, nil)
		return s.loop.core.Register(caller.Attempt, req)
	})
}

// Finish returns once the result is durable.
func (s *masterService) Finish(ctx context.Context, req *heddlev1.FinishRequest) (*heddlev1.Empty, error) {
	caller, err := asMaster.caller(ctx)
	if err != nil {
		return nil, err
	}
	return change(ctx, s.loop, func() (*heddlev1.Empty, error) { return &heddlev1.Empty{}, s.loop.core.Finish(caller.Attempt, req) })
}

// A masterSession is where an attempt's news goes: a stream, or one call of Poll.
type masterSession struct {
	attempt ids.Attempt
	receive func(*heddlev1.AllocateResponse)
	end     context.CancelCauseFunc
	// polls is set if the caller waits for each reply.
	polls bool
}

var errReplaced = status.Error(codes.Unavailable, "a newer connection has replaced this one")

func (m *masterSession) deliver(message cluster.MasterMessage) {
	if message.Response == nil {
		m.end(asStatus(cluster.AttemptOver(m.attempt)))
		return
	}
	m.receive(message.Response)
}

// needless reports whether a reply only answers a heartbeat, and would pile up behind a failing store.
func (s *masterService) needless(session *masterSession, r *heddlev1.AllocateResponse) bool {
	return r != nil && !session.polls && s.Ready() != nil && len(r.Grants)+len(r.Exits)+len(r.PreemptionWarnings)+len(r.LostNodes) == 0
}

// attach makes session, which may be nil, the only one of an attempt.
func (s *masterService) attach(attempt ids.Attempt, session *masterSession) {
	if old := s.masters[attempt]; old != nil {
		old.end(errReplaced)
		delete(s.masters, attempt)
	}
	if session != nil {
		s.masters[attempt] = session
	}
}

func (s *masterService) detach(session *masterSession) {
	s.loop.post(func() {
		if s.masters[session.attempt] == session {
			delete(s.masters, session.attempt)
		}
	})
}

// allocate hands one request to the core. A session's first also attaches it.
// Waiting for each request keeps a flooding master to its share of the loop.
func (s *masterService) allocate(ctx context.Context, session *masterSession, req *heddlev1.AllocateRequest, first bool) error {
	_, err := peek(ctx, s.loop, func() (struct{}, error) {
		if first && ctx.Err() == nil {
			s.attach(session.attempt, session)
		}
		if s.masters[session.attempt] != session {
			return struct{}{}, errReplaced
		}
		err := s.loop.core.Allocate(session.attempt, req, first)
		if err != nil {
			delete(s.masters, session.attempt)
		}
		return struct{}{}, err
	})
	return confirmOver(ctx, s.loop, err)
}

// confirmOver holds back the word that an attempt is over until that is durable.
// Its master then exits, and a restart must not find the attempt running.
func confirmOver(ctx context.Context, l *loop, err error) error {
	if status.Code(err) != codes.NotFound {
		return err
	}
	return l.do(ctx, func() error { return err })
}

// Allocate takes an ApplicationMaster's asks and sends its news.
func (s *masterService) Allocate(stream grpc.BidiStreamingServer[heddlev1.AllocateRequest, heddlev1.AllocateResponse]) error {
	caller, err := asMaster.caller(stream.Context())
	if err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(stream.Context())
	out := &outbox[heddlev1.AllocateResponse]{send: stream.Send, merge: mergeNews, fail: end}
	session := &masterSession{caller.Attempt, func(response *heddlev1.AllocateResponse) { out.put(response, true) }, end, false}
	defer s.detach(session)
	defer end(nil)
	go func() {
		for first := true; ctx.Err() == nil; first = false {
			req, err := stream.Recv()
			if err == nil {
				err = s.allocate(ctx, session, req, first)
			}
			if err != nil {
				end(err)
			}
		}
	}()
	select {
	case <-s.ctx.Done():
		return errStopping
	case <-ctx.Done():
		if errors.Is(context.Cause(ctx), io.EOF) {
			return nil
		}
		return ended(ctx)
	}
}

func mergeNews(into, later *heddlev1.AllocateResponse) {
	into.Sequence, into.Headroom, into.ClusterNodes, into.Priority = later.Sequence, later.Headroom, later.ClusterNodes, later.Priority
	into.Grants = append(into.Grants, later.Grants...)
	into.Exits = append(into.Exits, later.Exits...)
	into.PreemptionWarnings = append(into.PreemptionWarnings, later.PreemptionWarnings...)
	into.LostNodes = append(into.LostNodes, later.LostNodes...)
}

// Poll is one exchange of Allocate, for protocols without streams. The reply
// has all news after the request's ack, with the grants that its own asks won.
func (s *masterService) Poll(ctx context.Context, req *heddlev1.AllocateRequest) (*heddlev1.AllocateResponse, error) {
	caller, err := asMaster.caller(ctx)
	if err != nil {
		return nil, err
	}
	ctx, end := context.WithCancelCause(ctx)
	replies := make(chan *heddlev1.AllocateResponse, 1)
	session := &masterSession{caller.Attempt, func(response *heddlev1.AllocateResponse) {
		// Only the first reply starts at the ack, so it must stay the one that is taken.
		if ctx.Err() == nil {
			replies <- response
			end(nil)
		}
	}, end, true}
	defer s.detach(session)
	defer end(nil)
	if err := s.allocate(ctx, session, req, true); err != nil && len(replies) == 0 {
		return nil, err
	}
	select {
	case <-s.ctx.Done():
		return nil, errStopping
	case <-ctx.Done():
	}
	if len(replies) == 0 {
		return nil, ended(ctx)
	}
	return <-replies, nil
}
