//go:build interop && linux

package interop

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"heddle/internal/mr/job"
)

// streamingJob is a random job that has one right result. Hadoop leaves the order of a key's values to
// chance, so each job either has distinct keys or a reducer that ignores that order.
// None has a case in which docs/mapreduce.md says that the two differ.
type streamingJob struct {
	*rand.Rand
	name string
	// input has IN for the directory that holds files.
	input                     string
	files, settings, commands map[string]string
}

func randomStreamingJob(seed int) *streamingJob {
	j := &streamingJob{
		Rand: rand.New(rand.NewPCG(uint64(seed), 1)), input: "IN",
		files: map[string]string{}, settings: map[string]string{}, commands: map[string]string{"mapper": "cat"},
	}
	kinds := []struct {
		name string
		make func()
	}{{"read", j.read}, {"partition", j.partition}, {"compare", j.compare}, {"aggregate", j.aggregate}, {"combine", j.combine}, {"compare", j.compare}}
	kind := kinds[seed%len(kinds)]
	j.name = fmt.Sprint(kind.name, seed)
	j.settings[j.pick(job.KeyReduces, "mapred.reduce.tasks")] = j.pick("1", "2", "3", "5")
	j.maybe(job.KeySplitSize, "97", "400")
	j.maybe("mapreduce.map.output.compress", "true")
	j.maybe("mapreduce.output.textoutputformat.separator", ",", " → ")
	if j.oneIn(3) {
		j.settings[job.KeyCompress] = "true"
		j.settings[job.KeyCodec] = "org.apache.hadoop.io.compress." + j.pick("GzipCodec", "DefaultCodec", "SnappyCodec")
	}
	kind.make()
	return j
}

func (j *streamingJob) oneIn(n int) bool { return j.IntN(n) == 0 }

func (j *streamingJob) pick(choices ...string) string { return choices[j.IntN(len(choices))] }

func (j *streamingJob) maybe(key string, values ...string) {
	if j.oneIn(3) {
		j.settings[key] = j.pick(values...)
	}
}

// text joins up to most pieces.
func (j *streamingJob) text(most int, pieces ...string) string {
	var text strings.Builder
	for range j.IntN(most + 1) {
		text.WriteString(j.pick(pieces...))
	}
	return text.String()
}

func (j *streamingJob) lines(line func() string) []string {
	lines := make([]string, 1+j.IntN(60))
	for i := range lines {
		lines[i] = line()
	}
	return lines
}

var (
	letters    = []string{"a", "b", "ab", "B", "0", "é", "日", "\uffee", "😀"}
	separators = []string{"\t", ",", ".", " ", "::", "→"}
	rawBytes   = []string{"\x00", "\x01", "\xff", "\xc3", "\ufeff"}
)

// addFile saves lines as people do: with any line end, perhaps not after the last, with a byte order mark, compressed.
func (j *streamingJob) addFile(name string, lines []string) {
	end := j.pick("\n", "\n", "\r\n", "\r")
	if delimiter, set := j.settings[job.KeyDelimiter]; set {
		end = delimiter
	}
	text := j.pick("", "", "\ufeff") + strings.Join(lines, end) + j.pick(end, end, "")
	if text != "" {
		name += j.pick("", "", ".txt", ".gz", ".deflate", ".snappy")
	}
	j.files[name] = text
}

// addFiles spreads lines over files, some of which the input leaves out.
func (j *streamingJob) addFiles(lines []string) {
	for i, part := range slices.Collect(slices.Chunk(lines, len(lines)/3+1)) {
		j.addFile(fmt.Sprint("d", i%2, "/f", i), part)
	}
	j.files["d0/_hidden"], j.files["d1/.hidden"], j.files["d1/fempty"] = "hidden\n", "hidden\n", ""
	j.input = j.pick("IN/*", "IN/d0,IN/d1", "IN/{d0/f0*,d1/*}", "IN/d[!1]", "IN/d?/f{0,1,e}*", "IN")
	if j.input == "IN" {
		j.settings["mapreduce.input.fileinputformat.input.dir.recursive"] = "true"
	}
}

// read has no reducers, so its output shows each record as it was read and cut.
func (j *streamingJob) read() {
	j.commands["reducer"] = "NONE"
	j.maybe(job.KeyDelimiter, ";", "::", "\n\n", "aba", "→")
	j.maybe("stream.map.input.ignoreKey", "false")
	j.maybe("stream.map.input.field.separator", ",", "", "→")
	j.maybe("stream.map.output.field.separator", separators...)
	j.maybe("stream.num.map.output.key.fields", "0", "2", "3")
	lines := j.lines(func() string { return j.text(8, slices.Concat(letters, separators, rawBytes, []string{":"})...) })
	if j.oneIn(4) {
		lines[0] += strings.Repeat("long", 70_000)
		delete(j.settings, job.KeySplitSize)
	}
	j.addFile("file", lines)
}

// keyOption returns a -k option for keys of about that many fields.
func (j *streamingJob) keyOption(fields int) string {
	first := 1 + j.IntN(fields)
	option := fmt.Sprint(j.pick("-k", "-k", "-k "), first, j.pick("", "", ".1", ".2"))
	if j.oneIn(4) {
		return option
	}
	return fmt.Sprint(option, ",", first+j.IntN(2), j.pick("", "", ".0", ".2", ".3"))
}

// partition has lines of any shape, and shows how they are cut and which reducer gets each.
func (j *streamingJob) partition() {
	j.commands["reducer"] = j.pick("sort", "sort", "env", "count")
	j.settings["my.key"], j.settings["other"] = "<${other}>", "x"
	j.maybe(j.pick("stream.reduce.output.field.separator", "stream.reduce.input.field.separator"), separators...)
	j.maybe("stream.num.reduce.output.key.fields", "2", "3")
	separator := j.pick(separators...)
	j.settings["stream.map.output.field.separator"] = separator
	j.settings["stream.num.map.output.key.fields"] = j.pick("1", "2", "3", "4")
	pieces := slices.Concat(letters, separators, slices.Repeat([]string{separator}, 6))
	if j.oneIn(3) {
		pieces = append(pieces, rawBytes...)
	} else {
		j.settings["mapred.partitioner.class"] = "org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner"
		if len(separator) == 1 {
			j.settings["mapreduce.map.output.key.field.separator"] = separator
		}
		if !j.oneIn(6) {
			j.settings["mapreduce.partition.keypartitioner.options"] = j.keyOption(3) + j.pick("", " "+j.keyOption(3))
		}
		j.maybe("num.key.fields.for.partition", "1", "2")
	}
	j.addFiles(j.lines(func() string { return j.text(10, pieces...) }))
}

// compare has keys of words and numbers, which end in a field that breaks every tie.
func (j *streamingJob) compare() {
	if j.oneIn(2) {
		j.commands["reducer"] = "cat"
	}
	// Hadoop's comparator contradicts itself on some spellings of one number, so each has one.
	numbers := strings.Fields("0 1 -1 2 007 9 10 -10 11 100 -99 1.5 1.25 -1.5 -1.75 0.5 -0.25 10.01 3.0 12345678901234567890 12345678901234567891")
	separator, numeric := j.pick("\t", ",", " ", "|"), []bool{j.oneIn(2), j.oneIn(2), j.oneIn(2)}
	j.settings["stream.map.output.field.separator"], j.settings["stream.num.map.output.key.fields"] = separator, "4"
	if !j.oneIn(6) {
		options := j.pick("", "", "-r ")
		for _, field := range j.Perm(3)[:1+j.IntN(3)] {
			if numeric[field] {
				options += fmt.Sprintf(j.pick("-k%d,%[1]dn ", "-k%d,%[1]dnr ", "-k%dn,%[1]d ", "-k%d,%[1]d "), field+1)
			} else {
				options += j.keyOption(3) + j.pick(" ", "r ")
			}
		}
		j.settings[j.pick("mapreduce.partition.keycomparator.options", "mapred.text.key.comparator.options")] = options + j.pick("-k4,4n", "-k4", "-k4nr")
		j.settings["mapreduce.job.output.key.comparator.class"] = "org.apache.hadoop.mapred.lib.KeyFieldBasedComparator"
		j.settings["map.output.key.field.separator"] = separator
	}
	serial := 10
	j.addFiles(j.lines(func() (line string) {
		for _, isNumber := range numeric {
			if isNumber {
				line += j.pick(numbers...) + separator
			} else {
				line += j.text(2, letters...) + separator
			}
		}
		serial++
		return line + strconv.Itoa(serial) + j.pick("", separator+j.text(3, letters...))
	}))
}

func (j *streamingJob) aggregate() {
	j.commands["reducer"] = j.pick("aggregate", "Aggregate")
	long := func() string { return j.pick("0", "1", "-7", "+5", "007", "4000000000", "-9007199254740993") }
	word := func() string { return j.text(2, letters...) }
	serial := 0
	j.addFiles(j.lines(func() string {
		key := ":" + j.pick("a", "é", "b:c", "") + "\t"
		switch j.IntN(6) {
		case 0:
			return j.pick("LongValueSum", "LongValueMax", "LongValueMin", "longvaluesum") + key + long()
		case 1:
			return j.pick("StringValueMax", "StringValueMin", "UniqValueCount") + key + word()
		case 2:
			return "ValueHistogram" + key + word() + j.pick("", "\t3", "\t20000000")
		case 3: // exact, so that their order does not matter
			return "DoubleValueSum" + key + j.pick("1", "-2.5", ".125", "1e7", "3.", "2f", " 4d", "0x1p-2", "-0")
		}
		serial++
		number := strconv.FormatFloat(j.NormFloat64()*math.Pow10(j.IntN(24)-12), 'g', j.IntN(12), 64)
		return fmt.Sprint("DoubleValueSum:", serial, "\t", j.pick(number, number, number, j.pick("NaN", "-Infinity", "1e999", "0.001", "9999999")))
	}))
}

// combine counts words.
func (j *streamingJob) combine() {
	j.commands = map[string]string{"mapper": "words", "combiner": j.pick("sum", "sum", "cat"), "reducer": "sum"}
	j.settings["stream.map.output.field.separator"] = j.pick("\t", ",", "→")
	j.addFiles(j.lines(func() string { return j.text(12, slices.Concat(letters, []string{" ", " ", " ", "\xff"})...) }))
}
