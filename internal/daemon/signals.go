package daemon

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"go.uber.org/zap"
)

// HandleSignals returns a context that ends at SIGTERM or Ctrl-C, after which a second one ends the process at once.
// SIGHUP ends it too if hangUpStops is set. Otherwise the daemon outlives its terminal, and whatever reads its log.
func HandleSignals(ctx context.Context, log *zap.Logger, hangUpStops bool) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	// Under nohup, the user has asked for it to go on.
	hangUpStops = hangUpStops && !signal.Ignored(syscall.SIGHUP)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	hangUps, stops := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	signal.Notify(stops, os.Interrupt, syscall.SIGTERM)
	go func() {
		defer cancel()
		defer signal.Stop(stops)
		for {
			var got os.Signal
			select {
			case <-ctx.Done():
				return
			case got = <-stops:
			case got = <-hangUps:
			}
			if got != syscall.SIGHUP || hangUpStops {
				log.Info("stopping", zap.Stringer("signal", got))
				return
			}
			log.Warn("SIGHUP has no effect: settings are read at a restart, and queues are changed by `heddle queue apply`")
		}
	}()
	return ctx, cancel
}
