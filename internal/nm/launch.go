package nm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"heddle/api/heddlev1"
	"heddle/internal/english"
	"heddle/internal/nm/account"
	"heddle/internal/nm/container"
	"heddle/internal/nm/localize"
	"heddle/internal/nm/logs"
)

// launcher makes a task's directory, files and environment, and hands its command to the keeper.
type launcher struct {
	config *Config
	log    logger
	info   *heddlev1.NodeInfo
	ports  *ports
	// ca is the fingerprint of the cluster's authority.
	ca          string
	rm          *rmConn
	state       *stateDir
	disks       *disks
	deviceFiles deviceFiles
	images      images
	logs        *logs.Collector
	runtime     *container.Runtime
	roster      *roster
	services    []Service
}

// nodeFault is a failure to start that any container would have met.
type nodeFault struct{ error }

func (f nodeFault) Unwrap() error { return f.error }

// logFiles are the four logs that every container has.
type logFiles struct {
	prelaunchOut, prelaunchErr, stdout, stderr *os.File
}

func (f *logFiles) create(dir string, owner account.Account) error {
	var errs [4]error
	f.prelaunchOut, errs[0] = owner.Create(dir+"/prelaunch.out", 0o600)
	f.prelaunchErr, errs[1] = owner.Create(dir+"/prelaunch.err", 0o600)
	f.stdout, errs[2] = owner.Create(dir+"/stdout", 0o600)
	f.stderr, errs[3] = owner.Create(dir+"/stderr", 0o600)
	return cmp.Or(errs[:]...)
}

// close leaves stdout and stderr, which the collector holds.
func (f *logFiles) close() {
	f.prelaunchOut.Close()
	f.prelaunchErr.Close()
}

// plan chooses where a task runs, and stores that before anything is made there.
func (l *launcher) plan(t *task, spec *heddlev1.LaunchSpec) (logDir string, err error) {
	name, size, as := t.Claims.ContainerId, t.Claims.Size, t.app.Account
	handle, err := l.runtime.Plan(container.Handle{
		Name: name, App: t.app.id.String(), UID: as.UID, MemoryBytes: t.memory(), VCores: size.GetVcores(),
		MaxProcesses: max(size.GetVcores(), 1) * int64(l.config.ProcessesPerVCore), Hidden: l.deviceFiles.hiddenFrom(t.Devices),
		StatusFile: filepath.Join(l.state.statuses(), name),
	})
	if err != nil {
		return "", err
	}
	dir := filepath.Join(l.disks.choose(t.app.Dirs, t.id.Seq), name)
	if err := l.roster.record(t, func() { t.Dir, t.Process, t.MemoryOption = dir, handle, clip(spec.MemoryOption) }); err != nil {
		return "", fmt.Errorf("record the container: %w", err)
	}
	return l.logs.Open(t.id, t.Claims.User, as.UID, as.GID)
}

// start returns once the keeper has started the command or failed to, which the process's result then says.
func (l *launcher) start(t *task, spec *heddlev1.LaunchSpec, logDir string, files *logFiles) (*container.Process, error) {
	in, err := l.fetchImage(t, spec, files.prelaunchOut)
	if err != nil {
		return nil, err
	}
	command, err := l.prepare(t, spec, in, logDir)
	if err != nil {
		return nil, err
	}
	if l.roster.stopOf(t) != nil {
		return nil, context.Canceled
	}
	fmt.Fprintf(files.prelaunchOut, "Launching %s as %s in %s, with %s and limits by %s\n",
		command.Argv[0], t.app.Account.Name, t.Dir, english.Count(len(spec.Files), "shipped file"), t.Process.Mode)
	if in != nil {
		if command, err = l.wrap(t, in, command, logDir); err != nil {
			return nil, err
		}
	}
	command.Stdout, command.Stderr = files.stdout, files.stderr
	process, err := l.runtime.Start(t.Process, command)
	if err != nil {
		return nil, nodeFault{err}
	}
	started := func() { t.process, t.Process = process, process.Handle() }
	if t.Process.Mode == container.ProcessTree {
		// Should the keeper die while no NodeManager runs, the next needs the command's session.
		l.log.warn("record a start", l.roster.record(t, started))
	} else {
		l.roster.change(started)
	}
	return process, nil
}

// prepare furnishes a task's directory, and returns the command to run there.
func (l *launcher) prepare(t *task, spec *heddlev1.LaunchSpec, in *imageLaunch, logDir string) (command container.Spec, err error) {
	l.furnishByServices(t.stopped, spec)
	env := l.environmentOf(t, logDir, spec)
	if in != nil {
		env.inImage(in.Env, len(l.driverOf(t)) > 0)
	}
	argv, variables, script := spec.Argv, env.with(spec.Env), ""
	if spec.Shell != "" {
		argv, variables, script = []string{"/bin/bash", "./" + launchScript}, env.with(nil), env.script(spec)
	}
	if err := l.furnish(t, spec, script); err != nil {
		return container.Spec{}, err
	}
	command = container.Spec{
		Argv: argv, Env: environ(variables), Dir: t.Dir, Account: t.app.Account,
		Grace: l.config.KillGrace, Namespaces: t.app.namespaces,
	}
	if in == nil {
		command.Path, err = checkProgram(t.app.Account, t.Dir, variables["PATH"], argv[0], "on this node")
	}
	return command, err
}

// furnish makes a task's directory. Its account gets it last, and so cannot plant links for the NodeManager to follow.
func (l *launcher) furnish(t *task, spec *heddlev1.LaunchSpec, script string) error {
	as := t.app.Account
	if err := os.Mkdir(t.Dir, 0o700); err != nil {
		return nodeFault{err}
	}
	for name, content := range spec.Secrets {
		if err := writePrivate(as, filepath.Join(t.Dir, name), content); err != nil {
			return err
		}
	}
	if script != "" {
		if err := writePrivate(as, filepath.Join(t.Dir, launchScript), []byte(script)); err != nil {
			return err
		}
	}
	if err := l.localize(t, spec); err != nil {
		return err
	}
	// A shipped file may have taken the name.
	if tmp := filepath.Join(t.Dir, tmpDir); os.Mkdir(tmp, 0o700) == nil {
		if err := as.Give(tmp); err != nil {
			return err
		}
	}
	return as.Give(t.Dir)
}

func writePrivate(owner account.Account, path string, content []byte) error {
	file, err := owner.Create(path, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}

func (l *launcher) localize(t *task, spec *heddlev1.LaunchSpec) error {
	if len(spec.Files) == 0 {
		return nil
	}
	pins, err := l.disks.cache.Place(t.stopped, t.Dir, l.ownerOf(t, spec), spec.Files)
	l.keepCached(t, pins)
	return err
}

func (l *launcher) ownerOf(t *task, spec *heddlev1.LaunchSpec) localize.Owner {
	return localize.Owner{
		User: t.Claims.User, Account: t.app.Account, Secrets: spec.Secrets,
		Download: func(ctx context.Context, digest string, to io.Writer) error {
			return l.rm.download(ctx, t.Claims.User, digest, to)
		},
		Uses: func(name string) { l.roster.change(func() { t.fetching = append(t.fetching, name) }) },
	}
}

// keepCached records cache entries, which stay pinned until the task ends.
func (l *launcher) keepCached(t *task, pins []string) {
	l.log.warn("record a container's files", l.roster.record(t, func() { t.Cached, t.fetching = slices.Concat(t.Cached, pins), nil }))
}
