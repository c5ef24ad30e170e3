package view

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/cluster"
	"heddle/internal/history"
	"heddle/internal/ids"
)

const (
	// olderListed is how many applications from the history a listing without a limit has.
	olderListed = 1000
	// maxOlderListed bounds the memory of any listing.
	maxOlderListed = 20_000
)

// filter is the one meaning of a ListAppsRequest.
type filter struct {
	*heddlev1.ListAppsRequest
	// queue is a path.
	queue     string
	nameParts []string
	search    string
	// searchIDs is set if an ID could hold the search.
	searchIDs bool
}

func (m *Model) newFilter(req *heddlev1.ListAppsRequest) (f *filter, err error) {
	f = &filter{ListAppsRequest: req, nameParts: strings.Split(req.Name, "*"), search: strings.ToLower(req.Search)}
	f.searchIDs = strings.HasSuffix("application", strings.TrimRight(f.search, "_0123456789"))
	if req.Queue != "" {
		f.queue, err = m.FindQueue(req.Queue)
	}
	return f, err
}

func (f *filter) selects(s *history.Summary) bool {
	return (s.FinishedAtMs == 0 || s.FinishedAtMs >= f.SinceAtMs) &&
		(f.User == "" || f.User == s.User) &&
		f.selectsState(s.State, heddlev1.OutcomeOf(s.State, s.FinalStatus)) &&
		(f.queue == "" || within(s.Queue, f.queue)) &&
		(f.Name == "" || matches(s.Name, f.nameParts)) &&
		overlap(f.Types, s.Type) && overlap(f.Tags, s.Tags...) &&
		(f.search == "" || f.finds(s.Name) || f.finds(s.User) || f.finds(s.Type) || f.searchIDs && f.finds(s.ID.String()))
}

func (f *filter) selectsState(state heddlev1.App_State, outcome heddlev1.App_Outcome) bool {
	return len(f.States)+len(f.Outcomes) == 0 || slices.Contains(f.States, state) || slices.Contains(f.Outcomes, outcome)
}

// wantsEnded reports whether the history is worth a look.
func (f *filter) wantsEnded() bool {
	return len(f.States)+len(f.Outcomes) == 0 ||
		slices.ContainsFunc(f.States, func(s heddlev1.App_State) bool { return s >= heddlev1.App_FINISHED }) ||
		slices.ContainsFunc(f.Outcomes, func(o heddlev1.App_Outcome) bool { return o >= heddlev1.App_OUTCOME_SUCCEEDED })
}

func (f *filter) finds(text string) bool { return strings.Contains(strings.ToLower(text), f.search) }

// within reports whether the queue at path is the one at top, or beneath it.
func within(path, top string) bool {
	rest, ok := strings.CutPrefix(path, top)
	return ok && (rest == "" || rest[0] == '.')
}

// matches reports whether text is the parts in order, with anything between them.
func matches(text string, parts []string) bool {
	text, ok := strings.CutPrefix(text, parts[0])
	if len(parts) == 1 || !ok {
		return ok && text == ""
	}
	for _, part := range parts[1 : len(parts)-1] {
		if _, text, ok = strings.Cut(text, part); !ok {
			return false
		}
	}
	return strings.HasSuffix(text, parts[len(parts)-1])
}

// overlap reports whether nothing is wanted, or one of the values is, in any letter case.
func overlap(wanted []string, values ...string) bool {
	for _, want := range wanted {
		for _, value := range values {
			if strings.EqualFold(want, value) {
				return true
			}
		}
	}
	return len(wanted) == 0
}

type listed struct {
	id ids.App
	// shown is nil for one that is in the history.
	shown *heddlev1.App
}

// Apps lists applications, newest first.
func (m *Model) Apps(ctx context.Context, req *heddlev1.ListAppsRequest) (*heddlev1.AppList, error) {
	f, err := m.newFilter(req)
	var before ids.App
	if err == nil && req.Before != "" {
		before, err = ids.ParseApp(req.Before)
	}
	if err != nil {
		return nil, err
	}
	limit, olderLimit := int(max(0, req.Limit)), olderListed
	if limit > 0 {
		olderLimit = min(limit, maxOlderListed)
	}
	found := m.listInMemory(f, before, limit)
	list := &heddlev1.AppList{}
	if f.wantsEnded() {
		older, more, err := m.listOlder(ctx, f, before, found, olderLimit)
		if err != nil {
			return nil, err
		}
		found = append(found, older...)
		slices.SortFunc(found, func(a, b listed) int { return b.id.Compare(a.id) })
		if more {
			last := older[len(older)-1].id
			if list.NextBefore = last.String(); limit > 0 {
				found = slices.DeleteFunc(found, func(l listed) bool { return l.id.Compare(last) < 0 })
			}
		}
	}
	if limit > 0 && len(found) > limit {
		found = found[:limit]
		list.NextBefore = found[limit-1].id.String()
	}
	for _, l := range found {
		if l.shown == nil {
			if l.shown, err = m.archivedApp(ctx, l.id); errors.Is(err, cluster.ErrNotFound) {
				continue // It has just expired.
			} else if err != nil {
				return nil, err
			}
		}
		list.Apps = append(list.Apps, l.shown)
	}
	return list, nil
}

// listInMemory returns one more than a limit, if there are more.
func (m *Model) listInMemory(f *filter, before ids.App, limit int) (found []listed) {
	m.lock()
	defer m.mu.Unlock()
	now := time.Now()
	visit := func(a *app) bool {
		if summary := history.SummaryOf(a.id, a.info); a.id != before && f.selects(&summary) {
			found = append(found, listed{a.id, m.show(a, now)})
		}
		return limit == 0 || len(found) <= limit
	}
	if before == (ids.App{}) {
		m.byAge.Reverse(visit)
	} else {
		m.byAge.Descend(&app{id: before}, visit)
	}
	return found
}

// listOlder skips those that have been found, which are newest first: one may have moved to the history since.
func (m *Model) listOlder(ctx context.Context, f *filter, before ids.App, found []listed, limit int) (older []listed, more bool, err error) {
	err = m.opts.History.Scan(ctx, before, f.SinceAtMs, func(s *history.Summary) bool {
		if !f.selects(s) {
			return true
		}
		if _, known := slices.BinarySearchFunc(found, s.ID, func(l listed, id ids.App) int { return id.Compare(l.id) }); known {
			return true
		}
		if more = len(older) == limit; !more {
			older = append(older, listed{id: s.ID})
		}
		return !more
	})
	return older, more, err
}

// LiveApps returns the applications that have not ended, in no order.
func (m *Model) LiveApps() (apps []*heddlev1.App) {
	m.lock()
	defer m.mu.Unlock()
	now := time.Now()
	for _, a := range m.live {
		apps = append(apps, m.show(a, now))
	}
	return apps
}
