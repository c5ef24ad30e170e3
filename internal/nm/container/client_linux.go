package container

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"
)

// helloPatience is how long a keeper has to answer a new connection.
const helloPatience = time.Minute

// client is a NodeManager's connection to one keeper.
type client struct {
	socket  string
	channel *channel
	// gone is closed when the connection has ended.
	gone chan struct{}

	mu sync.Mutex
	// wards are the keeper's containers.
	wards map[string]*news
	// retired is set if the keeper gets no more containers, and is let go with its last.
	retired bool
}

// news is what has been heard of a container. Each field may be read once its channel is closed.
type news struct {
	started, ended chan struct{}
	identity       Identity
	result         Result
	// adopted is set once a Process stands for it.
	adopted bool
}

func newNews() *news { return &news{started: make(chan struct{}), ended: make(chan struct{})} }

func (n *news) hear(e event) {
	if e.Started != nil && !isClosed(n.started) {
		n.identity = *e.Started
		close(n.started)
	}
	if e.Ended != nil && !isClosed(n.ended) {
		n.result = *e.Ended
		close(n.ended)
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// socketAddress reaches a socket through its open directory, whose own path may be too long for an address.
func socketAddress(dir *os.File, name string) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), name)}
}

// meet reads a keeper's hello from a new connection, and goes on listening to it.
func meet(conn *net.UnixConn, socket string) (*client, hello, error) {
	c := &client{socket: socket, channel: newChannel(conn), gone: make(chan struct{}), wards: map[string]*news{}}
	var greeting hello
	err := errors.Join(conn.SetReadDeadline(time.Now().Add(helloPatience)), c.channel.receive(&greeting), conn.SetReadDeadline(time.Time{}))
	if err != nil {
		conn.Close()
		return nil, greeting, err
	}
	for _, e := range greeting.Containers {
		c.wards[e.Name] = newNews()
		c.wards[e.Name].hear(e)
	}
	go c.listen()
	return c, greeting, nil
}

func (c *client) listen() {
	defer close(c.gone)
	defer c.channel.close()
	for {
		var e event
		if c.channel.receive(&e) != nil {
			return
		}
		c.mu.Lock()
		if n := c.wards[e.Name]; n != nil {
			n.hear(e)
		}
		c.mu.Unlock()
	}
}

func (c *client) start(h Handle, spec Spec) (*news, error) {
	files := []*os.File{spec.Stdout, spec.Stderr}
	if n := spec.Namespaces; n != nil {
		files = append(files, n.mounts, n.ipc)
	}
	n := newNews()
	c.mu.Lock()
	c.wards[h.Name] = n
	c.mu.Unlock()
	return n, c.channel.send(request{Name: h.Name, Start: &startRequest{h, spec, len(files)}}, files...)
}

// adopt returns nil if the keeper does not have the container.
func (c *client) adopt(name string) *news {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.wards[name]
	if n != nil {
		n.adopted = true
	}
	return n
}

// stop and forget ignore failure, which gone reports.
func (c *client) stop(name string, grace time.Duration) {
	_ = c.channel.send(request{Name: name, Stop: &grace})
}

func (c *client) forget(name string) { c.dismiss(request{Name: name, Forget: true}) }

func (c *client) dismiss(r request) {
	_ = c.channel.send(r)
	c.mu.Lock()
	defer c.mu.Unlock()
	if delete(c.wards, r.Name); c.retired && len(c.wards) == 0 {
		c.hangUp()
	}
}

// retire ends the containers that nobody has adopted, since no record is left of them.
func (c *client) retire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.retired = true; len(c.wards) == 0 {
		c.hangUp()
	}
	for name, n := range c.wards {
		if !n.adopted {
			go func() {
				c.stop(name, 0)
				select {
				case <-n.ended:
					c.dismiss(request{Name: name, Forget: true, Unknown: true})
				case <-c.gone:
				}
			}()
		}
	}
}

func (c *client) hangUp() { c.channel.conn.Close() }

func (c *client) empty() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.wards) == 0
}
