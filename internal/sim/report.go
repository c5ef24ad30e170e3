package sim

import (
	"maps"
	"math"
	"slices"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/resource"
)

// Report is what a simulation found. Percentages are of the whole cluster over the whole time.
type Report struct {
	Seconds       float64 `json:"seconds"`
	Nodes         int     `json:"nodes"`
	MemoryMiB     int64   `json:"memory_mib"`
	VCores        int64   `json:"vcores"`
	MemoryPercent float64 `json:"memory_utilization_percent"`
	VCorePercent  float64 `json:"vcore_utilization_percent"`
	// Free memory on reserved nodes.
	ReservedIdlePercent    float64 `json:"reserved_idle_percent"`
	ReservedIdleGiBSeconds float64 `json:"reserved_idle_gib_seconds"`
	ReservedIdlePeakMiB    int64   `json:"reserved_idle_peak_mib"`
	// Memory that preempted containers had held, and whose work was lost.
	PreemptedGiBSeconds float64       `json:"preempted_gib_seconds"`
	Queues              []QueueReport `json:"queues"`
	// Jobs has every application that was submitted, in that order.
	Jobs []*JobReport `json:"jobs"`
	// Unfinished lists the oldest applications that had not ended.
	Unfinished []Unfinished `json:"unfinished"`
}

// JobReport is about one application. EndedSeconds is null if it had not ended.
type JobReport struct {
	Name             string   `json:"name"`
	SubmittedSeconds float64  `json:"submitted_seconds"`
	EndedSeconds     *float64 `json:"ended_seconds"`
}

// QueueReport is about one leaf queue.
type QueueReport struct {
	Queue            string  `json:"queue"`
	GuaranteePercent float64 `json:"guarantee_percent"`
	MemoryPercent    float64 `json:"memory_utilization_percent"`
	Apps             int     `json:"apps"`
	Finished         int     `json:"finished"`
	// Killed counts those that outlived their lifetime, or had a task reach its time limit.
	Killed    int `json:"killed"`
	Tasks     int `json:"tasks_started"`
	Preempted int `json:"preempted"`
	// AppWait is from submission to the AM's start, TaskWait from ask to grant,
	// and Turnaround from submission to success.
	AppWait    Times `json:"app_wait"`
	TaskWait   Times `json:"task_wait"`
	Turnaround Times `json:"turnaround"`
}

// Times summarizes some durations.
type Times struct {
	Mean float64 `json:"mean_seconds"`
	P95  float64 `json:"p95_seconds"`
	Max  float64 `json:"max_seconds"`
}

// Unfinished is an application that had not ended. It has no reason if it was running freely.
type Unfinished struct {
	Job     string `json:"job"`
	Queue   string `json:"queue"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
	Remedy  string `json:"remedy"`
}

const maxUnfinished = 20

// meter gathers a simulation's figures. Areas are in MiB or vcores, times seconds.
type meter struct {
	queues           map[string]*queueMeter
	jobs             []*JobReport
	live             int // applications
	vcores           int64
	vcoreArea        float64
	idleArea, wasted float64
	idlePeak         int64
}

type queueMeter struct {
	QueueReport
	memory                          int64
	area                            float64
	appWaits, taskWaits, turnaround []time.Duration
}

func newMeter() *meter { return &meter{jobs: []*JobReport{}, queues: map[string]*queueMeter{}} }

func (t *meter) pass(d time.Duration, idle resource.Vector) {
	for _, q := range t.queues {
		q.area += float64(q.memory) * d.Seconds()
	}
	t.vcoreArea += float64(t.vcores) * d.Seconds()
	t.idleArea += float64(idle[resource.Memory]) * d.Seconds()
	t.idlePeak = max(t.idlePeak, idle[resource.Memory])
}

func (t *meter) submitted(m *master) {
	if t.queues[m.queue] == nil {
		t.queues[m.queue] = &queueMeter{}
	}
	t.queues[m.queue].Apps++
	t.live++
	m.report = &JobReport{Name: m.job.Name, SubmittedSeconds: m.submitted.Seconds()}
	t.jobs = append(t.jobs, m.report)
}

func (t *meter) started(m *master, wait time.Duration) {
	q := t.queues[m.queue]
	q.appWaits = append(q.appWaits, wait)
}

func (t *meter) granted(m *master, wait time.Duration) {
	q := t.queues[m.queue]
	q.taskWaits = append(q.taskWaits, wait)
}

func (t *meter) hold(k *container, sign int64) {
	t.queues[k.master.queue].memory += sign * k.size.MemoryMib
	t.vcores += sign * k.size.Vcores
}

func (t *meter) preempted(k *container, ran time.Duration) {
	t.queues[k.master.queue].Preempted++
	t.wasted += float64(k.size.MemoryMib) * ran.Seconds()
}

func (t *meter) ended(m *master, now time.Duration) {
	t.live--
	m.report.EndedSeconds = new(now.Seconds())
	if q := t.queues[m.queue]; m.stage == len(m.job.Stages) && !m.failed {
		q.turnaround = append(q.turnaround, now-m.submitted)
	} else {
		q.Killed++
	}
}

func (s *simulation) report() *Report {
	t, summary := s.meter, s.cluster.Figures()
	total, seconds := summary.Queues[0].Maximum, s.now.Seconds()
	whole := float64(total.MemoryMib) * seconds
	r := &Report{
		Seconds: seconds, Nodes: s.cluster.ActiveNodes(), MemoryMiB: total.MemoryMib, VCores: total.Vcores,
		VCorePercent:        percent(t.vcoreArea, float64(total.Vcores)*seconds),
		ReservedIdlePercent: percent(t.idleArea, whole), ReservedIdleGiBSeconds: rounded(t.idleArea / 1024), ReservedIdlePeakMiB: t.idlePeak,
		PreemptedGiBSeconds: rounded(t.wasted / 1024), Jobs: t.jobs, Unfinished: s.unfinished(),
	}
	area := 0.0
	for _, view := range summary.Queues {
		if q := t.queues[view.Path]; q != nil {
			area += q.area
			r.Queues = append(r.Queues, q.report(view, total.MemoryMib, whole))
		}
	}
	r.MemoryPercent = percent(area, whole)
	return r
}

func (q *queueMeter) report(view *heddlev1.Queue, totalMiB int64, whole float64) QueueReport {
	r := q.QueueReport
	r.Queue, r.Finished, r.Tasks = view.Path, len(q.turnaround), len(q.taskWaits)
	r.GuaranteePercent, r.MemoryPercent = percent(float64(view.Guarantee.MemoryMib), float64(totalMiB)), percent(q.area, whole)
	r.AppWait, r.TaskWait, r.Turnaround = summarize(q.appWaits), summarize(q.taskWaits), summarize(q.turnaround)
	return r
}

func (s *simulation) unfinished() []Unfinished {
	list := []Unfinished{}
	for _, id := range slices.SortedFunc(maps.Keys(s.masters), ids.App.Compare)[:min(len(s.masters), maxUnfinished)] {
		u := Unfinished{Job: s.masters[id].job.Name, Queue: s.masters[id].queue}
		if waits := s.cluster.Waits(id.String()); len(waits) > 0 {
			u.Reason, u.Message, u.Remedy = waits[0].Reason, waits[0].Message, waits[0].Remedy
		}
		list = append(list, u)
	}
	return list
}

func summarize(times []time.Duration) Times {
	if len(times) == 0 {
		return Times{}
	}
	slices.Sort(times)
	sum := 0.0
	for _, d := range times {
		sum += d.Seconds()
	}
	return Times{rounded(sum / float64(len(times))), times[(len(times)*95+99)/100-1].Seconds(), times[len(times)-1].Seconds()}
}

func percent(part, whole float64) float64 {
	if whole == 0 {
		return 0
	}
	return rounded(100 * part / whole)
}

func rounded(x float64) float64 { return math.Round(x*1000) / 1000 }
