package hadoop

import (
	"cmp"
	"strings"

	"heddle/api/heddlev1"
	pb "heddle/internal/hadoop/hadooppb"
	"heddle/internal/ids"
	"heddle/internal/yarn"
)

// absent is what YARN reports for a host or URL that is not known.
const absent = "N/A"

func (g *Gateway) appReport(app *heddlev1.App) *pb.AppReport {
	id, _ := ids.ParseApp(app.Id)
	report := yarn.ReportOf(app)
	current := g.attemptReport(id, report.Attempt)
	return &pb.AppReport{
		App: appID(id), Attempt: current.Attempt, Host: current.Host, RpcPort: current.RpcPort,
		User: &app.User, Queue: &app.Queue, Name: &app.Name, Type: &app.Type, Tags: app.Tags, Priority: priority(app.Priority),
		State:       named[pb.AppReport_State](pb.AppReport_State_value, report.State.String()),
		FinalStatus: named[pb.FinalStatus](pb.FinalStatus_value, app.FinalStatus.String()),
		Diagnostics: &report.Diagnostics, Progress: &report.Progress,
		TrackingUrl: current.TrackingUrl, OriginalTrackingUrl: new(cmp.Or(app.TrackingUrl, absent)),
		SubmittedAtMs: &app.SubmittedAtMs, StartedAtMs: &app.SubmittedAtMs, LaunchedAtMs: &app.LaunchedAtMs, FinishedAtMs: &app.FinishedAtMs,
		LogState:  named[pb.AppReport_LogState](pb.AppReport_LogState_value, "LOG_"+app.LogState.String()),
		Unmanaged: &app.Unmanaged, Label: new(cmp.Or(app.Label, "<Not set>")), MasterLabel: new(cmp.Or(app.MasterLabel, "<DEFAULT_PARTITION>")),
		Timeouts: []*pb.AppReport_TimeoutEntry{{Kind: pb.AppReport_Timeout_LIFETIME.Enum(), Timeout: &pb.AppReport_Timeout{
			Kind: pb.AppReport_Timeout_LIFETIME.Enum(), ExpiresAt: &report.Expiry, RemainingSeconds: &report.RemainingSeconds,
		}}},
		Usage: &pb.AppReport_Usage{
			Containers: &app.ContainersRunning, Used: yarnResource(app.Allocated), Reserved: yarnResource(app.Reserved), Needed: yarnResource(app.Pending),
			MemoryMibSeconds: &app.MemoryMibSeconds, VcoreSeconds: &app.VcoreSeconds,
			ResourceSeconds: map[string]int64{"memory-mb": app.MemoryMibSeconds, "vcores": app.VcoreSeconds},
		},
	}
}

func (g *Gateway) attemptReport(app ids.App, attempt *heddlev1.Attempt) *pb.AttemptReport {
	return &pb.AttemptReport{
		Attempt: attemptID(ids.Attempt{App: app, Number: attempt.Number}), Container: containerID(attempt.ContainerId),
		State: named[pb.AttemptReport_State](pb.AttemptReport_State_value, attempt.State.String()), Diagnostics: &attempt.Diagnostics,
		Host: new(cmp.Or(attempt.Host, absent)), RpcPort: new(cmp.Or(attempt.RpcPort, -1)),
		TrackingUrl: new(g.config.Self.WebURL + proxyPath(app.String()) + "/"), OriginalTrackingUrl: new(cmp.Or(attempt.TrackingUrl, absent)),
		StartedAtMs: &attempt.StartedAtMs, FinishedAtMs: &attempt.FinishedAtMs,
	}
}

func (g *Gateway) containerReport(c *heddlev1.Container) *pb.ContainerReport {
	return &pb.ContainerReport{
		Container: containerID(c.Id), Size: yarnResource(c.Size), Priority: priority(c.Priority), State: containerState(c.State),
		Node: nodeID(c.NodeId), LogUrl: new(g.config.Self.WebURL + "/logs/" + c.Id),
		CreatedAtMs: &c.GrantedAtMs, FinishedAtMs: &c.FinishedAtMs, ExitCode: exitCode(c), Diagnostics: &c.Diagnostics,
	}
}

func nodeReport(node *heddlev1.Node) *pb.NodeReport {
	info := node.GetInfo()
	return &pb.NodeReport{
		Id: nodeID(info.GetId()), HttpAddress: new(info.GetHttpAddress()), Rack: new(info.GetRack()), Labels: strings.Fields(info.GetLabel()),
		Capacity: yarnResource(info.GetCapacity()), Used: yarnResource(node.Allocated), Containers: &node.ContainersRunning,
		State:        named[pb.NodeReport_State](pb.NodeReport_State_value, node.State.String()),
		HealthReport: &node.HealthReport, HealthReportedAtMs: &node.ChangedAtMs,
		ContainersUtilization: &pb.NodeReport_Utilization{
			MemoryMib: new(int32(node.Usage.GetMemoryBytes() >> 20)), Cores: new(float32(node.Usage.GetMillicores()) / 1000),
		},
	}
}
