package storage

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"heddle/internal/retry"
)

// dialed holds every address that the package has connected to.
var dialed sync.Map

// TestMain keeps the tests on loopback, whatever the environment holds, and shortens their waits.
func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if upper := strings.ToUpper(name); strings.Contains(upper, "AWS_") || strings.HasSuffix(upper, "_PROXY") {
			os.Unsetenv(name)
		}
	}
	connect = func(dialer *net.Dialer, ctx context.Context, network, address string) (net.Conn, error) {
		if target, err := netip.ParseAddrPort(address); err != nil || !target.Addr().IsLoopback() {
			return nil, errors.New("a test may connect only to loopback, not to " + address)
		}
		dialed.Store(address, true)
		return dialer.DialContext(ctx, network, address)
	}
	outagePolicy = retry.Policy{First: time.Millisecond, Max: 5 * time.Millisecond, Patience: time.Minute}
	firstAnswerPatience = 100 * time.Millisecond
	requestTries, minio.DefaultRetryUnit, minio.DefaultRetryCap = 1, time.Millisecond, time.Millisecond
	os.Exit(m.Run())
}
