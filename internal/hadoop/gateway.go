// Package hadoop lets unmodified Hadoop clients use a cluster. It translates
// YARN's protocols into calls on the ResourceManager and the nodes, and
// decides nothing itself.
package hadoop

import (
	"context"
	"net"

	"go.uber.org/zap"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	"heddle/internal/hadoop/ipc"
)

// The Java interfaces that the gateway serves.
const (
	ClientProtocol  = "org.apache.hadoop.yarn.api.ApplicationClientProtocolPB"
	MasterProtocol  = "org.apache.hadoop.yarn.api.ApplicationMasterProtocolPB"
	NodeProtocol    = "org.apache.hadoop.yarn.api.ContainerManagementProtocolPB"
	AdminProtocol   = "org.apache.hadoop.yarn.server.api.ResourceManagerAdministrationProtocolPB"
	HistoryProtocol = "org.apache.hadoop.mapreduce.v2.api.HSClientProtocolPB"
)

// Manager is the ResourceManager. It takes the caller from the context, and its errors are gRPC statuses.
type Manager interface {
	// Identify resolves the subject of a token, if it still stands.
	Identify(kind auth.Kind, subject string) (auth.Identity, error)
	Permits(context.Context, auth.Action, *heddlev1.App) error
	FindQueue(ctx context.Context, name string) (path string, err error)

	GetStatus(context.Context, *heddlev1.Empty) (*heddlev1.ClusterStatus, error)
	NewApp(context.Context, *heddlev1.Empty) (*heddlev1.NewAppResponse, error)
	Submit(context.Context, *heddlev1.SubmitRequest) (*heddlev1.SubmitResponse, error)
	GetApp(context.Context, *heddlev1.AppRequest) (*heddlev1.App, error)
	ListApps(context.Context, *heddlev1.ListAppsRequest) (*heddlev1.AppList, error)
	KillApp(context.Context, *heddlev1.KillRequest) (*heddlev1.App, error)
	MoveApp(context.Context, *heddlev1.MoveRequest) (*heddlev1.App, error)
	ListContainers(context.Context, *heddlev1.ListContainersRequest) (*heddlev1.ContainerList, error)
	ListNodes(context.Context, *heddlev1.Empty) (*heddlev1.NodeList, error)
	ListQueues(context.Context, *heddlev1.Empty) (*heddlev1.QueueList, error)
	ApplyQueues(context.Context, *heddlev1.QueueFile) (*heddlev1.QueuePlan, error)
	Logs(ctx context.Context, request *heddlev1.LogRequest, send func(*heddlev1.LogChunk) error) error

	Register(context.Context, *heddlev1.RegisterRequest) (*heddlev1.RegisterResponse, error)
	Poll(context.Context, *heddlev1.AllocateRequest) (*heddlev1.AllocateResponse, error)
	Finish(context.Context, *heddlev1.FinishRequest) (*heddlev1.Empty, error)
}

// Gateway serves clients, ApplicationMasters and operators on one port.
type Gateway struct {
	*Issuer
	manager Manager
	asks    askTables
	log     *zap.Logger
}

// NewGateway returns a gateway to manager that accepts issuer's tokens.
func NewGateway(issuer *Issuer, manager Manager, log *zap.Logger) *Gateway {
	return &Gateway{Issuer: issuer, manager: manager, log: log}
}

// Serve answers on listener until ctx ends.
func (g *Gateway) Serve(ctx context.Context, listener net.Listener) {
	server := &ipc.Server{
		Password: func(identifier []byte) ([]byte, error) { return password(g.key(), identifier), nil },
		Log:      g.log,
		Protocols: map[string]ipc.Protocol{
			ClientProtocol: {Admit: g.admit(auth.UserToken), Explain: clientErrors.explain, Methods: map[string]ipc.Method{
				"getNewApplication":           ipc.Handle(g.newApp),
				"submitApplication":           ipc.Handle(g.submit),
				"getApplicationReport":        ipc.Handle(g.getApp),
				"getApplications":             ipc.Handle(g.listApps),
				"forceKillApplication":        ipc.Handle(g.kill),
				"moveApplicationAcrossQueues": ipc.Handle(g.move),
				"updateApplicationPriority":   ipc.Handle(g.setPriority),
				"getApplicationAttemptReport": ipc.Handle(g.getAttempt),
				"getApplicationAttempts":      ipc.Handle(g.listAttempts),
				"getContainerReport":          ipc.Handle(g.getContainer),
				"getContainers":               ipc.Handle(g.listContainers),
				"getClusterNodes":             ipc.Handle(g.listNodes),
				"getClusterMetrics":           ipc.Handle(g.countNodes),
				"getQueueInfo":                ipc.Handle(g.getQueue),
				"getQueueUserAcls":            ipc.Handle(g.queueRights),
				"getResourceTypeInfo":         ipc.Handle(g.listResourceTypes),
				"getResourceProfiles":         ipc.Handle(noProfiles),
				"getResourceProfile":          ipc.Handle(noProfiles),
				"getClusterNodeLabels":        ipc.Handle(g.listLabels),
				"getNodeToLabels":             ipc.Handle(g.labelsByNode),
				"getLabelsToNodes":            ipc.Handle(g.nodesByLabel),
				"getClusterNodeAttributes":    ipc.Handle(noAttributes),
				"getAttributesToNodes":        ipc.Handle(noAttributes),
				"getNodesToAttributes":        ipc.Handle(noAttributes),
			}},
			AdminProtocol: {AdmitPeer: admitOperator, Explain: clientErrors.explain, Methods: map[string]ipc.Method{
				"refreshQueues": ipc.Handle(g.refreshQueues),
			}},
			HistoryProtocol: {Admit: g.admit(auth.UserToken), Explain: historyErrors.explain, Methods: (&history{manager: g.manager, log: g.log}).methods()},
			MasterProtocol: {Admit: g.admit(auth.MasterToken), Explain: masterErrors.explain, Methods: map[string]ipc.Method{
				"registerApplicationMaster": ipc.Handle(g.register),
				"allocate":                  ipc.Handle(g.allocate),
				"finishApplicationMaster":   ipc.Handle(g.finish),
			}},
		},
	}
	server.Serve(ctx, listener)
}

// admit looks the caller up at every call, so that revoking a token also ends its open connections' rights.
func (g *Gateway) admit(kind auth.Kind) func(context.Context, []byte) (context.Context, error) {
	return func(ctx context.Context, identifier []byte) (context.Context, error) {
		subject, err := subjectOf(identifier, kind)
		if err != nil {
			return nil, err
		}
		identity, err := g.manager.Identify(kind, subject)
		return auth.WithIdentity(ctx, identity), err
	}
}
