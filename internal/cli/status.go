package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"heddle/api/client"
	"heddle/api/heddlev1"
	"heddle/internal/console"
	"heddle/internal/version"
)

func newStatusCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "status", Short: "Show the cluster's totals", Args: takes(), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: connected(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			status, err := c.GetStatus(cmd.Context(), &heddlev1.Empty{})
			if err != nil {
				return err
			}
			return report(cmd, status, func(w io.Writer) { writeStatus(w, c.Config(), status) })
		}),
	})
}

func writeStatus(w io.Writer, config client.Config, s *heddlev1.ClusterStatus) {
	console.Field(w, "Cluster", fmt.Sprintf("%s, version %s, up %s, state in %s",
		strings.Join(config.RM, " "), s.Version, console.Span(s.StartedAtMs, 0), s.Store))
	console.Field(w, "Web UI", s.WebUrl)
	console.Field(w, "User", s.Caller)
	console.Field(w, "Nodes", cmp.Or(tally(s.Nodes), "none"))
	console.Field(w, "Applications", fmt.Sprintf("%d running, %d pending, %d succeeded, %d failed, %d killed",
		s.Apps.GetRunning(), s.Apps.GetPending(), s.Apps.GetSucceeded(), s.Apps.GetFailed(), s.Apps.GetKilled()))
	console.Field(w, "Containers", fmt.Sprintf("%d running, %d pending, %d reserved",
		s.ContainersRunning, s.ContainersPending, s.ContainersReserved))
	console.Field(w, "Waiting", tally(s.Waits))
	fmt.Fprintln(w)
	table := console.NewTable(w, "RESOURCE", "TOTAL", "USED", "RESERVED", "PENDING")
	table.Row("memory", memory(s.Total), memory(s.Used), memory(s.Reserved), memory(s.Pending))
	table.Row("vcores", s.Total.GetVcores(), s.Used.GetVcores(), s.Reserved.GetVcores(), s.Pending.GetVcores())
	for _, name := range slices.Sorted(maps.Keys(s.Total.GetNamed())) {
		table.Row(name, s.Total.Named[name], s.Used.GetNamed()[name], s.Reserved.GetNamed()[name], s.Pending.GetNamed()[name])
	}
	table.Flush()
}

func newVersionCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "version", Short: "Show this program's version", Args: takes(), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			build := map[string]string{"version": version.Version, "go": runtime.Version(), "platform": platform}
			return report(cmd, build, func(w io.Writer) {
				fmt.Fprintf(w, "heddle %s (%s, %s)\n", version.Version, runtime.Version(), platform)
			})
		},
	})
}
