package queues

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAQueueFileTakesItsIncludesAlong(t *testing.T) {
	t.Setenv("SHARE", "100")
	dir := t.TempDir()
	main, more := filepath.Join(dir, "main"), filepath.Join(dir, "more.xml")
	require.NoError(t, os.WriteFile(main, []byte(`<configuration xmlns:xi="http://www.w3.org/2001/XInclude">
		<property name="yarn.scheduler.capacity.root.queues" value="${name}"/><xi:include href="more.xml"/></configuration>`), 0o600))
	require.NoError(t, os.WriteFile(more, []byte(`<configuration><property name="name" value="a"/>
		<property name="yarn.scheduler.capacity.root.a.capacity" value="${env.SHARE}"/>
		<property name="unread" value="${circle}"/><property name="circle" value="${unread}"/></configuration>`), 0o600))
	content, err := ReadFile(main)
	require.NoError(t, err)

	require.NoError(t, os.Remove(more))
	t.Setenv("SHARE", "")
	cfg, warnings, err := Parse(main, content)
	require.NoError(t, err)
	var paths []string
	for queue := range cfg.All() {
		paths = append(paths, queue.Path)
	}
	require.Equal(t, []string{"root", "root.a"}, paths)
	require.Contains(t, strings.Join(warnings, "\n"), more+":3: unread has no effect")
}
