package sim

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAStalledReservationDoesNotKeepAQueueFromItsGuarantee(t *testing.T) {
	const queues = "queues: [{name: large, capacity: 90%}, {name: small, capacity: 10%}]\n"
	for name, text := range map[string]string{
		"container": `nodes: [{memory: 8g}]
jobs:
- {queue: large, stages: [{memory: 2g, duration: 10h}]}
- {queue: small, at: 10s, stages: [{memory: 7g, duration: 1m}]}
- {name: late, queue: large, at: 1m, stages: [{count: 2, duration: 1m}]}
`,
		"gang": `nodes: [{count: 4, memory: 8g, resources: {gpu: 4}}]
jobs:
- {queue: large, stages: [{resources: {gpu: 1}, duration: 10h}]}
- {queue: small, at: 10s, stages: [{count: 16, gang: true, resources: {gpu: 1}, duration: 1h}]}
- {name: late, queue: large, at: 1m, stages: [{count: 4, gang: true, resources: {gpu: 1}, duration: 1m}]}
`,
	} {
		require.Less(t, ends(t, queues+text)["late"], 700.0, name)
	}
}

func TestAGangBeyondItsGuaranteeStillCollectsRoomFromShortTasks(t *testing.T) {
	last := ends(t, `nodes: [{count: 4, memory: 8g}]
queues: [{name: large, capacity: 90%}, {name: small, capacity: 10%}]
jobs:
- {queue: large, copies: 30, every: 100s, stages: [{count: 6, duration: 5m}]}
- {name: gang, queue: small, at: 150s, stages: [{count: 28, gang: true, duration: 10s}]}
`)
	require.Less(t, last["gang"], 600.0)
}
