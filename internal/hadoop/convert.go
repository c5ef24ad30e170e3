package hadoop

import (
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"heddle/api/heddlev1"
	pb "heddle/internal/hadoop/hadooppb"
	"heddle/internal/ids"
)

// epochShift is where the epoch sits in a container's number.
const epochShift = 40

func appID(id ids.App) *pb.AppId { return &pb.AppId{Cluster: &id.Cluster, Seq: &id.Seq} }

func attemptID(id ids.Attempt) *pb.AttemptId {
	return &pb.AttemptId{App: appID(id.App), Number: &id.Number}
}

func appOf(id *pb.AppId) ids.App { return ids.App{Cluster: id.GetCluster(), Seq: id.GetSeq()} }

func attemptOf(id *pb.AttemptId) ids.Attempt {
	return ids.Attempt{App: appOf(id.GetApp()), Number: id.GetNumber()}
}

func containerOf(id *pb.ContainerId) ids.Container {
	return ids.Container{Attempt: attemptOf(id.GetAttempt()), Epoch: int32(id.GetId() >> epochShift), Seq: id.GetId() & (1<<epochShift - 1)}
}

// containerID converts an ID that the cluster issued. It is nil for an empty one.
func containerID(text string) *pb.ContainerId {
	id, err := ids.ParseContainer(text)
	if err != nil {
		return nil
	}
	return &pb.ContainerId{Attempt: attemptID(id.Attempt), Id: new(int64(id.Epoch)<<epochShift | id.Seq)}
}

// nodeID converts the ID of a registered node.
func nodeID(text string) *pb.NodeId {
	host, port, _ := net.SplitHostPort(text)
	number, _ := strconv.ParseInt(port, 10, 32)
	return &pb.NodeId{Host: &host, Port: new(int32(number))}
}

func priority(value int32) *pb.Priority { return &pb.Priority{Value: &value} }

// builtinPrefix starts YARN's names for the devices that it knows: yarn.io/gpu is Heddle's gpu.
const builtinPrefix = "yarn.io/"

func sizeOf(r *pb.Resource) *heddlev1.Resource {
	size := &heddlev1.Resource{MemoryMib: r.GetMemoryMib(), Vcores: int64(r.GetVcores()), Named: map[string]int64{}}
	for _, amount := range r.GetAmounts() {
		if name := amount.GetName(); name != "memory-mb" && name != "vcores" && amount.GetValue() != 0 {
			size.Named[strings.TrimPrefix(name, builtinPrefix)] = amount.GetValue()
		}
	}
	return size
}

func yarnResource(size *heddlev1.Resource) *pb.Resource {
	r := &pb.Resource{MemoryMib: new(size.GetMemoryMib()), Vcores: new(int32(size.GetVcores()))}
	for _, name := range slices.Sorted(maps.Keys(size.GetNamed())) {
		value := size.Named[name]
		if name == "gpu" || name == "fpga" {
			name = builtinPrefix + name
		}
		r.Amounts = append(r.Amounts, &pb.Resource_Amount{Name: &name, Value: &value, Units: new(""), Type: new(int32(0))})
	}
	return r
}

// named returns the value of one of Hadoop's enums by name. Heddle's states have YARN's names.
func named[E ~int32](values map[string]int32, name string) *E { return new(E(values[name])) }

// containerState counts a granted container as running, as YARN does.
func containerState(state heddlev1.Container_State) *pb.ContainerState {
	if state == heddlev1.Container_COMPLETE {
		return pb.ContainerState_CONTAINER_COMPLETE.Enum()
	}
	return pb.ContainerState_CONTAINER_RUNNING.Enum()
}

// exitCode tells a container that was released from one that was stopped on its node, as YARN does.
func exitCode(c *heddlev1.Container) *int32 {
	if c.ExitCode == heddlev1.ExitKilledByMaster && c.Diagnostics == heddlev1.Released {
		return new(int32(heddlev1.ExitAborted))
	}
	return &c.ExitCode
}

// each converts every item of a list.
func each[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
