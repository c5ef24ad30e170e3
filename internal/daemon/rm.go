package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"go.uber.org/zap"

	"heddle/api/heddlev1"
	"heddle/internal/nm"
	"heddle/internal/rm"
	"heddle/internal/store"
	"heddle/internal/web"
)

// StateFile is the bbolt file in a ResourceManager's data directory.
const StateFile = "state.db"

// RM is a ResourceManager process. With etcd it stands by, leads, and stands by again.
type RM struct {
	config RMConfig
	log    *zap.Logger
	queues *heddlev1.QueueFile
	self   store.Peer

	// rpc is nil while standing by, so that callers move on to the leader.
	rpc    net.Listener
	port   int
	web    net.Listener
	hadoop hadoopGateway
	// site is the leader's web handler, or nil.
	site atomic.Pointer[web.Server]
	// standby answers in its place. leaderSite holds the web address of another that leads.
	standby    http.Handler
	leaderSite atomic.Value
	// files guards client.yaml.
	files sync.Mutex

	ready     chan struct{}
	markReady func()
}

// NewRM checks the configuration and takes the ports.
func NewRM(config RMConfig, log *zap.Logger) (d *RM, err error) {
	d = &RM{config: config, log: log, ready: make(chan struct{})}
	d.standby = d.standbySite()
	d.markReady = sync.OnceFunc(func() { close(d.ready) })
	if err := config.validate(); err != nil {
		return nil, err
	}
	if d.queues, err = config.queueFile(); err != nil {
		return nil, err
	}
	if err := d.config.Web.LoadTLS(); err != nil {
		return nil, err
	}
	host, err := config.host()
	if err != nil {
		return nil, err
	}
	if d.config.DataDir, err = filepath.Abs(config.DataDir); err != nil {
		return nil, err
	}
	if d.rpc, err = d.listen(config.Port, "--port"); err != nil {
		return nil, err
	}
	if d.web, err = d.listen(config.HTTPPort, "--http-port"); err != nil {
		d.rpc.Close()
		return nil, err
	}
	d.port = portOf(d.rpc)
	d.self = store.Peer{Address: hostPort(host, d.port), WebAddress: hostPort(host, portOf(d.web))}
	if err := d.prepareHadoop(host); err != nil {
		d.rpc.Close()
		d.web.Close()
		return nil, err
	}
	d.config.Web.Daemons = append([]string{d.self.Address, d.self.HadoopAddress, d.rpc.Addr().String(), d.web.Addr().String()}, config.Etcd.Endpoints...)
	if d.config.Web.TLS != nil {
		d.web = tls.NewListener(d.web, d.config.Web.TLS)
	}
	return d, nil
}

func (d *RM) listen(port int, flag string) (net.Listener, error) {
	address := hostPort(d.config.Bind, port)
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%s is in use, perhaps by another ResourceManager: choose another with %s, or 0 for any", address, flag)
	}
	return listener, err
}

func hostPort(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

func portOf(listener net.Listener) int { return listener.Addr().(*net.TCPAddr).Port }

// Ready is closed when the ResourceManager first leads, and has written its operator's files.
func (d *RM) Ready() <-chan struct{} { return d.ready }

// WebURL is where the web UI is.
func (d *RM) WebURL() string { return d.config.Web.Scheme() + "://" + d.self.WebAddress }

// Run serves until ctx ends.
func (d *RM) Run(ctx context.Context) error {
	site := &http.Server{
		Handler: http.HandlerFunc(d.serveHTTP), ErrorLog: zap.NewStdLog(d.log),
		ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
	}
	go site.Serve(d.web) //nolint:errcheck // It ends when it is closed.
	defer site.Close()
	defer d.stopListening()
	// Its parents must stay open to others: a NodeManager's directory may be beside it.
	if err := os.MkdirAll(filepath.Dir(d.config.DataDir), 0o755); err != nil {
		return err
	}
	if err := os.MkdirAll(d.config.DataDir, 0o700); err != nil {
		return err
	}
	if d.config.Etcd.Enabled() {
		return d.takeTurns(ctx)
	}
	state, err := store.OpenBolt(filepath.Join(d.config.DataDir, StateFile))
	if err != nil {
		return err
	}
	defer state.Close()
	if err := d.lead(ctx, state); ctx.Err() == nil {
		return err
	}
	return nil
}

func (d *RM) stopListening() {
	if d.rpc != nil {
		d.rpc.Close()
		d.rpc = nil
	}
	if d.hadoop.listener != nil {
		d.hadoop.listener.Close()
		d.hadoop.listener = nil
	}
}

// lead serves one leadership.
func (d *RM) lead(ctx context.Context, state store.Store) (err error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	server, err := rm.Open(ctx, rm.Options{
		Settings: d.config.Settings, Store: state, DataDir: d.config.DataDir, Queues: d.queues,
		WebURL: d.WebURL(), Log: d.log, Registry: registry,
	})
	if err != nil {
		return err
	}
	defer server.Close()
	var parts sync.WaitGroup
	defer parts.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)

	site := web.New(d.config.Web, d.WebURL(), server, registry, d.log)
	server.Hooks = rm.Hooks{CheckLaunch: nm.CheckSpec, SignInLink: site.SignInLink, JoinTokenChanged: d.writeJoinToken}
	parts.Go(func() { site.Run(ctx) })
	d.site.Store(site)
	defer d.site.Store(nil)
	parts.Go(func() {
		if err := store.ServeBackups(ctx, state); err != nil {
			d.log.Warn("backups need this ResourceManager to be stopped", zap.Error(err))
		}
	})

	serveHadoop, err := d.attachHadoop(ctx, server, site)
	if err != nil {
		return err
	}
	parts.Go(serveHadoop)

	if d.rpc == nil {
		if d.rpc, err = d.listen(d.port, "--port"); err != nil {
			return err
		}
	}
	rpc, listener := server.GRPC(), d.rpc
	defer rpc.Stop()
	parts.Go(func() { stop(rpc.Serve(listener)) })

	if err := errors.Join(d.writeJoinToken(server.JoinToken()), d.writeClientFile(ctx, server)); err != nil {
		return err
	}
	d.log.Info("serving", zap.String("address", d.self.Address), zap.String("web", d.WebURL()), zap.String("data_dir", d.config.DataDir))
	d.markReady()
	notifyReady()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-state.Deposed():
		return store.ErrDeposed
	}
}

func (d *RM) serveHTTP(w http.ResponseWriter, r *http.Request) {
	if site := d.site.Load(); site != nil {
		site.ServeHTTP(w, r)
	} else {
		d.standby.ServeHTTP(w, r)
	}
}

// notifyReady tells systemd, if it started this process.
func notifyReady() { _, _ = systemd.SdNotify(false, systemd.SdNotifyReady) }
