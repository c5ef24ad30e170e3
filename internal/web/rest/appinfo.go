package rest

import (
	"context"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/yarn"
)

type appInfo struct {
	ID                          string     `json:"id"`
	User                        string     `json:"user"`
	Name                        string     `json:"name"`
	Queue                       string     `json:"queue"`
	State                       string     `json:"state"`
	FinalStatus                 string     `json:"finalStatus"`
	Progress                    float32    `json:"progress"`
	TrackingUI                  string     `json:"trackingUI"`
	TrackingURL                 string     `json:"trackingUrl,omitempty"`
	Diagnostics                 string     `json:"diagnostics"`
	ClusterID                   int64      `json:"clusterId"`
	ApplicationType             string     `json:"applicationType"`
	ApplicationTags             string     `json:"applicationTags"`
	Priority                    int32      `json:"priority"`
	StartedTime                 int64      `json:"startedTime"`
	LaunchTime                  int64      `json:"launchTime"`
	FinishedTime                int64      `json:"finishedTime"`
	ElapsedTime                 int64      `json:"elapsedTime"`
	AMContainerLogs             string     `json:"amContainerLogs,omitempty"`
	AMHostHTTPAddress           string     `json:"amHostHttpAddress,omitempty"`
	AMRPCAddress                string     `json:"amRPCAddress,omitempty"`
	MasterNodeID                string     `json:"masterNodeId,omitempty"`
	AllocatedMB                 int64      `json:"allocatedMB"`
	AllocatedVCores             int64      `json:"allocatedVCores"`
	ReservedMB                  int64      `json:"reservedMB"`
	ReservedVCores              int64      `json:"reservedVCores"`
	RunningContainers           int32      `json:"runningContainers"`
	MemorySeconds               int64      `json:"memorySeconds"`
	VcoreSeconds                int64      `json:"vcoreSeconds"`
	QueueUsagePercentage        float32    `json:"queueUsagePercentage"`
	ClusterUsagePercentage      float32    `json:"clusterUsagePercentage"`
	ResourceSecondsMap          secondsMap `json:"resourceSecondsMap"`
	PreemptedResourceMB         int64      `json:"preemptedResourceMB"`
	PreemptedResourceVCores     int64      `json:"preemptedResourceVCores"`
	NumNonAMContainerPreempted  int32      `json:"numNonAMContainerPreempted"`
	NumAMContainerPreempted     int32      `json:"numAMContainerPreempted"`
	PreemptedMemorySeconds      int64      `json:"preemptedMemorySeconds"`
	PreemptedVcoreSeconds       int64      `json:"preemptedVcoreSeconds"`
	PreemptedResourceSecondsMap struct{}   `json:"preemptedResourceSecondsMap"`
	ResourceRequests            []object   `json:"resourceRequests,omitempty"`
	LogAggregationStatus        string     `json:"logAggregationStatus"`
	UnmanagedApplication        bool       `json:"unmanagedApplication"`
	AppNodeLabelExpression      *string    `json:"appNodeLabelExpression,omitempty"`
	AMNodeLabelExpression       *string    `json:"amNodeLabelExpression,omitempty"`
	ResourceInfo                object     `json:"resourceInfo,omitempty"`
	Timeouts                    *timeouts  `json:"timeouts,omitempty"`
}

type secondsMap struct {
	Entries [2]secondsEntry `json:"entry"`
}

type secondsEntry struct {
	Key   string `json:"key"`
	Value int64  `json:"value,string"`
}

type timeouts struct {
	Timeouts [1]timeout `json:"timeout"`
}

type timeout struct {
	Type      string `json:"type"`
	Expiry    string `json:"expiryTime"`
	Remaining int64  `json:"remainingTimeInSeconds"`
}

// appWriter holds what the applications of one reply have in common.
type appWriter struct {
	baseURL    string
	now        time.Time
	total      *heddlev1.Resource
	queues     map[string]*heddlev1.Queue
	deselected []string
}

func (a API) newAppWriter(ctx context.Context, deselected []string) (*appWriter, error) {
	cluster, err := a.Backend.GetStatus(ctx, &heddlev1.Empty{})
	if err != nil {
		return nil, err
	}
	queues, err := a.Backend.ListQueues(ctx, &heddlev1.Empty{})
	w := &appWriter{a.BaseURL, time.Now(), cluster.Total, map[string]*heddlev1.Queue{}, deselected}
	for _, queue := range queues.GetQueues() {
		w.queues[queue.Path] = queue
	}
	return w, err
}

func (w *appWriter) wants(field string) bool { return !slices.Contains(w.deselected, field) }

func (w *appWriter) app(app *heddlev1.App) *appInfo {
	id, _ := ids.ParseApp(app.Id)
	report := yarn.ReportOf(app)
	info := &appInfo{
		ID: app.Id, User: app.User, Name: app.Name, Queue: app.Queue, ClusterID: id.Cluster, Priority: app.Priority,
		State: heddlev1.App_State_name[int32(report.State)], Progress: 100 * report.Progress,
		FinalStatus: heddlev1.FinalStatus_name[int32(app.FinalStatus)],
		Diagnostics: report.Diagnostics, ApplicationType: app.Type, ApplicationTags: strings.Join(app.Tags, ","),
		StartedTime: app.SubmittedAtMs, LaunchTime: app.LaunchedAtMs, FinishedTime: app.FinishedAtMs,
		MemorySeconds: app.MemoryMibSeconds, VcoreSeconds: app.VcoreSeconds,
		ResourceSecondsMap:  secondsMap{[2]secondsEntry{{"memory-mb", app.MemoryMibSeconds}, {"vcores", app.VcoreSeconds}}},
		PreemptedResourceMB: app.Preempted.GetMemoryMib(), PreemptedResourceVCores: app.Preempted.GetVcores(),
		NumNonAMContainerPreempted: app.PreemptedContainers, NumAMContainerPreempted: app.PreemptedMasters,
		LogAggregationStatus: heddlev1.LogStatus_State_name[int32(app.LogState)], UnmanagedApplication: app.Unmanaged,
	}
	if app.Ended() {
		info.ElapsedTime = app.FinishedAtMs - app.SubmittedAtMs
		info.AllocatedMB, info.AllocatedVCores, info.ReservedMB, info.ReservedVCores, info.RunningContainers = -1, -1, -1, -1, -1
	} else {
		w.addHoldings(info, app)
	}
	w.addAddresses(info, app, report.Attempt)
	if w.wants("appNodeLabelExpression") {
		info.AppNodeLabelExpression = &app.Label
	}
	if w.wants("amNodeLabelExpression") {
		info.AMNodeLabelExpression = &app.MasterLabel
	}
	if w.wants("timeouts") {
		info.Timeouts = &timeouts{[1]timeout{{"LIFETIME", report.Expiry, report.RemainingSeconds}}}
	}
	return info
}

func (w *appWriter) addHoldings(info *appInfo, app *heddlev1.App) {
	info.ElapsedTime = w.now.UnixMilli() - app.SubmittedAtMs
	info.AllocatedMB, info.AllocatedVCores = app.Allocated.GetMemoryMib(), app.Allocated.GetVcores()
	info.ReservedMB, info.ReservedVCores = app.Reserved.GetMemoryMib(), app.Reserved.GetVcores()
	info.RunningContainers = app.ContainersRunning
	info.QueueUsagePercentage = share(app.Allocated, w.queues[app.Queue].GetGuarantee())
	info.ClusterUsagePercentage = share(app.Allocated, w.total)
	if w.wants("resourceInfo") {
		info.ResourceInfo = usages(map[string]*heddlev1.Resource{"used": app.Allocated, "reserved": app.Reserved, "pending": app.Pending})
	}
	for _, wait := range app.Waits {
		if ask := wait.Ask; ask != nil && w.wants("resourceRequests") {
			info.ResourceRequests = append(info.ResourceRequests, object{
				"capability": toResource(ask.Size), "numContainers": ask.Count, "priority": ask.Priority,
				"resourceName": "*", "relaxLocality": !ask.Strict, "nodeLabelExpression": ask.Label,
				"executionTypeRequest": object{"executionType": "GUARANTEED", "enforceExecutionType": false},
				"enforceExecutionType": false,
			})
		}
	}
}

func (w *appWriter) addAddresses(info *appInfo, app *heddlev1.App, attempt *heddlev1.Attempt) {
	info.TrackingUI, info.TrackingURL = "History", w.baseURL+"/proxy/"+app.Id+"/"
	if app.State == heddlev1.App_RUNNING {
		info.TrackingUI = "ApplicationMaster"
	} else if !app.Ended() {
		info.TrackingUI, info.TrackingURL = "UNASSIGNED", ""
	}
	info.AMContainerLogs = logsLink(w.baseURL, app, attempt)
	info.AMHostHTTPAddress, info.MasterNodeID = attempt.NodeHttpAddress, attempt.NodeId
	if attempt.Host != "" {
		info.AMRPCAddress = net.JoinHostPort(attempt.Host, strconv.Itoa(int(attempt.RpcPort)))
	}
}

// logsLink has the path of a Hadoop node's log page, which tools take apart.
func logsLink(baseURL string, app *heddlev1.App, attempt *heddlev1.Attempt) string {
	if attempt.ContainerId == "" {
		return ""
	}
	return baseURL + "/node/containerlogs/" + attempt.ContainerId + "/" + url.PathEscape(app.User)
}
