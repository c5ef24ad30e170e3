package container

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// socketSuffix ends the name of each keeper's socket.
const socketSuffix = ".sock"

// ownKeeper is the keeper that this NodeManager started.
type ownKeeper struct {
	*client
	host host
	// exited is closed when its process has been reaped.
	exited chan struct{}
}

// launchKeeper starts a keeper, under systemd in a scope of its own.
func launchKeeper(options Options, dir *os.File) (*ownKeeper, error) {
	id := strings.ToLower(rand.Text()[:10])
	own, _ := ownCgroups() // the keeper reports what is wrong with them
	if options.Mode == ProcessTree || own["memory"] != "" || own[""] == "" {
		return startKeeper(options, dir, id, nil)
	}
	if scope := scopeCommand(own[""], id); scope != nil {
		if k, err := startKeeper(options, dir, id, scope); err == nil {
			return k, nil
		}
	}
	// The keeper follows this process into a subgroup, and reports a failure to make room.
	_, _, _ = makeRoom(own[""])
	return startKeeper(options, dir, id, nil)
}

// scopeCommand returns what runs a program in a new scope beside the cgroup own, if systemd can be asked for one.
// Containers must not be in the NodeManager's unit: before version 254, systemd cannot start it again while they are.
func scopeCommand(own, id string) []string {
	if _, err := os.Stat("/run/systemd/system"); err != nil || os.Geteuid() != 0 {
		return nil
	}
	var slice, service []string
	for name := range strings.SplitSeq(own, "/") {
		if strings.HasSuffix(name, ".slice") {
			slice = []string{"--slice=" + name}
			continue
		}
		if strings.HasSuffix(name, ".service") {
			// When the host shuts down, the NodeManager ends its containers before systemd would.
			service = []string{"--property=Before=" + name}
			break
		}
	}
	return slices.Concat([]string{
		"systemd-run", "--quiet", "--scope", "--collect", "--unit=" + keeperName + "-" + id, "--description=Heddle containers",
		"--property=Delegate=yes", "--property=TasksMax=infinity",
	}, slice, service, []string{"--"})
}

func startKeeper(options Options, dir *os.File, id string, prefix []string) (k *ownKeeper, err error) {
	socket := id + socketSuffix
	listener, err := net.ListenUnix("unix", socketAddress(dir, socket))
	if err != nil {
		return nil, fmt.Errorf("make a socket in %s: %w", options.Dir, errors.Unwrap(err))
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	defer func() {
		if err != nil {
			os.Remove(filepath.Join(options.Dir, socket))
		}
	}()
	// The connection waits for the keeper, which thus never misses a NodeManager that dies at once.
	conn, err := net.DialUnix("unix", nil, socketAddress(dir, socket))
	if err != nil {
		return nil, err
	}
	command, err := spawnKeeper(keeperSetup{options, socket}, listener, prefix)
	if listener.Close(); err != nil {
		conn.Close()
		return nil, err
	}
	k = &ownKeeper{exited: make(chan struct{})}
	go func() {
		defer close(k.exited)
		_ = command.Wait() // the connection ends with it
	}()
	var greeting hello
	if k.client, greeting, err = meet(conn, socket); err != nil {
		_ = command.Process.Kill()
		<-k.exited
		return nil, fmt.Errorf("it ended with %s: see %s", command.ProcessState, keeperLog(options.Dir))
	}
	return k, json.Unmarshal(greeting.Host, &k.host)
}

func keeperLog(dir string) string { return filepath.Join(dir, "errors.log") }

func spawnKeeper(setup keeperSetup, listener *net.UnixListener, prefix []string) (*exec.Cmd, error) {
	setupText, err := json.Marshal(setup)
	if err != nil {
		return nil, err
	}
	socket, err := listener.File()
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	// It has none of the NodeManager's outputs, whose readers would otherwise wait for it.
	log, err := os.OpenFile(keeperLog(setup.Options.Dir), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	// This names the running binary even after an upgrade has replaced its file.
	command := &exec.Cmd{Path: "/proc/self/exe", Args: []string{keeperName}}
	if prefix != nil {
		command = exec.Command(prefix[0], append(prefix[1:], fmt.Sprintf("/proc/%d/exe", os.Getpid()), keeperName)...)
	}
	command.Env = []string{keeperVariable + "=" + string(setupText), "GOMAXPROCS=" + strconv.Itoa(min(runtime.GOMAXPROCS(0), maxSpawnThreads))}
	command.Dir, command.Stderr, command.ExtraFiles = setup.Options.Dir, log, []*os.File{socket}
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return command, command.Start()
}
