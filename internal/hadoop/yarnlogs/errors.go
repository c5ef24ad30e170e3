package yarnlogs

import (
	"cmp"
	"net/http"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// failure is how an error looks to Hadoop's clients, which rebuild the Java class.
type failure struct {
	code  int
	class string
}

var failures = map[codes.Code]failure{
	codes.NotFound:         {http.StatusNotFound, "java.io.FileNotFoundException"},
	codes.InvalidArgument:  {http.StatusBadRequest, "java.io.IOException"},
	codes.PermissionDenied: {http.StatusForbidden, "org.apache.hadoop.security.AccessControlException"},
	// With 401 a client would print no message.
	codes.Unauthenticated: {http.StatusForbidden, "org.apache.hadoop.security.AccessControlException"},
}

// answer is a handler that may fail.
type answer func(http.ResponseWriter, *http.Request) error

func (a answer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := a(w, r)
	if err == nil {
		return
	}
	if w.Header().Get("Content-Type") != "" {
		panic(http.ErrAbortHandler) // A clean end would pass a cut file off as whole.
	}
	f := cmp.Or(failures[status.Code(err)], failure{http.StatusServiceUnavailable, "java.io.IOException"})
	_ = writeJSON(w, f.code, map[string]any{"RemoteException": map[string]string{ // the client may be gone
		"exception": f.class[strings.LastIndexByte(f.class, '.')+1:], "javaClassName": f.class, "message": status.Convert(err).Message(),
	}})
}
