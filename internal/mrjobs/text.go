// Package mrjobs holds the built-in MapReduce jobs. They are written on the public API.
package mrjobs

import (
	"errors"
	"fmt"
	"regexp"

	"heddle/api/mapreduce"
)

// KeyPattern is the setting that holds grep's regular expression.
const KeyPattern = "mapreduce.mapper.regex"

// All returns every built-in job.
func All() []mapreduce.Program {
	return []mapreduce.Program{WordCount(), Sort(), Grep(), GrepCount(), Stream(), TeraGen(), TeraSort(), TeraValidate()}
}

// WordCount writes each word and its count.
func WordCount() *mapreduce.Job[[]byte, int64] {
	return &mapreduce.Job[[]byte, int64]{
		Name: "wordcount", Map: emitWords, Fold: func(a, b int64) int64 { return a + b }, Reduce: sum,
	}
}

func emitWords(in *mapreduce.Input, emit func([]byte, int64)) error {
	for line := range in.Lines() {
		for word := range mapreduce.Words(line) {
			emit(word, 1)
		}
	}
	return nil
}

func sum(in *mapreduce.Groups[[]byte, int64], out *mapreduce.Output[[]byte, int64]) error {
	for key := range in.Keys() {
		var total int64
		for n := range in.Values() {
			total += n
		}
		out.Emit(key, total)
	}
	return nil
}

// Sort writes the lines in byte order.
func Sort() *mapreduce.Job[[]byte, struct{}] {
	return &mapreduce.Job[[]byte, struct{}]{Name: "sort", Map: emitLines, TotalOrder: true}
}

func emitLines(in *mapreduce.Input, emit func([]byte, struct{})) error {
	for line := range in.Lines() {
		emit(line, struct{}{})
	}
	return nil
}

// Grep writes the lines that match KeyPattern.
func Grep() *mapreduce.Job[[]byte, struct{}] {
	return &mapreduce.Job[[]byte, struct{}]{
		Name: "grep", MapOnly: true, OwnSettings: []string{KeyPattern},
		Configure: func(job *mapreduce.Job[[]byte, struct{}], settings mapreduce.Settings) error {
			pattern, err := compilePattern(settings)
			job.Map = func(in *mapreduce.Input, emit func([]byte, struct{})) error {
				for line := range in.Lines() {
					if pattern.Match(line) {
						emit(line, struct{}{})
					}
				}
				return nil
			}
			return err
		},
	}
}

// GrepCount writes each distinct match of KeyPattern, and its count.
func GrepCount() *mapreduce.Job[[]byte, int64] {
	job := WordCount()
	job.Name, job.OwnSettings = "grep-count", []string{KeyPattern}
	job.Configure = func(job *mapreduce.Job[[]byte, int64], settings mapreduce.Settings) error {
		pattern, err := compilePattern(settings)
		job.Map = func(in *mapreduce.Input, emit func([]byte, int64)) error {
			for line := range in.Lines() {
				for _, match := range pattern.FindAll(line, -1) {
					if len(match) > 0 {
						emit(match, 1)
					}
				}
			}
			return nil
		}
		return err
	}
	return job
}

func compilePattern(settings mapreduce.Settings) (*regexp.Regexp, error) {
	text, given := settings[KeyPattern]
	if !given {
		return nil, errors.New("grep needs a PATTERN")
	}
	pattern, err := regexp.Compile(text)
	if err != nil {
		return nil, fmt.Errorf("the pattern is not valid: %w", err)
	}
	return pattern, nil
}
