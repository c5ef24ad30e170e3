// Package cli holds the heddle commands.
package cli

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"heddle/api/client"
	"heddle/internal/console"
	"heddle/internal/version"
)

// usageStatus is the exit status for a command line that cannot be understood.
const usageStatus = 2

// Main runs the command line and returns its exit status.
func Main() int {
	root := NewRoot()
	root.SetArgs(withYARNLogFlags(root, os.Args[1:]))
	return console.Exit(os.Stderr, "heddle", root.Execute())
}

// NewRoot returns the whole tree of commands.
func NewRoot() *cobra.Command {
	root := group("heddle", "A YARN-style resource manager")
	root.Long = "Heddle shares a cluster between queues of applications, as Hadoop YARN does.\n\n" +
		"To try it, run `heddle dev`, and in another terminal `heddle run -- echo hello`."
	root.Version = version.Version
	// A group is runnable only so that it can refuse an unknown name.
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(), "{{if .Runnable}}", "{{if not .HasAvailableSubCommands}}", 1))
	root.SilenceUsage, root.SilenceErrors = true, true
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if cmd.HasSubCommands() && cmd.Flags().NArg() > 0 {
			return unknownCommand(cmd, cmd.Flags().Arg(0))
		}
		return usageError(cmd, "%v", err)
	})
	root.PersistentFlags().String("client-config", "",
		"the cluster's client.yaml `FILE` (default $"+client.EnvConfig+", then your own file)")
	addSection(root, "Run applications:",
		newRunCommand(),
		newMapReduceCommand(),
		newAppCommand(),
		newLogsCommand(),
		newHadoopCommand(),
	)
	addSection(root, "Look at a cluster:",
		newStatusCommand(),
		newTopCommand(),
		newUsageCommand(),
		newUICommand(),
	)
	addSection(root, "Run a cluster:",
		newDevCommand(),
		newRMCommand(),
		newNMCommand(),
	)
	addSection(root, "Operate a cluster:",
		newNodeCommand(),
		newQueueCommand(),
		newSimCommand(),
		newTokenCommand(),
		newStateCommand(),
	)
	root.AddCommand(newVersionCommand(), newVacateCommand(), newRunMasterCommand())
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.Args, completion.RunE = cobra.ArbitraryArgs, helpOrRefuse
	}
	return root
}

// addSection adds commands under one heading of the help.
func addSection(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
	}
	root.AddCommand(commands...)
}

// group returns a command that only holds others. Unlike cobra's own, it fails on a name that it does not know.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.ArbitraryArgs, RunE: helpOrRefuse, SuggestionsMinimumDistance: 2}
	cmd.AddCommand(commands...)
	return cmd
}

func helpOrRefuse(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmd.Help()
	}
	return unknownCommand(cmd, args[0])
}

func unknownCommand(parent *cobra.Command, name string) error {
	if near := parent.SuggestionsFor(name); len(near) > 0 {
		return usageError(parent, "unknown command %q (did you mean %s?)", name, strings.Join(near, " or "))
	}
	return usageError(parent, "unknown command %q", name)
}

// usageError reports a mistake in the command line.
func usageError(cmd *cobra.Command, format string, values ...any) error {
	message := fmt.Sprintf("%s; see `%s --help`", fmt.Sprintf(format, values...), cmd.CommandPath())
	return &console.ExitError{Status: usageStatus, Message: message}
}

// takes accepts exactly the named arguments. A last name that ends in "..." may repeat.
func takes(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < len(names) {
			return usageError(cmd, "missing %s", strings.TrimSuffix(names[len(args)], "..."))
		}
		if len(args) > len(names) && (len(names) == 0 || !strings.HasSuffix(names[len(names)-1], "...")) {
			return usageError(cmd, "unexpected argument %q", args[len(names)])
		}
		return nil
	}
}

// connect returns a client for the cluster that the command line names.
func connect(cmd *cobra.Command) (*client.Client, error) {
	return client.Connect(cmd.Flag("client-config").Value.String())
}

// connected makes a command's RunE from a function that needs the cluster.
func connected(run func(cmd *cobra.Command, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := connect(cmd)
		if err != nil {
			return err
		}
		defer c.Close()
		return run(cmd, c, args)
	}
}
