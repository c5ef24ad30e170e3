package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"heddle/api/client"
	"heddle/api/heddlev1"
	"heddle/internal/console"
	"heddle/internal/english"
	"heddle/internal/resource"
)

// shownContainers keeps the status of a large application on a screen.
const shownContainers = 20

func newAppStatusCommand() *cobra.Command {
	var all bool
	cmd := withJSON(&cobra.Command{
		Use: "status APP", Short: "Show an application with its attempts, containers and logs",
		Args: takes("APP"), ValidArgsFunction: complete(appIDs()),
		RunE: connected(func(cmd *cobra.Command, c *client.Client, args []string) error {
			app, err := c.GetApp(cmd.Context(), &heddlev1.AppRequest{AppId: args[0], Waits: true})
			if err != nil {
				return err
			}
			request := &heddlev1.ListContainersRequest{AppId: app.Id}
			if asJSON, _ := cmd.Flags().GetBool("json"); !all && !asJSON {
				request.EndedLimit = shownContainers
			}
			list, err := c.ListContainers(cmd.Context(), request)
			if err != nil {
				return err
			}
			object := console.Object(app)
			object["containers"] = console.Plain(list.Containers)
			object["containers_left_out"], object["containers_missing"] = list.LeftOut, list.Missing
			return report(cmd, object, func(w io.Writer) {
				writeApp(w, app)
				writeAttempts(w, app.Attempts)
				writeNotableContainers(w, list, all)
			})
		}),
	})
	cmd.Flags().BoolVarP(&all, "all", "a", false, fmt.Sprintf("list every container, not only %d", shownContainers))
	return cmd
}

func writeApp(w io.Writer, app *heddlev1.App) {
	console.Field(w, "Application", app.Id)
	console.Field(w, "Name", console.Safe(app.Name))
	console.Field(w, "Type", app.Type)
	console.Field(w, "User", app.User)
	console.Field(w, "Queue", fmt.Sprintf("%s, priority %d", app.Queue, app.Priority))
	console.Field(w, "Label", app.Label)
	console.Field(w, "Tags", console.Safe(strings.Join(app.Tags, ", ")))
	console.Field(w, "State", app.State)
	console.Field(w, "Result", result(app))
	console.Field(w, "Diagnostics", app.Diagnostics)
	console.Field(w, "Progress", percent(app)+" "+console.Safe(app.Progress.GetMessage()))
	console.Field(w, "Submitted", console.Time(app.SubmittedAtMs))
	console.Field(w, "Elapsed", console.Span(app.SubmittedAtMs, app.FinishedAtMs))
	if !app.Ended() {
		console.Field(w, "Expires", console.Time(app.ExpiresAtMs))
		console.Field(w, "Containers", fmt.Sprintf("%d running, %d pending", app.ContainersRunning, app.ContainersPending))
		console.Field(w, "Allocated", resource.Format(app.Allocated))
		console.Field(w, "Used", fmt.Sprintf("%s, %s cores", resource.Size(app.Usage.GetMemoryBytes()), cores(app.Usage)))
		console.Field(w, "Reserved", amount(app.Reserved))
		console.Field(w, "Pending", amount(app.Pending))
	}
	if app.ContainersEnded > 0 {
		console.Field(w, "Ended", fmt.Sprintf("%s, of which %d failed", english.Count(app.ContainersEnded, "container"), app.ContainersFailed))
	}
	console.Field(w, "Memory", fmt.Sprintf("%d MiB-seconds allocated; the largest container peaked at %s",
		app.MemoryMibSeconds, resource.Size(app.Usage.GetPeakMemoryBytes())))
	console.Field(w, "CPU", fmt.Sprintf("%d vcore-seconds allocated; %s used", app.VcoreSeconds, cpuTime(app.Usage)))
	if app.GpuSeconds > 0 {
		console.Field(w, "GPU", fmt.Sprintf("%d GPU-seconds allocated", app.GpuSeconds))
	}
	if preempted := app.PreemptedContainers + app.PreemptedMasters; preempted > 0 {
		console.Field(w, "Preempted", fmt.Sprintf("%s and %s (%s)", english.Count(app.PreemptedContainers, "container"),
			english.Count(app.PreemptedMasters, "ApplicationMaster"), resource.Format(app.Preempted)))
	}
	console.Field(w, "Tracking URL", console.Safe(app.TrackingUrl))
	console.Field(w, "Logs", logStatus(app))
	for _, wait := range app.Waits {
		fmt.Fprintln(w)
		console.WriteWait(w, wait)
	}
}

// logStatus names the state of aggregation, then each node that has trouble with it.
func logStatus(app *heddlev1.App) string {
	text := "aggregation " + app.LogState.String()
	for _, node := range app.Nodes {
		if node.Logs.GetDiagnostics() != "" {
			text += fmt.Sprintf("\n%s: %s: %s", node.NodeId, node.Logs.State, node.Logs.Diagnostics)
		}
	}
	return text
}

func writeAttempts(w io.Writer, attempts []*heddlev1.Attempt) {
	if len(attempts) == 0 {
		return
	}
	fmt.Fprintln(w)
	table := console.NewTable(w, "ATTEMPT", "STATE", "NODE", "STARTED", "TIME", "DIAGNOSTICS")
	for _, a := range attempts {
		table.Row(a.Id, a.State, a.NodeId, console.Time(a.StartedAtMs), console.Span(a.StartedAtMs, a.FinishedAtMs), firstLine(a.Diagnostics))
	}
	table.Flush()
}

// writeNotableContainers gives up succeeded containers first when there are too many to show.
func writeNotableContainers(w io.Writer, list *heddlev1.ContainerList, all bool) {
	containers, more := list.Containers, list.LeftOut
	if !all && int64(len(containers))+more > shownContainers {
		slices.SortStableFunc(containers, func(a, b *heddlev1.Container) int { return notability(b) - notability(a) })
		shown := min(len(containers), shownContainers)
		containers, more = containers[:shown], more+int64(len(containers)-shown)
	}
	writeContainers(w, containers)
	if more > 0 && all {
		fmt.Fprintf(w, "and %d earlier ones, which are too many to list\n", more)
	} else if more > 0 {
		fmt.Fprintf(w, "and %d more, which --all lists\n", more)
	}
	if list.Missing > 0 {
		fmt.Fprintf(w, "The history has no record of %s.\n", english.Count(list.Missing, "more container"))
	}
}

func notability(c *heddlev1.Container) int {
	switch {
	case heddlev1.IsFailure(c.ExitCode):
		return 2
	case c.State != heddlev1.Container_COMPLETE:
		return 1
	}
	return 0
}
