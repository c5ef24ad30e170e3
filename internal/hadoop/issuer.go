package hadoop

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	pb "heddle/internal/hadoop/hadooppb"
	"heddle/internal/hadoop/site"
	"heddle/internal/hadoop/writable"
	"heddle/internal/ids"
)

// Address says where one ResourceManager is.
type Address struct {
	// IPC is the gateway's host:port.
	IPC    string
	WebURL string
}

// Config describes a cluster to its Hadoop clients.
type Config struct {
	Self Address
	// Peers lists the ResourceManagers that have led or stood by so far. It may include Self.
	Peers func() []Address
	// Site holds the operator's own Hadoop configuration files, by name.
	Site map[string][]byte
	// MaxAttempts is how many an application has unless it or Site says otherwise.
	MaxAttempts int32
	// QueueFile reads the ResourceManager's queue file afresh. It returns nil if there is none.
	QueueFile func() (*heddlev1.QueueFile, error)
}

// Issuer makes the tokens and configuration files that clients and containers need.
type Issuer struct {
	config    Config
	authority *auth.Authority
	// maxAttempts is the default that the configuration tells masters.
	maxAttempts int32

	mu sync.Mutex
	// conf was made for managers.
	managers []Address
	conf     map[string][]byte
}

// NewIssuer returns the issuer for a cluster, unless the operator's files cannot be read.
func NewIssuer(config Config, authority *auth.Authority) (*Issuer, error) {
	issuer := &Issuer{config: config, authority: authority}
	_, conf, err := issuer.current()
	if err != nil {
		return nil, err
	}
	told := property(conf, site.YARN, maxAttemptsKey)
	attempts, err := strconv.ParseUint(cmp.Or(told, "0"), 10, 31)
	if err != nil {
		return nil, fmt.Errorf("%s is %q, which is not a number of attempts", maxAttemptsKey, told)
	}
	issuer.maxAttempts = int32(attempts)
	_, err = fileSystemSettings(conf)
	return issuer, err
}

// current returns the ResourceManagers, this one first, and the configuration that names them.
func (i *Issuer) current() ([]Address, map[string][]byte, error) {
	managers := []Address{i.config.Self}
	for _, peer := range i.config.Peers() {
		if peer.IPC != "" && peer.IPC != i.config.Self.IPC {
			managers = append(managers, peer)
		}
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if !slices.Equal(managers, i.managers) {
		conf, err := combine(i.config.Site, clientConf(managers, i.config.MaxAttempts))
		if err != nil {
			return nil, nil, err
		}
		i.managers, i.conf = managers, conf
	}
	return i.managers, i.conf, nil
}

// NodeConf returns the configuration files that nodes give to containers.
func (i *Issuer) NodeConf() map[string][]byte {
	_, conf, _ := i.current() // NewIssuer has shown that the files combine
	return conf
}

// ClientFiles returns what a client needs to act as identity. Its token ends with the one it is made from.
func (i *Issuer) ClientFiles(identity auth.Identity) (*heddlev1.HadoopClientFiles, error) {
	_, conf, err := i.current()
	credentials := &pb.Credentials{Tokens: i.clientTokens(identity.TokenID, identity.User)}
	return &heddlev1.HadoopClientFiles{Conf: conf, Credentials: writable.FormatCredentials(credentials)}, err
}

// PrepareMaster adds what YARN gives an ApplicationMaster to its launch spec.
func (i *Issuer) PrepareMaster(attempt ids.Attempt, spec *heddlev1.LaunchSpec) {
	credentials, err := writable.ParseCredentials(spec.Secrets[tokenFile])
	if err != nil {
		// The gateway has refused any such file, so this one came through Heddle's own API, and is of no use to Hadoop.
		credentials = &pb.Credentials{}
	}
	credentials.Tokens = append(credentials.Tokens, &pb.Credentials_Entry{Alias: new(masterTokenKind), Token: i.masterToken(attempt)})
	credentials.Tokens = append(credentials.Tokens, i.appTokens(attempt.App)...)
	spec.Secrets = with(spec.Secrets, tokenFile, writable.FormatCredentials(credentials))
	spec.Env = with(spec.Env, "APPLICATION_WEB_PROXY_BASE", proxyPath(attempt.App.String()))
}

func proxyPath(app string) string { return "/proxy/" + app }

// with returns a copy of m, which may be nil, with one more entry.
func with[V any](m map[string]V, key string, value V) map[string]V {
	extended := map[string]V{}
	maps.Copy(extended, m)
	extended[key] = value
	return extended
}
