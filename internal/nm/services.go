package nm

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/nm/service"
)

// checkServices refuses data for a service that this node lacks, in the words by which YARN's users know the fault.
func (n *tenants) checkServices(serviceData map[string][]byte) error {
	for _, name := range slices.Sorted(maps.Keys(serviceData)) {
		if !slices.ContainsFunc(n.services, func(s Service) bool { return s.Name() == name }) {
			return status.Errorf(codes.Unimplemented, "The auxService:%.100s does not exist on node %s", name, n.nodeID)
		}
	}
	return nil
}

// furnishByServices lets the services add to a spec.
func (l *launcher) furnishByServices(ctx context.Context, spec *heddlev1.LaunchSpec) {
	if spec.Env == nil {
		spec.Env = map[string]string{}
	}
	for _, s := range l.services {
		if furnisher, ok := s.(service.Furnisher); ok {
			furnisher.Furnish(ctx, spec)
		}
	}
}
