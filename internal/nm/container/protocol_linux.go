package container

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A NodeManager and a keeper exchange JSON values on a Unix socket. Start is
// only sent to a keeper of the same binary, and may change freely. All the rest
// is also spoken with the keepers of earlier releases: add fields, and change none.

// request is from a NodeManager, about the container called Name.
type request struct {
	Name  string        `json:"name"`
	Start *startRequest `json:"start,omitempty"`
	// Stop ends it, with this time from SIGTERM to SIGKILL.
	Stop *time.Duration `json:"stop_ns,omitempty"`
	// Forget says that its result is on record.
	Forget bool `json:"forget,omitempty"`
	// Unknown, with Forget, says that the NodeManager has no handle, and leaves its cgroups to the keeper.
	Unknown bool `json:"unknown,omitempty"`
}

// startRequest comes with descriptors: the two logs, then any namespaces.
type startRequest struct {
	Handle Handle
	Spec   Spec
	Files  int
}

// event is from a keeper, about the container called Name.
type event struct {
	Name    string    `json:"name"`
	Started *Identity `json:"started,omitempty"`
	Ended   *Result   `json:"ended,omitempty"`
}

// hello is a keeper's first message on each connection.
type hello struct {
	// Containers has the state of all that it has not been told to forget.
	Containers []event `json:"containers"`
	// Host is only read by the NodeManager that started the keeper.
	Host json.RawMessage `json:"host"`
}

// host is what a keeper found at its start.
type host struct {
	Abilities Abilities
	Parent    cgroupParent
}

// maxFiles is more than any request carries.
const maxFiles = 8

// channel is one end of a connection. Any goroutine may send, and one receives.
type channel struct {
	conn    *net.UnixConn
	sending sync.Mutex
	decoder *json.Decoder
	// arrived holds the descriptors of each message that has not claimed them yet.
	arrived [][]int
	control []byte
}

func newChannel(conn *net.UnixConn) *channel {
	c := &channel{conn: conn, control: make([]byte, unix.CmsgSpace(4*maxFiles))}
	c.decoder = json.NewDecoder(c)
	return c
}

func (c *channel) send(message any, files ...*os.File) error {
	content, err := json.Marshal(message)
	if err != nil {
		return err
	}
	var control []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, file := range files {
			fds[i] = int(file.Fd())
		}
		control = unix.UnixRights(fds...)
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	n, _, err := c.conn.WriteMsgUnix(content, control, nil)
	if err == nil && n < len(content) {
		_, err = c.conn.Write(content[n:])
	}
	return err
}

func (c *channel) receive(message any) error { return c.decoder.Decode(message) }

// Read feeds the decoder, and sets descriptors aside.
func (c *channel) Read(into []byte) (int, error) {
	n, controlBytes, flags, _, err := c.conn.ReadMsgUnix(into, c.control)
	if err != nil {
		return 0, err
	}
	if controlBytes > 0 || flags&unix.MSG_CTRUNC != 0 {
		// A process that has run out of descriptors gets too few, which claim reports.
		var fds []int
		if messages, _ := unix.ParseSocketControlMessage(c.control[:controlBytes]); len(messages) > 0 {
			fds, _ = unix.ParseUnixRights(&messages[0])
		}
		c.arrived = append(c.arrived, fds)
	}
	return n, nil
}

// claim returns the descriptors of the message that was just received.
func (c *channel) claim(count int) (fds []int, err error) {
	if len(c.arrived) > 0 {
		fds, c.arrived = c.arrived[0], c.arrived[1:]
	}
	if len(fds) != count {
		closeAll(fds)
		return nil, fmt.Errorf("the keeper cannot open its logs: %w", unix.EMFILE)
	}
	return fds, nil
}

// close is for the goroutine that receives.
func (c *channel) close() {
	c.conn.Close()
	for _, fds := range c.arrived {
		closeAll(fds)
	}
}

func closeAll(fds []int) {
	for _, fd := range fds {
		unix.Close(fd)
	}
}
