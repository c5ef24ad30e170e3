package job

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// A restriction is a group of Hadoop's settings that change a job's result, and that the engine does not carry out.
type restriction struct {
	// keys are patterns, separated by spaces.
	keys string
	// harmless are the values that ask for what the engine does anyway. A class goes by the last part of its name.
	harmless string
	reason   string
}

const noJava = "Heddle runs no Java classes"

var restrictions = []restriction{
	{"mapred.input.format.class mapreduce.job.inputformat.class", "TextInputFormat CombineTextInputFormat", "the input can only be text"},
	{"mapred.output.format.class mapreduce.job.outputformat.class", "TextOutputFormat", "the output can only be text"},
	{"mapreduce.output.lazyoutputformat.outputformat", "", "every task writes its part, even an empty one"},
	{"mapred.mapper.class mapreduce.job.map.class", "PipeMapper", noJava},
	{"mapred.reducer.class mapreduce.job.reduce.class", "PipeReducer IdentityReducer", noJava},
	{"mapred.combiner.class mapreduce.job.combine.class", "PipeCombiner", noJava},
	{"mapred.map.runner.class", "MapRunner PipeMapRunner", noJava},
	{"mapred.partitioner.class mapreduce.job.partitioner.class", "HashPartitioner", noJava + ", and only a streaming job can partition by key fields"},
	{"mapreduce.job.output.key.comparator.class", "Text$Comparator", noJava + ", and only a streaming job can sort by key fields"},
	{"mapreduce.partition.key*.options num.key.fields.for.partition", "", "only a streaming job has key fields"},
	{"mapreduce.job.*.group.comparator.class", "", noJava},
	{"mapreduce.*.output.key.class mapreduce.*.output.value.class", "Text", "keys and values are written as the job gives them"},
	{"mapreduce.input.pathFilter.class", "", noJava + ": choose the files with a glob"},
	{"mapred.output.committer.class", "FileOutputCommitter", noJava},
	{"mapreduce.job.map.output.collector.class", "MapTask$MapOutputBuffer NativeMapOutputCollectorDelegator", noJava},
	{"mapreduce.job.reduce.shuffle.consumer.plugin.class", "Shuffle", noJava},
	{"map.sort.class", "QuickSort HeapSort", noJava},
	{"io.compression.codecs", "DefaultCodec DeflateCodec GzipCodec BZip2Codec SnappyCodec ZStandardCodec Lz4Codec LzoCodec LzopCodec", noJava},
	{"mapreduce.input.multipleinputs.* mapred.input.dir.mappers mapred.input.dir.formats mapreduce.multipleoutputs mapreduce.chain.* mapreduce.join.expr mapred.join.expr", "", noJava},
	{"stream.recordreader.* stream.io.identifier.resolver.class aggregator.descriptor.* mapreduce.aggregate.descriptor*", "", noJava},
	{"stream.map.input stream.map.output stream.reduce.input stream.reduce.output", "text", "commands can only read and write text"},
	{"stream.*.writer.class stream.*.reader.class", "TextInputWriter TextOutputReader", "commands can only read and write text"},
	{"aggregate.max.num.unique.values mapreduce.aggregate.max.num.unique.values", "9223372036854775807", "UniqValueCount counts every value"},
	{"mapreduce.map.skip.maxrecords mapreduce.reduce.skip.maxgroups mapreduce.job.skiprecords", "0 false", "bad records are never skipped"},
	{"mapreduce.fileoutputcommitter.marksuccessfuljobs", "true", "_SUCCESS is always written"},
	{"mapreduce.job.encrypted-intermediate-data", "false", "map output is encrypted between nodes, and not on their disks"},
	{"mapreduce.mapper.regexmapper..group", "0", "grep counts whole matches"},
	{"mapreduce.terasort.simplepartitioner", "false", "terasort finds its ranges from a sample"},
	{"mapreduce.input.fileinputformat.inputdir", "", "inputs are named with --input"},
	{"mapreduce.job.working.dir", "", "paths are relative to the current directory"},
	{"fs.defaultFS fs.default.name", "file:/// file:/ local", "a plain path is a local one: write a URL for any other"},
	{"tmpfiles tmparchives", "", "files are shipped with --file and --archive"},
	{"mapred.child.env mapreduce.admin.user.env mapreduce.map.env mapreduce.reduce.env mapreduce.map.env.* mapreduce.reduce.env.*", "", "this job takes variables with --env"},
	{"dfs.umaskmode fs.s3a.*endpoint* fs.s3a.*encryption* fs.s3a.acl.default", "", "storage is not set up through a job's settings"},
}

func (r restriction) covers(key string) bool {
	return slices.ContainsFunc(strings.Fields(r.keys), func(pattern string) bool {
		matches, _ := path.Match(pattern, key)
		return matches
	})
}

// allows takes a list if it takes each item. An empty value is Hadoop's way to leave a key unset.
func (r restriction) allows(value string) bool {
	for item := range strings.SplitSeq(value, ",") {
		name := ClassName(item)
		if name != "" && !slices.ContainsFunc(strings.Fields(r.harmless), func(harmless string) bool { return strings.EqualFold(name, harmless) }) {
			return false
		}
	}
	return true
}

// ClassName returns the last part of the name of one of Hadoop's own classes, and any other value whole.
func ClassName(value string) string {
	value = strings.TrimSpace(value)
	if strings.HasPrefix(value, "org.apache.hadoop.") || strings.HasPrefix(value, "com.hadoop.compression.") {
		return value[strings.LastIndexByte(value, '.')+1:]
	}
	return value
}

// CheckSupported refuses a setting that would change the result in Hadoop, and that
// neither the engine nor the job carries out. own holds the keys that the job does.
func CheckSupported(settings map[string]string, own []string) error {
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		for _, r := range restrictions {
			if r.covers(key) && !r.allows(settings[key]) && !slices.Contains(own, key) {
				return fmt.Errorf("%s=%s is not supported: %s", key, settings[key], r.reason)
			}
		}
	}
	return nil
}

var readAtSubmission = []string{KeyFiles, KeyArchives, "dfs.replication", "dfs.blocksize", "dfs.block.size", "fs.permissions.umask-mode"}

// Ignored returns the keys that look like Hadoop's, and that nothing reads.
func Ignored(settings map[string]string, own []string) []string {
	parsers, families := defaults().parsers(), strings.Fields("mapreduce mapred yarn heddle stream textinputformat dfs fs io")
	return slices.DeleteFunc(slices.Sorted(maps.Keys(settings)), func(key string) bool {
		family, _, _ := strings.Cut(key, ".")
		return parsers[key] != nil || slices.Contains(readAtSubmission, key) || slices.Contains(own, key) || !slices.Contains(families, family) ||
			slices.ContainsFunc(restrictions, func(r restriction) bool { return r.covers(key) })
	})
}
