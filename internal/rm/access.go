package rm

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	"heddle/internal/cluster"
	"heddle/internal/ids"
)

// access decides who may do what. The one exception is who may submit to a queue, which is part of admission.
type access struct {
	*leadership
	tokens tokens
	// limiters holds a *rate.Limiter for each user that has called.
	limiters sync.Map
}

// A right is something that a caller may be allowed to do.
type right struct {
	held func(auth.Identity) bool
	// needs completes "this call needs ...".
	needs string
}

var (
	toList       = right{auth.Identity.MayList, "a user's token"}
	asUser       = right{auth.Identity.IsUser, "a user's token"}
	toWrite      = right{auth.Identity.MayWrite, "a user's token that is not read-only"}
	toAdminister = right{auth.Identity.MayAdminister, "an admin's token that is not read-only"}
	toPlan       = right{func(i auth.Identity) bool { return i.IsUser() && i.Admin }, "an admin's token"}
	asMaster     = right{auth.Identity.IsMaster, "an ApplicationMaster's token"}
	toUpload     = right{func(i auth.Identity) bool { return i.MayWrite() || i.IsMaster() }, "a token that is not read-only"}
)

// caller returns the caller, if it has the right.
func (r right) caller(ctx context.Context) (auth.Identity, error) {
	caller := auth.Caller(ctx)
	if !r.held(caller) {
		return caller, status.Error(codes.PermissionDenied, "this call needs "+r.needs)
	}
	return caller, nil
}

func userOf(caller auth.Identity) cluster.User {
	return cluster.User{Name: caller.User, Groups: caller.Groups, Admin: caller.Admin}
}

// visibleApp reads the ID of an application that the caller may see. A master sees only its own.
func visibleApp(ctx context.Context, text string) (ids.App, error) {
	id, err := ids.ParseApp(text)
	if err != nil {
		return id, asStatus(err)
	}
	if caller := auth.Caller(ctx); caller.IsMaster() && caller.Attempt.App == id {
		return id, nil
	}
	_, err = toList.caller(ctx)
	return id, err
}

// Permits returns why the caller may not do something to an application, or nil.
func (s *access) Permits(ctx context.Context, action auth.Action, app *heddlev1.App) error {
	caller := auth.Caller(ctx)
	denied := func(format string, args ...any) error { return status.Errorf(codes.PermissionDenied, format, args...) }
	switch action {
	case auth.Inspect:
		if !mayInspect(caller, app) {
			return denied("%s belongs to %s: only its owner and admins may read its logs, reports and own pages", app.Id, app.User)
		}
	case auth.Operate:
		if err := s.Permits(ctx, auth.Inspect, app); err != nil || !caller.ReadOnly {
			return err
		}
		return denied("an application's own pages can cancel its work, so a read-only token does not open them")
	case auth.ActAsMaster:
		if !app.Unmanaged || app.Ended() || !caller.MayWrite() || caller.User != app.User {
			return denied("only its owner may act as the ApplicationMaster of %s, and only while it is unmanaged and live", app.Id)
		}
	case auth.Control:
		if _, err := toWrite.caller(ctx); err != nil || caller.MayInspect(app.User) {
			return err
		}
		id, _ := ids.ParseApp(app.Id)
		administers, err := peek(ctx, s.loop, func() (bool, error) { return s.loop.core.AdministersQueueOf(userOf(caller), id), nil })
		if err != nil || administers {
			return err
		}
		return denied("%s belongs to %s, and %s does not administer %s", app.Id, app.User, caller.User, app.Queue)
	default:
		return denied("that cannot be done to an application")
	}
	return nil
}

func mayInspect(caller auth.Identity, app *heddlev1.App) bool {
	return caller.MayInspect(app.User) || caller.IsMaster() && caller.Attempt.App.String() == app.Id
}

// hiddenDiagnostics stands for diagnostics, which may quote commands and logs.
const hiddenDiagnostics = "Only its owner and admins may read the diagnostics."

// redacted returns an application as the caller may see it.
func redacted(caller auth.Identity, app *heddlev1.App) *heddlev1.App {
	hasOutput := app.Diagnostics != "" || slices.ContainsFunc(app.Attempts, func(a *heddlev1.Attempt) bool { return a.Diagnostics != "" })
	if !hasOutput || mayInspect(caller, app) {
		return app
	}
	app = proto.CloneOf(app)
	if caller.Anonymous {
		app.Diagnostics = ""
	} else if app.Diagnostics != "" && app.State != heddlev1.App_KILLED {
		app.Diagnostics = hiddenDiagnostics
	}
	for _, attempt := range app.Attempts {
		attempt.Diagnostics = ""
	}
	return app
}

// redactContainers changes a listing that was made for this caller.
func redactContainers(caller auth.Identity, app *heddlev1.App, containers []*heddlev1.Container) {
	if !mayInspect(caller, app) {
		for _, container := range containers {
			container.Diagnostics = ""
		}
	}
}

// limitToken refuses a token that the caller may not make. One that a user
// makes for themself gets no more rights, and no longer a life, than their own.
func (ts *tokens) limitToken(caller auth.Identity, wanted *heddlev1.Token) error {
	if caller.Admin {
		return nil
	}
	own := ts.get(caller.TokenID)
	if own == nil || wanted.User != caller.User || wanted.Admin || len(wanted.Groups) > 0 {
		return status.Error(codes.PermissionDenied, "only an admin may make a token for another user, with groups, or for an admin")
	}
	wanted.Groups = caller.Groups
	if own.ExpiresAtMs != 0 {
		wanted.ExpiresAtMs = min(own.ExpiresAtMs, cmp.Or(wanted.ExpiresAtMs, own.ExpiresAtMs))
	}
	return nil
}

// isFor reports whether the caller may see and revoke a token.
func (t *token) isFor(caller auth.Identity) bool { return caller.MayInspect(t.User) }
