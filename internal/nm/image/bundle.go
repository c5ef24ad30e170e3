package image

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"heddle/api/heddlev1"
	"heddle/internal/nm/account"
	"heddle/internal/nm/dirs"
)

// The hidden heddle commands that call Run and Init.
const (
	RunCommand  = "image-run"
	InitCommand = "image-init"
)

// RunEnv is the whole environment of Run and of runc, which have no use for a thread on every core.
var RunEnv = []string{"GOMAXPROCS=1"}

// A bundle's parts, beside runc's config.json.
const (
	planFile = "plan.json"
	rootDir  = "rootfs"
	upperDir = "upper"
	workDir  = "work"
	stateDir = "state"
	pidFile  = "pid"
	// runcName is the container's name in the bundle's own state directory.
	runcName = "container"
)

// Where NVIDIA's images look for the host's driver.
const (
	DriverLibraries = "/usr/local/nvidia/lib64"
	DriverPrograms  = "/usr/local/nvidia/bin"
)

// Runtime prepares the containers of one node.
type Runtime struct {
	runc, heddle string
	mounts       Mounts
	grace        time.Duration
}

// Options configure a Runtime.
type Options struct {
	// Runc is the program, by its path or its name.
	Runc string
	// Heddle is this program, where every account can run it.
	Heddle string
	Mounts Mounts
	// Grace is how long processes have between SIGTERM and SIGKILL.
	Grace time.Duration
	// Dirs are where bundles and layers will be.
	Dirs []string
}

// NewRuntime says why this host cannot run images, if it cannot.
func NewRuntime(options Options) (*Runtime, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("the NodeManager does not run as root")
	}
	runc, err := exec.LookPath(options.Runc)
	if err != nil {
		return nil, fmt.Errorf("%s is not installed", options.Runc)
	}
	for _, dir := range options.Dirs {
		if err := probe(filepath.Join(dir, ".image-probe")); err != nil {
			return nil, fmt.Errorf("images need Linux 5.12 or later, and overlayfs on %s: %w", dir, err)
		}
	}
	return &Runtime{runc: runc, heddle: options.Heddle, mounts: options.Mounts, grace: options.Grace}, nil
}

// Container is what to run in an image.
type Container struct {
	Image     *Image
	Argv, Env []string
	Dir       string
	Account   account.Account
	// Writable and ReadOnly are the node's own paths that it needs, and Mounts the others that it asks for.
	Writable, ReadOnly []string
	Mounts             []*heddlev1.Mount
	// Devices are its GPUs' files, and Driver the libraries and programs that go with them.
	Devices, Driver []string
}

// plan is what Run does before it calls runc.
type plan struct {
	Runc    string          `json:"runc"`
	Account account.Account `json:"account"`
	Home    string          `json:"home"`
	// Layers has the topmost first, and Binds the outermost.
	Layers []string `json:"layers"`
	Binds  []bind   `json:"binds"`
}

// Check says why this node would refuse a container's mounts, before its image is fetched.
func (r *Runtime) Check(mounts []*heddlev1.Mount, as account.Account) error {
	_, err := r.binds(Container{Mounts: mounts, Account: as})
	return err
}

// Prepare writes a bundle into a new directory that only root may enter. It returns the command that
// root must start in the container's place. Once that has ended, deleting the directory is all the clean-up.
func (r *Runtime) Prepare(bundle string, c Container) (argv []string, err error) {
	binds, err := r.binds(c)
	if err != nil {
		return nil, err
	}
	p := plan{Runc: r.runc, Account: c.Account, Home: c.Dir, Binds: binds}
	for _, dir := range slices.Backward(c.Image.Layers) {
		// Overlayfs refuses a directory twice, and the upper copy hides all of the lower.
		if !slices.Contains(p.Layers, dir) {
			p.Layers = append(p.Layers, dir)
		}
	}
	if err := makeBundle(bundle); err != nil {
		return nil, err
	}
	err = errors.Join(writeJSON(filepath.Join(bundle, planFile), p), writeJSON(filepath.Join(bundle, "config.json"), r.spec(c)))
	return []string{r.heddle, RunCommand, bundle}, err
}

// RootOf returns where the host sees the files of a bundle's container, or "" if none has started.
func RootOf(bundle string) string {
	pid, err := os.ReadFile(filepath.Join(bundle, pidFile))
	if err != nil {
		return ""
	}
	return "/proc/" + string(pid) + "/root"
}

// makeBundle gives the upper layer the directories that root writes to, so that no link of an image's stands there.
func makeBundle(bundle string) error {
	errs := []error{os.Mkdir(bundle, 0o700)}
	for _, name := range []string{rootDir, workDir, upperDir, upperDir + "/dev", upperDir + "/proc", upperDir + "/sys", upperDir + "/etc"} {
		errs = append(errs, dirs.Make(filepath.Join(bundle, name), 0o755))
	}
	return errors.Join(append(errs, dirs.Make(filepath.Join(bundle, upperDir, "tmp"), 0o777|os.ModeSticky))...)
}

func (r *Runtime) binds(c Container) ([]bind, error) {
	binds := slices.Clone([]bind(r.mounts))
	for _, wanted := range c.Mounts {
		granted, err := r.mounts.grant(wanted, c.Account, c.Dir)
		if err != nil {
			return nil, err
		}
		binds = append(binds, granted...)
	}
	for _, path := range c.Driver {
		dir := DriverPrograms
		if strings.Contains(filepath.Base(path), ".so") {
			dir = DriverLibraries
		}
		binds = append(binds, bind{Source: path, Target: filepath.Join(dir, filepath.Base(path)), Optional: true})
	}
	for _, path := range append([]string{r.heddle}, c.ReadOnly...) {
		binds = append(binds, bind{Source: path, Target: path})
	}
	for _, path := range append([]string{c.Dir}, c.Writable...) {
		binds = append(binds, bind{Source: path, Target: path, Writable: true})
	}
	slices.SortStableFunc(binds, func(a, b bind) int { return strings.Compare(a.Target, b.Target) })
	return binds, nil
}

// spec leaves the network, the host name and the cgroups as the container has them already.
func (r *Runtime) spec(c Container) *specs.Spec {
	sealed := []string{"nosuid", "noexec", "nodev"}
	mounts := []specs.Mount{
		{Destination: "/proc", Type: "proc", Source: "proc", Options: sealed},
		{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: append(sealed, "ro")},
		{Destination: cgroupRoot, Type: "bind", Source: cgroupRoot, Options: []string{"rbind"}},
		{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "mode=755", "size=64k"}},
		{Destination: "/dev/pts", Type: "devpts", Source: "devpts", Options: []string{"nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620"}},
	}
	for _, path := range append([]string{"/dev/shm"}, c.Devices...) {
		mounts = append(mounts, specs.Mount{Destination: path, Type: "bind", Source: path, Options: []string{"bind"}})
	}
	return &specs.Spec{
		Version: "1.0.2", Root: &specs.Root{Path: rootDir}, Mounts: mounts,
		Process: &specs.Process{
			Args: append([]string{r.heddle, InitCommand, r.grace.String()}, c.Argv...), Env: c.Env, Cwd: c.Dir,
			User:         specs.User{UID: uint32(c.Account.UID), GID: uint32(c.Account.GID), AdditionalGids: c.Account.Groups},
			Capabilities: &specs.LinuxCapabilities{}, NoNewPrivileges: true,
		},
		Linux: &specs.Linux{Namespaces: []specs.LinuxNamespace{{Type: specs.MountNamespace}, {Type: specs.PIDNamespace}}},
	}
}

const cgroupRoot = "/sys/fs/cgroup"
