package mapreduce

import (
	"errors"
	"strings"

	"github.com/spf13/pflag"

	"heddle/internal/mr/job"
)

// AddFlags defines the flags that every job takes. They fill in o.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	if o.Settings == nil {
		o.Settings = Settings{}
	}
	if o.Env == nil {
		o.Env = map[string]string{}
	}
	flags.StringArrayVar(&o.Inputs, "input", nil, "a file, directory or glob to read: a `PATH`, or an hdfs:// or s3:// URL; may repeat")
	flags.StringVar(&o.Output, "output", "", "the `DIR` to make for the part files")
	flags.StringArrayVar(&o.Files, "file", nil, "ship a local file or a URL to each task's working directory, as `PATH[#NAME]`; may repeat")
	flags.StringArrayVar(&o.Archives, "archive", nil, "ship a zip, jar or tar and unpack it into a directory there, as `PATH[#NAME]`; may repeat")
	o.addSetting(flags, "reduces", job.KeyReduces, "run `N` reducers; with 0, the maps write the output (default: by the job and its input)")
	o.addSetting(flags, "slowstart", job.KeySlowstart, "ask for no reducer until this `FRACTION` of the maps is done; with auto, until the shuffle would end with the last map (default 0.05)")
	o.addSetting(flags, "split-size", job.KeySplitSize, "give each map this `SIZE` of input (default: enough to use the cluster, from 8m to 512m)")
	o.addSetting(flags, "uber", job.KeyUber, "run a small job's tasks in turn, in the ApplicationMaster's container")
	flags.Lookup("uber").Value, flags.Lookup("uber").NoOptDefVal = switchValue{flags.Lookup("uber").Value}, "true"
	flags.Func("memory", "give each task a container of this `SIZE` (default 512m)", func(value string) error {
		return errors.Join(o.set(job.KeyMapMemory, value), o.set(job.KeyReduceMemory, value))
	})
	flags.Func("compress", "compress the output with this `CODEC`: gzip, zstd, deflate or snappy", func(value string) error {
		return errors.Join(o.set(job.KeyCompress, "true"), o.set(job.KeyCodec, value))
	})
	flags.FuncP("define", "D", "a setting, as `KEY=VALUE` with Hadoop's key; may repeat", assignTo(o.Settings))
	flags.Func("env", "set `NAME=VALUE` in each task's environment; may repeat", assignTo(o.Env))
}

// switchValue is a flag that the help shows without an argument.
type switchValue struct{ pflag.Value }

func (switchValue) Type() string { return "bool" }

func (o *Options) addSetting(flags *pflag.FlagSet, name, key, usage string) {
	flags.Func(name, usage, func(value string) error { return o.set(key, value) })
}

// set checks a value at once, so that the error names the flag.
func (o *Options) set(key, value string) error {
	o.Settings[key] = value
	return job.Check(key, value)
}

func assignTo(values map[string]string) func(string) error {
	return func(text string) error {
		key, value, found := strings.Cut(text, "=")
		if key = strings.TrimSpace(key); !found || key == "" {
			return errors.New("write it as KEY=VALUE")
		}
		values[key] = value
		return nil
	}
}
