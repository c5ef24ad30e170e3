package logs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
	"heddle/api/heddlev1/heddlerpc"
	"heddle/internal/english"
	"heddle/internal/ids"
	"heddle/internal/logs/aggregate"
	"heddle/internal/logs/query"
)

// Cluster is what reading logs needs of the ResourceManager.
type Cluster interface {
	// Watch calls changed with the application now and on each change, until it
	// has ended, ctx ends or changed returns false. It returns a NOT_FOUND
	// status for an application that has left the history.
	Watch(ctx context.Context, appID string, changed func(*heddlev1.App) bool) error
	// Node reaches a node, and fails if it is not connected.
	Node(nodeID string) (client heddlerpc.ContainerServiceClient, release func(), err error)
}

// errAllEnded stops following once every named container has ended.
var errAllEnded = errors.New("the named containers have ended")

// reading is one call of Read.
type reading struct {
	store   *Store
	cluster Cluster
	query   *query.Query
	// appEnded is closed once no more containers will start.
	appEnded chan struct{}

	mu    sync.Mutex
	out   func(*heddlev1.LogChunk) error
	ended map[string]bool
}

// Read sends the selected logs, wherever they are. The caller has checked who
// asks. Without follow, each file's chunks come together. Calls of send do not overlap.
func (s *Store) Read(ctx context.Context, cluster Cluster, req *heddlev1.LogRequest, send func(*heddlev1.LogChunk) error) error {
	q, err := query.Parse(proto.CloneOf(req))
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	var app *heddlev1.App
	err = cluster.Watch(ctx, q.App.String(), func(now *heddlev1.App) bool { app = now; return false })
	if err != nil && status.Code(err) != codes.NotFound {
		return err
	}
	r := &reading{store: s, cluster: cluster, query: q, out: send, appEnded: make(chan struct{}), ended: map[string]bool{}}
	if q.MasterAttempt == -1 {
		q.MasterAttempt = r.latestAttempt(ctx, app)
	}
	if q.Follow && app != nil && !app.Ended() {
		err = r.follow(ctx, app)
	} else {
		close(r.appEnded)
		err = r.readOnce(ctx, app)
	}
	if errors.Is(err, errAllEnded) {
		return nil
	}
	return err
}

func (r *reading) latestAttempt(ctx context.Context, app *heddlev1.App) int32 {
	latest := int32(1)
	for _, attempt := range app.GetAttempts() {
		latest = max(latest, attempt.Number)
	}
	if app == nil {
		// A store that cannot be read is reported by the reading itself.
		byNode, _ := r.store.list(ctx, r.query.App)
		for _, files := range byNode {
			newArchive(r.store).load(ctx, files, func(id ids.Container) bool {
				latest = max(latest, id.Attempt.Number)
				return false
			})
		}
	}
	return latest
}

// readOnce reads node after node. The application is nil if it has left the history.
func (r *reading) readOnce(ctx context.Context, app *heddlev1.App) error {
	byNode, listErr := r.store.list(ctx, r.query.App)
	if listErr != nil && app == nil {
		return status.Error(codes.Unavailable, listErr.Error())
	}
	if len(byNode) == 0 && app == nil {
		return status.Errorf(codes.NotFound, "there are no logs of %s", r.query.App)
	}
	if len(byNode) == 0 && listErr == nil && app.Ended() && app.LaunchedAtMs != 0 && app.LogState == heddlev1.LogStatus_SUCCEEDED {
		return r.send(&heddlev1.LogChunk{Missing: fmt.Sprintf("the logs of %s have expired: they are kept for %s, which is log_retention",
			app.Id, english.Duration(r.store.config.Retention))})
	}
	// All nodes share one wait, and one that is known to be lost gets none.
	began := time.Now()
	for _, node := range app.GetNodes() {
		reader := r.newNodeReader(node.NodeId, r.query)
		if reader.patientUntil = began; !node.GetLogs().GetState().Final() {
			reader.patientUntil = began.Add(nodePatience)
		}
		var err error
		if node.GetLogs().GetState() == heddlev1.LogStatus_SUCCEEDED && listErr == nil {
			err = reader.sendStored(ctx, byNode[reader.key], nil)
		} else {
			err = reader.read(ctx)
		}
		if err != nil {
			return err
		}
		delete(byNode, reader.key)
	}
	for _, key := range slices.Sorted(maps.Keys(byNode)) {
		if err := r.newNodeReader(key, r.query).sendStored(ctx, byNode[key], nil); err != nil {
			return err
		}
	}
	return nil
}

// follow reads all nodes at once, and each new one as the application reaches it.
func (r *reading) follow(ctx context.Context, app *heddlev1.App) error {
	group, ctx := errgroup.WithContext(ctx)
	followed := map[string]bool{}
	start := func(app *heddlev1.App, q *query.Query) {
		for _, node := range app.Nodes {
			if !followed[node.NodeId] {
				followed[node.NodeId] = true
				group.Go(func() error { return r.newNodeReader(node.NodeId, q).read(ctx) })
			}
		}
	}
	// All that is written from now on is wanted, so a tail applies only to the present nodes.
	whole := *r.query
	whole.LogRequest = proto.CloneOf(whole.LogRequest)
	whole.TailLines, whole.TailBytes, whole.FromEnd = 0, 0, false
	start(app, r.query)
	group.Go(func() error {
		defer close(r.appEnded)
		err := r.cluster.Watch(ctx, app.Id, func(app *heddlev1.App) bool { start(app, &whole); return true })
		if status.Code(err) == codes.NotFound {
			return nil
		}
		return err
	})
	return group.Wait()
}

func (r *reading) newNodeReader(nodeID string, q *query.Query) *nodeReader {
	return &nodeReader{reading: r, query: q, nodeID: nodeID, key: aggregate.NodeKey(nodeID), archive: newArchive(r.store), sent: map[string]int64{}}
}

func (r *reading) send(chunk *heddlev1.LogChunk) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.out(chunk)
}

// containerEnded returns errAllEnded if a follower has nothing left to wait for.
func (r *reading) containerEnded(id string) error {
	named := r.query.Named()
	if named == 0 || !r.query.Follow {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended[id] = true; len(r.ended) >= named {
		return errAllEnded
	}
	return nil
}

func (r *reading) hasEnded() bool {
	select {
	case <-r.appEnded:
		return true
	default:
		return false
	}
}
