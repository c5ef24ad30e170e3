package rm

import (
	"crypto/rand"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	"heddle/internal/cluster"
	"heddle/internal/statepb"
	"heddle/internal/view"
)

// declinedInterval is how often one node is told of grants that were given back unlaunched. Nothing runs in them.
const declinedInterval = 100 * time.Millisecond

// route sends commands once they are durable. Leave to forget an exit or an application waits longer,
// until the history has the containers: after a crash, the node can then still report them.
func (s *nodeService) route(messages []cluster.NodeMessage, update *view.Update) {
	type leave struct {
		session *nodeSession
		command *heddlev1.NodeCommand
	}
	var held []leave
	for _, message := range messages {
		session, command := s.sessions[message.NodeID], message.Command
		if session == nil {
			continue
		}
		if len(command.Forget)+len(command.FinishedApps) > 0 {
			held = append(held, leave{session, &heddlev1.NodeCommand{Forget: command.Forget, FinishedApps: command.FinishedApps}})
			update.SaveNow = update.SaveNow || len(command.FinishedApps) > 0
			command.Forget, command.FinishedApps = nil, nil
		}
		if len(command.Stops) > 0 || proto.Size(command) > 0 {
			s.loop.afterStoring(func() { s.sendToNode(session, message) })
		}
	}
	if len(held) > 0 {
		update.Saved = func() {
			for _, l := range held {
				l.session.out.put(l.command, len(l.command.FinishedApps) > 0)
			}
		}
	}
}

// sendToNode gives each master its token, and sends the command.
func (s *nodeService) sendToNode(session *nodeSession, message cluster.NodeMessage) {
	command := message.Command
	for i, launch := range command.Launches {
		master := message.Masters[i]
		launch.Spec = proto.CloneOf(launch.Spec)
		if launch.Spec.Secrets == nil {
			launch.Spec.Secrets = map[string][]byte{}
		}
		launch.Spec.Secrets[heddlev1.MasterTokenFile] = []byte(s.authority.Bearer(auth.MasterToken, master.Attempt.String()))
		if master.Hadoop && s.Hooks.Hadoop != nil {
			s.Hooks.Hadoop.PrepareMaster(master.Attempt, launch.Spec)
		}
	}
	if len(command.Launches) == 0 && message.Declined > 0 && message.Declined == len(command.Stops) {
		session.out.putPaced(command, declinedInterval)
	} else {
		session.out.put(command, true)
	}
}

// mergeCommands takes the long lists over, where proto.Merge would copy each entry.
func mergeCommands(into, later *heddlev1.NodeCommand) {
	into.Stops, into.Forget = append(into.Stops, later.Stops...), append(into.Forget, later.Forget...)
	later.Stops, later.Forget = nil, nil
	proto.Merge(into, later)
}

// signContainer makes a container's token. It runs in the loop.
func (s *nodeService) signContainer(claims *heddlev1.ContainerClaims) []byte {
	var signer *auth.ContainerSigner
	if session := s.sessions[claims.NodeId]; session != nil {
		signer = session.signer
	} else {
		signer = auth.NewContainerSigner(s.authority.NodeKey(claims.NodeId))
	}
	token, err := signer.Sign(claims)
	if err != nil {
		panic(fmt.Sprintf("encode the claims of %s: %v", claims.ContainerId, err))
	}
	return token
}

// shutOut ends a removed node's stream, and replaces the join token. It runs in the loop.
func (s *nodeService) shutOut(id string) {
	if session := s.sessions[id]; session != nil {
		session.end(errRemoved(id))
	}
	join := &statepb.Join{Secret: rand.Text()}
	s.joinSecret.Store(&join.Secret)
	s.loop.put(joinKey, join)
}

// reconnectAll gives every node a new welcome, which lists the ResourceManagers.
func (s *nodeService) reconnectAll() {
	s.loop.post(func() {
		for _, session := range s.sessions {
			session.end(status.Error(codes.Unavailable, "the set of ResourceManagers has changed"))
		}
	})
}

// connection returns the way to a node's own service.
func (s *nodeService) connection(nodeID string) (*grpc.ClientConn, error) {
	session, err := peek(s.ctx, s.loop, func() (*nodeSession, error) {
		if session := s.sessions[nodeID]; session != nil {
			return session, nil
		}
		return nil, status.Errorf(codes.Unavailable, "node %s is not connected", nodeID)
	})
	if err != nil {
		return nil, err
	}
	return session.dial()
}
