package container

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// leavePatience is how long Close waits for a keeper that has no containers to end.
const leavePatience = 5 * time.Second

var errKeeperEnded = errors.New("the keeper of the node's containers ended")

// Runtime starts containers on this host, and adopts those of earlier NodeManagers.
type Runtime struct {
	Abilities
	// Boot changes when the host restarts.
	Boot string

	options Options
	dir     *os.File
	// earlier are the keepers that other NodeManagers left, by socket.
	earlier map[string]*client
	// adopted has the cgroups of the containers that were.
	adopted map[string]bool
	spares  spares
	closed  chan struct{}

	mu  sync.Mutex
	own *ownKeeper
}

// NewRuntime starts a keeper, with the enforcement that options ask for.
func NewRuntime(options Options) (*Runtime, error) {
	probe, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		return nil, fmt.Errorf("a NodeManager needs Linux 5.6 or later: pidfd_open: %w", err)
	}
	unix.Close(probe)
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, err
	}
	r := &Runtime{Boot: strings.TrimSpace(string(boot)), options: options, earlier: map[string]*client{}, adopted: map[string]bool{}, closed: make(chan struct{})}
	if r.dir, err = os.Open(options.Dir); err != nil {
		return nil, err
	}
	if err = r.meetEarlier(); err == nil {
		_, err = r.keeper()
	}
	if err == nil {
		if r.Abilities = r.own.host.Abilities; options.Mode != Auto && options.Mode != r.Mode {
			err = errors.New(strings.TrimSpace(fmt.Sprintf("enforcement by %s is not available here, only by %s\n%s", options.Mode, r.Mode, r.Fallback)))
		}
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *Runtime) meetEarlier() error {
	names, err := r.dir.Readdirnames(0)
	for _, socket := range names {
		if !strings.HasSuffix(socket, socketSuffix) {
			continue
		}
		var c *client
		conn, err := net.DialUnix("unix", nil, socketAddress(r.dir, socket))
		if err == nil {
			c, _, err = meet(conn, socket)
		}
		switch path := filepath.Join(r.options.Dir, socket); {
		case err == nil:
			r.earlier[socket] = c
		case isGone(err):
			os.Remove(path)
		default:
			return fmt.Errorf("the %s at %s does not answer: %w", keeperName, path, err)
		}
	}
	return err
}

func isGone(err error) bool {
	return errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNRESET) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// keeper returns the keeper for new containers, and replaces one that has died.
func (r *Runtime) keeper() (*ownKeeper, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if isClosed(r.closed) {
		return nil, errKeeperEnded
	}
	if r.own != nil && !isClosed(r.own.gone) {
		return r.own, nil
	}
	fresh, err := launchKeeper(r.options, r.dir)
	if err != nil {
		return nil, fmt.Errorf("start the keeper of the node's containers: %w", err)
	}
	if r.own != nil {
		os.Remove(filepath.Join(r.options.Dir, r.own.socket))
	}
	r.own = fresh
	return fresh, nil
}

// Close leaves the containers that run to their keepers. Without any, nothing of the runtime is left.
func (r *Runtime) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	close(r.closed)
	defer r.dir.Close()
	for _, c := range r.earlier {
		c.hangUp()
	}
	if r.own == nil {
		return
	}
	if r.own.hangUp(); r.own.empty() {
		select {
		case <-r.own.exited:
		case <-time.After(leavePatience):
		}
	}
	r.spares.drop(func(*spare) bool { return true })
	r.own.host.Parent.remove()
}

// Plan completes a handle that holds a container's name, limits, account and status file.
func (r *Runtime) Plan(h Handle) (Handle, error) {
	k, err := r.keeper()
	if err != nil {
		return h, err
	}
	h.Keeper, h.Mode, h.Boot = k.socket, k.host.Abilities.Mode, r.Boot
	if h.Mode == ProcessTree {
		h.Mark = lowestMark + rand.Uint64N(lowestMark)
	}
	if !r.spares.take(&h) {
		k.host.Parent.place(&h)
	}
	return h, nil
}

// Start runs spec as the container that h plans. If the keeper cannot, the result of Wait says why.
func (r *Runtime) Start(h Handle, spec Spec) (*Process, error) {
	r.mu.Lock()
	k := r.own
	r.mu.Unlock()
	if k.socket != h.Keeper {
		return nil, errKeeperEnded
	}
	heard, err := k.start(h, spec)
	if err != nil {
		k.forget(h.Name)
		return nil, fmt.Errorf("%w: %w", errKeeperEnded, err)
	}
	p := r.newProcess(h, k.client, heard)
	p.spares = &r.spares
	return p, nil
}

// Adopt returns the container that an earlier NodeManager started, whether or not it still runs.
func (r *Runtime) Adopt(h Handle) *Process {
	if h.Boot != r.Boot {
		h.PID, h.Relays = 0, nil
	}
	for _, group := range h.Cgroups {
		r.adopted[group] = true
	}
	if c := r.earlier[h.Keeper]; c != nil {
		if heard := c.adopt(h.Name); heard != nil {
			return r.newProcess(h, c, heard)
		}
	}
	return r.newProcess(h, nil, nil)
}

// RestoreLimits sets an adopted container's limits again, if Vacate has lifted them.
func (r *Runtime) RestoreLimits(h Handle) error { return restoreLimits(h, r.options.StrictCPU) }

// EndAdoption comes before any start. It ends the earlier keepers' containers that were not adopted, and lets each keeper go with its last.
func (r *Runtime) EndAdoption() {
	for _, c := range r.earlier {
		c.retire()
	}
	r.own.host.Parent.sweep(r.adopted)
	r.adopted = nil
}

// HostMemory returns the host's memory in bytes.
func HostMemory() int64 {
	return sumOf(readSmall("/proc/meminfo"), "MemTotal:") << 10
}
