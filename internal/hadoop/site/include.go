package site

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxIncludes and maxDirBytes bound the work that includes can multiply.
const maxIncludes = 1000

// errLeaveInclude is how an includer's read asks for an XInclude to stay as it is.
var errLeaveInclude = errors.New("the include is left to its reader")

// includer replaces XIncludes with the items of their files.
type includer struct {
	read         func(path string) ([]byte, error)
	files, bytes int
}

// resolve takes the items of the last of chain, which are the files that have included one another.
func (in *includer) resolve(items []item, chain []string) (resolved []item, err error) {
	for _, it := range items {
		found := []item{it}
		if it.include != nil {
			if found, err = in.follow(it, chain); err != nil {
				return nil, err
			}
		}
		resolved = append(resolved, found...)
	}
	return resolved, nil
}

func (in *includer) follow(it item, chain []string) ([]item, error) {
	if it.include.href == "" {
		return nil, nil
	}
	path, content, err := in.open(it.include.href, chain)
	switch {
	case errors.Is(err, errLeaveInclude):
		return []item{it}, nil
	case errors.Is(err, fs.ErrNotExist) && it.include.hasFallback:
		return in.resolve(it.include.fallback, chain)
	case err != nil:
		return nil, fmt.Errorf("%s: cannot include %s: %w", it.Where, it.include.href, err)
	}
	items, err := scan(path, content)
	if err != nil {
		return nil, err
	}
	return in.resolve(items, append(chain, path))
}

func (in *includer) open(href string, chain []string) (path string, content []byte, err error) {
	path = href
	if target, err := url.Parse(href); err == nil && target.Scheme == "file" {
		path = target.Path + target.Opaque
	} else if strings.Contains(href, "://") {
		return "", nil, errors.New("only files of this host are included")
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(chain[len(chain)-1]), path)
	}
	switch {
	case in.read == nil:
		return "", nil, errors.New("this file came without the ones that it includes")
	case slices.Contains(chain, path):
		return "", nil, errors.New("the files include one another in a circle")
	}
	content, err = in.read(path)
	if in.files, in.bytes = in.files+1, in.bytes+len(content); in.files > maxIncludes || in.bytes > maxDirBytes {
		err = fmt.Errorf("includes may come to %d files and %d MiB at most", maxIncludes, maxDirBytes>>20)
	}
	return path, content, err
}

// ReadFile reads a configuration file of this host, unless it is too large to be one.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxDirBytes+1))
	if len(content) > maxDirBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxDirBytes>>20)
	}
	return content, err
}

// Detach returns a file that reads the same anywhere: it holds what the file at path
// includes, and what it takes from this process's environment. Most files need no change.
func Detach(path string, content []byte) ([]byte, error) {
	written, err := scan(path, content)
	if err != nil {
		return nil, err
	}
	items, err := (&includer{read: ReadFile}).resolve(written, []string{path})
	if err != nil {
		return nil, err
	}
	for i := range items {
		items[i].Value = withOutsideValues(items[i].Value)
	}
	if slices.Equal(items, written) {
		return content, nil
	}
	return format(items), nil
}
