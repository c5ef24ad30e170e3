// Package appmaster is for writing an ApplicationMaster: register, ask for
// containers, launch them and hear how they end.
//
// A Master reconnects by itself, also to a restarted ResourceManager. It makes
// two promises: no more grants are delivered than were asked for, and each
// delivered grant ends in exactly one exit, even if it could not be launched.
package appmaster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"heddle/api/client"
	"heddle/api/heddlev1"
	"heddle/api/heddlev1/heddlerpc"
)

// Options describe an ApplicationMaster. The zero value suits one that runs in a container.
type Options struct {
	// Cluster is for an unmanaged ApplicationMaster: the submitter's
	// configuration, with the submission's master token as its Token.
	Cluster client.Config
	// Where the ApplicationMaster itself can be reached, if anywhere.
	Host        string
	RPCPort     int32
	TrackingURL string
}

// Master is a registered attempt. It is safe for concurrent use, but for counts
// to be exact, the goroutine that takes the news must be the one that asks.
type Master struct {
	options      Options
	client       *client.Client
	service      heddlerpc.MasterServiceClient
	registration *heddlev1.RegisterResponse
	nodes        *nodes
	pacer        *pacer

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	// ready and changed signal that there is something to take, and to send.
	ready, changed chan struct{}

	mu     sync.Mutex
	ledger *ledger
	err    error
}

// Register connects and registers the attempt. ctx bounds only this call.
func Register(ctx context.Context, options Options) (*Master, error) {
	var err error
	if options.Cluster.Token == "" {
		if options.Cluster, err = containerConfig(); err != nil {
			return nil, err
		}
	}
	m := &Master{
		options: options, ledger: newLedger(), pacer: newPacer(), nodes: newNodes(options.Cluster.CA),
		ready: make(chan struct{}, 1), changed: make(chan struct{}, 1),
	}
	if m.client, err = client.New(options.Cluster); err != nil {
		return nil, err
	}
	m.service = heddlerpc.NewMasterServiceClient(m.client.Conn())
	m.ctx, m.cancel = context.WithCancel(context.Background())
	if m.registration, err = m.register(ctx); err != nil {
		m.Close()
		return nil, fmt.Errorf("register the ApplicationMaster: %w", err)
	}
	m.ledger.inherit(m.registration.Inherited)
	m.workers.Go(m.stayConnected)
	return m, nil
}

func containerConfig() (client.Config, error) {
	addresses := os.Getenv(heddlev1.EnvRM)
	if addresses == "" {
		return client.Config{}, errors.New("this is an ApplicationMaster, and must be started by a NodeManager")
	}
	token, err := os.ReadFile(heddlev1.MasterTokenFile)
	if err != nil {
		return client.Config{}, fmt.Errorf("read the ApplicationMaster's token: %w", err)
	}
	return client.Config{RM: strings.Split(addresses, ","), CA: os.Getenv(heddlev1.EnvCA), Token: string(token)}, nil
}

// Registration returns the attempt's ID, user, queue, largest possible container and inherited containers.
func (m *Master) Registration() *heddlev1.RegisterResponse { return m.registration }

// Client returns a client that may ship files and read the attempt's own application.
func (m *Master) Client() *client.Client { return m.client }

// Ask replaces the ask with the same priority, request ID and size. Its count
// is how many grants are wanted beyond those already taken; 0 withdraws it.
//
// The grants of an ask with Gang set come in one News, and are preempted together. If one
// of them fails or is lost, release the rest and ask again. With TimeLimitMs, a container that
// runs that long is stopped, and exits with ExitOverTimeLimit.
func (m *Master) Ask(ask *heddlev1.Ask) {
	m.update(func(l *ledger) { l.ask(ask) })
}

// Release gives a container back, and stops it if it runs. Its exit follows.
func (m *Master) Release(containerID string) {
	m.pacer.released(containerID)
	m.update(func(l *ledger) { l.release(containerID) })
}

// Blacklist keeps new grants off a host, or with avoid false allows it again.
func (m *Master) Blacklist(host string, avoid bool) {
	m.update(func(l *ledger) { l.blacklist(host, avoid) })
}

// SetProgress tells users how far the application is: a fraction from 0 to 1, and one line.
func (m *Master) SetProgress(fraction float32, message string) {
	m.update(func(l *ledger) { l.setProgress(&heddlev1.Progress{Fraction: fraction, Message: message}) })
}

// update changes the ledger, and wakes whoever has work as a result.
func (m *Master) update(change func(*ledger)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(m.ledger)
	if m.ledger.hasNews || m.err != nil {
		signal(m.ready)
	}
	if m.ledger.hasUnsent() {
		signal(m.changed)
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Ready receives when Take has something to return, for use in a select.
func (m *Master) Ready() <-chan struct{} { return m.ready }

// Take returns the news since the last call, without waiting. An error is
// final: the attempt is over, an ask was refused, or the cluster stayed away.
func (m *Master) Take() (news News, err error) {
	m.update(func(l *ledger) { news, err = l.take(), m.err })
	m.pacer.hear(news.Exits)
	return news, err
}

// Next waits for news, and takes it.
func (m *Master) Next(ctx context.Context) (News, error) {
	select {
	case <-m.ready:
		return m.Take()
	case <-ctx.Done():
		return News{}, ctx.Err()
	}
}

// PublishJobReport stores a MapReduce job's report. It rides out a restart or failover.
func (m *Master) PublishJobReport(ctx context.Context, report *heddlev1.JobReport) error {
	return m.client.Persist(ctx, func() error {
		_, err := m.service.PublishJobReport(ctx, report)
		return err
	})
}

// Finish reports the result, and returns once it is durable. The program should then exit.
func (m *Master) Finish(ctx context.Context, result *heddlev1.FinishRequest) error {
	if result.Progress == nil {
		// The last SetProgress may not have gone out yet.
		result = proto.CloneOf(result)
		m.update(func(l *ledger) { result.Progress = l.progress })
	}
	tries := 0
	finish := func() error {
		tries++
		_, err := m.service.Finish(ctx, result)
		if status.Code(err) == codes.NotFound && tries > 1 {
			return nil // an earlier try ended the attempt, and only its reply was lost
		}
		return err
	}
	for {
		err := m.client.Persist(ctx, finish)
		if status.Code(err) != codes.FailedPrecondition {
			return err
		}
		if _, err := m.register(ctx); err != nil {
			return err
		}
	}
}

// Close ends the connections. Without a Finish before it, the attempt fails.
func (m *Master) Close() {
	m.cancel()
	m.workers.Wait()
	m.nodes.close()
	m.client.Close()
}
