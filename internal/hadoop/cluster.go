package hadoop

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	pb "heddle/internal/hadoop/hadooppb"
	"heddle/internal/queues"
)

func (g *Gateway) listNodes(ctx context.Context, request *pb.ListNodesRequest) (*pb.NodeList, error) {
	all, err := g.manager.ListNodes(ctx, &heddlev1.Empty{})
	return &pb.NodeList{Reports: slices.DeleteFunc(each(all.GetNodes(), nodeReport), func(report *pb.NodeReport) bool {
		return len(request.States) > 0 && !slices.Contains(request.States, report.GetState())
	})}, err
}

func (g *Gateway) countNodes(ctx context.Context, _ *pb.Empty) (*pb.MetricsResponse, error) {
	totals, err := g.manager.GetStatus(ctx, &heddlev1.Empty{})
	count := func(state heddlev1.Node_State) *int32 { return new(totals.GetNodes()[state.String()]) }
	return &pb.MetricsResponse{Nodes: &pb.MetricsResponse_Nodes{
		Total: new(totals.GetActiveNodes()), Active: new(totals.GetActiveNodes()),
		Unhealthy: count(heddlev1.Node_UNHEALTHY), Lost: count(heddlev1.Node_LOST), Shutdown: count(heddlev1.Node_SHUTDOWN),
		Decommissioning: count(heddlev1.Node_DECOMMISSIONING), Decommissioned: count(heddlev1.Node_DECOMMISSIONED),
	}}, err
}

func leafName(path string) string { return path[strings.LastIndexByte(path, '.')+1:] }

// getQueue answers with no report for a queue that does not exist, as YARN does.
func (g *Gateway) getQueue(ctx context.Context, request *pb.QueueRequest) (*pb.QueueResponse, error) {
	path, err := g.manager.FindQueue(ctx, request.GetName())
	if status.Code(err) == codes.NotFound {
		return &pb.QueueResponse{}, nil
	} else if err != nil {
		return nil, err
	}
	all, err := g.manager.ListQueues(ctx, &heddlev1.Empty{})
	if err != nil {
		return nil, err
	}
	totals, err := g.manager.GetStatus(ctx, &heddlev1.Empty{})
	if err != nil {
		return nil, err
	}
	reports := map[string]*pb.QueueReport{}
	for _, queue := range all.Queues {
		report := queueReport(queue)
		report.Statistics = queueStatistics(queue, totals.AppsByQueue[queue.Path])
		reports[queue.Path] = report
		if parent := reports[queue.Parent]; parent != nil && request.GetWithChildren() {
			parent.Children = append(parent.Children, report)
		}
	}
	report := reports[path]
	if !request.GetRecursive() {
		for _, child := range report.GetChildren() {
			child.Children = nil
		}
	}
	if report != nil && request.GetWithApps() {
		live := []heddlev1.App_State{heddlev1.App_ACCEPTED, heddlev1.App_RUNNING}
		apps, err := g.manager.ListApps(ctx, &heddlev1.ListAppsRequest{Queue: report.GetPath(), States: live})
		if err != nil {
			return nil, err
		}
		report.Apps = each(apps.Apps, g.appReport)
	}
	return &pb.QueueResponse{Report: report}, nil
}

func queueReport(queue *heddlev1.Queue) *pb.QueueReport {
	var used float32
	if guarantee := queue.Guarantee.GetMemoryMib(); guarantee > 0 {
		used = float32(queue.Used.GetMemoryMib()) / float32(guarantee)
	}
	return &pb.QueueReport{
		Name: new(leafName(queue.Path)), Path: &queue.Path, State: named[pb.QueueReport_State](pb.QueueReport_State_value, queue.State.String()),
		Capacity: new(float32(queue.CapacityPercent / 100)), Maximum: new(float32(queue.MaximumPercent / 100)), Used: &used,
		Weight: new(float32(cmp.Or(queue.Weight, -1))), MaxParallelApps: new(cmp.Or(queue.MaxParallelApps, math.MaxInt32)),
		Labels: queue.Labels, DefaultLabel: &queue.DefaultLabel, PreemptionDisabled: new(!queue.Preemptable),
	}
}

// queueStatistics counts as available what is left of the guarantee, so that the figures of siblings add up.
func queueStatistics(queue *heddlev1.Queue, apps *heddlev1.AppCounts) *pb.QueueStatistics {
	count := func(n int32) *int64 { return new(int64(n)) }
	asking := slices.DeleteFunc(slices.Clone(queue.Users), func(user *heddlev1.QueueUser) bool { return !user.Asking })
	return &pb.QueueStatistics{
		AppsSubmitted: count(apps.GetSubmitted()), AppsRunning: count(apps.GetRunning()), AppsPending: count(apps.GetPending()),
		AppsCompleted: count(apps.GetCompleted()), AppsKilled: count(apps.GetStateKilled()), AppsFailed: count(apps.GetStateFailed()),
		ActiveUsers:   new(int64(len(asking))),
		UsedMemoryMib: new(queue.Used.GetMemoryMib()), PendingMemoryMib: new(queue.Pending.GetMemoryMib()), ReservedMemoryMib: new(queue.Reserved.GetMemoryMib()),
		UsedVcores: new(queue.Used.GetVcores()), PendingVcores: new(queue.Pending.GetVcores()), ReservedVcores: new(queue.Reserved.GetVcores()),
		AvailableMemoryMib: new(max(0, queue.Guarantee.GetMemoryMib()-queue.Used.GetMemoryMib())),
		AvailableVcores:    new(max(0, queue.Guarantee.GetVcores()-queue.Used.GetVcores())),
		ContainersRunning:  count(queue.ContainersRunning), ContainersPending: count(queue.ContainersPending), ContainersReserved: count(queue.ContainersReserved),
	}
}

func (g *Gateway) queueRights(ctx context.Context, _ *pb.Empty) (*pb.QueueRightsList, error) {
	all, err := g.manager.ListQueues(ctx, &heddlev1.Empty{})
	caller := auth.Caller(ctx)
	listed := func(text string) bool {
		acl, _ := queues.ParseACL(text) // the scheduler wrote it
		return caller.MayWrite() && (caller.Admin || acl.Allows(caller.User, caller.Groups))
	}
	return &pb.QueueRightsList{Queues: each(all.GetQueues(), func(queue *heddlev1.Queue) *pb.QueueRightsList_Queue {
		entry := &pb.QueueRightsList_Queue{Name: new(leafName(queue.Path))}
		if listed(queue.SubmitAcl) || listed(queue.AdminAcl) {
			entry.Rights = append(entry.Rights, pb.QueueRightsList_SUBMIT)
		}
		if listed(queue.AdminAcl) {
			entry.Rights = append(entry.Rights, pb.QueueRightsList_ADMINISTER)
		}
		return entry
	})}, err
}
