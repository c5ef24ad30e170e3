package yarnlogs

import (
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	"heddle/internal/ids"
	"heddle/internal/logs/query"
)

// timeLayout is how YARN writes a log's time.
const timeLayout = "Mon Jan 02 15:04:05 -0700 2006"

// liveRequest returns the caller's context, and a request for the container that r names.
func (s *Server) liveRequest(r *http.Request) (context.Context, *heddlev1.LogRequest, error) {
	id, err := ids.ParseContainer(r.PathValue("container"))
	if err != nil {
		return nil, nil, status.Error(codes.InvalidArgument, err.Error())
	}
	reader, err := s.readers.ByPass(r.PathValue("pass"), id.Attempt.App)
	return auth.WithIdentity(r.Context(), reader), &heddlev1.LogRequest{AppId: id.Attempt.App.String(), ContainerIds: []string{id.String()}}, err
}

func (s *Server) listLive(w http.ResponseWriter, r *http.Request) error {
	ctx, request, err := s.liveRequest(r)
	if err != nil {
		return err
	}
	request.ListOnly = true
	files := []map[string]string{}
	err = s.source.Logs(ctx, request, func(chunk *heddlev1.LogChunk) error {
		if chunk.File != "" && !query.IsHistory(chunk.File) {
			files = append(files, map[string]string{
				"fileName": chunk.File, "fileSize": fmt.Sprint(chunk.Size), "lastModifiedTime": time.UnixMilli(chunk.ModifiedAtMs).Format(timeLayout),
			})
		}
		return nil
	})
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, map[string]any{"containerLogsInfo": map[string]any{
		"containerId": request.ContainerIds[0], "logAggregationType": "LOCAL", "containerLogInfo": files,
	}})
}

// sendLive sends a file as a NodeManager does, between the lines by which scripts find it.
func (s *Server) sendLive(w http.ResponseWriter, r *http.Request) error {
	ctx, request, err := s.liveRequest(r)
	if err != nil {
		return err
	}
	// The size counts from the start, or if it is negative from the end.
	size, err := strconv.ParseInt(r.URL.Query().Get("size"), 10, 64)
	if err != nil {
		size = math.MaxInt64
	}
	name := r.PathValue("file")
	request.Files, request.TailBytes, request.ListOnly = []string{name}, max(0, -size), size == 0
	if size < math.MaxInt64 {
		request.Length = max(0, size)
	}
	found := false
	err = s.source.Logs(ctx, request, func(chunk *heddlev1.LogChunk) error {
		if chunk.File == "" {
			return nil
		}
		if !found {
			found = true
			w.Header().Set("Content-Type", "text/plain; charset=utf-8")
			if _, err := io.WriteString(w, heading(chunk)); err != nil {
				return err
			}
		}
		_, err := w.Write(chunk.Text())
		return err
	})
	if err != nil {
		return err
	}
	if !found {
		return status.Errorf(codes.NotFound, "%s has no log file %q", request.ContainerIds[0], name)
	}
	end := "End of LogType:" + name
	_, err = fmt.Fprintf(w, "%s\n%s\n\n", end, strings.Repeat("*", len(end)+50))
	return err
}

func heading(file *heddlev1.LogChunk) string {
	title := "Container: " + file.ContainerId + " on " + file.NodeId
	return fmt.Sprintf("%s\nLogAggregationType: LOCAL\n%s\nLogType:%s\nLogLastModifiedTime:%s\nLogLength:%d\nLogContents:\n",
		title, strings.Repeat("=", len(title)), file.File, time.UnixMilli(file.ModifiedAtMs).Format(timeLayout), file.Size)
}
