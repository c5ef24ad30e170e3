//go:build interop && linux

package interop

import (
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/api/client"
	"heddle/api/heddlev1"
	"heddle/test/etcdtest"
	"heddle/test/testcluster"
)

func TestHadoopSpark4InClientModeScales(t *testing.T) {
	onlyInFullRun(t)
	scaleUpAndDown(t, spark4)
}

func TestHadoopSpark3InClusterModeLeavesHistory(t *testing.T) {
	onlyInFullRun(t)
	hdfs := StartHDFS(t)
	s := startSpark(t, spark3, testcluster.Options{Env: hdfs.Env})
	s.succeeds(s.java(s.home+"/jars", "org.apache.hadoop.fs.FsShell", "-mkdir", "/events"))
	port := strconv.Itoa(freePorts(t, 1)[0])
	history := s.Command(s.home+"/bin/spark-class", "org.apache.spark.deploy.history.HistoryServer")
	history.Env = append(history.Env, "SPARK_PUBLIC_DNS=127.0.0.1",
		"SPARK_HISTORY_OPTS=-Dspark.history.fs.update.interval=1s -Dspark.history.fs.logDirectory="+hdfs.URL+"/events -Dspark.history.ui.port="+port)
	server := s.Start(history)

	job := s.submit("cluster", s.localJars(), "spark.eventLog.enabled=true", "spark.eventLog.dir="+hdfs.URL+"/events", "spark.yarn.historyServer.address=127.0.0.1:"+port)
	job.compute()
	job.awaitExecutors(2)
	job.checkUI()
	job.finish()
	s.awaitWhile(server, "the job's history", func() bool {
		page, response := s.visit(job.trackingLink())
		return response.StatusCode == http.StatusOK && response.Request.URL.Port() == port && strings.Contains(page, "Completed Jobs")
	})
}

// crash kills a container's processes behind its node's back.
func (j *sparkJob) crash(container, node string) {
	killed := 0
	for _, pid := range testcluster.ProcessesIn(j.Node(node).DataDir) {
		environment, _ := os.ReadFile(fmt.Sprint("/proc/", pid, "/environ"))
		if strings.Contains(string(environment), "CONTAINER_ID="+container) && syscall.Kill(pid, syscall.SIGKILL) == nil {
			killed++
		}
	}
	require.NotZero(j.t, killed)
}

// replaceExecutor kills an executor, and has the job compute with the one that replaces it.
func (j *sparkJob) replaceExecutor() {
	j.t.Helper()
	j.awaitExecutors(2)
	victim := j.workers(j.id)[0]
	j.crash(victim.Id, victim.NodeId)
	j.awaitWhile(j.client, "a new executor", func() bool {
		running := j.workers(j.id)
		return len(running) == 2 && running[0].Id != victim.Id && running[1].Id != victim.Id
	})
	j.compute()
}

func TestHadoopSparkSurvivesCrashes(t *testing.T) {
	onlyInFullRun(t)
	s := startSpark(t, spark4, testcluster.Options{RMArgs: []string{"--hadoop-port", strconv.Itoa(freePorts(t, 1)[0])}})
	job := s.submit("cluster", s.localJars())
	job.compute()
	job.replaceExecutor()

	s.RM.Restart()
	job.replaceExecutor()
	attempts := s.App(job.id).Attempts
	require.Len(t, attempts, 1, "the restart costs no attempt")

	job.crash(attempts[0].ContainerId, attempts[0].NodeId)
	job.awaitWhile(job.client, "a second attempt", func() bool { return len(s.App(job.id).Attempts) == 2 })
	job.compute()
	job.finish()
}

// reconnect lets the test's client and commands also reach a standby.
func (c *gatewayCluster) reconnect(standby string) {
	config := c.Client.Config()
	config.RM = append(config.RM, standby)
	c.Client.Close()
	var err error
	c.Client, err = client.New(config)
	require.NoError(c.t, err)
	require.NoError(c.t, config.Save(c.Path("both.yaml")))
	c.Env = append(c.Env, client.EnvConfig+"="+c.WriteFile("client.yaml", string(c.read(c.Path("both.yaml")))))
}

func TestHadoopSparkSurvivesAFailover(t *testing.T) {
	onlyInFullRun(t)
	shared := testcluster.NewShell(t)
	etcd, _ := etcdtest.Start(t, shared.Mkdir("etcd"), 1)
	config := "log_store: " + shared.Mkdir("logs") + "\n" + etcd.Section()
	s := startSpark(t, spark4, testcluster.Options{RMConfig: config})
	port := strconv.Itoa(freePorts(t, 1)[0])
	s.Begin("rm", "--config", s.Path("rm.yaml"), "--data-dir", s.Path("standby"), "--hadoop", "--port", port, "--http-port", "0", "--hadoop-port", "0")
	s.await("the standby to be known", func() bool {
		s.setUpShell()
		return strings.Contains(string(s.read(s.files.ConfDir+"/yarn-site.xml")), "rm1,rm2")
	})
	s.reconnect(net.JoinHostPort("127.0.0.1", port))

	job := s.submit("cluster", s.localJars())
	job.compute()
	s.RM.Kill()
	job.replaceExecutor()
	job.finish()
	require.Len(t, s.App(job.id).Attempts, 1, "the failover costs no attempt")
}

func TestHadoopSparkObeysItsQueue(t *testing.T) {
	onlyInFullRun(t)
	s := startSpark(t, spark4, testcluster.Options{Queues: `
preemption: {enabled: true, grace: 1s}
queues: [{name: default, capacity: 75%}, {name: spark, capacity: 25%, maximum: 75%}]`})
	occupy := func(count int, memory string) string {
		id := s.Detach("run", "-n", strconv.Itoa(count), "--memory", memory, "--", "sleep", "3600")
		s.await("the other job's tasks", func() bool { return len(s.workers(id)) == count })
		return id
	}
	other := occupy(2, "1200m")
	job := s.submit("cluster", s.localJars(), "spark.yarn.queue=spark", "spark.executor.instances=3", "spark.scheduler.minRegisteredResourcesRatio=0.5")
	job.awaitWhile(job.client, "a reservation", func() bool { return s.App(job.id).Reserved.GetMemoryMib() > 0 })
	s.OK("app", "kill", other)

	job.compute()
	job.awaitExecutors(2)
	require.True(t, slices.ContainsFunc(s.App(job.id).Waits, func(wait *heddlev1.Wait) bool { return wait.Reason == "queue_maximum" }))

	other = occupy(2, "900m")
	require.NotZero(t, s.App(job.id).PreemptedContainers)
	s.OK("app", "kill", other)
	job.awaitExecutors(2)
	job.compute()
	job.finish()
}

// Left to its defaults, Spark zips and stages its libraries anew for every job.
func TestHadoopSparkLibrariesAreUnpackedOnce(t *testing.T) {
	onlyInFullRun(t)
	s := startSpark(t, spark4, testcluster.Options{})
	for _, run := range []string{"first", "second"} {
		began := time.Now()
		job := s.submit("cluster")
		job.compute()
		job.finish()
		job.logTimes(run, began)
	}
	for _, node := range s.Nodes {
		copies := 0
		require.NoError(t, filepath.WalkDir(node.DataDir, func(_ string, entry fs.DirEntry, err error) error {
			if err == nil && strings.HasPrefix(entry.Name(), "spark-core_") {
				copies++
			}
			return nil
		}))
		require.Equal(t, 1, copies)
	}
}

func (j *sparkJob) logTimes(run string, began time.Time) {
	app := j.App(j.id)
	j.t.Logf("%s job: spark-submit took %s, and submitted after %d ms", run, time.Since(began).Round(time.Millisecond), app.SubmittedAtMs-began.UnixMilli())
	for _, c := range j.Containers(j.id) {
		j.t.Logf("%s: granted at +%d ms, started at +%d ms", c.Id, c.GrantedAtMs-app.SubmittedAtMs, c.StartedAtMs-app.SubmittedAtMs)
	}
	j.t.Logf("ended at +%d ms", app.FinishedAtMs-app.SubmittedAtMs)
}

// A Spark master that takes itself for the last deletes the job's files.
func TestHadoopSparkHasAllItsAttempts(t *testing.T) {
	onlyInFullRun(t)
	s := startSpark(t, spark4, testcluster.Options{})
	s.WriteFile("fourth.py", "import os, pyspark\nassert '_04_' in os.environ['CONTAINER_ID']\npyspark.SparkContext().stop()\n")
	submit := func() {
		args := []string{"--master", "yarn", "--deploy-mode", "cluster"}
		for _, setting := range []string{
			s.localJars(), "spark.driver.memory=600m", "spark.yarn.stagingDir=file://" + s.Mkdir("staging"),
			"spark.dynamicAllocation.enabled=true", "spark.yarn.maxAppAttempts=4",
		} {
			args = append(args, "--conf", setting)
		}
		s.succeeds(s.Start(s.Command(s.home+"/bin/spark-submit", append(args, "fourth.py")...)))
		require.Len(t, s.App(s.newestApp()).Attempts, 4)
	}
	submit()
	s.configure(map[string]map[string]string{"yarn-site.xml": {"yarn.resourcemanager.am.max-attempts": "4"}})
	submit()
}

func TestHadoopSparkIsToldOfAMissingShuffleService(t *testing.T) {
	onlyInFullRun(t)
	s := startSpark(t, spark4, testcluster.Options{})
	job := s.submit("cluster", s.localJars(), "spark.shuffle.service.enabled=true", "spark.shuffle.service.name=absent_shuffle", "spark.yarn.maxAppAttempts=1")
	s.awaitWhile(job.client, "the refusal", func() bool {
		return strings.Contains(s.Run("logs", job.id, "--am", "1").Stdout, "InvalidAuxServiceException: The auxService:absent_shuffle does not exist")
	})
}
