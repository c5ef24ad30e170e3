package rm

import (
	"heddle/internal/cluster"
	"heddle/internal/history"
	"heddle/internal/ids"
	"heddle/internal/statepb"
	"heddle/internal/view"
)

// upgrade returns the records that replace one of format 1, or nothing for any other record.
// Only an application's differ: its sums become a tally, and its containers go to the history.
// The application itself comes last, so an upgrade that is cut short is made again.
func upgrade(r statepb.Record) ([]statepb.Record, error) {
	if !cluster.IsAppKey(r.Key) {
		return nil, nil
	}
	app, err := statepb.Decode[statepb.App](r.Value)
	if err != nil || app.FirstQueue != "" || app.Life.GetQueue() == "" {
		return nil, err
	}
	old, err := statepb.Decode[statepb.Format1App](r.Value)
	if err != nil {
		return nil, err
	}
	tally := &statepb.Tally{}
	var containers []*statepb.Container
	for _, k := range old.Containers {
		id, err := ids.ParseContainer(k.Id)
		if err != nil {
			return nil, err
		}
		ended := &statepb.Container{
			Attempt: id.Attempt.Number, Epoch: id.Epoch, Number: id.Seq, NodeId: k.NodeId, NodeHttpAddress: k.NodeHttpAddress,
			Size: k.Size, Priority: k.Priority, RequestId: k.RequestId,
			GrantedAtMs: k.GrantedAtMs, StartedAtMs: k.StartedAtMs, FinishedAtMs: k.FinishedAtMs, ExitCode: k.ExitCode, Diagnostics: k.Diagnostics,
			PeakMemoryBytes: k.Usage.GetPeakMemoryBytes(), CpuMs: k.Usage.GetCpuMs(),
		}
		tally.Add(ended, ended.PeakMemoryBytes)
		containers = append(containers, ended)
	}
	// Format 1 lists only the last containers, but its sums cover them all.
	sums := old.Totals
	if tally.MemoryMibMs/1000 < sums.MemoryMibSeconds {
		tally.Sizes = nil
	}
	tally.MemoryMibMs, tally.VcoreMs = 1000*sums.MemoryMibSeconds, 1000*sums.VcoreSeconds
	tally.CpuMs, tally.PeakMemoryBytes = sums.Usage.GetCpuMs(), sums.Usage.GetPeakMemoryBytes()
	tally.PreemptedContainers, tally.PreemptedMasters, tally.Preempted = sums.PreemptedContainers, sums.PreemptedMasters, sums.Preempted
	app.FirstQueue = app.Life.Queue
	var records []statepb.Record
	if len(containers) > 0 {
		records = append(records, history.JournalRecord(".format-1."+app.Life.Id, &statepb.Past{Chunks: history.Pack(app.Life.Id, containers)}))
	}
	return append(records, view.TallyRecord(app.Life.Id, tally), statepb.NewRecord(r.Key, app)), nil
}
