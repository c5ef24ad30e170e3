package cli

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"heddle/internal/console"
	"heddle/internal/english"
	"heddle/internal/resource"
	"heddle/internal/sim"
)

func newSimCommand() *cobra.Command {
	cmd := withJSON(&cobra.Command{
		Use: "sim FILE", Short: "Simulate a workload on a described cluster", Args: takes("FILE"),
		Long: "Runs the nodes, queues and jobs that FILE describes through the real scheduler on a fake clock, and reports\n" +
			"utilisation, waits per queue and what reservations kept idle. It needs no cluster.",
		Example: "  heddle sim configs/sim-reservation.yaml",
	})
	queueFile := cmd.Flags().String("queues", "", "use this queue `FILE` instead of the simulation's own queues")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		scenario, err := sim.Load(args[0])
		if err == nil && *queueFile != "" {
			err = scenario.UseQueues(*queueFile)
		}
		if err != nil {
			return err
		}
		for _, warning := range scenario.Warnings {
			fmt.Fprintln(cmd.ErrOrStderr(), "warning:", console.Safe(warning))
		}
		result, err := sim.Run(cmd.Context(), scenario)
		if err != nil {
			return fmt.Errorf("%s: %w", args[0], err)
		}
		return report(cmd, result, func(w io.Writer) { writeSimulation(w, result) })
	}
	return cmd
}

func writeSimulation(w io.Writer, r *sim.Report) {
	span := func(seconds float64) string { return english.Duration(time.Duration(seconds * float64(time.Second))) }
	percent := func(value float64) string { return fmt.Sprintf("%.1f%%", value) }
	console.Field(w, "Simulated", fmt.Sprintf("%s on %s with %s and %s",
		span(r.Seconds), english.Count(r.Nodes, "node"), resource.Size(r.MemoryMiB)*resource.MiB, english.Count(r.VCores, "vcore")))
	console.Field(w, "Utilisation", fmt.Sprintf("%s of memory, %s of vcores", percent(r.MemoryPercent), percent(r.VCorePercent)))
	console.Field(w, "Reservations", fmt.Sprintf("kept %s of memory idle (%.0f GiB-seconds, at most %s at once)",
		percent(r.ReservedIdlePercent), r.ReservedIdleGiBSeconds, resource.Size(r.ReservedIdlePeakMiB)*resource.MiB))
	console.Field(w, "Preemption", fmt.Sprintf("discarded %.0f GiB-seconds of work", r.PreemptedGiBSeconds))
	fmt.Fprintln(w)
	table := console.NewTable(w, "QUEUE", "GUARANTEE", "USED", "FINISHED", "APP-WAIT", "APP-TIME", "TASKS", "TASK-WAIT", "P95", "MAX", "PREEMPTED")
	for _, q := range r.Queues {
		table.Row(q.Queue, percent(q.GuaranteePercent), percent(q.MemoryPercent), fmt.Sprintf("%d/%d", q.Finished, q.Apps),
			span(q.AppWait.Mean), span(q.Turnaround.Mean), q.Tasks, span(q.TaskWait.Mean), span(q.TaskWait.P95), span(q.TaskWait.Max), q.Preempted)
	}
	table.Flush()
	for _, u := range r.Unfinished {
		fmt.Fprintf(w, "\nJob %s in %s did not end: %s\n", console.Safe(u.Job), u.Queue, console.Safe(cmp.Or(u.Message, "it was still running")))
		if u.Remedy != "" {
			fmt.Fprintf(w, "  Remedy: %s\n", console.Safe(u.Remedy))
		}
	}
}
