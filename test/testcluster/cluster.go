package testcluster

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"heddle/api/client"
	"heddle/api/heddlev1"
)

// NoNodes, as Options.Nodes, starts only the ResourceManager.
const NoNodes = -1

// Options describe a cluster. The zero value is one node of 4 GiB and 8 vcores.
type Options struct {
	Nodes      int
	NodeMemory string
	NodeVcores int
	// The contents of the daemons' --config files and of the --queues file.
	RMConfig, NMConfig, Queues string
	// More arguments for the daemons.
	RMArgs, NMArgs []string
	// Env is added to the environment of daemons and commands.
	Env []string
	// RootNodes runs the NodeManagers as root, and skips the test if it is not root itself.
	RootNodes bool
	// Heddle is another binary to start with, such as one from BinaryAt.
	Heddle string
}

// Cluster is a running cluster, with a shell whose commands reach it as its admin.
type Cluster struct {
	*Shell
	RM    *Daemon
	Nodes []*Daemon
	// ConfigPath is the admin's client.yaml, and Client a connection made from it.
	ConfigPath string
	Client     *client.Client
	WebURL     string

	options Options
}

// Start returns once `heddle rm` serves and each `heddle nm` has registered. They stop with the test.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	if options.RootNodes && os.Geteuid() != 0 {
		t.Skip("only root can run a NodeManager as root")
	}
	options.NodeMemory, options.NodeVcores = cmp.Or(options.NodeMemory, "4g"), cmp.Or(options.NodeVcores, 8)
	c := &Cluster{Shell: NewShell(t), options: options}
	c.Heddle = cmp.Or(options.Heddle, c.Heddle)
	c.ConfigPath = c.Path("rm/client.yaml")
	c.Env = slices.Concat(c.Env, []string{client.EnvConfig + "=" + c.ConfigPath}, options.Env)
	t.Cleanup(func() {
		if c.Client != nil {
			c.Client.Close()
		}
	})
	c.startRM()
	for range cmp.Or(options.Nodes, 1) {
		c.AddNode(options.NMConfig, options.NMArgs...)
	}
	return c
}

// fileFlag writes content to a file and returns the flag that names it, unless there is no content.
func (c *Cluster) fileFlag(flag, name, content string) []string {
	if content == "" {
		return nil
	}
	return []string{flag, c.WriteFile(name, content)}
}

func (c *Cluster) startRM() {
	c.t.Helper()
	queueFile := "queues.yaml"
	if strings.HasPrefix(strings.TrimSpace(c.options.Queues), "<") {
		queueFile = "capacity-scheduler.xml"
	}
	c.RM = &Daemon{DataDir: c.Path("rm"), shell: c.Shell, serving: c.rmServes}
	c.RM.Args = slices.Concat([]string{"rm", "--data-dir", c.RM.DataDir},
		c.fileFlag("--config", "rm.yaml", c.options.RMConfig), c.fileFlag("--queues", queueFile, c.options.Queues), c.options.RMArgs)
	c.RM.start()
}

func (c *Cluster) rmServes() bool {
	if c.Client == nil {
		_, err := os.Stat(c.JoinTokenPath())
		if err == nil {
			c.Client, err = client.Connect(c.ConfigPath)
		}
		if err != nil {
			return false
		}
	}
	status, err := c.Client.GetStatus(c.t.Context(), &heddlev1.Empty{})
	if err != nil {
		return false
	}
	web, err := url.Parse(status.WebUrl)
	require.NoError(c.t, err)
	c.RM.Address, c.RM.HTTPAddress, c.WebURL = c.Client.Config().RM[0], web.Host, status.WebUrl
	return true
}

// JoinTokenPath returns the file that lets a node join.
func (c *Cluster) JoinTokenPath() string { return filepath.Join(c.RM.DataDir, "join-token") }

// AddNode starts one more NodeManager, with the content of its --config file and
// more arguments, which may override its size. It returns once the node has registered.
func (c *Cluster) AddNode(config string, args ...string) *Daemon {
	c.t.Helper()
	name := fmt.Sprintf("nm%d", len(c.Nodes)+1)
	node := &Daemon{DataDir: c.Path(name), shell: c.Shell, asRoot: c.options.RootNodes}
	node.Args = slices.Concat([]string{
		"nm", "--rm", c.RM.Address, "--join-token-file", c.JoinTokenPath(), "--data-dir", node.DataDir,
		"--memory", c.options.NodeMemory, "--vcores", strconv.Itoa(c.options.NodeVcores),
	}, c.fileFlag("--config", name+".yaml", config), args)
	node.serving = func() bool { return c.nodeServes(node) }
	node.start()
	c.Nodes = append(c.Nodes, node)
	return node
}

func (c *Cluster) nodeServes(node *Daemon) bool {
	if node.Address != "" {
		// After a restart the ResourceManager may be down, or may never have missed the node.
		return node.listens()
	}
	list, _ := c.Client.ListNodes(c.t.Context(), &heddlev1.Empty{})
	for _, listed := range list.GetNodes() {
		if c.Node(listed.Info.Id) == nil && listed.State != heddlev1.Node_NEW {
			node.Address, node.HTTPAddress = listed.Info.Id, listed.Info.HttpAddress
			return true
		}
	}
	return false
}

// Node returns the NodeManager with an ID, or nil.
func (c *Cluster) Node(id string) *Daemon {
	if i := slices.IndexFunc(c.Nodes, func(node *Daemon) bool { return node.Address == id }); i >= 0 {
		return c.Nodes[i]
	}
	return nil
}

// NewUser makes a token with `heddle token create` and the given flags, and returns the path of its client.yaml.
func (c *Cluster) NewUser(name string, flags ...string) string {
	c.t.Helper()
	path := c.Path(name + ".client.yaml")
	c.OK(append([]string{"token", "create", "--user", name, "--out", path}, flags...)...)
	return path
}

// Detach runs a submitting command, such as "run" or "mr sort", with --detach, and returns the application's ID.
func (c *Cluster) Detach(command string, args ...string) string {
	c.t.Helper()
	return strings.TrimSpace(c.OK(slices.Concat(strings.Fields(command), []string{"--detach"}, args)...))
}

// Status returns the cluster's totals.
func (c *Cluster) Status() *heddlev1.ClusterStatus {
	c.t.Helper()
	return call(c, c.Client.GetStatus, &heddlev1.Empty{})
}

// App returns an application, with its reasons for waiting.
func (c *Cluster) App(id string) *heddlev1.App {
	c.t.Helper()
	return call(c, c.Client.GetApp, &heddlev1.AppRequest{AppId: id, Waits: true})
}

// Apps returns every application, newest first.
func (c *Cluster) Apps() []*heddlev1.App {
	c.t.Helper()
	return call(c, c.Client.ListApps, &heddlev1.ListAppsRequest{}).Apps
}

// Containers returns an application's running and recently ended containers.
func (c *Cluster) Containers(appID string) []*heddlev1.Container {
	c.t.Helper()
	return call(c, c.Client.ListContainers, &heddlev1.ListContainersRequest{AppId: appID}).Containers
}

// AwaitApp returns an application once it meets condition, such as (*heddlev1.App).Ended.
func (c *Cluster) AwaitApp(id string, condition func(*heddlev1.App) bool) *heddlev1.App {
	c.t.Helper()
	var app *heddlev1.App
	met := false
	defer func() {
		if !met {
			c.t.Logf("the application is %v", app)
		}
	}()
	Await(c.t, "a change in "+id, func() bool {
		app = c.App(id)
		met = condition(app)
		require.True(c.t, met || !app.Ended() || !app.LogState.Final(), "the application ended without meeting the condition")
		return met
	})
	return app
}

// AwaitNode returns once the ResourceManager has a node in the given state.
func (c *Cluster) AwaitNode(id string, state heddlev1.Node_State) {
	c.t.Helper()
	Await(c.t, fmt.Sprintf("%s to be %s", id, state), func() bool {
		node, err := c.Client.GetNode(c.t.Context(), &heddlev1.NodeRequest{NodeId: id})
		return err == nil && node.State == state
	})
}

// call makes one call that must succeed, waiting for a ResourceManager that is just coming back.
func call[Request, Response any](c *Cluster, method func(context.Context, Request, ...grpc.CallOption) (Response, error), request Request) (response Response) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	require.NoError(c.t, c.Client.Persist(ctx, func() (err error) {
		response, err = method(ctx, request)
		return err
	}))
	return response
}
