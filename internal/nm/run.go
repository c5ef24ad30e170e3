package nm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/nm/account"
	"heddle/internal/nm/container"
	"heddle/internal/nm/localize"
)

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
	return errors.Join(errs[:]...)
}

func (f *logFiles) close() {
	for _, file := range []*os.File{f.prelaunchOut, f.prelaunchErr, f.stdout, f.stderr} {
		file.Close()
	}
}

// run takes a task from its launch to its exit.
func (a *Agent) run(t *task, spec *heddlev1.LaunchSpec, logDir string) {
	var files logFiles
	var process *container.Process
	err := files.create(logDir, t.app.Account)
	if err == nil {
		a.logs.HoldOutput(t.id)
		process, err = a.start(t, spec, logDir, &files)
	}
	if err != nil {
		exit := a.failedStart(t, err)
		fmt.Fprintln(files.prelaunchErr, exit.Diagnostics)
		files.close()
		a.conclude(t, exit)
		return
	}
	files.close()
	a.metrics.launchSeconds.Observe(time.Since(t.changedAt).Seconds())
	// A new goroutine lets go of the spec, and of the deep stack that starting needed.
	go a.await(t, process, logDir)
}

func (a *Agent) await(t *task, process *container.Process, logDir string) {
	result := process.Wait(t.stopped, a.config.KillGrace)
	a.conclude(t, a.exitOf(t, result, logDir))
}

func (a *Agent) failedStart(t *task, err error) *heddlev1.Exit {
	if stop := a.stopOf(t); stop != nil {
		return &heddlev1.Exit{Code: stop.Code, Diagnostics: stop.Diagnostics}
	}
	exit := &heddlev1.Exit{Code: heddlev1.ExitInvalid, Diagnostics: err.Error()}
	if failure, is := errors.AsType[*startError](err); is {
		exit.Code = failure.code
	}
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.EIO) {
		exit.Code = heddlev1.ExitDisksFailed
	}
	return exit
}

func (a *Agent) stopOf(t *task) *heddlev1.Exit {
	a.mu.Lock()
	defer a.mu.Unlock()
	return t.Stop
}

func (a *Agent) start(t *task, spec *heddlev1.LaunchSpec, logDir string, files *logFiles) (*container.Process, error) {
	env := a.environmentOf(t, logDir, spec)
	argv, variables, script := spec.Argv, env.with(spec.Env), ""
	if spec.Shell != "" {
		argv, variables, script = []string{"/bin/bash", "./" + launchScript}, env.with(nil), env.script(spec)
	}
	if err := a.furnish(t, spec, script); err != nil {
		return nil, err
	}
	isScript, err := checkProgram(t.app.Account, t.Dir, variables["PATH"], argv[0])
	if err != nil {
		return nil, err
	}
	if a.stopOf(t) != nil {
		return nil, context.Canceled
	}
	fmt.Fprintf(files.prelaunchOut, "Launching %s as %s in %s, with %d shipped files and limits by %s\n",
		argv[0], t.app.Account.Name, t.Dir, len(spec.Files), a.runtime.Mode)
	process, err := a.runtime.Start(t.Process, container.Spec{
		Argv: argv, Env: environ(variables), Dir: t.Dir, Account: t.app.Account, Stdout: files.stdout, Stderr: files.stderr,
		Piped: isScript || mayReopenOutput(argv),
	})
	if err != nil {
		return nil, fmt.Errorf("cannot start the container: %w", err)
	}
	a.warn("record a start", a.record(t, func() {
		t.process, t.Process, t.sampledAt = process, process.Handle, time.Now()
		t.MemoryOption = clip(spec.MemoryOption)
	}))
	return process, nil
}

// furnish makes a task's directory. Its account gets it last, and so cannot plant links for the NodeManager to follow.
func (a *Agent) furnish(t *task, spec *heddlev1.LaunchSpec, script string) error {
	as := t.app.Account
	if err := os.Mkdir(t.Dir, 0o700); err != nil {
		return err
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
	if err := a.localize(t, spec); err != nil {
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

func (a *Agent) localize(t *task, spec *heddlev1.LaunchSpec) error {
	if len(spec.Files) == 0 {
		return nil
	}
	pins, err := a.disks.cache.Place(t.stopped, t.Dir, localize.Owner{
		User: t.Claims.User, Account: t.app.Account, Secrets: spec.Secrets,
		Download: func(ctx context.Context, digest string, to io.Writer) error {
			return a.rm.download(ctx, t.Claims.User, digest, to)
		},
		Uses: func(name string) {
			a.mu.Lock()
			defer a.mu.Unlock()
			t.fetching = append(t.fetching, name)
		},
	}, spec.Files)
	a.mu.Lock()
	defer a.mu.Unlock()
	t.Cached, t.fetching = slices.Clip(pins), nil
	return err
}
