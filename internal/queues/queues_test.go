package queues

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// hadoop writes key=value lines as a capacity-scheduler.xml, one property a line from line 2.
func hadoop(lines ...string) string {
	text := "<configuration>\n"
	for _, line := range lines {
		key, value, _ := strings.Cut(line, "=")
		if !strings.HasPrefix(key, "yarn.") {
			key = hadoopPrefix + key
		}
		text += fmt.Sprintf("<property><name>%s</name><value>%s</value></property>\n", key, value)
	}
	return text + "</configuration>\n"
}

func oneQueue(lines ...string) string {
	return hadoop(append([]string{"root.queues=a", "root.a.capacity=100"}, lines...)...)
}

func parse(t *testing.T, text string) (*Config, string) {
	t.Helper()
	cfg, warnings, err := Parse("q", []byte(text))
	require.NoError(t, err)
	return cfg, strings.Join(warnings, "\n")
}

func find(t *testing.T, cfg *Config, name string) *Queue {
	t.Helper()
	q, err := cfg.Find(name)
	require.NoError(t, err)
	return q
}

func TestAFileWithNoSettingsIsTheDefault(t *testing.T) {
	cfg, warnings := parse(t, "# nothing\n")
	require.Equal(t, Default(), cfg)
	require.Empty(t, warnings)
	require.NoError(t, Default().validate())
}

func TestYAMLSettingsAreInherited(t *testing.T) {
	cfg, _ := parse(t, `
am_share: 20%
administer: {groups: [ops]}
maximum_allocation: {memory: 16g, vcores: 8}
default_lifetime: 2h
queues:
- name: team
  capacity: {memory: 1.5GiB, gpu: 2}
  ordering: Fair
  submit: {groups: [team]}
  queues:
  - {name: a, capacity: 2w, max_lifetime: 1h, maximum_allocation: {vcores: 2}}
  - {name: b, capacity: 25%, submit: {users: [bob]}, administer: {users: [eve]}}
`)
	a, b := find(t, cfg, "a"), find(t, cfg, "team.b")
	require.Equal(t, Amount{Memory: 1536, "gpu": 2}, find(t, cfg, "team").Share.Capacity.Amount)
	require.Equal(t, Amount{Memory: 16384, VCores: 2}, a.MaximumAllocation)
	require.Equal(t, Fair, a.Ordering)
	require.InDelta(t, 0.2, a.AMShare, 1e-9)
	require.Equal(t, []time.Duration{time.Hour, time.Hour, 2 * time.Hour, 3 * time.Hour},
		[]time.Duration{a.Lifetime(0), a.Lifetime(3 * time.Hour), b.Lifetime(0), b.Lifetime(3 * time.Hour)})
	require.Equal(t, []string{" team", "bob ", "eve ops"}, []string{a.Submit.String(), b.Submit.String(), b.Administer.String()})
}

func TestXMLKeepsHadoopsDefaults(t *testing.T) {
	cfg, warnings := parse(t, hadoop("root.queues=a, b", "root.a.capacity=25", "root.b.capacity=75", "root.b.user-limit-factor=-1"))
	a := find(t, cfg, "a")
	require.True(t, cfg.MemoryOnly)
	require.False(t, cfg.Preemption.Enabled)
	require.Equal(t, Amount{Memory: 1024, VCores: 1}, cfg.MinimumAllocation)
	require.Equal(t, Amount{Memory: 8192, VCores: 4}, a.MaximumAllocation)
	require.Equal(t, []float64{1, 1, 0.1}, []float64{a.MinimumUserShare, a.UserLimitFactor, a.AMShare})
	require.Equal(t, 2500, a.MaxApplications)
	require.Equal(t, []string{"*", " "}, []string{a.Submit.String(), a.Administer.String()})
	require.Contains(t, warnings, "root.a.user-limit-factor is 1, so one user stops at 25% of the cluster although the queue's maximum is 100%")
	require.NotContains(t, warnings, "root.b.user-limit-factor")
}

func TestXMLReadsEveryKindOfSetting(t *testing.T) {
	cfg, warnings := parse(t, hadoop(
		"resource-calculator=org.apache.hadoop.yarn.util.resource.DominantResourceCalculator",
		"yarn.resourcemanager.scheduler.monitor.enable=TRUE",
		"yarn.resourcemanager.monitor.capacity.preemption.max_wait_before_kill=5000",
		"user-limit-factor=-1", "user.max-parallel-apps=5", "user.j.doe.max-parallel-apps=2",
		"yarn.site.share=3w",
		"root.queues=x,y", "root.acl_submit_applications= ", "root.ordering-policy=priority-utilization",
		"root.x.capacity=${yarn.site.share}", "root.y.capacity=[memory=1w,vcores=1w]", "root.x.priority=4",
		"root.x.acl_submit_applications=ann,bob staff", "root.x.disable_preemption=true",
		"root.x.user-settings.ann.weight=2", "root.x.maximum-application-lifetime=60",
		"root.x.queues=one", "root.x.one.capacity=[memory=10Gi, vcores=12, yarn.io/gpu=1]",
		"root.x.one.acl_submit_applications= guests", "root.x.one.maximum-allocation-mb=32768",
		"root.x.one.ordering-policy=fair", "root.x.one.ordering-policy.fair.enable-size-based-weight=true",
		"root.x.one.acl_application_max_priority=[user=ann group=staff max_priority=5 default_priority=2]",
		"root.y.accessible-node-labels=ssd", "root.y.accessible-node-labels.ssd.capacity=100",
		"root.y.default-node-label-expression=ssd", "root.y.state=stopped",
	))
	require.Empty(t, warnings)
	one, y := find(t, cfg, "one"), find(t, cfg, "y")
	require.False(t, cfg.MemoryOnly)
	require.Equal(t, Preemption{true, 3 * time.Second, 5 * time.Second, 0.1}, cfg.Preemption)
	require.Equal(t, []int{2, 5}, []int{cfg.MaxParallelAppsOf("j.doe"), cfg.MaxParallelAppsOf("ann")})
	require.Equal(t, Capacity{Mode: Weight, Value: 3}, find(t, cfg, "x").Share.Capacity)
	require.Equal(t, Amount{Memory: 10240, VCores: 12, "gpu": 1}, one.Share.Capacity.Amount)
	require.Equal(t, "ann,bob guests,staff", one.Submit.String())
	require.Equal(t, []PriorityACL{{ACL{[]string{"ann"}, []string{"staff"}}, 5, new(int32(2))}}, one.PriorityACLs)
	require.True(t, one.Ordering == Fair && one.SizeBasedWeight && !one.Preemptable && y.Stopped)
	require.Equal(t, time.Minute, one.Lifetime(0))
	require.Equal(t, 2.0, one.UserWeight("ann"))
	require.EqualValues(t, 32768, cfg.Root.MaximumAllocation[Memory])
	require.Equal(t, Percent(100), cfg.ChildShares(cfg.Root, "ssd")[1].Capacity)
}

func TestXMLReportsKeysWithoutEffect(t *testing.T) {
	for line, want := range map[string]string{
		"root.a.capacity=100":                                 "q:3: yarn.scheduler.capacity.root.a.capacity has no effect: it is set again on line 4",
		"root.a.state=":                                       "its value is empty",
		"root.b.capacity=5":                                   "no parent lists a queue root.b",
		"root.a.capcity=5":                                    "capcity has no effect: Heddle does not use this key",
		"root.user-limit-factor=2":                            "it applies only to leaf queues",
		"root.ordering-policy=fifo":                           "it applies only to leaf queues",
		"root.a.priority=2":                                   "is not priority-utilization",
		"root.capacity=50":                                    "the root has the whole cluster",
		"root.a.acl_submit_applications=ann":                  "a queue above it lets everyone submit",
		"root.acl_administer_queue=*":                         "lets every user submit to that queue, and kill",
		"root.a.auto-create-child-queue.enabled=true":         "does not create queues",
		"node-locality-delay=40":                              "any count above 0 means 250ms",
		"per-node-heartbeat.maximum-offswitch-assignments=10": "not on heartbeats",
	} {
		_, warnings := parse(t, oneQueue(line))
		require.Contains(t, warnings, want, line)
	}
}

func TestBadFilesNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"queues: [{name: a, capacity: 60}, {name: b, capacity: 60%}]": "under root add up to 120%, not 100%",
		"queues: [{name: a, capacity: 60}]":                           "add up to 60%",
		"queues:\n- {name: a, capacity: lots}":                        `q:2: "lots" is not a capacity`,
		"queues:\n- name: a\n  capcity: 5":                            `q:3: unknown key "capcity"; the keys here are administer, am_share, capacity`,
		"queues: [{name: a, capacity: {memory: 4096}}]":               "memory needs a unit",
		"queues: [{name: a, capacity: 100, maximum: 50}]":             "maximum of queue root.a is 50%, below the capacity of 100%",
		"queues: [{name: a}, {name: a}]":                              "root.a is defined twice",
		"queues: [{name: a.b}]":                                       "needs a name of letters",
		"queues: [{capacity: 100}]":                                   "needs a name",
		"\n":                                                          "q is empty",
		"am_share: 50":                                                "write it like 25% or 0.25",
		"user_limit_factor: .nan":                                     "must be above 0",
		"ordering: lifo":                                              "write fifo or fair",
		"preemption: {grace: 15}":                                     "q:1:",
		"mappings: [{user: ann, queue: nowhere}]":                     `unknown queue "nowhere"`,
		"{max_lifetime: 1m, default_lifetime: 1h}":                    "above the maximum lifetime",
		"{state: stopped, queues: [{name: a, state: running}]}":       "its parent is stopped",
		"queues: [{name: a, labels: [], default_label: gpu}]":         "not in labels of queue root.a",
		"maximum_allocation: {a: 1, b: 1, c: 1, d: 1}":                "no room for resource",
		"queues: [{name: a, capacity: {memory: 1g}, queues: [{name: b, capacity: {memory: 2g}}]}]": "guaranteed more memory",

		"<configuration/>":                   "defines no queues",
		"<allocations/>":                     "fair-scheduler.xml",
		"<configuration>\n<property></name>": "q:2: not well-formed XML",
		"<configuration><xi:include href='a'/></configuration>":              "q:1: cannot include a: this file came without",
		hadoop("root.queues=a"):                                              "add up to 0%",
		oneQueue("root.a.user-limit-factor=much"):                            `q:4: yarn.scheduler.capacity.root.a.user-limit-factor: "much" is not a usable number`,
		oneQueue("maximum-am-resource-percent=10"):                           "not a number from 0 to 1",
		oneQueue("root.a.maximum-capacity=${x}"):                             "cannot be resolved",
		oneQueue("queue-mappings=ann:a"):                                     "write u:USER:QUEUE",
		oneQueue("root.a.maximum-capacity=[memory=5%,vcores=2]"):             "different shares",
		hadoop("root.queues=a,b", "root.a.capacity=1w", "root.b.capacity=5"): "mix weight and percentage",
	} {
		_, _, err := Parse("q", []byte(text))
		require.ErrorContains(t, err, want, text)
	}
}

func TestMappings(t *testing.T) {
	cfg, _ := parse(t, `
queues: [{name: default}, {name: etl}, {name: ops}, {name: home, queues: [{name: ann}, {name: j_dot_doe}]}]
mappings:
- {group: data, queue: etl}
- {user: "*", queue: home.%user}
- {user: "*", queue: "%secondary_group"}
`)
	for _, c := range []struct{ asked, user, groups, want string }{
		{"", "ann", "data", "root.etl"},
		{"default", "ann", "", "root.home.ann"},
		{"", "j.doe", "", "root.home.j_dot_doe"},
		{"", "bob", "etl staff ops", "root.ops"},
		{"", "bob", "", "root.default"},
		{"ops", "ann", "data", "root.ops"},
	} {
		q, err := cfg.Place(c.asked, c.user, strings.Fields(c.groups))
		require.NoError(t, err)
		require.Equal(t, c.want, q.Path, c)
	}
	cfg.MappingsOverride = true
	q, err := cfg.Place("ops", "ann", nil)
	require.NoError(t, err)
	require.Equal(t, "root.home.ann", q.Path)
}

func TestAmbiguousNamesAreRefused(t *testing.T) {
	cfg, _ := parse(t, "queues: [{name: a, queues: [{name: etl}]}, {name: b, queues: [{name: etl}]}]")
	_, err := cfg.Find("etl")
	require.ErrorContains(t, err, "write one of root.a.etl, root.b.etl")
}

func examples(t testing.TB) (contents [][]byte) {
	for _, name := range []string{"queues.yaml", "capacity-scheduler.xml"} {
		content, err := os.ReadFile("../../configs/" + name)
		require.NoError(t, err)
		contents = append(contents, content)
	}
	return contents
}

func TestExamplesLoadHoweverTheyAreSaved(t *testing.T) {
	for _, content := range examples(t) {
		clean, _ := parse(t, string(content))
		windows, _ := parse(t, "\ufeff"+strings.ReplaceAll(string(content), "\n", "\r\n")+"\r\n")
		require.Equal(t, clean, windows)
	}
}

func FuzzParse(f *testing.F) {
	for _, content := range examples(f) {
		f.Add(content)
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		cfg, _, err := Parse("q", content)
		if err != nil {
			return
		}
		for q := range cfg.All() {
			require.Same(t, q, find(t, cfg, q.Path))
		}
	})
}
