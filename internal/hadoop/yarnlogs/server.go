// Package yarnlogs shows Heddle's logs to `yarn logs`, which reads them in two ways. While an application
// runs it asks each container's node over HTTP, and the gateway names this server as that node. Afterwards it
// reads a TFile for each node from a file system, and this server is that too, over WebHDFS. Nothing is
// stored twice: both are views of the ResourceManager's one way to read logs, which also decides who may.
package yarnlogs

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	"heddle/internal/hadoop/recent"
	"heddle/internal/ids"
)

const (
	// LivePath, followed by a pass, is where the logs of a running application are.
	LivePath = "/yarn-logs/"
	// ReaderClass is the Java class that reads what Root holds.
	ReaderClass = "org.apache.hadoop.yarn.logaggregation.filecontroller.tfile.LogAggregationTFileController"

	rootDir = "/yarn-logs"
)

// Root returns the directory that holds the logs of ended applications, on the web port at address.
func Root(secure bool, address string) string { return scheme(secure) + "://" + address + rootDir }

// TokenKind is the kind of token that Hadoop sends to Root.
func TokenKind(secure bool) string { return strings.ToUpper(scheme(secure)) + " delegation" }

func scheme(secure bool) string {
	if secure {
		return "swebhdfs"
	}
	return "webhdfs"
}

// Source is the ResourceManager. It takes the caller from the context, and its errors are gRPC statuses.
type Source interface {
	GetApp(context.Context, *heddlev1.AppRequest) (*heddlev1.App, error)
	Logs(ctx context.Context, request *heddlev1.LogRequest, send func(*heddlev1.LogChunk) error) error
}

// Readers says who is asking.
type Readers interface {
	// ByPass checks what follows LivePath.
	ByPass(pass string, app ids.App) (auth.Identity, error)
	// ByToken checks a Hadoop token, in the form that it has in a URL.
	ByToken(encoded string) (auth.Identity, error)
}

// Server answers `yarn logs`.
type Server struct {
	source   Source
	readers  Readers
	archives recent.Cache[archiveKey, map[string]*tfile]
}

// NewServer returns a server of the logs in source.
func NewServer(source Source, readers Readers) *Server {
	return &Server{source: source, readers: readers}
}

// Route hands each of the server's paths to handle.
func (s *Server) Route(handle func(pattern string, handler http.Handler)) {
	const container = LivePath + "{pass}/ws/v1/node/containers/{container}/logs"
	// Hadoop's HTTP client asks first whether it has to log in.
	handle("OPTIONS "+LivePath, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	handle("GET "+container, answer(s.listLive))
	handle("GET "+container+"/{file...}", answer(s.sendLive))
	handle("GET /webhdfs/v1"+rootDir+"/{path...}", answer(s.serveArchive))
	handle("GET /webhdfs/v1/{$}", answer(describeFileSystem))
}

func writeJSON(w http.ResponseWriter, code int, value any) error {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	return json.NewEncoder(w).Encode(value)
}
