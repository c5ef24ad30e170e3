package cli

import (
	"context"
	"maps"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"heddle/api/client"
	"heddle/api/heddlev1"
	"heddle/internal/console"
	"heddle/internal/nm"
	"heddle/internal/resource"
	"heddle/internal/run"
)

const runHelp = `Run CMD in N containers, pass their output through, and exit with their status.

CMD runs without a shell and without stdin. Each container finds its index, from
0, in $HEDDLE_INDEX, and N in $HEDDLE_COUNT. Containers start as room allows,
and one that is preempted or lost with its node runs again. If several fail, the
status is that of the lowest index. Ctrl-C kills the application.

With --gang, all containers start together. When one fails, the rest are stopped;
when one is preempted or lost, all start again. A container that reaches --time is
stopped, and has the status 124.`

const runExamples = `  heddle run -- hostname
  heddle run -n 100 --memory 2g -- sh -c 'echo shard $HEDDLE_INDEX of $HEDDLE_COUNT'
  heddle run --file train.py --archive venv.tar.gz#venv --gpus 1 -- venv/bin/python train.py`

type runFlags struct {
	count                       int32
	attempts                    int32
	memory                      resource.Size
	vcores, gpus                int64
	resources                   map[string]int64
	files, archives, env, hosts []string
	label                       string
	gang                        bool
	timeLimit                   duration
	image                       imageFlag
}

func newRunCommand() *cobra.Command {
	f := &runFlags{memory: 512 * resource.MiB}
	cmd := &cobra.Command{
		Use: "run [flags] -- CMD...", Short: "Run a command in one or many containers", Long: runHelp, Example: runExamples,
		Args: cobra.MatchAll(takes("CMD..."), f.check),
	}
	job := addJobFlags(cmd)
	cmd.RunE = connected(func(cmd *cobra.Command, c *client.Client, args []string) error {
		spec, err := f.appSpec(cmd.Context(), c, args)
		if err != nil {
			return err
		}
		output := console.LineOutput
		if f.count == 1 {
			output = console.ByteOutput
		}
		_, err = job.submit(cmd, c, spec, output)
		return err
	})
	f.image.add(cmd)
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.Int32VarP(&f.count, "containers", "n", 1, "run `N` containers")
	flags.VarP(&f.memory, "memory", "m", "memory for each container")
	flags.Int64Var(&f.vcores, "vcores", 1, "`N` vcores for each container")
	flags.Int64Var(&f.gpus, "gpus", 0, "`N` GPUs for each container")
	flags.StringToInt64Var(&f.resources, "resource", nil, "a named resource for each container, as `NAME=N`; may repeat")
	flags.Lookup("resource").DefValue = "" // which the help would show as []
	flags.StringArrayVar(&f.files, "file", nil, "ship a local file or a URL, as `PATH[#NAME]`; may repeat")
	flags.StringArrayVar(&f.archives, "archive", nil, "ship a zip, jar or tar and unpack it into a directory, as `PATH[#NAME]`; may repeat")
	flags.StringArrayVarP(&f.env, "env", "e", nil, "set a variable, as `KEY=VALUE`, or pass on your own KEY; may repeat")
	flags.StringVar(&f.label, "label", "", "run on nodes with this `LABEL`")
	flags.StringSliceVar(&f.hosts, "host", nil, "run only on these `HOSTS`")
	flags.BoolVar(&f.gang, "gang", false, "start all containers together, and stop all when one fails or is preempted")
	flags.Var(&f.timeLimit, "time", "stop each container after it has run for `SPAN`; lets it backfill")
	flags.Int32Var(&f.attempts, "attempts", 0, "start afresh if the ApplicationMaster fails, `N` attempts in all (default: the cluster's)")
	return cmd
}

func (f *runFlags) check(cmd *cobra.Command, args []string) error {
	switch {
	case args[0] == "":
		return usageError(cmd, "the command is empty")
	case f.count < 1:
		return usageError(cmd, "-n must be at least 1")
	case f.memory < resource.MiB:
		return usageError(cmd, "--memory %s is too little: give a unit, as in 512m or 2g", f.memory)
	case f.vcores < 0 || f.gpus < 0 || f.attempts < 0:
		return usageError(cmd, "--vcores, --gpus and --attempts cannot be negative")
	case cmd.Flags().Changed("time") && f.timeLimit.milliseconds() == 0:
		return usageError(cmd, "--time cannot be 0: leave it out for no limit")
	case f.gpus != 0 && f.resources["gpu"] != 0:
		return usageError(cmd, "give --gpus or --resource gpu=N, not both")
	}
	for i, entry := range f.env {
		key, _, hasValue := strings.Cut(entry, "=")
		if key == "" {
			return usageError(cmd, "--env %q has no name: write KEY=VALUE", entry)
		}
		if !hasValue {
			value, isSet := os.LookupEnv(key)
			if !isSet {
				return usageError(cmd, "--env %s has no value, and is not set here: write KEY=VALUE", key)
			}
			f.env[i] += "=" + value
		}
	}
	for _, text := range slices.Concat(args, f.env, f.files, f.archives) {
		if !utf8.ValidString(text) {
			return usageError(cmd, "%q is not UTF-8, which arguments, variables and file names must be", text)
		}
	}
	return nil
}

func (f *runFlags) appSpec(ctx context.Context, c *client.Client, argv []string) (*heddlev1.AppSpec, error) {
	size := &heddlev1.Resource{MemoryMib: f.memory.MiB(), Vcores: f.vcores, Named: map[string]int64{}}
	maps.Copy(size.Named, f.resources)
	if f.gpus > 0 {
		size.Named["gpu"] = f.gpus
	}
	job := run.Job{Count: f.count, Size: size, Hosts: f.hosts, Gang: f.gang, TimeLimit: time.Duration(f.timeLimit.milliseconds()) * time.Millisecond, Launch: &heddlev1.LaunchSpec{Argv: argv, Env: map[string]string{}}}
	for _, entry := range f.env {
		key, value, _ := strings.Cut(entry, "=")
		job.Launch.Env[key] = value
	}
	image, err := f.image.prepare(ctx, c)
	if err != nil {
		return nil, err
	}
	job.Launch.Image = image
	for i, source := range slices.Concat(f.files, f.archives) {
		if _, err := c.AddFile(ctx, job.Launch, source, i >= len(f.files)); err != nil {
			return nil, err
		}
	}
	// The ResourceManager sees only the ApplicationMaster's spec, so it could not refuse this one.
	if err := nm.CheckSpec(job.Launch); err != nil {
		return nil, err
	}
	spec, err := job.AppSpec()
	if err != nil {
		return nil, err
	}
	spec.Label, spec.MaxAttempts = f.label, f.attempts
	return spec, nil
}

func newRunMasterCommand() *cobra.Command {
	return &cobra.Command{
		Use: run.MasterCommand, Short: "Serve as the ApplicationMaster of `heddle run`", Hidden: true, Args: takes(),
		RunE: func(cmd *cobra.Command, _ []string) error { return run.Master(cmd.Context(), cmd.OutOrStdout()) },
	}
}
