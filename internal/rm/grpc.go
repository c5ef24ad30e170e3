package rm

import (
	"context"
	"strings"

	grpcprom "github.com/grpc-ecosystem/go-grpc-middleware/providers/prometheus"
	middleware "github.com/grpc-ecosystem/go-grpc-middleware/v2"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1/heddlerpc"
	"heddle/internal/auth"
	"heddle/internal/wire"
)

// GRPC returns a gRPC server for the three services. It is called once.
func (s *Server) GRPC() *grpc.Server {
	measured := grpcprom.NewServerMetrics()
	s.opts.Registry.MustRegister(measured)
	recovered := recovery.WithRecoveryHandler(func(cause any) error {
		s.log.Error("a call panicked", zap.Any("cause", cause), zap.Stack("stack"))
		return status.Error(codes.Internal, "the ResourceManager failed; its log has the cause")
	})
	server := wire.NewServer(auth.ServerTLS(s.authority.Fingerprint(), s.authority.Certificate),
		grpc.ChainUnaryInterceptor(measured.UnaryServerInterceptor(), recovery.UnaryServerInterceptor(recovered), s.admitUnary),
		grpc.ChainStreamInterceptor(measured.StreamServerInterceptor(), recovery.StreamServerInterceptor(recovered), s.admitStream),
	)
	heddlerpc.RegisterClientServiceServer(server, s)
	heddlerpc.RegisterMasterServiceServer(server, s)
	heddlerpc.RegisterNodeServiceServer(server, s)
	return server
}

func (s *Server) admitUnary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	ctx, err := s.admit(ctx, info.FullMethod)
	if err != nil {
		return nil, err
	}
	return handler(ctx, req)
}

func (s *Server) admitStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	ctx, err := s.admit(stream.Context(), info.FullMethod)
	if err != nil {
		return err
	}
	wrapped := middleware.WrapServerStream(stream)
	wrapped.WrappedContext = ctx
	return handler(service, wrapped)
}

var nodeMethods = "/" + heddlerpc.NodeService_ServiceDesc.ServiceName + "/"

// admit authenticates a call and counts it against its user's rate.
// The NodeService goes by certificates, which its methods check.
func (s *Server) admit(ctx context.Context, method string) (context.Context, error) {
	if strings.HasPrefix(method, nodeMethods) {
		return ctx, nil
	}
	header := metadata.ValueFromIncomingContext(ctx, "authorization")
	if len(header) != 1 {
		return nil, status.Error(codes.Unauthenticated, "this call needs a token; an admin makes one with 'heddle token create'")
	}
	caller, err := s.Authenticate(strings.TrimPrefix(header[0], "Bearer "))
	return auth.WithIdentity(ctx, caller), err
}
