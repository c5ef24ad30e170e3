package daemon

import (
	"context"

	"go.uber.org/zap"

	"heddle/internal/hadoop"
	hadoopshuffle "heddle/internal/hadoop/shuffle"
	"heddle/internal/mr/shuffle"
	"heddle/internal/nm"
)

// newAgent returns a NodeManager with its auxiliary services.
func newAgent(config nm.Config, log *zap.Logger) (*nm.Agent, error) {
	return nm.New(config, log, shuffle.New(), &hadoop.NodeGateway{}, &hadoopshuffle.Server{})
}

// RunNM runs a NodeManager until ctx ends.
func RunNM(ctx context.Context, config nm.Config, log *zap.Logger) error {
	agent, err := newAgent(config, log)
	if err != nil {
		return err
	}
	// It has started even if the ResourceManager has not: it keeps trying.
	notifyReady()
	return agent.Run(ctx)
}
