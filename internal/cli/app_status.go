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
			list, err := c.ListContainers(cmd.Context(), &heddlev1.ListContainersRequest{AppId: app.Id})
			if err != nil {
				return err
			}
			object := console.Object(app)
			object["containers"] = console.Plain(list.Containers)
			return report(cmd, object, func(w io.Writer) {
				writeApp(w, app)
				writeAttempts(w, app.Attempts)
				writeNotableContainers(w, list.Containers, all)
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
	console.Field(w, "Memory", fmt.Sprintf("%d MiB-seconds allocated; the largest container peaked at %s",
		app.MemoryMibSeconds, resource.Size(app.Usage.GetPeakMemoryBytes())))
	console.Field(w, "CPU", fmt.Sprintf("%d vcore-seconds allocated; %s used", app.VcoreSeconds, cpuTime(app.Usage)))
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
func writeNotableContainers(w io.Writer, containers []*heddlev1.Container, all bool) {
	if all || len(containers) <= shownContainers {
		writeContainers(w, containers)
		return
	}
	rank := func(c *heddlev1.Container) int {
		switch {
		case c.State != heddlev1.Container_COMPLETE:
			return 1
		case c.ExitCode != 0:
			return 0
		}
		return 2
	}
	slices.SortStableFunc(containers, func(a, b *heddlev1.Container) int { return rank(a) - rank(b) })
	writeContainers(w, containers[:shownContainers])
	fmt.Fprintf(w, "and %d more, which --all lists\n", len(containers)-shownContainers)
}
