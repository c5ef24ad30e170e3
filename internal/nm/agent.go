// Package nm is the NodeManager: it joins a cluster, runs the containers that
// the ResourceManager grants, and tells it at once how they end.
//
// Agent only puts the parts together. A launch comes in through admission, which
// checks its token and enters it in the roster. The tenants give its application
// an account and directories. The supervisor has the launcher furnish it and hand
// it to the keeper (package container), waits for its end, and clears up. News
// gathers in the outbox, which the link sends. The monitor, the disk guard and
// health watch from the side, and the recoverer takes over after a restart.
package nm

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"go.uber.org/zap"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/nm/account"
	"heddle/internal/nm/container"
	"heddle/internal/nm/dirs"
	"heddle/internal/nm/logs"
	"heddle/internal/nm/service"
	"heddle/internal/version"
)

// Service is an auxiliary service, such as the shuffle.
type Service = service.Service

// logger is the node's log.
type logger struct{ *zap.Logger }

func (l logger) warn(doing string, err error) {
	if err != nil {
		l.Warn("cannot "+doing, zap.Error(err))
	}
}

// Agent is one NodeManager. Several can run in a process.
type Agent struct {
	config   *Config
	log      logger
	info     *heddlev1.NodeInfo
	services []Service
	// closers undo New, last first.
	closers []func()

	// These are opened, and may fail.
	state       *stateDir
	accounts    *accounts
	runtime     *container.Runtime
	deviceFiles deviceFiles
	ports       *ports
	identity    *identity
	disks       *disks
	shm         *sharedMemory
	images      images
	logs        *logs.Collector

	// These are made from them.
	rm         *rmConn
	outbox     *outbox
	health     *health
	metrics    *metrics
	roster     *roster
	tenants    *tenants
	supervisor *supervisor
	admission  *admission
	link       *link
	monitor    *monitor
	guard      *diskGuard
}

// New locks the data directory and binds the ports. Run must follow, and releases them.
func New(config Config, log *zap.Logger, services ...Service) (*Agent, error) {
	config, err := config.resolved()
	if err != nil {
		return nil, err
	}
	a := &Agent{config: &config, log: logger{log}, services: services, outbox: newOutbox()}
	for _, step := range []func() error{a.openState, a.openRuntime, a.openIdentity, a.openDirs} {
		if err := step(); err != nil {
			a.close()
			return nil, err
		}
	}
	a.assemble()
	return a, nil
}

func (a *Agent) openState() (err error) {
	// A first start with no usable token is refused before anything is made.
	if _, err := os.Stat(a.config.DataDir); err != nil {
		if _, err := readJoinToken(a.config.JoinTokenFile); err != nil {
			return err
		}
	}
	if a.state, err = openState(a.config.DataDir); err == nil {
		a.closers = append(a.closers, func() { a.state.lock.Close() })
	}
	return err
}

// hostName tells this node's cgroups and shared memory from those of others on the host.
func hostName(dataDir string) string {
	place := sha256.Sum256([]byte(dataDir))
	return fmt.Sprintf("heddle-%x", place[:6])
}

func (a *Agent) openRuntime() (err error) {
	if a.accounts, err = newAccounts(*a.config, account.Self()); err != nil {
		return err
	}
	a.config.discoverGPUs(a.log)
	if a.deviceFiles, err = findDeviceFiles(a.config.DeviceFiles); err != nil {
		return err
	}
	a.runtime, err = container.NewRuntime(container.Options{
		Mode: a.config.mode(), Name: hostName(a.config.DataDir), StrictCPU: a.config.StrictCPU, Dir: a.state.keepers(),
	})
	if err != nil {
		return err
	}
	a.closers = append(a.closers, a.runtime.Close)
	if len(a.deviceFiles) > 0 && !a.runtime.HidesDevices {
		a.deviceFiles = nil
		a.log.Warn("containers can open each other's device files: fencing them off needs root and cgroups")
	}
	if a.config.ProcessesPerVCore > 0 && !a.runtime.LimitsProcesses {
		a.log.Warn("containers have no limit on processes: the cgroup controller pids is not available")
	}
	return nil
}

func (a *Agent) openIdentity() (err error) {
	if a.ports, err = listen(a.config, a.state); err != nil {
		return err
	}
	a.closers = append(a.closers, a.ports.close)
	address := func(listener net.Listener) string {
		return net.JoinHostPort(a.config.Advertise, strconv.Itoa(portOf(listener)))
	}
	a.info = &heddlev1.NodeInfo{
		Id: address(a.ports.node), HttpAddress: address(a.ports.http), Rack: a.config.Rack, Label: a.config.Label,
		Capacity: a.config.capacity(), Version: version.Version, Enforcement: string(a.runtime.Mode),
	}
	a.identity, err = loadIdentity(a.state, a.info.Id, a.config.JoinTokenFile)
	return err
}

func (a *Agent) openDirs() (err error) {
	if a.disks, err = openDisks(a.config, a.state.get().Boot != a.runtime.Boot, a.log); err != nil {
		return err
	}
	if a.shm, err = newSharedMemory(a.config, hostName(a.config.DataDir)); err != nil {
		a.log.Info("containers share the host's /dev/shm", zap.NamedError("because", err))
	}
	a.closers = append(a.closers, a.disks.close, a.shm.close)
	if a.images = openImages(a.config, a.disks); a.images.runtime != nil {
		a.info.Features = append(a.info.Features, heddlev1.FeatureImages)
	} else {
		a.log.Info("this node runs no container images", zap.NamedError("because", a.images.missing))
	}
	a.logs, err = logs.New(logs.Config{
		Settings: a.config.Logs, Dir: a.disks.logDir(), NodeID: a.info.Id, Logger: a.log.Logger, OnStatus: a.outbox.logStatus,
		OnOverLimit: func(id ids.Container, reason string) {
			go a.roster.stop(&heddlev1.Exit{ContainerId: id.String(), Code: heddlev1.ExitOverLogLimit, Diagnostics: reason})
		},
	})
	if err != nil {
		return err
	}
	return a.state.update(func(node *nodeState) { node.Port, node.Boot = portOf(a.ports.node), a.runtime.Boot })
}

func (a *Agent) assemble() {
	a.rm = newRMConn(a.config.RM, a.state.get().Welcome)
	a.health = &health{log: a.log, outbox: a.outbox}
	a.roster = newRoster(a.log, a.info.Id, a.state.journals(), a.outbox, a.config.Resources)
	a.metrics = newMetrics(a)
	a.tenants = &tenants{
		config: a.config, log: a.log, nodeID: a.info.Id, services: a.services, accounts: a.accounts,
		disks: a.disks, shm: a.shm, logs: a.logs, roster: a.roster,
	}
	a.supervisor = &supervisor{
		log: a.log, grace: a.config.KillGrace, outbox: a.outbox, health: a.health, metrics: a.metrics,
		cache: a.disks.cache, logs: a.logs, roster: a.roster,
		launcher: &launcher{
			config: a.config, log: a.log, info: a.info, ports: a.ports, ca: a.identity.ca, rm: a.rm, state: a.state,
			disks: a.disks, deviceFiles: a.deviceFiles, images: a.images, logs: a.logs, runtime: a.runtime, roster: a.roster, services: a.services,
		},
	}
	a.admission = &admission{
		log: a.log, info: a.info, rm: a.rm, outbox: a.outbox, logs: a.logs, roster: a.roster, tenants: a.tenants, supervisor: a.supervisor,
	}
	a.link = &link{
		config: a.config, log: a.log, info: a.info, state: a.state, identity: a.identity, rm: a.rm, outbox: a.outbox,
		disks: a.disks, logs: a.logs, roster: a.roster, tenants: a.tenants, admission: a.admission,
	}
	a.monitor = &monitor{mode: a.runtime.Mode, sharesProcess: a.config.Dev, rm: a.rm, outbox: a.outbox, roster: a.roster}
	a.guard = &diskGuard{
		surveyor: surveyor{a.disks, a.roster}, config: a.config, log: a.log, health: a.health, shm: a.shm, logs: a.logs,
		tenants: a.tenants, histories: map[string]*history{},
	}
	a.ports.addMonitoring(a.metrics, a.rm, a.health)
}

func (a *Agent) close() {
	for _, closer := range slices.Backward(a.closers) {
		closer()
	}
	// Wait out any fork by another node of this process, which has copies of what was just closed.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
}

// Info describes the node as it registers.
func (a *Agent) Info() *heddlev1.NodeInfo { return a.info }

// Ready is closed once the ResourceManager has first welcomed the node.
func (a *Agent) Ready() <-chan struct{} { return a.rm.ready }

// Run serves until ctx ends, or the cluster refuses the node.
func (a *Agent) Run(ctx context.Context) error {
	defer a.close()
	recoverer := &recoverer{
		log: a.log, outbox: a.outbox, disks: a.disks, shm: a.shm, logs: a.logs, runtime: a.runtime,
		roster: a.roster, tenants: a.tenants, supervisor: a.supervisor,
	}
	if err := errors.Join(a.startServices(), recoverer.recover()); err != nil {
		return err
	}
	defer a.ports.serve(a.admission, a.identity.serverTLS(), a.log)()
	started := a.log.With(zap.String("node", a.info.Id), zap.String("http", a.info.HttpAddress),
		zap.Stringer("memory", a.config.Memory), zap.Int("vcores", a.config.VCores), zap.String("enforcement", a.info.Enforcement))
	if a.runtime.Fallback != "" {
		started = started.With(zap.String("no_cgroups_because", a.runtime.Fallback))
	}
	started.Info("NodeManager started")

	// These outlive ctx, to report the containers that the stop ends.
	background, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var loops sync.WaitGroup
	defer loops.Wait()
	defer cancel()
	a.guard.checkDisks()
	for _, loop := range []func(context.Context){a.logs.Run, a.monitor.run, a.guard.run} {
		loops.Go(func() { loop(background) })
	}
	loops.Go(func() { a.health.watchScript(background, a.config) })
	var refusal error
	unlinked := make(chan struct{})
	loops.Go(func() {
		defer close(unlinked)
		refusal = a.link.run(background)
	})
	select {
	case <-unlinked:
		// A mistake at start-up, such as the wrong token, is no reason to end adopted containers.
		a.shutDown(a.rm.welcomed() || a.config.Dev, unlinked)
		return refusal
	case <-ctx.Done():
		a.shutDown(a.config.Dev || !a.config.KeepContainersOnStop, unlinked)
		return nil
	}
}

func (a *Agent) startServices() error {
	for _, s := range a.services {
		dir := filepath.Join(a.state.path, "services", s.Name())
		err := makePassable(dir)
		if err == nil {
			err = s.Start(service.Host{
				Bind: a.config.Bind, Advertise: a.config.Advertise, NodeID: a.info.Id, TLS: a.identity.serverTLS(), StateDir: dir,
				NodeKey:    func() []byte { return a.rm.welcome.Load().GetNodeKey() },
				HadoopConf: func() map[string][]byte { return a.rm.welcome.Load().GetHadoopConf() },
				Listen:     a.ports.shared.divert, Containers: a.admission, HTTP: a.ports.pages, Metrics: a.metrics.registry, Log: a.log.Named(s.Name()),
			})
		}
		if err != nil {
			return fmt.Errorf("start the service %s: %w", s.Name(), err)
		}
		a.closers = append(a.closers, func() { a.log.warn("close the service "+s.Name(), s.Close()) })
	}
	return nil
}

// shutDown ends the containers and says goodbye, or leaves those that run to the next NodeManager.
func (a *Agent) shutDown(endContainers bool, unlinked <-chan struct{}) {
	ended, left := a.supervisor.shutDown(endContainers)
	if endContainers {
		a.log.warn("free the applications' shared memory", dirs.Remove(a.shm.root))
		a.link.sayGoodbye(unlinked)
	}
	a.roster.detach()
	a.log.Info("NodeManager stopped", zap.Int("containers_ended", ended), zap.Int("containers_left_running", left))
}
