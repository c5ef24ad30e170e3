package web

import (
	"context"
	"io"
	"mime"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	"heddle/internal/ids"
)

// windowBytes is how much of a file the viewer shows at once.
const windowBytes = 128 << 10

type logsView struct {
	Container string
	Files     []*heddlev1.LogChunk
	// Missing says which files cannot be read, and why.
	Missing []string

	// The rest describes the part of one file that is shown.
	File           *heddlev1.LogChunk
	Text           string
	From, To, Size int64
	Earlier        int64
	AtEnd          bool
}

func logRequest(r *http.Request) (*heddlev1.LogRequest, error) {
	id, err := ids.ParseContainer(r.PathValue("container"))
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return &heddlev1.LogRequest{AppId: id.Attempt.App.String(), ContainerIds: []string{id.String()}}, nil
}

// fileRequest reads the parameter "start" as YARN does: an offset, or if negative a distance from the end.
func fileRequest(r *http.Request, start int64) (*heddlev1.LogRequest, error) {
	request, err := logRequest(r)
	if err != nil {
		return nil, err
	}
	if text := r.URL.Query().Get("start"); text != "" {
		if start, err = strconv.ParseInt(text, 10, 63); err != nil {
			return nil, status.Errorf(codes.InvalidArgument, "start must be a number of bytes, not %q", text)
		}
	}
	request.Files, request.Offset, request.TailBytes = []string{r.PathValue("file")}, max(0, start), max(0, -start)
	return request, nil
}

func (s *Server) listLogs(r *http.Request) (*logsView, error) {
	request, err := logRequest(r)
	if err != nil {
		return nil, err
	}
	request.ListOnly = true
	view := &logsView{Container: request.ContainerIds[0]}
	return view, s.backend.Logs(r.Context(), request, func(chunk *heddlev1.LogChunk) error {
		if chunk.Missing != "" {
			view.Missing = append(view.Missing, chunk.Missing)
		}
		if chunk.File != "" && !slices.ContainsFunc(view.Files, func(f *heddlev1.LogChunk) bool { return f.File == chunk.File }) {
			view.Files = append(view.Files, chunk)
		}
		return nil
	})
}

func (s *Server) logsPage(r *http.Request) (page, error) {
	view, err := s.listLogs(r)
	return page{Template: "logs", Title: "Logs", Section: "apps", Data: view}, err
}

func (s *Server) logViewer(r *http.Request) (page, error) {
	view, err := s.listLogs(r)
	if err != nil {
		return page{}, err
	}
	name := r.PathValue("file")
	i := slices.IndexFunc(view.Files, func(f *heddlev1.LogChunk) bool { return f.File == name })
	if i < 0 {
		return page{}, status.Errorf(codes.NotFound, "%s has no log file %q. %s", view.Container, name, strings.Join(view.Missing, " "))
	}
	request, err := fileRequest(r, -windowBytes)
	if err != nil {
		return page{}, err
	}
	view.File, view.AtEnd = view.Files[i], request.TailBytes > 0
	if request.TailBytes = min(request.TailBytes, windowBytes); !view.AtEnd {
		request.Length = windowBytes
	}
	err = s.readWindow(r.Context(), request, view)
	return page{Template: "log", Title: name, Section: "apps", Still: true, Data: view}, err
}

func (s *Server) readWindow(ctx context.Context, request *heddlev1.LogRequest, view *logsView) error {
	var text strings.Builder
	err := s.backend.Logs(ctx, request, func(chunk *heddlev1.LogChunk) error {
		if text.Len() == 0 {
			view.From = chunk.Offset
		}
		view.To, view.Size = max(view.To, chunk.Offset+int64(len(chunk.Data))+chunk.MissingBytes), max(view.Size, chunk.Size)
		return writeChunk(&text, chunk)
	})
	view.Text, view.Earlier = strings.ToValidUTF8(text.String(), "\ufffd"), max(0, view.From-windowBytes)
	return err
}

func writeChunk(w io.Writer, chunk *heddlev1.LogChunk) (err error) {
	_, err = w.Write(chunk.Text())
	return err
}

// logFile serves the viewer or, for ?raw and ?download, the file itself. A browser
// saves a file only by visiting it, without the session, so it gets a pass for that one.
func (s *Server) logFile(w http.ResponseWriter, r *http.Request) {
	query, purpose := r.URL.Query(), "download "+r.URL.Path
	if viewer, err := s.holder(purpose, query.Get("pass")); err == nil {
		s.streamLog(w, r.WithContext(auth.WithIdentity(r.Context(), viewer)), true)
		return
	}
	s.signedIn(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.PathValue("file") == "":
			s.show(s.logsPage)(w, r)
		case query.Has("download") && fromScript(r):
			forward(w, r, r.URL.EscapedPath()+"?download&pass="+url.QueryEscape(s.pass(purpose, auth.Caller(r.Context()), handoverLifetime)))
		case query.Has("download") || query.Has("raw"):
			s.streamLog(w, r, query.Has("download"))
		default:
			s.show(s.logViewer)(w, r)
		}
	})(w, r)
}

func (s *Server) streamLog(w http.ResponseWriter, r *http.Request, save bool) {
	request, err := fileRequest(r, 0)
	if err != nil {
		s.fail(w, r, err)
		return
	}
	request.Follow = r.URL.Query().Has("follow")
	started := false
	err = s.backend.Logs(r.Context(), request, func(chunk *heddlev1.LogChunk) error {
		if !started {
			w.Header().Set("Content-Type", "text/plain; charset=utf-8")
			if save {
				name := request.ContainerIds[0] + "-" + path.Base(request.Files[0])
				w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
			}
			started = true
		}
		if err := writeChunk(w, chunk); err != nil {
			return err
		}
		return http.NewResponseController(w).Flush()
	})
	switch {
	case err != nil && started:
		panic(http.ErrAbortHandler) // A clean end would pass a cut file off as whole.
	case err != nil:
		s.fail(w, r, err)
	case !started:
		s.fail(w, r, status.Errorf(codes.NotFound, "%s has no log file %q.", request.ContainerIds[0], request.Files[0]))
	}
}
