// Package web serves the ResourceManager's web UI, YARN's REST API and its metrics.
// Everything it shows is read from the same model that the CLI reads.
package web

import (
	"cmp"
	"context"
	"embed"
	"fmt"
	"html/template"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	"heddle/internal/web/proxy"
	"heddle/internal/web/rest"
)

const longestTurn = 50 * time.Millisecond

//go:embed static templates
var files embed.FS

// Backend is the ResourceManager. It takes the caller from the context, decides
// what the caller may do, and answers with shared values that must not be changed.
type Backend interface {
	rest.Backend
	ListContainers(context.Context, *heddlev1.ListContainersRequest) (*heddlev1.ContainerList, error)
	GetUsage(context.Context, *heddlev1.UsageRequest) (*heddlev1.UsageReport, error)
	GetJobReport(context.Context, *heddlev1.AppRequest) (*heddlev1.JobReport, error)
	Logs(ctx context.Context, request *heddlev1.LogRequest, send func(*heddlev1.LogChunk) error) error

	Authenticate(bearer string) (auth.Identity, error)
	// Identify fails once the subject's token is revoked or has expired.
	Identify(kind auth.Kind, subject string) (auth.Identity, error)
	// Permits returns why the caller may not do something to an application, or nil.
	Permits(context.Context, auth.Action, *heddlev1.App) error
	Authority() *auth.Authority
	Ready() error
	// LedgerProblem returns what the audit of the ledgers has found wrong, or nil.
	LedgerProblem() error
	// PeerPorts lists the addresses on which the cluster's ResourceManagers listen.
	PeerPorts() []string
	// WaitReasons lists every value of Wait.reason.
	WaitReasons() []string
}

// Server is the handler for the ResourceManager's web port.
type Server struct {
	config    Config
	baseURL   string
	backend   Backend
	log       *zap.Logger
	mux       *http.ServeMux
	templates func() *template.Template
	links     signInLinks
	history   history
	ports     proxy.Ports
	// turns bounds the replies being built at once.
	turns chan struct{}
}

// New returns a server that users reach at baseURL, and adds the cluster's metrics to registry.
func New(config Config, baseURL string, backend Backend, registry *prometheus.Registry, log *zap.Logger) *Server {
	s := &Server{
		config: config, baseURL: strings.TrimSuffix(baseURL, "/"), backend: backend, log: log,
		mux: http.NewServeMux(), templates: sync.OnceValue(parseTemplates),
		turns: make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)),
	}
	s.ports = proxy.Ports{Range: config.ProxyPorts, TLS: config.TLS, Handler: s.appPort, Log: zap.NewStdLog(log)}
	registry.MustRegister(collector{backend})
	s.mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorLog: zap.NewStdLog(log), ErrorHandling: promhttp.ContinueOnError}))
	s.mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	s.mux.HandleFunc("GET /readyz", s.ready)
	s.mux.Handle("GET /static/", http.FileServerFS(files))
	s.mux.Handle("/ws/", s.restCaller(rest.API{Backend: backend, BaseURL: s.baseURL, GrantRate: s.history.grantRate}.Handler()))
	s.routePages()
	return s
}

// Handle serves more paths on the web port. The handler authenticates its own callers.
func (s *Server) Handle(pattern string, handler http.Handler) { s.mux.Handle(pattern, handler) }

func (s *Server) routePages() {
	s.mux.HandleFunc("GET /signin", s.signIn)
	s.mux.HandleFunc("GET /logs/{container}/{file...}", s.logFile)
	s.mux.HandleFunc("/proxy/{app}/", s.signedIn(s.proxy))
	s.mux.HandleFunc("POST /apps/{app}/kill", s.signedIn(s.kill))
	for pattern, build := range map[string]pageBuilder{
		"GET /{$}":              s.clusterPage,
		"GET /cluster":          s.clusterPage,
		"GET /reservations":     s.reservationsPage,
		"GET /apps":             s.appsPage,
		"GET /apps/{app}":       s.appPage,
		"GET /apps/{app}/job":   s.jobPage,
		"GET /usage":            s.usagePage,
		"GET /queues":           s.queuesPage,
		"GET /nodes":            s.nodesPage,
		"GET /nodes/{node}":     s.nodePage,
		"GET /logs/{container}": s.logsPage,
		"/":                     missingPage,
	} {
		s.mux.HandleFunc(pattern, s.signedIn(s.show(build)))
	}
	// Hadoop's clients and frameworks print links to these addresses of YARN's.
	for pattern, target := range map[string]string{
		"/cluster/apps": "/apps", "/cluster/app/{id}": "/apps/", "/cluster/nodes": "/nodes", "/cluster/scheduler": "/queues",
		"/node/containerlogs/{id}/{user}": "/logs/", "/node/containerlogs/{id}/{user}/{file...}": "/logs/",
	} {
		s.mux.HandleFunc("GET "+pattern, func(w http.ResponseWriter, r *http.Request) {
			path := strings.TrimSuffix(target+r.PathValue("id")+"/"+r.PathValue("file"), "/")
			http.Redirect(w, r, (&url.URL{Path: path, RawQuery: r.URL.RawQuery}).String(), http.StatusFound)
		})
	}
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'")
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	s.mux.ServeHTTP(w, r)
}

// Run samples the cluster for the charts until ctx ends, then closes the applications' ports.
func (s *Server) Run(ctx context.Context) {
	defer s.ports.Close()
	ticker := time.NewTicker(sampleEvery)
	defer ticker.Stop()
	for {
		if cluster, err := s.backend.GetStatus(asAnonymous(ctx), &heddlev1.Empty{}); err == nil {
			s.history.add(sampleOf(cluster, time.Now()))
		}
		s.ports.CloseIdle()
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// takeTurn keeps readers to half of the processors, so that the scheduler never queues
// behind them. A turn is short: one that waits for a slow caller or disk holds up nobody.
func (s *Server) takeTurn(ctx context.Context) (end func()) {
	select {
	case s.turns <- struct{}{}:
	case <-ctx.Done():
		return func() {}
	}
	end = sync.OnceFunc(func() { <-s.turns })
	time.AfterFunc(longestTurn, end)
	return end
}

func (s *Server) ready(w http.ResponseWriter, _ *http.Request) {
	if err := cmp.Or(s.backend.Ready(), s.backend.LedgerProblem()); err != nil {
		http.Error(w, "not ready: "+status.Convert(err).Message(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

// restCaller names the caller of the REST API.
func (s *Server) restCaller(api http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, err := auth.Identity{Anonymous: true}, s.allowAnonymous(r)
		if token, ok := credential(r, "Bearer"); ok {
			caller, err = s.backend.Authenticate(token)
		}
		if err != nil {
			rest.WriteError(w, unauthenticated(err))
			return
		}
		defer s.takeTurn(r.Context())()
		api.ServeHTTP(w, r.WithContext(auth.WithIdentity(r.Context(), caller)))
	})
}

// allowAnonymous refuses names that are not the server's own. Any web site can
// point its own name at this address, and its scripts could then read the answers.
func (s *Server) allowAnonymous(r *http.Request) error {
	if !s.config.AnonymousRead || r.Method != http.MethodGet && r.Method != http.MethodHead {
		return status.Error(codes.Unauthenticated, "send the header 'Authorization: Bearer TOKEN', with a token from 'heddle token create'")
	}
	host := hostOf(r.Host)
	names := append([]string{"localhost", hostOf(s.address())}, s.config.HostNames...)
	if _, err := netip.ParseAddr(host); err == nil || slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, host) }) {
		return nil
	}
	return status.Errorf(codes.Unauthenticated, "anonymous reading is not open under the name %q: add it to web.host_names", host)
}

// address returns the web port's host:port.
func (s *Server) address() string {
	_, address, _ := strings.Cut(s.baseURL, "://")
	return address
}

func hostOf(address string) string { return (&url.URL{Host: address}).Hostname() }

// onPort returns the URL of another port, under the name by which the browser knows this host.
func (s *Server) onPort(r *http.Request, port string) string {
	return s.config.Scheme() + "://" + net.JoinHostPort(hostOf(r.Host), port)
}

// asAnonymous lets ctx read totals and listings, and nothing else.
func asAnonymous(ctx context.Context) context.Context {
	return auth.WithIdentity(ctx, auth.Identity{Anonymous: true})
}
