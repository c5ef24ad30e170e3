package task

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"syscall"
	"time"

	"heddle/internal/mr/job"
	"heddle/internal/mr/records"
	"heddle/internal/mr/shuffle"
	"heddle/internal/retry"
	"heddle/internal/storage"
)

const (
	statusInterval = 200 * time.Millisecond
	// stopPatience is how long a cancelled attempt has to clean up.
	stopPatience = 2 * time.Second
	// stopNoticePatience is how long the signal may take to follow the node's notice.
	stopNoticePatience = 10 * time.Second
	maxBallast         = 32 << 20
)

// Loader returns a job's code, set up for its settings.
type Loader func(settings map[string]string) (Program, error)

// Host is where a worker runs.
type Host struct {
	// Node is the NodeManager's ID, and CA and Secret open other nodes' map output.
	Node, CA, Secret string
	LocalDirs        []string
	// Log hears which attempts begin and end.
	Log io.Writer
	// Contained means that the process has a container to itself, and must keep within it.
	Contained bool
	// Enclosed means that the container is the ApplicationMaster's.
	Enclosed bool
	// Cgroups and StopNotice are where the container's loss of a process shows.
	Cgroups    []string
	StopNotice string
	// Memory is kept from one attempt to the next.
	Memory []byte
}

type worker struct {
	host    *Host
	stores  job.Stores
	nodes   *shuffle.Client
	setup   *job.Setup
	config  *job.Config
	program Program
	// ballast is never touched. It spares a job with a tiny heap a collection every few megabytes of garbage.
	ballast []byte

	sending sync.Mutex
	encoder *gob.Encoder
}

// Work runs the attempts that the ApplicationMaster sends over conn, until it
// hangs up or ctx ends. It returns an error if an attempt failed or was cut short.
func Work(ctx context.Context, conn io.ReadWriteCloser, host *Host, load Loader) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })
	orders := make(chan job.Order)
	go func() {
		defer close(orders)
		defer cancel()
		for decoder := gob.NewDecoder(conn); ; {
			var order job.Order
			if decoder.Decode(&order) != nil {
				return
			}
			select {
			case orders <- order:
			case <-ctx.Done():
			}
		}
	}()
	w := &worker{host: host, encoder: gob.NewEncoder(conn)}
	defer w.close()
	for {
		select {
		case <-ctx.Done():
			return nil
		case order := <-orders:
			if err := w.obey(ctx, order, orders, load); err != nil {
				return err
			}
		}
	}
}

func (w *worker) close() {
	w.stores.Close()
	if w.nodes != nil {
		w.nodes.Close()
	}
}

func (w *worker) obey(ctx context.Context, order job.Order, orders <-chan job.Order, load Loader) (err error) {
	if order.Setup != nil {
		w.setup = order.Setup
		if w.config, err = job.Parse(w.setup.Settings); err != nil {
			return err
		}
		w.nodes = shuffle.NewClient(w.host.CA, w.setup.AppID, w.host.Secret, w.config.ParallelCopies)
		if w.program, err = load(w.setup.Settings); err != nil {
			return err
		}
	}
	if order.Task == nil {
		return nil
	}
	return w.supervise(ctx, order.Task, orders)
}

func newAttempt(ctx context.Context, id job.AttemptID, setup *job.Setup, config *job.Config) *Attempt {
	a := &Attempt{ID: id, Setup: setup, Config: config, counts: job.Counters{}, own: map[job.Counter]*Counter{}}
	a.Context, a.cancel = context.WithCancelCause(storage.WithWaitNotice(ctx, a.waitsForStorage))
	return a
}

// supervise runs an attempt, reports on it, and passes it the map outputs that arrive meanwhile.
func (w *worker) supervise(ctx context.Context, assignment *job.Assignment, orders <-chan job.Order) error {
	a := newAttempt(ctx, assignment.ID, w.setup, w.config)
	defer a.cancel(nil)
	a.host, a.stores, a.nodes, a.format, a.tell = w.host, &w.stores, w.nodes, w.program.Format(), w.send
	if w.host.Contained {
		w.tuneCollector(a.ID.Kind)
	}
	outputs, ended := make(chan []job.MapOutput), make(chan *job.Result, 1)
	go func() { ended <- a.run(w.program, assignment.Split, outputs) }()
	ticker := time.NewTicker(statusInterval)
	defer ticker.Stop()
	var unpassed []job.MapOutput
	for {
		pass := outputs
		if len(unpassed) == 0 {
			pass = nil
		}
		select {
		case order := <-orders:
			unpassed = append(unpassed, order.Outputs...)
		case pass <- unpassed:
			unpassed = nil
		case <-ticker.C:
			if status, alive := a.poll(); alive {
				w.send(status)
			}
		case result := <-ended:
			if ctx.Err() != nil {
				return fmt.Errorf("%s was stopped", a.Name()) // which is no failure to report
			}
			status, _ := a.poll()
			status.Result = result
			if w.send(status); result.Failure == "" {
				return nil
			}
			// Exiting first would let the exit status overtake the reason.
			for range orders {
			}
			return fmt.Errorf("%s failed: %s", a.Name(), result.Failure)
		case <-ctx.Done():
			a.Fail(ctx.Err())
			select {
			case <-ended:
			case <-time.After(stopPatience):
			}
			return fmt.Errorf("%s was stopped", a.Name())
		}
	}
}

// tuneCollector keeps the heap within what the buffer leaves of the container.
func (w *worker) tuneCollector(kind job.Kind) {
	container := w.config.Task(kind).Size.MemoryMiB << 20
	debug.SetMemoryLimit(container*17/20 - int64(w.config.BufferSize(kind)))
	if w.ballast == nil {
		w.ballast = make([]byte, min(container/32, maxBallast))
	}
}

// send ignores failure: the reader notices a broken connection.
func (w *worker) send(status job.Status) {
	w.sending.Lock()
	defer w.sending.Unlock()
	_ = w.encoder.Encode(status)
}

func (a *Attempt) run(program Program, split job.Split, outputs <-chan []job.MapOutput) *job.Result {
	started := time.Now()
	cpuBefore, _ := usage()
	defer os.RemoveAll(a.sideDir())
	var err error
	if a.ID.Kind == job.Map {
		fmt.Fprintf(a.host.Log, "%s reads %s\n", a.Name(), split)
		err = a.runMap(program, split)
	} else {
		fmt.Fprintf(a.host.Log, "%s reduces the output of %d maps\n", a.Name(), a.Setup.Maps)
		err = a.runReduce(program, outputs)
	}
	if err == nil {
		err = a.declareSideFiles()
	}
	if err == nil {
		err = a.stageSideFiles()
	}
	if errors.Is(err, context.Canceled) {
		err = context.Cause(a.Context)
	}
	if loss := a.checkWhole(); loss != nil || err != nil {
		return a.failure(loss, err)
	}
	cpu, peak := usage()
	a.Count("CPU_MILLISECONDS", (cpu - cpuBefore).Milliseconds())
	a.Count(strings.ToUpper(a.ID.Kind.String())+"_PHYSICAL_MEMORY_BYTES_MAX", peak)
	fmt.Fprintf(a.host.Log, "%s succeeded in %s\n", a.Name(), time.Since(started).Round(time.Millisecond))
	return &job.Result{Counters: a.counters(), Files: a.staged}
}

// failure says whose fault it is that the container lost a process, or that the work ended in err.
func (a *Attempt) failure(loss, err error) *job.Result {
	result := &job.Result{Failure: errors.Join(loss, err).Error()}
	unreadable, _ := errors.AsType[*records.SourceError](err)
	switch {
	case errors.Is(loss, errStopping):
		// The node knows why, and says so with the container's exit.
		_ = retry.Sleep(a.Context, stopNoticePatience)
		result.Blameless = true
	case loss != nil:
	case unreadable != nil && unreadable.Origin != "":
		a.tell(job.Status{Unreadable: []job.FetchFailure{{Attempt: unreadable.Origin, Cause: unreadable.Err.Error(), Gone: true}}})
		result.Blameless = true
	default:
		result.Outage = storage.IsOutage(err)
	}
	return result
}

// guard runs the job's code. A failure that it could not return comes first, and a panic becomes an error.
func (a *Attempt) guard(run func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, panicSite())
			_, _ = a.host.Log.Write(debug.Stack())
		} else if a.Context.Err() != nil {
			err = context.Cause(a.Context)
		}
	}()
	return run()
}

// panicSite returns the first few frames of the job's own code.
func panicSite() string {
	var site []string
	callers := make([]uintptr, 16)
	frames := runtime.CallersFrames(callers[:runtime.Callers(3, callers)])
	for frame, more := frames.Next(); more && len(site) < 3; frame, more = frames.Next() {
		if !strings.HasPrefix(frame.Function, "runtime.") && !strings.Contains(frame.Function, "/internal/mr/task.") {
			site = append(site, fmt.Sprintf("  at %s:%d", frame.File, frame.Line))
		}
	}
	return strings.Join(site, "\n")
}

// usage returns the CPU time of the process and its children, and its peak memory.
func usage() (cpu time.Duration, peakBytes int64) {
	for _, who := range []int{syscall.RUSAGE_CHILDREN, syscall.RUSAGE_SELF} {
		var used syscall.Rusage
		if syscall.Getrusage(who, &used) == nil {
			cpu, peakBytes = cpu+time.Duration(used.Utime.Nano()+used.Stime.Nano()), used.Maxrss<<10
		}
	}
	return cpu, peakBytes
}
