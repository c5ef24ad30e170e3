package auth

import (
	"context"

	"heddle/internal/ids"
)

// Identity is an authenticated caller. The zero value may do nothing.
type Identity struct {
	User     string
	Groups   []string
	Admin    bool
	ReadOnly bool
	// TokenID names the user's token, so that what is derived from it ends with it.
	// For the containers of an application, which act as its submitter, it is the application's ID.
	TokenID string
	// Attempt is set for an ApplicationMaster. User is then its submitter.
	Attempt ids.Attempt
	// Anonymous may see listings and totals, where the operator allows that.
	Anonymous bool
}

// IsUser reports whether the caller holds a user's token.
func (i Identity) IsUser() bool { return i.TokenID != "" }

// IsApp reports whether the caller holds an application's token for client calls.
func (i Identity) IsApp() bool {
	_, err := ids.ParseApp(i.TokenID)
	return err == nil
}

// IsMaster reports whether the caller is an ApplicationMaster.
func (i Identity) IsMaster() bool { return i.Attempt.Number != 0 }

// MayList reports whether the caller may see the cluster's totals and listings.
func (i Identity) MayList() bool { return i.IsUser() || i.Anonymous }

// MayWrite reports whether the caller may change anything.
func (i Identity) MayWrite() bool { return i.IsUser() && !i.ReadOnly }

// MayAdminister reports whether the caller may change nodes, queues and others' tokens.
func (i Identity) MayAdminister() bool { return i.MayWrite() && i.Admin }

// MayInspect reports whether the caller may read the logs and reports of owner's applications.
func (i Identity) MayInspect(owner string) bool { return i.IsUser() && (i.Admin || i.User == owner) }

type identityKey struct{}

// WithIdentity marks ctx as acting for an authenticated caller.
func WithIdentity(ctx context.Context, identity Identity) context.Context {
	return context.WithValue(ctx, identityKey{}, identity)
}

// Caller returns the identity that ctx acts for.
func Caller(ctx context.Context) Identity {
	identity, _ := ctx.Value(identityKey{}).(Identity)
	return identity
}

// An Action is something that a caller may be allowed to do to one application.
type Action int

const (
	// Inspect is to read its logs, reports, diagnostics and history page.
	Inspect Action = iota
	// Operate is to open its own pages while it runs.
	Operate
	// Control is to kill or move it.
	Control
	// ActAsMaster is to get the token of its unmanaged ApplicationMaster.
	ActAsMaster
)
