package scheduler

import (
	"cmp"
	"maps"
	"slices"

	"heddle/api/heddlev1"
	"heddle/internal/resource"
)

// holderKey names one question about who holds something.
type holderKey struct {
	reason  string
	subject any
}

func (d *demand) held() resource.Vector   { return d.allocated }
func (d *demand) master() resource.Vector { return d.app.master }
func (d *demand) isActiveHome() bool      { return d.app.active && d == d.app.home }

// largest returns the applications with the largest amounts, among the demands that match.
func (in *inspection) largest(key holderKey, match func(*demand) bool, amount func(*demand) resource.Vector) []*heddlev1.Holder {
	holders, known := in.holders[key]
	if known {
		return holders
	}
	sums := map[*App]resource.Vector{}
	for a := range in.apps.all {
		for _, d := range a.demands {
			if match(d) && !amount(d).IsZero() {
				sums[a] = sums[a].Add(amount(d))
			}
		}
	}
	in.holders[key] = in.rankHolders(sums)
	return in.holders[key]
}

// holdersIn returns the largest holders beneath a share.
func (in *inspection) holdersIn(h *share) []*heddlev1.Holder {
	beneath := func(d *demand) bool { return d.partition == h.partition && h.queue.contains(d.app.queue) }
	return in.largest(holderKey{subject: h}, beneath, (*demand).held)
}

// holdersOn returns the largest holders of some nodes' containers, or only of their AMs.
func (in *inspection) holdersOn(nodes []*Node, onlyMasters bool) []*heddlev1.Holder {
	sums := map[*App]resource.Vector{}
	for _, n := range nodes[:min(len(nodes), maxListed)] {
		for _, a := range n.allocations {
			if a.Master || !onlyMasters {
				sums[a.App] = sums[a.App].Add(a.Size)
			}
		}
	}
	return in.rankHolders(sums)
}

func (in *inspection) rankHolders(sums map[*App]resource.Vector) (holders []*heddlev1.Holder) {
	apps := slices.SortedFunc(maps.Keys(sums), func(a, b *App) int {
		return cmp.Or(cmp.Compare(sums[b][resource.Memory], sums[a][resource.Memory]), bySubmission(a, b))
	})
	for _, a := range apps[:min(len(apps), maxHolders)] {
		holders = append(holders, &heddlev1.Holder{AppId: a.spec.ID, User: a.spec.User.Name, Queue: a.queue.Path, Used: in.catalog.Proto(sums[a])})
	}
	return holders
}
