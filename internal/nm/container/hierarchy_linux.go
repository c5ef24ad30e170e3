package container

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
)

// daemonGroup is where a NodeManager or keeper moves under cgroup v2,
// which lets a group either hold processes or limit its children.
const daemonGroup = "daemon"

// cgroupParent is the cgroups that hold those of the containers.
type cgroupParent struct {
	Mode Mode
	// Dirs has the directory of each controller that can be used.
	Dirs map[string]string
}

// newCgroupParent also returns, under v1, the task list of this process's own group above each directory.
func newCgroupParent(name string) (parent cgroupParent, homes map[string]*os.File, err error) {
	own, err := ownCgroups()
	parent.Dirs = map[string]string{}
	switch {
	case err != nil:
	case own["memory"] != "":
		homes, err = parent.makeV1(own, name)
	case own[""] != "":
		err = parent.makeV2(own[""], name)
	default:
		err = errors.New("no cgroup file system is mounted")
	}
	if err != nil {
		parent.remove()
		return cgroupParent{}, nil, err
	}
	return parent, homes, nil
}

// ownCgroups returns this process's directory for each v1 controller, and under "" for v2.
func ownCgroups() (map[string]string, error) {
	mounts, err := procfs.GetMounts()
	if err != nil {
		return nil, err
	}
	dirs := map[string]string{}
	for line := range strings.Lines(readSmall("/proc/self/cgroup")) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, path, _ := strings.Cut(rest, ":")
		for controller := range strings.SplitSeq(controllers, ",") {
			for _, mount := range mounts {
				_, has := mount.SuperOptions[controller]
				matches := mount.FSType == "cgroup" && has || mount.FSType == "cgroup2" && controller == ""
				if within, err := filepath.Rel(mount.Root, path); matches && err == nil && filepath.IsLocal(within) {
					dirs[controller] = filepath.Join(mount.MountPoint, within)
				}
			}
		}
	}
	return dirs, nil
}

func (p *cgroupParent) makeV1(own map[string]string, name string) (map[string]*os.File, error) {
	p.Mode = CgroupV1
	homes := map[string]*os.File{}
	use := func(controller string) error {
		if own[controller] == "" {
			return fmt.Errorf("the cgroup controller %s is not mounted", controller)
		}
		dir := filepath.Join(own[controller], name)
		home, err := os.OpenFile(filepath.Join(own[controller], "tasks"), os.O_WRONLY, 0)
		if err == nil {
			err = makeGroup(dir)
		}
		if err == nil {
			p.Dirs[controller], homes[dir] = dir, home
		}
		return err
	}
	for _, controller := range []string{"memory", "cpuacct", "cpu"} {
		if err := use(controller); err != nil {
			return nil, err
		}
	}
	// Without these, the abilities say what is missing.
	if _ = use("pids"); os.Geteuid() == 0 {
		_ = use("devices")
	}
	return homes, nil
}

func (p *cgroupParent) makeV2(own, name string) error {
	top, controllers, err := makeRoom(own)
	if err != nil {
		return err
	}
	dir := filepath.Join(top, name)
	if err := makeGroup(dir); err != nil {
		return err
	}
	p.Mode = CgroupV2
	for _, controller := range controllers {
		p.Dirs[controller] = dir
	}
	if canHideDevicesV2() {
		p.Dirs["devices"] = dir
	}
	return delegate(dir, controllers)
}

// makeRoom lets this process's v2 group limit its children, if need be by moving out of it.
func makeRoom(own string) (top string, controllers []string, err error) {
	if top = own; filepath.Base(own) == daemonGroup {
		top = filepath.Dir(own)
	}
	available := strings.Fields(readSmall(filepath.Join(top, "cgroup.controllers")))
	if !slices.Contains(available, "memory") || !slices.Contains(available, "cpu") {
		return "", nil, fmt.Errorf("the memory and cpu controllers are not delegated to %s", top)
	}
	if controllers = []string{"memory", "cpu"}; slices.Contains(available, "pids") {
		controllers = append(controllers, "pids")
	}
	if delegate(top, controllers) == nil {
		return top, controllers, nil
	}
	if others := len(pidsIn(top)); others > 0 {
		return "", nil, fmt.Errorf("%s holds other processes: give the NodeManager a cgroup of its own, as systemd does with Delegate=yes", top)
	}
	daemon := filepath.Join(top, daemonGroup)
	if err := makeGroup(daemon); err != nil {
		return "", nil, err
	}
	return top, controllers, errors.Join(writeSmall(filepath.Join(daemon, "cgroup.procs"), "0"), delegate(top, controllers))
}

func delegate(dir string, controllers []string) error {
	return writeSmall(filepath.Join(dir, "cgroup.subtree_control"), "+"+strings.Join(controllers, " +"))
}

func makeGroup(dir string) error {
	if err := os.Mkdir(dir, 0o755); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (p *cgroupParent) abilities() Abilities {
	return Abilities{Mode: p.Mode, LimitsProcesses: p.Dirs["pids"] != "", HidesDevices: p.Dirs["devices"] != ""}
}

// place gives a container the groups that its limits need.
// They are named for its application, whose later containers may get them too.
func (p *cgroupParent) place(h *Handle) {
	name := fmt.Sprintf("%s-%012x", h.App, rand.Int64N(1<<48))
	use := func(controller string) string {
		if p.Dirs[controller] == "" {
			return ""
		}
		dir := filepath.Join(p.Dirs[controller], name)
		// Controllers may be mounted together.
		if !slices.Contains(h.Cgroups, dir) || controller == "cpuacct" {
			h.Cgroups = append(h.Cgroups, dir)
		}
		return dir
	}
	for _, controller := range []string{"memory", "cpuacct", "cpu"} {
		use(controller)
	}
	if h.MaxProcesses > 0 {
		h.PidsCgroup = use("pids")
	}
	if len(h.Hidden) > 0 && use("devices") == "" {
		h.Hidden = nil
	}
}

// sweep removes the empty groups that a NodeManager which was killed has left, apart from those in use.
func (p *cgroupParent) sweep(inUse map[string]bool) {
	for _, dir := range p.Dirs {
		for _, group := range slices.Backward(subgroups(dir)[1:]) {
			if !inUse[group] && filepath.Dir(group) == dir {
				_ = os.Remove(group) // refused if it has processes after all
			}
		}
	}
}

func (p *cgroupParent) remove() {
	for _, dir := range p.Dirs {
		_ = os.Remove(dir) // refused while containers are left running
	}
}
