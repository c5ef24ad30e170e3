package rm

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	"heddle/internal/queues"
	"heddle/internal/version"
	"heddle/internal/waits"
)

// waitsPerEvent bounds how long one listing holds the loop.
const waitsPerEvent = 64

// readService answers from the read model. Only the reasons for waiting come from the loop.
type readService struct {
	*leadership
	access  *access
	listers listers
}

// reader returns a caller that may see listings. A server that has stopped may no longer lead, and shows nothing.
func (s *readService) reader(ctx context.Context) (auth.Identity, error) {
	caller, err := toList.caller(ctx)
	return caller, cmp.Or(err, context.Cause(s.ctx))
}

// GetStatus returns the cluster's totals.
func (s *readService) GetStatus(ctx context.Context, _ *heddlev1.Empty) (*heddlev1.ClusterStatus, error) {
	caller, err := s.reader(ctx)
	if err != nil {
		return nil, err
	}
	totals := proto.CloneOf(s.model.Status())
	totals.ClusterId, totals.StartedAtMs, totals.Version, totals.WebUrl = s.clusterID, s.startedAt.UnixMilli(), version.Version, s.opts.WebURL
	totals.Store, totals.Caller = s.opts.Store.Kind(), caller.User
	return totals, nil
}

// WaitReasons lists every value of Wait.reason.
func (*readService) WaitReasons() []string { return waits.Reasons() }

// GetApp returns one application, live or from the history.
func (s *readService) GetApp(ctx context.Context, req *heddlev1.AppRequest) (*heddlev1.App, error) {
	id, err := visibleApp(ctx, req.AppId)
	if err = cmp.Or(err, context.Cause(s.ctx)); err != nil {
		return nil, err
	}
	app, err := s.model.App(ctx, id)
	if err != nil {
		return nil, asStatus(err)
	}
	return s.present(ctx, app, req.Waits)
}

// WatchApp sends an application as it changes, until it has ended.
func (s *readService) WatchApp(req *heddlev1.AppRequest, stream grpc.ServerStreamingServer[heddlev1.App]) error {
	ctx, done := s.access.whileAllowed(stream.Context())
	defer done()
	id, err := visibleApp(ctx, req.AppId)
	if err != nil {
		return err
	}
	var sendErr error
	err = s.model.Watch(ctx, id, func(app *heddlev1.App) bool {
		if app, sendErr = s.present(ctx, app, req.Waits); sendErr == nil {
			sendErr = stream.Send(app)
		}
		return sendErr == nil
	})
	return cmp.Or(asStatus(err), sendErr)
}

// ListApps lists applications, newest first.
func (s *readService) ListApps(ctx context.Context, req *heddlev1.ListAppsRequest) (*heddlev1.AppList, error) {
	if _, err := s.reader(ctx); err != nil {
		return nil, err
	}
	return paced(ctx, &s.listers, (*heddlev1.AppList).GetApps, func() (*heddlev1.AppList, error) {
		list, err := s.model.Apps(ctx, req)
		if err != nil {
			return nil, err
		}
		return list, s.presentAll(ctx, list.Apps, req.Waits)
	})
}

// GetUsage adds up what applications held and used.
func (s *readService) GetUsage(ctx context.Context, req *heddlev1.UsageRequest) (*heddlev1.UsageReport, error) {
	if _, err := s.reader(ctx); err != nil {
		return nil, err
	}
	return paced(ctx, &s.listers, (*heddlev1.UsageReport).GetRows, func() (*heddlev1.UsageReport, error) { return s.model.Usage(ctx, req) })
}

// ListContainers lists the containers of an application or a node, oldest first.
func (s *readService) ListContainers(ctx context.Context, req *heddlev1.ListContainersRequest) (*heddlev1.ContainerList, error) {
	return paced(ctx, &s.listers, (*heddlev1.ContainerList).GetContainers, func() (*heddlev1.ContainerList, error) {
		if req.NodeId != "" {
			if _, err := s.reader(ctx); err != nil {
				return nil, err
			}
			return s.model.NodeContainers(req.NodeId)
		}
		id, err := visibleApp(ctx, req.AppId)
		if err != nil {
			return nil, err
		}
		app, err := s.model.App(ctx, id)
		if err != nil {
			return nil, err
		}
		list, err := s.model.AppContainers(ctx, id, int(max(0, req.EndedLimit)))
		redactContainers(auth.Caller(ctx), app, list.GetContainers())
		return list, err
	})
}

// ListNodes lists the nodes by ID.
func (s *readService) ListNodes(ctx context.Context, _ *heddlev1.Empty) (*heddlev1.NodeList, error) {
	if _, err := s.reader(ctx); err != nil {
		return nil, err
	}
	return paced(ctx, &s.listers, (*heddlev1.NodeList).GetNodes, func() (*heddlev1.NodeList, error) {
		return &heddlev1.NodeList{Nodes: s.model.Nodes()}, nil
	})
}

// GetNode returns one node.
func (s *readService) GetNode(ctx context.Context, req *heddlev1.NodeRequest) (*heddlev1.Node, error) {
	if _, err := s.reader(ctx); err != nil {
		return nil, err
	}
	node, err := s.model.Node(req.NodeId)
	return node, asStatus(err)
}

// ListQueues lists the queues, parents before children.
func (s *readService) ListQueues(ctx context.Context, _ *heddlev1.Empty) (*heddlev1.QueueList, error) {
	if _, err := s.reader(ctx); err != nil {
		return nil, err
	}
	return paced(ctx, &s.listers, (*heddlev1.QueueList).GetQueues, func() (*heddlev1.QueueList, error) {
		return &heddlev1.QueueList{Queues: s.model.Queues()}, nil
	})
}

// FindQueue returns the path that a queue's name stands for. It fails with NotFound if there is none.
func (s *readService) FindQueue(ctx context.Context, name string) (string, error) {
	if _, err := s.reader(ctx); err != nil {
		return "", err
	}
	path, err := s.model.FindQueue(name)
	if errors.Is(err, queues.ErrUnknown) {
		return "", status.Error(codes.NotFound, err.Error())
	}
	return path, asStatus(err)
}

// AddWaits says why each of some listed applications waits, for a caller that shows only a few of many.
func (s *readService) AddWaits(ctx context.Context, apps []*heddlev1.App) error {
	if _, err := s.reader(ctx); err != nil {
		return err
	}
	return s.addWaits(ctx, apps)
}

func (s *readService) present(ctx context.Context, app *heddlev1.App, waits bool) (*heddlev1.App, error) {
	one := []*heddlev1.App{app}
	err := s.presentAll(ctx, one, waits)
	return one[0], err
}

// presentAll replaces shared views by what this caller is to get.
func (s *readService) presentAll(ctx context.Context, apps []*heddlev1.App, waits bool) error {
	caller := auth.Caller(ctx)
	for i, app := range apps {
		apps[i] = redacted(caller, app)
	}
	if !waits {
		return nil
	}
	return s.addWaits(ctx, apps)
}

func (s *readService) addWaits(ctx context.Context, apps []*heddlev1.App) error {
	var waiting []int
	for i, app := range apps {
		if !app.Ended() && (app.State == heddlev1.App_ACCEPTED || app.ContainersPending > 0) {
			waiting = append(waiting, i)
		}
	}
	for some := range slices.Chunk(waiting, waitsPerEvent) {
		asked := make([]string, len(some))
		for j, i := range some {
			asked[j] = apps[i].Id
		}
		reasons, err := peek(ctx, s.loop, func() (reasons [][]*heddlev1.Wait, _ error) {
			for _, id := range asked {
				reasons = append(reasons, s.loop.core.Waits(id))
			}
			return reasons, nil
		})
		if err != nil {
			return err
		}
		for j, i := range some {
			apps[i] = proto.CloneOf(apps[i])
			apps[i].Waits = reasons[j]
		}
	}
	return nil
}
