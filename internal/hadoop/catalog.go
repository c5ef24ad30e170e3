package hadoop

import (
	"context"
	"maps"
	"slices"

	"heddle/api/heddlev1"
	pb "heddle/internal/hadoop/hadooppb"
)

// resourceTypes lists the resources of the largest container.
func resourceTypes(maximum *heddlev1.Resource) []*pb.ResourceType {
	countable := func(name, units string) *pb.ResourceType {
		return &pb.ResourceType{Name: &name, Units: &units, Type: new(int32(0))}
	}
	types := []*pb.ResourceType{countable("memory-mb", "Mi"), countable("vcores", "")}
	for _, amount := range yarnResource(maximum).Amounts {
		types = append(types, countable(amount.GetName(), ""))
	}
	return types
}

func (g *Gateway) listResourceTypes(ctx context.Context, _ *pb.Empty) (*pb.ResourceTypeList, error) {
	totals, err := g.manager.GetStatus(ctx, &heddlev1.Empty{})
	return &pb.ResourceTypeList{Types: resourceTypes(totals.GetMaximumAllocation())}, err
}

// noProfiles answers as YARN does while resource profiles are off, which clients expect and pass over.
func noProfiles(context.Context, *pb.Empty) (*pb.Empty, error) {
	return nil, featureOff.Errorf("Heddle does not support resource profiles")
}

// noAttributes lists the node attributes, of which there are none.
func noAttributes(context.Context, *pb.Empty) (*pb.Empty, error) { return &pb.Empty{}, nil }

// labelledNodes returns the nodes that have a label, by that label.
func (g *Gateway) labelledNodes(ctx context.Context) (map[string][]*pb.NodeId, error) {
	all, err := g.manager.ListNodes(ctx, &heddlev1.Empty{})
	byLabel := map[string][]*pb.NodeId{}
	for _, node := range all.GetNodes() {
		if label := node.GetInfo().GetLabel(); label != "" {
			byLabel[label] = append(byLabel[label], nodeID(node.Info.Id))
		}
	}
	return byLabel, err
}

func (g *Gateway) listLabels(ctx context.Context, _ *pb.Empty) (*pb.LabelList, error) {
	byLabel, err := g.labelledNodes(ctx)
	names := slices.Sorted(maps.Keys(byLabel))
	return &pb.LabelList{Names: names, Labels: each(names, func(name string) *pb.LabelList_Label {
		return &pb.LabelList_Label{Name: &name, Exclusive: new(true)}
	})}, err
}

func (g *Gateway) labelsByNode(ctx context.Context, _ *pb.Empty) (*pb.LabelsByNode, error) {
	byLabel, err := g.labelledNodes(ctx)
	list := &pb.LabelsByNode{}
	for label, nodes := range byLabel {
		for _, node := range nodes {
			list.Entries = append(list.Entries, &pb.LabelsByNode_Entry{Node: node, Labels: []string{label}})
		}
	}
	return list, err
}

func (g *Gateway) nodesByLabel(ctx context.Context, request *pb.LabelsRequest) (*pb.NodesByLabel, error) {
	byLabel, err := g.labelledNodes(ctx)
	list := &pb.NodesByLabel{}
	for label, nodes := range byLabel {
		if len(request.Labels) == 0 || slices.Contains(request.Labels, label) {
			list.Entries = append(list.Entries, &pb.NodesByLabel_Entry{Label: &label, Nodes: nodes})
		}
	}
	return list, err
}
