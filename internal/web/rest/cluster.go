package rest

import (
	"net"
	"net/http"

	"heddle/api/heddlev1"
)

// hadoopVersion is the release whose API this one follows. Tools choose their calls by it.
const hadoopVersion = "3.4.1"

var nodeStates = []string{"NEW", "RUNNING", "UNHEALTHY", "DECOMMISSIONING", "DECOMMISSIONED", "LOST", "REBOOTED", "SHUTDOWN"}

func (a API) info(r *http.Request) (any, error) {
	cluster, err := a.Backend.GetStatus(r.Context(), &heddlev1.Empty{})
	if err != nil {
		return nil, err
	}
	return object{"clusterInfo": object{
		"id":                            cluster.ClusterId,
		"startedOn":                     cluster.StartedAtMs,
		"state":                         "STARTED",
		"haState":                       "ACTIVE",
		"rmStateStoreName":              cluster.Store,
		"resourceManagerVersion":        cluster.Version,
		"resourceManagerBuildVersion":   "Heddle " + cluster.Version,
		"resourceManagerVersionBuiltOn": "",
		"hadoopVersion":                 hadoopVersion,
		"hadoopBuildVersion":            hadoopVersion + " as served by Heddle " + cluster.Version,
		"hadoopVersionBuiltOn":          "",
		"haZooKeeperConnectionState":    "Heddle does not use ZooKeeper",
	}}, nil
}

func (a API) metrics(r *http.Request) (any, error) {
	c, err := a.Backend.GetStatus(r.Context(), &heddlev1.Empty{})
	if err != nil {
		return nil, err
	}
	utilized := &heddlev1.Resource{MemoryMib: c.Usage.GetMemoryBytes() >> 20, Vcores: (c.Usage.GetMillicores() + 500) / 1000}
	metrics := object{
		"appsSubmitted": c.Apps.GetSubmitted(),
		"appsCompleted": c.Apps.GetCompleted(),
		"appsPending":   c.Apps.GetPending(),
		"appsRunning":   c.Apps.GetRunning(),
		"appsFailed":    c.Apps.GetStateFailed(),
		"appsKilled":    c.Apps.GetStateKilled(),

		"containersAllocated":        c.ContainersRunning,
		"containersReserved":         c.ContainersReserved,
		"containersPending":          c.ContainersPending,
		"containerAssignedPerSecond": int64(a.GrantRate()),

		"utilizedMBPercent":           int(percent(utilized.MemoryMib, c.Total.GetMemoryMib())),
		"utilizedVirtualCoresPercent": int(percent(c.Usage.GetMillicores(), 1000*c.Total.GetVcores())),

		"totalUsedResourcesAcrossPartition":       toResource(combine(c.Used, +1, c.Reserved)),
		"totalClusterResourcesAcrossPartition":    toResource(c.Total),
		"totalReservedResourcesAcrossPartition":   toResource(c.Reserved),
		"totalAllocatedContainersAcrossPartition": c.ContainersRunning,
		"crossPartitionMetricsAvailable":          true,

		// These three describe the inside of Hadoop's scheduler. -1 is its "not measured".
		"rmSchedulerBusyPercent":  -1,
		"rmEventQueueSize":        0,
		"schedulerEventQueueSize": 0,
	}
	for name, amount := range map[string]*heddlev1.Resource{
		"reserved": c.Reserved, "allocated": c.Used, "pending": c.Pending, "total": c.Total, "utilized": utilized,
		"available": combine(c.Total, -1, combine(c.Used, +1, c.Reserved)),
	} {
		metrics[name+"MB"], metrics[name+"VirtualCores"] = amount.GetMemoryMib(), amount.GetVcores()
	}
	var total int32
	for name, state := range map[string]string{
		"active": "RUNNING", "lost": "LOST", "unhealthy": "UNHEALTHY", "decommissioning": "DECOMMISSIONING",
		"decommissioned": "DECOMMISSIONED", "rebooted": "REBOOTED", "shutdown": "SHUTDOWN",
	} {
		metrics[name+"Nodes"] = c.Nodes[state]
		total += c.Nodes[state]
	}
	metrics["totalNodes"] = total
	return object{"clusterMetrics": metrics}, nil
}

type nodeInfo struct {
	Rack                       string       `json:"rack"`
	State                      string       `json:"state"`
	ID                         string       `json:"id"`
	NodeHostName               string       `json:"nodeHostName"`
	NodeHTTPAddress            string       `json:"nodeHTTPAddress"`
	LastHealthUpdate           int64        `json:"lastHealthUpdate"`
	Version                    string       `json:"version"`
	HealthReport               string       `json:"healthReport"`
	NumContainers              int32        `json:"numContainers"`
	UsedMemoryMB               int64        `json:"usedMemoryMB"`
	AvailMemoryMB              int64        `json:"availMemoryMB"`
	UsedVirtualCores           int64        `json:"usedVirtualCores"`
	AvailableVirtualCores      int64        `json:"availableVirtualCores"`
	MemUtilization             float32      `json:"memUtilization"`
	CPUUtilization             float32      `json:"cpuUtilization"`
	NumRunningOpportContainers int          `json:"numRunningOpportContainers"`
	UsedMemoryOpportGB         int          `json:"usedMemoryOpportGB"`
	UsedVirtualCoresOpport     int          `json:"usedVirtualCoresOpport"`
	NumQueuedContainers        int          `json:"numQueuedContainers"`
	NodeLabels                 []string     `json:"nodeLabels"`
	AllocationTags             struct{}     `json:"allocationTags"`
	ResourceUtilization        utilization  `json:"resourceUtilization"`
	UsedResource               resourceInfo `json:"usedResource"`
	AvailableResource          resourceInfo `json:"availableResource"`
	TotalResource              resourceInfo `json:"totalResource"`
	NodeAttributesInfo         struct{}     `json:"nodeAttributesInfo"`
}

// utilization gives the containers' use for the whole node too: Heddle measures nothing else on it.
type utilization struct {
	NodePhysicalMemoryMB       int64   `json:"nodePhysicalMemoryMB"`
	NodeVirtualMemoryMB        int64   `json:"nodeVirtualMemoryMB"`
	NodeCPUUsage               float64 `json:"nodeCPUUsage"`
	ContainersPhysicalMemoryMB int64   `json:"aggregatedContainersPhysicalMemoryMB"`
	ContainersVirtualMemoryMB  int64   `json:"aggregatedContainersVirtualMemoryMB"`
	ContainersCPUUsage         float64 `json:"containersCPUUsage"`
}

func toNode(node *heddlev1.Node) *nodeInfo {
	about, capacity := node.Info, node.Info.GetCapacity()
	host, _, _ := net.SplitHostPort(about.GetId())
	memory, cores := node.Usage.GetMemoryBytes()>>20, float64(node.Usage.GetMillicores())/1000
	address, free := "", &heddlev1.Resource{}
	if node.State < heddlev1.Node_DECOMMISSIONED {
		address, free = about.GetHttpAddress(), combine(capacity, -1, node.Allocated)
	}
	labels := []string{}
	if about.GetLabel() != "" {
		labels = append(labels, about.Label)
	}
	return &nodeInfo{
		Rack: about.GetRack(), State: heddlev1.Node_State_name[int32(node.State)], ID: about.GetId(),
		NodeHostName: host, NodeHTTPAddress: address, NodeLabels: labels, Version: about.GetVersion(),
		LastHealthUpdate: node.ChangedAtMs, HealthReport: node.HealthReport, NumContainers: node.ContainersRunning,
		UsedMemoryMB: node.Allocated.GetMemoryMib(), AvailMemoryMB: free.MemoryMib,
		UsedVirtualCores: node.Allocated.GetVcores(), AvailableVirtualCores: free.Vcores,
		MemUtilization:      percent(memory, capacity.GetMemoryMib()),
		CPUUtilization:      percent(node.Usage.GetMillicores(), 1000*capacity.GetVcores()),
		ResourceUtilization: utilization{memory, memory, cores, memory, memory, cores},
		UsedResource:        toResource(node.Allocated), AvailableResource: toResource(free), TotalResource: toResource(capacity),
	}
}

func (a API) nodes(r *http.Request) (any, error) {
	states, err := choices(r.URL.Query(), "states", nodeStates)
	if err != nil {
		return nil, err
	}
	all, err := a.Backend.ListNodes(r.Context(), &heddlev1.Empty{})
	return list{"nodes", "node", func(yield func(any) bool) {
		for _, node := range all.GetNodes() {
			if selects(states, heddlev1.Node_State_name[int32(node.State)]) && !yield(toNode(node)) {
				return
			}
		}
	}}, err
}

func (a API) node(r *http.Request) (any, error) {
	if _, _, err := net.SplitHostPort(r.PathValue("id")); err != nil {
		return nil, badRequest("%q is not a node ID, which is host:port", r.PathValue("id"))
	}
	node, err := a.Backend.GetNode(r.Context(), &heddlev1.NodeRequest{NodeId: r.PathValue("id")})
	if err != nil {
		return nil, err
	}
	return object{"node": toNode(node)}, nil
}
