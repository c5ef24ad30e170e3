package storage

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/colinmarc/hdfs/v2"
	"github.com/colinmarc/hdfs/v2/hadoopconf"

	"heddle/internal/storage/access"
)

// nameService is the connection to the NameNodes of one HDFS. The client moves among them by itself.
type nameService struct {
	patience
	authority string
	options   hdfs.ClientOptions
	dataNodes *dataNodes
	web       *webHDFS
	// life ends with Close, and every connection with it.
	life context.Context
	end  context.CancelFunc

	mu       sync.Mutex
	client   *hdfs.Client
	defaults hdfs.ServerDefaults
}

func newNameService(life context.Context, a *access.HDFS, authority string) (*nameService, error) {
	s := &nameService{authority: authority, options: hdfs.ClientOptionsFromConf(a.Conf)}
	var err error
	if s.options.Token, err = delegationToken(a); err != nil {
		return nil, err
	}
	if s.options.Addresses = hadoopconf.HadoopConf(a.Conf).NamenodesForNameservice(authority); s.options.Addresses == nil {
		s.options.Addresses = []string{authority}
	}
	for i, address := range s.options.Addresses {
		if _, _, noPort := net.SplitHostPort(address); noPort != nil {
			s.options.Addresses[i] += ":8020"
		}
	}
	silence := silenceLimit
	if ms, _ := strconv.Atoi(a.Conf["dfs.client.socket-timeout"]); ms > 0 {
		silence = time.Duration(ms) * time.Millisecond
	}
	s.life, s.end = context.WithCancel(life)
	s.dataNodes = &dataNodes{byName: s.options.UseDatanodeHostname}
	s.options.User, s.options.DatanodeDialFunc = a.User, dialWithin(s.life, silence)
	s.options.NamenodeDialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dialWithin(s.life, silence)(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &nameNodeConn{Conn: conn, service: s}, nil
	}
	s.web = &webHDFS{
		client: &http.Client{Transport: &http.Transport{DialContext: dialServer(silence)}, Timeout: 10 * time.Second},
		user:   a.User, addresses: webAddresses(a.Conf, s.options.Addresses),
	}
	return s, nil
}

func delegationToken(a *access.HDFS) (token *hdfs.Token, err error) {
	switch {
	case a.TokenFile != nil:
		tokens, err := hdfs.ParseCredentials(a.TokenFile)
		if err != nil {
			return nil, fmt.Errorf("the file in HADOOP_TOKEN_FILE_LOCATION: %w", err)
		}
		return tokens.GetToken(hdfs.HDFSDelegationTokenKind)
	case a.Token != nil:
		err = json.Unmarshal(a.Token, &token)
	case a.NeedsToken():
		err = errors.New("this HDFS uses Kerberos: get a token with `hdfs fetchdt`, and name its file in HADOOP_TOKEN_FILE_LOCATION")
	}
	return token, err
}

func (s *nameService) URL(path string) string { return "hdfs://" + s.authority + path }

func (s *nameService) Close() error {
	s.end()
	s.web.client.CloseIdleConnections()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client != nil {
		_ = s.client.Close() // Its connection has ended already.
		s.client = nil
	}
	return nil
}

func (s *nameService) connected() (*hdfs.Client, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.life.Err(); err != nil || s.client != nil {
		return s.client, err
	}
	client, err := hdfs.NewClient(s.options)
	if err != nil {
		return nil, err
	}
	// The client keeps these without a lock, so they are fetched before it is shared.
	if s.defaults, err = client.ServerDefaults(); err != nil {
		client.Close()
		return nil, err
	}
	s.client = client
	return client, nil
}

// call runs work, which must be safe to repeat, until it meets no outage.
func (s *nameService) call(ctx context.Context, op, path string, work func(*hdfs.Client) error) error {
	return s.outlast(ctx, func() error {
		client, err := s.connected()
		if err == nil {
			err = work(client)
		}
		return s.fail(op, path, err)
	})
}

type hdfsError interface {
	error
	hdfs.Error
}

// fail names the path, marks an outage, and cuts a Java exception down to its message.
func (s *nameService) fail(op, path string, err error) error {
	if err == nil {
		return nil
	}
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	passes := s.life.Err() == nil && mayPass(err)
	if remote, ok := errors.AsType[hdfsError](err); ok {
		message, _, _ := strings.Cut(remote.Message(), "\n")
		if err = errors.New(cmp.Or(message, remote.Exception())); remote.Exception() == "java.io.FileNotFoundException" {
			err = fs.ErrNotExist
		}
	} else if errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("%w to the HDFS user %s", err, s.options.User)
	}
	if passes {
		err = outage{err}
	}
	return &fs.PathError{Op: op, Path: s.URL(path), Err: err}
}

// mayPass takes a NameNode's answer as final unless it asks for patience, and any other failure as passing unless
// it is known not to be. The client turns the causes of a failed connection into text, so some are known by that.
func mayPass(err error) bool {
	mentions := func(text string, any ...string) bool {
		return slices.ContainsFunc(any, func(part string) bool { return strings.Contains(text, part) })
	}
	busy := []string{"StandbyException", "RetriableException", "SafeModeException", "NotReplicatedYetException"}
	if remote, ok := errors.AsType[hdfsError](err); ok {
		return mentions(remote.Exception(), busy...) || mentions(remote.Message(), "could only be written to", "could only be replicated to")
	}
	final := []error{fs.ErrNotExist, fs.ErrExist, fs.ErrPermission, fs.ErrInvalid, syscall.ENOSPC, ErrChanged, errUnsupported}
	if slices.ContainsFunc(final, func(target error) bool { return errors.Is(err, target) }) {
		return false
	}
	return !mentions(err.Error(), errNotNameNode.Error(), errMetadataAddress.Error(), "InvalidToken", "AccessControlException", "SaslException",
		"is a directory", "not a directory", "invalid port")
}
