package run

import (
	"cmp"
	"context"
	"io"
	"log"
	"maps"
	"strconv"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/appmaster"
	"heddle/api/heddlev1"
)

type master struct {
	*appmaster.Master
	ask    *heddlev1.Ask
	launch *heddlev1.LaunchSpec
	tasks  *tasks
	log    *log.Logger
}

// Master is the ApplicationMaster. It runs the job that AppSpec left in its directory, and logs to out.
func Master(ctx context.Context, out io.Writer) (err error) {
	m := &master{ask: &heddlev1.Ask{}, launch: &heddlev1.LaunchSpec{}, log: log.New(out, "", log.LstdFlags|log.Lmicroseconds)}
	if err := cmp.Or(readMessage(askFile, m.ask), readMessage(launchFile, m.launch)); err != nil {
		return err
	}
	if m.Master, err = appmaster.Register(ctx, appmaster.Options{}); err != nil {
		return err
	}
	defer m.Close()
	m.tasks = newTasks(m.ask.Count, m.ask.Gang)
	m.Ask(m.ask)
	for !m.tasks.done() {
		progress := m.tasks.progress()
		m.SetProgress(progress.Fraction, progress.Message)
		news, err := m.Next(ctx)
		if status.Code(err) == codes.InvalidArgument {
			// Another attempt would be refused the same ask.
			return m.Finish(ctx, &heddlev1.FinishRequest{Status: heddlev1.FinalStatus_FAILED, Diagnostics: err.Error()})
		}
		if err != nil {
			return err
		}
		m.handle(news)
	}
	return m.Finish(ctx, m.tasks.result())
}

func (m *master) handle(news appmaster.News) {
	for _, grant := range news.Grants {
		index := m.tasks.start(grant.ContainerId)
		m.log.Printf("index %d starts in %s on %s", index, grant.ContainerId, grant.NodeId)
		m.Launch(grant, m.launchSpec(index))
	}
	asked := m.tasks.waiting()
	for _, exit := range news.Exits {
		m.log.Printf("index %d: %s", m.tasks.running[exit.ContainerId], describe(exit))
		for _, other := range m.tasks.end(exit) {
			m.Release(other)
		}
	}
	for _, wait := range news.Impossible {
		m.log.Printf("waiting: %s", wait.Message)
	}
	m.ask.Count = m.tasks.waiting()
	if m.ask.Count != asked {
		m.Ask(m.ask)
	}
}

func (m *master) launchSpec(index int32) *heddlev1.LaunchSpec {
	env := map[string]string{}
	maps.Copy(env, m.launch.Env)
	env[EnvIndex], env[EnvCount] = strconv.Itoa(int(index)), strconv.Itoa(int(m.tasks.count))
	return &heddlev1.LaunchSpec{Argv: m.launch.Argv, Env: env, Files: m.launch.Files, Secrets: m.launch.Secrets, Image: m.launch.Image}
}
