package rm

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/internal/cluster"
	"heddle/internal/history"
)

// asStatus gives the core's refusals their gRPC codes.
func asStatus(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	code := codes.InvalidArgument
	switch {
	case errors.Is(err, cluster.ErrNotFound):
		code = codes.NotFound
	case errors.Is(err, cluster.ErrNotRegistered):
		code = codes.FailedPrecondition
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return status.FromContextError(err).Err()
	case errors.Is(err, cluster.ErrTryAgain), errors.Is(err, history.ErrUnavailable):
		code = codes.Unavailable
	case errors.Is(err, cluster.ErrOverLimit):
		code = codes.ResourceExhausted
	case errors.Is(err, cluster.ErrDenied):
		code = codes.PermissionDenied
	}
	return status.Error(code, err.Error())
}

// ended says why ctx has ended.
func ended(ctx context.Context) error {
	cause := context.Cause(ctx)
	if _, ok := status.FromError(cause); ok {
		return cause
	}
	return status.FromContextError(cause).Err()
}
