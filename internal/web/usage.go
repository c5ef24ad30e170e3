package web

import (
	"cmp"
	"math"
	"net/http"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/config"
	"heddle/internal/english"
)

type usageView struct {
	table[*heddlev1.UsageRow]
	Report         *heddlev1.UsageReport
	Since, By      string
	Memory, VCores chart
}

func (s *Server) usagePage(r *http.Request) (page, error) {
	query := r.URL.Query()
	view := usageView{Since: cmp.Or(query.Get("since"), "30d"), By: strings.ToLower(cmp.Or(query.Get("by"), "user"))}
	var span config.Span
	if err := span.Set(view.Since); err != nil {
		return page{}, status.Errorf(codes.InvalidArgument, "The span cannot be %.40q: %v.", view.Since, err)
	}
	grouping, known := heddlev1.UsageRequest_By_value[strings.ToUpper(view.By)]
	if !known {
		return page{}, status.Errorf(codes.InvalidArgument, "Usage is shown by user, queue or app, not by %.40q.", view.By)
	}
	report, err := s.backend.GetUsage(r.Context(), &heddlev1.UsageRequest{
		By: heddlev1.UsageRequest_By(grouping), SinceAtMs: span.AgoMs(), User: query.Get("user"), Queue: query.Get("queue"),
	})
	if err != nil {
		return page{}, err
	}
	view.Report, view.table = report, paginate(r.URL, report.Rows, orders[*heddlev1.UsageRow]{
		"name":   by((*heddlev1.UsageRow).GetName),
		"apps":   by((*heddlev1.UsageRow).GetApps),
		"memory": by((*heddlev1.UsageRow).GetMemoryMibSeconds),
		"vcores": by((*heddlev1.UsageRow).GetVcoreSeconds),
		"gpus":   by((*heddlev1.UsageRow).GetGpuSeconds),
	})
	past := plotOfUsage(report)
	granted, used := line{Label: "Granted", Class: "total"}, line{Label: "Used", Class: "used"}
	granted.figure, used.figure = memoryTotal, memoryUsed
	view.Memory = past.chart("Memory", formatMiB, granted, used)
	granted.figure, used.figure = vcoresTotal, vcoresUsed
	view.VCores = past.chart("VCores", func(n int64) string { return formatCores(n * 1000 / vcoreParts) }, granted, used)
	// A report may read the whole history, so the page does not fetch itself again.
	return page{Template: "usage", Title: "Usage", Section: "usage", Still: true, Data: view}, nil
}

// vcoreParts divides a vcore for the chart, whose axis ends at a round number in binary.
const vcoreParts = 1024

// plotOfUsage has what was granted in place of the totals.
func plotOfUsage(report *heddlev1.UsageReport) plot {
	p := plot{span: time.Duration(report.UntilAtMs-report.SinceAtMs) * time.Millisecond}
	up := func(n float64) int64 { return int64(math.Ceil(n)) }
	for _, step := range report.Steps {
		p.samples = append(p.samples, sample{time.UnixMilli(step.AtMs), [figures]int64{
			memoryTotal: up(step.MemoryMib), memoryUsed: up(step.UsedMemoryMib), vcoresTotal: up(vcoreParts * step.Vcores), vcoresUsed: up(vcoreParts * step.UsedCores),
		}})
	}
	p.samples = append(p.samples, sample{time.UnixMilli(report.UntilAtMs), p.samples[len(p.samples)-1].values})
	return p
}

// hoursUsed compares a row's use with its grants.
func hoursUsed(row *heddlev1.UsageRow) amounts {
	return amounts{
		gauge{width(row.UsedMemoryMibSeconds, row.MemoryMibSeconds), english.GiBHours(row.UsedMemoryMibSeconds), english.GiBHours(row.MemoryMibSeconds)},
		gauge{width(row.CpuSeconds, row.VcoreSeconds), english.Hours(row.CpuSeconds), english.Hours(row.VcoreSeconds)},
	}
}
