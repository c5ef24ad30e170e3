package console

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"heddle/api/client"
	"heddle/api/heddlev1"
)

// Options say how an application is shown.
type Options struct {
	Stdout, Stderr io.Writer
	// Detach prints the application's ID and leaves it running.
	Detach bool
	Output Output
}

// ExitError is a failure that calls for a particular exit status. Its message may be empty.
type ExitError struct {
	Status  int
	Message string
}

func (e *ExitError) Error() string { return e.Message }

// Exit writes err, if any, under the program's name, and returns the status to exit with.
func Exit(stderr io.Writer, program string, err error) int {
	if err == nil {
		return 0
	}
	if err.Error() != "" {
		fmt.Fprintf(stderr, "%s: %s\n", program, SafeLines(err.Error(), ""))
	}
	if exit, ok := errors.AsType[*ExitError](err); ok {
		return exit.Status
	}
	return 1
}

// Outcome names an application's state, or once it has finished, its result.
func Outcome(app *heddlev1.App) string {
	if !app.Ended() {
		return app.State.String()
	}
	return strings.ToUpper(app.Outcome().Word())
}

// Result is nil for an application that succeeded, and an *ExitError for any other that has ended.
func Result(app *heddlev1.App) error {
	verb := "failed"
	switch app.Outcome() {
	case heddlev1.App_OUTCOME_SUCCEEDED:
		return nil
	case heddlev1.App_OUTCOME_KILLED:
		verb = "was killed"
	}
	failure := &ExitError{Status: 1, Message: app.Id + " " + verb}
	if app.ExitCode > 0 && app.ExitCode < 256 {
		failure.Status = int(app.ExitCode)
	}
	if how, told := strings.CutPrefix(app.Diagnostics, "Killed "); told && app.State == heddlev1.App_KILLED {
		failure.Message += " " + how
	} else if app.Diagnostics != "" {
		failure.Message += ": " + app.Diagnostics
	}
	return failure
}

// Wait shows an application's progress until it ends. An interrupt leaves it running.
func Wait(ctx context.Context, c *client.Client, appID string, stderr io.Writer) (*heddlev1.App, error) {
	s := newScreen(io.Discard, stderr)
	noteOutages(c, s)
	return watch(ctx, c, appID, s)
}

// Submit submits an application and, unless it is detached, shows it until it
// ends; the error is then its Result. SIGINT, SIGTERM and a closed stdout kill it.
func Submit(ctx context.Context, c *client.Client, spec *heddlev1.AppSpec, options Options) (*heddlev1.App, error) {
	s := newScreen(options.Stdout, options.Stderr)
	noteOutages(c, s)
	// Signals are caught from before the submission, so that none can orphan the application.
	signals := make(chan os.Signal, 2)
	if !options.Detach {
		signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
		defer signal.Stop(signals)
		// While SIGPIPE is caught, a write to a closed stdout fails instead of ending the process.
		brokenPipe := make(chan os.Signal, 1)
		signal.Notify(brokenPipe, syscall.SIGPIPE)
		defer signal.Stop(brokenPipe)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	a := &attachment{client: c, screen: s, output: newRelay(s, options.Output), interrupted: make(chan *ExitError, 1)}
	go a.handle(ctx, signals, cancel)

	submitted, err := c.SubmitApp(ctx, spec)
	if err != nil {
		return nil, causeOr(ctx, err)
	}
	if options.Detach {
		_, err := fmt.Fprintln(options.Stdout, submitted.App.Id)
		return submitted.App, err
	}
	s.note("Submitted %s to %s", submitted.App.Id, Safe(submitted.App.Queue))
	app, err := a.attend(ctx, submitted.App.Id)
	return app, causeOr(ctx, err)
}

func causeOr(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// noteOutages tells of an outage once, however many calls it interrupts.
func noteOutages(c *client.Client, s *screen) {
	rarely := rate.Sometimes{Interval: 5 * time.Second}
	c.OnOutage = func(cause error) {
		rarely.Do(func() { s.note("Waiting for the ResourceManager to come back: %s", Safe(cause.Error())) })
	}
}

// screenPatience is how long an interrupted client lets the display tidy up.
const screenPatience = time.Second

// echoTime is how long a repeated signal counts as the first: timeout(1) signals a process and then its group.
const echoTime = time.Second

// attachment ties the life of an application to that of this process.
type attachment struct {
	client      *client.Client
	screen      *screen
	output      *relay
	interrupted chan *ExitError
}

// handle turns a first signal into a kill, and gives up at a later Ctrl-C.
func (a *attachment) handle(ctx context.Context, signals <-chan os.Signal, giveUp context.CancelCauseFunc) {
	var first time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case received := <-signals:
			status := 128 + int(received.(syscall.Signal))
			if first.IsZero() {
				first = time.Now()
				// The screen may be stuck behind a reader that has paused, such as a pager.
				go a.screen.note("Killing the application; press Ctrl-C again to stop waiting for that")
				a.interrupted <- &ExitError{status, "its client was interrupted"}
			} else if received == os.Interrupt && time.Since(first) > echoTime {
				giveUp(&ExitError{status, "gave up; the application may still run: see `heddle app list`"})
			}
		}
	}
}

func (a *attachment) attend(ctx context.Context, appID string) (*heddlev1.App, error) {
	showing, stopShowing := context.WithCancel(ctx)
	defer stopShowing()
	var app *heddlev1.App
	var err error
	shown := make(chan struct{})
	go func() {
		defer close(shown)
		app, err = a.show(showing, appID)
	}()
	select {
	case reason := <-a.interrupted:
		stopShowing()
		killed, err := a.kill(ctx, appID, reason)
		select {
		case <-shown:
		case <-time.After(screenPatience):
		}
		return killed, err
	case <-shown:
		if errors.Is(err, syscall.EPIPE) {
			return a.kill(ctx, appID, &ExitError{128 + int(syscall.SIGPIPE), "nobody reads its output any more"})
		}
		if err != nil {
			return nil, fmt.Errorf("lost track of %s: %w", appID, err)
		}
	}
	if err := Result(app); err != nil {
		return app, err
	}
	if lost := a.output.lostBytes; lost > 0 {
		return app, fmt.Errorf("%s succeeded, but %d bytes of its stdout are missing: write large results to a file", appID, lost)
	}
	a.screen.note("%s succeeded in %s", appID, Span(app.SubmittedAtMs, app.FinishedAtMs))
	return app, nil
}

// show returns once the application has ended and its output is written.
func (a *attachment) show(ctx context.Context, appID string) (app *heddlev1.App, err error) {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		app, err = watch(ctx, a.client, appID, a.screen)
		return err
	})
	group.Go(func() error { return a.output.pass(ctx, a.client, appID) })
	err = group.Wait()
	return app, err
}

func (a *attachment) kill(ctx context.Context, appID string, reason *ExitError) (*heddlev1.App, error) {
	app, err := a.client.Kill(ctx, appID, reason.Message)
	if err != nil {
		return nil, fmt.Errorf("cannot kill %s: %w", appID, err)
	}
	if app.Ended() && app.State != heddlev1.App_KILLED {
		return app, &ExitError{reason.Status, fmt.Sprintf("%s had already ended: %s", appID, Outcome(app))}
	}
	return app, &ExitError{reason.Status, fmt.Sprintf("%s was killed: %s", appID, reason.Message)}
}
