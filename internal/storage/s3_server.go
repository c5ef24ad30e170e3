package storage

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/minio/minio-go/v7"

	"heddle/internal/storage/access"
)

// requestTries is how often the client sends one request. It carries a long listing past a stray
// refusal; an outage is waited out by repeating the whole operation.
var requestTries = 4

// s3Server is the connection to the server that holds one bucket.
type s3Server struct {
	patience
	bucket    string
	host      string
	anonymous bool
	// expires is set for temporary keys that cannot be renewed.
	expires   time.Time
	options   minio.Options
	transport *http.Transport
	current   atomic.Pointer[regionalClient]
}

type regionalClient struct {
	*minio.Core
	region string
}

func openS3(a *access.S3, bucket string, c caller) (FS, error) {
	endpoint, err := url.Parse(cmp.Or(a.Endpoint, "https://s3.amazonaws.com"))
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.User != nil || strings.Trim(endpoint.Path, "/") != "" {
		return nil, errors.New("the S3 endpoint (AWS_ENDPOINT_URL) must look like https://HOST or http://HOST:PORT")
	}
	s := &s3Server{bucket: bucket, host: endpoint.Host, anonymous: a.KeyID == ""}
	if a.Renew == nil {
		s.expires = a.Expires
	}
	s.known.Store(c.forJob)
	s.options = minio.Options{Creds: signingKeys(a), Secure: endpoint.Scheme == "https", Transport: s, MaxRetries: requestTries}
	if s.transport, err = minio.DefaultTransport(s.options.Secure); err != nil {
		return nil, err
	}
	s.transport.DialContext = dialServer(silenceLimit)
	if !c.proxy {
		s.transport.Proxy = nil
	}
	return &s3{s}, s.useRegion(a.Region)
}

// RoundTrip notes that the server has answered.
func (s *s3Server) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := s.transport.RoundTrip(request)
	if err == nil {
		s.known.Store(true)
	}
	return response, err
}

func (s *s3Server) useRegion(region string) error {
	options := s.options
	options.Region = region
	core, err := minio.NewCore(s.host, &options)
	if err == nil {
		s.current.Store(&regionalClient{core, region})
	}
	return err
}

func (s *s3Server) URL(path string) string { return "s3://" + s.bucket + path }

func (s *s3Server) Close() error {
	s.transport.CloseIdleConnections()
	return nil
}

// call runs work, which must be safe to repeat, in the bucket's own region and until it meets no outage.
func (s *s3Server) call(ctx context.Context, op, path string, work func(*minio.Core) error) error {
	return s.outlast(ctx, func() error {
		client := s.current.Load()
		err := work(client.Core)
		if region := minio.ToErrorResponse(err).Region; region != "" && region != client.region && s.useRegion(region) == nil {
			err = work(s.current.Load().Core)
		}
		return s.fail(op, path, err)
	})
}

// fail names the path, marks an outage, and turns the server's codes into the errors that callers test for.
func (s *s3Server) fail(op, path string, err error) error {
	if err == nil {
		return nil
	}
	switch response := minio.ToErrorResponse(err); {
	case response.Code == minio.NoSuchBucket:
		err = fmt.Errorf("there is no bucket %q", s.bucket)
	case response.StatusCode == http.StatusNotFound:
		err = fs.ErrNotExist
	case response.StatusCode == http.StatusPreconditionFailed:
		err = fs.ErrExist
	case asksForPatience(response):
		err = outage{fmt.Errorf("the server answers %s: %w", response.Code, err)}
	case response.StatusCode == http.StatusMovedPermanently:
		err = fmt.Errorf("the bucket %q is in another region or at another endpoint: set AWS_REGION or AWS_ENDPOINT_URL", s.bucket)
	case response.Code == "ExpiredToken" || response.StatusCode >= 400 && !s.expires.IsZero() && time.Now().After(s.expires):
		err = fmt.Errorf("%w: the temporary S3 keys have expired, and a job's keys must outlast it", fs.ErrPermission)
	case response.StatusCode == http.StatusForbidden && s.anonymous:
		err = fmt.Errorf("%w: no S3 keys were found in the environment or in ~/.aws; for the role of an instance, set %s=true", fs.ErrPermission, access.EnvInstanceRole)
	case response.StatusCode == http.StatusForbidden:
		// The server's message may repeat the key's ID.
		err = fmt.Errorf("%w (%s)", fs.ErrPermission, response.Code)
	case lostConnection(err):
		err = outage{err}
	}
	return &fs.PathError{Op: op, Path: s.URL(path), Err: err}
}

// asksForPatience also goes by the code, since an answer about many objects, or a slow one, has the status 200.
func asksForPatience(response minio.ErrorResponse) bool {
	return response.StatusCode >= 500 && response.StatusCode != http.StatusNotImplemented && response.StatusCode != http.StatusInsufficientStorage ||
		response.StatusCode == http.StatusTooManyRequests || response.StatusCode == http.StatusRequestTimeout ||
		slices.Contains([]string{"SlowDown", "InternalError", "ServiceUnavailable", "RequestTimeout", "OperationAborted", "ConditionalRequestConflict"}, response.Code)
}

func lostConnection(err error) bool {
	if errors.Is(err, errMetadataAddress) || errors.Is(err, http.ErrSchemeMismatch) || errors.Is(err, context.Canceled) ||
		errors.As(err, new(*tls.CertificateVerificationError)) || errors.As(err, new(tls.RecordHeaderError)) {
		return false
	}
	// An answer that was cut short may show as broken XML.
	return errors.As(err, new(net.Error)) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.As(err, new(*xml.SyntaxError))
}
