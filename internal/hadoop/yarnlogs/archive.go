package yarnlogs

import (
	"cmp"
	"context"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	"heddle/internal/ids"
	"heddle/internal/retry"
)

const (
	// endPatience is how long the last containers of an application get to write their last lines.
	endPatience = 30 * time.Second
	endPause    = 100 * time.Millisecond
	// Logs are kept in memory up to this much in all, which spares most readings a second pass.
	keptBytes = 8 << 20
	// problemsName is the container and the file under which a whole node's missing logs are explained.
	problemsName = "missing"
)

// archiveKey keeps what was read with one caller's rights from the others.
type archiveKey struct {
	app     ids.App
	tokenID string
}

// serveArchive serves USER/SUFFIX/APPLICATION/NODE, the layout that every Hadoop looks for. The first two mean nothing here.
func (s *Server) serveArchive(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	reader, err := s.readers.ByToken(query.Get("delegation"))
	if err != nil {
		return err
	}
	notFound := status.Errorf(codes.NotFound, "Heddle has no logs at %s", r.PathValue("path"))
	parts := append(strings.SplitN(r.PathValue("path"), "/", 4), "", "", "")
	app, err := ids.ParseApp(parts[2])
	if err != nil {
		return notFound
	}
	ctx := auth.WithIdentity(r.Context(), reader)
	files, err := s.archives.Get(archiveKey{app, reader.TokenID}, func() (map[string]*tfile, error) { return s.layOut(ctx, app) })
	if err != nil {
		return err
	}
	node, op := parts[3], strings.ToUpper(query.Get("op"))
	switch file := files[node]; {
	case node != "" && file == nil:
		return notFound
	case op == "GETFILESTATUS":
		return writeJSON(w, http.StatusOK, map[string]any{"FileStatus": fileStatus("", file, reader.User)})
	case op == "LISTSTATUS" && file == nil:
		list := []any{}
		for _, name := range slices.Sorted(maps.Keys(files)) {
			list = append(list, fileStatus(name, files[name], reader.User))
		}
		return writeJSON(w, http.StatusOK, map[string]any{"FileStatuses": map[string]any{"FileStatus": list}})
	case op == "OPEN" && file != nil:
		return s.open(w, r.WithContext(ctx), app, file)
	}
	return status.Errorf(codes.InvalidArgument, "Heddle does not support %.40s on its logs", op)
}

// describeFileSystem answers both of the questions that Hadoop asks before it opens a file. It tells nothing about the cluster.
func describeFileSystem(w http.ResponseWriter, _ *http.Request) error {
	return writeJSON(w, http.StatusOK, map[string]any{"Path": rootDir, "FsServerDefaults": map[string]any{
		"blockSize": 128 << 20, "bytesPerChecksum": 512, "writePacketSize": 64 << 10, "replication": 1, "fileBufferSize": 64 << 10,
		"encryptDataTransfer": false, "trashInterval": 0, "checksumType": 0,
	}})
}

// fileStatus describes a file, or a directory if file is nil.
func fileStatus(name string, file *tfile, owner string) map[string]any {
	entry := map[string]any{
		"pathSuffix": name, "type": "DIRECTORY", "permission": "555", "owner": owner, "group": owner,
		"length": 0, "modificationTime": 0, "accessTime": 0, "blockSize": 128 << 20, "replication": 1,
	}
	if file != nil {
		entry["type"], entry["permission"], entry["length"], entry["modificationTime"] = "FILE", "444", file.size, file.modifiedAtMs
	}
	return entry
}

// open sends a range of a file.
func (s *Server) open(w http.ResponseWriter, r *http.Request, app ids.App, file *tfile) error {
	query := r.URL.Query()
	// Hadoop's client insists on one redirect.
	if !query.Has("data") {
		here := "http://" + r.Host
		if r.TLS != nil {
			here = "https://" + r.Host
		}
		http.Redirect(w, r, here+r.URL.RequestURI()+"&data=true", http.StatusTemporaryRedirect)
		return nil
	}
	offset, offsetErr := strconv.ParseUint(cmp.Or(query.Get("offset"), "0"), 10, 63)
	length, lengthErr := strconv.ParseUint(cmp.Or(query.Get("length"), strconv.Itoa(math.MaxInt64)), 10, 63)
	if offsetErr != nil || lengthErr != nil || int64(offset) > file.size {
		return status.Error(codes.InvalidArgument, "the offset or length is not within the file")
	}
	count := min(int64(length), file.size-int64(offset))
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.FormatInt(count, 10))
	return file.writeRange(w, int64(offset), count, func(part span, send func([]byte) error) error {
		request := &heddlev1.LogRequest{
			AppId: app.String(), ContainerIds: []string{part.container}, Files: []string{part.file}, Offset: part.offset, Length: part.length,
		}
		return s.source.Logs(r.Context(), request, func(chunk *heddlev1.LogChunk) error { return send(chunk.Data) })
	})
}

// layOut reads an application's logs once to learn their lengths, which a TFile has to give first. It returns a file for each node.
func (s *Server) layOut(ctx context.Context, app ids.App) (map[string]*tfile, error) {
	if err := s.awaitEnd(ctx, app); err != nil {
		return nil, err
	}
	nodes, room := map[string]*nodeLogs{}, keptBytes
	err := s.source.Logs(ctx, &heddlev1.LogRequest{AppId: app.String()}, func(chunk *heddlev1.LogChunk) error {
		name := strings.ReplaceAll(cmp.Or(chunk.NodeId, problemsName), ":", "_")
		if nodes[name] == nil {
			nodes[name] = &nodeLogs{}
		}
		container, file := cmp.Or(chunk.ContainerId, problemsName), cmp.Or(chunk.File, problemsName)
		part := piece{span: span{container, file, chunk.Offset, int64(len(chunk.Data))}}
		if chunk.Missing != "" || len(chunk.Data) <= room {
			part = literal(slices.Clone(chunk.Text()))
			room = max(0, room-len(part.text))
		}
		nodes[name].add(container, file, part, chunk.ModifiedAtMs)
		return nil
	})
	files := map[string]*tfile{}
	for name, logs := range nodes {
		files[name] = logs.tfile()
	}
	return files, err
}

// awaitEnd waits for the processes of an application that has reported its result, as clients take it for ended from then on.
func (s *Server) awaitEnd(ctx context.Context, id ids.App) error {
	for deadline := time.Now().Add(endPatience); time.Now().Before(deadline); {
		app, err := s.source.GetApp(ctx, &heddlev1.AppRequest{AppId: id.String()})
		if status.Code(err) == codes.NotFound {
			return nil // its logs may outlast it
		}
		ending := app.Ended() || app.GetFinalStatus() != heddlev1.FinalStatus_UNDEFINED
		if err != nil || !ending || app.ContainersRunning == 0 {
			return err
		}
		if err := retry.Sleep(ctx, endPause); err != nil {
			return err
		}
	}
	return nil
}
