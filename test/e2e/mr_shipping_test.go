package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/test/testcluster"
)

func TestStreamingRunsWhatWasShipped(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	c.WriteFile("in", "1\n2\n3\n")
	c.WriteFile("scripts/double.sh", "#!/bin/sh\nawk '{ print $1 * 2 }'\n")
	c.WriteFile("total.sh", "#!/bin/sh\nawk -f kit/total.awk\n")
	c.WriteFile("helpers/total.awk", "{ total += $1 } END { print total }\n")
	require.NoError(t, c.Command("tar", "czf", "helpers.tgz", "-C", "helpers", ".").Run())
	c.OK("mr", "stream", "--input", "in", "--output", "out", "--file", "scripts/double.sh", "--mapper", "scripts/double.sh",
		"--archive", "helpers.tgz#kit", "-D", "mapreduce.job.cache.files=total.sh#sum", "--reducer", "cat | sum")
	require.Equal(t, []string{"12\t\n"}, jobOutput(t, c.Path("out")))
}
