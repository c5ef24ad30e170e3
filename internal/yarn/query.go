package yarn

import (
	"context"
	"math"
	"slices"

	"heddle/api/heddlev1"
)

// maxPage is the most applications to ask for at once.
const maxPage = 5000

// Lister is the ResourceManager.
type Lister interface {
	ListApps(context.Context, *heddlev1.ListAppsRequest) (*heddlev1.AppList, error)
}

// Query selects applications as YARN's listings do. Empty fields select everything.
type Query struct {
	// States and FinalStatuses are YARN's names, in capitals.
	States, FinalStatuses []string
	Users, Types, Tags    []string
	// Queues are names or paths of queues that exist.
	Queues []string
	Name   string
	// Limit is math.MaxInt64 for none.
	Limit             int64
	Started, Finished Period
}

// Period is a range of Unix milliseconds, both ends included.
type Period struct{ Begin, End int64 }

func (p Period) holds(ms int64) bool { return p.Begin <= ms && ms <= p.End }

// List returns the selected applications, newest first within each queue. As in YARN, a query
// without a limit or a beginning gets the live and recent ones, not the whole history.
func (q Query) List(ctx context.Context, from Lister) (apps []*heddlev1.App, err error) {
	queues, seen := q.Queues, map[string]bool{}
	if len(queues) == 0 {
		queues = []string{""}
	}
	for _, queue := range queues {
		request := q.request(queue)
		for more := true; more && int64(len(apps)) < q.Limit; {
			page, err := from.ListApps(ctx, request)
			if err != nil {
				return nil, err
			}
			for _, app := range page.Apps {
				if int64(len(apps)) < q.Limit && q.selects(app) && !seen[app.Id] {
					apps, seen[app.Id] = append(apps, app), true
				}
			}
			more = request.Limit > 0 && page.NextBefore != ""
			request.Before, request.Limit = page.NextBefore, maxPage
		}
	}
	return apps, nil
}

// request selects at least what the query does.
func (q Query) request(queue string) *heddlev1.ListAppsRequest {
	request := &heddlev1.ListAppsRequest{Queue: queue, Types: q.Types, Tags: q.Tags, Name: q.Name, SinceAtMs: max(q.Started.Begin, q.Finished.Begin)}
	if q.Limit != math.MaxInt64 || request.SinceAtMs > 0 {
		request.Limit = int32(min(q.Limit, maxPage))
	}
	if len(q.Users) == 1 {
		request.User = q.Users[0]
	}
	for _, name := range q.States {
		request.States = append(request.States, heddlev1.App_State(heddlev1.App_State_value[name]))
	}
	if slices.Contains(request.States, heddlev1.App_FINISHED) {
		request.States = append(request.States, heddlev1.App_ACCEPTED, heddlev1.App_RUNNING)
	}
	return request
}

func (q Query) selects(app *heddlev1.App) bool {
	among := func(wanted []string, value string) bool { return len(wanted) == 0 || slices.Contains(wanted, value) }
	return among(q.States, StateOf(app).String()) && among(q.FinalStatuses, app.FinalStatus.String()) && among(q.Users, app.User) &&
		(q.Name == "" || q.Name == app.Name) && q.Started.holds(app.SubmittedAtMs) && q.Finished.holds(app.FinishedAtMs)
}
