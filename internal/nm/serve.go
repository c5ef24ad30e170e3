package nm

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1/heddlerpc"
	"heddle/internal/wire"
)

func portOf(listener net.Listener) int { return listener.Addr().(*net.TCPAddr).Port }

// ports are the node's two listeners, and what is served on them.
type ports struct {
	node, http net.Listener
	shared     *sharedPort
	pages      *http.ServeMux
}

// listen binds both ports. The node's own is remembered, as it is part of the node's ID.
func listen(config *Config, state *stateDir) (p *ports, err error) {
	port, mayMove := config.Port, false
	if port == 0 {
		journals, _ := os.ReadDir(state.journals())
		port, mayMove = state.get().Port, len(journals) == 0
	}
	p = &ports{pages: http.NewServeMux()}
	if p.node, err = bind(config.Bind, port, mayMove); err != nil {
		return nil, err
	}
	if p.http, err = bind(config.Bind, config.HTTPPort, config.HTTPPort == DefaultHTTPPort); err != nil {
		p.node.Close()
		return nil, err
	}
	p.shared = newSharedPort(p.node)
	return p, nil
}

func bind(host string, port int, mayMove bool) (net.Listener, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
	if mayMove && errors.Is(err, syscall.EADDRINUSE) {
		return bind(host, 0, false)
	}
	return listener, err
}

func (p *ports) close() {
	p.node.Close()
	p.http.Close()
}

// serve answers on both ports until the result is called.
func (p *ports) serve(admission *admission, security *tls.Config, log logger) (stop func()) {
	survive := recovery.WithRecoveryHandler(func(cause any) error {
		log.Error("a call panicked", zap.Any("cause", cause), zap.Stack("stack"))
		return status.Error(codes.Internal, "the NodeManager failed; its log says why")
	})
	calls := wire.NewServer(security,
		grpc.ChainUnaryInterceptor(recovery.UnaryServerInterceptor(survive)),
		grpc.ChainStreamInterceptor(recovery.StreamServerInterceptor(survive)))
	heddlerpc.RegisterContainerServiceServer(calls, admission)

	web := &http.Server{Handler: p.pages, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}

	// Each returns only once it is stopped.
	go func() { _ = calls.Serve(p.shared.rest) }()
	go func() { _ = web.Serve(p.http) }()
	go p.shared.run()
	return func() {
		calls.Stop()
		web.Close()
	}
}

// addMonitoring adds the pages that anyone may read.
func (p *ports) addMonitoring(metrics *metrics, rm *rmConn, health *health) {
	p.pages.Handle("GET /metrics", promhttp.HandlerFor(metrics.registry, promhttp.HandlerOpts{}))
	p.pages.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	p.pages.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		switch {
		case !rm.connected():
			http.Error(w, "not connected to a ResourceManager", http.StatusServiceUnavailable)
		case health.report() != "":
			http.Error(w, "unhealthy: see heddle node status", http.StatusServiceUnavailable)
		default:
			fmt.Fprintln(w, "ok")
		}
	})
}
