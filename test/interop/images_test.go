//go:build interop && linux

package interop

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"heddle/api/appmaster"
	"heddle/api/heddlev1"
	"heddle/test/testcluster"
	"heddle/test/testimage"
	"heddle/test/toolcache"
)

// imageCluster has no node yet, and a registry with the image ref.
type imageCluster struct {
	*testcluster.Cluster
	registry *testimage.Registry
	image    v1.Image
	ref      string
}

const asNobody = "container_user: nobody\n"

func startImageCluster(t *testing.T, password string) *imageCluster {
	c := &imageCluster{image: testimage.With(t, testimage.Debian(t), "version=one", "opt/bin/greet=#!/bin/sh\necho $GREETING $@", "opt/old/x=", "opt/gone=")}
	c.image = testimage.With(t, c.image, "opt/old/.wh..wh..opq=", "opt/old/y=", "opt/.wh.gone=")
	c.image = testimage.WithEnv(t, c.image, "PATH=/opt/bin:/usr/bin:/bin", "GREETING=hello")
	c.registry = testimage.StartRegistry(t, password)
	c.ref = c.registry.Push("team/app:1", c.image)
	c.Cluster = testcluster.Start(t, testcluster.Options{RootNodes: true, Nodes: testcluster.NoNodes})
	return c
}

func (c *imageCluster) sh(script string, flags ...string) testcluster.Result {
	return c.Run(slices.Concat([]string{"run", "--image", c.ref}, flags, []string{"--", "sh", "-c", script})...)
}

func yarnImage(ref string, more ...string) []string {
	flags := []string{"-e", "YARN_CONTAINER_RUNTIME_TYPE=docker", "-e", "YARN_CONTAINER_RUNTIME_DOCKER_IMAGE=" + ref}
	for _, variable := range more {
		flags = append(flags, "-e", "YARN_CONTAINER_RUNTIME_DOCKER_"+variable)
	}
	return flags
}

func prints(t *testing.T, want string, result testcluster.Result) {
	t.Helper()
	require.Zero(t, result.Status, "%s", result)
	require.Equal(t, want, result.Stdout, "%s", result)
}

func endsWith(t *testing.T, status int, text string, result testcluster.Result) {
	t.Helper()
	require.Equal(t, status, result.Status, "%s", result)
	require.Contains(t, result.Stderr, text)
}

func TestImageContainersBehaveLikeAnyOther(t *testing.T) {
	for _, enforcement := range []string{"auto", "process-tree"} {
		t.Run(enforcement, func(t *testing.T) {
			c := startImageCluster(t, "")
			node := c.AddNode(asNobody + "keep_containers_on_stop: true\nenforcement: " + enforcement)
			prints(t, "hello a b\n", c.Run("run", "--image", c.ref, "--", "greet", "a b"))
			prints(t, "bye\n", c.sh("greet", "-e", "GREETING=bye"))
			prints(t, "/opt:\nbin\nold\n\n/opt/old:\ny\n", c.sh("ls /opt /opt/old"))
			prints(t, "nobody\nCapEff:\t0000000000000000\nCapBnd:\t0000000000000000\nNoNewPrivs:\t1\n",
				c.sh("id -un; grep -E 'CapEff|CapBnd|NoNewPrivs' /proc/self/status"))
			network, err := os.Readlink("/proc/self/ns/net")
			require.NoError(t, err)
			prints(t, network+"\n", c.sh("readlink /proc/self/ns/net"))
			prints(t, "", c.sh("echo mine > /tmp/x; echo > $LOCAL_DIRS/x; echo > /dev/shm/x; ! test -e "+c.ConfigPath))
			prints(t, "", c.sh("! test -e /tmp/x"))
			prints(t, "a\nb\n", c.sh("echo a; echo b > /dev/stdout"))

			c.WriteFile("data/x", "packed\n")
			require.NoError(t, c.Command("tar", "-czf", "data.tgz", "data").Run())
			prints(t, "shipped\npacked\n", c.sh("cat file d/data/x; heddle version > own", "--file", c.WriteFile("file", "shipped\n"), "--archive", "data.tgz#d"))

			endsWith(t, 7, "oops", c.sh("echo oops >&2; exit 7"))
			endsWith(t, 143, "", c.sh("kill $$"))
			endsWith(t, 127, `"/usr/bin/python3" does not exist in the image`, c.Run("run", "--image", c.ref, "--", "/usr/bin/python3"))
			require.Contains(t, c.sh("tail /dev/zero", "--memory", "128m").Stderr, "ran out of memory")
			prints(t, "noticed\n", c.sh("(trap 'echo noticed; exit' TERM; : > ready; while :; do sleep 0.01; done 2>/dev/null) & until [ -e ready ]; do sleep 0.01; done"))

			job := c.Begin("run", "--image", c.ref, "--", "sh", "-c", "echo $PWD; until [ -e go ]; do sleep 0.02; done; cat /version; exit 3")
			job.AwaitOutput("container_")
			node.Kill()
			node.Restart()
			require.NoError(t, os.WriteFile(strings.TrimSpace(job.Stdout())+"/go", nil, 0o644))
			require.Equal(t, 3, job.Wait().Status)
			require.True(t, strings.HasSuffix(job.Stdout(), "\none"), job.Stdout())

			app := c.Detach("run", "--image", c.ref, "--", "sh", "-c", "trap 'echo stopping; exit' TERM; echo up; while :; do sleep 0.02; done")
			testcluster.Await(t, "its start", func() bool { return strings.Contains(c.Run("logs", app).Stdout, "up\n") })
			mounts, err := os.ReadFile("/proc/self/mounts")
			require.NoError(t, err)
			require.NotContains(t, string(mounts), node.DataDir)
			c.OK("app", "kill", app)
			testcluster.Await(t, "its last words", func() bool { return strings.Contains(c.Run("logs", app).Stdout, "stopping\n") })
			testcluster.Await(t, "the clean-up", func() bool {
				left, _ := filepath.Glob(node.DataDir + "/local/heddle-apps/application_*")
				return len(left) == 0
			})
		})
	}
}

func TestImagesSeeOnlyTheMountsAndDevicesThatTheyAreGiven(t *testing.T) {
	c := startImageCluster(t, "")
	shared, fixed, other := c.Mkdir("shared"), c.Mkdir("shared/fixed"), c.Mkdir("other")
	require.NoError(t, os.Symlink(other, shared+"/link"))
	const localUse = 240 // a major number that no driver has
	cards := []string{c.Path("card0"), c.Path("card1")}
	for minor, card := range cards {
		require.NoError(t, unix.Mknod(card, unix.S_IFCHR|0o666, int(unix.Mkdev(localUse, uint32(minor)))))
	}
	c.AddNode(asNobody + fmt.Sprintf("mounts: [%s, '%s:ro']\nresources: {gpu: 2}\ndevice_files: {gpu: [[%s], [%s]]}", shared, fixed, cards[0], cards[1]))

	prints(t, "", c.sh(fmt.Sprintf("echo kept > %s/x && ! touch %s/x && ! test -e %s", shared, fixed, other)))
	prints(t, cards[0]+"\n0\n", c.sh("ls "+c.Dir+"/card*; echo $CUDA_VISIBLE_DEVICES", "--gpus", "1"))
	mounting := func(mounts, script string) testcluster.Result {
		return c.Run(slices.Concat([]string{"run", "--file", c.WriteFile("conf", "set\n")}, yarnImage(c.ref, "MOUNTS="+mounts), []string{"--", "sh", "-c", script})...)
	}
	prints(t, "kept\nset\n", mounting(shared+":/in:ro,conf:/etc/app/conf:ro", "cat /in/x /etc/app/conf && ! touch /in/y"))
	for mounts, want := range map[string]string{
		other + ":/in:ro":       "read " + other + ": add it",
		shared + "/link:/in:ro": "read " + other + ": add it",
		fixed + ":/in":          "write " + fixed + ": add it",
		shared + ":/proc/x":     "outside /dev, /proc and /sys",
		shared:                  "is not SOURCE:TARGET",
	} {
		result := mounting(mounts, "true")
		require.NotZero(t, result.Status)
		require.Contains(t, result.Stderr, want)
	}

	c.WriteFile("shared/words", "b\na\n")
	stream := []string{"mr", "stream", "--image", c.ref, "--input", "shared/words", "--mapper", "while read w; do greet $w; done", "--reducer", "cat; cat /version", "--output"}
	c.OK(append(stream, "shared/out")...)
	output, err := os.ReadFile(shared + "/out/part-00000")
	require.NoError(t, err)
	require.Equal(t, []string{"hello", "a", "hello", "b", "one"}, strings.Fields(string(output)))
	require.Contains(t, c.Fails(append(stream, "other/out")...), "write "+other+"/out: add it")
}

func TestWhatAnImageWritesCountsAsScratch(t *testing.T) {
	c := startImageCluster(t, "")
	c.AddNode(asNobody + "max_scratch_size: 8m")
	for _, job := range []*testcluster.Process{
		c.Begin("run", "--image", c.ref, "--", "sh", "-c", "head -c 20M /dev/zero > /tmp/x; sleep 1000"),
		c.Begin("run", "--image", c.ref, "--", "sh", "-c", "exec 3> /tmp/x; rm /tmp/x; head -c 20M /dev/zero >&3; sleep 1000"),
	} {
		endsWith(t, 137, "max_scratch_size", job.Wait())
	}
}

func TestImagesComeFromFiles(t *testing.T) {
	c := startImageCluster(t, "")
	c.AddNode(asNobody + "cache_size: 0")
	tag, err := name.NewTag(c.ref)
	require.NoError(t, err)
	require.NoError(t, tarball.WriteToFile(c.Path("saved.tar"), tag, c.image))
	dir, err := layout.Write(c.Path("layout"), empty.Index)
	require.NoError(t, err)
	require.NoError(t, dir.AppendImage(c.image))
	toolcache.Run(t, "chmod", "-R", "a+rX", c.Path("layout"))
	c.registry.Kill()
	for _, ref := range []string{"saved.tar", "./layout", "file://" + c.Path("layout")} {
		prints(t, "hello\n", c.Run("run", "--image", ref, "--", "greet"))
	}
	testcluster.Await(t, "the cache to empty", func() bool {
		left, _ := os.ReadDir(c.Nodes[0].DataDir + "/local/heddle-cache")
		return len(left) == 0
	})
	require.Contains(t, c.Fails("run", "--image", "./absent.tar", "--", "true"), "absent.tar")
	require.NoError(t, c.Command("tar", "-cf", "export.tar", "layout/oci-layout").Run())
	require.Contains(t, c.Fails("run", "--image", "./export.tar", "--", "true"), "make it with docker save")
}

func TestAPrivateImageStaysItsUsers(t *testing.T) {
	c := startImageCluster(t, "open sesame")
	node := c.AddNode("min_uid: 1")
	owner, other := []string{"--client-config", c.NewUser("daemon"), "run"}, []string{"--client-config", c.NewUser("bin"), "run"}
	require.Contains(t, c.Fails(append(owner, "--image", c.ref, "--", "greet")...), "docker login "+c.registry.Host)
	login := c.registry.LogIn(c.Shell, ".docker")
	prints(t, "daemon\n", c.Run(append(owner, "--image", c.ref, "--", "id", "-un")...))
	require.Contains(t, c.Fails(append(owner, "--image", c.registry.Host+"/team/absent:1", "--", "true")...), "team/absent:1: the registry")
	require.Len(t, c.Apps(), 1)

	// YARN's variables go straight to the node, whose cache has the image by now.
	digest, err := c.image.Digest()
	require.NoError(t, err)
	for _, ref := range []string{c.ref, c.ref + "@" + digest.String()} {
		require.Contains(t, c.Fails(slices.Concat(other, yarnImage(ref), []string{"--", "greet"})...), "needs a login")
	}
	layers, _ := filepath.Glob(node.DataDir + "/local/heddle-cache/*/content/version")
	require.Len(t, layers, 1)
	require.Contains(t, c.Fails(append(other, "--", "cat", layers[0])...), "Permission denied")

	prints(t, "hello\n", c.Run(slices.Concat(other, yarnImage(c.ref, "CLIENT_CONFIG=file://"+login), []string{"--", "greet"})...))
	shared, _ := filepath.Glob(node.DataDir + "/local/heddle-cache/*/content/version")
	require.Equal(t, layers, shared)
	require.NotContains(t, node.Log()+c.RM.Log(), "sesame")
}

func TestImageWorkWaitsForANodeWithARuntime(t *testing.T) {
	c := startImageCluster(t, "")
	require.Contains(t, c.AddNode(asNobody+"runc: no-such-runc").Log(), "no-such-runc is not installed")
	shared := c.Mkdir("shared")
	apps := []string{
		c.Detach("run", "--image", c.ref, "--", "greet"),
		c.Detach("mr stream", "--image", c.ref, "--input", c.WriteFile("shared/in", "x\n"), "--output", "shared/out", "--mapper", "cat"),
	}
	for _, app := range apps {
		testcluster.Await(t, "the reason", func() bool { return strings.Contains(c.OK("app", "why", app), "images") })
	}
	c.AddNode(asNobody + "mounts: [" + shared + "]")
	for _, app := range apps {
		require.Equal(t, heddlev1.FinalStatus_SUCCEEDED, c.AwaitApp(app, (*heddlev1.App).Ended).FinalStatus)
	}
}

func TestHadoopSparkExecutorsRunInAnImage(t *testing.T) {
	image := testimage.With(t, testimage.Debian(t, "openjdk-17-jre-headless", "python3"), "opt/only-here/python->"+python)
	image = testimage.WithEnv(t, image, "JAVA_HOME=/usr/lib/jvm/java-17-openjdk-"+runtime.GOARCH)
	ref := testimage.StartRegistry(t, "").Push("spark:1", image)
	s := startSpark(t, spark4, testcluster.Options{RootNodes: true, NMConfig: asNobody})
	// Executors get Spark's jars as a shipped archive, and only the image has the Python that they are told to use.
	require.NoError(t, s.Command("tar", "-cf", "jars.tar", "-C", s.home+"/jars", ".").Run())
	job := s.submit("client", "spark.yarn.archive="+s.Path("jars.tar"), "spark.executor.instances=1",
		"spark.pyspark.driver.python="+python, "spark.pyspark.python=/opt/only-here/python",
		"spark.executorEnv.YARN_CONTAINER_RUNTIME_TYPE=docker", "spark.executorEnv.YARN_CONTAINER_RUNTIME_DOCKER_IMAGE="+ref)
	job.compute()
	job.finish()
}

func TestAnApplicationKeepsItsDigestWhenTheTagMoves(t *testing.T) {
	c := startImageCluster(t, "")
	shared := c.Mkdir("shared")
	config := asNobody + "mounts: [" + shared + "]"
	first := c.AddNode(config, "--vcores", "1")
	// With YARN's variables it is the nodes that resolve the tag. The second container has to wait for a second node.
	job := c.Begin(slices.Concat([]string{"run", "-n", "2"}, yarnImage(c.ref),
		[]string{"--", "sh", "-c", "echo $(cat /version) $HEDDLE_NODE_ID; until [ -e " + shared + "/go ]; do sleep 0.02; done"})...)
	job.AwaitOutput("one " + first.Address)
	c.registry.Push("team/app:1", testimage.With(t, c.image, "version=two"))
	c.RM.Kill()
	c.RM.Restart()
	second := c.AddNode(config)
	job.AwaitOutput(second.Address)
	c.WriteFile("shared/go", "")
	prints(t, "one "+first.Address+"\none "+second.Address+"\n", job.Wait())
	prints(t, "two", c.Run(slices.Concat([]string{"run"}, yarnImage(c.ref), []string{"--", "cat", "/version"})...))
}

// Like Hadoop's, this master's asks do not say that they are for an image.
func TestAnApplicationIsTurnedDownOnceForLackOfARuntime(t *testing.T) {
	c := startImageCluster(t, "")
	c.AddNode(asNobody + "runc: no-such-runc")
	ctx, cancel := context.WithTimeout(t.Context(), testcluster.Patience)
	defer cancel()
	submitted, err := c.Client.SubmitApp(ctx, &heddlev1.AppSpec{Unmanaged: true})
	require.NoError(t, err)
	config := c.Client.Config()
	config.Token = submitted.MasterToken
	master, err := appmaster.Register(ctx, appmaster.Options{Cluster: config})
	require.NoError(t, err)
	defer master.Close()
	ask := func() { master.Ask(&heddlev1.Ask{Count: 1, Size: &heddlev1.Resource{MemoryMib: 128, Vcores: 1}}) }
	launch := func() *heddlev1.Exit {
		for {
			news, err := master.Next(ctx)
			require.NoError(t, err)
			for _, grant := range news.Grants {
				master.Launch(grant, &heddlev1.LaunchSpec{Shell: "greet", Image: &heddlev1.Image{Reference: c.ref}})
			}
			if len(news.Exits) > 0 {
				return news.Exits[0]
			}
		}
	}
	ask()
	exit := launch()
	require.EqualValues(t, heddlev1.ExitAborted, exit.Code)
	require.Contains(t, exit.Diagnostics, "no-such-runc is not installed")
	ask()
	testcluster.Await(t, "the reason", func() bool { return strings.Contains(c.OK("app", "why", submitted.App.Id), "feature images") })
	c.AddNode(asNobody)
	require.Zero(t, launch().Code)
}
