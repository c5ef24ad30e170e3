// Command userjob is word count and sort as a user would first write them: with strings.
// JOB chooses sort, count, or unicode, which is count with the standard library's splitting.
package main

import (
	"os"
	"strings"

	"heddle/api/mapreduce"
)

var count = &mapreduce.Job[string, int]{
	Name: "count",
	Map: func(in *mapreduce.Input, emit func(string, int)) error {
		for line := range in.Lines() {
			for word := range mapreduce.Fields(string(line)) {
				emit(word, 1)
			}
		}
		return nil
	},
	Fold: func(a, b int) int { return a + b },
	Reduce: func(in *mapreduce.Groups[string, int], out *mapreduce.Output[string, int]) error {
		for word := range in.Keys() {
			total := 0
			for n := range in.Values() {
				total += n
			}
			out.Emit(word, total)
		}
		return nil
	},
}

var sort = &mapreduce.Job[string, struct{}]{
	Name: "sort", TotalOrder: true,
	Map: func(in *mapreduce.Input, emit func(string, struct{})) error {
		for line := range in.Lines() {
			emit(string(line), struct{}{})
		}
		return nil
	},
}

func mapUnicode(in *mapreduce.Input, emit func(string, int)) error {
	for line := range in.Lines() {
		for word := range strings.FieldsSeq(string(line)) {
			emit(word, 1)
		}
	}
	return nil
}

func main() {
	switch os.Getenv("JOB") {
	case "sort":
		mapreduce.Main(sort)
	case "unicode":
		count.Map = mapUnicode
	}
	mapreduce.Main(count)
}
