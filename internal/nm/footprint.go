package nm

import (
	"path/filepath"
	"slices"

	"heddle/internal/diskspace"
	"heddle/internal/ids"
	"heddle/internal/nm/container"
	"heddle/internal/nm/dirs"
	"heddle/internal/nm/image"
)

// footprint is what an application takes of some disks.
type footprint struct {
	app *app
	// scratch lasts until the application ends. kept is its logs, and the shipped files that it uses or waits for.
	scratch, kept dirs.Usage
	// tasks has what each holds by itself: its directory, and files without a name.
	tasks map[*task]dirs.Usage
}

func (f footprint) total() dirs.Usage {
	total := f.scratch.Plus(f.kept)
	for _, own := range f.tasks {
		total = total.Plus(own)
	}
	return total
}

// surveyor measures footprints.
type surveyor struct {
	disks  *disks
	roster *roster
}

// subject is a running task as it was when a survey began.
type subject struct {
	*task
	dir     string
	process *container.Process
	cached  []string
}

// survey measures each application on the disks of some directories. One that runs nothing counts too, so that no other takes its blame.
func (s *surveyor) survey(places ...string) map[*app]*footprint {
	among := func(dir string) bool { return onAny(places, dir) }
	roots := slices.DeleteFunc(s.disks.roots(), func(root string) bool { return !among(root) })
	prints, subjects := s.begin()
	for p, f := range prints {
		for _, root := range roots {
			f.scratch = f.scratch.Plus(dirs.Measure(filepath.Join(root, p.id.String(), scratchName)))
		}
		if among(s.disks.logDir()) {
			f.kept = dirs.Measure(filepath.Join(s.disks.logDir(), p.id.String()))
		}
	}
	type use struct {
		*app
		entry string
	}
	counted, hasCache := map[use]bool{}, among(s.disks.cacheDisk().dir)
	for _, t := range subjects {
		f := prints[t.app]
		if f.tasks[t.task] = (dirs.Usage{}); slices.Contains(roots, filepath.Dir(filepath.Dir(t.dir))) {
			f.tasks[t.task] = dirs.Measure(t.dir).Plus(dirs.Measure(bundleOf(t.dir)))
		}
		for _, entry := range t.cached {
			if hasCache && !counted[use{t.app, entry}] {
				counted[use{t.app, entry}] = true
				f.kept.Bytes += s.disks.cache.Size(entry)
			}
		}
	}
	addUnnamed(prints, subjects, places)
	return prints
}

func onAny(places []string, dir string) bool {
	return slices.ContainsFunc(places, func(place string) bool { return diskspace.SameDisk(place, dir) })
}

func (s *surveyor) begin() (prints map[*app]*footprint, subjects []subject) {
	prints = map[*app]*footprint{}
	s.roster.inspect(func(apps map[ids.App]*app, running map[ids.Container]*task) {
		for _, p := range apps {
			prints[p] = &footprint{app: p, tasks: map[*task]dirs.Usage{}}
		}
		for _, t := range running {
			if t.Dir != "" {
				subjects = append(subjects, subject{t, t.Dir, t.process, slices.Concat(t.Cached, t.fetching)})
			}
		}
	})
	return prints, subjects
}

func addUnnamed(prints map[*app]*footprint, subjects []subject, places []string) {
	subjects = slices.DeleteFunc(subjects, func(t subject) bool { return t.process == nil })
	processes := make([]*container.Process, len(subjects))
	for i, t := range subjects {
		processes[i] = t.process
	}
	for i, pids := range container.Members(processes) {
		own := prints[subjects[i].app].tasks
		disks := places
		// An image's files seem to be on a disk of their own.
		if root := image.RootOf(bundleOf(subjects[i].dir)); root != "" && onAny(places, subjects[i].dir) {
			disks = append(slices.Clone(places), root)
		}
		own[subjects[i].task] = own[subjects[i].task].Plus(dirs.Unnamed(pids, disks...))
	}
}
