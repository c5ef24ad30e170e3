package mrjobs

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/mapreduce"
	"heddle/internal/mr/job"
)

func TestStreamingGivesHadoopsResults(t *testing.T) {
	const sum = `awk -F'\t' '{ n[$1] += $2 } END { for (k in n) print k "\t" n[k] }'`
	for name, c := range map[string]struct {
		input, want string
		settings    settings
	}{
		"delimiter":          {"red;green;blue", "3\t\n", settings{job.KeyDelimiter: ";", KeyMapper: "cat", KeyReducer: "grep -c ."}},
		"idle reducers":      {"a\n", "1\t\n", settings{KeyReducer: "wc -l | tr -d ' '", job.KeyReduces: "3"}},
		"NONE wins":          {"b\na\n", "b\t\na\t\n", settings{KeyReducer: "NONE", job.KeyReduces: "3"}},
		"first offset":       {"\ufeffa\nb\n", "0\ta\n5\tb\n", settings{"stream.map.input.ignoreKey": "false"}},
		"empty separator":    {"a\tb\n", "a\tb\n", settings{KeyReducer: "cat", "stream.reduce.input.field.separator": ""}},
		"combiner's format":  {"a,1\na,2\n", "a\t3\n", settings{KeyCombiner: sum, "stream.map.output.field.separator": ","}},
		"combiner keeps key": {"a\tb\t1\nc\n", "a\tb\t1\nc\t\n", settings{KeyCombiner: "cat", "stream.num.map.output.key.fields": "2"}},
		"missing field":      {"b,-1\nc\na,0\n", "c\t\nb,-1\t\na,0\t\n", settings{"map.output.key.field.separator": ",", "mapred.text.key.comparator.options": "-k2n"}},
		"variables": {"a", "1,2 b=c d\t\n", settings{
			"mapred.child.env": "A=1,2, B=b=c", "mapreduce.map.env.C": "d", "mapreduce.reduce.env": "A=no", KeyMapper: "echo $A $B $C",
		}},
		"doubles": {
			"DoubleValueSum:a\t1\nDoubleValueSum:a\t2d\ndoublevaluesum:b\t12345678\nDoubleValueSum:c\t0.00025\nDoubleValueSum:d\t1e999\n",
			"a\t3.0\nc\t2.5E-4\nd\tInfinity\nb\t1.2345678E7\n", settings{KeyReducer: "Aggregate"},
		},
		"histogram": {"ValueHistogram:h\tx\nValueHistogram:h\tx\t2\nValueHistogram:h\ty\n", "h\t2\t1\t3\t3\t2.0\t1.0\n", settings{KeyReducer: "aggregate"}},
	} {
		output, err := mapreduce.Apply(Stream(), c.input, c.settings)
		require.NoError(t, err, name)
		require.Equal(t, c.want, output, name)
	}
	_, err := mapreduce.Apply(Stream(), "LongValueSum:a\t9223372036854775807\nLongValueSum:a\t1\n", settings{KeyReducer: "aggregate"})
	require.ErrorContains(t, err, "does not fit in 64 bits")
	for key, value := range map[string]string{"stream.map.output": "typedbytes", "mapred.partitioner.class": "com.example.KeyFieldBasedPartitioner"} {
		_, err = mapreduce.Apply(Stream(), "a", settings{key: value})
		require.ErrorContains(t, err, key+"="+value+" is not supported")
	}
}

func TestShippedProgramsComeFirst(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "it's here")
	require.NoError(t, os.Mkdir(dir, 0o700))
	for name, script := range map[string]string{
		"sum": "echo shipped", "test": "echo built-in", "own": "#!/bin/sh\nsum", "sort": "#!/bin/sh\nprintf 'a\\nb\\n' | sort -r \"$@\"",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(script), 0o700))
	}
	shipped, err := findPrograms(dir)
	require.NoError(t, err)
	for command, want := range map[string]string{
		"sum": "shipped\n", "true | test": "built-in\n", "env A=1 sum": "shipped\n", "cd /; own": "shipped\n", "sort -u": "b\na\n", "echo sum": "sum\n",
	} {
		output, err := exec.Command("/bin/sh", "-c", shipped.script(command)).CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Equal(t, want, string(output), command)
	}
}

func TestCommandsMayNameAFileByItsPath(t *testing.T) {
	options := mapreduce.Options{
		Files:    []string{"./scripts/map.py", "scripts/unnamed", "../mrjobs/text.go#total", "plain"},
		Settings: settings{KeyMapper: "python3 scripts/map.py plain", KeyCombiner: "scripts/map.py", KeyReducer: "./text.go -v text.go"},
	}
	ReachShippedFiles(&options)
	require.Equal(t, []string{"./scripts/map.py#scripts/map.py"}, options.Files[4:])
	require.Equal(t, "./total -v text.go", options.Settings[KeyReducer])
}
