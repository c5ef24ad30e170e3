package nm

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/nm/container"
	"heddle/internal/nm/dirs"
	"heddle/internal/nm/logs"
	"heddle/internal/nm/service"
)

// tenants gives applications what their containers share on the node, and takes it away at their end.
type tenants struct {
	config   *Config
	log      logger
	nodeID   string
	services []Service
	accounts *accounts
	disks    *disks
	shm      *sharedMemory
	logs     *logs.Collector
	roster   *roster
}

// prepare makes ready for one of an application's launches, and returns what the services answer.
func (n *tenants) prepare(p *app, user string, serviceData map[string][]byte) (map[string][]byte, error) {
	if err := n.checkServices(serviceData); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.Evicted != "" {
		return nil, cannotStart(exitKilled, "the container was refused: its application's files on this node were deleted, since %s", p.Evicted)
	}
	changed := !p.prepared
	if !p.prepared {
		if err := n.settle(p, user); err != nil {
			return nil, err
		}
	}
	for _, s := range n.services {
		if data, has := serviceData[s.Name()]; has && !bytes.Equal(data, p.ServiceData[s.Name()]) {
			p.ServiceData[s.Name()], changed = data, true
		}
	}
	if changed {
		if err := p.write(journalLine{App: &p.appRecord}); err != nil {
			return nil, status.Error(codes.Internal, err.Error())
		}
	}
	if err := n.isolate(p); err != nil {
		return nil, status.Error(codes.Internal, err.Error())
	}
	return n.tellServices(p)
}

// isolate gives an application its own shared memory, if the node can and it has none yet. It needs p.mu.
func (n *tenants) isolate(p *app) error {
	if p.namespaces != nil {
		return nil
	}
	var adopted container.Handle
	n.roster.change(func() {
		for _, t := range p.tasks {
			if t.process != nil {
				adopted = t.Process
			}
		}
	})
	// Earlier launches read the field without the lock, so it is written at most once.
	namespaces, err := n.shm.open(p.id, adopted)
	if namespaces != nil {
		p.namespaces = namespaces
	}
	return err
}

// settle gives an application its account and directories.
func (n *tenants) settle(p *app, user string) error {
	as, err := n.accounts.of(user)
	if err != nil {
		return status.Errorf(codes.PermissionDenied, "node %s refuses the container: %v", n.nodeID, err)
	}
	var made []string
	problems := []error{errors.New("no local directory is usable")}
	for _, root := range n.disks.usable() {
		if err := cmp.Or(as.Reach(n.config.DataDir), as.Reach(root)); err != nil {
			return status.Errorf(codes.PermissionDenied, "node %s cannot run the container: %v", n.nodeID, err)
		}
		dir := filepath.Join(root, p.id.String())
		scratch := filepath.Join(dir, scratchName)
		if err := cmp.Or(dirs.Make(dir, dirs.Passable), dirs.Make(scratch, 0o700), as.Give(scratch)); err != nil {
			problems = append(problems, err)
			continue
		}
		made = append(made, dir)
	}
	if len(made) == 0 {
		return status.Error(codes.Internal, errors.Join(problems...).Error())
	}
	p.appRecord, p.prepared = appRecord{User: user, Account: as, Dirs: made, ServiceData: map[string][]byte{}}, true
	return nil
}

func (n *tenants) tellServices(p *app) (map[string][]byte, error) {
	answers := map[string][]byte{}
	for _, s := range n.services {
		answer, err := s.AddApp(service.App{
			ID: p.id, User: p.User, UID: p.Account.UID, LocalDirs: p.scratchDirs(), Data: p.ServiceData[s.Name()],
		})
		if err != nil {
			return nil, status.Errorf(codes.InvalidArgument, "the service %s refuses the container: %v", s.Name(), err)
		}
		if answer != nil {
			answers[s.Name()] = answer
		}
	}
	return answers, nil
}

// finish ends an application's containers, and then removes all that it left.
func (n *tenants) finish(id ids.App, epoch int64) {
	p, known := n.roster.finishApp(id, epoch)
	if !known {
		n.logs.FinishApp(id)
	}
	if p == nil {
		return
	}
	for _, t := range n.roster.runningOf(p) {
		n.roster.stopTask(t, &heddlev1.Exit{Code: heddlev1.ExitAppFinished, Diagnostics: "its application had ended"})
	}
	go n.remove(p)
}

func (n *tenants) remove(p *app) {
	defer n.roster.dropApp(p)
	p.work.Wait()
	n.logs.FinishApp(p.id)
	for _, s := range n.services {
		s.RemoveApp(p.id)
	}
	p.close()
	for _, dir := range append(slices.Clone(p.Dirs), n.shm.dirOf(p.id)) {
		n.log.warn(fmt.Sprint("remove the files of ", p.id), dirs.Remove(dir))
	}
	n.log.warn(fmt.Sprint("remove the journal of ", p.id), os.RemoveAll(filepath.Join(n.roster.journals, p.id.String())))
}

// bar keeps an application from launching anything more here, ahead of the loss of its files.
func (n *tenants) bar(p *app, why string) (scratch []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.Evicted = why
	n.log.warn("record an eviction", p.write(journalLine{App: &p.appRecord}))
	return p.scratchDirs()
}
