package storagetest

import (
	"bytes"
	"crypto/md5"
	"crypto/rand"
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// Fault is what a mock server does to one request.
type Fault int

// The faults. After LoseAnswer and HangUp the request has taken effect.
const (
	None Fault = iota
	Throttle
	LoseAnswer
	HangUp
)

// S3 is a mock server on loopback with one bucket, named "bucket". Like Amazon's, and unlike
// those built on a file system, it takes keys as they are. It checks no signature but its region.
type S3 struct {
	*httptest.Server

	mu      sync.Mutex
	region  string
	fault   func(*http.Request) Fault
	objects map[string]object
	uploads map[string]upload
}

type object struct {
	content  []byte
	etag     string
	modified time.Time
	maker    string
}

type upload struct {
	key   string
	parts map[int][]byte
	// sent counts the times that each part arrived. SeaweedFS lists it that often, and so does the mock.
	sent map[int]int
}

// StartS3 runs a server whose bucket is in a region, until the test ends.
func StartS3(t *testing.T, region string) *S3 {
	s := &S3{region: region, objects: map[string]object{}, uploads: map[string]upload{}}
	s.Server = httptest.NewServer(s)
	t.Cleanup(s.Close)
	return s
}

// Env is what a client needs.
func (s *S3) Env() []string {
	return []string{"AWS_ENDPOINT_URL=" + s.URL, "AWS_REGION=us-east-1", "AWS_ACCESS_KEY_ID=id", "AWS_SECRET_ACCESS_KEY=key"}
}

// Use lets the test's own process reach the server.
func (s *S3) Use(t *testing.T) {
	for _, variable := range s.Env() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}

// SetFault has fault decide about each request, one at a time. With nil, all are served.
func (s *S3) SetFault(fault func(*http.Request) Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

// Put stores an object, past any fault.
func (s *S3) Put(key, content string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.objects[key] = newObject([]byte(content), "")
}

// Objects returns the content of each key that has a prefix, and the number of such keys' unfinished uploads.
func (s *S3) Objects(prefix string) (objects map[string]string, uploads int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	objects = map[string]string{}
	for key, o := range s.objects {
		if strings.HasPrefix(key, prefix) {
			objects[key] = string(o.content)
		}
	}
	for _, u := range s.uploads {
		if strings.HasPrefix(u.key, prefix) {
			uploads++
		}
	}
	return objects, uploads
}

func newObject(content []byte, maker string) object {
	return object{content, fmt.Sprintf(`"%x"`, md5.Sum(content)), time.Now(), maker}
}

func (s *S3) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	answer, fault := s.answer(r, body)
	if fault == Throttle || fault == LoseAnswer {
		refuse(w, http.StatusServiceUnavailable, "SlowDown")
		return
	}
	maps.Copy(w.Header(), answer.Header())
	if fault == HangUp {
		if half := answer.Body.Bytes()[:answer.Body.Len()/2]; len(half) > 0 {
			w.WriteHeader(answer.Code)
			_, _ = w.Write(half)
			w.(http.Flusher).Flush()
		}
		panic(http.ErrAbortHandler)
	}
	w.WriteHeader(answer.Code)
	_, _ = w.Write(answer.Body.Bytes())
}

func (s *S3) answer(r *http.Request, body []byte) (w *httptest.ResponseRecorder, fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w = httptest.NewRecorder(); s.fault != nil {
		fault = s.fault(r)
	}
	key, query := strings.TrimPrefix(r.URL.Path, "/bucket/"), r.URL.Query()
	switch {
	case fault == Throttle:
	case !strings.Contains(r.Header.Get("Authorization"), "/"+s.region+"/s3/"):
		w.Header().Set("X-Amz-Bucket-Region", s.region)
		refuse(w, http.StatusMovedPermanently, "PermanentRedirect")
	case query.Has("uploads") || query.Has("uploadId"):
		s.multipart(w, r, key, body)
	case query.Has("list-type"):
		s.list(w, query.Get("prefix"), query.Get("delimiter"))
	case query.Has("delete"):
		var request struct{ Object []struct{ Key string } }
		_ = xml.Unmarshal(body, &request)
		for _, o := range request.Object {
			delete(s.objects, o.Key)
		}
		fmt.Fprint(w, "<DeleteResult/>")
	default:
		s.object(w, r, key, body)
	}
	return w, fault
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>The mock server says so.</Message></Error>", code)
}

func (s *S3) object(w http.ResponseWriter, r *http.Request, key string, body []byte) {
	switch o, exists := s.objects[key]; {
	case r.Method == http.MethodPut && exists && r.Header.Get("If-None-Match") == "*":
		refuse(w, http.StatusPreconditionFailed, "PreconditionFailed")
	case r.Method == http.MethodPut:
		s.objects[key] = newObject(body, r.Header.Get("X-Amz-Meta-Heddle-Maker"))
	case r.Method == http.MethodDelete:
		delete(s.objects, key)
		w.WriteHeader(http.StatusNoContent)
	case !exists:
		refuse(w, http.StatusNotFound, "NoSuchKey")
	default:
		w.Header().Set("ETag", o.etag)
		w.Header().Set("X-Amz-Meta-Heddle-Maker", o.maker)
		http.ServeContent(w, r, "", o.modified, bytes.NewReader(o.content))
	}
}

func escaped(text string) string {
	var out strings.Builder
	_ = xml.EscapeText(&out, []byte(text))
	return out.String()
}

func (s *S3) list(w io.Writer, prefix, delimiter string) {
	fmt.Fprint(w, "<ListBucketResult>")
	var last string
	for _, key := range slices.Sorted(maps.Keys(s.objects)) {
		rest, beneath := strings.CutPrefix(key, prefix)
		name, _, deeper := strings.Cut(rest, "/")
		if o := s.objects[key]; beneath && (!deeper || delimiter == "") {
			fmt.Fprintf(w, "<Contents><Key>%s</Key><Size>%d</Size><ETag>%s</ETag><LastModified>%s</LastModified></Contents>",
				escaped(key), len(o.content), o.etag, o.modified.UTC().Format(time.RFC3339))
		} else if dir := prefix + name + "/"; beneath && dir != last {
			fmt.Fprintf(w, "<CommonPrefixes><Prefix>%s</Prefix></CommonPrefixes>", escaped(dir))
			last = dir
		}
	}
	fmt.Fprint(w, "</ListBucketResult>")
}

func (s *S3) multipart(w http.ResponseWriter, r *http.Request, key string, body []byte) {
	query := r.URL.Query()
	id := query.Get("uploadId")
	switch u, exists := s.uploads[id]; {
	case id == "" && r.Method == http.MethodPost:
		id = rand.Text()
		s.uploads[id] = upload{key, map[int][]byte{}, map[int]int{}}
		fmt.Fprintf(w, "<InitiateMultipartUploadResult><UploadId>%s</UploadId></InitiateMultipartUploadResult>", id)
	case id == "":
		fmt.Fprint(w, "<ListMultipartUploadsResult>")
		for id, u := range s.uploads {
			if strings.HasPrefix(u.key, query.Get("prefix")) {
				fmt.Fprintf(w, "<Upload><Key>%s</Key><UploadId>%s</UploadId></Upload>", escaped(u.key), id)
			}
		}
		fmt.Fprint(w, "</ListMultipartUploadsResult>")
	case !exists:
		refuse(w, http.StatusNotFound, "NoSuchUpload")
	case r.Method == http.MethodPut:
		number, _ := strconv.Atoi(query.Get("partNumber"))
		u.parts[number] = body
		u.sent[number]++
	case r.Method == http.MethodGet:
		fmt.Fprint(w, "<ListPartsResult>")
		for _, number := range slices.Sorted(maps.Keys(u.parts)) {
			for range u.sent[number] {
				fmt.Fprintf(w, "<Part><PartNumber>%d</PartNumber><Size>%d</Size></Part>", number, len(u.parts[number]))
			}
		}
		fmt.Fprint(w, "</ListPartsResult>")
	case r.Method == http.MethodPost:
		var content []byte
		for _, number := range slices.Sorted(maps.Keys(u.parts)) {
			content = append(content, u.parts[number]...)
		}
		s.objects[key] = newObject(content, "")
		delete(s.uploads, id)
		fmt.Fprint(w, "<CompleteMultipartUploadResult><Bucket>bucket</Bucket></CompleteMultipartUploadResult>")
	default:
		delete(s.uploads, id)
		w.WriteHeader(http.StatusNoContent)
	}
}
