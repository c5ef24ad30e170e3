package hadoop

import (
	"context"
	"crypto/hmac"
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	pb "heddle/internal/hadoop/hadooppb"
	"heddle/internal/hadoop/writable"
	"heddle/internal/hadoop/yarnlogs"
	"heddle/internal/ids"
)

const (
	// passLifetime lets one `yarn logs` read a large application.
	passLifetime = time.Hour
	sealBytes    = 16
)

// RouteLogs adds what `yarn logs` reads to the ResourceManager's web port.
func (g *Gateway) RouteLogs(handle func(pattern string, handler http.Handler)) {
	yarnlogs.NewServer(g.manager, logReaders{g}).Route(handle)
}

// containerWithLogs reports on a container. `yarn logs` asks for the logs of a running application at the web
// address of each container's node, and sends no credential, so that address is ours and holds a pass for just those logs.
func (g *Gateway) containerWithLogs(ctx context.Context, container *heddlev1.Container) *pb.ContainerReport {
	report := g.containerReport(container)
	claim := auth.Caller(ctx).TokenID + "." + strconv.FormatInt(time.Now().Add(passLifetime).Unix(), 10)
	report.NodeHttpAddress = new(g.config.Self.WebURL + yarnlogs.LivePath + claim + "." + g.seal(claim, appOf(report.Container.GetAttempt().GetApp())))
	return report
}

func (g *Gateway) seal(claim string, app ids.App) string {
	return base64.RawURLEncoding.EncodeToString(auth.Sign(g.key(), "log pass", []byte(claim+" "+app.String()))[:sealBytes])
}

// logReaders implements yarnlogs.Readers.
type logReaders struct{ *Gateway }

func (g logReaders) ByPass(pass string, app ids.App) (auth.Identity, error) {
	if parts := strings.Split(pass, "."); len(parts) == 3 && hmac.Equal([]byte(parts[2]), []byte(g.seal(parts[0]+"."+parts[1], app))) {
		if expiry, _ := strconv.ParseInt(parts[1], 10, 64); time.Now().Unix() < expiry {
			return g.manager.Identify(auth.UserToken, parts[0])
		}
	}
	return auth.Identity{}, status.Error(codes.Unauthenticated, "this address has expired, or is for another application")
}

func (g logReaders) ByToken(encoded string) (auth.Identity, error) {
	data, _ := base64.RawURLEncoding.DecodeString(strings.TrimRight(encoded, "="))
	if token, err := writable.ParseToken(data); err == nil && hmac.Equal(token.Password, password(g.key(), token.Identifier)) {
		if subject, err := subjectOf(token.Identifier, logAccess); err == nil {
			return g.manager.Identify(auth.UserToken, subject)
		}
	}
	return auth.Identity{}, status.Error(codes.Unauthenticated, `reading logs needs a token of this cluster's. To get one, run: eval "$(heddle hadoop env)"`)
}
