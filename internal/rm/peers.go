package rm

import (
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"heddle/internal/store"
)

// peers knows the ResourceManagers of a cluster that has several.
type peers struct {
	*leadership
	list atomic.Pointer[[]store.Peer]
}

// Peers lists every ResourceManager that has led or stood by.
func (p *peers) Peers() []store.Peer {
	if list := p.list.Load(); list != nil {
		return *list
	}
	return nil
}

// Addresses lists where they serve gRPC.
func (p *peers) Addresses() (addresses []string) {
	for _, peer := range p.Peers() {
		addresses = append(addresses, peer.Address)
	}
	return addresses
}

// PeerPorts lists every address on which one of them listens.
func (p *peers) PeerPorts() (addresses []string) {
	for _, peer := range p.Peers() {
		addresses = append(addresses, peer.Address, peer.WebAddress, peer.HadoopAddress)
	}
	return addresses
}

// followPeers keeps the list up to date, and calls changed when it is different.
func (p *peers) followPeers(changed func()) {
	if p.opts.Store.Kind() != "etcd" {
		return
	}
	refresh := func() {
		list, err := p.opts.Store.Peers(p.ctx)
		if err != nil {
			p.log.Debug("cannot list the ResourceManagers", zap.Error(err))
		} else if old := p.list.Swap(&list); old != nil && !slices.Equal(*old, list) {
			changed()
		}
	}
	refresh()
	p.every(time.Second, refresh)
}
