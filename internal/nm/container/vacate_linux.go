package container

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Before version 254, systemd starts a service in the unit's own cgroup, which the kernel
// refuses while that cgroup limits its children. It does if containers run beneath it, and
// not in a keeper's scope: those from state format 1, or of a NodeManager that is not root.
// Their limits are then lifted from one NodeManager to the next.

// Vacate lets systemd start the unit that it is called in again. It is for ExecStopPost, which runs in a subgroup.
func Vacate() error {
	own, err := ownCgroups()
	top := filepath.Dir(own[""])
	if err != nil || own["memory"] != "" || !strings.HasSuffix(top, ".service") || len(delegated(top)) == 0 {
		return err
	}
	subgroup, err := exec.Command("systemctl", "show", "--value", "--property=DelegateSubgroup", filepath.Base(top)).Output()
	if err != nil {
		return fmt.Errorf("systemctl show: %w", err)
	}
	if strings.TrimSpace(string(subgroup)) != "" {
		return nil
	}
	for _, dir := range slices.Backward(subgroups(top)) {
		for _, controller := range delegated(dir) {
			err = errors.Join(err, writeSmall(dir+"/cgroup.subtree_control", "-"+controller))
		}
	}
	return err
}

func delegated(dir string) []string {
	return strings.Fields(readSmall(dir + "/cgroup.subtree_control"))
}

// restoreLimits undoes Vacate for one container. The memory that it had by then is no longer counted.
func restoreLimits(h Handle, strictCPU bool) error {
	if h.Mode != CgroupV2 {
		return nil
	}
	group, parent := cgroupV2{cgroup{&h}}, filepath.Dir(h.Cgroups[0])
	if _, err := os.Stat(h.Cgroups[0]); err != nil {
		return nil // it has ended
	}
	if limit := strings.TrimSpace(readSmall(group.file("memory.max"))); limit != "" && limit != "max" {
		return nil
	}
	_, controllers, err := makeRoom(filepath.Dir(parent))
	if err == nil {
		err = delegate(parent, controllers)
	}
	if h.Reused = false; err == nil {
		err = group.create(group.settings(strictCPU))
	}
	return err
}
