// Package site reads, writes and combines Hadoop's XML configuration files. It is
// the only reader of them: xml.go finds a file's elements, include.go follows its XIncludes,
// and Configuration gives them the meaning that Hadoop does.
package site

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// YARN is the file that says where the ResourceManager is.
const YARN = "yarn-site.xml"

// maxDirBytes keeps a directory's files well within one message to a node.
const maxDirBytes = 4 << 20

// Format writes properties as a configuration file.
func Format(properties map[string]string) []byte {
	var items []item
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		items = append(items, item{Property: Property{Name: name, Value: properties[name]}})
	}
	return format(items)
}

// Parse returns the settings of a single file. What it includes is left out.
func Parse(name string, data []byte) (map[string]string, error) {
	c := Configuration{ReadInclude: func(string) ([]byte, error) { return nil, nil }}
	if err := c.Add(name, data); err != nil {
		return nil, err
	}
	return c.Settings(func(string) bool { return true })
}

// ofOldCluster reports whether a property points clients at daemons that Heddle replaces or lacks.
func ofOldCluster(p item) bool {
	prefixes := []string{
		"yarn.resourcemanager.", "yarn.web-proxy.", "yarn.client.failover-", "yarn.federation.",
		"yarn.timeline-service.", "yarn.http.policy", "yarn.sharedcache.", "mapreduce.framework.name",
	}
	// A client's patience is its own affair, and masters read how many attempts they have.
	return !strings.HasPrefix(p.Name, "yarn.resourcemanager.connect.") && !strings.HasPrefix(p.Name, "yarn.resourcemanager.am.") &&
		slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(p.Name, prefix) })
}

// Combine returns a site's own files together with Heddle's. Where both have an XML file, the
// site's properties win, except those that say where its former YARN cluster was.
func Combine(own, heddle map[string][]byte) (map[string][]byte, error) {
	files := map[string][]byte{}
	maps.Copy(files, heddle)
	for name, data := range own {
		if heddle[name] == nil || !strings.HasSuffix(name, "-site.xml") {
			files[name] = data
			continue
		}
		items, err := scan(name, data)
		if err != nil {
			return nil, err
		}
		base, err := scan("the cluster's "+name, heddle[name])
		if err != nil {
			return nil, err
		}
		// In Hadoop, the last value of a name wins.
		files[name] = format(append(base, slices.DeleteFunc(items, ofOldCluster)...))
	}
	return files, nil
}

// ReadDir returns the files of a configuration directory that everyone may read. The others,
// such as keytabs and the servers' key stores, are not for clients or containers.
// What the clients' files include is written into them, if everyone may read that too.
func ReadDir(dir string) (map[string][]byte, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	files, total := map[string][]byte{}, int64(0)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() || info.Mode()&0o004 == 0 && !isClientFile(entry.Name()) {
			continue
		}
		if total += info.Size(); total > maxDirBytes {
			return nil, fmt.Errorf("the files in %s take more than %d MiB, too much for a Hadoop configuration", dir, maxDirBytes>>20)
		}
		if files[entry.Name()], err = os.ReadFile(path); err != nil {
			return nil, err
		}
		if isClientFile(entry.Name()) {
			files[entry.Name()] = withPublicIncludes(path, files[entry.Name()])
		}
	}
	return files, nil
}

// withPublicIncludes leaves a file that has a fault as it is, for whoever needs it to report.
func withPublicIncludes(path string, content []byte) []byte {
	public := includer{read: func(path string) ([]byte, error) {
		if info, err := os.Stat(path); err != nil || info.Mode()&0o004 == 0 {
			return nil, errLeaveInclude
		}
		return ReadFile(path)
	}}
	written, _ := scan(path, content)
	items, err := public.resolve(written, []string{path})
	if err != nil || slices.Equal(items, written) {
		return content
	}
	return format(items)
}

// isClientFile reports whether clients need the file, however it is protected.
func isClientFile(name string) bool {
	return slices.Contains([]string{"core-site.xml", "hdfs-site.xml", "mapred-site.xml", YARN}, name)
}
