package jhist

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	pb "heddle/internal/hadoop/hadooppb"
)

const sample = `Avro-Json
{"a":"schema"}
{"type":"JOB_INITED","event":{"JobInited":{"totalMaps":2,"totalReduces":0,"uberized":true}}}

{"type":"TASK_STARTED","event":{"TaskStarted":{"taskid":"task_1_0001_m_000001","startTime":5}}}
{"type":"MAP_ATTEMPT_FAILED","event":{"Failure":{"attemptId":"attempt_1_0001_m_000001_0","error":"no luck"}}}
{"type":"MAP_ATTEMPT_FINISHED","event":{"MapAttemptFinished":{"attemptId":"attempt_1_0001_m_000001_1"}}}
{"type":"TASK_FINISHED","event":{"TaskFinished":{"taskid":"task_1_0001_m_000001","successfulAttemptId":{"string":"attempt_1_0001_m_000001_1"}}}}
{"type":"JOB_FINISHED","event":{"JobFinished":{"totalCounters":{"groups":[{"name":"g","counts":[{"name":"c","value":9007199254740993}]}]}}}}
`

func TestAHistoryIsRead(t *testing.T) {
	job, err := Read(strings.NewReader(sample), &pb.JobId{}, pb.TaskId_MAP.Enum())
	require.NoError(t, err)
	require.False(t, job.Partial)
	require.True(t, job.Uber)
	require.InDelta(t, 0.5, job.Maps.Fraction(), 0)
	require.EqualValues(t, 9007199254740993, job.Counters.Groups[0].Group.Counters[0].Counter.GetValue())
	require.Len(t, job.Completions, 2)
	require.Equal(t, []string{"no luck"}, job.Diagnostics(job.Completions[0].Attempt))
	require.Len(t, job.Tasks, 1)
	require.EqualValues(t, 1, job.Tasks[0].SuccessfulAttempt.GetNumber())
}

func TestAHistoryWithAGapKeepsItsCounters(t *testing.T) {
	job, err := Read(strings.NewReader(strings.Replace(sample, `"error"`, "\n[heddle: a gap]\n", 1)), &pb.JobId{}, nil)
	require.NoError(t, err)
	require.True(t, job.Partial)
	require.NotNil(t, job.Counters)
	_, err = Read(strings.NewReader("Avro-Binary\n"), &pb.JobId{}, nil)
	require.ErrorContains(t, err, "not in JSON")
}

func FuzzRead(f *testing.F) {
	f.Add(sample)
	f.Fuzz(func(t *testing.T, text string) {
		if job, err := Read(strings.NewReader(text), &pb.JobId{}, pb.TaskId_MAP.Enum()); err == nil {
			require.LessOrEqual(t, len(job.Completions)+len(job.Tasks), len(text))
		}
	})
}
