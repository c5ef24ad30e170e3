// Package rest serves YARN's /ws/v1/cluster API, with YARN's field names and types.
package rest

import (
	"bufio"
	"context"
	"encoding/json"
	"iter"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
)

// Prefix is the path beneath which the API lives.
const Prefix = "/ws/v1/cluster"

// Backend is the ResourceManager. It takes the caller from the context, decides
// what the caller may do, and answers with shared values that must not be changed.
type Backend interface {
	GetStatus(context.Context, *heddlev1.Empty) (*heddlev1.ClusterStatus, error)
	ListQueues(context.Context, *heddlev1.Empty) (*heddlev1.QueueList, error)
	ListNodes(context.Context, *heddlev1.Empty) (*heddlev1.NodeList, error)
	GetNode(context.Context, *heddlev1.NodeRequest) (*heddlev1.Node, error)
	ListApps(context.Context, *heddlev1.ListAppsRequest) (*heddlev1.AppList, error)
	GetApp(context.Context, *heddlev1.AppRequest) (*heddlev1.App, error)
	KillApp(context.Context, *heddlev1.KillRequest) (*heddlev1.App, error)
	// AddWaits replaces each application that waits by one that says why.
	AddWaits(context.Context, []*heddlev1.App) error
}

// API answers requests whose context already names the caller.
type API struct {
	Backend Backend
	// BaseURL is where the links in replies lead.
	BaseURL string
	// GrantRate returns how many containers were lately granted each second.
	GrantRate func() float64
}

// Handler returns the API's routes.
func (a API) Handler() http.Handler {
	mux := http.NewServeMux()
	for path, read := range map[string]func(*http.Request) (any, error){
		"":                       a.info,
		"/info":                  a.info,
		"/metrics":               a.metrics,
		"/scheduler":             a.scheduler,
		"/nodes":                 a.nodes,
		"/nodes/{id}":            a.node,
		"/apps":                  a.apps,
		"/appstatistics":         a.statistics,
		"/apps/{id}":             a.app,
		"/apps/{id}/appattempts": a.attempts,
		"/apps/{id}/state":       a.state,
	} {
		handler := func(w http.ResponseWriter, r *http.Request) {
			if reply, err := read(r); err != nil {
				WriteError(w, err)
			} else {
				write(w, http.StatusOK, reply)
			}
		}
		mux.HandleFunc("GET "+Prefix+path, handler)
		mux.HandleFunc("GET "+Prefix+path+"/{$}", handler)
	}
	mux.HandleFunc("PUT "+Prefix+"/apps/{id}/state", a.kill)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		WriteError(w, status.Errorf(codes.NotFound, "%s %s is not part of Heddle's REST API", r.Method, r.URL.Path))
	})
	return mux
}

// object is a JSON object that is too small or too rare to be worth a type.
type object = map[string]any

// list is written as {"outer":{"inner":[items]}}, one item at a time, so that
// a long one takes little memory. An empty one is {"outer":{}}, as in YARN.
type list struct {
	outer, inner string
	items        iter.Seq[any]
}

func write(w http.ResponseWriter, code int, reply any) {
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	w.WriteHeader(code)
	long, ok := reply.(list)
	if !ok {
		_ = json.NewEncoder(w).Encode(reply) // It fails only if the caller has gone.
		return
	}
	out := bufio.NewWriterSize(w, 64<<10)
	defer out.Flush()
	encoder := json.NewEncoder(out)
	_, _ = out.WriteString(`{"` + long.outer + `":{`)
	before, end := `"`+long.inner+`":[`, "}}\n"
	for item := range long.items {
		_, _ = out.WriteString(before)
		if encoder.Encode(item) != nil {
			return
		}
		before, end = ",", "]}}\n"
	}
	_, _ = out.WriteString(end)
}

// HTTPStatus returns the HTTP status for an error of the ResourceManager.
func HTTPStatus(err error) int {
	switch status.Code(err) {
	case codes.InvalidArgument, codes.OutOfRange:
		return http.StatusBadRequest
	case codes.Unauthenticated:
		return http.StatusUnauthorized
	case codes.PermissionDenied:
		return http.StatusForbidden
	case codes.NotFound:
		return http.StatusNotFound
	case codes.FailedPrecondition:
		return http.StatusConflict
	case codes.ResourceExhausted:
		return http.StatusTooManyRequests
	case codes.Unavailable:
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

// WriteError answers with err as YARN's RemoteException.
func WriteError(w http.ResponseWriter, err error) {
	code, class := HTTPStatus(err), "org.apache.hadoop.yarn.webapp.WebAppException"
	switch code {
	case http.StatusBadRequest:
		class = "org.apache.hadoop.yarn.webapp.BadRequestException"
	case http.StatusUnauthorized:
		class = "org.apache.hadoop.security.authorize.AuthorizationException"
		w.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusForbidden:
		class = "org.apache.hadoop.yarn.webapp.ForbiddenException"
	case http.StatusNotFound:
		class = "org.apache.hadoop.yarn.webapp.NotFoundException"
	}
	write(w, code, object{"RemoteException": object{
		"exception":     class[strings.LastIndex(class, ".")+1:],
		"message":       status.Convert(err).Message(),
		"javaClassName": class,
	}})
}

func badRequest(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

// values returns the items of a parameter that may be repeated or hold a comma list.
func values(query url.Values, name string) []string {
	var items []string
	for item := range strings.SplitSeq(strings.Join(query[name], ","), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// choices returns a parameter's items, which may come in any case, as allowed spells them.
func choices(query url.Values, name string, allowed []string) ([]string, error) {
	var chosen []string
	for _, item := range values(query, name) {
		i := indexFold(allowed, item)
		if i < 0 {
			return nil, badRequest("%s cannot be %q: choose from %s", name, item, strings.Join(allowed, ", "))
		}
		if !slices.Contains(chosen, allowed[i]) {
			chosen = append(chosen, allowed[i])
		}
	}
	return chosen, nil
}

func indexFold(items []string, want string) int {
	return slices.IndexFunc(items, func(item string) bool { return strings.EqualFold(item, want) })
}

// selects reports whether a filter lets value pass. An empty one lets everything pass.
func selects(filter []string, value string) bool {
	return len(filter) == 0 || indexFold(filter, value) >= 0
}

func percent(part, whole int64) float32 {
	if whole <= 0 {
		return 0
	}
	return float32(100 * float64(part) / float64(whole))
}
