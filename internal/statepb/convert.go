// Package statepb holds the records that a ResourceManager stores, generated from
// proto/heddle/state, and converts between them and the API's messages. Conversions
// share slices and maps with their source. Enums have the same numbers on both sides.
package statepb

import (
	"heddle/api/heddlev1"
	"heddle/internal/ids"
)

func each[From, To any](list []From, convert func(From) To) []To {
	if len(list) == 0 {
		return nil
	}
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = convert(item)
	}
	return converted
}

// ResourceOf converts an amount, which may be nil.
func ResourceOf(r *heddlev1.Resource) *Resource {
	if r == nil {
		return nil
	}
	return &Resource{MemoryMib: r.MemoryMib, Vcores: r.Vcores, Named: r.Named}
}

// API undoes ResourceOf.
func (r *Resource) API() *heddlev1.Resource {
	if r == nil {
		return nil
	}
	return &heddlev1.Resource{MemoryMib: r.MemoryMib, Vcores: r.Vcores, Named: r.Named}
}

// TokenOf converts a token.
func TokenOf(t *heddlev1.Token) *Token {
	return &Token{Id: t.Id, User: t.User, Groups: t.Groups, Admin: t.Admin, ReadOnly: t.ReadOnly, CreatedAtMs: t.CreatedAtMs, ExpiresAtMs: t.ExpiresAtMs}
}

// API undoes TokenOf.
func (t *Token) API() *heddlev1.Token {
	return &heddlev1.Token{Id: t.Id, User: t.User, Groups: t.Groups, Admin: t.Admin, ReadOnly: t.ReadOnly, CreatedAtMs: t.CreatedAtMs, ExpiresAtMs: t.ExpiresAtMs}
}

// NodeOf converts what a node says about itself.
func NodeOf(n *heddlev1.NodeInfo) *Node {
	return &Node{
		Id: n.Id, HttpAddress: n.HttpAddress, Rack: n.Rack, Label: n.Label, Capacity: ResourceOf(n.Capacity),
		Version: n.Version, Enforcement: n.Enforcement, Features: n.Features,
	}
}

// API undoes NodeOf.
func (n *Node) API() *heddlev1.NodeInfo {
	return &heddlev1.NodeInfo{
		Id: n.Id, HttpAddress: n.HttpAddress, Rack: n.Rack, Label: n.Label, Capacity: n.Capacity.API(),
		Version: n.Version, Enforcement: n.Enforcement, Features: n.Features,
	}
}

// SpecOf converts a submission.
func SpecOf(s *heddlev1.AppSpec) *Spec {
	return &Spec{
		Name: s.Name, Type: s.Type, Queue: s.Queue, Priority: s.Priority, Tags: s.Tags,
		Master: launchOf(s.Master), MasterSize: ResourceOf(s.MasterSize), Unmanaged: s.Unmanaged, Hadoop: s.Hadoop,
		MaxAttempts: s.MaxAttempts, FailureWindowMs: s.FailureWindowMs, KeepContainers: s.KeepContainers, LifetimeMs: s.LifetimeMs,
		Label: s.Label, MasterLabel: s.MasterLabel, ExpectedSizes: each(s.ExpectedSizes, ResourceOf), ExpectedGangs: each(s.ExpectedGangs, askOf),
	}
}

// API undoes SpecOf.
func (s *Spec) API() *heddlev1.AppSpec {
	return &heddlev1.AppSpec{
		Name: s.Name, Type: s.Type, Queue: s.Queue, Priority: s.Priority, Tags: s.Tags,
		Master: s.Master.api(), MasterSize: s.MasterSize.API(), Unmanaged: s.Unmanaged, Hadoop: s.Hadoop,
		MaxAttempts: s.MaxAttempts, FailureWindowMs: s.FailureWindowMs, KeepContainers: s.KeepContainers, LifetimeMs: s.LifetimeMs,
		Label: s.Label, MasterLabel: s.MasterLabel, ExpectedSizes: each(s.ExpectedSizes, (*Resource).API), ExpectedGangs: each(s.ExpectedGangs, (*Ask).api),
	}
}

func askOf(a *heddlev1.Ask) *Ask {
	return &Ask{
		Priority: a.Priority, RequestId: a.RequestId, Size: ResourceOf(a.Size), Count: a.Count, Hosts: a.Hosts, Racks: a.Racks,
		Strict: a.Strict, Label: a.Label, Gang: a.Gang, TimeLimitMs: a.TimeLimitMs, Features: a.Features,
	}
}

func (a *Ask) api() *heddlev1.Ask {
	return &heddlev1.Ask{
		Priority: a.Priority, RequestId: a.RequestId, Size: a.Size.API(), Count: a.Count, Hosts: a.Hosts, Racks: a.Racks,
		Strict: a.Strict, Label: a.Label, Gang: a.Gang, TimeLimitMs: a.TimeLimitMs, Features: a.Features,
	}
}

func launchOf(l *heddlev1.LaunchSpec) *Launch {
	if l == nil {
		return nil
	}
	return &Launch{
		Argv: l.Argv, Shell: l.Shell, Env: l.Env, Files: each(l.Files, fileOf), Secrets: l.Secrets, ServiceData: l.ServiceData,
		MemoryOption: l.MemoryOption, Image: imageOf(l.Image),
	}
}

func (l *Launch) api() *heddlev1.LaunchSpec {
	if l == nil {
		return nil
	}
	return &heddlev1.LaunchSpec{
		Argv: l.Argv, Shell: l.Shell, Env: l.Env, Files: each(l.Files, (*ShippedFile).api), Secrets: l.Secrets, ServiceData: l.ServiceData,
		MemoryOption: l.MemoryOption, Image: l.Image.api(),
	}
}

func imageOf(i *heddlev1.Image) *Image {
	if i == nil {
		return nil
	}
	image := &Image{Reference: i.Reference, Mounts: each(i.Mounts, func(m *heddlev1.Mount) *Image_Mount {
		return &Image_Mount{Source: m.Source, Target: m.Target, Writable: m.Writable}
	})}
	if i.File != nil {
		image.File = fileOf(i.File)
	}
	if l := i.Login; l != nil {
		image.Login = &Image_Login{Username: l.Username, Password: l.Password, IdentityToken: l.IdentityToken, RegistryToken: l.RegistryToken}
	}
	return image
}

func (i *Image) api() *heddlev1.Image {
	if i == nil {
		return nil
	}
	image := &heddlev1.Image{Reference: i.Reference, Mounts: each(i.Mounts, func(m *Image_Mount) *heddlev1.Mount {
		return &heddlev1.Mount{Source: m.Source, Target: m.Target, Writable: m.Writable}
	})}
	if i.File != nil {
		image.File = i.File.api()
	}
	if l := i.Login; l != nil {
		image.Login = &heddlev1.RegistryLogin{Username: l.Username, Password: l.Password, IdentityToken: l.IdentityToken, RegistryToken: l.RegistryToken}
	}
	return image
}

func fileOf(f *heddlev1.ShippedFile) *ShippedFile {
	file := &ShippedFile{
		Name: f.Name, Archive: f.Archive, KeepArchive: f.KeepArchive, Executable: f.Executable, SizeBytes: f.SizeBytes, ModifiedAtMs: f.ModifiedAtMs,
	}
	switch source := f.Source.(type) {
	case *heddlev1.ShippedFile_Digest:
		file.Source = &ShippedFile_Digest{source.Digest}
	case *heddlev1.ShippedFile_Url:
		file.Source = &ShippedFile_Url{source.Url}
	case *heddlev1.ShippedFile_Content:
		file.Source = &ShippedFile_Content{source.Content}
	}
	return file
}

func (f *ShippedFile) api() *heddlev1.ShippedFile {
	file := &heddlev1.ShippedFile{
		Name: f.Name, Archive: f.Archive, KeepArchive: f.KeepArchive, Executable: f.Executable, SizeBytes: f.SizeBytes, ModifiedAtMs: f.ModifiedAtMs,
	}
	switch source := f.Source.(type) {
	case *ShippedFile_Digest:
		file.Source = &heddlev1.ShippedFile_Digest{Digest: source.Digest}
	case *ShippedFile_Url:
		file.Source = &heddlev1.ShippedFile_Url{Url: source.Url}
	case *ShippedFile_Content:
		file.Source = &heddlev1.ShippedFile_Content{Content: source.Content}
	}
	return file
}

// LifeOf converts the part of an application that does not come from its containers or the scheduler.
func LifeOf(a *heddlev1.App) *Life {
	life := &Life{
		Id: a.Id, Name: a.Name, Type: a.Type, User: a.User, Queue: a.Queue, Priority: a.Priority, Tags: a.Tags,
		State: Life_State(a.State), Result: Life_Result(a.FinalStatus), ExitCode: a.ExitCode, Diagnostics: a.Diagnostics,
		SubmittedAtMs: a.SubmittedAtMs, LaunchedAtMs: a.LaunchedAtMs, FinishedAtMs: a.FinishedAtMs, ExpiresAtMs: a.ExpiresAtMs,
		TrackingUrl: a.TrackingUrl, Unmanaged: a.Unmanaged, Label: a.Label, MasterLabel: a.MasterLabel,
		Attempts: each(a.Attempts, attemptOf), Nodes: UsedNodesOf(a.Nodes),
	}
	if a.Progress != nil {
		life.Progress = &Life_Progress{Fraction: a.Progress.Fraction, Message: a.Progress.Message}
	}
	return life
}

// API undoes LifeOf.
func (l *Life) API() *heddlev1.App {
	app := &heddlev1.App{
		Id: l.Id, Name: l.Name, Type: l.Type, User: l.User, Queue: l.Queue, Priority: l.Priority, Tags: l.Tags,
		State: heddlev1.App_State(l.State), FinalStatus: heddlev1.FinalStatus(l.Result), ExitCode: l.ExitCode, Diagnostics: l.Diagnostics,
		SubmittedAtMs: l.SubmittedAtMs, LaunchedAtMs: l.LaunchedAtMs, FinishedAtMs: l.FinishedAtMs, ExpiresAtMs: l.ExpiresAtMs,
		TrackingUrl: l.TrackingUrl, Unmanaged: l.Unmanaged, Label: l.Label, MasterLabel: l.MasterLabel,
		Attempts: each(l.Attempts, (*Attempt).api), Nodes: each(l.Nodes, (*UsedNode).api),
	}
	if l.Progress != nil {
		app.Progress = &heddlev1.Progress{Fraction: l.Progress.Fraction, Message: l.Progress.Message}
	}
	return app
}

func attemptOf(a *heddlev1.Attempt) *Attempt {
	return &Attempt{
		Id: a.Id, Number: a.Number, State: Attempt_State(a.State), ContainerId: a.ContainerId, NodeId: a.NodeId, NodeHttpAddress: a.NodeHttpAddress,
		StartedAtMs: a.StartedAtMs, FinishedAtMs: a.FinishedAtMs, ExitCode: a.ExitCode, Diagnostics: a.Diagnostics,
		Host: a.Host, RpcPort: a.RpcPort, TrackingUrl: a.TrackingUrl,
	}
}

func (a *Attempt) api() *heddlev1.Attempt {
	return &heddlev1.Attempt{
		Id: a.Id, Number: a.Number, State: heddlev1.Attempt_State(a.State), ContainerId: a.ContainerId, NodeId: a.NodeId, NodeHttpAddress: a.NodeHttpAddress,
		StartedAtMs: a.StartedAtMs, FinishedAtMs: a.FinishedAtMs, ExitCode: a.ExitCode, Diagnostics: a.Diagnostics,
		Host: a.Host, RpcPort: a.RpcPort, TrackingUrl: a.TrackingUrl,
	}
}

// UsedNodesOf converts an application's nodes. Where thousands of them say too much
// about their logs, it leaves that out: one record that etcd refuses would stop the cluster.
func UsedNodesOf(nodes []*heddlev1.AppNode) []*UsedNode {
	room := 256 << 10
	return each(nodes, func(n *heddlev1.AppNode) *UsedNode {
		logs := &UsedNode_Logs{State: UsedNode_Logs_State(n.Logs.GetState())}
		if room -= len(n.Logs.GetDiagnostics()); room >= 0 {
			logs.Diagnostics = n.Logs.GetDiagnostics()
		}
		return &UsedNode{NodeId: n.NodeId, Logs: logs}
	})
}

func (n *UsedNode) api() *heddlev1.AppNode {
	return &heddlev1.AppNode{
		NodeId: n.NodeId,
		Logs:   &heddlev1.LogStatus{State: heddlev1.LogStatus_State(n.Logs.GetState()), Diagnostics: n.Logs.GetDiagnostics()},
	}
}

// ID returns the ID of a container of app.
func (c *Container) ID(app ids.App) ids.Container {
	return ids.Container{Attempt: ids.Attempt{App: app, Number: c.Attempt}, Epoch: c.Epoch, Seq: c.Number}
}

// ContainerOf converts an ended container whose ID has been read.
func ContainerOf(id ids.Container, c *heddlev1.Container) *Container {
	return &Container{
		Attempt: id.Attempt.Number, Epoch: id.Epoch, Number: id.Seq, NodeId: c.NodeId, NodeHttpAddress: c.NodeHttpAddress,
		Size: ResourceOf(c.Size), Priority: c.Priority, RequestId: c.RequestId,
		GrantedAtMs: c.GrantedAtMs, StartedAtMs: c.StartedAtMs, FinishedAtMs: c.FinishedAtMs, ExitCode: c.ExitCode, Diagnostics: c.Diagnostics,
		PeakMemoryBytes: c.Usage.GetPeakMemoryBytes(), CpuMs: c.Usage.GetCpuMs(),
	}
}

// API undoes ContainerOf.
func (c *Container) API(app ids.App) *heddlev1.Container {
	return &heddlev1.Container{
		Id: c.ID(app).String(), State: heddlev1.Container_COMPLETE, NodeId: c.NodeId, NodeHttpAddress: c.NodeHttpAddress,
		Size: c.Size.API(), Priority: c.Priority, RequestId: c.RequestId,
		GrantedAtMs: c.GrantedAtMs, StartedAtMs: c.StartedAtMs, FinishedAtMs: c.FinishedAtMs, ExitCode: c.ExitCode, Diagnostics: c.Diagnostics,
		Usage: &heddlev1.Usage{PeakMemoryBytes: c.PeakMemoryBytes, CpuMs: c.CpuMs},
	}
}
