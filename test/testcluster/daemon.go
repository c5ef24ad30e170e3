package testcluster

import (
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/stretchr/testify/require"
)

// Daemon is a ResourceManager or a NodeManager.
type Daemon struct {
	// Process is the current or last run.
	*Process
	// Address is the host:port of its gRPC service, and for a node also its ID.
	Address string
	// HTTPAddress is the host:port of its web server.
	HTTPAddress string
	DataDir     string
	// Args are its arguments apart from the ports. They may be changed before Restart.
	Args []string

	shell  *Shell
	asRoot bool
	// serving reports whether the current run is ready.
	serving    func() bool
	earlierLog string
	heldPorts  []int
}

func (d *Daemon) start() {
	d.shell.t.Helper()
	ports := []string{"--port", portOf(d.Address), "--http-port", portOf(d.HTTPAddress)}
	cmd := d.shell.Command(d.shell.Heddle, slices.Concat(d.Args, ports)...)
	if d.asRoot {
		cmd.SysProcAttr.Credential = nil
	}
	if d.Process == nil {
		d.shell.t.Cleanup(d.cleanUp)
	} else {
		d.earlierLog = d.Log() + "--- restarted ---\n"
	}
	d.Process = d.shell.start(cmd)
	d.await("it to serve", d.serving)
	d.releasePorts()
}

func portOf(address string) string {
	if _, port, err := net.SplitHostPort(address); err == nil {
		return port
	}
	return "0"
}

func (d *Daemon) listens() bool {
	conn, err := net.Dial("tcp", d.HTTPAddress)
	return err == nil && conn.Close() == nil
}

func (d *Daemon) cleanUp() {
	if d.Process == nil {
		return
	}
	if d.t.Failed() {
		d.t.Logf("log of heddle %s at %s:\n%s", d.Args[0], d.Address, lastPart(d.Log()))
	}
	d.Resume()
	d.Stop()
	d.releasePorts()
	require.NotContains(d.t, d.Log(), "the ledgers disagree")
}

// Log returns what the daemon has written, over all its runs.
func (d *Daemon) Log() string { return d.earlierLog + d.Stdout() + d.Stderr() }

// Stop sends SIGTERM, and waits for the daemon to end.
func (d *Daemon) Stop() Result {
	d.t.Helper()
	d.Signal(syscall.SIGTERM)
	result := d.Wait()
	d.holdPorts()
	return result
}

// Kill ends the daemon at once, as a crash would. A node's containers live on.
func (d *Daemon) Kill() {
	d.Process.Kill()
	d.holdPorts()
}

// KillHost ends a node together with its containers, as a power cut would.
func (d *Daemon) KillHost() {
	d.Kill()
	endProcessesIn(d.t, d.DataDir)
}

// Restart kills the daemon if it runs, starts it on the same ports and data, and waits until it serves.
func (d *Daemon) Restart() {
	d.t.Helper()
	d.Kill()
	d.start()
}

// Pause freezes the daemon, which leaves its connections open and silent.
func (d *Daemon) Pause() { d.Signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (d *Daemon) Resume() { d.Signal(syscall.SIGCONT) }

// holdPorts keeps the kernel from handing the daemon's ports to another socket while it is
// down. A socket that is bound but does not listen refuses connections, and lets the daemon bind.
func (d *Daemon) holdPorts() {
	for _, address := range []string{d.Address, d.HTTPAddress} {
		parsed, err := netip.ParseAddrPort(address)
		if err != nil || !parsed.Addr().Is4() {
			continue
		}
		syscall.ForkLock.RLock()
		socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
		syscall.CloseOnExec(socket)
		syscall.ForkLock.RUnlock()
		require.NoError(d.t, err)
		d.heldPorts = append(d.heldPorts, socket)
		require.NoError(d.t, syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
		// If the port is gone already, only a Restart need fail.
		_ = syscall.Bind(socket, &syscall.SockaddrInet4{Addr: parsed.Addr().As4(), Port: int(parsed.Port())})
	}
}

func (d *Daemon) releasePorts() {
	for _, socket := range d.heldPorts {
		syscall.Close(socket)
	}
	d.heldPorts = nil
}

// Metrics returns each sample on /metrics by its name and labels as written there,
// such as heddle_queue_used_vcores{queue="root.default"}.
func (d *Daemon) Metrics() map[string]float64 {
	d.t.Helper()
	response, err := (&http.Client{Timeout: Patience}).Get("http://" + d.HTTPAddress + "/metrics")
	require.NoError(d.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(d.t, err)
	require.Equal(d.t, http.StatusOK, response.StatusCode, "%s", body)
	samples := map[string]float64{}
	for line := range strings.Lines(string(body)) {
		if space := strings.LastIndexByte(line, ' '); space > 0 && line[0] != '#' {
			samples[line[:space]], err = strconv.ParseFloat(strings.TrimSpace(line[space:]), 64)
			require.NoError(d.t, err)
		}
	}
	return samples
}

// Metric returns one sample, which must exist.
func (d *Daemon) Metric(name string) float64 {
	d.t.Helper()
	value, exists := d.Metrics()[name]
	require.True(d.t, exists, "/metrics has no %s", name)
	return value
}
