// Package scheduler_test benchmarks the scheduler's core, alone and against Hadoop's.
package scheduler_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/internal/queues"
	"heddle/internal/resource"
	"heddle/internal/scheduler"
)

// workload is a cluster and applications that each keep a fixed number of containers asked for or running.
type workload struct {
	settings map[string]string // of a capacity-scheduler.xml, which both schedulers read
	// queueFile, if set, is Heddle's own, which it reads instead.
	queueFile string
	nodes     []scheduler.NodeSpec
	apps      []workApp
}

type workApp struct {
	queue, user string
	asks        []scheduler.Ask // by priority
}

const prefix = "yarn.scheduler.capacity."

func newWorkload(nodes int, capacity resource.Vector) *workload {
	w := &workload{settings: map[string]string{
		prefix + "maximum-am-resource-percent": "1",
		prefix + "maximum-applications":        "10000000",
		prefix + "user-limit-factor":           "-1",
	}}
	for i := range nodes {
		host := fmt.Sprint("host", i)
		w.nodes = append(w.nodes, scheduler.NodeSpec{ID: host + ":1", Host: host, Rack: fmt.Sprint("/rack", i/40), Capacity: capacity})
	}
	return w
}

// addQueues divides a queue evenly, level by level, and returns the leaves.
func (w *workload) addQueues(path string, fanOut ...int) (leaves []string) {
	if len(fanOut) == 0 {
		return []string{path}
	}
	var names []string
	for i := range fanOut[0] {
		name := fmt.Sprint(path[strings.LastIndex(path, ".")+1:], "_", i)
		names = append(names, name)
		w.settings[prefix+path+"."+name+".capacity"] = fmt.Sprint(100 / float64(fanOut[0]))
		leaves = append(leaves, w.addQueues(path+"."+name, fanOut[1:]...)...)
	}
	w.settings[prefix+path+".queues"] = strings.Join(names, ",")
	return leaves
}

// simple has 100 applications in one queue. They want 1 GiB containers, 1% more than there is room for.
func simple(nodes int) *workload {
	w := newWorkload(nodes, resource.Of(10*1024, 10))
	queue := w.addQueues("root", 1)[0]
	total := nodes * 10 * 101 / 100
	for i := range 100 {
		w.apps = append(w.apps, workApp{queue, "user", []scheduler.Ask{{Size: resource.Of(1024, 1), Count: (total + i) / 100}}})
	}
	return w
}

// mixed has 1,000 applications of 100 users in 200 queues on three levels. Each wants two
// sizes from 1 to 8 GiB, 1% more in all than there is room for. One in five prefers three hosts and their racks.
func mixed(nodes int) *workload {
	random := rand.New(rand.NewPCG(1, 2))
	w := newWorkload(nodes, resource.Of(32*1024, 32))
	w.settings[prefix+"minimum-user-limit-percent"] = "50"
	leaves := w.addQueues("root", 5, 5, 8)
	for i := range 1000 {
		app := workApp{queue: leaves[i%len(leaves)], user: fmt.Sprint("user", random.IntN(100))}
		for priority := range int32(2) {
			gib := []int64{1, 1, 2, 2, 3, 4, 6, 8}[random.IntN(8)]
			ask := scheduler.Ask{Priority: priority, Size: resource.Of(gib*1024, 1+gib/4)}
			if i/len(leaves) == 2 {
				ask.Hosts, ask.Racks = map[string]int32{}, map[string]int32{}
				for range 3 {
					n := w.nodes[random.IntN(nodes)]
					ask.Hosts[n.Host], ask.Racks[n.Rack] = 0, 0
				}
			}
			app.asks = append(app.asks, ask)
		}
		w.apps = append(w.apps, app)
	}
	for left := int64(nodes) * 32 * 1024 * 101 / 100; left > 0; {
		ask := &w.apps[random.IntN(len(w.apps))].asks[random.IntN(2)]
		ask.Count++
		left -= ask.Size[resource.Memory]
	}
	return w
}

// defaults is the mixed workload with Heddle's own defaults: least work first, every resource counted, and
// preemption on. Hadoop gets its nearest settings, which are the dominant calculator and no user limit.
func defaults(nodes int) *workload {
	w := mixed(nodes)
	w.settings[prefix+"resource-calculator"] = "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator"
	delete(w.settings, prefix+"minimum-user-limit-percent")
	w.queueFile = "queues: " + w.children("root")
	return w
}

// children lists the queues beneath one, in YAML.
func (w *workload) children(path string) string {
	var list []string
	for _, name := range strings.FieldsFunc(w.settings[prefix+path+".queues"], func(r rune) bool { return r == ',' }) {
		list = append(list, fmt.Sprintf("{name: %s, queues: %s}", name, w.children(path+"."+name)))
	}
	return "[" + strings.Join(list, ", ") + "]"
}

func (w *workload) xml() []byte {
	text := []byte("<configuration>\n")
	for key, value := range w.settings {
		text = fmt.Appendf(text, "<property><name>%s</name><value>%s</value></property>\n", key, value)
	}
	return append(text, "</configuration>\n"...)
}

// driver runs a workload on Heddle's scheduler.
type driver struct {
	*scheduler.Scheduler
	random  *rand.Rand
	now     time.Time
	running []*scheduler.Allocation
}

func start(t testing.TB, w *workload) *driver {
	cfg, _, err := queues.Parse("workload", []byte(cmp.Or(w.queueFile, string(w.xml()))))
	require.NoError(t, err)
	s, err := scheduler.New(cfg, &resource.Catalog{})
	require.NoError(t, err)
	d := &driver{Scheduler: s, random: rand.New(rand.NewPCG(3, 4)), now: time.Unix(1e9, 0)}
	for _, n := range w.nodes {
		s.AddNode(d.now, n)
	}
	for i, app := range w.apps {
		a, err := s.Admit(d.now, scheduler.AppSpec{ID: fmt.Sprint(i), User: scheduler.User{Name: app.user}, Queue: app.queue})
		require.NoError(t, err)
		a.Owner = app.asks
		for i := range app.asks {
			d.ask(t, a, &app.asks[i])
		}
	}
	d.schedule()
	d.now = d.now.Add(time.Second)
	d.schedule()
	return d
}

func (d *driver) ask(t testing.TB, a *scheduler.App, ask *scheduler.Ask) {
	for _, places := range [...]map[string]int32{ask.Hosts, ask.Racks} {
		for name := range places {
			places[name] = int32(ask.Count)
		}
	}
	if err := d.Ask(d.now, a, *ask); err != nil {
		t.Fatal(err)
	}
}

func askOf(a *scheduler.Allocation) *scheduler.Ask {
	return &a.App.Owner.([]scheduler.Ask)[a.Priority]
}

func (d *driver) schedule() int {
	decisions := d.Schedule(d.now)
	for _, p := range decisions.Evicted { // it is asked for again when its turn to end comes
		d.Release(d.now, p.Victim)
	}
	granted := decisions.Granted
	for _, a := range granted {
		askOf(a).Count--
	}
	d.running = append(d.running, granted...)
	return len(granted)
}

// round ends some random containers, asks for each again, schedules, and returns
// how many were granted. A thousand containers end in each second of the scheduler's time.
func (d *driver) round(t testing.TB, ending int) int {
	d.now = d.now.Add(time.Duration(ending) * time.Millisecond)
	for range ending {
		i, last := d.random.IntN(len(d.running)), len(d.running)-1
		a := d.running[i]
		d.running[i], d.running = d.running[last], d.running[:last]
		d.Release(d.now, a)
		ask := askOf(a)
		ask.Count++
		d.ask(t, a.App, ask)
	}
	return d.schedule()
}

// warm turns the containers over, so that the cluster is as fragmented as it will get.
func (d *driver) warm(t testing.TB) *driver {
	for range max(len(d.running)/50, 100) {
		d.round(t, 50)
	}
	return d
}

// state returns the percentage of memory that is allocated, and the number of reserved nodes.
func (d *driver) state() (full float64, reserved int) {
	root := d.Queues()[0]
	return 100 * float64(root.Used.MemoryMib) / float64(root.Maximum.MemoryMib), int(root.ContainersReserved)
}
