package cluster

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/resource"
)

func TestAnAuditInStepsFindsWhatCheckFinds(t *testing.T) {
	for name, spoil := range map[string]func(b *bench, k *container){
		"nothing":                        func(*bench, *container) {},
		"a container lost from its node": func(_ *bench, k *container) { delete(k.node.containers, k.name) },
		"a container that changed size":  func(_ *bench, k *container) { k.allocation.Size[resource.Memory]++ },
		"a miscounted user":              func(b *bench, _ *container) { b.liveByUser[owner.Name]++ },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.hello("n1:1", &heddlev1.NodeUpdate{})
			b.hello("n2:1", &heddlev1.NodeUpdate{})
			j := b.submit(submission())
			grants := b.runTasks(j, 6)
			spoil(b, b.apps[j.attempt.App].containers[grants[0].ContainerId])
			var found []error
			steps := 0
			for ended := false; !ended; steps++ {
				var more []error
				more, ended = b.Audit(1)
				found = append(found, more...)
			}
			require.Equal(t, 4, steps, "two nodes, an application and the totals")
			require.Equal(t, name != "nothing", errors.Join(found...) != nil, found)
			require.Equal(t, name != "nothing", b.Check() != nil)
		})
	}
}
