//go:build linux

package nm

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
)

func inline(name, content string) *heddlev1.ShippedFile {
	return &heddlev1.ShippedFile{Name: name, Source: &heddlev1.ShippedFile_Content{Content: []byte(content)}}
}

func TestContainerRunsAndLeavesItsLogs(t *testing.T) {
	t.Parallel()
	inEachMode(t, func(t *testing.T, mode func(*Config)) {
		n := startDefault(t, mode)
		id := n.launch(sh(`echo out; echo err >&2; test -d tmp && test "$(ls /proc/self/fd | wc -l)" = 4`))
		require.Equal(t, "out\n", n.succeed(id))
		require.Equal(t, "err\n", n.logOf(id, "stderr"))
		require.Contains(t, n.logOf(id, "prelaunch.out"), "Launching sh")
		require.Empty(t, n.logOf(id, "prelaunch.err"))
	})
}

func TestReopeningOutputLosesNothing(t *testing.T) {
	t.Parallel()
	n := startDefault(t, restartable, func(config *Config) { config.KeepContainersOnStop, config.KillGrace = false, 0 })
	const script = "echo one; echo two > /dev/stdout; echo a > /dev/stderr; echo b | tee /dev/stderr; seq 100000"
	shipped := &heddlev1.LaunchSpec{Argv: []string{"./job"}, Files: []*heddlev1.ShippedFile{inline("job", "#!/bin/sh\n"+script)}}
	for _, spec := range []*heddlev1.LaunchSpec{sh(script), {Shell: script}, shipped} {
		id := n.launch(spec)
		stdout := n.succeed(id)
		require.True(t, strings.HasPrefix(stdout, "one\ntwo\nb\n1\n") && strings.HasSuffix(stdout, "\n100000\n"))
		require.Equal(t, "a\nb\n", n.logOf(id, "stderr"))
	}
}

func TestArgumentsAndVariablesStayText(t *testing.T) {
	t.Parallel()
	n := startDefault(t)
	const odd = "$(touch x) `y` 'a\"b\\n <LOG_DIR> {{HOME}} *\n"
	require.Equal(t, odd+"\n", n.succeed(n.launch(&heddlev1.LaunchSpec{Argv: []string{"echo", odd}})))
	require.Equal(t, odd+"\n", n.succeed(n.launch(&heddlev1.LaunchSpec{Argv: []string{"printenv", "s"}, Env: map[string]string{"s": odd}})))
}

func TestEnvironmentHasNothingOfTheNodeManagers(t *testing.T) {
	t.Setenv("NODE_SECRET", "hidden")
	t.Setenv("JAVA_HOME", "/opt/java")
	n := startDefault(t, func(config *Config) { config.Env = map[string]string{"SITE": "here"} })
	id := n.launch(&heddlev1.LaunchSpec{
		Argv: []string{"env"}, Env: map[string]string{"CONTAINER_ID": "forged"}, Secrets: map[string][]byte{hadoopTokens: nil},
	})
	env := n.succeed(id)
	require.NotContains(t, env, "hidden")
	for _, want := range []string{
		"CONTAINER_ID=" + id + "\n", "HEDDLE_NODE_ID=" + n.info.Id, "HEDDLE_RM=" + n.master.address, "NM_HOST=127.0.0.1", "NM_PORT=", "NM_HTTP_PORT=",
		"HEDDLE_APP_ID=" + testApp.String() + "\n", "HEDDLE_MEMORY_MIB=256\n", "HEDDLE_VCORES=1\n",
		"USER=alice", "LOGNAME=alice", "HOME=", "JAVA_HOME=/opt/java", "SITE=here", "LOCAL_DIRS=", "LOG_DIRS=", id + "/container_tokens",
	} {
		require.Contains(t, env, want)
	}
	own, err := os.Executable()
	require.NoError(t, err)
	require.Equal(t, "<configuration/>", n.succeed(n.launch(sh(`test "$(command -v heddle)" -ef `+own+` && cat $HADOOP_CONF_DIR/yarn-site.xml`))))
}

func TestShellTextFollowsYARN(t *testing.T) {
	t.Parallel()
	n := startDefault(t)
	id := n.launch(&heddlev1.LaunchSpec{
		Shell: `echo "$A" "$JSON" '{{not a name}}' {{USER}} 1> <LOG_DIR>/own.log; command -v heddle`,
		Env:   map[string]string{"A": "{{B}}<CPS>$Z/*", "B": "${Z}b", "Z": "$USER", "JSON": `{"a":1}\`, "PATH": "/bin"},
	})
	require.Equal(t, filepath.Join(n.disks.bin(), "heddle")+"\n", n.succeed(id))
	require.Equal(t, `aliceb:alice/* {"a":1}\ {{not a name}} alice`+"\n", n.logOf(id, "own.log"))
}

func TestFailureCarriesTheEndOfStderr(t *testing.T) {
	t.Parallel()
	n := startDefault(t)
	exit := n.exit(n.launch(sh(`seq 100000 >&2; printf 'bad \377 byte\n' >&2; exit 3`)))
	require.EqualValues(t, 3, exit.Code)
	require.True(t, strings.HasSuffix(exit.Diagnostics, "99999\n100000\nbad ? byte"), exit.Diagnostics)
	require.LessOrEqual(t, len(exit.Diagnostics), maxDiagnosticsBytes)

	exit = n.exit(n.launch(sh(`kill -KILL $$`)))
	require.EqualValues(t, 137, exit.Code)
	require.Equal(t, "the command exited with status 137 (signal 9: killed)", exit.Diagnostics)
}

func TestWhatCannotStartSaysWhy(t *testing.T) {
	t.Parallel()
	n := startDefault(t)
	url := func(url string) *heddlev1.ShippedFile {
		return &heddlev1.ShippedFile{Name: "f", Source: &heddlev1.ShippedFile_Url{Url: url}}
	}
	for _, c := range []struct {
		program string
		file    *heddlev1.ShippedFile
		code    int32
		want    string
	}{
		{"nosuch", inline("f", ""), 127, `command not found: "nosuch"`},
		{"./nosuch", inline("f", ""), 127, "ship a program with --file"},
		{"f", inline("f", "#!/bin/sh\n"), 127, "as ./f"},
		{"/etc/passwd", inline("f", ""), 126, "not an executable file"},
		{"./f", inline("f", "#!/bin/sh\r\ntrue\r\n"), 126, "CRLF"},
		{"./f", inline("f", "\ufeff#!/bin/sh\n"), 126, "byte order mark"},
		{"./f", inline("f", "#!/no/python\n"), 126, `interpreter "/no/python"`},
		{"true", url("file:///no/such/file"), heddlev1.ExitInvalid, "no such file"},
		{"true", url("file:///proc/self/environ"), heddlev1.ExitInvalid, "permission denied"},
		{"true", url("file:///dev/zero"), heddlev1.ExitInvalid, "not a regular file"},
		{"true", url("relative/path"), heddlev1.ExitInvalid, "not an absolute path"},
		{"true", &heddlev1.ShippedFile{Name: "f", Source: &heddlev1.ShippedFile_Digest{Digest: "00"}}, heddlev1.ExitInvalid, "no such upload"},
	} {
		id := n.launch(&heddlev1.LaunchSpec{Argv: []string{c.program}, Files: []*heddlev1.ShippedFile{c.file}})
		exit := n.exit(id)
		require.Contains(t, exit.Diagnostics, c.want)
		require.Equal(t, c.code, exit.Code, exit.Diagnostics)
		require.Equal(t, exit.Diagnostics+"\n", n.logOf(id, "prelaunch.err"))
	}
}

func TestShippedProgramIsFetchedOnce(t *testing.T) {
	t.Parallel()
	n := startDefault(t)
	spec := &heddlev1.LaunchSpec{Argv: []string{"./job"}, Files: []*heddlev1.ShippedFile{
		n.master.upload("job", "#!/bin/sh\ncat lib/deep/data\n"), inline("lib/deep/data", "shipped"),
	}}
	var launched []string
	for range 8 {
		launched = append(launched, n.launch(spec))
	}
	for _, id := range launched {
		require.Equal(t, "shipped", n.succeed(id))
	}
	require.EqualValues(t, 1, n.master.downloads.Load())
}

func TestEveryDescendantEndsBeforeTheExit(t *testing.T) {
	t.Parallel()
	const family = `
		sh -c 'trap "" TERM; echo $$; exec sleep 600' &
		bash -c 'ulimit -m unlimited; echo $$; exec sleep 600' &
		(setsid env -i sh -c 'trap "" TERM; echo $$; exec /bin/sleep 600' &)
		`
	inEachMode(t, func(t *testing.T, mode func(*Config)) {
		n := startDefault(t, mode)
		bystander := n.launch(sh("echo $$; exec sleep 600"))
		for _, code := range []int32{0, heddlev1.ExitKilledByMaster} {
			claims, done := n.claims(), newGate(t)
			pids := n.lines(n.launchAs(claims, sh(family+done.wait())), 3)
			if code == 0 {
				done.open(t)
			} else {
				_, err := n.client.Stop(context.Background(), &heddlev1.StopRequest{Token: n.request(claims, nil).Token})
				require.NoError(t, err)
			}
			require.Equal(t, code, n.exit(claims.ContainerId).Code)
			require.False(t, alive(t, pids[0]) || alive(t, pids[1]) || alive(t, pids[2]))
		}
		require.True(t, alive(t, n.lines(bystander, 1)[0]))
	})
}

func TestStopGivesTimeToCleanUp(t *testing.T) {
	t.Parallel()
	inEachMode(t, func(t *testing.T, mode func(*Config)) {
		n := startDefault(t, mode, func(config *Config) { config.KillGrace = patience })
		id := n.launch(sh(`trap 'sleep 0.1; echo tidied; exit' TERM; echo ready; while :; do sleep 0.02; done`))
		n.lines(id, 1)
		n.master.send(t, &heddlev1.NodeCommand{Stops: []*heddlev1.Exit{{ContainerId: id, Code: heddlev1.ExitPreempted, Diagnostics: "for queue b"}}})
		exit := n.exit(id)
		require.EqualValues(t, heddlev1.ExitPreempted, exit.Code)
		require.Equal(t, "for queue b", exit.Diagnostics)
		require.Equal(t, "ready\ntidied\n", n.logOf(id, "stdout"))
	})
}
