package nm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
	"heddle/api/heddlev1/heddlerpc"
	"heddle/internal/ids"
	"heddle/internal/retry"
)

// silenceLimit is how long heartbeats may go unanswered before another ResourceManager is sought.
const silenceLimit = 3 * time.Second

type nodeStream = grpc.BidiStreamingClient[heddlev1.NodeUpdate, heddlev1.NodeCommand]

// converse registers the node, then sends its news and obeys commands until the stream breaks.
func (l *link) converse(ctx context.Context, conn *grpc.ClientConn) (err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer func() {
		cancel(err)
		err = context.Cause(ctx)
	}()
	watchdog := time.AfterFunc(callTimeout, func() { cancel(errors.New("the ResourceManager does not answer")) })
	defer watchdog.Stop()

	rm := heddlerpc.NewNodeServiceClient(conn)
	stream, err := rm.Connect(ctx)
	if err != nil {
		return err
	}
	// A failed send shows in the next receive, with its cause.
	_ = stream.Send(l.hello())
	command, err := stream.Recv()
	if err != nil {
		return err
	}
	watchdog.Stop()
	if err := l.accept(command.Welcome); err != nil {
		return err
	}
	l.rm.set(rm)
	defer l.rm.set(nil)
	l.logs.Connect(command.Welcome.LogStore, rm)
	l.rm.markReady()
	l.log.Info("registered with the ResourceManager", zap.String("node", l.info.Id), zap.Int64("epoch", command.Welcome.Epoch),
		zap.Strings("rm", l.rm.addresses()))

	heartbeat := max(time.Duration(command.Welcome.HeartbeatMs)*time.Millisecond, time.Millisecond)
	goodbye := make(chan struct{})
	var helpers sync.WaitGroup
	// The next stream's hello must not share the outbox with this one's reports.
	defer func() {
		cancel(err)
		helpers.Wait()
	}()
	helpers.Go(func() { l.report(ctx, stream, heartbeat, goodbye) })
	helpers.Go(func() { l.renewCertificate(ctx, rm) })
	for several := len(l.rm.addresses()) > 1; err == nil; command, err = stream.Recv() {
		l.obey(command)
		if several {
			watchdog.Reset(heartbeat + silenceLimit)
		}
	}
	select {
	case <-goodbye:
		return errGoodbye
	default:
		return err
	}
}

// hello returns the node's whole state.
func (l *link) hello() *heddlev1.NodeUpdate {
	apps := l.logs.Apps()
	var hello *heddlev1.NodeUpdate
	// Under the roster's lock, each container is either running or among the exits.
	l.roster.inspect(func(hosted map[ids.App]*app, running map[ids.Container]*task) {
		hello = l.outbox.takeAll()
		for _, t := range running {
			hello.Started = append(hello.Started, t.Claims)
		}
		apps = slices.AppendSeq(apps, maps.Keys(hosted))
	})
	hello.Hello = l.info
	for _, exit := range hello.Exits {
		id, _ := ids.ParseContainer(exit.ContainerId)
		if ended := l.roster.view(id); ended != nil {
			ended.Diagnostics = "" // The exit has them.
			hello.Ended = append(hello.Ended, ended)
		}
	}
	slices.SortFunc(apps, ids.App.Compare)
	for _, id := range slices.Compact(apps) {
		hello.Apps = append(hello.Apps, id.String())
	}
	return hello
}

// accept takes on a ResourceManager, unless a later one has been seen.
func (l *link) accept(welcome *heddlev1.Welcome) error {
	last := l.rm.welcome.Load()
	if welcome == nil {
		return errors.New("the ResourceManager sent no welcome")
	}
	if last != nil && last.ClusterId == welcome.ClusterId && welcome.Epoch < last.Epoch {
		return fmt.Errorf("this ResourceManager has epoch %d, and the node has seen %d: it is a former leader", welcome.Epoch, last.Epoch)
	}
	// A full disk must not keep the node from reporting it.
	l.log.warn("write the Hadoop configuration", l.disks.writeHadoopConf(welcome.HadoopConf))
	l.rm.welcome.Store(welcome)
	if !proto.Equal(last, welcome) {
		l.log.warn("store the node's state", l.state.update(func(node *nodeState) { node.Welcome = welcome }))
	}
	return nil
}

// report sends news as it arrives, and a heartbeat at every interval.
func (l *link) report(ctx context.Context, stream nodeStream, interval time.Duration, goodbye chan<- struct{}) {
	heartbeats := time.NewTicker(interval)
	defer heartbeats.Stop()
	for {
		var usage map[string]*heddlev1.Usage
		select {
		case <-ctx.Done():
			return
		case <-l.outbox.wake:
		case <-heartbeats.C:
			usage = l.roster.usage()
		}
		update := l.outbox.take()
		update.Usage = usage
		if update.Goodbye {
			close(goodbye)
			_ = errors.Join(stream.Send(update), stream.CloseSend())
			return
		}
		if stream.Send(update) != nil {
			return
		}
	}
}

func (l *link) obey(command *heddlev1.NodeCommand) {
	for _, request := range command.Launches {
		l.admission.launchMaster(request)
	}
	for _, exit := range command.Stops {
		l.roster.stop(exit)
	}
	if len(command.Forget) > 0 {
		// A slow disk must not hold up the stream.
		go func() {
			for _, id := range command.Forget {
				l.roster.forget(id)
			}
		}()
	}
	for _, text := range command.FinishedApps {
		if id, err := ids.ParseApp(text); err == nil {
			l.tenants.finish(id, l.rm.welcome.Load().Epoch)
		}
	}
}

// renewCertificate replaces the node's key and certificate at half their life.
func (l *link) renewCertificate(ctx context.Context, rm heddlerpc.NodeServiceClient) {
	for pause := time.Duration(0); ; pause = time.Second {
		if retry.Sleep(ctx, max(time.Until(l.identity.renewalTime()), pause)) != nil {
			return
		}
		if err := l.identity.certify(ctx, rm, ""); ctx.Err() == nil {
			l.log.warn("renew the node's certificate", err)
		}
	}
}
