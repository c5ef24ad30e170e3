// Package config reads Heddle's YAML files strictly.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"

	"go.yaml.in/yaml/v4"
)

// maxFileBytes is far above any real configuration.
const maxFileBytes = 4 << 20

// ReadFile returns a configuration file's content.
func ReadFile(path string) ([]byte, error) { return readUpTo(path, maxFileBytes) }

func readUpTo(path string, maxBytes int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, int64(maxBytes)+1))
	if len(content) > maxBytes {
		return nil, fmt.Errorf("%s is larger than the %d MiB that such a file may be", path, maxBytes>>20)
	}
	return content, err
}

// Load reads the YAML file at path into target, as Decode does.
func Load(path string, target any) error { return LoadLarge(path, maxFileBytes, target) }

// LoadLarge is Load for a file that holds data, and so has a limit of its own.
func LoadLarge(path string, maxBytes int, target any) error {
	content, err := readUpTo(path, maxBytes)
	if err != nil {
		return err
	}
	return Decode(path, content, target)
}

// Decode reads YAML into target, which keeps its values for absent keys.
// An error names the file and the line, and for an unknown key the known ones.
func Decode(name string, content []byte, target any) error {
	loader, err := yaml.NewLoader(bytes.NewReader(content), yaml.WithKnownFields())
	if err != nil {
		return err
	}
	err = loader.Load(target)
	if errors.Is(err, io.EOF) {
		return nil
	}
	if err == nil {
		var extra any
		if err := loader.Load(&extra); !errors.Is(err, io.EOF) && (err != nil || extra != nil) {
			return fmt.Errorf("%s holds more than one YAML document: remove the --- between them", name)
		}
		return nil
	}
	var problem *yaml.LoadError
	if !errors.As(err, &problem) {
		return fmt.Errorf("%s: %w", name, err)
	}
	line, cause := explain(problem, content, reflect.TypeOf(target))
	return fmt.Errorf("%s:%d: %s", name, line, cause)
}
