package shuffle

import (
	"errors"
	"fmt"
	"os"
	"path"
	"syscall"

	"heddle/internal/mr/records"
	"heddle/internal/nm/service"
)

// isGone tells a lasting failure to open map output from a passing shortage.
func isGone(err error) bool {
	return !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) && !errors.Is(err, syscall.ENOMEM)
}

// open returns an attempt's output.
func open(app service.App, attempt string) (*os.File, records.Index, error) {
	file, info, err := app.Open(path.Join(OutputDir, attempt))
	if err != nil {
		return nil, records.Index{}, err
	}
	index, err := records.OpenIndex(file, info.Size())
	if err != nil {
		file.Close()
		return nil, index, err
	}
	return file, index, nil
}

// openPartition returns an attempt's output, and one partition's runs in it.
func openPartition(app service.App, attempt string, partition int) (*os.File, []records.Run, error) {
	file, index, err := open(app, attempt)
	if err != nil {
		return nil, nil, err
	}
	runs, err := index.Runs(partition)
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, runs, nil
}

func size(runs []records.Run) (total int64) {
	for _, run := range runs {
		total += run.Length
	}
	return total
}

// Locate finds a map attempt's output on the caller's own node, where it needs no fetching.
func Locate(localDirs []string, attempt string, partition int) (path string, runs []records.Run, err error) {
	file, runs, err := openPartition(service.App{LocalDirs: localDirs, UID: os.Geteuid()}, attempt, partition)
	if err != nil {
		if isGone(err) {
			err = fmt.Errorf("%w: %w", ErrGone, err)
		}
		return "", nil, err
	}
	defer file.Close()
	return file.Name(), runs, nil
}
