package cli

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"

	"heddle/api/client"
	"heddle/api/heddlev1"
	"heddle/internal/config"
	"heddle/internal/console"
)

// jobFlags are shared by the commands that submit an application.
type jobFlags struct {
	queue, name string
	priority    int32
	lifetime    duration
	tags        []string
	detach      bool
}

func addJobFlags(cmd *cobra.Command) *jobFlags {
	f := &jobFlags{}
	flags := cmd.Flags()
	flags.StringVarP(&f.queue, "queue", "q", "", "submit to this `QUEUE` (default: by the queue mappings, then \"default\")")
	flags.StringVar(&f.name, "name", "", "the application's `NAME`")
	flags.Int32Var(&f.priority, "priority", 0, "priority `N` within the queue; higher goes first (default: the queue's)")
	flags.Var(&f.lifetime, "lifetime", "kill the application this long after submission, such as 90m or 2d")
	flags.StringArrayVar(&f.tags, "tag", nil, "attach a `TAG`; may repeat")
	flags.BoolVarP(&f.detach, "detach", "d", false, "print the application's ID and leave it running")
	completeFlag(cmd, "queue", leafQueues)
	return f
}

// submit sets in spec what the flags say, submits it, and stays attached as console.Submit does.
func (f *jobFlags) submit(cmd *cobra.Command, c *client.Client, spec *heddlev1.AppSpec, output console.Output) (*heddlev1.App, error) {
	spec.Queue, spec.Name = cmp.Or(f.queue, spec.Queue), cmp.Or(f.name, spec.Name)
	spec.LifetimeMs = cmp.Or(f.lifetime.milliseconds(), spec.LifetimeMs)
	spec.Tags = append(spec.Tags, f.tags...)
	if cmd.Flags().Changed("priority") {
		spec.Priority = &f.priority
	}
	return console.Submit(cmd.Context(), c, spec,
		console.Options{Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr(), Detach: f.detach, Output: output})
}

// duration is a flag for a time span that goes to the cluster.
type duration config.Span

func (d *duration) Set(text string) error { return (*config.Span)(d).Set(text) }

func (d *duration) String() string {
	if *d == 0 {
		return "0"
	}
	return time.Duration(*d).String()
}

func (*duration) Type() string { return "SPAN" }

// milliseconds rounds up, since to the cluster 0 often means "no limit".
func (d *duration) milliseconds() int64 {
	return int64((uint64(*d) + uint64(time.Millisecond) - 1) / uint64(time.Millisecond))
}
