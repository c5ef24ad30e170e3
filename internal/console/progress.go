package console

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"heddle/api/client"
	"heddle/api/heddlev1"
	"heddle/internal/english"
)

const (
	redrawInterval = 100 * time.Millisecond
	// lineInterval spaces the plain lines that stand in for the live one.
	lineInterval = time.Second
	// stallTime is how long an application stands still before it is asked why.
	stallTime = 3 * time.Second
	barWidth  = 20
)

// progress shows the latest state of an application at a pace that people can read.
type progress struct {
	client *client.Client
	screen *screen
	latest atomic.Pointer[heddlev1.App]

	started, printedAt, movedAt time.Time
	printed, summary, reasons   string
	attempts                    int
}

// watch shows an application's progress on s until it ends.
func watch(ctx context.Context, c *client.Client, appID string, s *screen) (*heddlev1.App, error) {
	now := time.Now()
	p := &progress{client: c, screen: s, started: now, printedAt: now, movedAt: now}
	showing, stop := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		p.run(showing)
	}()
	app, err := c.Watch(ctx, appID, p.latest.Store)
	stop()
	<-done
	s.setStatus("")
	if err == nil {
		p.noteRetries(app)
	}
	return app, err
}

func (p *progress) run(ctx context.Context) {
	ticker := time.NewTicker(redrawInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if app := p.latest.Load(); app != nil && !app.Ended() {
			p.noteRetries(app)
			p.show(app)
			p.explainStall(ctx, app)
		}
	}
}

func (p *progress) noteRetries(app *heddlev1.App) {
	for ; p.attempts < len(app.Attempts)-1; p.attempts++ {
		failed := app.Attempts[p.attempts]
		p.screen.note("Attempt %d failed, and the application starts again: %s", failed.Number, SafeLines(failed.Diagnostics, "  "))
	}
}

func (p *progress) show(app *heddlev1.App) {
	fraction := float32(0)
	if f := app.Progress.GetFraction(); f > 0 {
		fraction = min(f, 1)
	}
	percent, activity := fmt.Sprintf("%3d%%", int(fraction*100)), activity(app)
	if summary := percent + " " + activity; summary != p.summary {
		p.summary, p.movedAt = summary, time.Now()
	}
	if p.screen.live {
		filled := int(fraction * barWidth)
		p.screen.setStatus(fmt.Sprintf("[%s%s] %s  %s  %s", strings.Repeat("#", filled), strings.Repeat("-", barWidth-filled),
			percent, time.Since(p.started).Truncate(time.Second), activity))
	} else if p.summary != p.printed && time.Since(p.printedAt) >= lineInterval {
		p.screen.note("%s", p.summary)
		p.printed, p.printedAt = p.summary, time.Now()
	}
}

func activity(app *heddlev1.App) string {
	switch {
	case app.State != heddlev1.App_RUNNING:
		return "waiting to start in " + Safe(app.Queue)
	case app.Progress.GetMessage() != "":
		return Safe(app.Progress.Message)
	}
	return english.Count(app.ContainersRunning, "container") + " running"
}

// explainStall says why the application waits, once for each new reason.
func (p *progress) explainStall(ctx context.Context, app *heddlev1.App) {
	if time.Since(p.movedAt) < stallTime || app.State == heddlev1.App_RUNNING && app.ContainersPending == 0 {
		return
	}
	p.movedAt = time.Now()
	app, err := p.client.GetApp(ctx, &heddlev1.AppRequest{AppId: app.Id, Waits: true})
	if err != nil {
		return // the watch reports outages
	}
	var reasons, text strings.Builder
	seen := map[string]bool{}
	for _, wait := range app.Waits {
		if !seen[wait.Reason] {
			seen[wait.Reason] = true
			reasons.WriteString(wait.Reason)
			WriteWait(&text, wait)
		}
	}
	if len(seen) > 0 && reasons.String() != p.reasons {
		p.reasons = reasons.String()
		p.screen.note("%s", strings.TrimSuffix(text.String(), "\n"))
	}
}
