//go:build faults

package faults

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/api/client"
	"heddle/api/heddlev1"
	"heddle/test/etcdtest"
	"heddle/test/testcluster"
)

// The expiries are short, so that some faults outlast them and some do not.
const (
	nodeExpiry = 8 * time.Second
	rmSettings = "node_expiry: 8s\nmaster_expiry: 10s\ngrant_expiry: 15s\n"
)

// cluster is Heddle and its etcd, each daemon on a host of its own.
type cluster struct {
	*network
	etcd, managers, nodes []*host
	// haConfig is the ResourceManagers' configuration file for etcd.
	haConfig string
	admin    *client.Client
}

// startHA runs three etcd members, two ResourceManagers and some nodes. Nodes
// and clients are told only of the first ResourceManager, and before the second starts.
func startHA(t *testing.T, nodes int) *cluster {
	c := &cluster{network: newNetwork(t)}
	c.startEtcd(3)
	c.addManager(c.haConfig)
	c.awaitCredentials()
	for range nodes {
		c.addNode()
	}
	c.awaitNodes()
	c.addManager(c.haConfig)
	c.connect(2)
	testcluster.Await(t, "the nodes to learn of the standby", func() bool {
		return !slices.ContainsFunc(c.nodes, func(h *host) bool { return !strings.Contains(h.log(), c.managers[1].address) })
	})
	return c
}

func (c *cluster) startEtcd(count int) {
	var members []etcdtest.Member
	for i := range count {
		h := c.add(fmt.Sprint("etcd", i+1))
		c.etcd, members = append(c.etcd, h), append(members, etcdtest.Member{Client: h.address + ":2379", Peer: h.address + ":2380"})
	}
	etcd := etcdtest.Prepare(c.t, c.Mkdir("etcd"), members)
	for i, h := range c.etcd {
		h.argv, h.asRoot = etcd.Argv(i), true
		h.start()
	}
	c.haConfig = c.WriteFile("ha.yaml", rmSettings+etcd.Section())
}

func (c *cluster) newManager(config string) *host {
	h := c.add(fmt.Sprint("rm", len(c.managers)+1))
	c.managers = append(c.managers, h)
	h.configure(config)
	return h
}

func (c *cluster) addManager(config string) { c.newManager(config).start() }

func (h *host) configure(config string) {
	h.argv = []string{testcluster.Binary(h.t), "rm", "--bind", h.address, "--data-dir", h.dir, "--log-store", h.Mkdir("logs"), "--config", config}
}

// addNode starts a node with a small disk. The first runs as root, and so with cgroups where there are any.
func (c *cluster) addNode() {
	h := c.add(fmt.Sprint("nm", len(c.nodes)+1))
	h.mountDisk("256m")
	h.asRoot, c.nodes = len(c.nodes) == 0, append(c.nodes, h)
	h.argv = []string{testcluster.Binary(c.t), "nm", "--bind", h.address, "--data-dir", filepath.Join(h.dir, "data"), "--memory", "4g", "--vcores", "4",
		"--rm", c.managers[0].address + ":8070", "--join-token-file", filepath.Join(c.managers[0].dir, "join-token"), "--container-user", c.User}
	h.start()
}

func (c *cluster) clientFile() string { return filepath.Join(c.managers[0].dir, "client.yaml") }

func (c *cluster) awaitCredentials() {
	c.Env = append(c.Env, client.EnvConfig+"="+c.clientFile())
	c.connect(1)
}

// connect waits for the admin's client file to name so many ResourceManagers.
func (c *cluster) connect(managers int) {
	var config client.Config
	testcluster.Await(c.t, "the client file", func() bool {
		config, _ = client.LoadConfig(c.clientFile())
		return len(config.RM) == managers
	})
	admin, err := client.New(config)
	require.NoError(c.t, err)
	c.t.Cleanup(func() { admin.Close() })
	c.admin = admin
}

// status is nil while no ResourceManager answers.
func (c *cluster) status() *heddlev1.ClusterStatus {
	ctx, cancel := context.WithTimeout(c.t.Context(), 2*time.Second)
	defer cancel()
	status, _ := c.admin.GetStatus(ctx, &heddlev1.Empty{})
	return status
}

func (c *cluster) awaitNodes() {
	testcluster.Await(c.t, "every node", func() bool { return int(c.status().GetActiveNodes()) == len(c.nodes) })
}

// leader is nil while there is none.
func (c *cluster) leader() *host {
	web := c.status().GetWebUrl()
	if i := slices.IndexFunc(c.managers, func(h *host) bool { return web == h.webURL() }); i >= 0 {
		return c.managers[i]
	}
	return nil
}

func (c *cluster) awaitLeader() (leader *host) {
	testcluster.Await(c.t, "a leader", func() bool {
		leader = c.leader()
		return leader != nil
	})
	return leader
}

func (h *host) webURL() string { return "http://" + h.address + ":8088" }

// get returns the status of a page, and its text or where it redirects to. The status is 0 if nothing answers.
func (h *host) get(path string) (int, string) {
	request, err := http.NewRequestWithContext(h.t.Context(), http.MethodGet, h.webURL()+path, nil)
	require.NoError(h.t, err)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return 0, ""
	}
	defer response.Body.Close()
	if target := response.Header.Get("Location"); target != "" {
		return response.StatusCode, target
	}
	body, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(body)
}

func (h *host) awaitPage(path string, want int) (text string) {
	testcluster.Await(h.t, fmt.Sprintf("%s on %s to answer %d", path, h.name, want), func() (answered bool) {
		var got int
		got, text = h.get(path)
		return got == want
	})
	return text
}

// requireNothingLeft waits until the cluster holds no resource, process or file of any application.
func (c *cluster) requireNothingLeft() {
	c.awaitNodes()
	var left []string
	defer func() { require.Empty(c.t, left) }()
	testcluster.Await(c.t, "everything to be cleared away", func() bool {
		left = nil
		status := c.status()
		if status == nil || status.Used.GetMemoryMib()+status.Reserved.GetMemoryMib()+status.Pending.GetMemoryMib() != 0 {
			left = append(left, status.String())
		}
		for _, h := range c.nodes {
			left = append(left, h.leftovers()...)
		}
		return len(left) == 0
	})
	for _, h := range c.hosts {
		h.requireRunning()
		require.NotContains(c.t, h.log(), "panic")
	}
}

func (h *host) leftovers() (left []string) {
	keepers := 0
	for _, pid := range h.processes() {
		// The running NodeManager has one keeper. Those of earlier ones must have gone.
		if commandOf(pid) == "heddle-keeper" {
			if keepers++; keepers == 1 {
				continue
			}
		}
		if pid != h.daemon.PID() {
			left = append(left, fmt.Sprintf("process %d on %s: %s", pid, h.name, commandOf(pid)))
		}
	}
	_ = filepath.WalkDir(h.dir, func(path string, entry os.DirEntry, err error) error {
		if err == nil && (strings.HasPrefix(entry.Name(), "application_") || strings.HasPrefix(entry.Name(), "container_")) {
			left = append(left, path)
		}
		return nil
	})
	return left
}

func commandOf(pid int) string {
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return strings.TrimSpace(strings.ReplaceAll(string(command), "\x00", " "))
}
