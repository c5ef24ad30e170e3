package hadoop

import (
	"context"
	"errors"
	"net/http"
	"time"

	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	pb "heddle/internal/hadoop/hadooppb"
	"heddle/internal/hadoop/ipc"
	"heddle/internal/hadoop/site"
	"heddle/internal/ids"
	"heddle/internal/nm/service"
)

// lookUpTimeout bounds how long a name server can hold up a launch.
const lookUpTimeout = 5 * time.Second

// NodeGateway serves the container protocol on a node's own port, while the ResourceManager's gateway is on.
type NodeGateway struct {
	host   service.Host
	stop   context.CancelFunc
	closed chan struct{}
}

// Name implements service.Service.
func (*NodeGateway) Name() string { return "hadoop_gateway" }

// Start implements service.Service.
func (n *NodeGateway) Start(host service.Host) error {
	ctx, stop := context.WithCancel(context.Background())
	n.host, n.stop, n.closed = host, stop, make(chan struct{})
	server := &ipc.Server{Password: n.password, Log: host.Log, Protocols: map[string]ipc.Protocol{
		NodeProtocol: {Admit: admitMaster, Explain: nodeErrors.explain, Methods: map[string]ipc.Method{
			"startContainers":      ipc.Handle(n.startContainers),
			"stopContainers":       ipc.Handle(n.stopContainers),
			"getContainerStatuses": ipc.Handle(n.containerStatuses),
		}},
	}}
	listener := host.Listen(ipc.Magic)
	go func() {
		defer close(n.closed)
		server.Serve(ctx, listener)
	}()
	host.HTTP.HandleFunc("GET /node/containerlogs/", n.redirectToLogs)
	return nil
}

// AddApp implements service.Service.
func (*NodeGateway) AddApp(service.App) ([]byte, error) { return nil, nil }

// Furnish implements service.Furnisher. Only this host knows which addresses its containers will dial.
func (n *NodeGateway) Furnish(ctx context.Context, spec *heddlev1.LaunchSpec) {
	file, has := spec.Secrets[tokenFile]
	if !has {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	var err error
	if spec.Secrets[tokenFile], err = withLocalAddresses(ctx, file); err != nil {
		n.host.Log.Warn("a container's tokens may not serve it for client calls", zap.Error(err))
	}
}

// RemoveApp implements service.Service.
func (*NodeGateway) RemoveApp(ids.App) {}

// Close implements service.Service.
func (n *NodeGateway) Close() error {
	n.stop()
	<-n.closed
	return nil
}

func (n *NodeGateway) password(identifier []byte) ([]byte, error) {
	key := n.host.NodeKey()
	if key == nil {
		return nil, errors.New("the node has not registered yet")
	}
	if len(n.host.HadoopConf()) == 0 {
		return nil, ipc.AccessDenied.Errorf("The Hadoop gateway is off: start the ResourceManager with --hadoop")
	}
	return password(key, identifier), nil
}

func admitMaster(ctx context.Context, identifier []byte) (context.Context, error) {
	subject, err := subjectOf(identifier, nodeAccess)
	if err != nil {
		return nil, err
	}
	attempt, err := ids.ParseAttempt(subject)
	return auth.WithIdentity(ctx, auth.Identity{Attempt: attempt}), err
}

// redirectToLogs sends the log links of Spark and MapReduce to the web UI, which checks who is asking.
func (n *NodeGateway) redirectToLogs(w http.ResponseWriter, r *http.Request) {
	properties, err := site.Parse(site.YARN, n.host.HadoopConf()[site.YARN])
	if err != nil {
		http.NotFound(w, r)
		return
	}
	http.Redirect(w, r, properties[webURLKey]+r.URL.RequestURI(), http.StatusFound)
}

func (n *NodeGateway) startContainers(ctx context.Context, request *pb.StartRequest) (*pb.StartResponse, error) {
	response := &pb.StartResponse{}
	for _, start := range request.Starts {
		// The identifier labels the answer, and brings tokens that the master has anyway. What starts is up to the signed token.
		label := &pb.ContainerTokenIdentifier{}
		if err := proto.Unmarshal(start.GetToken().GetIdentifier(), label); err != nil {
			return nil, ipc.InvalidToken.Errorf("The container token cannot be read: %v", err)
		}
		launched, err := n.start(ctx, start, label.ClientTokens)
		if err == nil {
			response.Succeeded, response.ServiceData = append(response.Succeeded, label.Container), launched.ServiceData
		} else if exception := nodeErrors.explain(err); exception.Class == nodeNotReady {
			return nil, exception
		} else {
			response.Failed = append(response.Failed, failure(label.Container, err))
		}
	}
	return response, nil
}

func (n *NodeGateway) start(ctx context.Context, start *pb.StartRequest_Start, clientTokens []*pb.Credentials_Entry) (*heddlev1.LaunchResponse, error) {
	claims, err := auth.VerifyContainer(n.host.NodeKey(), start.GetToken().GetPassword())
	if err != nil {
		return nil, err
	}
	spec, err := launchSpec(start.GetContext(), claims.User, clientTokens, n.host.HadoopConf())
	if err != nil {
		return nil, err
	}
	return n.host.Containers.Launch(ctx, &heddlev1.LaunchRequest{Token: start.GetToken().GetPassword(), Spec: spec})
}

func (n *NodeGateway) stopContainers(ctx context.Context, request *pb.ContainersRequest) (*pb.StopResponse, error) {
	response := &pb.StopResponse{}
	for _, id := range request.Containers {
		if err := n.stopContainer(ctx, containerOf(id)); err != nil {
			response.Failed = append(response.Failed, failure(id, err))
		} else {
			response.Succeeded = append(response.Succeeded, id)
		}
	}
	return response, nil
}

// stopContainer signs the token that Hadoop's call lacks, for a container of the caller's own application.
func (n *NodeGateway) stopContainer(ctx context.Context, id ids.Container) error {
	if _, err := n.own(ctx, id); err != nil {
		return err
	}
	claims := &heddlev1.ContainerClaims{ContainerId: id.String(), NodeId: n.host.NodeID, ExpiresAtMs: time.Now().Add(time.Minute).UnixMilli()}
	token, err := auth.SignContainer(n.host.NodeKey(), claims)
	if err == nil {
		_, err = n.host.Containers.Stop(ctx, &heddlev1.StopRequest{Token: token})
	}
	return err
}

func (n *NodeGateway) containerStatuses(ctx context.Context, request *pb.ContainersRequest) (*pb.StatusResponse, error) {
	response := &pb.StatusResponse{}
	for _, id := range request.Containers {
		if container, err := n.own(ctx, containerOf(id)); err != nil {
			response.Failed = append(response.Failed, failure(id, err))
		} else {
			response.Statuses = append(response.Statuses, containerStatus(container))
		}
	}
	return response, nil
}

// own returns a container that the caller's application launched here.
func (n *NodeGateway) own(ctx context.Context, id ids.Container) (*heddlev1.Container, error) {
	app := auth.Caller(ctx).Attempt.App
	container, known := n.host.Containers.Status(id)
	if !known || id.Attempt.App != app {
		return nil, yarnException.Errorf("%s is not a container of %s on this node", id, app)
	}
	return container, nil
}

func failure(id *pb.ContainerId, err error) *pb.ContainerFailure {
	exception := nodeErrors.explain(err)
	return &pb.ContainerFailure{Container: id, Exception: &pb.ContainerFailure_Exception{
		Class: new(string(exception.Class)), Message: &exception.Message, Trace: new(""),
	}}
}
