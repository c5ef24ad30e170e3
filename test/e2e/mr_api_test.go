package e2e

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/api/mapreduce"
	"heddle/internal/mrjobs"
	"heddle/test/testcluster"
)

func TestJobsRunFromAProgram(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	input := c.WriteFile("in", "rare\ncommon\nusual\tone\ncommon\nusual\tone\ncommon\n")

	t.Run("one after another", func(t *testing.T) {
		program := testcluster.Build(t, "heddle/api/mapreduce/examples/rank")
		result := c.Start(c.Command(program, "in", "ranked")).Wait()
		require.Zero(t, result.Status, result)
		require.Equal(t, []string{"3\tcommon\n", "2\tusual\tone\n", "1\trare\n"}, jobOutput(t, c.Path("ranked")))
	})

	t.Run("a caller that gives up kills its job", func(t *testing.T) {
		ctx, giveUp := context.WithCancel(t.Context())
		defer giveUp()
		before := len(c.Apps())
		ended := make(chan error, 1)
		go func() {
			_, err := mapreduce.Run(ctx, c.Client, mrjobs.Sort(), mapreduce.Options{Inputs: []string{input}, Output: c.Path("never"), Command: []string{"sleep", "600"}})
			ended <- err
		}()
		testcluster.Await(t, "the submission", func() bool { return len(c.Apps()) > before })
		giveUp()
		require.ErrorContains(t, <-ended, "its client gave up")
		require.Equal(t, heddlev1.App_KILLED, c.Apps()[0].State)
		require.NoDirExists(t, c.Path("never"))
	})
}
