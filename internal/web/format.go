package web

import (
	"cmp"
	"fmt"
	"html/template"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"heddle/api/heddlev1"
	"heddle/internal/english"
	"heddle/internal/ids"
	"heddle/internal/resource"
)

func parseTemplates() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"args":      func(values ...any) []any { return values },
		"bytes":     formatBytes,
		"memory":    func(r *heddlev1.Resource) string { return formatMiB(r.GetMemoryMib()) },
		"mib":       formatMiB,
		"hours":     english.Hours,
		"gibHours":  english.GiBHours,
		"hoursUsed": hoursUsed,
		"use":       formatUse,
		"resource":  formatResource,
		"count":     formatCount,
		"plural":    plural,
		"cores":     formatCores,
		"percent":   func(fraction float32) string { return strconv.Itoa(int(100*fraction)) + "%" },
		"moment":    func(ms int64) string { return time.UnixMilli(ms).UTC().Format(time.RFC3339) },
		"ago":       func(ms int64) string { return humanize.Time(time.UnixMilli(ms)) },
		"between":   func(from, to int64) string { return english.Duration(english.Between(from, to)) },
		"millis":    func(ms int64) string { return english.Duration(time.Duration(ms) * time.Millisecond) },
		"words":     words,
		"join":      strings.Join,
		"base":      path.Base,
		"segment":   url.PathEscape,
		"outcome":   outcome,
		"nodeState": nodeState,
		"exit":      exitMeaning,
		"appOf":     appOf,
		"shortID":   shortID,
		"useOf":     useOf,
		"allocated": allocationOf,
	}).ParseFS(files, "templates/*.html"))
}

func formatBytes(bytes int64) string {
	text := resource.Size(bytes).String()
	unit := strings.TrimLeft(text, "-.0123456789")
	return strings.TrimSuffix(text, unit) + "\u00a0" + unit
}

func formatMiB(mib int64) string {
	if mib == 0 {
		return "0"
	}
	return formatBytes(mib << 20)
}

// formatResource is resource.Format, without the amounts that are 0.
func formatResource(r *heddlev1.Resource) string {
	parts := strings.Split(resource.Format(r), ", ")
	parts[0] = formatBytes(r.GetMemoryMib() << 20)
	parts = slices.DeleteFunc(parts, func(part string) bool { return strings.HasPrefix(part, "0") })
	return cmp.Or(strings.Join(parts, ", "), "nothing")
}

// formatUse writes measured memory no more exactly than is worth reading.
func formatUse(bytes int64) string {
	if bytes >= 1<<20 {
		return formatMiB(bytes >> 20)
	}
	return formatBytes(bytes >> 10 << 10)
}

func formatCores(millicores int64) string {
	return humanize.FtoaWithDigits(float64(millicores)/1000, 2)
}

// integer takes any of the integer types that messages and templates hold.
func integer(n any) int64 {
	value, _ := strconv.ParseInt(fmt.Sprint(n), 10, 64)
	return value
}

func formatCount(n any) string { return humanize.Comma(integer(n)) }

func plural(n any, noun string) string {
	return formatCount(n) + " " + english.Plural(integer(n), noun)
}

// words turns a constant such as RUNNING_WITH_FAILURE into "running with failure".
func words(constant any) string {
	return strings.ToLower(strings.ReplaceAll(fmt.Sprint(constant), "_", " "))
}

func outcome(app *heddlev1.App) string { return app.Outcome().Word() }

func exitMeaning(code int32) string {
	switch code {
	case 0:
		return "succeeded"
	case heddlev1.ExitAborted:
		return "aborted"
	case heddlev1.ExitDisksFailed:
		return "disks failed"
	case heddlev1.ExitPreempted:
		return "preempted"
	case heddlev1.ExitOverMemory:
		return "over memory"
	case heddlev1.ExitKilledByMaster, heddlev1.ExitKilledByRM, heddlev1.ExitAppFinished:
		return "stopped"
	case heddlev1.ExitOverLogLimit:
		return "over log limit"
	case heddlev1.ExitOverTimeLimit:
		return "over time limit"
	case heddlev1.ExitInvalid:
		return "never started"
	}
	return "failed"
}

func appOf(containerID string) string {
	id, _ := ids.ParseContainer(containerID)
	return id.Attempt.App.String()
}

// shortID returns an ID's last fields, which tell it from its neighbours in a table.
func shortID(id string, fields int) string {
	parts := strings.Split(id, "_")
	return strings.Join(parts[max(0, len(parts)-fields):], "_")
}

// width returns part's share of whole as an SVG length.
func width[N int32 | int64 | float64](part, whole N) string {
	if whole <= 0 {
		return "0%"
	}
	return strconv.FormatFloat(100*min(1, max(0, float64(part)/float64(whole))), 'f', 2, 64) + "%"
}

// gauge is a bar that shows an amount within a limit.
type gauge struct{ Width, Amount, Limit string }

// useOf compares what a container uses, or at most used, with what it was granted.
func useOf(container *heddlev1.Container) gauge {
	used := container.Usage.GetMemoryBytes()
	if container.State == heddlev1.Container_COMPLETE {
		used = container.Usage.GetPeakMemoryBytes()
	}
	granted := container.Size.GetMemoryMib()
	return gauge{width(used, granted<<20), formatUse(used), formatMiB(granted)}
}

// amounts is a gauge for each of the two resources that every node has.
type amounts struct{ Memory, VCores gauge }

func allocationOf(part, whole *heddlev1.Resource) amounts {
	return amounts{
		gauge{width(part.GetMemoryMib(), whole.GetMemoryMib()), formatMiB(part.GetMemoryMib()), formatMiB(whole.GetMemoryMib())},
		gauge{width(part.GetVcores(), whole.GetVcores()), formatCount(part.GetVcores()), formatCount(whole.GetVcores())},
	}
}
