package nm

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/english"
	"heddle/internal/nm/container"
	"heddle/internal/nm/gpu"
	"heddle/internal/nm/image"
	"heddle/internal/nm/logs"
	"heddle/internal/resource"
)

// DefaultHTTPPort is YARN's. When it is taken, a free port is used instead.
const DefaultHTTPPort = 8042

// maxDevices bounds one named resource, whose units are numbered.
const maxDevices = 4096

// fewestProcesses leaves room for the threads of an ApplicationMaster.
const fewestProcesses = 32

// Config is a NodeManager's configuration file. configs/nm.yaml explains each key.
type Config struct {
	RM            []string `yaml:"rm"`
	JoinTokenFile string   `yaml:"join_token_file"`
	DataDir       string   `yaml:"data_dir"`
	Bind          string   `yaml:"bind"`
	Advertise     string   `yaml:"advertise"`
	Port          int      `yaml:"port"`
	HTTPPort      int      `yaml:"http_port"`

	Memory    resource.Size  `yaml:"memory"`
	VCores    int            `yaml:"vcores"`
	Resources map[string]int `yaml:"resources"`
	// DeviceFiles has the files of each unit of a named resource.
	DeviceFiles map[string][][]string `yaml:"device_files"`
	Rack        string                `yaml:"rack"`
	Label       string                `yaml:"label"`

	ContainerUser        string            `yaml:"container_user"`
	MinUID               int               `yaml:"min_uid"`
	Env                  map[string]string `yaml:"env"`
	JavaHome             string            `yaml:"java_home"`
	Enforcement          string            `yaml:"enforcement"`
	StrictCPU            bool              `yaml:"strict_cpu"`
	ProcessesPerVCore    int               `yaml:"processes_per_vcore"`
	KillGrace            time.Duration     `yaml:"kill_grace"`
	KeepContainersOnStop bool              `yaml:"keep_containers_on_stop"`

	Runc   string   `yaml:"runc"`
	Mounts []string `yaml:"mounts"`

	LocalDirs      []string      `yaml:"local_dirs"`
	CacheSize      resource.Size `yaml:"cache_size"`
	MaxShippedSize resource.Size `yaml:"max_shipped_size"`
	MaxScratchSize resource.Size `yaml:"max_scratch_size"`
	MinFreeSpace   resource.Size `yaml:"min_free_space"`

	HealthScript   string        `yaml:"health_script"`
	HealthInterval time.Duration `yaml:"health_interval"`
	HealthTimeout  time.Duration `yaml:"health_timeout"`

	Logs logs.Settings `yaml:"logs"`

	// Dev runs every container as this process's own account, and ends them all on stop.
	Dev bool `yaml:"-"`

	// gpus are what was found on gpuHost.
	gpuHost gpu.Host
	gpus    gpu.Set
}

// DefaultConfig offers the whole host, on loopback. RM and DataDir are left to the caller.
func DefaultConfig() Config {
	return Config{
		Bind:              "127.0.0.1",
		HTTPPort:          DefaultHTTPPort,
		Memory:            resource.Size(container.HostMemory()) / resource.MiB * resource.MiB,
		VCores:            runtime.NumCPU(),
		Rack:              "/default-rack",
		MinUID:            1000,
		Enforcement:       "auto",
		ProcessesPerVCore: 1024,
		KillGrace:         time.Second,
		Runc:              "runc",
		CacheSize:         10 * resource.GiB,
		MaxShippedSize:    16 * resource.GiB,
		MinFreeSpace:      resource.GiB,
		HealthInterval:    10 * time.Second,
		HealthTimeout:     time.Minute,
		Logs:              logs.DefaultSettings(),
	}
}

func (c *Config) mode() container.Mode {
	return container.Mode(strings.ReplaceAll(strings.ToLower(c.Enforcement), "-", " "))
}

func (c *Config) validate() error {
	modes := []container.Mode{container.Auto, container.CgroupV2, container.CgroupV1, container.ProcessTree}
	switch {
	case len(c.RM) == 0:
		return errors.New("no ResourceManager is named: give --rm HOST:PORT")
	case c.DataDir == "":
		return errors.New("no data directory is named: give --data-dir DIR")
	case c.Bind == "":
		return errors.New("bind is empty: give an address to listen on, or 0.0.0.0 for all")
	case c.Memory < resource.MiB:
		return fmt.Errorf("memory is %s, which fits no container: write it with a unit, such as 8g", c.Memory)
	case c.VCores < 1:
		return fmt.Errorf("vcores is %d, and must be at least 1", c.VCores)
	case !slices.Contains(modes, c.mode()):
		return fmt.Errorf("enforcement is %q, and must be auto, cgroup-v2, cgroup-v1 or process-tree", c.Enforcement)
	case c.KillGrace < 0 || c.HealthInterval <= 0 || c.HealthTimeout <= 0:
		return errors.New("health_interval and health_timeout must be positive, and kill_grace not negative")
	case c.ProcessesPerVCore < 0 || c.ProcessesPerVCore > 0 && c.ProcessesPerVCore < fewestProcesses:
		return fmt.Errorf("processes_per_vcore is %d, and must be at least %d, since threads count too, or 0 for no limit", c.ProcessesPerVCore, fewestProcesses)
	case c.MaxShippedSize < resource.MiB:
		return fmt.Errorf("max_shipped_size is %s: write it with a unit, such as 16g", c.MaxShippedSize)
	}
	for _, address := range c.RM {
		if _, port, err := net.SplitHostPort(address); err != nil || port == "" {
			return fmt.Errorf("the ResourceManager's address %q must be HOST:PORT", address)
		}
	}
	plainName := regexp.MustCompile(`^[a-z][a-z0-9._/-]*$`)
	for name, count := range c.Resources {
		if !plainName.MatchString(name) || count < 0 || count > maxDevices {
			return fmt.Errorf("resources: %q needs a lower-case name and a count from 0 to %d", name, maxDevices)
		}
	}
	for name, units := range c.DeviceFiles {
		if len(units) != c.Resources[name] {
			return fmt.Errorf("device_files lists %s of %s, and resources has %d", english.Count(len(units), "unit"), name, c.Resources[name])
		}
	}
	if _, err := new(resource.Catalog).DeclareAll(c.capacity()); err != nil {
		return err
	}
	if _, err := image.ParseMounts(c.Mounts); err != nil {
		return err
	}
	if c.HealthScript != "" {
		if _, err := exec.LookPath(c.HealthScript); err != nil {
			return fmt.Errorf("health_script: %w", err)
		}
	}
	return checkEnv(c.Env)
}

// resolved returns c with absolute paths, and with the defaults that depend on other keys or on the host.
func (c Config) resolved() (Config, error) {
	err := c.validate()
	if err != nil {
		return c, err
	}
	if c.DataDir, err = filepath.Abs(c.DataDir); err != nil {
		return c, err
	}
	if c.LocalDirs = slices.Clone(c.LocalDirs); len(c.LocalDirs) == 0 {
		c.LocalDirs = []string{filepath.Join(c.DataDir, "local")}
	}
	for i, dir := range c.LocalDirs {
		if c.LocalDirs[i], err = filepath.Abs(dir); err != nil {
			return c, err
		}
		if strings.ContainsAny(c.LocalDirs[i], ",:") {
			return c, fmt.Errorf("the directory %s cannot be used: a comma or colon would split it in LOCAL_DIRS and PATH", c.LocalDirs[i])
		}
	}
	if c.JavaHome == "" {
		c.JavaHome = ownJavaHome()
	}
	if c.Advertise == "" {
		c.Advertise = c.Bind
		if net.ParseIP(c.Bind).IsUnspecified() {
			c.Advertise, err = os.Hostname()
		}
	}
	if _, _, hasPort := net.SplitHostPort(c.Advertise); hasPort == nil {
		return c, fmt.Errorf("%q must be a host alone: the port is set by --port", c.Advertise)
	}
	return c, err
}

func ownJavaHome() string {
	if home := os.Getenv("JAVA_HOME"); home != "" {
		return home
	}
	java, _ := exec.LookPath("java")
	if java, err := filepath.EvalSymlinks(java); err == nil && filepath.IsAbs(java) {
		return filepath.Dir(filepath.Dir(java))
	}
	return ""
}

func (c *Config) capacity() *heddlev1.Resource {
	capacity := &heddlev1.Resource{MemoryMib: int64(c.Memory / resource.MiB), Vcores: int64(c.VCores), Named: map[string]int64{}}
	for name, count := range c.Resources {
		capacity.Named[name] = int64(count)
	}
	maps.DeleteFunc(capacity.Named, func(_ string, count int64) bool { return count == 0 })
	return capacity
}
