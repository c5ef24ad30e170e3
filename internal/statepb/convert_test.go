package statepb

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
)

// filled gives every field of a message a value, apart from those named. Of a oneof it sets any.
func filled[M proto.Message](random *rand.Rand, message M, except ...string) M {
	fill(random, message.ProtoReflect(), " "+strings.Join(except, " ")+" ")
	return message
}

func fill(random *rand.Rand, m protoreflect.Message, except string) {
	fields := m.Descriptor().Fields()
	for _, i := range random.Perm(fields.Len()) {
		switch field := fields.Get(i); {
		case strings.Contains(except, " "+string(m.Descriptor().Name())+"."+string(field.Name())+" "):
		case field.IsMap():
			m.Mutable(field).Map().Set(protoreflect.ValueOf("key").MapKey(), scalar(random, field.MapValue()))
		case field.IsList() && field.Message() != nil:
			fill(random, m.Mutable(field).List().AppendMutable().Message(), except)
		case field.IsList():
			m.Mutable(field).List().Append(scalar(random, field))
		case field.Message() != nil:
			fill(random, m.Mutable(field).Message(), except)
		default:
			m.Set(field, scalar(random, field))
		}
	}
}

func scalar(random *rand.Rand, field protoreflect.FieldDescriptor) protoreflect.Value {
	n := 1 + random.Int32N(1000)
	return protoreflect.ValueOf(map[protoreflect.Kind]any{
		protoreflect.BoolKind: n%3 > 0, protoreflect.EnumKind: protoreflect.EnumNumber(1 + n%3), protoreflect.Int32Kind: n, protoreflect.Int64Kind: int64(n),
		protoreflect.FloatKind: float32(n), protoreflect.StringKind: string(field.Name()), protoreflect.BytesKind: []byte(field.Name()),
	}[field.Kind()])
}

func requireSame(t *testing.T, want, got proto.Message) {
	require.Equal(t, prototext.Format(want), prototext.Format(got), "a new field of the API needs one in state.proto, and a line in convert.go")
}

func TestConversionsLoseNoField(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 20 {
		spec := filled(random, &heddlev1.AppSpec{})
		requireSame(t, spec, SpecOf(spec).API())
		token := filled(random, &heddlev1.Token{})
		requireSame(t, token, TokenOf(token).API())
		node := filled(random, &heddlev1.NodeInfo{})
		requireSame(t, node, NodeOf(node).API())

		// The read model works these out.
		app := filled(random, &heddlev1.App{}, "LogStatus.app_id App.allocated App.reserved App.pending App.containers_running",
			"App.containers_pending App.containers_ended App.containers_failed App.usage App.memory_mib_seconds App.used_memory_mib_seconds",
			"App.vcore_seconds App.gpu_seconds App.preempted App.preempted_containers App.preempted_masters App.waits App.log_state")
		requireSame(t, app, LifeOf(app).API())

		id := ids.Container{Attempt: ids.Attempt{App: ids.App{Cluster: 5, Seq: 6}, Number: 2}, Epoch: 3, Seq: 4}
		container := filled(random, &heddlev1.Container{Id: id.String(), State: heddlev1.Container_COMPLETE},
			"Container.id Container.state Usage.memory_bytes Usage.millicores")
		requireSame(t, container, ContainerOf(id, container).API(id.Attempt.App))
	}
}

func TestStoredEnumsHaveTheNumbersOfTheAPI(t *testing.T) {
	require.Equal(t, heddlev1.App_State_value, Life_State_value)
	require.Equal(t, heddlev1.Attempt_State_value, Attempt_State_value)
	require.Equal(t, heddlev1.LogStatus_State_value, UsedNode_Logs_State_value)
	for name, number := range heddlev1.FinalStatus_value {
		require.Equal(t, "RESULT_"+name, Life_Result_name[number])
	}
}

func TestARecordStaysWithinWhatEtcdTakes(t *testing.T) {
	app := &heddlev1.App{}
	for range 10_000 {
		app.Nodes = append(app.Nodes, &heddlev1.AppNode{
			NodeId: "worker-00000.rack-00.example.com:45454",
			Logs:   &heddlev1.LogStatus{State: heddlev1.LogStatus_FAILED, Diagnostics: strings.Repeat("x", 1024)},
		})
	}
	life := LifeOf(app)
	require.Less(t, len(Encode(life)), 1<<20)
	require.NotEmpty(t, life.Nodes[0].Logs.Diagnostics)
}
