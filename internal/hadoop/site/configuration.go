package site

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Configuration combines files as Hadoop's class of that name does: the last value of
// a name wins unless an earlier one is final, and ${name} stands for another's value.
// The zero value reads nothing but the content that it is given.
type Configuration struct {
	// ReadInclude reads the files that XIncludes name. Without it, they are refused.
	ReadInclude func(path string) ([]byte, error)
	// Environment lets values refer to this process's variables, as ${env.NAME}, and to its user.
	Environment bool
	// Remarks say what in the files has no effect, and where.
	Remarks []string

	byName  map[string]*Property
	final   map[string]*Property
	inOrder []*Property
}

// Add reads one more file.
func (c *Configuration) Add(file string, content []byte) error {
	items, err := scan(file, content)
	if err == nil {
		items, err = (&includer{read: c.ReadInclude}).resolve(items, []string{file})
	}
	if c.byName == nil {
		c.byName, c.final = map[string]*Property{}, map[string]*Property{}
	}
	for _, it := range items {
		if it.unknown == "" {
			c.set(&it.Property)
		} else {
			c.remark(&it.Property, "<%s> has no effect: only <property> elements are read", it.unknown)
		}
	}
	return err
}

func (c *Configuration) set(p *Property) {
	p.Name = currentName(p.Name)
	switch earlier, final := c.byName[p.Name], c.final[p.Name]; {
	case p.Name == "":
		c.remark(p, "a property without a name has no effect")
	case p.Value == "":
		c.remark(p, "%s has no effect: its value is empty", p.Name)
	case final != nil:
		c.remark(p, "%s has no effect: it is final %s", p.Name, final.placeFrom(p))
	default:
		if earlier != nil {
			c.remark(earlier, "%s has no effect: it is set again %s", p.Name, p.placeFrom(earlier))
		}
		c.byName[p.Name], c.inOrder = p, append(c.inOrder, p)
	}
	if p.Final && c.final[p.Name] == nil {
		c.final[p.Name] = p
	}
}

// currentName translates the former names of the settings that Heddle reads.
func currentName(name string) string {
	switch name {
	case "fs.default.name":
		return "fs.defaultFS"
	case "dfs.block.size":
		return "dfs.blocksize"
	case "dfs.umaskmode":
		return "fs.permissions.umask-mode"
	case "dfs.http.address":
		return "dfs.namenode.http-address"
	case "dfs.socket.timeout":
		return "dfs.client.socket-timeout"
	case "dfs.federation.nameservices":
		return "dfs.nameservices"
	}
	return name
}

func (c *Configuration) remark(p *Property, format string, args ...any) {
	c.Remarks = append(c.Remarks, p.Where+": "+fmt.Sprintf(format, args...))
}

// placeFrom says where p is, to someone who looks at other.
func (p *Property) placeFrom(other *Property) string {
	const digits = "0123456789"
	if line, sameFile := strings.CutPrefix(p.Where, strings.TrimRight(other.Where, digits)); sameFile {
		return "on line " + line
	}
	return "at " + p.Where
}

// Properties returns the properties that hold, in the order of the files. Their values are not expanded.
func (c *Configuration) Properties() []*Property {
	return slices.DeleteFunc(slices.Clone(c.inOrder), func(p *Property) bool { return c.byName[p.Name] != p })
}

// Settings returns the trimmed and expanded values of the names that want selects.
func (c *Configuration) Settings(want func(name string) bool) (map[string]string, error) {
	settings := map[string]string{}
	for _, p := range c.Properties() {
		if !want(p.Name) {
			continue
		}
		value, _, err := c.Expand(p)
		if err != nil {
			return nil, err
		}
		settings[p.Name] = strings.TrimSpace(value)
	}
	return settings, nil
}

// maxSubstitutions is Hadoop's limit. maxExpandedBytes keeps references from multiplying a file's size.
const (
	maxSubstitutions = 20
	maxExpandedBytes = 64 << 10
)

var reference = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$\{[^}$ ]+\}`) })

// Expand returns p's value with its references replaced, and the names that it drew on.
// As in Hadoop, it stops at a reference that has no value, and leaves alone a value that refers to itself.
func (c *Configuration) Expand(p *Property) (value string, names []string, err error) {
	value = p.Value
	for range maxSubstitutions {
		at := reference().FindStringIndex(value)
		if at == nil {
			return value, names, nil
		}
		text := value[at[0]:at[1]]
		name := text[2 : len(text)-1]
		found, ok := c.lookUp(name)
		switch {
		case !ok:
			return value, names, nil
		case strings.Contains(found, text):
			return p.Value, names, nil
		case len(value)+len(found) > maxExpandedBytes:
			return "", nil, fmt.Errorf("%s: %s: its references come to more than %d KiB", p.Where, p.Name, maxExpandedBytes>>10)
		}
		value, names = value[:at[0]]+found+value[at[1]:], append(names, name)
	}
	return "", nil, fmt.Errorf("%s: %s: its references go in a circle, or there are %d or more of them", p.Where, p.Name, maxSubstitutions)
}

func (c *Configuration) lookUp(name string) (string, bool) {
	if c.Environment {
		if value, ok := outsideValue(name); ok {
			return value, true
		}
	}
	if p := c.byName[currentName(name)]; p != nil {
		return p.Value, true
	}
	return "", false
}

// outsideValue looks up env.NAME, env.NAME-DEFAULT, env.NAME:-DEFAULT, and Java's properties of the user.
func outsideValue(name string) (string, bool) {
	if name == "user.name" || name == "user.home" {
		account, err := user.Current()
		if err != nil {
			return "", false
		}
		return map[string]string{"user.name": account.Username, "user.home": account.HomeDir}[name], true
	}
	variable, ok := strings.CutPrefix(name, "env.")
	if !ok {
		return "", false
	}
	variable, otherwise, hasDefault := strings.Cut(variable, "-")
	variable, ifEmpty := strings.CutSuffix(variable, ":")
	value, set := os.LookupEnv(variable)
	if hasDefault && (!set || ifEmpty && value == "") {
		return otherwise, true
	}
	return value, set
}

func withOutsideValues(value string) string {
	return reference().ReplaceAllStringFunc(value, func(text string) string {
		if value, ok := outsideValue(text[2 : len(text)-1]); ok {
			return value
		}
		return text
	})
}

// FileSystem returns core-site.xml and hdfs-site.xml of a directory, combined. Either may be missing.
func FileSystem(dir string, read func(path string) ([]byte, error)) (*Configuration, error) {
	c := &Configuration{ReadInclude: read}
	for _, name := range []string{"core-site.xml", "hdfs-site.xml"} {
		path := filepath.Join(dir, name)
		content, err := read(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err = cmp.Or(err, c.Add(path, content)); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// HostFileSystem is FileSystem for the first directory with settings among those where Hadoop's tools look.
func HostFileSystem() (c *Configuration, err error) {
	dirs := []string{os.Getenv("HADOOP_CONF_DIR")}
	if home := os.Getenv("HADOOP_HOME"); home != "" {
		dirs = append(dirs, filepath.Join(home, "etc", "hadoop"), filepath.Join(home, "conf"))
	}
	for _, dir := range append(dirs, "/etc/hadoop/conf") {
		if dir == "" {
			continue
		}
		if c, err = FileSystem(dir, ReadFile); err != nil {
			return nil, fmt.Errorf("read Hadoop's configuration: %w", err)
		}
		if c.Environment = true; c.byName != nil {
			break
		}
	}
	return c, nil
}
