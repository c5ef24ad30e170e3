package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"

	"heddle/api/client"
	"heddle/internal/retry"
	"heddle/internal/rm"
	"heddle/internal/store"
)

const (
	followInterval = time.Second
	indexInterval  = time.Minute
)

// takeTurns stands by, leads, and stands by again, until ctx ends.
func (d *RM) takeTurns(ctx context.Context) error {
	observer, err := store.Observe(d.config.Etcd)
	if err != nil {
		return err
	}
	var following sync.WaitGroup
	defer following.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	following.Go(func() { d.follow(ctx, observer) })
	notifyReady()
	for {
		d.stopListening()
		state, err := d.standBy(ctx, observer)
		if err == nil {
			d.rereadQueues()
			err = d.lead(ctx, state)
			state.Close()
		}
		if ctx.Err() != nil {
			return nil
		}
		if !errors.Is(err, store.ErrDeposed) && !store.Transient(err) {
			return err
		}
		d.log.Warn("no longer the leader", zap.Error(err))
	}
}

// standBy returns once this ResourceManager leads. Meanwhile it keeps its index of the history up to date.
func (d *RM) standBy(ctx context.Context, observer *store.Observer) (store.Store, error) {
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	// Nobody waits for it, since a log store that hangs must not hold up a failover. The index's file has a lock.
	go func() {
		for pause := followInterval; retry.Sleep(waiting, pause) == nil; pause = indexInterval {
			standby, err := rm.ReadStandby(waiting, observer)
			if err == nil {
				err = standby.IndexHistory(waiting, d.config.LogStore, d.config.DataDir, d.log)
			}
			if err != nil {
				d.log.Debug("cannot index the history", zap.Error(err))
			}
		}
	}()
	return store.Lead(ctx, d.config.Etcd, d.self, d.log)
}

// rereadQueues keeps a standby that started long ago from undoing an edit that the last leader has applied.
func (d *RM) rereadQueues() {
	var err error
	if d.queues, err = d.config.queueFile(); err != nil {
		d.queues = nil
		d.log.Warn("keeping the stored queues", zap.Error(err))
	}
}

// follow keeps up with the other ResourceManagers of a cluster in etcd, until ctx ends.
func (d *RM) follow(ctx context.Context, observer *store.Observer) {
	defer observer.Close()
	for {
		if err := d.catchUp(ctx, observer); err != nil {
			d.log.Debug("cannot follow the cluster", zap.Error(err))
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(followInterval):
		}
	}
}

// catchUp finds the leader, and brings the operator's files up to date.
func (d *RM) catchUp(ctx context.Context, observer *store.Observer) error {
	leader, err := observer.Leader(ctx)
	if err != nil {
		d.leaderSite.Store("")
		return err
	}
	peers, err := observer.Peers(ctx)
	if err != nil {
		return err
	}
	var addresses []string
	var site string
	for _, peer := range peers {
		addresses = append(addresses, peer.Address)
		if peer.Address == leader && leader != d.self.Address {
			site = peer.WebAddress
		}
	}
	d.leaderSite.Store(site)

	d.files.Lock()
	defer d.files.Unlock()
	path := filepath.Join(d.config.DataDir, ClientFile)
	old, _ := client.LoadConfig(path)
	file := old
	if site != "" {
		if file, err = d.standbyFiles(ctx, observer, old); err != nil {
			return err
		}
	}
	if file.Token == "" || len(addresses) == 0 {
		return nil
	}
	file.RM = addresses
	return saveIfChanged(path, old, file)
}

// standbyFiles writes the join token, and returns a client file of this cluster. Only a leader can
// make a token, so a standby takes one that a leader has made for the same account.
func (d *RM) standbyFiles(ctx context.Context, observer *store.Observer, file client.Config) (client.Config, error) {
	standby, err := rm.ReadStandby(ctx, observer)
	if err == nil {
		err = d.writeJoinToken(standby.JoinToken)
	}
	if err != nil || file.CA == standby.JoinToken.CA {
		return file, err
	}
	file = client.Config{CA: standby.JoinToken.CA, User: ownName()}
	bearers, err := standby.AdminTokens(ctx, file.User)
	if len(bearers) > 0 {
		file.Token = bearers[0]
	}
	return file, err
}

// standbySite answers HTTP requests while this ResourceManager does not lead.
func (d *RM) standbySite() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.NewGauge(prometheus.GaugeOpts{Name: "heddle_ready", Help: "Whether this ResourceManager leads the cluster and can store its state."}))
	notReady := func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "not ready: this ResourceManager is starting or standing by", http.StatusServiceUnavailable)
	}
	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("/readyz", notReady)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		target := *r.URL
		if target.Host, _ = d.leaderSite.Load().(string); target.Host == "" {
			notReady(w, r)
			return
		}
		if target.Scheme = "http"; r.TLS != nil {
			target.Scheme = "https"
		}
		http.Redirect(w, r, target.String(), http.StatusTemporaryRedirect)
	})
	return mux
}
