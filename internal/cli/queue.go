package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"heddle/api/client"
	"heddle/api/heddlev1"
	"heddle/internal/console"
	"heddle/internal/english"
	"heddle/internal/queues"
)

const queueFileHelp = "\nFILE is Heddle's YAML or a capacity-scheduler.xml."

func newQueueCommand() *cobra.Command {
	cmd := group("queue", "List queues; check, plan and apply a queue file",
		newQueueListCommand(), newQueueCheckCommand(), newQueuePlanCommand(), newQueueApplyCommand())
	cmd.Aliases = []string{"queues"}
	return cmd
}

func newQueueListCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List queues with their shares and use",
		Long: "List queues with their shares and use. CAPACITY and MAX are shares of the cluster; sizes are memory, and --json has the rest.",
		Args: takes(), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: connected(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			list, err := c.ListQueues(cmd.Context(), &heddlev1.Empty{})
			if err != nil {
				return err
			}
			return report(cmd, list.Queues, func(w io.Writer) { writeQueues(w, list.Queues) })
		}),
	})
}

func writeQueues(w io.Writer, list []*heddlev1.Queue) {
	table := console.NewTable(w, "QUEUE", "STATE", "CAPACITY", "MAX", "GUARANTEE", "USED", "RESERVED", "PENDING", "VCORES", "CONTAINERS", "APPS", "HELD-APPS")
	for _, q := range list {
		table.Row(q.Path, q.State, share(q.AbsoluteCapacityPercent), share(q.AbsoluteMaximumPercent), memory(q.Guarantee),
			memory(q.Used), memory(q.Reserved), memory(q.Pending), q.Used.GetVcores(), q.ContainersRunning, q.AppsActive, q.AppsPending)
	}
	table.Flush()
}

func share(percent float64) string {
	return strconv.FormatFloat(math.Round(percent*100)/100, 'f', -1, 64) + "%"
}

func newQueueCheckCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "check FILE", Short: "Validate a queue file, without a cluster", Args: takes("FILE"),
		Long: "Validate a queue file without a cluster, and warn of keys that have no effect." + queueFileHelp,
		RunE: func(cmd *cobra.Command, args []string) error {
			content, err := queues.ReadFile(args[0])
			if err != nil {
				return err
			}
			parsed, warnings, err := queues.Parse(args[0], content)
			if err != nil {
				return err
			}
			var paths []string
			for queue := range parsed.All() {
				paths = append(paths, queue.Path)
			}
			return report(cmd, map[string]any{"queues": paths, "warnings": console.Plain(warnings)}, func(w io.Writer) {
				writeWarnings(cmd, warnings)
				fmt.Fprintf(w, "%s is valid: %s, %s\n", console.Safe(args[0]), english.Count(len(paths), "queue"), english.Count(len(warnings), "warning"))
			})
		},
	})
}

func newQueuePlanCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "plan FILE", Short: "Show what a queue file would do to the live cluster", Args: takes("FILE"),
		Long: "Show which queues would gain or lose, what would start, and what would be preempted. Nothing changes." + queueFileHelp,
		RunE: connected(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return sendQueueFile(cmd, args[0], c.PlanQueues, "Nothing was changed: `heddle queue apply` does that.")
		}),
	})
}

func newQueueApplyCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "apply FILE", Short: "Change the live cluster's queues, all at once or not at all", Args: takes("FILE"),
		Long: "Change the live cluster's queues, all at once or not at all. Applications in a removed queue run to their end." + queueFileHelp,
		RunE: connected(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return sendQueueFile(cmd, args[0], c.ApplyQueues, "Applied.")
		}),
	})
}

type queueCall func(context.Context, *heddlev1.QueueFile, ...grpc.CallOption) (*heddlev1.QueuePlan, error)

func sendQueueFile(cmd *cobra.Command, path string, call queueCall, closing string) error {
	content, err := queues.ReadFile(path)
	if err != nil {
		return err
	}
	plan, err := call(cmd.Context(), &heddlev1.QueueFile{Name: path, Content: content})
	if err != nil {
		return err
	}
	return report(cmd, plan, func(w io.Writer) {
		writeWarnings(cmd, plan.Warnings)
		writeChanges(w, plan.Changes)
		writeWork(w, "STARTS", plan.Starts)
		writeWork(w, "PREEMPTED", plan.Preemptions)
		fmt.Fprintf(w, "\n%s\n", closing)
	})
}

func writeWarnings(cmd *cobra.Command, warnings []string) {
	for _, warning := range warnings {
		cmd.PrintErrln("warning:", console.SafeLines(warning, "  "))
	}
}

func writeChanges(w io.Writer, changes []*heddlev1.QueueChange) {
	if len(changes) == 0 {
		fmt.Fprintln(w, "No queue gains or loses.")
		return
	}
	table := console.NewTable(w, "QUEUE", "CHANGE", "CAPACITY", "GUARANTEE", "MAXIMUM", "ALSO")
	for _, change := range changes {
		table.Row(change.Path, changeKind(change.Before, change.After),
			beforeAndAfter(change, func(q *heddlev1.Queue) any { return share(q.AbsoluteCapacityPercent) }),
			beforeAndAfter(change, func(q *heddlev1.Queue) any { return memory(q.Guarantee) }),
			beforeAndAfter(change, func(q *heddlev1.Queue) any { return memory(q.Maximum) }),
			changedSettings(change))
	}
	table.Flush()
}

func changeKind(before, after *heddlev1.Queue) string {
	switch {
	case before == nil:
		return "added"
	case after == nil:
		return "removed"
	}
	switch cmp.Or(cmp.Compare(after.Guarantee.GetMemoryMib(), before.Guarantee.GetMemoryMib()),
		cmp.Compare(after.Guarantee.GetVcores(), before.Guarantee.GetVcores()),
		cmp.Compare(after.AbsoluteCapacityPercent, before.AbsoluteCapacityPercent),
		cmp.Compare(after.Maximum.GetMemoryMib(), before.Maximum.GetMemoryMib())) {
	case 1:
		return "gains"
	case -1:
		return "loses"
	}
	return "changed"
}

// beforeAndAfter writes a figure as "1GiB->2GiB", or once if it has only one value.
func beforeAndAfter(change *heddlev1.QueueChange, figure func(*heddlev1.Queue) any) string {
	var values []string
	for _, queue := range []*heddlev1.Queue{change.Before, change.After} {
		if queue != nil {
			values = append(values, fmt.Sprint(figure(queue)))
		}
	}
	return strings.Join(slices.Compact(values), "->")
}

// changedSettings lists what changes besides the shares.
func changedSettings(change *heddlev1.QueueChange) string {
	if change.Before == nil || change.After == nil {
		return ""
	}
	before, after := console.Object(change.Before), console.Object(change.After)
	var changed []string
	for _, key := range []string{"state", "ordering", "priority", "labels", "default_label", "preemptable", "am_share", "max_parallel_apps",
		"minimum_user_limit_percent", "user_limit_factor", "default_app_priority", "max_lifetime_ms", "default_lifetime_ms",
		"submit_acl", "admin_acl", "max_applications"} {
		if !reflect.DeepEqual(before[key], after[key]) {
			changed = append(changed, fmt.Sprintf("%s %v->%v", key, before[key], after[key]))
		}
	}
	return strings.Join(changed, ", ")
}

func writeWork(w io.Writer, heading string, work []*heddlev1.PlannedWork) {
	if len(work) == 0 {
		return
	}
	fmt.Fprintln(w)
	table := console.NewTable(w, heading, "QUEUE", "CONTAINERS", "MEMORY", "VCORES")
	for _, item := range work {
		table.Row(item.AppId, item.Queue, item.Containers, memory(item.Total), item.Total.GetVcores())
	}
	table.Flush()
}
