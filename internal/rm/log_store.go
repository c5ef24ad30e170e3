package rm

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/logs"
)

func (s *Server) openLogStore(ctx context.Context) (err error) {
	s.logs, err = logs.Open(ctx, logs.Config{
		Location: s.opts.LogStore, StateDir: s.opts.DataDir, Size: s.opts.LogStoreSize,
		Retention: s.opts.LogRetention, ReportRetention: 365 * 24 * time.Hour,
		Apps: logSources{s}, Log: s.log,
	})
	return err
}

func (s *Server) maintainLogStore() {
	s.background.Go(func() { s.logs.Maintain(s.ctx) })
	s.background.Go(func() { s.every(time.Minute, s.saveReports) })
}

func (s logSources) Live(ctx context.Context) (live []*heddlev1.App, err error) {
	apps, err := s.apps.get(ctx)
	if err != nil {
		return nil, err
	}
	for app := range apps.Before(ids.App{}) {
		if !app.Ended() {
			live = append(live, app)
		}
	}
	return live, nil
}

func (s logSources) User(ctx context.Context, id ids.App) string {
	app, _ := s.app(ctx, id)
	return app.GetUser()
}

// storageFailure reports a fault of the log store, which is not the caller's.
func storageFailure(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	return status.Errorf(codes.Internal, "the ResourceManager's log store failed: %v", err)
}
