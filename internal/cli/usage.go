package cli

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"heddle/api/client"
	"heddle/api/heddlev1"
	"heddle/internal/config"
	"heddle/internal/console"
	"heddle/internal/english"
	"heddle/internal/resource"
)

func newUsageCommand() *cobra.Command {
	request := &heddlev1.UsageRequest{}
	since, by := config.Span(30*24*time.Hour), "user"
	cmd := withJSON(&cobra.Command{
		Use: "usage", Short: "Show what was granted against what was used, and the jobs that ask for too much",
		Long: "Add up the memory, vcore and GPU hours of running and ended applications.\n" +
			"One that began before the span counts for the part of its life that lies within.",
		Example: "  heddle usage --since 7d --by queue\n  heddle usage --by app --user $USER",
		Args:    takes(), ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			grouping, known := heddlev1.UsageRequest_By_value[strings.ToUpper(by)]
			switch {
			case !known:
				return usageError(cmd, "--by takes user, queue or app, not %q", by)
			case request.Limit < 0:
				return usageError(cmd, "--limit cannot be negative")
			}
			request.By, request.SinceAtMs = heddlev1.UsageRequest_By(grouping), since.AgoMs()
			return nil
		},
		RunE: connected(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			usage, err := c.GetUsage(cmd.Context(), request)
			if err != nil {
				return err
			}
			if usage.RowsLeftOut > 0 {
				defer fmt.Fprintf(cmd.ErrOrStderr(), "Left out: %s, which a higher --limit shows.\n", english.Count(usage.RowsLeftOut, "smaller row"))
			}
			return report(cmd, usage.Rows, func(w io.Writer) {
				writeUsage(w, request.By, usage)
				writeOverAsks(w, usage.OverAsks)
			})
		}),
	})
	flags := cmd.Flags()
	flags.Var(&since, "since", "the last `SPAN`, such as 12h or 7d")
	flags.StringVar(&by, "by", by, "one row for each `KIND`: user, queue or app")
	flags.StringVarP(&request.User, "user", "u", "", "only the applications of `USER`")
	flags.StringVarP(&request.Queue, "queue", "q", "", "only those in or beneath `QUEUE`")
	flags.Int32Var(&request.Limit, "limit", 1000, "only the `N` rows with the most memory")
	completeFlag(cmd, "queue", leafQueues)
	_ = cmd.RegisterFlagCompletionFunc("by", cobra.FixedCompletions([]string{"user", "queue", "app"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func writeUsage(w io.Writer, by heddlev1.UsageRequest_By, usage *heddlev1.UsageReport) {
	headings := []any{by.String(), "APPS", "GIB-HOURS", "USED", "USED%", "VCORE-HOURS", "USED", "USED%", "GPU-HOURS"}
	if by == heddlev1.UsageRequest_APP {
		headings = append(headings, "NAME")
	}
	table := console.NewTable(w, headings...)
	write := func(name string, r *heddlev1.UsageRow) {
		table.Row([]any{
			name, r.Apps, english.GiBHours(r.MemoryMibSeconds), english.GiBHours(r.UsedMemoryMibSeconds), english.Share(r.UsedMemoryMibSeconds, r.MemoryMibSeconds),
			english.Hours(r.VcoreSeconds), english.Hours(r.CpuSeconds), english.Share(r.CpuSeconds, r.VcoreSeconds), english.Hours(r.GpuSeconds), r.AppName,
		}[:len(headings)]...)
	}
	for _, row := range usage.Rows {
		write(row.Name, row)
	}
	if len(usage.Rows) > 1 {
		write("(all)", usage.Total)
	}
	table.Flush()
}

func writeOverAsks(w io.Writer, overAsks []*heddlev1.OverAsk) {
	if len(overAsks) == 0 {
		return
	}
	fmt.Fprintln(w, "\nThese asked for far more memory than any of their containers used:")
	table := console.NewTable(w, "APP", "USER", "ASKED", "PEAK", "TRY", "SAVES-GIB-HOURS", "NAME")
	size := func(mib int64) resource.Size { return resource.Size(mib) * resource.MiB }
	for _, o := range overAsks {
		table.Row(o.AppId, o.User, size(o.AskedMib), size(o.PeakMib), size(o.SuggestedMib), english.GiBHours(o.SavedMibSeconds), o.AppName)
	}
	table.Flush()
}
