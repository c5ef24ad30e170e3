package container

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"heddle/internal/retry"
)

const (
	// keeperName is what ps shows. A process with this in keeperVariable becomes a keeper.
	keeperName     = "heddle-keeper"
	keeperVariable = "HEDDLE_KEEPER"
	// listenerFD is the socket that a keeper is started with.
	listenerFD = 3
	// idleAfter is how long after its last start or end a keeper gives back its spare memory.
	idleAfter = 3 * time.Second
)

// keeperSetup is the value of keeperVariable.
type keeperSetup struct {
	Options Options
	// Socket is the name in Options.Dir of the socket at listenerFD.
	Socket string
}

// Any program that can run a NodeManager can be its keeper, and skips the rest of its own start-up to be one.
func init() {
	if setup, is := os.LookupEnv(keeperVariable); is {
		if err := runKeeper(setup); err != nil {
			fmt.Fprintln(os.Stderr, time.Now().Format(time.RFC3339), keeperName+":", err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

// keeper is the parent of containers. It serves one NodeManager at a time,
// and ends when it has neither a NodeManager nor a container that runs.
type keeper struct {
	spawner *spawner
	// alone is signalled when it may be time to leave results on disk, or to end.
	alone chan struct{}
	idle  *time.Timer

	mu sync.Mutex
	// manager is nil between NodeManagers.
	manager *channel
	wards   map[string]*ward
}

// ward is a container, from its start until its result is on record.
type ward struct {
	handle Handle
	// stop has the grace period as its cause.
	stop  context.CancelCauseFunc
	state event
}

func (w *ward) remove() {
	var f family
	f.init(w.handle)
	_ = f.group.remove() // there is nobody to tell
}

// stopAfter is the grace period of a stop.
type stopAfter time.Duration

func (stopAfter) Error() string { return "stopped" }

func runKeeper(setupText string) error {
	var setup keeperSetup
	if err := json.Unmarshal([]byte(setupText), &setup); err != nil {
		return err
	}
	// It ends by itself once its containers have.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM)
	unignoreSignals()
	_ = writeSmall("/proc/self/comm", keeperName)
	socket := os.NewFile(listenerFD, setup.Socket)
	listener, err := net.FileListener(socket)
	if err := errors.Join(err, socket.Close(), sealInherited()); err != nil {
		return err
	}
	defer os.Remove(filepath.Join(setup.Options.Dir, setup.Socket))
	spawner, err := newSpawner(setup.Options)
	if err != nil {
		return err
	}
	k := &keeper{spawner: spawner, alone: make(chan struct{}, 1), wards: map[string]*ward{}, idle: time.AfterFunc(idleAfter, debug.FreeOSMemory)}
	go func() {
		for conn, err := retry.Accept(listener); err == nil; conn, err = retry.Accept(listener) {
			k.serve(newChannel(conn.(*net.UnixConn)))
		}
	}()
	k.awaitEnd()
	return nil
}

// sealInherited keeps from containers any descriptors that this process was started with.
func sealInherited() error {
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > 2 {
			unix.CloseOnExec(fd)
		}
	}
	return err
}

func (k *keeper) serve(manager *channel) {
	k.greet(manager)
	for {
		var r request
		if manager.receive(&r) != nil {
			break
		}
		k.obey(manager, r)
	}
	manager.close()
	k.change(func() { k.manager = nil })
}

func (k *keeper) greet(manager *channel) {
	k.mu.Lock()
	defer k.mu.Unlock()
	var greeting hello
	greeting.Host, _ = json.Marshal(k.spawner.host) // it holds only text and flags
	for _, w := range k.wards {
		greeting.Containers = append(greeting.Containers, w.state)
	}
	k.manager = manager
	_ = manager.send(greeting) // a failure shows in the next receive
}

func (k *keeper) obey(manager *channel, r request) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch w := k.wards[r.Name]; {
	case r.Start != nil:
		fds, err := manager.claim(r.Start.Files)
		stopped, stop := context.WithCancelCause(context.Background())
		w = &ward{handle: r.Start.Handle, stop: stop, state: event{Name: r.Name}}
		k.wards[r.Name] = w
		go k.start(stopped, w, r.Start, fds, err)
	case w == nil:
	case r.Stop != nil:
		w.stop(stopAfter(*r.Stop))
	case r.Forget && w.state.Ended != nil:
		delete(k.wards, r.Name)
		if r.Unknown {
			w.remove()
		}
	}
}

func (k *keeper) start(stopped context.Context, w *ward, r *startRequest, fds []int, err error) {
	var c *child
	if err == nil {
		c, err = k.spawner.start(r.Handle, r.Spec, fds)
	}
	if err != nil {
		failure, is := errors.AsType[*StartError](err)
		if !is {
			failure = &StartError{Text: err.Error()}
		}
		k.tell(w, func(state *event) { state.Ended = &Result{Known: true, Failure: failure} })
		return
	}
	k.tell(w, func(state *event) { state.Started = &Identity{c.handle.PID, c.handle.StartTicks} })
	// A new goroutine lets go of the request.
	go func() {
		result := c.wait(stopped)
		k.tell(w, func(state *event) { state.Ended = &result })
	}()
}

// tell changes a container's state, and sends it to the NodeManager if there is one.
func (k *keeper) tell(w *ward, update func(*event)) {
	k.idle.Reset(idleAfter)
	k.change(func() {
		if update(&w.state); k.manager != nil {
			_ = k.manager.send(w.state) // the next hello repeats it
		}
	})
}

func (k *keeper) change(change func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if change(); k.manager == nil {
		select {
		case k.alone <- struct{}{}:
		default:
		}
	}
}

// awaitEnd returns with the keeper locked for good, so that it greets nobody more.
func (k *keeper) awaitEnd() {
	for again := (<-chan time.Time)(nil); ; {
		select {
		case <-k.alone:
		case <-again:
		}
		k.mu.Lock()
		if again = nil; k.manager == nil && !k.leaveResults() {
			again = time.After(time.Second)
		}
		if k.manager == nil && len(k.wards) == 0 {
			return
		}
		k.mu.Unlock()
	}
}

// leaveResults moves results to their status files. Those that a full disk has no room for stay in memory.
func (k *keeper) leaveResults() (all bool) {
	all = true
	for name, w := range k.wards {
		if w.state.Ended == nil {
			continue
		}
		content, err := json.Marshal(w.state.Ended)
		if err != nil || os.WriteFile(w.handle.StatusFile, content, 0o600) != nil {
			all = false
			continue
		}
		delete(k.wards, name)
	}
	return all
}
