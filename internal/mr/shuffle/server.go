package shuffle

import (
	"bufio"
	"cmp"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"io"
	"io/fs"
	"net"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"heddle/internal/ids"
	"heddle/internal/mr/records"
	"heddle/internal/nm/service"
)

const (
	// maxTransfers bounds the memory and files in use. Further requests wait.
	maxTransfers = 128
	// maxJobTransfers keeps one job's slow readers from taking them all.
	maxJobTransfers = maxTransfers / 4
)

type job struct {
	service.App
	transfers chan struct{}
}

// Server is the auxiliary service. It keeps no state of its own across a restart.
type Server struct {
	listener  net.Listener
	tls       *tls.Config
	transfers chan struct{}
	sent      prometheus.Counter
	requests  *prometheus.CounterVec
	handlers  sync.WaitGroup
	cache     windowCache

	mu   sync.Mutex
	apps map[string]job
	// conns is nil once the server is closed.
	conns map[net.Conn]bool
}

// New returns a server that has not started.
func New() *Server {
	return &Server{
		apps: map[string]job{}, conns: map[net.Conn]bool{}, transfers: make(chan struct{}, maxTransfers),
		sent: prometheus.NewCounter(prometheus.CounterOpts{Name: "heddle_nm_shuffle_sent_bytes_total", Help: "Map output sent to reducers."}),
		requests: prometheus.NewCounterVec(
			prometheus.CounterOpts{Name: "heddle_nm_shuffle_requests_total", Help: "Requests for map output, by result."}, []string{"result"}),
	}
}

// Name implements service.Service.
func (*Server) Name() string { return Name }

// Start implements service.Service.
func (s *Server) Start(host service.Host) error {
	if err := errors.Join(host.Metrics.Register(s.sent), host.Metrics.Register(s.requests)); err != nil {
		return err
	}
	s.listener, s.tls = host.Listen(magic), host.TLS.Clone()
	s.tls.NextProtos, s.tls.DynamicRecordSizingDisabled = nil, true
	s.handlers.Go(func() {
		for {
			conn, err := s.listener.Accept()
			if err != nil {
				return
			}
			s.handlers.Go(func() { s.handle(conn) })
		}
	})
	return nil
}

// AddApp implements service.Service.
func (s *Server) AddApp(app service.App) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(app.Data) > 0 {
		id := app.ID.String()
		s.apps[id] = job{app, cmp.Or(s.apps[id].transfers, make(chan struct{}, maxJobTransfers))}
	}
	return nil, nil
}

// RemoveApp implements service.Service.
func (s *Server) RemoveApp(id ids.App) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.apps, id.String())
	s.cache.forget(id)
}

// Close implements service.Service.
func (s *Server) Close() error {
	err := s.listener.Close()
	s.mu.Lock()
	for conn := range s.conns {
		conn.Close()
	}
	s.conns = nil
	s.mu.Unlock()
	s.handlers.Wait()
	return err
}

// track adds or removes a connection, and reports whether the server is open.
func (s *Server) track(conn net.Conn, add bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if add && s.conns != nil {
		s.conns[conn] = true
	} else {
		delete(s.conns, conn)
	}
	return s.conns != nil
}

func (s *Server) handle(raw net.Conn) {
	defer raw.Close()
	defer s.track(raw, false)
	_ = raw.SetDeadline(time.Now().Add(idleTimeout))
	if _, err := io.CopyN(io.Discard, raw, int64(len(magic))); err != nil || !s.track(raw, true) {
		return
	}
	out := newSender(raw, s.tls, s.sent)
	for in := bufio.NewReader(out.conn); ; {
		r, err := readRequest(in)
		if err != nil || s.serve(out, r) != nil {
			return
		}
	}
}

func (s *Server) serve(out *sender, r request) error {
	s.mu.Lock()
	app, known := s.apps[r.App]
	s.mu.Unlock()
	switch {
	case !known || subtle.ConstantTimeCompare(app.Data, []byte(r.Secret)) != 1:
		s.requests.WithLabelValues("refused").Inc()
		return errors.Join(out.reply(reply{Error: "the node knows no job with that ID and secret"}), fs.ErrPermission)
	case r.Version < batchVersion:
		return s.inTurn(app, out, func() error { return s.sendOne(out, app, r) })
	}
	err := out.reply(reply{Version: batchVersion})
	for attempts := r.attempts; err == nil && len(attempts) > 0; {
		// A turn ends after about a chunk, so that a long answer keeps nobody else waiting.
		err = s.inTurn(app, out, func() (err error) {
			served, start := 0, out.total
			for ; err == nil && len(attempts) > 0 && out.total-start < chunkSize; attempts = attempts[1:] {
				var found bool
				if found, err = s.sendShare(out, app, r, attempts[0]); found {
					served++
				}
			}
			s.requests.WithLabelValues("served").Add(float64(served))
			return err
		})
	}
	return err
}

// inTurn runs send once there is room for another transfer, and then flushes.
func (s *Server) inTurn(app job, out *sender, send func() error) error {
	app.transfers <- struct{}{}
	defer func() { <-app.transfers }()
	s.transfers <- struct{}{}
	defer func() { <-s.transfers }()
	return out.buffered(send)
}

// sendShare answers for one attempt of a batch.
func (s *Server) sendShare(out *sender, app job, r request, attempt string) (found bool, err error) {
	key := windowOf(app.ID, attempt, r.Partition)
	if share := s.cache.take(key, r.Partition); share != nil {
		return true, out.write(share)
	}
	file, index, err := open(app.App, attempt)
	var runs []records.Run
	if err == nil {
		defer file.Close()
		if share := s.cache.load(key, r.Partition, file, index); share != nil {
			return true, out.write(share)
		}
		runs, err = index.Runs(r.Partition)
	}
	if err != nil {
		s.requests.WithLabelValues("failed").Inc()
		return false, out.write(appendFailure(nil, err))
	}
	if r.Local && size(runs) >= MinInPlace {
		return true, out.write([]byte{shareInPlace})
	}
	if err := out.write(appendHeading(nil, runs)); err != nil {
		return false, err
	}
	return true, out.copy(file, runs)
}

// sendOne answers a request of version 1.
func (s *Server) sendOne(out *sender, app job, r request) error {
	file, runs, err := openPartition(app.App, r.Attempt, r.Partition)
	if err != nil {
		s.requests.WithLabelValues("failed").Inc()
		return out.reply(reply{Error: err.Error(), Gone: isGone(err)})
	}
	defer file.Close()
	s.requests.WithLabelValues("served").Inc()
	if err := out.reply(reply{Runs: runs}); err != nil {
		return err
	}
	return out.copy(file, runs)
}
