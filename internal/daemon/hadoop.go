package daemon

import (
	"context"
	"fmt"
	"net"

	"heddle/internal/hadoop"
	"heddle/internal/hadoop/site"
	"heddle/internal/rm"
	"heddle/internal/store"
	"heddle/internal/web"
)

// defaultHadoopPort is where YARN's clients expect a ResourceManager.
const defaultHadoopPort = 8032

// hadoopGateway is what the gateway keeps from one leadership to the next.
type hadoopGateway struct {
	site map[string][]byte
	port int
	// listener is nil while standing by.
	listener net.Listener
}

// prepareHadoop reads the operator's Hadoop configuration and takes the gateway's port, if it is on.
func (d *RM) prepareHadoop(host string) (err error) {
	if !d.config.Hadoop {
		return nil
	}
	if dir := d.config.HadoopConfDir; dir != "" {
		if d.hadoop.site, err = site.ReadDir(dir); err != nil {
			return fmt.Errorf("hadoop_conf_dir: %w", err)
		}
	}
	if d.config.Port != 0 || d.config.HadoopPort != defaultHadoopPort {
		d.hadoop.port = d.config.HadoopPort
	}
	if err := d.listenHadoop(); err != nil {
		return err
	}
	d.hadoop.port = portOf(d.hadoop.listener)
	d.self.HadoopAddress = hostPort(host, d.hadoop.port)
	return nil
}

func (d *RM) listenHadoop() (err error) {
	if d.hadoop.listener == nil {
		d.hadoop.listener, err = d.listen(d.hadoop.port, "--hadoop-port")
	}
	return err
}

// attachHadoop hooks the gateway into server, and returns what serves it.
func (d *RM) attachHadoop(ctx context.Context, server *rm.Server, pages *web.Server) (serve func(), err error) {
	if !d.config.Hadoop {
		return func() {}, nil
	}
	peers := func() (addresses []hadoop.Address) {
		for _, peer := range server.Peers() {
			addresses = append(addresses, d.hadoopAddress(peer))
		}
		return addresses
	}
	issuer, err := hadoop.NewIssuer(hadoop.Config{
		Self: d.hadoopAddress(d.self), Peers: peers, Site: d.hadoop.site, MaxAttempts: d.config.MaxAttempts, QueueFile: d.config.queueFile,
	}, server.Authority())
	if err != nil {
		return nil, fmt.Errorf("hadoop_conf_dir %s: %w", d.config.HadoopConfDir, err)
	}
	if err := d.listenHadoop(); err != nil {
		return nil, err
	}
	server.Hooks.Hadoop = issuer
	gateway, listener := hadoop.NewGateway(issuer, server, d.log.Named("hadoop")), d.hadoop.listener
	gateway.RouteLogs(pages.Handle)
	return func() { gateway.Serve(ctx, listener) }, nil
}

func (d *RM) hadoopAddress(peer store.Peer) hadoop.Address {
	return hadoop.Address{IPC: peer.HadoopAddress, WebURL: d.config.Web.Scheme() + "://" + peer.WebAddress}
}
