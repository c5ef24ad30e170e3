// Package minihdfs runs a real HDFS on loopback, with two NameNodes and three DataNodes that a test can stop.
package minihdfs

import (
	"bufio"
	_ "embed"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/internal/hadoop/site"
	"heddle/test/testcluster"
	"heddle/test/toolcache"
)

//go:embed MiniHdfs.java
var source []byte

// URL is the root of the name service, without a final slash.
const URL = "hdfs://ha"

// Cluster has blocks of 1 MiB, three copies of each, and a root that all may write to.
type Cluster struct {
	// ConfDir is for HADOOP_CONF_DIR. Every account can read it.
	ConfDir string
	// DataNodes are their addresses.
	DataNodes []string

	t        *testing.T
	mu       sync.Mutex
	commands io.Writer
	answers  *bufio.Scanner
}

// Install returns the directory of the jars that Start needs.
func Install(t testing.TB) string {
	return toolcache.Maven(t,
		"org.apache.hadoop:hadoop-client-minicluster:3.5.0", "org.apache.hadoop:hadoop-client-api:3.5.0", "org.apache.hadoop:hadoop-client-runtime:3.5.0",
		"org.slf4j:slf4j-api:1.7.36", "org.slf4j:slf4j-reload4j:1.7.36", "ch.qos.reload4j:reload4j:1.2.22", "commons-logging:commons-logging:1.3.0",
		"org.junit.jupiter:junit-jupiter-api:5.13.3", "org.opentest4j:opentest4j:1.3.0")
}

// Start returns once the cluster serves. It stops with the test.
func Start(t *testing.T) *Cluster {
	jars, dir, port := Install(t), t.TempDir(), freePorts(t)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "MiniHdfs.java"), source, 0o600))
	log, err := os.Create(filepath.Join(dir, "log"))
	require.NoError(t, err)
	java := exec.Command("java", "-Xmx768m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", jars+"/*", "MiniHdfs.java", dir+"/data", fmt.Sprint(port))
	java.Dir, java.Stderr, java.Env = dir, log, append(os.Environ(), "HADOOP_USER_NAME=hdfs")
	java.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	commands, err := java.StdinPipe()
	require.NoError(t, err)
	answers, err := java.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, java.Start())
	t.Cleanup(func() {
		_ = java.Process.Kill()
		_ = java.Wait()
		log.Close()
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("HDFS wrote:\n%s", text[max(0, len(text)-3000):])
		}
	})
	shell := testcluster.NewShell(t)
	c := &Cluster{ConfDir: shell.Mkdir("conf"), t: t, commands: commands, answers: bufio.NewScanner(answers)}
	settings := map[string]string{"fs.defaultFS": URL, "dfs.nameservices": "ha", "dfs.ha.namenodes.ha": "nn0,nn1"}
	for i := range 2 {
		settings[fmt.Sprint("dfs.namenode.rpc-address.ha.nn", i)] = fmt.Sprint("127.0.0.1:", port+2*i)
		settings[fmt.Sprint("dfs.namenode.http-address.ha.nn", i)] = fmt.Sprint("127.0.0.1:", port+2*i+1)
	}
	shell.WriteFile("conf/hdfs-site.xml", string(site.Format(settings)))
	c.DataNodes = strings.Fields(c.answer())
	return c
}

// freePorts returns the first of four. They lie below those that the kernel hands out, so a NameNode gets its own back.
func freePorts(t *testing.T) int {
	for port, free := 22000+os.Getpid()%400*20, 0; ; port++ {
		require.Less(t, port, 32000, "no free ports")
		listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		if err != nil {
			free = 0
			continue
		}
		listener.Close()
		if free++; free == 4 {
			return port - 3
		}
	}
}

func (c *Cluster) answer() string {
	require.True(c.t, c.answers.Scan(), "HDFS ended")
	return c.answers.Text()
}

func (c *Cluster) ask(command ...any) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	fmt.Fprintln(c.commands, command...)
	return c.answer()
}

// StopDataNode stops one without telling the NameNodes, and returns what starts it again.
func (c *Cluster) StopDataNode(i int) (restart func()) {
	c.ask("stop-datanode", c.DataNodes[i])
	return func() { c.ask("start-datanode", c.DataNodes[i]) }
}

// StopNameNode stops the active one. It returns what makes the other active, and starts the first as its standby.
func (c *Cluster) StopNameNode() (failOver func()) {
	c.ask("stop-namenode")
	return func() {
		c.ask("activate-other")
		c.ask("start-standby")
	}
}

// ErasureCode makes an erasure-coded directory that holds a file named "file".
func (c *Cluster) ErasureCode(dir string) { c.ask("erasure-code", dir) }

// Describe returns a path's permissions, replication and block size, as "rw-r--r-- 3 1048576".
func (c *Cluster) Describe(path string) string { return c.ask("describe", path) }

// MD5 returns the digest, in hexadecimal, of a file as Hadoop's own client reads it.
func (c *Cluster) MD5(path string) string { return c.ask("md5", path) }
