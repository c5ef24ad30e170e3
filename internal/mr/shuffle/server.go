// Package shuffle serves map output from a NodeManager to its job's reducers.
//
// A client sends a magic to the node's own port, starts TLS, and then sends
// requests, each a line of JSON. A reply is a line of JSON, then the runs' bytes.
package shuffle

import (
	"bufio"
	"cmp"
	"crypto/subtle"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"heddle/internal/ids"
	"heddle/internal/mr/records"
	"heddle/internal/nm/service"
)

const (
	// Name is the key of a job's secret in LaunchSpec.service_data.
	Name = "heddle_shuffle"
	// OutputDir is where maps leave their output, in one of LOCAL_DIRS, under their attempt's name.
	OutputDir = "map-output"

	magic = "hshf"
	// idleTimeout ends a connection on which the other side has stopped.
	idleTimeout = 30 * time.Second
	chunkSize   = 256 << 10
	// maxTransfers bounds the memory and files in use. Further requests wait.
	maxTransfers = 128
	// maxJobTransfers keeps one job's slow readers from taking them all.
	maxJobTransfers = maxTransfers / 4
)

type request struct {
	App, Secret, Attempt string
	Partition            int
}

type reply struct {
	Runs  []records.Run
	Error string
	// Gone means that asking again is no use.
	Gone bool
}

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
	batch := &batchingConn{Conn: raw}
	conn := tls.Server(batch, s.tls)
	for requests := bufio.NewReader(conn); ; {
		line, err := requests.ReadSlice('\n')
		var r request
		if err != nil || json.Unmarshal(line, &r) != nil || s.serve(conn, batch, r) != nil {
			return
		}
	}
}

func (s *Server) serve(conn *tls.Conn, batch *batchingConn, r request) error {
	s.mu.Lock()
	app, known := s.apps[r.App]
	s.mu.Unlock()
	answer := json.NewEncoder(conn)
	if !known || subtle.ConstantTimeCompare(app.Data, []byte(r.Secret)) != 1 {
		s.requests.WithLabelValues("refused").Inc()
		return errors.Join(answer.Encode(reply{Error: "the node knows no job with that ID and secret"}), fs.ErrPermission)
	}
	app.transfers <- struct{}{}
	defer func() { <-app.transfers }()
	s.transfers <- struct{}{}
	defer func() { <-s.transfers }()
	_ = conn.SetDeadline(time.Now().Add(idleTimeout))
	file, runs, err := open(app.App, r.Attempt, r.Partition)
	if err != nil {
		s.requests.WithLabelValues("failed").Inc()
		return answer.Encode(reply{Error: err.Error(), Gone: isGone(err)})
	}
	defer file.Close()
	s.requests.WithLabelValues("served").Inc()
	if err := answer.Encode(reply{Runs: runs}); err != nil {
		return err
	}
	return s.send(conn, batch, file, runs)
}

func (s *Server) send(conn *tls.Conn, batch *batchingConn, file *os.File, runs []records.Run) error {
	buffers := transferPool.Get().(*transferBuffers)
	defer transferPool.Put(buffers)
	for _, run := range runs {
		for done := int64(0); done < run.Length; done += chunkSize {
			chunk := buffers.plain[:min(run.Length-done, chunkSize)]
			if _, err := file.ReadAt(chunk, run.Offset+done); err != nil {
				return err
			}
			_ = conn.SetDeadline(time.Now().Add(idleTimeout))
			if err := batch.writeThrough(conn, chunk, buffers.sealed[:0]); err != nil {
				return err
			}
			s.sent.Add(float64(len(chunk)))
		}
	}
	return nil
}

type transferBuffers struct {
	plain  [chunkSize]byte
	sealed [chunkSize + chunkSize/64]byte
}

var transferPool = sync.Pool{New: func() any { return new(transferBuffers) }}

// batchingConn lets many TLS records go out in one system call.
type batchingConn struct {
	net.Conn
	held []byte
}

func (c *batchingConn) Write(p []byte) (int, error) {
	if c.held == nil {
		return c.Conn.Write(p)
	}
	c.held = append(c.held, p...)
	return len(p), nil
}

func (c *batchingConn) writeThrough(conn *tls.Conn, data, scratch []byte) error {
	c.held = scratch
	_, err := conn.Write(data)
	if err == nil {
		_, err = c.Conn.Write(c.held)
	}
	c.held = nil
	return err
}

// isGone tells a lasting failure to open map output from a passing shortage.
func isGone(err error) bool {
	return !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) && !errors.Is(err, syscall.ENOMEM)
}

// open returns an attempt's output, and one partition's runs in it.
func open(app service.App, attempt string, partition int) (*os.File, []records.Run, error) {
	file, info, err := app.Open(path.Join(OutputDir, attempt))
	if err != nil {
		return nil, nil, err
	}
	runs, err := records.ReadIndex(file, info.Size(), partition)
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, runs, nil
}
