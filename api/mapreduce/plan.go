package mapreduce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"heddle/api/heddlev1"
	"heddle/internal/mr/job"
	"heddle/internal/mr/master"
	"heddle/internal/mr/records"
	"heddle/internal/mr/task"
	"heddle/internal/resource"
	"heddle/internal/storage"
)

// Options say what a job runs on.
type Options struct {
	// Inputs are files, directories or globs, as paths or as file://, hdfs:// or s3:// URLs.
	Inputs []string
	// Output is a directory that must not exist.
	Output   string
	Settings Settings
	// Files are put in each task's working directory, and Archives are unpacked into directories there.
	// Each is a local path or a URL, and a suffix #NAME renames it.
	Files, Archives []string
	// Env is added to each task's environment.
	Env map[string]string
	// Image, if set, is what the job's containers run in.
	Image *heddlev1.Image
	// Command starts, on every node, a program that serves the job. By
	// default this program is shipped, and started with the same arguments.
	Command []string
}

// planner turns options into a plan. It changes nothing.
type planner struct {
	job.Plan
	config  *job.Config
	program boundProgram
	stores  job.Stores
	files   []job.File
}

// check does all that needs no cluster.
func (p *planner) check(ctx context.Context, program Program, options Options) (err error) {
	p.Settings = job.Modernize(options.Settings)
	if p.config, err = job.Parse(p.Settings); err != nil {
		return err
	}
	if p.program, err = program.bind(p.Settings); err != nil {
		return err
	}
	if err := job.CheckSupported(p.Settings, p.program.shape().ownSettings); err != nil {
		return err
	}
	switch shape := p.program.shape(); {
	case shape.rows == 0 && len(options.Inputs) == 0:
		return errors.New("the job needs --input")
	case shape.rows > 0 && len(options.Inputs) > 0:
		return errors.New("the job takes no --input")
	case options.Output == "":
		return errors.New("the job needs --output")
	case shape.totalOrder && p.config.Reduces == 0:
		return errors.New("the job cannot sort with no reducers")
	case shape.reduces == NoReduces:
		p.config.Reduces = 0
	case p.config.Reduces == job.Auto && (shape.mapOnly || shape.reduces > 0):
		p.config.Reduces = shape.reduces
	}
	if p.files, err = job.ListInputs(ctx, &p.stores, options.Inputs, p.config.Subdirectories()); err != nil {
		return err
	}
	return p.checkOutput(ctx, options.Output)
}

func (p *planner) checkOutput(ctx context.Context, location string) error {
	store, dir, err := p.stores.Resolve(location)
	if err != nil {
		return fmt.Errorf("output: %w", err)
	}
	clean := path.Clean(dir)
	if dir != clean && dir != clean+"/" {
		return fmt.Errorf(`the output %s has "//", "." or ".." in its key: write %s`, location, store.URL(clean))
	}
	dir = clean
	p.Output, p.Roots = store.URL(dir), p.stores.Roots()
	if exists, err := storage.Exists(ctx, store, dir); exists {
		return master.Exists(ctx, store, dir, location)
	} else if err = cmp.Or(err, storage.CheckWritable(ctx, store, dir)); err != nil {
		return fmt.Errorf("output %s: %w", location, err)
	}
	return nil
}

// rowWeight is what a generated row is taken to weigh, in bytes.
const rowWeight = 100

// divide chooses the tasks, for a cluster with room for slots of them at once.
func (p *planner) divide(ctx context.Context, slots int) (err error) {
	shape := p.program.shape()
	weight := job.Weight(p.files) + shape.rows*rowWeight
	if p.config.Uber {
		// It runs one task at a time, unless it turns out too large.
		if err := p.cut(ctx, weight, 1); err != nil {
			return err
		}
		obstacle := p.config.UberObstacle(p.Maps, p.Reduces, p.inputBytes()+shape.rows*rowWeight)
		if p.Uber = obstacle == ""; !p.Uber {
			p.Notes = append(p.Notes, "Not run as an uber job: "+obstacle+".")
		}
	}
	if !p.Uber {
		err = p.cut(ctx, weight, slots)
	}
	if err == nil && shape.totalOrder && p.Reduces > 1 {
		err = p.findBoundaries(ctx)
	}
	return err
}

func (p *planner) inputBytes() (total int64) {
	for _, file := range p.files {
		total += file.Size
	}
	return total
}

func (p *planner) cut(ctx context.Context, weight int64, slots int) (err error) {
	size := p.config.SplitSize(p.files, weight, slots)
	if rows := p.program.shape().rows; rows == 0 {
		p.Splits, err = job.MakeSplits(ctx, &p.stores, p.files, size)
	} else if maps := (weight + size - 1) / size; p.config.Maps != job.Auto {
		p.Splits = job.RowSplits(rows, p.config.Maps)
	} else if maps <= job.MaxMaps {
		p.Splits = job.RowSplits(rows, int(maps))
	} else {
		err = fmt.Errorf("a split size of %s makes more than %d maps: raise it", resource.Size(size), job.MaxMaps)
	}
	p.Maps, p.Reduces = len(p.Splits), p.config.CountReduces(weight, slots, p.program.shape().combines)
	return err
}

// findBoundaries maps a few records from evenly spaced places in the input.
func (p *planner) findBoundaries(ctx context.Context) error {
	places := min(max(32*p.Reduces, 128), 2048)
	pieces := job.SamplePieces(p.files, places)
	keys := max(64*places, 8*p.Reduces)
	m := task.Sample(ctx, &p.stores, &p.Setup, p.config, p.program.Format(), pieces)
	sample, err := p.program.sample(m, max(keys/max(len(pieces), 1), 1))
	p.Boundaries = slices.Clip(records.Boundaries(sample, p.Reduces))
	return err
}
