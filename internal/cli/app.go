package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"heddle/api/client"
	"heddle/api/heddlev1"
	"heddle/internal/console"
)

func newAppCommand() *cobra.Command {
	cmd := group("app", "List, inspect, wait for, kill and move applications",
		newAppListCommand(), newAppStatusCommand(), newAppWhyCommand(), newAppWaitCommand(), newAppKillCommand(), newAppMoveCommand())
	cmd.Aliases = []string{"application", "apps"}
	return cmd
}

func liveAppIDs() cobra.CompletionFunc {
	return complete(appIDs(heddlev1.App_ACCEPTED, heddlev1.App_RUNNING))
}

func result(app *heddlev1.App) string {
	if app.Ended() {
		return console.Outcome(app)
	}
	if app.FinalStatus == heddlev1.FinalStatus_UNDEFINED {
		return ""
	}
	return app.FinalStatus.String()
}

func percent(app *heddlev1.App) string {
	return fmt.Sprintf("%d%%", int(app.Progress.GetFraction()*100))
}

func newAppWhyCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "why APP", Short: "Say why an application waits, and what would release it",
		Args: takes("APP"), ValidArgsFunction: liveAppIDs(),
		RunE: connected(func(cmd *cobra.Command, c *client.Client, args []string) error {
			app, err := c.GetApp(cmd.Context(), &heddlev1.AppRequest{AppId: args[0], Waits: true})
			if err != nil {
				return err
			}
			return report(cmd, app.Waits, func(w io.Writer) { writeWhy(w, app) })
		}),
	})
}

func writeWhy(w io.Writer, app *heddlev1.App) {
	switch {
	case len(app.Waits) > 0:
		for _, wait := range app.Waits {
			console.WriteWait(w, wait)
		}
	case app.Ended():
		fmt.Fprintf(w, "%s is not waiting: it has ended (%s).\n", app.Id, console.Outcome(app))
		console.Field(w, "Diagnostics", app.Diagnostics)
	case app.State == heddlev1.App_RUNNING:
		fmt.Fprintf(w, "%s is not waiting: it has all that it asked for.\n", app.Id)
	default:
		fmt.Fprintf(w, "%s is not waiting for the scheduler: its ApplicationMaster has yet to register.\n", app.Id)
	}
}

func newAppWaitCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "wait APP", Short: "Wait for an application to end; exit 0 only if it succeeded",
		Long: "Wait for an application to end, and exit 0 only if it succeeded. Ctrl-C leaves it running.",
		Args: takes("APP"), ValidArgsFunction: liveAppIDs(),
		RunE: connected(func(cmd *cobra.Command, c *client.Client, args []string) error {
			app, err := console.Wait(cmd.Context(), c, args[0], cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			if err := report(cmd, app, func(w io.Writer) { fmt.Fprintln(w, app.Id, console.Outcome(app)) }); err != nil {
				return err
			}
			return console.Result(app)
		}),
	})
}

func newAppKillCommand() *cobra.Command {
	var reason string
	cmd := withJSON(&cobra.Command{
		Use: "kill APP...", Short: "Kill applications", Args: takes("APP..."), ValidArgsFunction: liveAppIDs(),
		RunE: connected(func(cmd *cobra.Command, c *client.Client, args []string) error {
			apps, err := forEach(args, func(id string) (*heddlev1.App, error) { return c.Kill(cmd.Context(), id, reason) })
			return errors.Join(err, report(cmd, apps, func(w io.Writer) {
				for _, app := range apps {
					if app.Ended() && app.State != heddlev1.App_KILLED {
						fmt.Fprintf(w, "%s had already ended: %s\n", app.Id, console.Outcome(app))
					} else {
						fmt.Fprintln(w, "Killed", app.Id)
					}
				}
			}))
		}),
	})
	cmd.Flags().StringVar(&reason, "reason", "", "`TEXT` to keep in the application's diagnostics")
	return cmd
}

func newAppMoveCommand() *cobra.Command {
	var queue string
	var priority int32
	cmd := withJSON(&cobra.Command{
		Use: "move APP [QUEUE]", Short: "Move an application to another queue, or change its priority",
		Example:           "  heddle app move application_1700000000000_0001 batch\n  heddle app move application_1700000000000_0001 --priority 5",
		ValidArgsFunction: liveAppIDs(),
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 && queue == "" {
				return takes("APP", "QUEUE")(cmd, args)
			}
			if len(args) == 1 && queue == "" && !cmd.Flags().Changed("priority") {
				return usageError(cmd, "name a queue or a --priority")
			}
			return takes("APP")(cmd, args)
		},
		RunE: connected(func(cmd *cobra.Command, c *client.Client, args []string) error {
			request := &heddlev1.MoveRequest{AppId: args[0], Queue: queue}
			if len(args) > 1 {
				request.Queue = args[1]
			}
			if cmd.Flags().Changed("priority") {
				request.Priority = &priority
			}
			app, err := c.MoveApp(cmd.Context(), request)
			if err != nil {
				return err
			}
			return report(cmd, app, func(w io.Writer) {
				fmt.Fprintf(w, "%s is in %s with priority %d\n", app.Id, console.Safe(app.Queue), app.Priority)
			})
		}),
	})
	cmd.Flags().StringVarP(&queue, "queue", "q", "", "the new `QUEUE`")
	cmd.Flags().Int32Var(&priority, "priority", 0, "the new priority `N`; higher goes first")
	completeFlag(cmd, "queue", leafQueues)
	return cmd
}
