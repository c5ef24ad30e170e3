package cluster

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/queues"
	"heddle/internal/statepb"
)

// bench drives a Cluster by hand, keeps what it stores, and checks its ledgers after every step.
type bench struct {
	*Cluster
	t      *testing.T
	stored map[string][]byte
}

var owner = User{Name: "etl"}

func newBench(t *testing.T, change ...func(*Settings)) *bench {
	cfg := Config{
		Settings: DefaultSettings(), Queues: queues.Default(), Start: time.UnixMilli(1700000000000),
		Sign: func(claims *heddlev1.ContainerClaims) []byte { return statepb.Encode(claims) },
	}
	for _, f := range change {
		f(&cfg.Settings)
	}
	c, err := New(cfg)
	require.NoError(t, err)
	return &bench{c, t, map[string][]byte{}}
}

func (b *bench) flush() Output {
	out := b.Flush()
	for _, r := range out.Records {
		if b.stored[r.Key] = r.Value; r.Value == nil {
			delete(b.stored, r.Key)
		}
	}
	require.NoError(b.t, b.Check())
	return out
}

func (b *bench) wait(d time.Duration) Output {
	b.Advance(b.now.Add(d))
	return b.flush()
}

func (b *bench) restart() {
	cfg, stored := b.cfg, &Stored{}
	cfg.Epoch, cfg.Start = cfg.Epoch+1, b.now.Add(time.Second)
	for _, key := range slices.Sorted(maps.Keys(b.stored)) {
		require.NoError(b.t, stored.Add(statepb.Record{Key: key, Value: b.stored[key]}))
	}
	var err error
	b.Cluster, err = New(cfg)
	require.NoError(b.t, err)
	b.Recover(stored)
	b.flush()
}

func size(memoryMiB int64) *heddlev1.Resource {
	return &heddlev1.Resource{MemoryMib: memoryMiB, Vcores: 1}
}

func (b *bench) hello(id string, state *heddlev1.NodeUpdate) Output {
	state.Hello = &heddlev1.NodeInfo{Id: id, Capacity: &heddlev1.Resource{MemoryMib: 8192, Vcores: 8}}
	require.NoError(b.t, b.NodeHello(state))
	return b.flush()
}

func (b *bench) claims(tokens ...[]byte) (list []*heddlev1.ContainerClaims) {
	for _, token := range tokens {
		claims := &heddlev1.ContainerClaims{}
		require.NoError(b.t, proto.Unmarshal(token, claims))
		list = append(list, claims)
	}
	return list
}

func (b *bench) launch(token []byte) {
	started := b.claims(token)
	b.NodeUpdate(started[0].NodeId, &heddlev1.NodeUpdate{Started: started})
	b.flush()
}

func (b *bench) exit(token []byte, code int32) Output {
	claims := b.claims(token)[0]
	b.NodeUpdate(claims.NodeId, &heddlev1.NodeUpdate{Exits: []*heddlev1.Exit{{ContainerId: claims.ContainerId, Code: code}}})
	return b.flush()
}

func submission() *heddlev1.SubmitRequest {
	return &heddlev1.SubmitRequest{Spec: &heddlev1.AppSpec{Master: &heddlev1.LaunchSpec{Argv: []string{"am"}}, MasterSize: size(512)}}
}

// job is an application whose master has registered.
type job struct {
	attempt ids.Attempt
	master  []byte
	ack     int64
}

func (b *bench) submit(req *heddlev1.SubmitRequest) *job {
	_, err := b.Submit(owner, req)
	require.NoError(b.t, err)
	return b.startMaster(b.flush())
}

func (b *bench) startMaster(out Output) *job {
	i := slices.IndexFunc(out.Nodes, func(m NodeMessage) bool { return len(m.Masters) > 0 })
	require.GreaterOrEqual(b.t, i, 0, "no master was launched")
	j := &job{attempt: out.Nodes[i].Masters[0].Attempt, master: out.Nodes[i].Command.Launches[0].Token}
	b.launch(j.master)
	b.register(j)
	return j
}

func (b *bench) register(j *job, held ...string) *heddlev1.RegisterResponse {
	response, err := b.Register(j.attempt, &heddlev1.RegisterRequest{Held: held})
	require.NoError(b.t, err)
	j.ack = 0
	b.flush()
	return response
}

// poll acknowledges what the last poll returned, and returns all news since.
func (b *bench) poll(j *job, req *heddlev1.AllocateRequest) *heddlev1.AllocateResponse {
	req.Ack = j.ack
	require.NoError(b.t, b.Allocate(j.attempt, req, true))
	response := b.flush().Masters[0].Response
	j.ack = response.Sequence
	return response
}

func asking(count int32) *heddlev1.AllocateRequest {
	return &heddlev1.AllocateRequest{Asks: []*heddlev1.Ask{{Size: size(1024), Count: count}}}
}

func (b *bench) runTasks(j *job, count int32) []*heddlev1.Grant {
	grants := b.poll(j, asking(count)).Grants
	require.Len(b.t, grants, int(count))
	for _, grant := range grants {
		b.launch(grant.Token)
	}
	return grants
}

func (b *bench) exitCodes(j *job) map[string]int32 {
	codes := map[string]int32{}
	for _, exit := range b.poll(j, &heddlev1.AllocateRequest{}).Exits {
		require.NotContains(b.t, codes, exit.ContainerId)
		codes[exit.ContainerId] = exit.Code
	}
	return codes
}

func (b *bench) view(j *job) *heddlev1.App { return b.apps[j.attempt.App].info }

func (b *bench) usedMiB() int64 { return b.Figures().Queues[0].Used.MemoryMib }

func stopCodes(out Output) map[string]int32 {
	codes := map[string]int32{}
	for _, message := range out.Nodes {
		for _, stop := range message.Command.Stops {
			codes[stop.ContainerId] = stop.Code
		}
	}
	return codes
}
