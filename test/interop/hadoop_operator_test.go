//go:build interop && linux

package interop

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/test/testcluster"
)

func withYarnCommand(t *testing.T, options testcluster.Options, test func(*distribution)) {
	onlyInFullRun(t)
	framework, _ := hadoopJars(t, hadoop3)
	withJars(t, framework, options, test)
}

// logIn cuts the first log of that name out of what `yarn logs` printed, as operators' scripts do.
func logIn(t *testing.T, printed, name string) string {
	_, rest, _ := strings.Cut(printed, "\nLogType:"+name+"\n")
	_, rest, _ = strings.Cut(rest, "LogContents:\n")
	content, _, found := strings.Cut(rest, "End of LogType:"+name)
	require.True(t, found, "no log %s in %.3000s", name, printed)
	return content
}

func TestHadoopYarnLogs(t *testing.T) {
	withYarnCommand(t, testcluster.Options{}, func(d *distribution) {
		// The numbers are too many for the gateway to keep in memory.
		const count = 2_000_000
		var numbers strings.Builder
		for n := range count {
			fmt.Fprintln(&numbers, n+1)
		}
		script := fmt.Sprintf(`seq %d > $LOG_DIRS/numbers; echo "from $CONTAINER_ID" > $LOG_DIRS/said; touch %s.$CONTAINER_ID; `+
			`until [ -e %s ]; do sleep 0.1; done; echo bye >> $LOG_DIRS/said`, count, d.Path("ready"), d.Path("stop"))
		id := d.Detach("run", "-n", "2", "--memory", "1200m", "--", "sh", "-c", script)
		d.await("the tasks", func() bool { return len(d.workers(id)) == 2 })
		tasks := d.workers(id)
		for _, task := range tasks {
			d.await("the logs", func() bool { _, err := os.Stat(d.Path("ready." + task.Id)); return err == nil })
		}
		logs := func(options string) string {
			return d.succeeds(d.yarn(d.lib, "logs -applicationId "+id+" "+options)).Stdout
		}
		check := func(farewell string) {
			all := logs("")
			require.True(t, strings.TrimSpace(numbers.String()) == strings.TrimSpace(logIn(t, all, "numbers")), "the numbers differ")
			for _, task := range tasks {
				require.Contains(t, all, "from "+task.Id+"\n"+farewell)
			}
			tail := logs("-containerId " + tasks[1].Id + " -log_files numbers -size -8")
			require.Equal(t, fmt.Sprint(count), strings.TrimSpace(logIn(t, tail, "numbers")))
			require.NotContains(t, tail, tasks[0].Id)
		}
		check("")
		d.WriteFile("stop", "")
		d.AwaitApp(id, (*heddlev1.App).Ended)
		check("bye\n")

		d.JSON(&d.files, "hadoop", "env", "--client-config", d.NewUser("ana"))
		d.Env = append(d.Env, "HADOOP_TOKEN_FILE_LOCATION="+d.files.TokenFile)
		refused := d.result(d.yarn(d.lib, "logs -applicationId "+id))
		require.NotZero(t, refused.Status)
		require.Contains(t, refused.Stderr, "only its owner and admins")
	})
}

func TestHadoopYarnTopAndCluster(t *testing.T) {
	withYarnCommand(t, testcluster.Options{}, func(d *distribution) {
		id := d.Detach("run", "-n", "2", "--memory", "1g", "--", "sleep", "3600")
		d.await("the tasks", func() bool { return len(d.workers(id)) == 2 })
		d.Env = append(d.Env, "TERM=xterm")
		top := d.yarn(d.lib, "top -cols 200 -rows 40 -delay 1")
		d.awaitWhile(top, "the screen", func() bool { return strings.Contains(top.Stdout(), id) })
		top.Kill()
		require.Regexp(t, `(?s)1 running, 1 submitted.*Mem\(GB\): 1 available, 2 allocated.*3 allocated, 0 pending`, top.Stdout())

		d.AddNode("", "--label", "fast")
		require.Contains(t, d.succeeds(d.yarn(d.lib, "cluster --list-node-labels")).Stdout, "<fast:exclusivity=true>")
	})
}

func TestHadoopYarnRefreshesQueues(t *testing.T) {
	withYarnCommand(t, testcluster.Options{Queues: "queues: [{name: default, capacity: 100%}]"}, func(d *distribution) {
		d.WriteFile("queues.yaml", "queues: [{name: default, capacity: 60%}, {name: batch, capacity: 40%}]")
		if os.Geteuid() == 0 {
			other := d.Command("java", "-cp", d.Expose("public-conf", d.files.ConfDir+"/*")+":"+d.lib+"/*", "org.apache.hadoop.yarn.client.cli.RMAdminCLI", "-refreshQueues")
			require.NoError(t, os.Chmod(d.Path("public-conf/yarn-site.xml"), 0o644))
			require.NoError(t, os.Chmod(d.Path("public-conf/mapred-site.xml"), 0o644))
			other.Env = []string{"HADOOP_USER_NAME=" + d.User}
			other.SysProcAttr.Credential = &syscall.Credential{Uid: 1, Gid: 1}
			require.Contains(t, d.result(d.Start(other)).Stderr, "from root or "+d.User)
			require.NotContains(t, d.OK("queue", "list"), "batch")
		}
		d.succeeds(d.yarn(d.lib, "rmadmin -refreshQueues"))
		require.Contains(t, d.OK("queue", "list"), "batch")

		d.WriteFile("queues.yaml", "queues: [{name: default, capacty: 60%}]")
		require.Contains(t, d.result(d.yarn(d.lib, "rmadmin -refreshQueues")).Stderr, "capacty")
		require.Contains(t, d.result(d.yarn(d.lib, "rmadmin -refreshNodes")).Stderr, "Heddle does not support refreshNodes")
	})
}
