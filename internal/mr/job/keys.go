package job

import (
	"cmp"
	"maps"
	"regexp"
	"strings"
)

// OldKeys maps the names that Hadoop has deprecated to the current ones.
func OldKeys() map[string]string {
	return map[string]string{
		"mapred.job.name":                           KeyName,
		"mapred.job.queue.name":                     KeyQueue,
		"mapred.map.tasks":                          KeyMaps,
		"mapred.reduce.tasks":                       KeyReduces,
		"mapred.reduce.slowstart.completed.maps":    KeySlowstart,
		"mapred.max.split.size":                     KeySplitSize,
		"mapred.min.split.size":                     "mapreduce.input.fileinputformat.split.minsize",
		"mapred.job.map.memory.mb":                  KeyMapMemory,
		"mapred.job.reduce.memory.mb":               KeyReduceMemory,
		"mapred.map.max.attempts":                   "mapreduce.map.maxattempts",
		"mapred.reduce.max.attempts":                "mapreduce.reduce.maxattempts",
		"mapred.map.tasks.speculative.execution":    "mapreduce.map.speculative",
		"mapred.reduce.tasks.speculative.execution": "mapreduce.reduce.speculative",
		"mapred.task.timeout":                       "mapreduce.task.timeout",
		"mapred.compress.map.output":                "mapreduce.map.output.compress",
		"mapred.output.compress":                    KeyCompress,
		"mapred.output.compression.codec":           KeyCodec,
		"mapred.textoutputformat.separator":         "mapreduce.output.textoutputformat.separator",
		"mapred.text.key.partitioner.options":       "mapreduce.partition.keypartitioner.options",
		"mapred.text.key.comparator.options":        "mapreduce.partition.keycomparator.options",
		"mapred.output.key.comparator.class":        "mapreduce.job.output.key.comparator.class",
		"map.output.key.field.separator":            "mapreduce.map.output.key.field.separator",
		"io.sort.mb":                                "mapreduce.task.io.sort.mb",
		"io.sort.factor":                            "mapreduce.task.io.sort.factor",
		"mapred.max.map.failures.percent":           "mapreduce.map.failures.maxpercent",
		"mapred.max.reduce.failures.percent":        "mapreduce.reduce.failures.maxpercent",
		"mapred.max.tracker.failures":               "mapreduce.job.maxtaskfailures.per.tracker",
		"mapred.reduce.parallel.copies":             "mapreduce.reduce.shuffle.parallelcopies",
		"mapreduce.job.counters.limit":              "mapreduce.job.counters.max",
		"mapred.linerecordreader.maxlength":         KeyMaxLine,
		"mapred.input.dir.recursive":                keyRecursive,
		"mapred.cache.files":                        KeyFiles,
		"mapred.cache.archives":                     KeyArchives,
		"mapred.map.child.env":                      "mapreduce.map.env",
		"mapred.reduce.child.env":                   "mapreduce.reduce.env",
		"mapred.input.dir":                          "mapreduce.input.fileinputformat.inputdir",
		"mapred.working.dir":                        "mapreduce.job.working.dir",
		"mapred.input.pathFilter.class":             "mapreduce.input.pathFilter.class",
		"mapred.lazy.output.format":                 "mapreduce.output.lazyoutputformat.outputformat",
		"mapred.skip.on":                            "mapreduce.job.skiprecords",
		"mapred.skip.map.max.skip.records":          "mapreduce.map.skip.maxrecords",
		"mapred.skip.reduce.max.skip.groups":        "mapreduce.reduce.skip.maxgroups",
		"mapred.mapper.regex":                       "mapreduce.mapper.regex",
		"mapred.mapper.regex.group":                 "mapreduce.mapper.regexmapper..group",
		"mapred.output.value.groupfn.class":         "mapreduce.job.output.group.comparator.class",
		"mapred.output.key.class":                   "mapreduce.job.output.key.class",
		"mapred.output.value.class":                 "mapreduce.job.output.value.class",
		"mapred.mapoutput.key.class":                "mapreduce.map.output.key.class",
		"mapred.mapoutput.value.class":              "mapreduce.map.output.value.class",
		"mapreduce.inputformat.class":               "mapreduce.job.inputformat.class",
		"mapreduce.map.class":                       "mapreduce.job.map.class",
		"mapreduce.combine.class":                   "mapreduce.job.combine.class",
		"mapreduce.reduce.class":                    "mapreduce.job.reduce.class",
		"mapreduce.outputformat.class":              "mapreduce.job.outputformat.class",
		"mapreduce.partitioner.class":               "mapreduce.job.partitioner.class",

		"mapred.job.id":          "mapreduce.job.id",
		"mapred.tip.id":          "mapreduce.task.id",
		"mapred.task.id":         "mapreduce.task.attempt.id",
		"mapred.task.is.map":     "mapreduce.task.ismap",
		"mapred.task.partition":  "mapreduce.task.partition",
		"mapred.output.dir":      "mapreduce.output.fileoutputformat.outputdir",
		"mapred.work.output.dir": "mapreduce.task.output.dir",
		"map.input.file":         "mapreduce.map.input.file",
		"map.input.start":        "mapreduce.map.input.start",
		"map.input.length":       "mapreduce.map.input.length",
	}
}

// Modernize returns a copy of settings under their current keys, which win over old ones, and with each ${KEY} filled in.
func Modernize(settings map[string]string) map[string]string {
	modern := map[string]string{}
	maps.Copy(modern, settings)
	for old, current := range OldKeys() {
		value, hasOld := modern[old]
		if _, hasCurrent := modern[current]; hasOld && !hasCurrent {
			modern[current] = value
		}
		delete(modern, old)
	}
	expanded := make(map[string]string, len(modern))
	for key, value := range modern {
		// In a command, ${NAME} is the shell's.
		if !strings.HasSuffix(key, ".streamprocessor") {
			value = expand(value, modern)
		}
		expanded[key] = value
	}
	return expanded
}

// maxReferences ends settings that refer to each other, as it does in Hadoop.
const maxReferences = 20

var reference = regexp.MustCompile(`\$\{[^}$ ]+\}`)

// expand leaves a reference to a key that is not set as it is.
func expand(value string, settings map[string]string) string {
	for left, changed := maxReferences, true; changed; {
		changed = false
		value = reference.ReplaceAllStringFunc(value, func(text string) string {
			key := text[2 : len(text)-1]
			other, set := settings[cmp.Or(OldKeys()[key], key)]
			if !set || left == 0 {
				return text
			}
			left, changed = left-1, true
			return other
		})
	}
	return value
}
