package client

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"go.yaml.in/yaml/v4"

	"heddle/internal/atomicfile"
	"heddle/internal/config"
)

// EnvConfig names the variable that points to a client file.
const EnvConfig = "HEDDLE_CLIENT_CONFIG"

// Config is the content of a client.yaml: where a cluster is, and who calls it.
type Config struct {
	// RM lists the ResourceManagers, as host:port.
	RM []string `yaml:"rm"`
	// CA is the fingerprint of the cluster's certificate authority.
	CA string `yaml:"ca"`
	// Token is the caller's bearer token.
	Token string `yaml:"token"`
	// User is the token's owner. The cluster does not rely on it.
	User string `yaml:"user,omitempty"`
}

// DefaultConfigPath returns the path of the user's own client file.
func DefaultConfigPath() (string, error) {
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, "heddle", "client.yaml"), nil
}

// LoadConfig reads the client file at path. An empty path means
// $HEDDLE_CLIENT_CONFIG, or else the user's own file.
func LoadConfig(path string) (Config, error) {
	if path = cmp.Or(path, os.Getenv(EnvConfig)); path != "" {
		return readConfig(path)
	}
	const advice = "start one with `heddle dev`, or name a client.yaml with --client-config or $" + EnvConfig
	path, err := DefaultConfigPath()
	if err != nil {
		return Config{}, fmt.Errorf("no cluster is set up (%w): %s", err, advice)
	}
	c, err := readConfig(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Config{}, fmt.Errorf("no cluster is set up in %s: %s", path, advice)
	}
	return c, err
}

func readConfig(path string) (Config, error) {
	var c Config
	if err := config.Load(path, &c); err != nil {
		return Config{}, fmt.Errorf("read the client file: %w", err)
	}
	if err := c.check(); err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

func (c Config) check() error {
	if len(c.RM) == 0 || c.CA == "" {
		return errors.New("a client file needs the keys rm and ca: `heddle token create --out FILE` writes a whole one")
	}
	for _, address := range c.RM {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return fmt.Errorf("the ResourceManager's address %q is not HOST:PORT", address)
		}
	}
	return nil
}

// Save replaces the file at path in one step. Only its owner can read it.
func (c Config) Save(path string) error {
	content, err := yaml.Marshal(c)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(path, content, 0o600)
}
