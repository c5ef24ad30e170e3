package master

import (
	"time"

	"heddle/internal/mr/job"
)

// blacklistPatience is how long a job with no containers keeps avoiding hosts. They may be the only ones it can use.
const blacklistPatience = 5 * time.Second

// hosts tracks where tasks fail.
type hosts struct {
	failures map[string]int
	// silent holds the attempts that timed out, by node.
	silent map[string][]*attempt
	// nodes holds the nodes that have granted containers, by host.
	nodes        map[string]map[string]bool
	clusterNodes int
	lastActive   time.Time
	// listed hosts have failed too often, and avoided ones are those that the cluster was told of.
	listed  []string
	avoided map[string]bool
}

func newHosts() hosts {
	return hosts{failures: map[string]int{}, silent: map[string][]*attempt{}, nodes: map[string]map[string]bool{}, avoided: map[string]bool{}}
}

func (h *hosts) saw(node string, now time.Time) {
	host := hostOf(node)
	if h.nodes[host] == nil {
		h.nodes[host] = map[string]bool{}
	}
	h.nodes[host][node], h.lastActive = true, now
}

func (h *hosts) nodeCount() (count int) {
	for _, nodes := range h.nodes {
		count += len(nodes)
	}
	return count
}

func (m *master) blame(node string) {
	h, host := &m.hosts, hostOf(node)
	if h.failures[host]++; h.failures[host] == m.config.MaxHostFailures {
		h.listed = append(h.listed, host)
	}
}

func (m *master) updateBlacklist() {
	h := &m.hosts
	pausing := m.phases[job.Map].paused.size+m.phases[job.Reduce].paused.size > 0
	if pausing || len(m.containers) > 0 && m.starvedSince.Equal(m.now) {
		h.lastActive = m.now
	}
	listedNodes := 0
	for _, host := range h.listed {
		listedNodes += len(h.nodes[host])
	}
	avoid := !ignoresBlacklist(m.config, listedNodes, h.clusterNodes) && m.now.Sub(h.lastActive) < blacklistPatience
	for _, host := range h.listed {
		if h.avoided[host] != avoid {
			h.avoided[host] = avoid
			m.cluster.Blacklist(host, avoid)
			m.log.Infof("%d tasks have failed on %s; avoiding it: %t", h.failures[host], host, avoid)
		}
	}
}
