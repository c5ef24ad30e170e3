package rm

import (
	"context"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
)

// PublishJobReport replaces the report of the caller's job.
func (s *logService) PublishJobReport(ctx context.Context, report *heddlev1.JobReport) (*heddlev1.Empty, error) {
	caller, err := asMaster.caller(ctx)
	if err != nil {
		return nil, err
	}
	s.logs.Reports.Publish(caller.Attempt.App, report)
	return &heddlev1.Empty{}, nil
}

// GetJobReport returns the report of a MapReduce job, running or finished.
func (s *logService) GetJobReport(ctx context.Context, req *heddlev1.AppRequest) (*heddlev1.JobReport, error) {
	id, err := s.inspectable(ctx, req.AppId)
	if err != nil {
		return nil, err
	}
	report, err := s.logs.Reports.Get(ctx, id)
	app, _ := s.model.App(ctx, id) // a report may outlast its application
	return report.AsOf(app), storageFailure(err)
}

func (s *logService) saveReportSoon(id ids.App) {
	if s.logs.Reports.Unsaved(id) {
		s.background.Go(func() { s.logs.Reports.Save(id) })
	}
}

func (s *logService) saveReports() {
	select {
	case <-s.opts.Store.Deposed(): // The next leader may have stored later ones.
	default:
		s.logs.Reports.SaveAll()
	}
}
