package nm

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/nm/container"
	"heddle/internal/nm/dirs"
	"heddle/internal/nm/localize"
	"heddle/internal/nm/logs"
)

// supervisor takes each task from its admission to its exit.
type supervisor struct {
	log      logger
	grace    time.Duration
	outbox   *outbox
	health   *health
	metrics  *metrics
	cache    *localize.Cache
	logs     *logs.Collector
	roster   *roster
	launcher *launcher
}

// begin sets a fresh task going, or ends it if there has been a failure. It returns what the caller of Launch is told.
func (s *supervisor) begin(t *task, spec *heddlev1.LaunchSpec, failure error) error {
	var logDir string
	if failure == nil {
		if logDir, failure = s.launcher.plan(t, spec); failure != nil {
			failure = status.Error(codes.Internal, failure.Error())
		}
	}
	if failure == nil {
		s.outbox.started(t.Claims)
		s.metrics.launched.Inc()
		go s.run(t, spec, logDir)
		return nil
	}
	exit := &heddlev1.Exit{Code: heddlev1.ExitInvalid, Diagnostics: plain(failure)}
	if own, is := errors.AsType[*startError](failure); is {
		exit.Code, failure = own.code, nil
	}
	if status.Code(failure) == codes.Internal {
		exit.Code = heddlev1.ExitDisksFailed
		s.health.launchFailed(exit.Diagnostics)
	}
	go s.conclude(t, exit)
	return failure
}

func (s *supervisor) run(t *task, spec *heddlev1.LaunchSpec, logDir string) {
	var files logFiles
	var process *container.Process
	err := files.create(logDir, t.app.Account)
	if s.logs.HoldOutput(t.id, files.stdout, files.stderr); err == nil {
		process, err = s.launcher.start(t, spec, logDir, &files)
	} else {
		err = nodeFault{err}
	}
	if err != nil {
		exit := s.failedStart(t, err)
		fmt.Fprintln(files.prelaunchErr, exit.Diagnostics)
		files.close()
		s.conclude(t, exit)
		return
	}
	if process.Handle().PID == 0 {
		// The keeper could not start it, so its result is at hand.
		if exit := s.exitOf(t, process, logDir); exit != nil {
			fmt.Fprintln(files.prelaunchErr, exit.Diagnostics)
			defer s.conclude(t, exit)
		}
		files.close()
		return
	}
	files.close()
	s.metrics.launchSeconds.Observe(time.Since(t.changedAt).Seconds())
	// A new goroutine lets go of the spec, and of the deep stack that starting needed.
	go s.await(t, process, logDir)
}

func (s *supervisor) failedStart(t *task, err error) *heddlev1.Exit {
	if stop := s.roster.stopOf(t); stop != nil {
		return &heddlev1.Exit{Code: stop.Code, Diagnostics: stop.Diagnostics}
	}
	exit := &heddlev1.Exit{Code: heddlev1.ExitInvalid, Diagnostics: err.Error()}
	is := func(errnos ...error) bool {
		return slices.ContainsFunc(errnos, func(errno error) bool { return errors.Is(err, errno) })
	}
	if failure, has := errors.AsType[*startError](err); has {
		exit.Code = failure.code
	} else if _, exit.LackedRuntime = errors.AsType[noRuntime](err); exit.LackedRuntime {
		exit.Code = heddlev1.ExitAborted
	} else if _, has := errors.AsType[nodeFault](err); has || is(syscall.ENOSPC, syscall.EROFS, syscall.EMFILE, syscall.ENFILE) {
		exit.Code = heddlev1.ExitDisksFailed
		s.health.launchFailed(exit.Diagnostics)
	} else if is(syscall.EIO) {
		exit.Code = heddlev1.ExitDisksFailed // it may be the disk of a shipped file's source
	}
	return exit
}

func (s *supervisor) await(t *task, process *container.Process, logDir string) {
	if exit := s.exitOf(t, process, logDir); exit != nil {
		s.conclude(t, exit)
	}
}

// exitOf waits for a task's processes. It returns nil if they are left to the next NodeManager.
func (s *supervisor) exitOf(t *task, process *container.Process, logDir string) *heddlev1.Exit {
	result, ended := process.Wait(t.stopped, s.grace, t.leaveStopNotice)
	if !ended {
		return nil
	}
	exit := describeEnd(t, s.roster.stopOf(t), result, logDir)
	switch {
	case t.adopted:
	case !result.Known || result.Failure != nil && result.Failure.Exec == 0:
		s.health.launchFailed(exit.Diagnostics)
	default:
		s.health.launchWorked()
	}
	return exit
}

// conclude reports a task whose processes are all gone, and then removes what it left.
func (s *supervisor) conclude(t *task, exit *heddlev1.Exit) {
	defer s.roster.work.Done()
	defer t.app.work.Done()
	defer t.cancel()
	defer close(t.ended)
	exit.ContainerId, exit.Diagnostics = t.Claims.ContainerId, clip(exit.Diagnostics)
	s.logs.Close(t.id)
	s.log.warn("record an exit", s.roster.record(t, func() { t.Exit, t.FinishedAtMs = exit, time.Now().UnixMilli() }))
	process, detached := s.roster.end(t)
	if detached {
		return
	}
	s.metrics.ended(exit)
	s.log.Debug("container ended", zap.String("container", exit.ContainerId), zap.Int32("code", exit.Code))
	s.clear(t, process)
	s.cache.Release(t.Cached...)
}

func (s *supervisor) clear(t *task, process *container.Process) {
	if process != nil {
		s.log.warn("remove a container's cgroup", process.Release())
	} else {
		s.log.warn("remove a container's cgroup", container.Discard(t.Process))
	}
	if t.Dir != "" {
		s.log.warn("remove a container's bundle", dirs.Remove(bundleOf(t.Dir)))
	}
	// Most directories hold only an empty tmp, and two calls are then far cheaper than a walk.
	if t.Dir != "" && (syscall.Rmdir(filepath.Join(t.Dir, tmpDir)) != nil || syscall.Rmdir(t.Dir) != nil) {
		s.log.warn("remove a container's directory", dirs.Remove(t.Dir))
	}
}

// shutDown ends all tasks, or only those that the next NodeManager could not adopt.
func (s *supervisor) shutDown(all bool) (ended, left int) {
	s.health.set(fromStop, "the NodeManager is stopping")
	ending, left := s.roster.close(all)
	for _, t := range ending {
		s.roster.stopTask(t, &heddlev1.Exit{Code: heddlev1.ExitAborted, Diagnostics: "its NodeManager was stopped"})
	}
	for _, t := range ending {
		<-t.ended
	}
	if all {
		s.roster.work.Wait()
	}
	return len(ending), left
}
