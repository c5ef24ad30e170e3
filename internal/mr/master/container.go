package master

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime/debug"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"google.golang.org/protobuf/proto"

	"heddle/api/appmaster"
	"heddle/api/client"
	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/mr/job"
	"heddle/internal/mr/shuffle"
	engine "heddle/internal/mr/task"
)

// askPatience bounds a question to the ResourceManager that the job can do without.
const askPatience = 5 * time.Second

// Main is the ApplicationMaster, in its container. ctx ends when the container is told to stop.
func Main(ctx context.Context, load engine.Loader) error {
	id, err := ids.ParseContainer(os.Getenv(heddlev1.EnvContainerID))
	if err != nil {
		return err
	}
	plan, err := readPlan()
	if err != nil {
		return fmt.Errorf("read the job's plan: %w", err)
	}
	plan.AppID = id.Attempt.App.String()
	encoder := zap.NewDevelopmentEncoderConfig()
	log := zap.New(zapcore.NewCore(zapcore.NewConsoleEncoder(encoder), os.Stderr, zap.InfoLevel)).Sugar()
	m, err := newMaster(plan, int(id.Attempt.Number), log)
	if err != nil {
		return err
	}
	cluster, err := appmaster.Register(ctx, appmaster.Options{Host: os.Getenv(heddlev1.EnvNodeHost)})
	if err != nil {
		return err
	}
	defer cluster.Close()
	m.cluster, m.audience = cluster, patientAudience{cluster}
	if plan.Uber {
		m.enclosing = id.String()
		ctx, err = m.runInside(ctx, cluster, load)
	} else {
		// Left to itself, the collector lets the heap grow to twice what is in use.
		debug.SetMemoryLimit(m.config.MasterSize(plan).MemoryMiB << 20 * 3 / 4)
		err = m.awaitWorkers()
	}
	if err == nil {
		err = m.run(ctx)
	}
	return m.finish(context.WithoutCancel(ctx), cluster, err)
}

// patientAudience waits for a ResourceManager that is restarting.
type patientAudience struct{ *appmaster.Master }

func (a patientAudience) PublishJobReport(ctx context.Context, report *heddlev1.JobReport) error {
	return a.Client().Persist(ctx, func() error { return a.Master.PublishJobReport(ctx, report) })
}

func readPlan() (*job.Plan, error) {
	file, err := os.Open(job.PlanFile)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	plan := &job.Plan{}
	return plan, job.Read(file, plan)
}

// runInside makes tasks run in this container, in turn. The context that it returns ends with the attempt.
func (m *master) runInside(ctx context.Context, cluster *appmaster.Master, load engine.Loader) (context.Context, error) {
	host, err := engine.ContainerHost()
	if err != nil {
		return ctx, err
	}
	host.Enclosed = true
	m.cluster = newInProcess(m, *host, load, 1)
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for {
			if _, err := cluster.Next(ctx); err != nil {
				return
			}
		}
	}()
	return ctx, nil
}

// awaitWorkers listens for the tasks' containers, and completes the spec that starts them.
func (m *master) awaitWorkers() error {
	host, err := engine.ContainerHost()
	if err != nil {
		return err
	}
	m.spec = &heddlev1.LaunchSpec{}
	if err := proto.Unmarshal(m.plan.TaskSpec, m.spec); err != nil {
		return err
	}
	if image, err := os.ReadFile(job.ImageFile); err == nil {
		m.spec.Image = &heddlev1.Image{}
		if err := proto.Unmarshal(image, m.spec.Image); err != nil {
			return err
		}
	} else if !errors.Is(err, os.ErrNotExist) {
		return err
	}
	address, err := engine.Listen(os.Getenv(heddlev1.EnvNodeHost), host.Secret, m.attend)
	if err != nil {
		return fmt.Errorf("listen for tasks: %w", err)
	}
	m.gauges.probe = shuffle.NewClient(host.CA, m.plan.AppID, host.Secret, 1).Measure
	m.spec.Env[job.EnvMaster] = address
	m.spec.ServiceData = map[string][]byte{shuffle.Name: []byte(host.Secret)}
	m.spec.Secrets = map[string][]byte{job.SecretFile: []byte(host.Secret)}
	credentials, err := client.StorageSecrets(m.spec.Fetched(), m.plan.Roots...)
	maps.Copy(m.spec.Secrets, credentials)
	return err
}

// cleanUpIfEnded removes the output of an interrupted job that no other attempt will carry on.
func (m *master) cleanUpIfEnded(ctx context.Context, c *client.Client, cause error) error {
	asking, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	app, _ := c.GetApp(asking, &heddlev1.AppRequest{AppId: m.plan.AppID})
	switch {
	case !app.Ended() || app.FinalStatus == heddlev1.FinalStatus_SUCCEEDED:
		return nil
	case errors.Is(cause, errOvertaken):
		return m.output.retract(ctx)
	}
	return m.output.abort(ctx)
}

// reportedDone reports whether an earlier attempt published the last report, which it does just before it commits.
func (m *master) reportedDone(ctx context.Context, c *client.Client) bool {
	var report *heddlev1.JobReport
	_ = c.Persist(ctx, func() (err error) {
		report, err = c.GetJobReport(ctx, &heddlev1.AppRequest{AppId: m.plan.AppID})
		return err
	})
	return report.GetFinishedAtMs() != 0 && report.MapsDone == report.Maps && report.ReducesDone == report.Reduces
}

// finish reports the job's result, unless another attempt is to carry on.
func (m *master) finish(ctx context.Context, cluster *appmaster.Master, err error) error {
	if errors.Is(err, errInterrupted) {
		return errors.Join(err, m.cleanUpIfEnded(ctx, cluster.Client(), err))
	}
	if errors.Is(err, errCommitted) || errors.Is(err, errFinishedOutput) && m.reportedDone(ctx, cluster.Client()) {
		m.log.Info("An earlier attempt has committed the job")
		m.output.tidy(ctx)
		err = nil
	}
	result := &heddlev1.FinishRequest{Status: heddlev1.FinalStatus_SUCCEEDED, Progress: cmp.Or(m.progress, &heddlev1.Progress{})}
	if err != nil {
		m.log.Errorf("The job failed: %v", err)
		result.Status, result.Diagnostics = heddlev1.FinalStatus_FAILED, printable(err.Error())
	} else {
		m.log.Info("The job succeeded")
		result.Progress.Fraction = 1
	}
	return cluster.Finish(ctx, result)
}
