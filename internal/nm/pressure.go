package nm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"

	"heddle/api/heddlev1"
	"heddle/internal/diskspace"
	"heddle/internal/english"
	"heddle/internal/ids"
	"heddle/internal/nm/dirs"
	"heddle/internal/nm/logs"
	"heddle/internal/resource"
)

const (
	diskCheckEvery = time.Second
	// minFreeInodes is to inodes what min_free_space is to bytes.
	minFreeInodes = 10_000
)

// A measure is one of the things that a disk can run out of.
type measure struct {
	of    func(dirs.Usage) int64
	words func(int64) string
	// setting names what sets its margin, if anything does.
	setting string
}

var (
	inBytes  = measure{func(u dirs.Usage) int64 { return u.Bytes }, func(n int64) string { return resource.Size(n).String() }, " (min_free_space)"}
	inInodes = measure{func(u dirs.Usage) int64 { return u.Inodes }, func(n int64) string { return english.Count(n, "inode") }, ""}
)

// diskGuard keeps applications from filling the node's disks and its shared memory.
type diskGuard struct {
	surveyor
	config  *Config
	log     logger
	health  *health
	shm     *sharedMemory
	logs    *logs.Collector
	tenants *tenants
	// histories is by directory.
	histories map[string]*history
}

// history is what is remembered of one disk.
type history struct {
	free dirs.Usage
	// mostFree is the most that was free since each application came.
	mostFree map[*app]dirs.Usage
	// shortSince is zero while the disk has its margin.
	shortSince time.Time
}

// shortage is a disk that is below its margin.
type shortage struct {
	measure
	*history
	dir    string
	margin int64
}

func (g *diskGuard) run(ctx context.Context) {
	checks, scans := time.NewTicker(diskCheckEvery), time.NewTicker(g.config.HealthInterval)
	defer checks.Stop()
	defer scans.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-checks.C:
			for _, s := range g.checkDisks() {
				g.relieve(ctx, s)
			}
			g.limitSharedMemory()
		case <-scans.C:
			g.limitScratch(ctx)
		}
	}
}

// checkDisks takes the first two steps against a filling disk: it empties the cache, and then takes no new containers there.
func (g *diskGuard) checkDisks() (shortages []*shortage) {
	var problems []string
	check := func(dir, name string) error {
		short, err := g.checkDisk(dir, name)
		if short != nil && !slices.ContainsFunc(shortages, func(s *shortage) bool { return diskspace.SameDisk(s.dir, name) }) {
			shortages = append(shortages, short)
		}
		if err != nil {
			problems = append(problems, fmt.Sprintf("%s %v", name, err))
		}
		return err
	}
	for _, local := range g.disks.local {
		if err := check(local.apps, local.dir); local.unusable.Swap(err != nil) != (err != nil) {
			g.log.Warn("a local directory changed state", zap.String("dir", local.dir), zap.Bool("usable", err == nil), zap.Error(err))
		}
	}
	if !g.disks.cacheDisk().unusable.Load() {
		// Containers can do without any other local directory, but the cache, logs and state have only one.
		problems = nil
	}
	if len(problems) == 0 || !diskspace.SameDisk(g.disks.logDir(), g.disks.cacheDisk().dir) {
		_ = check(g.disks.logDir(), g.config.DataDir)
	}
	g.health.set(fromDisks, strings.Join(problems, "; "))
	return shortages
}

func (g *diskGuard) checkDisk(dir, name string) (*shortage, error) {
	short, err := g.findShortage(dir, name)
	if short != nil && diskspace.SameDisk(dir, g.disks.cacheDisk().dir) {
		g.disks.cache.Shrink(0)
		short, err = g.findShortage(dir, name)
	}
	if short != nil {
		return short, fmt.Errorf("has less than %s free%s", short.words(short.margin), short.setting)
	}
	const writable = 2
	if err := errors.Join(err, os.NewSyscallError("access", syscall.Access(dir, writable))); err != nil {
		return nil, fmt.Errorf("cannot be written: %s", strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	return nil, nil
}

func (g *diskGuard) findShortage(dir, name string) (*shortage, error) {
	free, total, err := dirs.Space(dir)
	if err != nil {
		return nil, err
	}
	if g.histories[dir] == nil {
		g.histories[dir] = &history{}
	}
	h := g.histories[dir]
	h.note(free, g.roster.allApps())
	wanted := dirs.Usage{Bytes: int64(g.config.MinFreeSpace), Inodes: minFreeInodes}
	for _, m := range []measure{inBytes, inInodes} {
		// A small disk could never keep the whole margin free.
		if margin := min(m.of(wanted), m.of(total)/10); m.of(free) < margin {
			return &shortage{m, h, name, margin}, nil
		}
	}
	h.shortSince = time.Time{}
	return nil, nil
}

func (h *history) note(free dirs.Usage, apps []*app) {
	mostFree := make(map[*app]dirs.Usage, len(apps))
	for _, p := range apps {
		before, known := h.mostFree[p]
		if !known {
			before = h.free
		}
		mostFree[p] = dirs.Usage{Bytes: max(before.Bytes, free.Bytes), Inodes: max(before.Inodes, free.Inodes)}
	}
	h.free, h.mostFree = free, mostFree
}

// scratchPatience is how long scratch files may keep a node out of use. Their application may be waiting for that very node.
func (g *diskGuard) scratchPatience() time.Duration { return 3 * g.config.HealthInterval }

// relieve takes the last step against a filling disk: it stops the application that is to blame, if one is.
func (g *diskGuard) relieve(ctx context.Context, s *shortage) {
	hasLogs := diskspace.SameDisk(s.dir, g.disks.logDir())
	if s.shortSince.IsZero() {
		if s.shortSince = time.Now(); hasLogs {
			go g.flushLogs(ctx)
		}
	} else if hasLogs {
		// Only an ended container's logs leave the disk, and its application may be waiting for this very node.
		g.logs.UploadEnded()
	}
	urgent := s.of(s.free) < s.margin/2
	if !urgent && time.Since(s.shortSince) < g.scratchPatience() {
		return
	}
	prints := slices.Collect(maps.Values(g.survey(s.dir)))
	if worst := s.culprit(prints, footprint.total); urgent && worst != nil && s.of(worst.total()) >= s.margin {
		g.stopForSpace(ctx, worst, s.measure, fmt.Sprintf("the disk of %s was nearly full, and this application took the most of it, %s",
			s.dir, s.words(s.of(worst.total()))))
		s.shortSince = time.Now()
		return
	}
	if time.Since(s.shortSince) < g.scratchPatience() {
		return
	}
	// What containers hold goes when they end. Scratch files stay until their application does.
	s.shortSince = time.Now()
	var scratch int64
	for _, f := range prints {
		scratch += s.of(f.scratch)
	}
	worst := s.culprit(prints, func(f footprint) dirs.Usage { return f.scratch })
	if worst != nil && s.of(s.free)+scratch >= s.margin && 2*s.of(worst.scratch) >= s.of(worst.total()) {
		g.evict(ctx, worst.app, fmt.Sprintf("the disk of %s was too full to use for %s, and this application's scratch files took the most of it, %s",
			s.dir, english.Duration(g.scratchPatience()), s.words(s.of(worst.scratch))))
	}
}

// culprit returns the footprint with the largest part, unless more than that has gone elsewhere since its application came.
func (s *shortage) culprit(prints []*footprint, part func(footprint) dirs.Usage) *footprint {
	if len(prints) == 0 {
		return nil
	}
	worst := slices.MaxFunc(prints, func(a, b *footprint) int { return cmp.Compare(s.of(part(*a)), s.of(part(*b))) })
	unexplained := s.of(s.mostFree[worst.app]) - s.of(s.free)
	for _, f := range prints {
		unexplained -= s.of(f.total())
	}
	if unexplained > s.of(part(*worst)) {
		return nil
	}
	return worst
}

func (g *diskGuard) flushLogs(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	g.logs.Flush(ctx)
}

func (g *diskGuard) limitScratch(ctx context.Context) {
	limit := g.config.MaxScratchSize
	if limit == 0 {
		return
	}
	for _, f := range g.survey(g.disks.roots()...) {
		if f.kept = (dirs.Usage{}); f.total().Bytes > int64(limit) {
			g.stopForSpace(ctx, f, inBytes, fmt.Sprintf("its application took %s of disk on this node, and max_scratch_size is %s",
				resource.Size(f.total().Bytes), limit))
		}
	}
}

// stopForSpace stops the one container that holds the most. If what they share does, any could be the writer.
func (g *diskGuard) stopForSpace(ctx context.Context, f *footprint, m measure, why string) {
	tasks := slices.SortedFunc(maps.Keys(f.tasks), func(a, b *task) int { return cmp.Compare(m.of(f.tasks[b]), m.of(f.tasks[a])) })
	switch {
	case len(tasks) > 0 && m.of(f.tasks[tasks[0]]) > m.of(f.scratch.Plus(f.kept)):
		g.stop(ctx, tasks[:1], why)
	case 2*m.of(f.scratch) >= m.of(f.total()):
		g.evict(ctx, f.app, why)
	default:
		g.stop(ctx, tasks, why)
	}
}

// evict deletes an application's scratch files. It runs nothing more here, since that might take their absence for a result.
func (g *diskGuard) evict(ctx context.Context, p *app, why string) {
	g.log.Warn("deleting an application's files before its end", zap.Stringer("app", p.id), zap.String("because", why))
	scratch := g.tenants.bar(p, why)
	if g.stop(ctx, g.roster.runningOf(p), why); ctx.Err() != nil {
		return
	}
	for _, dir := range scratch {
		g.log.warn(fmt.Sprint("remove the files of ", p.id), dirs.Remove(dir))
	}
}

func (g *diskGuard) stop(ctx context.Context, tasks []*task, why string) {
	for _, t := range tasks {
		g.roster.stopTask(t, &heddlev1.Exit{Code: exitKilled, Diagnostics: "the container was stopped: " + why})
	}
	// Until their files are gone, another check would pick the next largest.
	for _, t := range tasks {
		select {
		case <-t.ended:
		case <-ctx.Done():
		}
	}
}

// limitSharedMemory keeps what ended containers leave in /dev/shm, and no cgroup counts any more, from piling up.
func (g *diskGuard) limitSharedMemory() {
	if g.shm.root == "" {
		return
	}
	granted := map[*app]int64{}
	g.roster.inspect(func(_ map[ids.App]*app, running map[ids.Container]*task) {
		for _, t := range running {
			granted[t.app] = t.app.mostMemory
		}
	})
	for p, limit := range granted {
		used := dirs.Size(g.shm.dirOf(p.id))
		if used <= limit {
			continue
		}
		for _, t := range g.roster.runningOf(p) {
			g.roster.stopTask(t, &heddlev1.Exit{Code: heddlev1.ExitOverMemory, Diagnostics: fmt.Sprintf(
				"the container ran out of memory: its application keeps %s in /dev/shm on this node, where its containers never had more than %s at once",
				resource.Size(used), resource.Size(limit))})
		}
	}
}
