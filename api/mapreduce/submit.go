package mapreduce

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"heddle/api/client"
	"heddle/api/heddlev1"
	"heddle/internal/mr/job"
	"heddle/internal/mr/master"
	"heddle/internal/storage/access"
)

// Submission is a job that is ready to be submitted.
type Submission struct {
	Spec *heddlev1.AppSpec
	// Warnings are for the user, about settings that have no effect.
	Warnings []string

	client *client.Client
	output string
}

// Run submits a job and waits for it. If ctx ends first, the job is killed.
// The program must have called Serve with the job.
func Run(ctx context.Context, c *client.Client, program Program, options Options) (*heddlev1.JobReport, error) {
	s, err := Prepare(ctx, c, program, options)
	if err != nil {
		return nil, err
	}
	// A submission that was cut short might still take effect, with nobody to kill it.
	submitted, err := c.SubmitApp(context.WithoutCancel(ctx), s.Spec)
	if err != nil {
		return nil, err
	}
	app, err := c.Wait(ctx, submitted.App.Id)
	if ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx)
		app, err = c.Kill(ctx, submitted.App.Id, "its client gave up")
	}
	if err != nil {
		return nil, err
	}
	report, err := s.Conclude(ctx, app)
	if app.FinalStatus != heddlev1.FinalStatus_SUCCEEDED {
		err = errors.Join(fmt.Errorf("%s ended as %s: %s", app.Id, app.FinalStatus, app.Diagnostics), err)
	}
	return report, err
}

// Prepare checks the options, splits the input and uploads what the job needs. It submits nothing.
func Prepare(ctx context.Context, c *client.Client, program Program, options Options) (*Submission, error) {
	var p planner
	defer p.stores.Close()
	if err := p.check(ctx, program, options); err != nil {
		return nil, err
	}
	status, err := c.GetStatus(ctx, &heddlev1.Empty{})
	if err != nil {
		return nil, err
	}
	size, total := p.config.Map.Size, status.Total
	slots := min(total.GetMemoryMib()/size.MemoryMiB, total.GetVcores()/max(size.Vcores, 1))
	if err := p.divide(ctx, int(max(slots, 1))); err != nil {
		return nil, err
	}
	launch, err := launchSpec(ctx, c, program, options.withCache(p.Settings))
	if err != nil {
		return nil, err
	}
	if err := p.completeMaster(ctx, c, launch, p.withMounts(options.Image)); err != nil {
		return nil, err
	}
	s := &Submission{client: c, output: p.Output, Spec: &heddlev1.AppSpec{
		Name: cmp.Or(p.config.Name, program.name()), Type: "MAPREDUCE", Queue: p.config.Queue,
		Master: launch, MasterSize: p.config.MasterSize(&p.Plan).Resource(), MaxAttempts: int32(p.config.MasterAttempts),
	}}
	for kind, tasks := range []int{job.Map: p.Maps, job.Reduce: p.Reduces} {
		if tasks > 0 && !p.Uber {
			s.Spec.ExpectedSizes = append(s.Spec.ExpectedSizes, p.config.Task(job.Kind(kind)).Size.Resource())
		}
	}
	for _, key := range job.Ignored(p.Settings, p.program.shape().ownSettings) {
		s.Warnings = append(s.Warnings, key+" is not a setting that Heddle reads; only the job's own code sees it")
	}
	return s, nil
}

// withCache adds the files and archives that Hadoop's settings name.
func (o Options) withCache(settings Settings) Options {
	list := func(key string) []string {
		return strings.FieldsFunc(settings[key], func(r rune) bool { return r == ',' })
	}
	o.Files, o.Archives = slices.Concat(o.Files, list(job.KeyFiles)), slices.Concat(o.Archives, list(job.KeyArchives))
	return o
}

// programFile is the name under which a user's program is shipped.
const programFile = ".heddle-program"

// launchSpec returns how to start the job's program in a container.
func launchSpec(ctx context.Context, c *client.Client, program Program, options Options) (*heddlev1.LaunchSpec, error) {
	spec := &heddlev1.LaunchSpec{Argv: options.Command, Env: map[string]string{}}
	maps.Copy(spec.Env, options.Env)
	spec.Env[job.EnvProgram] = program.name()
	for i, source := range slices.Concat(options.Files, options.Archives) {
		file, err := c.AddFile(ctx, spec, source, i >= len(options.Files))
		if err != nil {
			return nil, err
		}
		file.Executable = !file.Archive // as in Hadoop, a shipped script need not have been made so
	}
	if spec.Argv != nil {
		return spec, nil
	}
	if _, ok := served.Load(program.name()); !ok {
		return nil, fmt.Errorf("pass the job %q to mapreduce.Serve at the start of main, before submitting it", program.name())
	}
	if runtime.GOOS != "linux" {
		return nil, errors.New("the nodes could not run this program: build it for Linux, and start it there")
	}
	path, err := os.Executable()
	if err != nil {
		return nil, err
	}
	file, err := c.Ship(ctx, path)
	if err != nil {
		return nil, err
	}
	file.Name = programFile
	spec.Argv, spec.Files = append([]string{"./" + programFile}, os.Args[1:]...), append(spec.Files, file)
	return spec, nil
}

// completeMaster turns the spec that starts a task into the one that starts the ApplicationMaster.
func (p *planner) completeMaster(ctx context.Context, c *client.Client, spec *heddlev1.LaunchSpec, image *heddlev1.Image) (err error) {
	if p.TaskSpec, err = proto.Marshal(spec); err != nil {
		return err
	}
	spec.Image = image
	credentials, err := client.StorageSecrets(spec.Fetched(), p.Roots...)
	if err == nil {
		err = access.ApplyJobSettings(credentials, p.Output, p.Settings)
	}
	if err != nil {
		return err
	}
	spec.MemoryOption = p.config.MasterMemoryOption(&p.Plan)
	// The client makes the secret, so that every attempt of the ApplicationMaster has the same one.
	spec.Secrets = map[string][]byte{job.SecretFile: []byte(rand.Text())}
	maps.Copy(spec.Secrets, credentials)
	if image != nil {
		if spec.Secrets[job.ImageFile], err = proto.Marshal(image); err != nil {
			return err
		}
	}
	dir, err := os.MkdirTemp("", "heddle-job")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	file, err := os.Create(filepath.Join(dir, job.PlanFile))
	if err != nil {
		return err
	}
	if err := errors.Join(job.Write(file, &p.Plan), file.Close()); err != nil {
		return err
	}
	plan, err := c.Ship(ctx, file.Name())
	spec.Files = append(spec.Files, plan)
	return err
}

// Conclude returns the report of the application, which has ended, or nil if the cluster has none.
// If the job did not succeed, Conclude removes any output that its ApplicationMaster could not.
func (s *Submission) Conclude(ctx context.Context, app *heddlev1.App) (*heddlev1.JobReport, error) {
	var report *heddlev1.JobReport
	// The result stands whether or not its report can be had.
	_ = s.client.Persist(ctx, func() (err error) {
		report, err = s.client.GetJobReport(ctx, &heddlev1.AppRequest{AppId: app.Id})
		return err
	})
	if app.FinalStatus == heddlev1.FinalStatus_SUCCEEDED {
		return report, nil
	}
	return report, master.RemoveOutput(ctx, s.output, app.Id)
}
