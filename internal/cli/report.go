package cli

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"heddle/api/heddlev1"
	"heddle/internal/console"
	"heddle/internal/english"
	"heddle/internal/resource"
)

// withJSON gives a command the flag that report obeys.
func withJSON(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Bool("json", false, "print JSON")
	return cmd
}

// report prints value as JSON if that was asked for, and else what text writes.
func report(cmd *cobra.Command, value any, text func(w io.Writer)) error {
	if asJSON, _ := cmd.Flags().GetBool("json"); asJSON {
		return console.WriteJSON(cmd.OutOrStdout(), value)
	}
	w := bufio.NewWriter(cmd.OutOrStdout())
	text(w)
	return w.Flush()
}

func memory(r *heddlev1.Resource) resource.Size {
	return resource.Size(r.GetMemoryMib()) * resource.MiB
}

// amount writes r, or nothing if it is empty.
func amount(r *heddlev1.Resource) string {
	if r.GetMemoryMib() == 0 && r.GetVcores() == 0 && len(r.GetNamed()) == 0 {
		return ""
	}
	return resource.Format(r)
}

// cores writes a use of CPU in the unit of vcores.
func cores(usage *heddlev1.Usage) string {
	return fmt.Sprintf("%.2f", float64(usage.GetMillicores())/1000)
}

// tally writes counts as in "3 running, 1 lost", leaving out zeros.
func tally(counts map[string]int32) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		if counts[name] != 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[name], strings.ToLower(name)))
		}
	}
	return strings.Join(parts, ", ")
}

// writeContainers lists containers with what they use against what they were granted.
func writeContainers(w io.Writer, containers []*heddlev1.Container) {
	if len(containers) == 0 {
		return
	}
	fmt.Fprintln(w)
	table := console.NewTable(w, "CONTAINER", "STATE", "NODE", "MEMORY", "USED", "PEAK", "VCORES", "CPU", "CPU-TIME", "TIME", "EXIT", "DIAGNOSTICS")
	for _, c := range containers {
		var used, cpu, exit any = resource.Size(c.Usage.GetMemoryBytes()), cores(c.Usage), ""
		if c.State == heddlev1.Container_COMPLETE {
			used, cpu, exit = "", "", c.ExitCode
		}
		table.Row(c.Id, c.State, c.NodeId, memory(c.Size), used, resource.Size(c.Usage.GetPeakMemoryBytes()), c.Size.GetVcores(),
			cpu, cpuTime(c.Usage), console.Span(c.StartedAtMs, c.FinishedAtMs), exit, firstLine(c.Diagnostics))
	}
	table.Flush()
}

func cpuTime(usage *heddlev1.Usage) string {
	return english.Duration(time.Duration(usage.GetCpuMs()) * time.Millisecond)
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return line
}
