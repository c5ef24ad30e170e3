// Package shuffle serves the output of Hadoop's map tasks to Hadoop's reducers, on the node's own port.
package shuffle

import (
	"context"
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"heddle/api/heddlev1"
	"heddle/internal/hadoop/writable"
	"heddle/internal/ids"
	"heddle/internal/nm/service"
)

// Name is the key under which MapReduce sends its job's token, and expects the port.
const Name = "mapreduce_shuffle"

// idleTimeout ends a connection on which the other side has stopped.
const idleTimeout = time.Minute

type job struct {
	service.App
	secret []byte
}

// Server is the auxiliary service. It answers only for jobs that have handed it a token.
type Server struct {
	http http.Server
	port uint64
	log  *zap.Logger
	// hadoopConf is empty while the gateway is off.
	hadoopConf func() map[string][]byte
	// jobs maps an ids.App to its job.
	jobs sync.Map
}

// Name implements service.Service.
func (*Server) Name() string { return Name }

// Start implements service.Service.
func (s *Server) Start(host service.Host) error {
	_, port, err := net.SplitHostPort(host.NodeID)
	if err != nil {
		return err
	}
	if s.port, err = strconv.ParseUint(port, 10, 16); err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /mapOutput", s.serve)
	s.log, s.hadoopConf = host.Log, host.HadoopConf
	s.http = http.Server{Handler: routes, ReadTimeout: idleTimeout, WriteTimeout: idleTimeout, MaxHeaderBytes: 64 << 10}
	listener := host.Listen("GET ")
	go func() { _ = s.http.Serve(listener) }() // it ends with Close
	return nil
}

// AddApp implements service.Service.
func (s *Server) AddApp(app service.App) ([]byte, error) {
	if len(app.Data) == 0 {
		return nil, nil
	}
	token, err := writable.ParseToken(app.Data)
	if err != nil {
		return nil, err
	}
	s.jobs.Store(app.ID, job{app, token.GetPassword()})
	return s.address(), nil
}

func (s *Server) address() []byte { return binary.BigEndian.AppendUint32(nil, uint32(s.port)) }

// Furnish implements service.Furnisher. Tez's tasks tell each other the port, and find it where YARN puts it.
func (s *Server) Furnish(_ context.Context, spec *heddlev1.LaunchSpec) {
	if len(s.hadoopConf()) > 0 {
		spec.Env["NM_AUX_SERVICE_"+Name] = base64.StdEncoding.EncodeToString(s.address())
	}
}

// RemoveApp implements service.Service.
func (s *Server) RemoveApp(id ids.App) { s.jobs.Delete(id) }

// Close implements service.Service.
func (s *Server) Close() error { return s.http.Close() }

func (j job) sign(text string) string {
	mac := hmac.New(sha1.New, j.secret)
	mac.Write([]byte(text))
	return base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

// authenticate returns the job whose secret signed the request's URL.
func (s *Server) authenticate(r *http.Request) (job, bool) {
	id, _ := ids.ParseApp(strings.Replace(r.URL.Query().Get("job"), "job", "application", 1))
	found, _ := s.jobs.Load(id)
	j, known := found.(job)
	return j, known && hmac.Equal([]byte(r.Header.Get("UrlHash")), []byte(j.sign(strconv.FormatUint(s.port, 10)+r.RequestURI)))
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	j, genuine := s.authenticate(r)
	if !genuine {
		http.Error(w, "the request is not signed by a job that runs on this node", http.StatusUnauthorized)
		return
	}
	segments, err := locate(j.App, strings.Split(r.URL.Query().Get("map"), ","), r.URL.Query().Get("reduce"))
	if err != nil {
		s.log.Warn("cannot serve Hadoop map output", zap.Stringer("app", j.ID), zap.Error(err))
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	w.Header().Set("name", "mapreduce")
	w.Header().Set("version", "1.0.0")
	w.Header().Set("ReplyHash", j.sign(r.Header.Get("UrlHash")))
	w.Header().Set("Content-Type", "application/octet-stream")
	for _, segment := range segments {
		if err := segment.send(j.App, patientWriter{w, http.NewResponseController(w)}); err != nil {
			s.log.Info("a Hadoop shuffle transfer broke off", zap.Stringer("app", j.ID), zap.Error(err))
			panic(http.ErrAbortHandler)
		}
	}
}

// patientWriter lets a transfer last for as long as it moves.
type patientWriter struct {
	io.Writer
	control *http.ResponseController
}

func (w patientWriter) Write(data []byte) (int, error) {
	if err := w.control.SetWriteDeadline(time.Now().Add(idleTimeout)); err != nil {
		return 0, err
	}
	return w.Writer.Write(data)
}
