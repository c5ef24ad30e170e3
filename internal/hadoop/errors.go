package hadoop

import (
	"cmp"
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/internal/hadoop/ipc"
)

// The exceptions that clients tell apart.
const (
	yarnException     ipc.Class = "org.apache.hadoop.yarn.exceptions.YarnException"
	appNotFound       ipc.Class = "org.apache.hadoop.yarn.exceptions.ApplicationNotFoundException"
	attemptNotFound   ipc.Class = "org.apache.hadoop.yarn.exceptions.ApplicationAttemptNotFoundException"
	containerNotFound ipc.Class = "org.apache.hadoop.yarn.exceptions.ContainerNotFoundException"
	notRegistered     ipc.Class = "org.apache.hadoop.yarn.exceptions.ApplicationMasterNotRegisteredException"
	invalidAsk        ipc.Class = "org.apache.hadoop.yarn.exceptions.InvalidResourceRequestException"
	featureOff        ipc.Class = "org.apache.hadoop.yarn.exceptions.YARNFeatureNotEnabledException"
	noSuchService     ipc.Class = "org.apache.hadoop.yarn.exceptions.InvalidAuxServiceException"
	// standby makes a client try again, at the next ResourceManager if there are several.
	standby ipc.Class = "org.apache.hadoop.ipc.StandbyException"
	// nodeNotReady makes a client try the same node again.
	nodeNotReady ipc.Class = "org.apache.hadoop.yarn.exceptions.NMNotYetReadyException"
)

// errorClasses gives the exception for each gRPC code. Any other becomes a plain YarnException.
type errorClasses map[codes.Code]ipc.Class

var (
	clientErrors = errorClasses{codes.Unavailable: standby, codes.NotFound: appNotFound, codes.Unauthenticated: ipc.InvalidToken}
	masterErrors = errorClasses{
		codes.Unavailable: standby, codes.NotFound: attemptNotFound, codes.Unauthenticated: attemptNotFound,
		codes.FailedPrecondition: notRegistered, codes.InvalidArgument: invalidAsk,
	}
	nodeErrors    = errorClasses{codes.Unavailable: nodeNotReady, codes.Unimplemented: noSuchService}
	historyErrors = errorClasses{codes.Unauthenticated: ipc.InvalidToken, codes.PermissionDenied: ipc.AccessDenied}
)

func (classes errorClasses) explain(err error) *ipc.Exception {
	if exception, ok := errors.AsType[*ipc.Exception](err); ok {
		return exception
	}
	cause := status.Convert(err)
	code := cause.Code()
	// A call's context ends only when the daemon stops.
	if code == codes.Canceled || errors.Is(err, context.Canceled) {
		code = codes.Unavailable
	}
	return cmp.Or(classes[code], yarnException).Errorf("%s", cause.Message())
}

func unsupported(feature string) error {
	return yarnException.Errorf("Heddle does not support %s", feature)
}
