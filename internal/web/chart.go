package web

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"
	"sync"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/english"
)

const (
	sampleEvery = 2 * time.Second
	historySpan = time.Hour
	// chartPoints is how finely a chart divides its span.
	chartPoints = 150
)

// figure names one number of a sample.
type figure int

const (
	memoryTotal figure = iota
	memoryUsed
	memoryReserved
	vcoresTotal
	vcoresUsed
	vcoresReserved
	appsRunning
	appsPending
	containersRunning
	containersPending
	containersGranted
	figures
)

type sample struct {
	at     time.Time
	values [figures]int64
}

func sampleOf(c *heddlev1.ClusterStatus, now time.Time) sample {
	return sample{now, [figures]int64{
		memoryTotal: c.Total.GetMemoryMib(), memoryUsed: c.Used.GetMemoryMib(), memoryReserved: c.Reserved.GetMemoryMib(),
		vcoresTotal: c.Total.GetVcores(), vcoresUsed: c.Used.GetVcores(), vcoresReserved: c.Reserved.GetVcores(),
		appsRunning: int64(c.Apps.GetRunning()), appsPending: int64(c.Apps.GetPending()),
		containersRunning: int64(c.ContainersRunning), containersPending: int64(c.ContainersPending),
		containersGranted: c.ContainersGranted,
	}}
}

// history is the cluster's recent past, oldest first.
type history struct {
	mu      sync.Mutex
	samples []sample
}

func (h *history) add(latest sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.samples = append(h.samples[max(0, len(h.samples)-int(historySpan/sampleEvery)):], latest)
}

func (h *history) since(start time.Time) []sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	first, _ := slices.BinarySearchFunc(h.samples, start, func(s sample, t time.Time) int { return s.at.Compare(t) })
	return slices.Clone(h.samples[first:])
}

// grantRate returns the containers granted each second, over the last few samples.
func (h *history) grantRate() float64 {
	recent := h.since(time.Now().Add(-5 * sampleEvery))
	if len(recent) < 2 {
		return 0
	}
	first, last := recent[0], recent[len(recent)-1]
	return max(0, float64(last.values[containersGranted]-first.values[containersGranted])/last.at.Sub(first.at).Seconds())
}

// chart is drawn in a box of 1000 by 100.
type chart struct {
	Title       string
	Top, Middle string
	Span, Half  string
	Lines       []line
}

type line struct {
	Label, Class string
	figure       figure
	// Path is the line, and Area the same closed along the axis.
	Path, Area string
}

// plot is the samples of a span of time that ends with the last of them.
type plot struct {
	samples []sample
	span    time.Duration
}

func (p plot) chart(title string, format func(int64) string, lines ...line) chart {
	var peak int64
	for _, s := range p.samples {
		for _, l := range lines {
			peak = max(peak, s.values[l.figure])
		}
	}
	top := axisTop(peak)
	for i := range lines {
		lines[i].Path, lines[i].Area = p.trace(lines[i].figure, top)
	}
	return chart{title, format(top), format(top / 2), english.Duration(p.span), english.Duration(p.span / 2), lines}
}

// axisTop rounds peak up to an even number with few binary digits, which reads well also as MiB.
func axisTop(peak int64) int64 {
	step := int64(1) << max(1, bits.Len64(uint64(peak))-3)
	return max(2, (peak+step-1)/step*step)
}

// trace keeps the highest value of each stretch, so that a short peak stays visible in a long span.
func (p plot) trace(f figure, top int64) (path, area string) {
	end := p.samples[len(p.samples)-1].at
	x := func(s sample) float64 { return max(0, 1000-1000*float64(end.Sub(s.at))/float64(p.span)) }
	var points []string
	var highest int64
	for i, s := range p.samples {
		highest = max(highest, s.values[f])
		if stretch := p.span / chartPoints; i == 0 || i >= len(p.samples)-2 || !s.at.Truncate(stretch).Equal(p.samples[i+1].at.Truncate(stretch)) {
			points = append(points, fmt.Sprintf("%.0f %.1f", x(s), 100-100*float64(highest)/float64(top)))
			highest = 0
		}
	}
	path = "M" + strings.Join(points, "L")
	return path, fmt.Sprintf("%sV100H%.0fZ", path, x(p.samples[0]))
}
