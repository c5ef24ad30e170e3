package rest

import (
	"context"
	"encoding/json"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/yarn"
)

const maxBodyBytes = 64 << 10

var (
	appStates     = []string{"NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED", "RUNNING", "FINISHED", "FAILED", "KILLED"}
	finalStatuses = []string{"UNDEFINED", "SUCCEEDED", "FAILED", "KILLED", "ENDED"}
	deselectable  = []string{"resourceRequests", "timeouts", "appNodeLabelExpression", "amNodeLabelExpression", "resourceInfo"}
)

// appQuery is the parameters of /apps.
type appQuery struct {
	yarn.Query
	deselected []string
}

func parseAppQuery(query url.Values) (q appQuery, err error) {
	q.Users, q.Queues, q.Name = strings.Fields(query.Get("user")), strings.Fields(query.Get("queue")), query.Get("name")
	q.Types, q.Tags = values(query, "applicationTypes"), values(query, "applicationTags")
	query["states"] = slices.Concat(query["states"], query["state"])
	if q.States, err = choices(query, "states", appStates); err != nil {
		return q, err
	}
	if q.FinalStatuses, err = choices(query, "finalStatus", finalStatuses); err != nil {
		return q, err
	}
	if q.deselected, err = choices(query, "deSelects", deselectable); err != nil {
		return q, err
	}
	if q.Limit, err = number(query, "limit", 1, math.MaxInt64); err != nil {
		return q, err
	}
	if q.Started, err = parsePeriod(query, "startedTime"); err != nil {
		return q, err
	}
	q.Finished, err = parsePeriod(query, "finishedTime")
	return q, err
}

func parsePeriod(query url.Values, name string) (p yarn.Period, err error) {
	if p.Begin, err = number(query, name+"Begin", 0, 0); err != nil {
		return p, err
	}
	p.End, err = number(query, name+"End", p.Begin, math.MaxInt64)
	return p, err
}

func number(query url.Values, name string, least, unset int64) (int64, error) {
	text := query.Get(name)
	if text == "" {
		return unset, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < least {
		return 0, badRequest("%s must be a whole number, at least %d, not %q", name, least, text)
	}
	return n, nil
}

func (a API) apps(r *http.Request) (any, error) {
	query, err := parseAppQuery(r.URL.Query())
	if err != nil {
		return nil, err
	}
	writer, err := a.newAppWriter(r.Context(), query.deselected)
	if err != nil {
		return nil, err
	}
	chosen, err := query.List(r.Context(), a.Backend)
	if err != nil {
		return nil, err
	}
	return list{"apps", "app", func(yield func(any) bool) {
		for _, app := range chosen {
			if !yield(writer.app(app)) {
				return
			}
		}
	}}, a.Backend.AddWaits(r.Context(), chosen)
}

func (a API) statistics(r *http.Request) (any, error) {
	states, err := choices(r.URL.Query(), "states", appStates)
	if err != nil {
		return nil, err
	}
	if len(states) == 0 {
		states = appStates
	}
	types, kind := values(r.URL.Query(), "applicationTypes"), "*"
	if len(types) > 1 {
		return nil, badRequest("applicationTypes takes one type here, not %d", len(types))
	} else if len(types) == 1 {
		kind = strings.ToLower(types[0])
	}
	all, err := a.Backend.ListApps(r.Context(), &heddlev1.ListAppsRequest{Types: types})
	counts := map[string]int{}
	for _, app := range all.GetApps() {
		counts[yarn.StateOf(app).String()]++
	}
	var items []object
	for _, state := range states {
		items = append(items, object{"state": state, "type": kind, "count": counts[state]})
	}
	return object{"appStatInfo": object{"statItem": items}}, err
}

func (a API) find(ctx context.Context, id string) (*heddlev1.App, error) {
	if _, err := ids.ParseApp(id); err != nil {
		return nil, badRequest("%v", err)
	}
	return a.Backend.GetApp(ctx, &heddlev1.AppRequest{AppId: id, Waits: true})
}

func (a API) app(r *http.Request) (any, error) {
	deselected, err := choices(r.URL.Query(), "deSelects", deselectable)
	if err != nil {
		return nil, err
	}
	app, err := a.find(r.Context(), r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	writer, err := a.newAppWriter(r.Context(), deselected)
	if err != nil {
		return nil, err
	}
	return object{"app": writer.app(app)}, nil
}

func (a API) attempts(r *http.Request) (any, error) {
	app, err := a.find(r.Context(), r.PathValue("id"))
	return list{"appAttempts", "appAttempt", func(yield func(any) bool) {
		for _, attempt := range app.GetAttempts() {
			if !yield(object{
				"id": attempt.Number, "appAttemptId": attempt.Id, "appAttemptState": attempt.State.String(),
				"startTime": attempt.StartedAtMs, "finishedTime": attempt.FinishedAtMs,
				"containerId": attempt.ContainerId, "nodeId": attempt.NodeId, "nodeHttpAddress": attempt.NodeHttpAddress,
				"logsLink":         logsLink(a.BaseURL, app, attempt),
				"blacklistedNodes": "", "nodesBlacklistedBySystem": "", "exportPorts": "",
			}) {
				return
			}
		}
	}}, err
}

func (a API) state(r *http.Request) (any, error) {
	app, err := a.find(r.Context(), r.PathValue("id"))
	return object{"state": yarn.StateOf(app).String()}, err
}

func (a API) kill(w http.ResponseWriter, r *http.Request) {
	app, target, err := a.changeState(w, r)
	if err != nil {
		WriteError(w, err)
		return
	}
	code := http.StatusOK
	if !app.Ended() && yarn.StateOf(app).String() != target {
		code = http.StatusAccepted
		w.Header().Set("Location", a.BaseURL+r.URL.Path)
	}
	write(w, code, object{"state": yarn.StateOf(app).String()})
}

func (a API) changeState(w http.ResponseWriter, r *http.Request) (app *heddlev1.App, target string, err error) {
	var body struct{ State, Diagnostics string }
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBodyBytes)).Decode(&body); err != nil {
		return nil, "", badRequest(`the body must be JSON, such as {"state":"KILLED"}: %v`, err)
	}
	if app, err = a.find(r.Context(), r.PathValue("id")); err != nil {
		return nil, "", err
	}
	switch body.State {
	case "KILLED":
		app, err = a.Backend.KillApp(r.Context(), &heddlev1.KillRequest{AppId: app.Id, Diagnostics: body.Diagnostics})
	case yarn.StateOf(app).String():
	default:
		err = badRequest("the state can only be changed to KILLED, not to %q", body.State)
	}
	return app, body.State, err
}
