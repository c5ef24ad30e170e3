package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/colinmarc/hdfs/v2"
	"google.golang.org/protobuf/encoding/protowire"
)

const (
	// exclusionTime is also Hadoop's. By then the NameNode knows of a dead DataNode itself.
	exclusionTime = 10 * time.Minute
	probeTime     = 3 * time.Second
)

// Fields of Hadoop's messages.
const (
	addBlockPathField     = 1 // AddBlockRequestProto
	addBlockExcludedField = 4
	addedBlockField       = 1 // AddBlockResponseProto
	blockNodesField       = 3 // LocatedBlockProto
	nodeIDField           = 1 // DatanodeInfoProto
	nodeIPField           = 1 // DatanodeIDProto
	nodeHostField         = 2
	nodePortField         = 4
)

// dataNodes keeps failed DataNodes out of new blocks. The NameNode goes on offering one for ten minutes
// after it has died, unless a client asks it not to. The HDFS client cannot, so nameNodeConn does it.
type dataNodes struct {
	byName bool

	mu sync.Mutex
	// pipelines holds the nodes of the latest block of each file that is being written.
	pipelines map[string][]dataNode
	excluded  map[string]dataNode
}

type dataNode struct {
	address string
	// info is the NameNode's own description.
	info     []byte
	failedAt time.Time
}

// exclude adds the excluded nodes to a request for a block.
func (d *dataNodes) exclude(request []byte) []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.excluded, func(_ string, node dataNode) bool { return time.Since(node.failedAt) > exclusionTime })
	for _, node := range d.excluded {
		request = protowire.AppendBytes(protowire.AppendTag(request, addBlockExcludedField, protowire.BytesType), node.info)
	}
	return request
}

// remember takes the reply to a request for a block.
func (d *dataNodes) remember(file string, reply []byte) {
	var pipeline []dataNode
	for _, info := range fields(field(reply, addedBlockField), blockNodesField) {
		id := field(info, nodeIDField)
		host := field(id, nodeIPField)
		if d.byName {
			host = field(id, nodeHostField)
		}
		port, _ := protowire.ConsumeVarint(field(id, nodePortField))
		pipeline = append(pipeline, dataNode{address: net.JoinHostPort(string(host), strconv.FormatUint(port, 10)), info: slices.Clone(info)})
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.pipelines == nil {
		d.pipelines, d.excluded = map[string][]dataNode{}, map[string]dataNode{}
	}
	if d.pipelines[file] = pipeline; pipeline == nil {
		clear(d.excluded) // Perhaps no other node is left, and these may be back.
	}
}

func (d *dataNodes) forget(file string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.pipelines, file)
}

// learn excludes the nodes that made a write fail.
func (d *dataNodes) learn(ctx context.Context, file string, cause error) {
	d.mu.Lock()
	pipeline := d.pipelines[file]
	d.mu.Unlock()
	if !errors.Is(cause, hdfs.ErrWritePipelineFailed) || len(pipeline) == 0 {
		return
	}
	failed := make([]bool, len(pipeline))
	var probes sync.WaitGroup
	for i, node := range pipeline {
		probes.Go(func() { failed[i] = !answers(ctx, node.address) })
	}
	probes.Wait()
	if !slices.Contains(failed, true) {
		failed[blamedIndex(cause, len(pipeline))] = true
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for i, node := range pipeline {
		if node.failedAt = time.Now(); failed[i] {
			d.excluded[node.address] = node
		}
	}
}

// blamedIndex is the node that an acknowledgement names, or else the first. The client tells it only as text.
func blamedIndex(cause error, nodes int) (index int) {
	_, rest, _ := strings.Cut(cause.Error(), "(datanode ")
	_, _ = fmt.Sscan(strings.Replace(rest, ",", " ", 1), &index)
	return min(max(index, 0), nodes-1)
}

// answers ends its side of a new connection. A DataNode that runs then ends its own; one that hangs does not.
func answers(ctx context.Context, address string) bool {
	conn, err := dialServer(probeTime)(ctx, "tcp", address)
	if err != nil {
		return false
	}
	defer conn.Close()
	if err := conn.(watchedConn).Conn.(*net.TCPConn).CloseWrite(); err != nil {
		return false
	}
	_, err = conn.Read(make([]byte, 1))
	return err == nil || errors.Is(err, io.EOF)
}

// fields returns each value of one field of a protobuf message, as far as it is well formed.
func fields(message []byte, want protowire.Number) (values [][]byte) {
	for len(message) > 0 {
		number, kind, length := protowire.ConsumeField(message)
		if length < 0 {
			break
		}
		if number == want {
			_, _, tag := protowire.ConsumeTag(message)
			value := message[tag:length]
			if kind == protowire.BytesType {
				value, _ = protowire.ConsumeBytes(value)
			}
			values = append(values, value)
		}
		message = message[length:]
	}
	return values
}

func field(message []byte, want protowire.Number) []byte {
	if values := fields(message, want); len(values) > 0 {
		return values[0]
	}
	return nil
}
