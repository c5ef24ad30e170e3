package rm

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/queues"
	"heddle/internal/resource"
	"heddle/internal/statepb"
)

// maxQueueFile is what fits in one stored record.
const maxQueueFile = resource.MiB

// adminService changes nodes and queues.
type adminService struct {
	*leadership
	nodes *nodeService
	// startupDigest is that of the queue file last given at a start.
	startupDigest []byte
}

// orderNode runs an admin's change to a node, and returns the node as it then is.
func (s *adminService) orderNode(ctx context.Context, id string, order func(by string) error) (*heddlev1.Node, error) {
	caller, err := toAdminister.caller(ctx)
	if err == nil {
		err = s.loop.do(ctx, func() error { return order(caller.User) })
	}
	if err != nil {
		return nil, err
	}
	node, err := s.model.Node(id)
	return node, asStatus(err)
}

// DrainNode stops a node from taking containers.
func (s *adminService) DrainNode(ctx context.Context, req *heddlev1.DrainRequest) (*heddlev1.Node, error) {
	return s.orderNode(ctx, req.NodeId, func(by string) error { return s.loop.core.Drain(by, req) })
}

// ResumeNode undoes DrainNode and RemoveNode.
func (s *adminService) ResumeNode(ctx context.Context, req *heddlev1.NodeRequest) (*heddlev1.Node, error) {
	return s.orderNode(ctx, req.NodeId, func(by string) error { return s.loop.core.Resume(by, req.NodeId) })
}

// RemoveNode shuts a node out. The join token is replaced too, or the node could come back under another name.
func (s *adminService) RemoveNode(ctx context.Context, req *heddlev1.NodeRequest) (*heddlev1.Empty, error) {
	_, err := s.orderNode(ctx, req.NodeId, func(by string) error {
		err := s.loop.core.Remove(by, req.NodeId)
		if err == nil {
			s.nodes.shutOut(req.NodeId)
			s.loop.audit("join token replaced", by)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if s.Hooks.JoinTokenChanged != nil {
		if err := s.Hooks.JoinTokenChanged(s.nodes.JoinToken()); err != nil {
			return nil, status.Errorf(codes.Internal, "the node is removed, but the new join token could not be written: %v", err)
		}
	}
	return &heddlev1.Empty{}, nil
}

// queueFile is the API's or the stored one.
type queueFile interface {
	GetName() string
	GetContent() []byte
}

func parseQueues(file queueFile) (*queues.Config, []string, error) {
	if size := resource.Size(len(file.GetContent())); size > maxQueueFile {
		return nil, nil, fmt.Errorf("%s has %s, over the limit of %s for a queue file", file.GetName(), size, maxQueueFile)
	}
	return queues.Parse(file.GetName(), file.GetContent())
}

// PlanQueues says what ApplyQueues would do. It copies the scheduler, so only admins may ask.
func (s *adminService) PlanQueues(ctx context.Context, file *heddlev1.QueueFile) (*heddlev1.QueuePlan, error) {
	if _, err := toPlan.caller(ctx); err != nil {
		return nil, err
	}
	config, warnings, err := parseQueues(file)
	if err != nil {
		return nil, asStatus(err)
	}
	return peek(ctx, s.loop, func() (*heddlev1.QueuePlan, error) { return s.plan(config, warnings) })
}

func (s *adminService) plan(config *queues.Config, warnings []string) (*heddlev1.QueuePlan, error) {
	plan, err := s.loop.core.PlanQueues(config)
	if err == nil {
		plan.Warnings = append(warnings, plan.Warnings...)
	}
	return plan, err
}

// ApplyQueues changes all queues or none.
func (s *adminService) ApplyQueues(ctx context.Context, file *heddlev1.QueueFile) (*heddlev1.QueuePlan, error) {
	caller, err := toAdminister.caller(ctx)
	if err != nil {
		return nil, err
	}
	config, warnings, err := parseQueues(file)
	if err != nil {
		return nil, asStatus(err)
	}
	return change(ctx, s.loop, func() (*heddlev1.QueuePlan, error) {
		plan, err := s.plan(config, warnings)
		if err == nil {
			err = s.loop.core.ApplyQueues(config)
		}
		if err != nil {
			return nil, err
		}
		s.loop.put(queuesKey, &statepb.Queues{File: &statepb.Queues_File{Name: file.Name, Content: file.Content}, StartupDigest: s.startupDigest})
		s.loop.audit("queues applied", caller.User, "file", file.Name, "changed", changedQueues(plan))
		s.loop.figuresNow = true
		return plan, nil
	})
}

func changedQueues(plan *heddlev1.QueuePlan) string {
	var paths []string
	for _, change := range plan.Changes {
		paths = append(paths, change.Path)
	}
	return strings.Join(paths, " ")
}
