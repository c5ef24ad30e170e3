package scheduler

import (
	"math"
	"slices"

	"heddle/internal/resource"
)

// unlimited is an amount that no sum reaches.
const unlimited = math.MaxInt64 / 4

// epsilon absorbs the error of a floating-point product that should be whole.
const epsilon = 1e-6

func roundDown(x float64) int64 { return int64(x + epsilon) }
func roundUp(x float64) int64   { return int64(math.Ceil(x - epsilon)) }

// toMultiple rounds x up to a multiple of step, if there is a step.
func toMultiple(x, step int64) int64 {
	if step <= 1 {
		return x
	}
	return (x + step - 1) / step * step
}

// basic reports whether v has nothing but memory and vcores, as most containers do.
func basic(v *resource.Vector) bool {
	_ = (*[6]int64)(v) // this stops compiling if the number of kinds changes
	return v[2]|v[3]|v[4]|v[5] == 0
}

// add adds sign copies of v to sum. Ledgers use it since it does not copy the vectors.
func add(sum, v *resource.Vector, sign int64) {
	sum[resource.Memory] += sign * v[resource.Memory]
	sum[resource.VCores] += sign * v[resource.VCores]
	if basic(v) {
		return
	}
	for i := resource.GPU; i < len(v); i++ {
		sum[i] += sign * v[i]
	}
}

// fits is Vector.Fits without the copies.
func fits(need, room *resource.Vector) bool {
	for i := range need {
		if need[i] > room[i] {
			return false
		}
	}
	return true
}

// overruns reports whether need on top of used passes limit, in a resource that need includes.
func overruns(used, need, limit *resource.Vector) bool {
	for i := range need {
		if need[i] > 0 && used[i]+need[i] > limit[i] {
			return true
		}
	}
	return false
}

// copies returns how many times need fits in room.
func copies(need, room *resource.Vector) int {
	most := int64(math.MaxInt32)
	for i := range need {
		if need[i] == 0 {
			continue
		}
		if room[i] < need[i] {
			return 0
		}
		most = min(most, room[i]/need[i])
	}
	return int(most)
}

// covered returns the least fraction of any needed resource that room holds: 1 if need fits.
func covered(need, room *resource.Vector) float64 {
	least := 1.0
	for i := range need {
		if room[i] < need[i] {
			least = min(least, float64(room[i])/float64(need[i]))
		}
	}
	return least
}

// fractions is a vector that can hold parts of a vcore.
type fractions [resource.Kinds]float64

// dominant returns the largest part that used is of any resource in whole.
func (whole *fractions) dominant(used *resource.Vector) float64 {
	most := 0.0
	for i := range whole {
		if used[i] != 0 && whole[i] > 0 {
			most = max(most, float64(used[i])/whole[i])
		}
	}
	return most
}

func nonNegative(v resource.Vector) resource.Vector { return v.Max(resource.Vector{}) }

func toInt(b bool) int {
	if b {
		return 1
	}
	return 0
}

// without removes an item from a short list, keeping the order.
func without[T comparable](list []T, item T) []T {
	if i := slices.Index(list, item); i >= 0 {
		return slices.Delete(list, i, i+1)
	}
	return list
}

// cut removes list[i] by moving the last item there, and records that item's new position.
func cut[T any](list []*T, i int32, position func(*T) *int32) []*T {
	last := len(list) - 1
	list[i] = list[last]
	*position(list[i]) = i
	list[last] = nil
	return list[:last]
}

// exceeds reports whether used is already past limit, in a resource that need includes.
func exceeds(used, need, limit *resource.Vector) bool {
	for i := range need {
		if need[i] > 0 && used[i] > limit[i] {
			return true
		}
	}
	return false
}

// pool recycles short-lived objects, which spares the collector most of its work.
type pool[T any] []*T

func (p *pool[T]) take() *T {
	last := len(*p) - 1
	if last < 0 {
		return new(T)
	}
	item := (*p)[last]
	*p = (*p)[:last]
	return item
}

func (p *pool[T]) give(item *T) {
	const most = 1024
	if len(*p) < most {
		*p = append(*p, item)
	}
}
