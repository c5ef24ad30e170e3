package web

import (
	"context"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"heddle/api/heddlev1"
	"heddle/internal/resource"
)

const scrapeTimeout = 10 * time.Second

// collector derives every figure from the read model at scrape time, so that no tally
// can drift from the scheduler's. Labels never hold a user's or a job's name.
type collector struct{ backend Backend }

// Describe is empty, which registers the collector as unchecked.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(asAnonymous(context.Background()), scrapeTimeout)
	defer cancel()
	m := emitter{out: out, prefix: "heddle_", descs: map[string]*prometheus.Desc{}}
	ready := 0.0
	if c.backend.Ready() == nil {
		ready = 1
	}
	m.gauge("ready", "Whether this ResourceManager leads the cluster and can store its state.", ready)
	if err := c.collect(ctx, m); err != nil && ready == 1 {
		out <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
	}
}

func (c collector) collect(ctx context.Context, m emitter) error {
	status, err := c.backend.GetStatus(ctx, &heddlev1.Empty{})
	if err != nil {
		return err
	}
	queues, err := c.backend.ListQueues(ctx, &heddlev1.Empty{})
	if err != nil {
		return err
	}
	reserved, err := reservations(ctx, c.backend, status)
	if err != nil {
		return err
	}
	m.labelled("version", status.Version).gauge("build_info", "Always 1; the label names the running version.", 1)
	m.within("cluster_").cluster(status, reserved, c.backend.WaitReasons())
	for _, queue := range queues.Queues {
		m.within("queue_").labelled("queue", queue.Path).queue(queue, status.AppsByQueue[queue.Path])
	}
	return nil
}

// reservations lists the standing reservations. Nodes are read only when there are any.
func reservations(ctx context.Context, backend Backend, status *heddlev1.ClusterStatus) ([]*heddlev1.Reservation, error) {
	if status.ContainersReserved == 0 {
		return nil, nil
	}
	nodes, err := backend.ListNodes(ctx, &heddlev1.Empty{})
	var all []*heddlev1.Reservation
	for _, node := range nodes.GetNodes() {
		if node.Reservation != nil {
			all = append(all, node.Reservation)
		}
	}
	return all, err
}

func (m emitter) cluster(status *heddlev1.ClusterStatus, reserved []*heddlev1.Reservation, reasons []string) {
	m.apps(status.Apps)
	m.containers(status.ContainersRunning, status.ContainersReserved, status.ContainersPending)
	m.amount("total", "that the usable nodes offer", status.Total)
	m.demand(status.Used, status.Reserved, status.Pending)
	m.counter("containers_granted_total", "Containers granted.", float64(status.ContainersGranted))
	m.counter("containers_preempted_total", "Containers taken back for a queue below its guarantee.", float64(status.ContainersPreempted))
	m.gauge("real_memory_bytes", "Memory that running containers really use.", float64(status.Usage.GetMemoryBytes()))
	m.gauge("real_cpu_cores", "CPU that running containers really use.", float64(status.Usage.GetMillicores())/1000)
	for _, state := range heddlev1.Node_State_name {
		m.labelled("state", strings.ToLower(state)).gauge("nodes", "Known nodes, by state.", float64(status.Nodes[state]))
	}
	for _, reason := range reasons {
		m.labelled("reason", reason).gauge("waits", "Waiting applications and asks, by reason.", float64(status.Waits[reason]))
	}
	var oldest time.Duration
	for _, reservation := range reserved {
		oldest = max(oldest, time.Since(time.UnixMilli(reservation.SinceAtMs)))
	}
	m.gauge("oldest_reservation_age_seconds", "How long the oldest reservation has stood, or 0.", oldest.Seconds())
}

func (m emitter) queue(queue *heddlev1.Queue, apps *heddlev1.AppCounts) {
	m.apps(apps)
	m.containers(queue.ContainersRunning, queue.ContainersReserved, queue.ContainersPending)
	m.amount("guaranteed", "that the queue can always get", queue.Guarantee)
	m.amount("maximum", "that the queue may reach by borrowing", queue.Maximum)
	m.demand(queue.Used, queue.Reserved, queue.Pending)
}

func (m emitter) apps(apps *heddlev1.AppCounts) {
	m.counter("apps_submitted_total", "Applications accepted.", float64(apps.GetSubmitted()))
	m.gauge("apps_pending", "Applications whose ApplicationMaster has not registered yet.", float64(apps.GetPending()))
	m.gauge("apps_running", "Applications with a registered ApplicationMaster.", float64(apps.GetRunning()))
	m.counter("apps_completed_total", "Applications that reported a result, good or bad.", float64(apps.GetCompleted()))
	m.counter("apps_succeeded_total", "Applications that reported success.", float64(apps.GetSucceeded()))
	m.counter("apps_failed_total", "Applications that reported a failure, or ended without a result.", float64(apps.GetFailed()))
	m.counter("apps_killed_total", "Applications that were killed.", float64(apps.GetKilled()))
}

func (m emitter) containers(running, reserved, pending int32) {
	m.gauge("containers_running", "Containers that hold resources.", float64(running))
	m.gauge("containers_reserved", "Containers for which a node is reserved.", float64(reserved))
	m.gauge("containers_pending", "Containers asked for and not yet granted.", float64(pending))
}

func (m emitter) demand(used, reserved, pending *heddlev1.Resource) {
	m.amount("used", "granted to containers", used)
	m.amount("reserved", "of the reserved containers, at their full size", reserved)
	m.amount("pending", "asked for and not yet granted", pending)
}

func (m emitter) amount(name, meaning string, amount *heddlev1.Resource) {
	m.gauge(name+"_memory_bytes", "Memory "+meaning+".", float64(amount.GetMemoryMib())*float64(resource.MiB))
	m.gauge(name+"_vcores", "Vcores "+meaning+".", float64(amount.GetVcores()))
	for kind, count := range amount.GetNamed() {
		m.labelled("resource", kind).gauge(name+"_resources", "Named resources "+meaning+".", float64(count))
	}
}

// emitter sends metrics that share a prefix and labels.
type emitter struct {
	out            chan<- prometheus.Metric
	descs          map[string]*prometheus.Desc
	prefix         string
	labels, values []string
}

func (m emitter) within(prefix string) emitter {
	m.prefix += prefix
	return m
}

func (m emitter) labelled(label, value string) emitter {
	m.labels, m.values = append([]string{label}, m.labels...), append([]string{value}, m.values...)
	return m
}

func (m emitter) gauge(name, help string, value float64) {
	m.emit(prometheus.GaugeValue, m.prefix+name, help, value)
}

func (m emitter) counter(name, help string, value float64) {
	m.emit(prometheus.CounterValue, m.prefix+name, help, value)
}

func (m emitter) emit(kind prometheus.ValueType, name, help string, value float64) {
	if m.descs[name] == nil {
		m.descs[name] = prometheus.NewDesc(name, help, m.labels, nil)
	}
	metric, err := prometheus.NewConstMetric(m.descs[name], kind, value, m.values...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(m.descs[name], err)
	}
	m.out <- metric
}
