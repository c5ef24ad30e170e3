// Package console shows a cluster's doings to people and scripts: tables, JSON,
// and the progress and output of an attached application.
package console

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"heddle/internal/english"
)

// Safe returns users' text as one line that cannot steer a terminal. Control characters appear escaped.
func Safe(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return text
	}
	var safe strings.Builder
	for _, r := range text {
		if unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

// SafeLines is Safe for text of several lines. Lines after the first get indent.
func SafeLines(text, indent string) string {
	var lines []string
	for line := range strings.Lines(strings.TrimSpace(text)) {
		lines = append(lines, Safe(strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    ")))
	}
	return strings.Join(lines, "\n"+indent)
}

// Table writes aligned columns that awk can read: a cell is never empty, and only the last may hold a space.
type Table struct{ w *tabwriter.Writer }

// NewTable starts a table. Nothing is written until Flush.
func NewTable(w io.Writer, headings ...any) Table {
	t := Table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	t.Row(headings...)
	return t
}

// Row adds a row of values, each printed as fmt.Sprint does.
func (t Table) Row(values ...any) {
	cells := make([]string, len(values))
	for i, value := range values {
		cells[i] = Safe(fmt.Sprint(value))
		if strings.TrimSpace(cells[i]) == "" {
			cells[i] = "-"
		} else if i < len(cells)-1 {
			cells[i] = strings.ReplaceAll(cells[i], " ", "_")
		}
	}
	fmt.Fprintln(t.w, strings.Join(cells, "\t"))
}

// Flush writes the table.
func (t Table) Flush() { t.w.Flush() }

// Field writes one line of a description, unless value is empty.
func Field(w io.Writer, name string, value any) {
	const width = 14
	if text := SafeLines(fmt.Sprint(value), strings.Repeat(" ", width)); text != "" {
		fmt.Fprintf(w, "%-*s%s\n", width, name+": ", text)
	}
}

// Time writes Unix milliseconds as local time, without a space. It is empty for 0.
func Time(ms int64) string {
	if ms == 0 {
		return ""
	}
	return time.UnixMilli(ms).Format("2006-01-02T15:04:05")
}

// Span writes the time between two Unix milliseconds. An end of 0 means now, and a start of 0 gives no text.
func Span(startMs, endMs int64) string {
	if startMs == 0 {
		return ""
	}
	return english.Duration(english.Between(startMs, endMs))
}
