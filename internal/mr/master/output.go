package master

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"heddle/internal/mr/job"
	"heddle/internal/retry"
	"heddle/internal/storage"
)

var (
	// errCommitted means that an earlier ApplicationMaster committed the job.
	errCommitted = errors.New("it holds this job's finished output")
	// errFinishedOutput means that a restarted ApplicationMaster found finished output, which may be its own job's.
	errFinishedOutput = errors.New("it holds a finished job's output")
	// errOvertaken means that the directory was taken over, or removed, while files were published.
	errOvertaken = fmt.Errorf("%w during its commit", errInterrupted)
)

// outagePolicy paces a job that waits for its storage, beyond what each operation waits by itself.
var outagePolicy = retry.Policy{First: 250 * time.Millisecond, Max: 8 * time.Second, Patience: 75 * time.Second}

// output claims a job's output directory, and commits to it. Tasks stage their files,
// and only commit makes them appear. Meanwhile the job's state holds the journal of
// finished tasks, and a mark from each ApplicationMaster that has taken the job over.
//
// A new ApplicationMaster leaves its mark and then reads the journal; an old one
// completes the journal and then looks for a newer mark. So either the old one
// commits nothing, or both commit the very same files. Two jobs that want one
// directory likewise each leave a mark, and then give way if they see the other's.
type output struct {
	outputDir
	url     string
	number  int
	log     *zap.SugaredLogger
	stores  job.Stores
	journal *journal
	outage  retry.Policy
	// waiting hears of each outage that holds the job up.
	waiting func(error)
	// claimed is set once the directory is known to be the job's.
	claimed bool
	// publishing holds the files of a commit that has begun.
	publishing []storage.Staged
}

func newOutput(plan *job.Plan, number int, log *zap.SugaredLogger) *output {
	o := &output{outputDir: outputDir{appID: plan.AppID}, url: plan.Output, number: number, log: log, outage: outagePolicy, waiting: func(error) {}}
	o.journal = newJournal(&o.outputDir, number, log)
	return o
}

// patiently takes steps in turn, and repeats one that meets an outage. ctx ends a pause, but not a step.
// An outage that outlasts it interrupts the ApplicationMaster, which leaves the job's work to the next.
func (o *output) patiently(ctx context.Context, steps ...func(context.Context) error) error {
	notice := func(err error) {
		o.log.Warnf("Waiting for the storage: %v", err)
		o.waiting(err)
	}
	lasting := storage.WithWaitNotice(context.WithoutCancel(ctx), notice)
	for _, step := range steps {
		err := o.outage.Do(ctx, storage.IsOutage, func() error {
			err := step(lasting)
			if storage.IsOutage(err) {
				notice(err)
			}
			return err
		})
		if storage.IsOutage(err) {
			return fmt.Errorf("%w by an outage of the storage: %w", errInterrupted, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// open makes the directory or takes it over, and returns the journal so far.
func (o *output) open(ctx context.Context, pack func(job.Counters) counts) (records []record, err error) {
	// A try that seemed to fail may have made the directory.
	mayExist := o.number > 1
	err = o.patiently(ctx, func(context.Context) (err error) {
		o.store, o.path, err = o.stores.Resolve(o.url)
		return err
	}, func(ctx context.Context) error {
		defer func() { mayExist = true }()
		return o.make(ctx, mayExist)
	}, o.claim, func(ctx context.Context) (err error) {
		if o.number > 1 {
			records, err = o.journal.read(ctx, pack)
		}
		return err
	})
	if _, explained := errors.AsType[*ExistsError](err); explained {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("cannot use the output directory %s: %w", job.Display(o.url), err)
	}
	o.journal.start(ctx)
	return records, nil
}

// make accepts, if mayExist, a directory that is empty or that an earlier attempt began.
func (o *output) make(ctx context.Context, mayExist bool) error {
	if err := o.store.Mkdir(ctx, o.path); !errors.Is(err, fs.ErrExist) {
		return err
	} else if !mayExist {
		return o.taken(ctx)
	}
	ours, err := o.exists(ctx, o.state())
	if err != nil {
		return err
	}
	entries, err := o.store.List(ctx, o.path)
	has := func(name string) bool {
		return slices.ContainsFunc(entries, func(e storage.Entry) bool { return path.Base(e.Path) == name })
	}
	switch {
	case err != nil:
		return err
	case has(successFile) && ours:
		return errCommitted
	case has(successFile):
		return errFinishedOutput
	case !ours && (len(entries) > 1 || len(entries) == 1 && !has(job.TemporaryDir)):
		return o.taken(ctx)
	}
	return nil
}

func (o *output) taken(ctx context.Context) error {
	return Exists(ctx, o.store, o.path, job.Display(o.url))
}

// claim leaves this ApplicationMaster's mark, unless another job has got there too.
func (o *output) claim(ctx context.Context) error {
	if err := storage.WriteFile(ctx, o.store, o.mark(o.number), strings.NewReader("")); err != nil {
		return err
	}
	if o.number > 1 {
		// A job that has run tasks won its claim then.
		if started, err := o.hasStarted(ctx); err != nil || started {
			o.claimed = started
			return err
		}
	}
	rival, err := o.rival(ctx)
	if err != nil {
		return err
	}
	finished, err := o.exists(ctx, path.Join(o.path, successFile))
	if o.claimed = err == nil && rival == "" && !finished; o.claimed || err != nil {
		return err
	}
	if err := o.vacate(ctx, nil); err != nil {
		return err
	}
	return &ExistsError{job.Display(o.url), rival}
}

// checkNotReplaced fails if another ApplicationMaster has taken over. It reports whether this one's mark is still there.
func (o *output) checkNotReplaced(ctx context.Context) (marked bool, err error) {
	marks, err := o.stateFiles(ctx, markPrefix)
	if len(marks) > 0 && slices.Max(marks) > o.mark(o.number) {
		return false, fmt.Errorf("%w: a later attempt has taken over", errInterrupted)
	}
	return slices.Contains(marks, o.mark(o.number)), err
}

func (o *output) checkInCharge(ctx context.Context) error {
	marked, err := o.checkNotReplaced(ctx)
	if err == nil && !marked {
		return fmt.Errorf("%s was removed while the job ran", o.store.URL(o.state()))
	}
	return err
}

// commit publishes the files of each task's winning attempt. Repeating it is harmless.
func (o *output) commit(ctx context.Context, winners []*attempt) error {
	files := map[string]storage.Staged{}
	for _, a := range winners {
		for _, file := range a.Result.Files {
			if _, taken := files[file.Path]; taken {
				return fmt.Errorf("more than one task wrote %s: put the task's ID in a side file's name", file.Path)
			}
			if top, _, _ := strings.Cut(strings.TrimPrefix(file.Path, o.path+"/"), "/"); top == successFile || top == job.TemporaryDir {
				return fmt.Errorf("a task wrote a side file named %s, which is the job's own", top)
			}
			files[file.Path] = file
		}
	}
	o.journal.stop()
	err := o.patiently(ctx,
		// checkInCharge says better what is missing.
		func(ctx context.Context) error { return unlessMissing(o.journal.flush(ctx)) },
		o.checkInCharge,
		func(ctx context.Context) error { return o.checkFree(ctx, files) },
	)
	if err == nil {
		o.publishing = slices.Collect(maps.Values(files))
		err = o.publish(ctx)
	}
	if err != nil {
		return fmt.Errorf("commit the output: %w", err)
	}
	o.tidy(ctx)
	return nil
}

// checkFree fails if publishing would replace a file that is not the job's.
func (o *output) checkFree(ctx context.Context, files map[string]storage.Staged) error {
	dirs := map[string]bool{}
	for name := range files {
		dirs[path.Dir(name)] = true
	}
	return inParallel(slices.Collect(maps.Keys(dirs)), func(dir string) error {
		entries, err := o.store.List(ctx, dir)
		for _, entry := range entries {
			// An earlier attempt may have published it.
			if file, wanted := files[entry.Path]; wanted && (o.number == 1 || entry.IsDir || entry.Size != file.Size) {
				return fmt.Errorf("%s was put there while the job ran, and the job's file of that name would replace it", job.Display(o.store.URL(entry.Path)))
			}
		}
		return unlessMissing(err)
	})
}

func (o *output) publish(ctx context.Context) error {
	err := o.patiently(ctx, func(ctx context.Context) error {
		if err := o.store.Mkdir(ctx, path.Join(o.state(), commitSign)); !errors.Is(err, fs.ErrExist) {
			return err
		}
		return nil
	}, func(ctx context.Context) error {
		return inParallel(o.publishing, func(file storage.Staged) error { return o.store.Publish(ctx, file) })
	}, func(ctx context.Context) error {
		declared, err := o.declared(ctx)
		if err == nil {
			err = o.discard(ctx, declared)
		}
		if err == nil {
			err = o.prune(ctx, o.subdirectories(declared)...)
		}
		if err != nil {
			return err
		}
		// In the same step, so that what a failed try leaves is discarded by the next.
		return storage.WriteFile(ctx, o.store, path.Join(o.path, successFile), strings.NewReader(""))
	})
	if errors.Is(err, errInterrupted) {
		return err
	}
	// If the storage cannot say, the job was not killed or the killer will find the sign.
	if marked, unknown := o.exists(context.WithoutCancel(ctx), o.mark(o.number)); !marked && unknown == nil {
		return errOvertaken
	}
	return err
}

// handOver completes the journal for the next ApplicationMaster, if the storage lets it.
func (o *output) handOver(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), askPatience)
	defer cancel()
	o.journal.stop()
	if err := o.journal.flush(ctx); err != nil {
		o.log.Warnf("Cannot record finished tasks: %v", err)
	}
}

// tidy removes the state of a job that is committed.
func (o *output) tidy(ctx context.Context) {
	if err := o.patiently(ctx, o.removeState); err != nil {
		o.log.Warnf("Cannot remove %s: %v", job.TemporaryDir, err)
	}
}

// retract takes back what was published while a killed job's output was being removed.
func (o *output) retract(ctx context.Context) error {
	paths := map[string]bool{}
	for _, file := range o.publishing {
		paths[file.Path] = true
	}
	return o.patiently(ctx,
		func(ctx context.Context) error { return o.unpublish(ctx, o.publishing) },
		func(ctx context.Context) error { return o.discard(ctx, paths) },
		func(ctx context.Context) error { return o.vacate(ctx, paths) },
	)
}

// abort removes what the job wrote, if that is still for this ApplicationMaster to do.
func (o *output) abort(ctx context.Context) error {
	if !o.claimed {
		return nil
	}
	o.journal.stop()
	err := o.patiently(ctx, func(ctx context.Context) error {
		if _, err := o.checkNotReplaced(ctx); errors.Is(err, errInterrupted) {
			return nil
		} else if err != nil {
			return err
		}
		return o.remove(ctx)
	})
	if err != nil {
		// The job has failed for a reason of its own, and must not pass for interrupted.
		return errors.New("remove the unfinished output: " + err.Error())
	}
	return nil
}
