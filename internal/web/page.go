package web

import (
	"bytes"
	"errors"
	"net/http"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/internal/auth"
	"heddle/internal/web/rest"
)

// page is what the layout needs. Template names the part between its top and bottom, which gets Data.
type page struct {
	Template string
	Title    string
	// Section is the navigation's current entry.
	Section string
	// Still stops the browser from fetching the page again every few seconds.
	Still bool
	Data  any

	Viewer auth.Identity
	// Session is handed to the browser, once, at sign-in.
	Session string
}

type pageBuilder func(*http.Request) (page, error)

func (s *Server) show(build pageBuilder) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		defer s.takeTurn(r.Context())()
		if built, err := build(r); err != nil {
			s.fail(w, r, err)
		} else {
			s.render(w, r, http.StatusOK, built)
		}
	}
}

// problem is the content of the error page.
type problem struct{ Title, Message string }

func (s *Server) fail(w http.ResponseWriter, r *http.Request, err error) {
	s.failWith(w, r, rest.HTTPStatus(err), status.Convert(err).Message())
}

func (s *Server) failWith(w http.ResponseWriter, r *http.Request, code int, message string) {
	title := http.StatusText(code)
	s.render(w, r, code, page{Template: "problem", Title: title, Still: r.Method != http.MethodGet, Data: problem{title, message}})
}

func (s *Server) render(w http.ResponseWriter, r *http.Request, code int, p page) {
	p.Viewer = auth.Caller(r.Context())
	var out bytes.Buffer
	all := s.templates()
	if err := errors.Join(all.ExecuteTemplate(&out, "top", p), all.ExecuteTemplate(&out, p.Template, p.Data), all.ExecuteTemplate(&out, "bottom", p)); err != nil {
		s.log.Error("cannot render a page", zap.String("page", p.Template), zap.Error(err))
		http.Error(w, "The page cannot be shown. The ResourceManager's log says why.", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(code)
	_, _ = out.WriteTo(w) // It fails only if the browser has gone.
}

func missingPage(r *http.Request) (page, error) {
	return page{}, status.Errorf(codes.NotFound, "There is no page at %s.", r.URL.Path)
}
