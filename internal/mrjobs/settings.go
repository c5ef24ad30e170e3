package mrjobs

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"heddle/api/mapreduce"
	"heddle/internal/mr/job"
)

// settingReader reads settings, and keeps the first complaint.
type settingReader struct {
	settings mapreduce.Settings
	// read holds the keys that the job carries out.
	read []string
	err  error
}

func (r *settingReader) complain(key, expected string) {
	r.err = cmp.Or(r.err, fmt.Errorf("%s is %q, but must be %s", key, r.settings[key], expected))
}

// text takes an empty value as not set, as Hadoop's tasks do.
func (r *settingReader) text(key, fallback string) string {
	r.read = append(r.read, key)
	return cmp.Or(r.settings[key], fallback)
}

func (r *settingReader) separator(key string) []byte { return []byte(job.Unescape(r.text(key, "\t"))) }

func (r *settingReader) number(key string, fallback int) int {
	n, err := strconv.Atoi(strings.TrimSpace(r.text(key, strconv.Itoa(fallback))))
	if err != nil {
		r.complain(key, "a whole number")
	}
	return n
}

func (r *settingReader) boolean(key string, fallback bool) bool {
	value, err := strconv.ParseBool(strings.ToLower(strings.TrimSpace(r.text(key, strconv.FormatBool(fallback)))))
	if err != nil {
		r.complain(key, "true or false")
	}
	return value
}

// class returns the name of a Java class. Any but the supported one is left for the engine to refuse.
func (r *settingReader) class(key, supported string) string {
	name := job.ClassName(r.settings[key])
	if name == supported {
		r.read = append(r.read, key)
	}
	return name
}

// assignment is one of a list such as A=1,B=x,y. A value runs on over a comma that no further name follows.
var assignment = regexp.MustCompile(`(?:^|,)\s*([A-Za-z_]\w*)=`)

// variables returns the NAME=VALUE pairs that settings give the commands of a map or a reduce.
func (r *settingReader) variables(kind string) (env []string) {
	key := "mapreduce." + kind + ".env"
	for _, list := range []string{r.text("mapreduce.admin.user.env", ""), r.text(key, r.text("mapred.child.env", ""))} {
		names := assignment.FindAllStringSubmatch(list, -1)
		for i, name := range names {
			env = append(env, name[1]+"="+os.ExpandEnv(assignment.Split(list, -1)[i+1]))
		}
	}
	for _, single := range slices.Sorted(maps.Keys(r.settings)) {
		if name, ok := strings.CutPrefix(single, key+"."); ok {
			env = append(env, name+"="+os.ExpandEnv(r.text(single, "")))
		}
	}
	for pair := range strings.FieldsSeq(r.text("stream.addenvironment", "")) {
		if strings.Contains(pair, "=") {
			env = append(env, pair)
		}
	}
	return env
}
