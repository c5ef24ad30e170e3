// Package daemon puts the ResourceManager and the NodeManager together from
// their parts, and gives them their ports, files and log.
package daemon

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"heddle/api/heddlev1"
	"heddle/internal/queues"
	"heddle/internal/rm"
	"heddle/internal/store"
	"heddle/internal/web"
)

// RMConfig is a ResourceManager's configuration file. configs/rm.yaml explains each key.
type RMConfig struct {
	DataDir   string `yaml:"data_dir"`
	Bind      string `yaml:"bind"`
	Advertise string `yaml:"advertise"`
	Port      int    `yaml:"port"`
	HTTPPort  int    `yaml:"http_port"`
	Queues    string `yaml:"queues"`

	Hadoop        bool   `yaml:"hadoop"`
	HadoopPort    int    `yaml:"hadoop_port"`
	HadoopConfDir string `yaml:"hadoop_conf_dir"`

	rm.Settings `yaml:",inline"`
	Web         web.Config       `yaml:"web"`
	Etcd        store.EtcdConfig `yaml:"etcd"`
}

// DefaultRMConfig returns the settings as installed. DataDir is left to the caller.
func DefaultRMConfig() RMConfig {
	return RMConfig{Bind: "127.0.0.1", Port: 8070, HTTPPort: 8088, HadoopPort: defaultHadoopPort, Settings: rm.DefaultSettings()}
}

// DefaultDataDir returns where a daemon, "rm" or "nm", keeps its state unless told otherwise.
func DefaultDataDir(daemon string) (string, error) {
	if os.Geteuid() == 0 {
		return filepath.Join("/var/lib/heddle", daemon), nil
	}
	if state := os.Getenv("XDG_STATE_HOME"); state != "" {
		return filepath.Join(state, "heddle", daemon), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w: give --data-dir DIR", err)
	}
	return filepath.Join(home, ".local/state/heddle", daemon), nil
}

func (c *RMConfig) validate() error {
	switch {
	case c.Bind == "":
		return errors.New("bind is empty: give an address to listen on, or 0.0.0.0 for all")
	case min(c.Port, c.HTTPPort, c.HadoopPort) < 0 || max(c.Port, c.HTTPPort, c.HadoopPort) > 65535:
		return errors.New("a port must be between 0 and 65535")
	case c.Etcd.Enabled() && c.LogStore == "":
		return errors.New("with etcd, give --log-store a place that every ResourceManager and node can reach: " +
			"logs and uploaded files would not survive a failover in one data directory")
	}
	if _, _, err := net.SplitHostPort(c.Advertise); err == nil {
		return fmt.Errorf("advertise is %q, but must be a host alone: the port is set by --port", c.Advertise)
	}
	if c.Etcd.Enabled() {
		if err := c.Etcd.Validate(); err != nil {
			return err
		}
	}
	return c.Validate()
}

// host is the name by which others reach this ResourceManager.
func (c *RMConfig) host() (string, error) {
	switch {
	case c.Advertise != "":
		return c.Advertise, nil
	case net.ParseIP(c.Bind).IsUnspecified():
		return os.Hostname()
	}
	return c.Bind, nil
}

// queueFile reads the queue file, if one is named, and refuses a bad one before anything has changed.
func (c *RMConfig) queueFile() (*heddlev1.QueueFile, error) {
	if c.Queues == "" {
		return nil, nil
	}
	content, err := queues.ReadFile(c.Queues)
	if err != nil {
		return nil, err
	}
	_, _, err = queues.Parse(c.Queues, content)
	return &heddlev1.QueueFile{Name: c.Queues, Content: content}, err
}
