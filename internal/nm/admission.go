package nm

import (
	"context"
	"math"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"google.golang.org/grpc"

	"heddle/api/heddlev1"
	"heddle/api/heddlev1/heddlerpc"
	"heddle/internal/auth"
	"heddle/internal/ids"
	"heddle/internal/nm/logs"
	"heddle/internal/wire"
)

// welcomeWait is how long a call waits for a welcome that its token shows to be on the way.
const welcomeWait = 2 * time.Second

// admission checks the calls that launch and stop containers, from masters and from the ResourceManager.
type admission struct {
	heddlerpc.UnimplementedContainerServiceServer

	log        logger
	info       *heddlev1.NodeInfo
	rm         *rmConn
	outbox     *outbox
	logs       *logs.Collector
	roster     *roster
	tenants    *tenants
	supervisor *supervisor
}

// Launch implements heddlerpc.ContainerServiceServer.
func (a *admission) Launch(ctx context.Context, request *heddlev1.LaunchRequest) (*heddlev1.LaunchResponse, error) {
	id, claims, err := a.authorize(ctx, request.Token)
	if err != nil {
		return nil, err
	}
	if err := CheckSpec(request.Spec); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	t, fresh, err := a.roster.admit(id, claims, a.staleness(id, claims.ExpiresAtMs))
	if err != nil {
		return nil, err
	}
	defer t.app.work.Done()
	answers, err := a.tenants.prepare(t.app, claims.User, request.Spec.ServiceData)
	if fresh {
		err = a.supervisor.begin(t, request.Spec, err)
	}
	if err != nil {
		return nil, err
	}
	return &heddlev1.LaunchResponse{ServiceData: answers}, nil
}

// launchMaster starts a container for the ResourceManager, which learns of a failure from the exit.
func (a *admission) launchMaster(request *heddlev1.LaunchRequest) {
	id, claims, err := a.verify(request.Token)
	if err != nil {
		a.log.warn("launch an ApplicationMaster", err)
		return
	}
	t, fresh, err := a.roster.admit(id, claims, a.staleness(id, math.MaxInt64))
	if err != nil {
		a.outbox.exited(&heddlev1.Exit{ContainerId: claims.ContainerId, Code: heddlev1.ExitAborted, Diagnostics: plain(err)})
		return
	}
	go func() {
		defer t.app.work.Done()
		if !fresh {
			return
		}
		err := CheckSpec(request.Spec)
		if err == nil {
			_, err = a.tenants.prepare(t.app, claims.User, request.Spec.ServiceData)
		}
		_ = a.supervisor.begin(t, request.Spec, err)
	}()
}

// Stop implements heddlerpc.ContainerServiceServer.
func (a *admission) Stop(ctx context.Context, request *heddlev1.StopRequest) (*heddlev1.Empty, error) {
	_, claims, err := a.authorize(ctx, request.Token)
	if err != nil {
		return nil, err
	}
	a.roster.stop(&heddlev1.Exit{ContainerId: claims.ContainerId, Code: heddlev1.ExitKilledByMaster, Diagnostics: "its ApplicationMaster stopped it"})
	return &heddlev1.Empty{}, nil
}

// Status implements service.Containers.
func (a *admission) Status(id ids.Container) (*heddlev1.Container, bool) {
	view := a.roster.view(id)
	if view == nil {
		return nil, false
	}
	view.NodeId, view.NodeHttpAddress = a.info.Id, a.info.HttpAddress
	return view, true
}

// ReadLocalLogs implements heddlerpc.ContainerServiceServer.
func (a *admission) ReadLocalLogs(request *heddlev1.LogRequest, stream grpc.ServerStreamingServer[heddlev1.LogChunk]) error {
	if wire.PeerOf(stream.Context()) != auth.ResourceManager {
		return status.Error(codes.PermissionDenied, "logs are read through the ResourceManager")
	}
	return a.logs.Read(stream.Context(), request, stream.Send)
}

// authorize is verify for a caller who may have had its grant before this node had the welcome of the same ResourceManager.
func (a *admission) authorize(ctx context.Context, token []byte) (ids.Container, *heddlev1.ContainerClaims, error) {
	for timeout := time.After(welcomeWait); ; {
		_, changed := a.rm.get()
		id, claims, err := a.verify(token)
		if status.Code(err) != codes.Unavailable {
			return id, claims, err
		}
		select {
		case <-changed:
			continue
		case <-timeout:
		case <-ctx.Done():
		}
		return id, nil, err
	}
}

func (a *admission) verify(token []byte) (ids.Container, *heddlev1.ContainerClaims, error) {
	unregistered := func() error {
		return status.Errorf(codes.Unavailable, "node %s has not yet registered with the ResourceManager", a.info.Id)
	}
	welcome := a.rm.welcome.Load()
	if welcome == nil {
		return ids.Container{}, nil, unregistered()
	}
	claims, err := auth.VerifyContainer(welcome.NodeKey, token)
	if err != nil {
		return ids.Container{}, nil, status.Error(codes.PermissionDenied, err.Error())
	}
	id, err := ids.ParseContainer(claims.ContainerId)
	switch {
	case err != nil || claims.NodeId != a.info.Id:
		return id, nil, status.Error(codes.PermissionDenied, "the container token was not issued for this node")
	case int64(id.Epoch) > welcome.Epoch:
		return id, nil, unregistered()
	}
	return id, claims, nil
}

// staleness says why a grant is too old to be launched, if it is.
func (a *admission) staleness(id ids.Container, expiresAtMs int64) string {
	switch {
	case int64(id.Epoch) != a.rm.welcome.Load().Epoch:
		return "it was granted before the ResourceManager restarted"
	case time.Now().UnixMilli() > expiresAtMs:
		return "its grant has expired"
	}
	return ""
}
