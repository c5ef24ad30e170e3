package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"heddle/api/client"
	"heddle/api/heddlev1"
	"heddle/internal/config"
	"heddle/internal/console"
)

// listPage is how many applications are asked for at once.
const listPage = 5000

func newAppListCommand() *cobra.Command {
	request := &heddlev1.ListAppsRequest{}
	var states []string
	var since config.Span
	cmd := withJSON(&cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List applications, newest first",
		Long: "List applications, newest first. Filters search the whole history.\n" +
			"Without --since or --limit, the list ends after the recent ones and 1,000 older ones, and says so.",
		Example: "  heddle app list --state failed --since 7d\n  heddle app list --name 'nightly-*' --limit 10",
		Args:    takes(), ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			for _, name := range states {
				if !selectState(request, strings.ToUpper(strings.TrimSpace(name))) {
					return usageError(cmd, "unknown state %q: the states are %s", name, stateNames)
				}
			}
			if request.Limit < 0 {
				return usageError(cmd, "--limit cannot be negative")
			}
			if cmd.Flags().Changed("since") {
				request.SinceAtMs, request.Limit = since.AgoMs(), cmp.Or(request.Limit, math.MaxInt32)
			}
			return nil
		},
		RunE: connected(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			apps, cut, err := listApps(cmd.Context(), c, request)
			if err != nil {
				return err
			}
			if cut {
				defer fmt.Fprintln(cmd.ErrOrStderr(), "The history has more, which --since or --limit lists.")
			}
			return report(cmd, apps, func(w io.Writer) { writeApps(w, apps) })
		}),
	})
	flags := cmd.Flags()
	flags.StringSliceVar(&states, "state", nil, "only these `STATES`: "+stateNames)
	flags.Var(&since, "since", "only those that are live, or ended in the last `SPAN`, such as 12h or 7d")
	flags.StringVar(&request.Name, "name", "", "only those called `NAME`, in which * stands for any text")
	flags.StringSliceVar(&request.Tags, "tag", nil, "only those with one of these `TAGS`")
	flags.StringVarP(&request.User, "user", "u", "", "only those of `USER`")
	flags.StringVarP(&request.Queue, "queue", "q", "", "only those in or beneath `QUEUE`")
	flags.StringSliceVar(&request.Types, "type", nil, "only these `TYPES`, such as MAPREDUCE or SPARK")
	flags.Int32Var(&request.Limit, "limit", 0, "only the newest `N`")
	completeFlag(cmd, "queue", leafQueues)
	return cmd
}

const stateNames = "accepted, running, succeeded, failed, killed, or finished for any reported result"

// selectState takes a name as an outcome where it can: "failed" includes a reported failure.
func selectState(request *heddlev1.ListAppsRequest, name string) bool {
	if outcome, known := heddlev1.App_Outcome_value["OUTCOME_"+name]; known {
		request.Outcomes = append(request.Outcomes, heddlev1.App_Outcome(outcome))
		return true
	}
	state, known := heddlev1.App_State_value[name]
	request.States = append(request.States, heddlev1.App_State(state))
	return known
}

// listApps goes through the pages up to the request's limit. Without one it takes the first, and says if there are more.
func listApps(ctx context.Context, c *client.Client, request *heddlev1.ListAppsRequest) (apps []*heddlev1.App, cut bool, err error) {
	for limit := request.Limit; ; {
		request.Limit = min(limit-int32(len(apps)), listPage)
		list, err := c.ListApps(ctx, request)
		if err != nil {
			return nil, false, err
		}
		apps, request.Before = append(apps, list.Apps...), list.NextBefore
		if list.NextBefore == "" || len(apps) >= int(limit) {
			return apps, limit == 0 && list.NextBefore != "", nil
		}
	}
}

func writeApps(w io.Writer, apps []*heddlev1.App) {
	table := console.NewTable(w, "ID", "STATE", "RESULT", "USER", "QUEUE", "TYPE", "PROGRESS", "CONTAINERS", "MEMORY", "TIME", "NAME")
	for _, app := range apps {
		table.Row(app.Id, app.State, result(app), app.User, app.Queue, app.Type, percent(app), app.ContainersRunning,
			memory(app.Allocated), console.Span(app.SubmittedAtMs, app.FinishedAtMs), app.Name)
	}
	table.Flush()
}
