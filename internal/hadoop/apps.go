package hadoop

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	pb "heddle/internal/hadoop/hadooppb"
	"heddle/internal/ids"
	"heddle/internal/yarn"
)

func (g *Gateway) newApp(ctx context.Context, _ *pb.Empty) (*pb.NewAppResponse, error) {
	taken, err := g.manager.NewApp(ctx, &heddlev1.Empty{})
	if err != nil {
		return nil, err
	}
	id, err := ids.ParseApp(taken.AppId)
	return &pb.NewAppResponse{App: appID(id), Maximum: yarnResource(taken.MaximumAllocation)}, err
}

func (g *Gateway) submit(ctx context.Context, request *pb.SubmitRequest) (*pb.Empty, error) {
	spec, err := g.appSpec(request.GetSubmission(), auth.Caller(ctx).User)
	if err == nil {
		_, err = g.manager.Submit(ctx, &heddlev1.SubmitRequest{Spec: spec, AppId: appOf(request.GetSubmission().GetApp()).String()})
	}
	return &pb.Empty{}, err
}

func (g *Gateway) appSpec(s *pb.Submission, user string) (spec *heddlev1.AppSpec, err error) {
	if feature := missingFeature(s); feature != "" {
		return nil, unsupported(feature)
	}
	spec = &heddlev1.AppSpec{
		Name: s.GetName(), Type: s.GetType(), Tags: s.GetTags(), Label: strings.TrimSpace(s.GetLabel()), Hadoop: true,
		MasterSize: sizeOf(s.GetMasterSize()), Unmanaged: s.GetUnmanaged(), KeepContainers: s.GetKeepContainers(),
		MaxAttempts: cmp.Or(max(0, s.GetMaxAttempts()), g.maxAttempts), FailureWindowMs: max(0, s.GetFailureWindowMs()),
	}
	// Clients send "default" when their user chose nothing, and queue mappings then apply.
	if s.GetQueue() != "default" {
		spec.Queue = s.GetQueue()
	}
	if s.GetPriority() != nil {
		spec.Priority = new(s.GetPriority().GetValue())
	}
	for _, ask := range s.GetMasterAsks() {
		if ask.GetPlace() == anywhere {
			spec.MasterSize, spec.MasterLabel = sizeOf(ask.GetSize()), strings.TrimSpace(ask.GetLabel())
		}
	}
	for _, timeout := range s.GetTimeouts() {
		spec.LifetimeMs = min(max(0, timeout.GetSeconds()), math.MaxInt64/1000) * 1000
	}
	if spec.Unmanaged {
		return spec, nil
	}
	if spec.Master, err = launchSpec(s.GetMaster(), user, nil, g.NodeConf()); err != nil {
		return nil, err
	}
	spec.Master.Env = with(spec.Master.Env, "APP_SUBMIT_TIME_ENV", strconv.FormatInt(time.Now().UnixMilli(), 10))
	if spec.MaxAttempts > g.maxAttempts {
		spec.Master.Env[javaOptions] = fmt.Sprintf("%s -D%s=%d", cmp.Or(spec.Master.Env[javaOptions], "$"+javaOptions), attemptsProperty, spec.MaxAttempts)
	}
	return spec, nil
}

// missingFeature names what a submission needs and Heddle lacks.
func missingFeature(s *pb.Submission) string {
	strict := slices.ContainsFunc(s.GetMasterAsks(), func(ask *pb.ResourceRequest) bool { return !ask.GetRelaxLocality() })
	switch logs := s.GetLogs(); {
	case s.GetReservation() != nil:
		return "YARN's reservation system"
	case len(s.GetSchedulingProperties()) > 0:
		return "an application's own scheduling properties"
	case strict && !s.GetUnmanaged():
		return "binding an ApplicationMaster to hosts or racks: give those nodes a label"
	case cmp.Or(logs.GetInclude(), ".*") != ".*" || logs.GetExclude() != "" || logs.GetPolicy() != "":
		return "choosing which logs to aggregate: it keeps them all"
	}
	return ""
}

func (g *Gateway) app(ctx context.Context, id ids.App) (*heddlev1.App, error) {
	return g.manager.GetApp(ctx, &heddlev1.AppRequest{AppId: id.String(), Waits: true})
}

func (g *Gateway) getApp(ctx context.Context, request *pb.AppRequest) (*pb.AppResponse, error) {
	id := appOf(request.GetApp())
	app, err := g.app(ctx, id)
	if err != nil {
		return nil, err
	}
	report := g.appReport(app)
	if g.manager.Permits(ctx, auth.ActAsMaster, app) == nil {
		report.MasterToken = g.masterToken(attemptOf(report.GetAttempt()))
	}
	return &pb.AppResponse{Report: report}, nil
}

func (g *Gateway) listApps(ctx context.Context, r *pb.ListAppsRequest) (*pb.AppList, error) {
	query := yarn.Query{
		States: each(r.States, pb.AppReport_State.String), Users: r.Users, Types: r.Types, Tags: r.Tags, Name: r.GetName(), Limit: r.GetLimit(),
		Started:  yarn.Period{Begin: r.GetStartedFromMs(), End: r.GetStartedUntilMs()},
		Finished: yarn.Period{Begin: r.GetFinishedFromMs(), End: r.GetFinishedUntilMs()},
	}
	if own := auth.Caller(ctx).User; r.GetScope() == pb.ListAppsRequest_OWN {
		if len(r.Users) > 0 && !slices.Contains(r.Users, own) {
			return &pb.AppList{}, nil
		}
		query.Users = []string{own}
	}
	// As in YARN, a queue that does not exist selects nothing.
	for _, name := range r.Queues {
		if path, err := g.manager.FindQueue(ctx, name); err == nil {
			query.Queues = append(query.Queues, path)
		} else if status.Code(err) != codes.NotFound {
			return nil, err
		}
	}
	if len(query.Queues) == 0 && len(r.Queues) > 0 {
		return &pb.AppList{}, nil
	}
	apps, err := query.List(ctx, g.manager)
	return &pb.AppList{Reports: each(apps, g.appReport)}, err
}

func (g *Gateway) kill(ctx context.Context, request *pb.KillRequest) (*pb.KillResponse, error) {
	app, err := g.manager.KillApp(ctx, &heddlev1.KillRequest{AppId: appOf(request.GetApp()).String(), Diagnostics: request.GetDiagnostics()})
	return &pb.KillResponse{Completed: new(app.Ended())}, err
}

func (g *Gateway) move(ctx context.Context, request *pb.MoveRequest) (*pb.Empty, error) {
	_, err := g.manager.MoveApp(ctx, &heddlev1.MoveRequest{AppId: appOf(request.GetApp()).String(), Queue: request.GetQueue()})
	return &pb.Empty{}, err
}

func (g *Gateway) setPriority(ctx context.Context, request *pb.PriorityRequest) (*pb.PriorityResponse, error) {
	app, err := g.manager.MoveApp(ctx, &heddlev1.MoveRequest{AppId: appOf(request.GetApp()).String(), Priority: new(request.GetPriority().GetValue())})
	return &pb.PriorityResponse{Priority: priority(app.GetPriority())}, err
}

func (g *Gateway) listAttempts(ctx context.Context, request *pb.AppRequest) (*pb.AttemptList, error) {
	id := appOf(request.GetApp())
	app, err := g.app(ctx, id)
	return &pb.AttemptList{Reports: each(app.GetAttempts(), func(a *heddlev1.Attempt) *pb.AttemptReport { return g.attemptReport(id, a) })}, err
}

func (g *Gateway) getAttempt(ctx context.Context, request *pb.AttemptRequest) (*pb.AttemptResponse, error) {
	id := attemptOf(request.GetAttempt())
	app, err := g.app(ctx, id.App)
	if err != nil {
		return nil, err
	}
	for _, attempt := range app.Attempts {
		if attempt.Number == id.Number {
			return &pb.AttemptResponse{Report: g.attemptReport(id.App, attempt)}, nil
		}
	}
	return nil, attemptNotFound.Errorf("%s does not exist", id)
}

func (g *Gateway) listContainers(ctx context.Context, request *pb.AttemptRequest) (*pb.ContainerList, error) {
	id := attemptOf(request.GetAttempt())
	all, err := g.manager.ListContainers(ctx, &heddlev1.ListContainersRequest{AppId: id.App.String()})
	list := &pb.ContainerList{}
	for _, container := range all.GetContainers() {
		if report := g.containerWithLogs(ctx, container); containerOf(report.Container).Attempt == id {
			list.Reports = append(list.Reports, report)
		}
	}
	return list, err
}

func (g *Gateway) getContainer(ctx context.Context, request *pb.ContainerRequest) (*pb.ContainerResponse, error) {
	id := containerOf(request.GetContainer())
	all, err := g.manager.ListContainers(ctx, &heddlev1.ListContainersRequest{AppId: id.Attempt.App.String()})
	if err != nil {
		return nil, err
	}
	name := id.String()
	for _, container := range all.Containers {
		if container.Id == name {
			return &pb.ContainerResponse{Report: g.containerWithLogs(ctx, container)}, nil
		}
	}
	return nil, containerNotFound.Errorf("%s does not exist", id)
}
