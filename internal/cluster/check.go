package cluster

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"heddle/internal/resource"
)

// auditRound is what the audit has yet to look at before it starts again.
type auditRound struct {
	nodes []*node
	apps  []*app
}

// Check recomputes every ledger, the scheduler's too, and reports those that disagree.
func (c *Cluster) Check() error {
	p := problems{c.sched.Check()}
	for _, n := range c.nodes {
		p.checkNode(n)
	}
	for _, a := range c.apps {
		p.checkApp(a)
	}
	p.checkTotals(c)
	return errors.Join(p...)
}

// Audit is Check in short steps, between which the cluster may change. Each step looks at about
// so many containers, and the last of a round at the totals. It changes no decision.
func (c *Cluster) Audit(containers int) (found []error, roundEnded bool) {
	var p problems
	r := &c.round
	if r.nodes == nil && r.apps == nil {
		r.nodes, r.apps = slices.Collect(maps.Values(c.nodes)), slices.Collect(maps.Values(c.apps))
	}
	for ; containers > 0 && len(r.nodes) > 0; r.nodes = r.nodes[1:] {
		if n := r.nodes[0]; c.nodes[n.id] == n {
			containers -= 1 + len(n.containers)
			if p.checkNode(n); n.sched != nil {
				p.add(c.sched.CheckNode(n.sched))
			}
		}
	}
	for ; containers > 0 && len(r.apps) > 0; r.apps = r.apps[1:] {
		if a := r.apps[0]; c.apps[a.id] == a {
			containers -= 1 + len(a.containers)
			if p.checkApp(a); a.sched != nil {
				p.add(c.sched.CheckApp(a.sched))
			}
		}
	}
	if containers <= 0 {
		return p, false
	}
	*r = auditRound{}
	p.checkTotals(c)
	p.add(c.sched.CheckTotals())
	return p, true
}

type problems []error

func (p *problems) add(err error) {
	if err != nil {
		*p = append(*p, err)
	}
}

func (p *problems) addf(format string, args ...any) { p.add(fmt.Errorf(format, args...)) }

func (p *problems) checkNode(n *node) {
	var held resource.Vector
	for _, k := range n.containers {
		held = held.Add(k.allocation.Size)
		if k.app.containers[k.name] != k {
			p.addf("%s is on %s, but not in its application", k.name, n.id)
		}
	}
	if n.sched == nil && len(n.containers) > 0 || n.sched != nil && n.sched.Allocated() != held {
		p.addf("the scheduler disagrees about what runs on %s", n.id)
	}
}

func (p *problems) checkApp(a *app) {
	var held resource.Vector
	for _, k := range a.containers {
		held = held.Add(k.allocation.Size)
		if k.node.containers[k.name] != k {
			p.addf("%s is in its application, but not on its node", k.name)
		}
		if a.info.Ended() && k.stopping == nil {
			p.addf("%s outlives its application", k.name)
		}
	}
	if a.sched == nil && len(a.containers) > 0 || a.sched != nil && a.sched.Allocated() != held {
		p.addf("the scheduler disagrees about what %s holds", a.id)
	}
}

func (p *problems) checkTotals(c *Cluster) {
	var active int32
	for _, n := range c.nodes {
		if n.unusable == "" {
			active++
		}
	}
	if active != c.activeNodes {
		p.addf("%d nodes are active, but %d are counted", active, c.activeNodes)
	}
	live, retired := map[string]int{}, 0
	for _, a := range c.apps {
		if !a.info.Ended() {
			live[a.info.User]++
		} else if a.sched == nil {
			retired++
		}
	}
	if retired != len(c.history) {
		p.addf("%d applications are retired, but the history has %d", retired, len(c.history))
	}
	for user, count := range c.liveByUser {
		if live[user] != count {
			p.addf("%s has %d live applications, but %d are counted", user, live[user], count)
		}
	}
}
