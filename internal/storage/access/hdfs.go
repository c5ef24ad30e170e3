package access

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/user"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"heddle/internal/hadoop/site"
)

// HDFS is access to the name services of one Hadoop configuration.
type HDFS struct {
	User string            `json:"user"`
	Conf map[string]string `json:"conf,omitempty"`
	// TokenFile is the content of a file of Hadoop's tokens. Token is one that has been taken out of it.
	TokenFile []byte          `json:"token_file,omitempty"`
	Token     json.RawMessage `json:"token,omitempty"`
}

// The settings that say how a file is made.
const (
	keyUmask       = "fs.permissions.umask-mode"
	keyReplication = "dfs.replication"
	keyBlockSize   = "dfs.blocksize"
)

// IsHDFSSetting reports whether a client needs a setting. The others must not travel: some are passwords.
func IsHDFSSetting(name string) bool {
	return slices.ContainsFunc([]string{
		"fs.defaultFS", "dfs.nameservices", "dfs.ha.namenodes.", "dfs.namenode.rpc-address", "dfs.namenode.http-address",
		"dfs.client.use.datanode.hostname", "dfs.client.socket-timeout", "dfs.data.transfer.protection", "dfs.encrypt.data.transfer",
		"hadoop.security.authentication", keyUmask, keyReplication, keyBlockSize,
	}, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// HostHDFS returns access, under a bare user name, to the servers in this host's Hadoop configuration.
func HostHDFS(user string) (*HDFS, error) {
	conf, err := site.HostFileSystem()
	if err != nil {
		return nil, err
	}
	settings, err := conf.Settings(IsHDFSSetting)
	return &HDFS{User: user, Conf: settings}, err
}

// HDFSSecret returns the content for SecretName that reaches HDFS as user, with settings that pass IsHDFSSetting.
func HDFSSecret(user string, settings map[string]string) ([]byte, error) {
	return json.Marshal(Access{HDFS: &HDFS{User: user, Conf: settings}})
}

func findHDFS() (*HDFS, error) {
	name := os.Getenv("HADOOP_USER_NAME")
	if name == "" {
		account, err := user.Current()
		if err != nil {
			return nil, fmt.Errorf("set HADOOP_USER_NAME: %w", err)
		}
		name = account.Username
	}
	found, err := HostHDFS(name)
	if file := os.Getenv("HADOOP_TOKEN_FILE_LOCATION"); err == nil && file != "" && found.NeedsToken() {
		found.TokenFile, err = os.ReadFile(file)
	}
	return found, err
}

// Server returns a URL's authority, or if that is empty the default file system's.
func (a *HDFS) Server(authority string) (string, error) {
	if authority != "" {
		return authority, nil
	}
	// The secrets in version 1 of the ResourceManager's state may have the key's former name.
	location, err := Parse(cmp.Or(a.Conf["fs.defaultFS"], a.Conf["fs.default.name"]))
	if err != nil || location.Scheme != "hdfs" || location.Authority == "" {
		return "", errors.New("hdfs:/// names no NameNode: write hdfs://HOST:PORT/PATH, or set HADOOP_CONF_DIR")
	}
	return location.Authority, nil
}

// WithServer returns the location with the NameNode that hdfs:/// means to this process.
func (l Location) WithServer() (_ Location, err error) {
	var own Access
	if l.Scheme == "hdfs" {
		if err = own.Load(l.Scheme); err == nil {
			l.Authority, err = own.HDFS.Server(l.Authority)
		}
	}
	return l, err
}

// NeedsToken reports whether the servers use Kerberos.
func (a *HDFS) NeedsToken() bool {
	return strings.EqualFold(a.Conf["hadoop.security.authentication"], "kerberos")
}

// FileSettings say how files are made on HDFS. A zero Replication or BlockSize leaves the choice to the NameNode.
type FileSettings struct {
	Umask       fs.FileMode
	Replication int
	BlockSize   int64
}

// FileSettings reads the settings in the forms that Hadoop takes.
func (a *HDFS) FileSettings() (s FileSettings, err error) {
	var ok bool
	if s.Umask, ok = parseUmask(cmp.Or(a.Conf[keyUmask], "022")); !ok {
		return s, fmt.Errorf("%s is %q: write three octal digits, as 027, or what is allowed, as u=rwx,g=rx,o=", keyUmask, a.Conf[keyUmask])
	}
	if text := a.Conf[keyReplication]; text != "" {
		if s.Replication, err = strconv.Atoi(text); err != nil || s.Replication < 1 || s.Replication >= 1<<15 {
			return s, fmt.Errorf("%s is %q: write a number of copies, as 3", keyReplication, text)
		}
	}
	if text := a.Conf[keyBlockSize]; text != "" {
		if s.BlockSize = parseBytes(text); s.BlockSize <= 0 || s.BlockSize%512 != 0 {
			return s, fmt.Errorf("%s is %q: write a multiple of 512 bytes, as 134217728 or 128m", keyBlockSize, text)
		}
	}
	return s, nil
}

// parseBytes returns 0 for what is not a size.
func parseBytes(text string) int64 {
	shift := 10 * (1 + strings.Index("kmgt", strings.ToLower(text[len(text)-1:])))
	if shift > 0 {
		text = text[:len(text)-1]
	}
	count, err := strconv.ParseUint(text, 10, 62-shift)
	if err != nil {
		return 0
	}
	return int64(count) << shift
}

func parseUmask(text string) (fs.FileMode, bool) {
	if mask, err := strconv.ParseUint(text, 8, 9); err == nil {
		return fs.FileMode(mask), len(text) >= 3
	}
	// The symbolic form says what is allowed, starting from nothing. The last clause about a class holds.
	var allowed fs.FileMode
	pattern := regexp.MustCompile(`^\s*([ugoa]*)([+=-])([rwx]*)\s*$`)
	for clause := range strings.SplitSeq(strings.TrimSuffix(text, ","), ",") {
		parts := pattern.FindStringSubmatch(clause)
		if parts == nil {
			return 0, false
		}
		var classes, rights fs.FileMode
		for _, class := range parts[1] {
			classes |= map[rune]fs.FileMode{'u': 0o700, 'g': 0o070, 'o': 0o007}[class]
		}
		for _, right := range parts[3] {
			rights |= map[rune]fs.FileMode{'r': 0o444, 'w': 0o222, 'x': 0o111}[right]
		}
		classes = cmp.Or(classes, 0o777)
		if allowed &^= classes; parts[2] != "-" {
			allowed |= classes & rights
		}
	}
	return 0o777 &^ allowed, true
}

// ApplyJobSettings puts a job's own umask, replication and block size into its secrets, from Secrets.
func ApplyJobSettings(secrets map[string][]byte, output string, settings map[string]string) error {
	own := map[string]string{
		keyUmask: settings[keyUmask], keyReplication: settings[keyReplication], keyBlockSize: cmp.Or(settings[keyBlockSize], settings["dfs.block.size"]),
	}
	maps.DeleteFunc(own, func(_, value string) bool { return value == "" })
	if !strings.HasPrefix(output, "hdfs:") {
		if own[keyUmask] != "" {
			return fmt.Errorf("%s holds only for an output on HDFS: leave it out, and restrict the output's parent directory or bucket", keyUmask)
		}
		return nil
	}
	a, err := Decode(secrets[SecretName])
	if err != nil {
		return err
	}
	conf := map[string]string{}
	maps.Copy(conf, a.HDFS.Conf)
	maps.Copy(conf, own)
	a.HDFS.Conf = conf
	if _, err := a.HDFS.FileSettings(); err != nil {
		return err
	}
	secrets[SecretName], err = json.Marshal(a)
	return err
}
