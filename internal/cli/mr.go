package cli

import (
	"errors"
	"io"

	"github.com/spf13/cobra"

	"heddle/api/client"
	"heddle/api/heddlev1"
	"heddle/api/mapreduce"
	"heddle/internal/console"
	"heddle/internal/mr/summary"
	"heddle/internal/mrjobs"
)

func newMapReduceCommand() *cobra.Command {
	return group("mr", "Run MapReduce jobs",
		newJobCommand(mrjobs.WordCount(), "wordcount", "Count the words of text, split on ASCII white space").Command,
		newJobCommand(mrjobs.Sort(), "sort", "Sort lines in byte order").Command,
		newGrepCommand(),
		newStreamCommand(),
		newTeraGenCommand(),
		newJobCommand(mrjobs.TeraSort(), "terasort", "Sort teragen's records").Command,
		newJobCommand(mrjobs.TeraValidate(), "teravalidate", "Check that terasort's records are in order").Command,
		newJobReportCommand(),
		&cobra.Command{
			Use: "serve", Short: "Do the work of a built-in job's container", Hidden: true, Args: takes(),
			RunE: func(*cobra.Command, []string) error {
				mapreduce.Serve(mrjobs.All()...)
				return errors.New("only a NodeManager runs this command")
			},
		},
	)
}

// jobCommand submits a built-in job.
type jobCommand struct {
	*cobra.Command
	program mapreduce.Program
	options mapreduce.Options
	flags   *jobFlags
	image   imageFlag
}

func newJobCommand(program mapreduce.Program, name, short string) *jobCommand {
	j := &jobCommand{program: program, options: mapreduce.Options{Command: []string{"heddle", "mr", "serve"}}}
	j.Command = withJSON(&cobra.Command{Use: name + " --input PATH --output DIR", Short: short, Args: takes(), RunE: connected(j.run)})
	j.options.AddFlags(j.Flags())
	j.flags = addJobFlags(j.Command)
	return j
}

// addSetting defines a flag that stands for a setting.
func (j *jobCommand) addSetting(name, key, usage string) {
	j.Flags().Func(name, usage, func(value string) error {
		j.options.Settings[key] = value
		return nil
	})
}

func (j *jobCommand) run(cmd *cobra.Command, c *client.Client, _ []string) (err error) {
	if j.options.Image, err = j.image.prepare(cmd.Context(), c); err != nil {
		return err
	}
	submission, err := mapreduce.Prepare(cmd.Context(), c, j.program, j.options)
	if err != nil {
		return err
	}
	summary.Warn(cmd.ErrOrStderr(), submission.Warnings)
	app, err := j.flags.submit(cmd, c, submission.Spec, console.NoOutput)
	if !app.Ended() {
		return err
	}
	jobReport, concludeErr := submission.Conclude(cmd.Context(), app)
	asJSON, _ := cmd.Flags().GetBool("json")
	return errors.Join(err, concludeErr, summary.Write(cmd.OutOrStdout(), app, jobReport, asJSON))
}

func newGrepCommand() *cobra.Command {
	j := newJobCommand(mrjobs.Grep(), "grep PATTERN", "Find the lines that match a regular expression")
	j.Long = "Write the lines that match PATTERN, a regular expression in RE2's syntax, in the order of the input."
	j.addSetting("pattern", mrjobs.KeyPattern, "the `PATTERN`, in place of the argument")
	count := j.Flags().Bool("count", false, "write each distinct match and how often it occurs, not the lines")
	j.Args = func(cmd *cobra.Command, args []string) error {
		if _, set := j.options.Settings[mrjobs.KeyPattern]; set {
			return takes()(cmd, args)
		}
		return takes("PATTERN")(cmd, args)
	}
	j.PreRun = func(_ *cobra.Command, args []string) {
		if len(args) > 0 {
			j.options.Settings[mrjobs.KeyPattern] = args[0]
		}
		if *count {
			j.program = mrjobs.GrepCount()
		}
	}
	return j.Command
}

func newStreamCommand() *cobra.Command {
	j := newJobCommand(mrjobs.Stream(), "stream", "Run any commands as mapper, combiner and reducer")
	j.Long = "Run shell commands under Hadoop Streaming's contract. Each reads lines on stdin and writes\n" +
		"KEY<TAB>VALUE lines on stdout; the reducer's input is sorted by key. There is one reducer unless --reduces is given."
	j.Example = "  heddle mr stream --input logs --output counts --file map.py --file sum.py --mapper map.py --reducer sum.py"
	j.image.add(j.Command)
	j.addSetting("mapper", mrjobs.KeyMapper, "the mapper's `COMMAND` (default: pass lines on)")
	j.addSetting("combiner", mrjobs.KeyCombiner, "the combiner's `COMMAND`")
	j.addSetting("reducer", mrjobs.KeyReducer, "the reducer's `COMMAND`, or aggregate, or NONE for no reducers (default: pass lines on)")
	j.PreRun = func(*cobra.Command, []string) { mrjobs.ReachShippedFiles(&j.options) }
	return j.Command
}

func newTeraGenCommand() *cobra.Command {
	j := newJobCommand(mrjobs.TeraGen(), "teragen", "Make records of 100 bytes for terasort")
	j.Use = "teragen --rows N --output DIR"
	j.addSetting("rows", mrjobs.KeyRows, "make `N` records")
	j.Flag("input").Hidden = true
	return j.Command
}

func newJobReportCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "report APP", Short: "Show a job's tasks and counters, while it runs or afterwards",
		Args: takes("APP"), ValidArgsFunction: complete(appIDs()),
		RunE: connected(func(cmd *cobra.Command, c *client.Client, args []string) error {
			request := &heddlev1.AppRequest{AppId: args[0]}
			app, err := c.GetApp(cmd.Context(), request)
			if err != nil {
				return err
			}
			jobReport, err := c.GetJobReport(cmd.Context(), request)
			if err != nil {
				return err
			}
			return report(cmd, summary.Object(app, jobReport), func(w io.Writer) {
				summary.WriteAttempts(w, jobReport)
				summary.WriteCounters(w, jobReport)
			})
		}),
	})
}
