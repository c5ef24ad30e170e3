package appmaster

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
)

func TestLaunchesPauseOnANodeThatKeepsLosingThem(t *testing.T) {
	p, sequence := newPacer(), 0
	grant := func(node string) *heddlev1.Grant {
		sequence++
		return &heddlev1.Grant{ContainerId: fmt.Sprint(sequence), NodeId: node}
	}
	// launch starts fifty containers that all end with code, and returns the pause before the last.
	launch := func(node string, code int32) (pause time.Duration) {
		var exits []*heddlev1.Exit
		for range 50 {
			g := grant(node)
			pause, exits = p.begin(g), append(exits, &heddlev1.Exit{ContainerId: g.ContainerId, Code: code})
		}
		p.hear(exits)
		return pause
	}
	require.Zero(t, launch("a", heddlev1.ExitPreempted))
	require.Zero(t, launch("a", heddlev1.ExitDisksFailed))
	require.InDelta(t, 90*time.Millisecond, launch("a", heddlev1.ExitAborted), float64(15*time.Millisecond))
	for range 10 {
		launch("a", heddlev1.ExitDisksFailed)
	}
	require.Zero(t, launch("b", 0))
	require.Greater(t, launch("a", 1), 3*time.Second)
	require.Zero(t, launch("a", heddlev1.ExitAborted), "a container that ran has cleared the node")

	expired, cancel := context.WithCancel(t.Context())
	cancel()
	late := grant("a")
	require.Error(t, p.wait(expired, late, p.begin(late)))
	unwanted := grant("a")
	require.Zero(t, p.begin(unwanted))
	p.released(unwanted.ContainerId)
	p.hear([]*heddlev1.Exit{{ContainerId: unwanted.ContainerId, Code: heddlev1.ExitAborted}})
	require.Zero(t, launch("a", 0))
	require.Empty(t, p.launched)
}
