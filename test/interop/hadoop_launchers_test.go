//go:build interop && linux

package interop

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/test/testcluster"
	"heddle/test/toolcache"
)

// onClassPath puts the distribution where launchers look for Hadoop on a node.
func (d *distribution) onClassPath() {
	d.configure(map[string]map[string]string{"yarn-site.xml": {"yarn.application.classpath": "$HADOOP_CONF_DIR," + d.lib + "/*"}})
}

func TestHadoopDistributedShell(t *testing.T) {
	onlyInFullRun(t)
	framework, _ := hadoopJars(t, hadoop3)
	shell := toolcache.Maven(t, "org.apache.hadoop:hadoop-yarn-applications-distributedshell:"+hadoop3)
	withJars(t, framework, testcluster.Options{}, func(d *distribution) {
		d.onClassPath()
		jar := d.only(shell)
		// Each task makes a client call of its own.
		script := d.WriteFile("task.sh", fmt.Sprintf(`$JAVA_HOME/bin/java -cp "$HADOOP_CONF_DIR:%s/*" org.apache.hadoop.yarn.client.cli.ApplicationCLI application -list`, d.lib))
		client := d.java(d.lib+"/*:"+jar+":"+d.lib, "-Duser.home="+d.Dir, "org.apache.hadoop.yarn.applications.distributedshell.Client",
			"-jar", jar, "-appname", "lister", "-shell_command", "sh "+script, "-num_containers", "2", "-master_memory", "1024", "-container_memory", "1024")
		d.succeeds(client)
		id := d.newestApp()
		d.requireSuccess(id)
		require.Regexp(t, `(?s)(`+id+`\s+lister\s+YARN.*){2}`, d.OK("logs", id, "--file", "stdout"))
	})
}

func TestHadoopSkeinSubmitsFromAContainer(t *testing.T) {
	onlyInFullRun(t)
	framework, _ := hadoopJars(t, hadoop3)
	packages := toolcache.PyPI(t, "skein==0.8.2", "grpcio==1.62.3", "protobuf==3.20.3", "PyYAML==6.0.2", "cryptography==42.0.8", "cffi==1.17.1")
	// skein cannot stage on a local file system.
	withHDFS(t, framework, func(d *distribution) {
		d.onClassPath()
		d.WriteFile("bin/yarn", fmt.Sprintf("#!/bin/sh\necho \"%s:%s/*\"\n", d.files.ConfDir, d.lib))
		d.Env = append(d.Env, "PATH="+d.Path("bin")+":/usr/bin:/bin", "PYTHONPATH="+d.Expose("python", packages+"/*"))
		result := d.succeeds(d.Start(d.Command(python, d.testdata("skein_job.py"), "outer")))
		require.Contains(t, result.Stdout, "the answer is 42")
		apps := d.Apps()
		require.Len(t, apps, 2)
		for _, app := range apps {
			require.Equal(t, heddlev1.FinalStatus_SUCCEEDED, app.FinalStatus)
		}
	})
}
