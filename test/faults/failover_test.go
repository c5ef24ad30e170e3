//go:build faults

package faults

import (
	"context"
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/api/appmaster"
	"heddle/api/heddlev1"
	"heddle/test/testcluster"
)

var failovers = flag.Int("failovers", 1, "how often to time each kind of failover")

// master is an ApplicationMaster within the test, which sees when scheduling works.
type master struct {
	*appmaster.Master
	t *testing.T
}

func (c *cluster) startMaster() master {
	submitted, err := c.admin.SubmitApp(c.t.Context(), &heddlev1.AppSpec{Unmanaged: true})
	require.NoError(c.t, err)
	config := c.admin.Config()
	config.Token = submitted.MasterToken
	m, err := appmaster.Register(c.t.Context(), appmaster.Options{Cluster: config})
	require.NoError(c.t, err)
	c.t.Cleanup(m.Close)
	return master{m, c.t}
}

func (m master) await(found func(appmaster.News) bool) appmaster.News {
	ctx, cancel := context.WithTimeout(m.t.Context(), testcluster.Patience)
	defer cancel()
	for {
		news, err := m.Next(ctx)
		require.NoError(m.t, err)
		if found(news) {
			return news
		}
	}
}

func (m master) grant() *heddlev1.Grant {
	m.Ask(&heddlev1.Ask{Size: &heddlev1.Resource{MemoryMib: 128}, Count: 1})
	return m.await(func(news appmaster.News) bool { return len(news.Grants) > 0 }).Grants[0]
}

// run returns the exit of a container that does nothing.
func (m master) run(grant *heddlev1.Grant) (exit *heddlev1.Exit) {
	m.Launch(grant, &heddlev1.LaunchSpec{Argv: []string{"true"}})
	m.await(func(news appmaster.News) bool {
		if i := slices.IndexFunc(news.Exits, func(e *heddlev1.Exit) bool { return e.ContainerId == grant.ContainerId }); i >= 0 {
			exit = news.Exits[i]
		}
		return exit != nil
	})
	return exit
}

func TestAStandbyTakesOver(t *testing.T) {
	c := startHA(t, 1)
	c.requireStandby()
	long := c.Begin("run", "--", "sh", "-c", "echo started; until [ -e "+c.Path("go")+" ]; do sleep 0.2; done; echo ended")
	long.AwaitOutput("started")

	for _, f := range []fault{
		{name: "stop", inject: func(_ *storm, h *host) func() { h.stop(); return h.start }},
		{name: "kill", inject: toHost((*host).kill)},
		{name: "pause", inject: toHost((*host).pause)},
	} {
		var times []time.Duration
		for range *failovers {
			times = append(times, c.failOver(f).Round(10*time.Millisecond))
		}
		slices.Sort(times)
		t.Logf("from a %s of the leader to the next grant: %v", f.name, times)
	}

	c.WriteFile("go", "")
	result := long.Wait()
	require.Zero(t, result.Status, result)
	require.Equal(t, "started\nended\n", result.Stdout, "the container ran once, throughout")
	c.requireNothingLeft()
}

// requireStandby checks what a ResourceManager offers that has never led.
func (c *cluster) requireStandby() {
	leader, standby := c.managers[0], c.managers[1]
	require.Equal(c.t, leader.webURL()+"/apps?state=RUNNING", standby.awaitPage("/apps?state=RUNNING", http.StatusTemporaryRedirect))
	standby.awaitPage("/healthz", http.StatusOK)
	standby.awaitPage("/readyz", http.StatusServiceUnavailable)
	require.Contains(c.t, standby.awaitPage("/metrics", http.StatusOK), "heddle_ready 0")
	for _, name := range []string{"join-token", "client.yaml"} {
		testcluster.Await(c.t, "the standby's "+name, func() bool {
			want, _ := os.ReadFile(filepath.Join(leader.dir, name))
			got, err := os.ReadFile(filepath.Join(standby.dir, name))
			return err == nil && string(got) == string(want)
		})
	}
}

// failOver returns how long scheduling stood still.
func (c *cluster) failOver(f fault) time.Duration {
	m := c.startMaster()
	stale := m.grant()
	old := c.awaitLeader()
	began := time.Now()
	mend := f.inject(nil, old)
	command := c.Begin("status")
	fresh := m.grant()
	took := time.Since(began)

	require.Contains(c.t, command.Wait().Stdout, "state in etcd", "a command that starts meanwhile finds the next leader")
	mend()
	require.Zero(c.t, m.run(fresh).Code)
	exit := m.run(stale)
	require.EqualValues(c.t, heddlev1.ExitAborted, exit.Code, "a former leader's grant must not start: %s", exit.Diagnostics)
	require.NoError(c.t, m.Finish(c.t.Context(), &heddlev1.FinishRequest{Status: heddlev1.FinalStatus_SUCCEEDED}))
	old.awaitPage("/apps", http.StatusTemporaryRedirect)
	return took
}

func TestStateMovesToEtcdAndBackUnderARunningJob(t *testing.T) {
	c := &cluster{network: newNetwork(t)}
	c.startEtcd(1)
	single := c.WriteFile("single.yaml", rmSettings)
	c.addManager(single)
	c.awaitCredentials()
	c.addNode()
	long := c.Begin("run", "--", "sh", "-c", "echo started; until [ -e "+c.Path("go")+" ]; do sleep 0.2; done; echo ended")
	long.AwaitOutput("started")

	rm := c.managers[0]
	restartWith := func(config, kind string) {
		rm.configure(config)
		rm.start()
		c.awaitNodes()
		require.Equal(t, kind, c.status().GetStore())
	}
	rm.stop()
	require.Contains(t, c.OK("state", "copy", rm.dir, c.haConfig), "1, of which 1 not ended")
	restartWith(c.haConfig, "etcd")
	require.Contains(t, c.OK("state", "copy", c.haConfig, "backup.db"), "in use")
	rm.stop()
	require.Contains(t, c.Fails("state", "copy", c.haConfig, rm.dir), "--replace")
	c.OK("state", "copy", c.haConfig, rm.dir, "--replace")
	restartWith(single, "bbolt")

	c.WriteFile("go", "")
	require.Equal(t, "started\nended\n", long.Wait().Stdout)
	c.requireNothingLeft()
}

func TestAManagerWithAFullDiskAcknowledgesNothing(t *testing.T) {
	c := &cluster{network: newNetwork(t)}
	rm := c.newManager(c.WriteFile("single.yaml", rmSettings))
	rm.mountDisk("64m")
	rm.start()
	c.awaitCredentials()
	var acknowledged []string
	submit := func() error {
		spec := &heddlev1.AppSpec{MasterSize: &heddlev1.Resource{MemoryMib: 128}, Master: &heddlev1.LaunchSpec{Argv: []string{"echo", strings.Repeat("x", 50_000)}}}
		response, err := c.admin.Submit(t.Context(), &heddlev1.SubmitRequest{Spec: spec})
		if err == nil {
			acknowledged = append(acknowledged, response.App.Id)
		}
		return err
	}
	c.awaitLeader()
	require.NoError(t, submit())

	mend := rm.fillDisk()
	testcluster.Await(t, "a refusal", func() bool { return submit() != nil })
	require.ErrorContains(t, submit(), "no space left on device")
	rm.awaitPage("/readyz", http.StatusServiceUnavailable)
	require.Contains(t, rm.awaitPage("/metrics", http.StatusOK), "heddle_ready 0")
	requireListed := func() {
		listed := c.OK("app", "list")
		for _, id := range acknowledged {
			require.Contains(t, listed, id)
		}
	}
	requireListed()

	mend()
	rm.awaitPage("/readyz", http.StatusOK)
	require.NoError(t, submit())
	rm.kill()()
	c.awaitLeader()
	requireListed()
}
