// Package service is the contract between a NodeManager and the auxiliary
// services that run inside it, such as the shuffle.
package service

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
)

// Service runs beside a node's containers. Its methods may be called concurrently.
type Service interface {
	// Name is its key in LaunchSpec.service_data and LaunchResponse.service_data.
	Name() string
	// Start is called once, before anything else, and returns when the service is serving.
	Start(host Host) error
	// AddApp is called at every launch, and for each application after a restart, so it
	// must be quick and repeatable. The result goes to the ApplicationMaster, and an error refuses the launch.
	AddApp(app App) ([]byte, error)
	// RemoveApp is called when an application has ended, before its files are deleted.
	RemoveApp(id ids.App)
	// Close stops the service.
	Close() error
}

// Furnisher is a Service that adds to what containers get.
type Furnisher interface {
	// Furnish may change the variables and secrets of a container that is about to start. spec.Env is not nil.
	Furnish(ctx context.Context, spec *heddlev1.LaunchSpec)
}

// Host is what a node offers a service.
type Host struct {
	// Bind is the address to listen on, and Advertise the one by which others reach it.
	Bind, Advertise string
	NodeID          string
	// TLS serves with the node's current certificate.
	TLS *tls.Config
	// StateDir is private to the service, and survives a restart.
	StateDir string
	// NodeKey returns the key that signs this node's container tokens. It is nil until the node has registered.
	NodeKey func() []byte
	// HadoopConf returns the configuration files in the latest Welcome. It is empty while the Hadoop gateway is off.
	HadoopConf func() map[string][]byte
	// Listen diverts the connections to the node's own port that begin with a
	// four-byte magic, such as "hrpc". The magic is still there to be read.
	Listen     func(magic string) net.Listener
	Containers Containers
	// HTTP is the node's open HTTP port.
	HTTP    *http.ServeMux
	Metrics prometheus.Registerer
	Log     *zap.Logger
}

// Containers launches and stops a node's containers. Errors are gRPC statuses.
type Containers interface {
	Launch(ctx context.Context, request *heddlev1.LaunchRequest) (*heddlev1.LaunchResponse, error)
	Stop(ctx context.Context, request *heddlev1.StopRequest) (*heddlev1.Empty, error)
	// Status describes a container that was launched here, until its application ends. It authorizes nobody.
	Status(id ids.Container) (*heddlev1.Container, bool)
}

// App is an application that has containers on the node.
type App struct {
	ID ids.App
	// User submitted it, and its containers run as UID.
	User string
	UID  int
	// LocalDirs is its LOCAL_DIRS. The application controls what is in them, links included.
	LocalDirs []string
	// Data is the latest service_data for this service that a launch here carried, or nil.
	Data []byte
}
