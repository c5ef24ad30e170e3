package queues

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"heddle/internal/resource"
)

// Share is what a queue is guaranteed and what it may borrow up to.
type Share struct {
	Capacity, Maximum Capacity
}

// Mode is the way in which a capacity is given.
type Mode string

// The modes. Among siblings, absolute capacities are served first, percentages
// divide what is left, and weights divide the rest.
const (
	Percentage Mode = "percentage"
	Weight     Mode = "weight"
	Absolute   Mode = "absolute"
)

// Capacity is a part of a parent queue.
type Capacity struct {
	Mode Mode
	// Value is the percentage or the weight.
	Value  float64
	Amount Amount
}

// Percent returns a capacity that is a percentage of the parent's.
func Percent(value float64) Capacity { return Capacity{Mode: Percentage, Value: value} }

// The names in an Amount that are not named countable resources.
const (
	Memory = "memory"
	VCores = "vcores"
)

// Amount is a quantity of each resource that it names. Memory is in MiB.
type Amount map[string]int64

const maxQuantity = 1 << 40

// parseCapacity reads "25%", "25" or "2w".
func parseCapacity(text string) (Capacity, error) {
	number, weighted := strings.CutSuffix(strings.ToLower(strings.TrimSpace(text)), "w")
	if !weighted {
		number = strings.TrimSuffix(number, "%")
	}
	value, err := parseNumber(number)
	switch {
	case err != nil || value < 0:
		return Capacity{}, fmt.Errorf("%q is not a capacity: write a percentage such as 25, a weight such as 2w, or amounts of memory and vcores", text)
	case weighted:
		return Capacity{Mode: Weight, Value: value}, nil
	case value > 100:
		return Capacity{}, fmt.Errorf("%q is more than 100 percent", text)
	}
	return Percent(value), nil
}

func parseNumber(text string) (float64, error) {
	value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || math.IsNaN(value) || math.Abs(value) > maxQuantity {
		return 0, fmt.Errorf("%q is not a usable number", text)
	}
	return value, nil
}

// set reads one resource's quantity. Memory without a unit is in MiB, as in Hadoop.
func (a Amount) set(name, text string) error {
	quantity, err := strconv.ParseInt(text, 10, 64)
	if err != nil && name == Memory {
		size, err := resource.ParseSize(text)
		if err != nil {
			return err
		}
		quantity = size.MiB()
	} else if err != nil {
		return fmt.Errorf("%q is not a whole number of %s", text, name)
	}
	if name == "" || quantity < 0 || quantity > maxQuantity {
		return fmt.Errorf("%s is not a possible amount of %q", text, name)
	}
	a[name] = quantity
	return nil
}

// exceeds returns the first resource of which a has more than limit names.
func (a Amount) exceeds(limit Amount) (name string, found bool) {
	for resource, quantity := range a {
		if most, ok := limit[resource]; ok && quantity > most && (!found || resource < name) {
			name, found = resource, true
		}
	}
	return name, found
}

// Fraction is a number from 0 to 1, written as 0.25 or 25%.
type Fraction float64

// UnmarshalText implements encoding.TextUnmarshaler.
func (f *Fraction) UnmarshalText(text []byte) error {
	number, percent := strings.CutSuffix(string(text), "%")
	value, err := parseNumber(number)
	if percent {
		value /= 100
	}
	if err != nil || value < 0 || value > 1 {
		return fmt.Errorf("%q is not a share: write it like 25%% or 0.25", text)
	}
	*f = Fraction(value)
	return nil
}

// ChildShares returns the share of each of q's children in the nodes with a label.
// In Heddle's YAML, if no child has one for the label, those that may use it
// divide it as they divide the unlabelled nodes.
func (c *Config) ChildShares(q *Queue, label string) []Share {
	shares := make([]Share, len(q.Children))
	explicit, sums := c.Hadoop, map[Mode]float64{}
	for _, child := range q.Children {
		_, set := child.LabelShares[label]
		explicit = explicit || set
		sums[child.Share.Capacity.Mode] += child.Share.Capacity.Value
	}
	for i, child := range q.Children {
		share, set := child.LabelShares[label]
		switch {
		case label == "":
			share = child.Share
		case !child.MayUse(label):
			share = Share{Percent(0), Percent(100)}
		case !explicit:
			own := child.Share.Capacity
			weight := own.Value + float64(own.Amount[Memory])
			if own.Mode == Weight && weight > 0 && sums[Percentage] > 0 {
				weight *= max(100-sums[Percentage], 0) / sums[Weight] // weights share what percentages leave
			}
			share = Share{Capacity{Mode: Weight, Value: weight}, child.Share.Maximum}
		case !set:
			share = Share{Percent(0), Percent(100)}
		}
		shares[i] = share
	}
	return shares
}
