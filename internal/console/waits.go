package console

import (
	"fmt"
	"io"

	"heddle/api/heddlev1"
	"heddle/internal/english"
	"heddle/internal/resource"
)

// WriteWait explains why something waits: the limit, who holds the capacity, and what would release it.
func WriteWait(w io.Writer, wait *heddlev1.Wait) {
	subject := "The application"
	switch {
	case wait.Master:
		subject = "The ApplicationMaster"
	case wait.Ask.GetGang():
		subject = "A gang"
	case wait.Ask != nil:
		subject = fmt.Sprintf("An ask for %s of %s", english.Count(wait.Ask.Count, "container"), resource.Format(wait.Ask.Size))
	}
	verb := "waits"
	if wait.SinceAtMs != 0 {
		verb = "has waited " + Span(wait.SinceAtMs, 0)
	}
	fmt.Fprintf(w, "%s %s (%s):\n  %s\n", Safe(subject), verb, Safe(wait.Reason), SafeLines(wait.Message, "  "))
	if line := Line(wait); line != "" {
		fmt.Fprintln(w, "  "+line)
	}
	for _, holder := range wait.Holders {
		fmt.Fprintln(w, Safe(fmt.Sprintf("  Held by %s (%s, %s): %s", holder.AppId, holder.User, holder.Queue, resource.Format(holder.Used))))
	}
	for _, reservation := range wait.Reservations {
		fmt.Fprintln(w, "  Reserved:", Reservation(reservation))
	}
	if wait.Remedy != "" {
		fmt.Fprintln(w, "  Remedy:", SafeLines(wait.Remedy, "    "))
	}
}

// Line gives a wait's place in line and its expected start, as far as they are known.
func Line(wait *heddlev1.Wait) string {
	if wait.PlaceInLine == 0 {
		return ""
	}
	text := fmt.Sprintf("Place in line: %d", wait.PlaceInLine)
	if wait.ExpectedStartAtMs != 0 {
		text += fmt.Sprintf("; expected to start at %s, going by time limits", Time(wait.ExpectedStartAtMs))
	}
	return text
}

// Reservation says in one line who reserved what, where, since when, and how much is missing.
func Reservation(r *heddlev1.Reservation) string {
	return Safe(fmt.Sprintf("%s on %s for %s (%s, %s) since %s; missing %s",
		resource.Format(r.Size), r.NodeId, r.AppId, r.User, r.Queue, Time(r.SinceAtMs), resource.Format(r.Missing)))
}
