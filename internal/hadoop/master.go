package hadoop

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	pb "heddle/internal/hadoop/hadooppb"
	"heddle/internal/ids"
)

func (g *Gateway) register(ctx context.Context, request *pb.RegisterRequest) (*pb.RegisterResponse, error) {
	if len(request.PlacementConstraints) > 0 {
		return nil, unsupported("placement constraints")
	}
	registered, err := g.manager.Register(ctx, &heddlev1.RegisterRequest{
		Host: request.GetHost(), RpcPort: request.GetRpcPort(), TrackingUrl: trackingURL(request.GetTrackingUrl()),
	})
	if err != nil {
		return nil, err
	}
	caller := auth.Caller(ctx)
	g.asks.drop(caller.Attempt)
	g.asks.sweep(func(attempt ids.Attempt) bool {
		_, err := g.manager.Identify(auth.MasterToken, attempt.String())
		return err != nil
	})
	return &pb.RegisterResponse{
		Maximum: yarnResource(registered.MaximumAllocation), Queue: &registered.Queue, ClientTokenKey: []byte(rand.Text()),
		Inherited: g.containers(caller, registered.Inherited), NodeTokens: g.nodeTokens(caller.Attempt, registered.Inherited),
		Scheduled: []pb.RegisterResponse_Scheduled{pb.RegisterResponse_MEMORY, pb.RegisterResponse_CPU}, ResourceTypes: resourceTypes(registered.MaximumAllocation),
	}, nil
}

// trackingURL supplies the scheme, which YARN lets an ApplicationMaster leave out.
func trackingURL(given string) string {
	switch given = strings.TrimSpace(given); {
	case given == "" || given == absent:
		return ""
	case strings.Contains(given, "://"):
		return given
	}
	return "http://" + given
}

// allocate passes Hadoop's response ID as the acknowledgement, so a call whose reply was lost gets the same news again.
func (g *Gateway) allocate(ctx context.Context, request *pb.AllocateRequest) (*pb.AllocateResponse, error) {
	if len(request.Resizes) > 0 {
		return nil, unsupported("updating a running container")
	}
	if len(request.SchedulingRequests) > 0 {
		return nil, unsupported("scheduling requests with placement constraints")
	}
	if slices.ContainsFunc(request.Asks, mustBeOpportunistic) {
		return nil, unsupported("opportunistic containers")
	}
	caller := auth.Caller(ctx)
	asks, err := g.asks.of(caller.Attempt).update(request.Asks)
	if err != nil {
		return nil, err
	}
	news, err := g.manager.Poll(ctx, &heddlev1.AllocateRequest{
		Ack: int64(request.GetResponseId()), Asks: asks, Progress: &heddlev1.Progress{Fraction: request.GetProgress()},
		Releases:     each(request.Releases, func(id *pb.ContainerId) string { return containerOf(id).String() }),
		BlacklistAdd: request.GetBlacklist().GetAdd(), BlacklistRemove: request.GetBlacklist().GetRemove(),
		TrackingUrl: trackingURL(request.GetTrackingUrl()),
	})
	if err != nil {
		return nil, err
	}
	response := &pb.AllocateResponse{
		ResponseId: new(int32(news.Sequence)), Headroom: yarnResource(news.Headroom), ClusterNodes: &news.ClusterNodes, Priority: priority(news.Priority),
		Granted: g.containers(caller, news.Grants), NodeTokens: g.nodeTokens(caller.Attempt, news.Grants),
		Completed: each(news.Exits, func(exit *heddlev1.Exit) *pb.ContainerStatus {
			return containerStatus(&heddlev1.Container{Id: exit.ContainerId, State: heddlev1.Container_COMPLETE, ExitCode: exit.Code, Diagnostics: exit.Diagnostics})
		}),
		UpdatedNodes: each(news.LostNodes, func(id string) *pb.NodeReport {
			return nodeReport(&heddlev1.Node{Info: &heddlev1.NodeInfo{Id: id}, State: heddlev1.Node_LOST})
		}),
	}
	if len(news.PreemptionWarnings) > 0 {
		victims := each(news.PreemptionWarnings, func(id string) *pb.Preemption_Victim { return &pb.Preemption_Victim{Id: containerID(id)} })
		response.Preemption = &pb.Preemption{Strict: &pb.Preemption_Contract{Victims: victims}}
	}
	return response, nil
}

func mustBeOpportunistic(ask *pb.ResourceRequest) bool {
	return ask.GetExecution().GetEnforced() && ask.GetExecution().GetType() == pb.ResourceRequest_Execution_OPPORTUNISTIC
}

func (g *Gateway) containers(master auth.Identity, grants []*heddlev1.Grant) []*pb.Container {
	if len(grants) == 0 {
		return nil
	}
	clientTokens := g.appTokens(master.Attempt.App)
	return each(grants, func(grant *heddlev1.Grant) *pb.Container {
		c := &pb.Container{
			Id: containerID(grant.ContainerId), Node: nodeID(grant.NodeId), NodeHttpAddress: &grant.NodeHttpAddress,
			Size: yarnResource(grant.Size), Priority: priority(grant.Priority), RequestId: &grant.RequestId,
		}
		identifier := &pb.ContainerTokenIdentifier{
			Container: c.Id, Node: &grant.NodeId, User: &master.User, Size: c.Size, Priority: c.Priority, RequestId: c.RequestId, ClientTokens: clientTokens,
		}
		c.Token = &pb.Token{Identifier: encode(identifier), Password: grant.Token, Kind: new(containerTokenKind), Service: &grant.NodeId}
		return c
	})
}

func containerStatus(c *heddlev1.Container) *pb.ContainerStatus {
	status := &pb.ContainerStatus{Id: containerID(c.Id), State: containerState(c.State), Diagnostics: &c.Diagnostics}
	if c.Size != nil {
		status.Size = yarnResource(c.Size)
	}
	if c.State == heddlev1.Container_COMPLETE {
		status.ExitCode = exitCode(c)
	}
	return status
}

func (g *Gateway) finish(ctx context.Context, request *pb.FinishRequest) (*pb.FinishResponse, error) {
	_, err := g.manager.Finish(ctx, &heddlev1.FinishRequest{
		Status:      *named[heddlev1.FinalStatus](heddlev1.FinalStatus_value, request.GetStatus().String()),
		Diagnostics: request.GetDiagnostics(), TrackingUrl: g.historyURL(trackingURL(request.GetTrackingUrl())),
	})
	g.asks.drop(auth.Caller(ctx).Attempt)
	return &pb.FinishResponse{Unregistered: new(true)}, err
}
