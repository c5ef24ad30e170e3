package web

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	"heddle/internal/web/proxy"
	"heddle/internal/web/rest"
)

// An application's own pages never reach a browser from the web port, where their
// scripts could read the session. The browser is handed over to the application's
// port, and gets a cookie there that opens this one application and nothing else.
const (
	appCookie = "heddle-app"
	// appCookieLifetime is counted from the last request.
	appCookieLifetime = time.Hour
	handoverPath      = "/enter"
)

// destination is where /proxy/<application>/ leads: to a relay, or else to another address.
type destination struct {
	app       *heddlev1.App
	relay     *proxy.Relay
	elsewhere string
}

func (s *Server) destination(r *http.Request, appID string) (destination, error) {
	app, err := s.backend.GetApp(r.Context(), &heddlev1.AppRequest{AppId: appID})
	if err != nil {
		return destination{}, err
	}
	viewer, prefix := auth.Caller(r.Context()), "/proxy/"+appID
	tracking, err := proxy.ParseURL(app.TrackingUrl)
	switch {
	case err != nil || strings.HasPrefix(tracking.Path, "/proxy/") && app.Ended():
		own := "/apps/" + app.Id
		if s.hasReport(r, app) {
			own += "/job"
		}
		return destination{elsewhere: own}, nil
	case app.Ended():
		return destination{elsewhere: tracking.String()}, s.backend.Permits(r.Context(), auth.Inspect, app)
	}
	if err := s.backend.Permits(r.Context(), auth.Operate, app); err != nil {
		return destination{}, err
	}
	target, err := s.resolve(r.Context(), app, tracking)
	return destination{app: app, relay: &proxy.Relay{Target: target, Prefix: prefix, Viewer: viewer.User, OnError: unreachable}}, err
}

func (s *Server) resolve(ctx context.Context, app *heddlev1.App, tracking *url.URL) (proxy.Target, error) {
	nodes, err := s.backend.ListNodes(ctx, &heddlev1.Empty{})
	if err != nil {
		return proxy.Target{}, err
	}
	rules := proxy.Rules{Networks: s.config.ProxyNetworks, Daemons: slices.Concat(s.config.Daemons, s.ports.Addresses(), s.backend.PeerPorts(), []string{s.address()})}
	if rules.Claimed, err = s.claimedByOthers(ctx); err != nil {
		return proxy.Target{}, err
	}
	for _, node := range nodes.Nodes {
		rules.Daemons = append(rules.Daemons, node.Info.GetId(), node.Info.GetHttpAddress())
	}
	for _, node := range app.Nodes {
		rules.Hosts = append(rules.Hosts, hostOf(node.NodeId))
	}
	// A master can register before its node has reported the launch.
	if last := len(app.Attempts) - 1; last >= 0 && app.Attempts[last].NodeId != "" {
		rules.Hosts = append(rules.Hosts, hostOf(app.Attempts[last].NodeId))
	}
	target, err := rules.Resolve(ctx, tracking)
	if _, refused := errors.AsType[proxy.Refusal](err); refused {
		return target, status.Errorf(codes.PermissionDenied, "Heddle will not fetch this application's pages: %v.", err)
	} else if err != nil {
		return target, status.Errorf(codes.Unavailable, "The application's pages cannot be found: %v.", err)
	}
	return target, nil
}

// claimedByOthers returns the tracking URLs of the running applications whose pages the viewer may not open.
func (s *Server) claimedByOthers(ctx context.Context) (map[string]string, error) {
	running, err := s.backend.ListApps(ctx, &heddlev1.ListAppsRequest{States: []heddlev1.App_State{heddlev1.App_RUNNING}})
	claimed := map[string]string{}
	for _, app := range running.GetApps() {
		if app.TrackingUrl != "" && s.backend.Permits(ctx, auth.Inspect, app) != nil {
			claimed[app.Id] = app.TrackingUrl
		}
	}
	return claimed, err
}

func unreachable(w http.ResponseWriter, _ *http.Request, err error) {
	http.Error(w, "The application's pages do not answer: "+err.Error(), http.StatusBadGateway)
}

// proxy serves /proxy/<application>/ on the web port.
func (s *Server) proxy(w http.ResponseWriter, r *http.Request) {
	to, err := s.destination(r, r.PathValue("app"))
	switch {
	case err != nil:
		s.fail(w, r, err)
	case to.relay == nil:
		forward(w, r, to.elsewhere)
	case !fromScript(r):
		// The caller sent a bearer token, which a browser never does by itself.
		w.Header().Set("Content-Security-Policy", "sandbox")
		to.relay.ServeHTTP(w, r)
	case r.Method == http.MethodGet && r.URL.RequestURI() != to.relay.Prefix+"/":
		// Any site can link here, and in Spark and Flink a plain link can cancel a job.
		s.render(w, r, http.StatusOK, page{Template: "enter", Title: to.app.Name, Section: "apps", Still: true, Data: []any{to.app, r.URL.RequestURI()}})
	default:
		s.handOver(w, r)
	}
}

func (s *Server) handOver(w http.ResponseWriter, r *http.Request) {
	// The new port listens only at the address that this request reached.
	local := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	port, err := s.ports.Open(r.PathValue("app"), local.IP)
	if err != nil {
		s.fail(w, r, err)
		return
	}
	uri := r.URL.RequestURI()
	query := url.Values{"to": {uri}, "pass": {s.pass("enter "+uri, auth.Caller(r.Context()), handoverLifetime)}}
	forward(w, r, s.onPort(r, strconv.Itoa(port))+handoverPath+"?"+query.Encode())
}

// appPort returns the handler for an application's own port.
func (s *Server) appPort(appID string) http.Handler {
	p := appPort{s, appID, "/proxy/" + appID + "/"}
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+handoverPath, p.enter)
	mux.HandleFunc(p.prefix, p.serve)
	return mux
}

type appPort struct {
	*Server
	appID, prefix string
}

// enter trades a pass for the cookie. It goes on by Refresh, so that the next request comes from this origin.
func (p appPort) enter(w http.ResponseWriter, r *http.Request) {
	uri := r.URL.Query().Get("to")
	viewer, err := p.holder("enter "+uri, r.URL.Query().Get("pass"))
	if err != nil || !strings.HasPrefix(uri, p.prefix) {
		http.Redirect(w, r, p.webURL(r)+p.prefix, http.StatusFound)
		return
	}
	p.setCookie(w, viewer)
	w.Header().Set("Referrer-Policy", "origin")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Refresh", "0; url="+uri)
}

func (p appPort) setCookie(w http.ResponseWriter, viewer auth.Identity) {
	http.SetCookie(w, &http.Cookie{
		Name: appCookie, Value: p.pass("view "+p.appID, viewer, appCookieLifetime), Path: p.prefix,
		HttpOnly: true, Secure: p.config.TLS != nil, SameSite: http.SameSiteStrictMode,
	})
}

func (p appPort) serve(w http.ResponseWriter, r *http.Request) {
	if !p.fromOwnPage(r) {
		http.Redirect(w, r, p.webURL(r)+r.URL.RequestURI(), http.StatusFound)
		return
	}
	viewer, ok := p.viewer(r)
	if !ok {
		http.Error(w, "This view has ended. Open it again at "+p.webURL(r)+p.prefix, http.StatusUnauthorized)
		return
	}
	if r.Header.Get("Service-Worker") != "" {
		http.Error(w, "A service worker would outlive the application.", http.StatusForbidden)
		return
	}
	r = r.WithContext(auth.WithIdentity(r.Context(), viewer))
	to, err := p.destination(r, p.appID)
	switch {
	case err != nil:
		http.Error(w, status.Convert(err).Message(), rest.HTTPStatus(err))
	case to.relay != nil:
		p.setCookie(w, viewer)
		w.Header().Set("Content-Security-Policy", "frame-ancestors 'self'")
		to.relay.ServeHTTP(w, r)
	case strings.HasPrefix(to.elsewhere, "/"):
		http.Redirect(w, r, p.webURL(r)+to.elsewhere, http.StatusFound)
	default:
		http.Redirect(w, r, to.elsewhere, http.StatusFound)
	}
}

// fromOwnPage keeps other applications' pages, to which the browser would lend the cookie, from using it.
// Browsers send Sec-Fetch-Site only over HTTPS and to localhost.
func (p appPort) fromOwnPage(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site == "same-origin"
	}
	origin := p.config.Scheme() + "://" + r.Host
	return r.Header.Get("Origin") == origin || strings.HasPrefix(r.Referer(), origin+"/")
}

func (p appPort) viewer(r *http.Request) (auth.Identity, bool) {
	for _, cookie := range r.CookiesNamed(appCookie) {
		if viewer, err := p.holder("view "+p.appID, cookie.Value); err == nil {
			return viewer, true
		}
	}
	return auth.Identity{}, false
}

func (p appPort) webURL(r *http.Request) string {
	return p.onPort(r, (&url.URL{Host: p.address()}).Port())
}
