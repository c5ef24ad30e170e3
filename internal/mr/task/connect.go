package task

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	"heddle/internal/mr/job"
	"heddle/internal/retry"
)

// A worker opens with a greeting of fixed size: the job's secret, a space, and its container's ID.
const (
	greetingSize   = 160
	connectTimeout = time.Minute
)

// ContainerHost describes the container that this process runs in.
func ContainerHost() (*Host, error) {
	secret, err := os.ReadFile(job.SecretFile)
	notice, dirErr := filepath.Abs(heddlev1.StopNotice)
	return &Host{
		Node: os.Getenv(heddlev1.EnvNodeID), CA: os.Getenv(heddlev1.EnvCA), Secret: string(secret),
		LocalDirs: strings.Split(os.Getenv(heddlev1.EnvLocalDirs), ","), Log: os.Stderr, Contained: true,
		Cgroups: filepath.SplitList(os.Getenv(heddlev1.EnvCgroups)), StopNotice: notice,
	}, errors.Join(err, dirErr)
}

// Main is a worker, in its container. ctx ends when the container is told to stop.
func Main(ctx context.Context, load Loader) error {
	host, err := ContainerHost()
	if err != nil {
		return err
	}
	conn, err := dial(ctx, os.Getenv(job.EnvMaster), host.Secret, os.Getenv(heddlev1.EnvContainerID))
	if err != nil {
		return fmt.Errorf("reach the ApplicationMaster: %w", err)
	}
	return Work(ctx, conn, host, load)
}

func dial(ctx context.Context, master, secret, containerID string) (net.Conn, error) {
	address, fingerprint, _ := strings.Cut(master, " ")
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: connectTimeout}, Config: auth.ClientTLS(fingerprint, auth.ResourceManager, nil)}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	if _, err := fmt.Fprintf(conn, "%-*s", greetingSize, secret+" "+containerID); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// Listen accepts workers that know secret, for as long as the process lives, and returns
// the value of job.EnvMaster. The ApplicationMaster is the authority for its own certificate.
func Listen(host, secret string, attend func(containerID string, conn io.ReadWriteCloser)) (string, error) {
	keys, err := auth.NewKeys()
	if err != nil {
		return "", err
	}
	authority, err := auth.NewAuthority(keys, auth.DefaultLifetime)
	if err != nil {
		return "", err
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if errors.Is(err, syscall.EADDRNOTAVAIL) {
		// The node is reached under an address that is not its own, as behind NAT.
		listener, err = net.Listen("tcp", ":0")
	}
	if err != nil {
		return "", err
	}
	config := auth.ServerTLS(authority.Fingerprint(), authority.Certificate)
	go func() {
		for {
			conn, err := retry.Accept(listener)
			if err != nil {
				return
			}
			go greet(tls.Server(conn, config), secret, attend)
		}
	}()
	address := listener.Addr().(*net.TCPAddr)
	if !address.IP.IsUnspecified() {
		host = address.IP.String()
	}
	return net.JoinHostPort(host, fmt.Sprint(address.Port)) + " " + authority.Fingerprint(), nil
}

func greet(conn net.Conn, secret string, attend func(string, io.ReadWriteCloser)) {
	greeting := make([]byte, greetingSize)
	_ = conn.SetDeadline(time.Now().Add(connectTimeout))
	_, err := io.ReadFull(conn, greeting)
	claimed, containerID, _ := strings.Cut(strings.TrimSpace(string(greeting)), " ")
	if err != nil || subtle.ConstantTimeCompare([]byte(claimed), []byte(secret)) != 1 {
		conn.Close()
		return
	}
	_ = conn.SetDeadline(time.Time{})
	attend(containerID, conn)
}
