package appmaster

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
)

const (
	// launchPatience lets a NodeManager restart before its grants are given up.
	launchPatience = 20 * time.Second
	launchPause    = 100 * time.Millisecond
)

// Launch starts a granted container, without waiting; spec must not change afterwards.
// The news tells the outcome. If the grant went stale or its node is away, that
// is a blameless exit; if the node refuses spec or user, an exit with ExitInvalid.
// On a node that keeps losing containers it pauses first, so blameless exits may be retried at once.
func (m *Master) Launch(grant *heddlev1.Grant, spec *heddlev1.LaunchSpec) {
	ctx, cancel := context.WithCancel(m.ctx)
	var begun bool
	m.update(func(l *ledger) { begun = l.beginLaunch(grant.ContainerId, cancel) })
	if !begun {
		cancel()
		return
	}
	pause := m.pacer.begin(grant)
	m.workers.Go(func() {
		defer cancel()
		var response *heddlev1.LaunchResponse
		err := m.pacer.wait(ctx, grant, pause)
		if err == nil {
			response, err = m.launch(ctx, grant, spec)
		}
		m.update(func(l *ledger) { l.endLaunch(grant.ContainerId, response, launchFailure(grant, err)) })
	})
}

func (m *Master) launch(ctx context.Context, grant *heddlev1.Grant, spec *heddlev1.LaunchSpec) (*heddlev1.LaunchResponse, error) {
	node, done, err := m.nodes.use(ctx, grant.NodeId)
	if err != nil {
		return nil, err
	}
	defer done()
	ctx, cancel := context.WithTimeout(ctx, launchPatience)
	defer cancel()
	for {
		response, err := node.Launch(ctx, &heddlev1.LaunchRequest{Token: grant.Token, Spec: spec}, grpc.WaitForReady(true))
		if err == nil || refused(err) {
			return response, err
		}
		// The pause also keeps a caller that asks again at once from spinning on a broken node.
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(launchPause):
		}
		if status.Code(err) != codes.Unavailable {
			return nil, err
		}
	}
}

// refused reports whether a launch would fail in the same way with another grant.
func refused(err error) bool {
	code := status.Code(err)
	return code == codes.InvalidArgument || code == codes.PermissionDenied || code == codes.ResourceExhausted
}

func launchFailure(grant *heddlev1.Grant, err error) *heddlev1.Exit {
	if err == nil {
		return nil
	}
	exit := &heddlev1.Exit{
		ContainerId: grant.ContainerId, Code: heddlev1.ExitAborted,
		Diagnostics: fmt.Sprintf("cannot launch on %s: %s", grant.NodeId, status.Convert(err).Message()),
	}
	if refused(err) {
		exit.Code = heddlev1.ExitInvalid
	}
	return exit
}
