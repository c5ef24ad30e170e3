package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"

	"heddle/api/client"
	"heddle/internal/atomicfile"
	"heddle/internal/auth"
	"heddle/internal/rm"
)

// The files that a ResourceManager writes into its data directory for its operator.
const (
	JoinTokenFile = "join-token"
	ClientFile    = "client.yaml"
)

func (d *RM) writeJoinToken(token auth.JoinToken) error {
	return writePrivate(filepath.Join(d.config.DataDir, JoinTokenFile), token.String()+"\n")
}

// writePrivate leaves a file that is right alone, so that a full disk does not stop a start.
func writePrivate(path, content string) error {
	if old, err := os.ReadFile(path); err == nil && string(old) == content {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(path, []byte(content), 0o600)
}

// writeClientFile gives whoever started the ResourceManager an admin's client
// file. Its token is kept from one start to the next, unless it has been revoked.
func (d *RM) writeClientFile(ctx context.Context, server *rm.Server) error {
	d.files.Lock()
	defer d.files.Unlock()
	path := filepath.Join(d.config.DataDir, ClientFile)
	file := client.Config{RM: server.Addresses(), CA: server.Authority().Fingerprint(), User: ownName()}
	if len(file.RM) == 0 {
		file.RM = []string{d.self.Address}
	}
	old, _ := client.LoadConfig(path)
	if holder, err := server.Authenticate(old.Token); err == nil && holder.MayAdminister() && holder.User == file.User {
		file.Token = old.Token
	} else if file.Token, err = server.AdminToken(ctx, file.User); err != nil {
		return fmt.Errorf("make the admin's token: %w", err)
	}
	return saveIfChanged(path, old, file)
}

func saveIfChanged(path string, old, file client.Config) error {
	if reflect.DeepEqual(old, file) {
		return nil
	}
	return file.Save(path)
}

func ownName() string {
	if account, err := user.Current(); err == nil {
		return account.Username
	}
	return strconv.Itoa(os.Getuid())
}

// devMark starts a client file that `heddle dev` wrote, and so may replace.
const devMark = "# Written by `heddle dev`, which removes it when it stops.\n"

// lendClientFile copies a development cluster's client file to where the user's
// commands look by default. A file that the user put there is left alone.
func lendClientFile(source string) (takeBack func(), err error) {
	own, err := client.DefaultConfigPath()
	if err != nil {
		return nil, err
	}
	if old, err := os.ReadFile(own); !errors.Is(err, fs.ErrNotExist) && !strings.HasPrefix(string(old), devMark) {
		return nil, fmt.Errorf("%s names another cluster, and is left as it is", own)
	}
	content, err := os.ReadFile(source)
	if err != nil {
		return nil, err
	}
	lent := devMark + string(content)
	return func() {
		if now, _ := os.ReadFile(own); string(now) == lent {
			os.Remove(own)
		}
	}, writePrivate(own, lent)
}
