package hadoop

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"path"
	"strings"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	pb "heddle/internal/hadoop/hadooppb"
	"heddle/internal/hadoop/ipc"
	"heddle/internal/hadoop/jhist"
	"heddle/internal/hadoop/recent"
	"heddle/internal/ids"
	"heddle/internal/logs/query"
	"heddle/internal/yarn"
)

// history stands in for MapReduce's JobHistory server. A job's result comes from its
// application, and the details from the history file that its master left among its logs.
type history struct {
	manager Manager
	log     *zap.Logger
	// jobs spares reading a file again for each of a client's calls.
	jobs recent.Cache[historyKey, *jhist.Job]
}

// historyKey keeps what was read with one caller's rights from the others.
type historyKey struct {
	app     ids.App
	tokenID string
}

var errNoHistory = errors.New("its ApplicationMaster's logs hold no job history")

func (h *history) methods() map[string]ipc.Method {
	return map[string]ipc.Method{
		"getJobReport":                   ipc.Handle(h.report),
		"getCounters":                    ipc.Handle(h.counters),
		"getTaskReports":                 ipc.Handle(h.tasks),
		"getTaskAttemptCompletionEvents": ipc.Handle(h.completions),
		"getDiagnostics":                 ipc.Handle(h.diagnostics),
	}
}

// read parses the history file of a job's last attempt, which also covers the earlier ones.
func (h *history) read(ctx context.Context, job *pb.JobId, tasks *pb.TaskId_Type) (*jhist.Job, error) {
	request := &heddlev1.LogRequest{AppId: appOf(job.GetApp()).String(), MasterAttempt: -1, ListOnly: true}
	var name string
	err := h.manager.Logs(ctx, request, func(chunk *heddlev1.LogChunk) error {
		if query.IsHistory(chunk.File) && path.Ext(chunk.File) == ".jhist" {
			name = chunk.File
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if name == "" {
		return nil, fmt.Errorf("%s: %w", request.AppId, errNoHistory)
	}
	content, into := io.Pipe()
	defer content.Close()
	go func() {
		request := &heddlev1.LogRequest{AppId: request.AppId, MasterAttempt: -1, Files: []string{name}}
		into.CloseWithError(h.manager.Logs(ctx, request, func(chunk *heddlev1.LogChunk) error {
			_, err := into.Write(chunk.Text())
			return err
		}))
	}()
	return jhist.Read(content, job, tasks)
}

// details returns what is known of a job. A client that waits for a job fails on any error, even
// if the job succeeded, so a history that cannot be read gives no details, which clients say.
func (h *history) details(ctx context.Context, job *pb.JobId) (*jhist.Job, error) {
	key := historyKey{appOf(job.GetApp()), auth.Caller(ctx).TokenID}
	read, err := h.jobs.Get(key, func() (*jhist.Job, error) { return h.read(ctx, job, nil) })
	if err == nil {
		return read, nil
	}
	if status.Code(err) == codes.PermissionDenied {
		return &jhist.Job{}, err
	}
	if !errors.Is(err, errNoHistory) {
		h.log.Warn("cannot read a MapReduce job's history", zap.Stringer("app", key.app), zap.Error(err))
	}
	return &jhist.Job{}, nil
}

// report answers with none for a job that is not known, as Hadoop does.
func (h *history) report(ctx context.Context, request *pb.JobRequest) (*pb.JobResponse, error) {
	app, err := h.manager.GetApp(ctx, &heddlev1.AppRequest{AppId: appOf(request.GetJob().GetApp()).String()})
	if status.Code(err) == codes.NotFound {
		return &pb.JobResponse{}, nil
	} else if err != nil {
		return nil, err
	}
	job, _ := h.details(ctx, request.GetJob()) // anyone may see a job's state
	report := &pb.JobReport{
		Job: request.Job, State: jobState(app), User: &app.User, Name: &app.Name, Diagnostics: &app.Diagnostics, Uber: &job.Uber,
		SubmittedAtMs: &app.SubmittedAtMs, StartedAtMs: &app.LaunchedAtMs, FinishedAtMs: &app.FinishedAtMs,
		MapProgress: new(job.Maps.Fraction()), ReduceProgress: new(job.Reduces.Fraction()),
	}
	if report.GetState() == pb.JobReport_SUCCEEDED {
		done := new(float32(1))
		report.SetupProgress, report.MapProgress, report.ReduceProgress, report.CleanupProgress = done, done, done, done
	}
	return &pb.JobResponse{Report: report}, nil
}

func jobState(app *heddlev1.App) *pb.JobReport_State {
	switch {
	case app.FinalStatus != heddlev1.FinalStatus_UNDEFINED:
		return named[pb.JobReport_State](pb.JobReport_State_value, app.FinalStatus.String())
	case yarn.StateOf(app) == heddlev1.App_FINISHED || app.Ended():
		return pb.JobReport_FAILED.Enum()
	}
	return pb.JobReport_RUNNING.Enum()
}

func (h *history) counters(ctx context.Context, request *pb.JobRequest) (*pb.CountersResponse, error) {
	job, err := h.details(ctx, request.GetJob())
	return &pb.CountersResponse{Counters: job.Counters}, err
}

func (h *history) tasks(ctx context.Context, request *pb.TasksRequest) (*pb.TaskList, error) {
	job, err := h.read(ctx, request.GetJob(), request.GetType().Enum())
	if err != nil {
		return nil, err
	}
	if job.Partial {
		return nil, yarnException.Errorf("The tasks of %s cannot be listed: its history is too large, or part of it was lost", appOf(request.GetJob().GetApp()))
	}
	return &pb.TaskList{Reports: job.Tasks}, nil
}

func (h *history) completions(ctx context.Context, request *pb.CompletionsRequest) (*pb.CompletionList, error) {
	job, err := h.details(ctx, request.GetJob())
	rest := job.Completions[min(max(0, int(request.GetFrom())), len(job.Completions)):]
	return &pb.CompletionList{Completions: rest[:min(max(0, int(request.GetLimit())), len(rest))]}, err
}

func (h *history) diagnostics(ctx context.Context, request *pb.TaskAttemptRequest) (*pb.DiagnosticsResponse, error) {
	job, err := h.details(ctx, request.GetAttempt().GetTask().GetJob())
	return &pb.DiagnosticsResponse{Diagnostics: job.Diagnostics(request.GetAttempt())}, err
}

// historyURL drops a link to the JobHistory server's page where the gateway is that server, so that the application's own page is shown.
func (g *Gateway) historyURL(given string) string {
	link, err := url.Parse(given)
	web, _ := url.Parse(g.config.Self.WebURL)
	if err == nil && link.Port() == web.Port() && strings.HasPrefix(link.Path, "/jobhistory/") {
		return ""
	}
	return given
}
