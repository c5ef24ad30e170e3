package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"heddle/api/client"
	"heddle/api/heddlev1"
	"heddle/internal/console"
	"heddle/internal/ids"
)

// logsFlags is the command line of `heddle logs`.
type logsFlags struct {
	request                     heddlev1.LogRequest
	masters                     []string
	attempt, node, pattern, out string
	bytes                       int64
	raw, listNodes              bool
	// filters are what a request cannot express.
	filters []func(ids.Container, *heddlev1.LogChunk) bool
}

func newLogsCommand() *cobra.Command {
	var f logsFlags
	cmd := withJSON(&cobra.Command{
		Use: "logs APP", Short: "Show an application's logs, running or finished",
		Long: "Show an application's logs, running or finished. APP may also be a container's or an attempt's ID.\n" +
			"One file of one container is printed bare. The flags of `yarn logs` work too.",
		Example: "  heddle logs application_1700000000000_0001 --file stderr --tail 20\n" +
			"  heddle logs application_1700000000000_0001 --am -1 -f",
		ValidArgsFunction: complete(appIDs()),
		PreRunE:           f.parse,
		RunE:              connected(func(cmd *cobra.Command, c *client.Client, _ []string) error { return f.run(cmd, c) }),
	})
	flags := cmd.Flags()
	flags.StringSliceVar(&f.request.ContainerIds, "container", nil, "only the container with this `ID` (may repeat)")
	flags.StringSliceVar(&f.masters, "am", nil, "only the ApplicationMaster of attempt `N`: 1, 2, -1 for the latest, or all")
	flags.BoolVar(&f.request.SkipMasters, "no-am", false, "leave out the ApplicationMasters")
	flags.StringVar(&f.attempt, "attempt", "", "only the containers of the attempt with this `ID`")
	flags.StringVar(&f.node, "node", "", "only the containers on the node with this `ID`")
	flags.StringArrayVar(&f.request.Files, "file", nil, "only files with this `NAME` (may repeat)")
	flags.StringVar(&f.pattern, "pattern", "", "only files whose name contains a match of `REGEXP`")
	flags.Int64VarP(&f.request.TailLines, "tail", "n", 0, "only the last `N` lines of each file")
	flags.Int64Var(&f.bytes, "bytes", 0, "only the first `N` bytes of each file, or with -N the last")
	flags.Int64Var(&f.request.Offset, "offset", 0, "start at byte `N` of each file")
	flags.BoolVarP(&f.request.Follow, "follow", "f", false, "keep printing until the application, or the named containers, end")
	flags.BoolVar(&f.request.ListOnly, "list", false, "list the files and their sizes")
	flags.BoolVar(&f.listNodes, "list-nodes", false, "list the nodes that have logs")
	flags.BoolVar(&f.raw, "raw", false, "print no headings, and let control characters reach a terminal")
	flags.StringVar(&f.out, "out", "", "write the files into `DIR`, a directory for each container")
	cmd.MarkFlagsMutuallyExclusive("tail", "bytes")
	cmd.MarkFlagsMutuallyExclusive("tail", "offset")
	cmd.MarkFlagsMutuallyExclusive("list", "list-nodes", "out", "follow")
	cmd.MarkFlagsMutuallyExclusive("json", "out")
	cmd.MarkFlagsMutuallyExclusive("am", "no-am")
	return cmd
}

func (f *logsFlags) parse(cmd *cobra.Command, args []string) error {
	if err := cmp.Or(f.parseIDs(args), f.parseMasters(), f.parseFilters()); err != nil {
		return usageError(cmd, "%v", err)
	}
	if f.request.AppId == "" {
		return usageError(cmd, "missing APP")
	}
	f.request.ListOnly = f.request.ListOnly || f.listNodes
	f.request.Length, f.request.TailBytes = max(f.bytes, 0), max(-f.bytes, 0)
	if cmd.Flags().Changed("tail") && f.request.TailLines == 0 || cmd.Flags().Changed("bytes") && f.bytes == 0 {
		f.request.FromEnd = true
	}
	return nil
}

// parseIDs finds the one application that all given IDs belong to.
func (f *logsFlags) parseIDs(args []string) (err error) {
	var apps []ids.App
	for _, arg := range args {
		switch {
		case strings.HasPrefix(arg, "container_"):
			f.request.ContainerIds = append(f.request.ContainerIds, arg)
		case strings.HasPrefix(arg, "appattempt_"):
			f.attempt = arg
		default:
			app, err := ids.ParseApp(arg)
			if apps = append(apps, app); err != nil {
				return err
			}
		}
	}
	for _, text := range f.request.ContainerIds {
		id, err := ids.ParseContainer(text)
		if apps = append(apps, id.Attempt.App); err != nil {
			return err
		}
	}
	if f.attempt != "" {
		attempt, err := ids.ParseAttempt(f.attempt)
		if apps = append(apps, attempt.App); err != nil {
			return err
		}
		f.filters = append(f.filters, func(id ids.Container, _ *heddlev1.LogChunk) bool { return id.Attempt == attempt })
	}
	if apps = slices.Compact(apps); len(apps) > 1 {
		return fmt.Errorf("the IDs name both %s and %s", apps[0], apps[1])
	} else if len(apps) == 1 {
		f.request.AppId = apps[0].String()
	}
	return nil
}

func (f *logsFlags) parseMasters() error {
	var numbers []int32
	for _, text := range f.masters {
		number, err := strconv.ParseInt(text, 10, 32)
		switch {
		case strings.EqualFold(text, "all") && len(f.masters) == 1:
		case err != nil || number < 1 && (number != -1 || len(f.masters) > 1):
			return fmt.Errorf("--am takes attempt numbers from 1, or just -1, or just all, not %q", text)
		default:
			numbers = append(numbers, int32(number))
		}
	}
	switch {
	case len(numbers) == 1:
		f.request.MasterAttempt = numbers[0]
	case len(f.masters) > 0 && len(f.request.ContainerIds) > 0:
		return fmt.Errorf("--am %s cannot be combined with --container", strings.Join(f.masters, ","))
	case len(f.masters) > 0:
		f.filters = append(f.filters, func(id ids.Container, _ *heddlev1.LogChunk) bool {
			return id.IsMaster() && (numbers == nil || slices.Contains(numbers, id.Attempt.Number))
		})
	}
	return nil
}

func (f *logsFlags) parseFilters() error {
	if f.node != "" {
		f.filters = append(f.filters, func(_ ids.Container, chunk *heddlev1.LogChunk) bool { return chunk.NodeId == f.node })
	}
	if f.pattern != "" {
		pattern, err := regexp.Compile(f.pattern)
		if err != nil {
			return err
		}
		f.filters = append(f.filters, func(_ ids.Container, chunk *heddlev1.LogChunk) bool { return pattern.MatchString(chunk.File) })
	}
	return nil
}

func (f *logsFlags) accepts(chunk *heddlev1.LogChunk) bool {
	id, _ := ids.ParseContainer(chunk.ContainerId)
	for _, filter := range f.filters {
		if !filter(id, chunk) {
			return false
		}
	}
	return true
}

func (f *logsFlags) run(cmd *cobra.Command, c *client.Client) error {
	if len(f.filters) > 0 && !f.request.Follow && !f.request.ListOnly {
		if err := f.narrow(cmd.Context(), c); err != nil {
			return err
		}
	}
	printer, found, missing := f.newPrinter(cmd), false, false
	err := c.Logs(cmd.Context(), &f.request, func(chunk *heddlev1.LogChunk) error {
		if chunk.File == "" {
			missing = true
			fmt.Fprintln(cmd.ErrOrStderr(), "heddle:", console.Safe(chunk.Missing))
		} else if f.accepts(chunk) {
			found = true
			return printer.print(chunk)
		}
		return nil
	})
	switch {
	case found:
		return cmp.Or(err, printer.close())
	case err != nil:
		return err
	case missing:
		return fmt.Errorf("nothing of %s could be printed", f.request.AppId)
	case len(f.filters)+len(f.masters)+len(f.request.ContainerIds)+len(f.request.Files) > 0:
		return fmt.Errorf("no log of %s matches; `heddle logs %[1]s --list` shows what there is", f.request.AppId)
	}
	return fmt.Errorf("there are no logs of %s; `heddle app status %[1]s` shows whether it has run", f.request.AppId)
}

// narrow turns filters into names, so that what they reject is never sent.
func (f *logsFlags) narrow(ctx context.Context, c *client.Client) error {
	containers, files := map[string]bool{}, map[string]bool{}
	listing := &heddlev1.LogRequest{
		AppId: f.request.AppId, ContainerIds: f.request.ContainerIds, MasterAttempt: f.request.MasterAttempt, Files: f.request.Files, ListOnly: true,
	}
	err := c.Logs(ctx, listing, func(chunk *heddlev1.LogChunk) error {
		if chunk.File != "" && f.accepts(chunk) {
			containers[chunk.ContainerId], files[chunk.File] = true, true
		}
		return nil
	})
	if f.request.ListOnly = len(containers) == 0; !f.request.ListOnly {
		f.request.ContainerIds, f.request.Files = slices.Collect(maps.Keys(containers)), slices.Collect(maps.Keys(files))
	}
	return err
}

// withYARNLogFlags translates the flags of `yarn logs`, if args is a logs command.
func withYARNLogFlags(root *cobra.Command, args []string) []string {
	if cmd, _, _ := root.Find(args); cmd == nil || cmd.Name() != "logs" {
		return args
	}
	renamed := map[string]string{
		"applicationAttemptId": "--attempt", "containerId": "--container", "nodeAddress": "--node", "am": "--am", "out": "--out", "size": "--bytes",
		"log_files_pattern": "--pattern", "list_nodes": "--list-nodes", "show_application_log_info": "--list", "show_container_log_info": "--list", "help": "--help",
	}
	var out []string
	for rest := slices.Clone(args); len(rest) > 0; {
		arg := rest[0]
		name, value, joined := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		rest = rest[1:]
		isFiles, isIgnored := name == "log_files" || name == "logFiles", name == "appOwner" || name == "size_limit_mb"
		if !strings.HasPrefix(arg, "-") || renamed[name] == "" && !isFiles && !isIgnored && name != "applicationId" {
			out = append(out, arg)
			continue
		}
		if joined {
			rest = slices.Insert(rest, 0, value)
		}
		switch {
		case isIgnored:
			rest = rest[min(1, len(rest)):]
		case isFiles:
			for ; len(rest) > 0 && !strings.HasPrefix(rest[0], "-") && !strings.HasPrefix(rest[0], "application_"); rest = rest[1:] {
				for file := range strings.SplitSeq(rest[0], ",") {
					if file != "ALL" && file != ".*" {
						out = append(out, "--file", file)
					}
				}
			}
		case name != "applicationId":
			out = append(out, renamed[name])
		}
	}
	return out
}
