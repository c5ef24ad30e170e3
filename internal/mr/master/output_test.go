package master

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"heddle/api/heddlev1"
	"heddle/internal/mr/job"
	engine "heddle/internal/mr/task"
	"heddle/internal/retry"
	"heddle/internal/storage"
)

func put(t *testing.T, name, content string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
	require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
}

// tree lists the files and the empty directories beneath dir, hidden ones too.
func tree(t *testing.T, dir string) (names []string) {
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
		if children, _ := os.ReadDir(filepath.Join(dir, name)); len(children) == 0 {
			names = append(names, name)
		}
		return err
	}))
	return names
}

// once runs do when the master first asks for a container, by which time it has its directory.
func (r *rig) once(do func()) {
	do = sync.OnceFunc(do)
	r.onAsk = func(*heddlev1.Ask) { do() }
}

// writeSideFile makes each reducer leave a file in a directory of its own.
func writeSideFile(a *engine.Attempt) error {
	if a.ID.Kind == job.Map {
		return nil
	}
	dir := filepath.Join(a.Settings()["mapreduce.task.output.dir"], "side", string(rune('a'+a.ID.Task)))
	return errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, "file"), []byte("side"), 0o600))
}

// faultyStore lets a test fail the master's own writes.
type faultyStore struct {
	storage.FS
	onPublish func(name string) error
}

func (s faultyStore) Publish(ctx context.Context, file storage.Staged) error {
	if err := s.onPublish(filepath.Base(file.Path)); err != nil {
		return &fs.PathError{Op: "publish", Path: file.Path, Err: err}
	}
	return s.FS.Publish(ctx, file)
}

func (r *rig) onPublish(fault func(name string) error) {
	r.once(func() { r.master.output.store = faultyStore{r.master.output.store, fault} })
}

func TestOthersFilesOutlastTheJob(t *testing.T) {
	for _, ending := range []string{"success", "failed task", "failed commit", "crash"} {
		t.Run(ending, func(t *testing.T) {
			r := newRig(t, 2, 3, 1, map[string]string{"mapreduce.reduce.maxattempts": "1"})
			ctx, crash := context.WithCancel(t.Context())
			defer crash()
			var nested storage.Staged
			r.once(func() {
				for _, name := range []string{"notes.txt", "part-mine", "side/a/notes.txt", "words/_SUCCESS"} {
					put(t, filepath.Join(r.out, name), "theirs")
				}
				w, err := storage.Local().Create(ctx, filepath.Join(r.out, "running", "part-r-00000"))
				require.NoError(t, err)
				nested, err = w.Stage()
				require.NoError(t, err)
				r.master.output.store = faultyStore{r.master.output.store, func(name string) error {
					if ending == "failed commit" && name == "part-r-00001" {
						return syscall.EACCES
					}
					return nil
				}}
			})
			r.before = func(a *engine.Attempt) error {
				if last := a.ID.Kind == job.Reduce && a.ID.Task == 2; last && ending == "failed task" {
					return errors.New("no luck")
				} else if last && ending == "crash" {
					crash()
					return hang(a)
				}
				return writeSideFile(a)
			}
			err := r.run(ctx, 1)
			require.Equal(t, ending == "success", err == nil, "%v", err)
			if ending == "crash" {
				require.NoError(t, RemoveOutput(t.Context(), r.plan.Output, r.plan.AppID))
			}
			require.NoError(t, storage.Local().Publish(t.Context(), nested))
			want := []string{"notes.txt", "part-mine", "running/part-r-00000", "side/a/notes.txt", "words/_SUCCESS"}
			if ending == "success" {
				want = append(want, "_SUCCESS", "part-r-00000", "part-r-00001", "part-r-00002", "side/a/file", "side/b/file", "side/c/file")
			}
			require.ElementsMatch(t, want, tree(t, r.out))
		})
	}
}

func TestCommitReplacesNobodysFile(t *testing.T) {
	r := newRig(t, 1, 2, 1, nil)
	r.once(func() { put(t, filepath.Join(r.out, "part-r-00001"), "theirs") })
	require.ErrorContains(t, r.run(t.Context(), 1), "part-r-00001 was put there while the job ran")
	require.Equal(t, []string{"part-r-00001"}, tree(t, r.out))
}

func TestAtMostOneJobGetsADirectory(t *testing.T) {
	for round := range 40 {
		out := filepath.Join(t.TempDir(), "out")
		var outputs []*output
		var racers sync.WaitGroup
		for i, app := range []string{"application_1_0001", "application_1_0002"} {
			// A second attempt accepts an empty directory, which its first may have made.
			o := newOutput(&job.Plan{Setup: job.Setup{AppID: app, Output: out}}, 1+round>>i&1, zap.NewNop().Sugar())
			outputs = append(outputs, o)
			racers.Go(func() { _, _ = o.open(t.Context(), nil) })
		}
		racers.Wait()
		require.False(t, outputs[0].claimed && outputs[1].claimed)
		for i, o := range outputs {
			if o.journal.stop(); o.claimed {
				require.NoError(t, RemoveOutput(t.Context(), out, outputs[1-i].appID))
				require.NoError(t, o.checkInCharge(t.Context()))
			}
		}
	}
}

func TestRerunIsToldOfTheDeadJob(t *testing.T) {
	r := newRig(t, 1, 1, 1, nil)
	put(t, filepath.Join(job.StateDir(r.out, "application_1_0007"), "master-000001"), "")
	err := r.run(t.Context(), 1)
	require.ErrorContains(t, err, "unfinished output of application_1_0007")
	require.ErrorContains(t, err, "remove the directory")
}

func briefOutages(patience time.Duration) func(*master) {
	return func(m *master) { m.output.outage = retry.Policy{First: time.Millisecond, Patience: patience} }
}

func TestCommitOutlastsAnOutage(t *testing.T) {
	for _, prefix := range []string{batchPrefix, "part-", successFile} {
		r := newRig(t, 2, 2, 2, nil)
		r.prepare = briefOutages(time.Hour)
		var failures atomic.Int32
		r.onPublish(func(name string) error {
			if strings.HasPrefix(name, prefix) && failures.Add(1) < 6 {
				return syscall.ESTALE
			}
			return nil
		})
		r.succeeds(1)
	}
}

func TestALongOutageLeavesFinishedWorkToTheNextMaster(t *testing.T) {
	r := newRig(t, 2, 2, 2, nil)
	r.prepare = briefOutages(time.Millisecond)
	r.onPublish(func(name string) error {
		if name == "part-r-00001" {
			return syscall.ESTALE
		}
		return nil
	})
	err := r.run(t.Context(), 1)
	require.ErrorIs(t, err, errInterrupted)
	require.ErrorIs(t, err, syscall.ESTALE)
	r.succeeds(2)
	require.Zero(t, r.master.jobCount("TOTAL_LAUNCHED_MAPS")+r.master.jobCount("TOTAL_LAUNCHED_REDUCES"))
}
