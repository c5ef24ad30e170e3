package client

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"heddle/internal/retry"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"
)

// OutagePatience is how long watching, following logs and Persist wait for a ResourceManager to come back.
const OutagePatience = 15 * time.Minute

const (
	// A single call waits this long for a ResourceManager that refuses connections,
	// and this long for one that is silent, which may only be busy.
	refusedPatience = 2 * time.Second
	silentPatience  = 8 * time.Second
	// Where there are several, none answers during a failover.
	failoverPatience = 10 * time.Second

	retryPause = 100 * time.Millisecond
	// A call that lasted this long had a working ResourceManager: its failure starts a new outage.
	steadyCall = 5 * time.Second
)

// plainError is a gRPC status whose text is only its message.
type plainError struct{ status *status.Status }

func (e plainError) Error() string              { return e.status.Message() }
func (e plainError) GRPCStatus() *status.Status { return e.status }

var errStreamEnded = plainError{status.New(codes.Unavailable, "the ResourceManager ended the call early")}

// Persist repeats call for as long as it fails because no ResourceManager
// serves, up to OutagePatience at a stretch. Repeating it must be harmless.
func (c *Client) Persist(ctx context.Context, call func() error) error {
	c.awaitConnection(ctx, OutagePatience)
	return c.retry(ctx, OutagePatience, call)
}

// retry gives up at once on a cluster that it has never reached: that is more likely a mistake than an outage.
func (c *Client) retry(ctx context.Context, patience time.Duration, call func() error) error {
	var giveUp time.Time
	for {
		started := time.Now()
		err := call()
		if status.Code(err) != codes.Unavailable || !c.reached.Load() {
			return err
		}
		if giveUp.IsZero() || time.Since(started) > steadyCall {
			giveUp = time.Now().Add(patience)
			if c.OnOutage != nil {
				c.OnOutage(err)
			}
		}
		if err := retry.Sleep(ctx, retryPause); err != nil {
			return err
		}
		if time.Now().After(giveUp) || !c.awaitConnection(ctx, time.Until(giveUp)) {
			return err
		}
	}
}

func (c *Client) awaitConnection(ctx context.Context, limit time.Duration) bool {
	return c.awaitState(ctx, limit, connectivity.Ready)
}

// awaitState reports whether the connection came to one of the wanted states in time.
func (c *Client) awaitState(ctx context.Context, limit time.Duration, wanted ...connectivity.State) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		state := c.conn.GetState()
		switch state {
		case connectivity.Ready:
			c.reached.Store(true)
		case connectivity.Idle:
			c.conn.Connect()
		case connectivity.Shutdown:
			return true
		}
		if slices.Contains(wanted, state) {
			return true
		}
		if !c.conn.WaitForStateChange(ctx, state) {
			return false
		}
	}
}

// prepare gives the connection a moment. After a refusal the call itself goes on to fail, with the cause.
func (c *Client) prepare(ctx context.Context) error {
	patience := refusedPatience
	if len(c.config.RM) > 1 {
		patience = failoverPatience
	}
	if c.awaitConnection(ctx, patience) ||
		c.awaitState(ctx, silentPatience-refusedPatience, connectivity.Ready, connectivity.TransientFailure) {
		return nil
	}
	if ctx.Err() != nil {
		return plainError{status.FromContextError(ctx.Err())}
	}
	return c.unreachable("it does not answer")
}

func (c *Client) unreachable(cause string) error {
	return plainError{status.Newf(codes.Unavailable, "cannot reach the ResourceManager at %s: %s", strings.Join(c.config.RM, " or "), cause)}
}

// transportFailure picks the cause out of gRPC's account of a failed connection.
const transportFailure = `^(?:connection error: desc = "|closing transport due to: |error reading from server: )` +
	`(?:transport: (?:Error while dialing|authentication handshake failed): )?(?:dial tcp(?: [^ ]*)?: (?:connect: )?)?(.*?)"?$`

func (c *Client) explain(err error) error {
	s, ok := status.FromError(err)
	if err == nil || !ok {
		return err
	}
	if s.Code() == codes.Unavailable {
		if match := regexp.MustCompile(transportFailure).FindStringSubmatch(s.Message()); match != nil {
			return c.unreachable(match[1])
		}
	}
	return plainError{s}
}

func (c *Client) interceptCall(ctx context.Context, method string, request, reply any,
	conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if err := c.prepare(ctx); err != nil {
		return err
	}
	return c.explain(invoke(ctx, method, request, reply, conn, options...))
}

func (c *Client) interceptStream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn,
	method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	if err := c.prepare(ctx); err != nil {
		return nil, err
	}
	stream, err := open(ctx, desc, conn, method, options...)
	if err != nil {
		return nil, c.explain(err)
	}
	return plainStream{stream, c}, nil
}

type plainStream struct {
	grpc.ClientStream
	client *Client
}

func (s plainStream) SendMsg(m any) error { return s.client.explain(s.ClientStream.SendMsg(m)) }
func (s plainStream) RecvMsg(m any) error { return s.client.explain(s.ClientStream.RecvMsg(m)) }
