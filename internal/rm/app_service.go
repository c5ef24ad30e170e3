package rm

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	"heddle/internal/ids"
)

// appService submits and changes applications.
type appService struct {
	*leadership
	access *access
}

// NewApp sets an application ID aside for the caller.
func (s *appService) NewApp(ctx context.Context, _ *heddlev1.Empty) (*heddlev1.NewAppResponse, error) {
	caller, err := toWrite.caller(ctx)
	if err != nil {
		return nil, err
	}
	return peek(ctx, s.loop, func() (*heddlev1.NewAppResponse, error) { return s.loop.core.NewApp(caller.User), nil })
}

// Submit returns once the application is durable.
func (s *appService) Submit(ctx context.Context, req *heddlev1.SubmitRequest) (*heddlev1.SubmitResponse, error) {
	caller, err := toWrite.caller(ctx)
	if err != nil {
		return nil, err
	}
	if req.Spec.GetHadoop() && s.Hooks.Hadoop == nil {
		return nil, errNoGateway
	}
	if master := req.Spec.GetMaster(); master != nil && !req.Spec.Unmanaged && s.Hooks.CheckLaunch != nil {
		if err := s.Hooks.CheckLaunch(master); err != nil {
			return nil, asStatus(err)
		}
	}
	app, err := change(ctx, s.loop, func() (*heddlev1.App, error) { return s.loop.core.Submit(userOf(caller), req) })
	if err != nil {
		return nil, err
	}
	response := &heddlev1.SubmitResponse{App: app}
	if app.Unmanaged {
		response.MasterToken = s.authority.Bearer(auth.MasterToken, app.Attempts[0].Id)
	}
	return response, nil
}

// KillApp ends an application. One that has ended stays as it is.
func (s *appService) KillApp(ctx context.Context, req *heddlev1.KillRequest) (*heddlev1.App, error) {
	return s.control(ctx, req.AppId, func(app *heddlev1.App, by auth.Identity) error {
		if app.Ended() {
			return nil
		}
		return s.loop.do(ctx, func() error {
			_, _ = s.loop.core.Kill(userOf(by), req) // It fails only if the application has ended and left meanwhile.
			return nil
		})
	})
}

// MoveApp changes an application's queue or priority.
func (s *appService) MoveApp(ctx context.Context, req *heddlev1.MoveRequest) (*heddlev1.App, error) {
	return s.control(ctx, req.AppId, func(app *heddlev1.App, by auth.Identity) error {
		if app.Ended() {
			return status.Errorf(codes.InvalidArgument, "%s has ended", app.Id)
		}
		return s.loop.do(ctx, func() error { return s.loop.core.Move(userOf(by), req) })
	})
}

// control acts on an application if the caller may, and returns it as it then is.
func (s *appService) control(ctx context.Context, appID string, act func(*heddlev1.App, auth.Identity) error) (*heddlev1.App, error) {
	caller, err := toWrite.caller(ctx)
	if err != nil {
		return nil, err
	}
	id, err := ids.ParseApp(appID)
	if err != nil {
		return nil, asStatus(err)
	}
	app, err := s.model.App(ctx, id)
	if err == nil {
		err = s.access.Permits(ctx, auth.Control, app)
	}
	if err == nil {
		err = act(app, caller)
	}
	if err == nil {
		app, err = s.model.App(ctx, id)
	}
	if err != nil {
		return nil, asStatus(err)
	}
	return redacted(caller, app), nil
}
