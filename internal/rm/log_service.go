package rm

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/api/heddlev1/heddlerpc"
	"heddle/internal/auth"
	"heddle/internal/cluster"
	"heddle/internal/ids"
	"heddle/internal/logs"
)

// logService is the door to the log store: logs, uploaded files and job reports.
type logService struct {
	*leadership
	access *access
	nodes  *nodeService
	logs   *logs.Store
}

func (s *logService) openLogStore(ctx context.Context) (err error) {
	s.logs, err = logs.Open(ctx, logs.Config{
		Location: s.opts.LogStore, StateDir: s.opts.DataDir, Size: s.opts.LogStoreSize,
		Retention: s.opts.LogRetention, ReportRetention: time.Duration(s.opts.HistoryRetention),
		Apps: logSources{s}, Log: s.log,
	})
	return err
}

func (s *logService) maintainLogStore() {
	s.background.Go(func() { s.logs.Maintain(s.ctx) })
	s.every(time.Minute, s.saveReports)
}

func (s *logService) closeLogStore() {
	if s.logs != nil {
		s.saveReports()
		s.logs.Close()
	}
}

// storageFailure reports a fault of the log store, which is not the caller's.
func storageFailure(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	return status.Errorf(codes.Internal, "the ResourceManager's log store failed: %v", err)
}

// ReadLogs streams what Logs selects.
func (s *logService) ReadLogs(req *heddlev1.LogRequest, stream grpc.ServerStreamingServer[heddlev1.LogChunk]) error {
	return s.Logs(stream.Context(), req, stream.Send)
}

// Logs sends an application's logs, running or finished, to its owner or an admin.
func (s *logService) Logs(ctx context.Context, req *heddlev1.LogRequest, send func(*heddlev1.LogChunk) error) error {
	ctx, done := s.access.whileAllowed(ctx)
	defer done()
	if _, err := s.inspectable(ctx, req.AppId); err != nil {
		return err
	}
	err := s.logs.Read(ctx, logSources{s}, req, send)
	if ctx.Err() != nil {
		return ended(ctx)
	}
	return storageFailure(err)
}

// inspectable reads the ID of an application whose logs and report the caller may read.
// Logs may outlast the history, and know their owner.
func (s *logService) inspectable(ctx context.Context, appID string) (ids.App, error) {
	id, err := visibleApp(ctx, appID)
	if err != nil {
		return id, err
	}
	app, err := s.model.App(ctx, id)
	if errors.Is(err, cluster.ErrNotFound) {
		if owner, cause := s.logs.Owner(ctx, id.String()); !errors.Is(cause, fs.ErrNotExist) {
			app, err = &heddlev1.App{Id: id.String(), User: owner}, storageFailure(cause)
		}
	}
	if err != nil {
		return id, asStatus(err)
	}
	return id, s.access.Permits(ctx, auth.Inspect, app)
}

// logSources tells the log store of applications, and where their logs are.
type logSources struct{ *logService }

func (s logSources) Watch(ctx context.Context, appID string, changed func(*heddlev1.App) bool) error {
	id, err := ids.ParseApp(appID)
	if err == nil {
		err = s.model.Watch(ctx, id, changed)
	}
	return asStatus(err)
}

func (s logSources) Node(nodeID string) (heddlerpc.ContainerServiceClient, func(), error) {
	conn, err := s.nodes.connection(nodeID)
	if err != nil {
		return nil, nil, err
	}
	return heddlerpc.NewContainerServiceClient(conn), func() {}, nil
}

func (s logSources) Live(context.Context) ([]*heddlev1.App, error) { return s.model.LiveApps(), nil }

func (s logSources) User(ctx context.Context, id ids.App) string {
	app, _ := s.model.App(ctx, id)
	return app.GetUser()
}

// UploadLogs stores an aggregated file for a node that has no other log store.
func (s *logService) UploadLogs(stream grpc.ClientStreamingServer[heddlev1.LogUpload, heddlev1.Empty]) error {
	nodeID, err := callingNode(stream.Context(), s.loop)
	if err != nil {
		return err
	}
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	content := &streamReader[*heddlev1.LogUpload]{ctx: stream.Context(), recv: stream.Recv, rest: first.Data}
	if err := s.logs.Put(stream.Context(), first.AppId, nodeID, first.Name, content); err != nil {
		return storageFailure(err)
	}
	return stream.SendAndClose(&heddlev1.Empty{})
}
