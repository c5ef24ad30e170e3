package access

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// EnvInstanceRole lets the AWS SDK ask the metadata service for the role of the instance or container.
const EnvInstanceRole = "HEDDLE_AWS_INSTANCE_ROLE"

// S3 is access to an S3 server. Without keys, it is anonymous.
type S3 struct {
	Endpoint string `json:"endpoint,omitempty"`
	Region   string `json:"region,omitempty"`
	Keys
	// Renew is set for keys that this process can replace when they expire. It does not travel.
	Renew func() (Keys, error) `json:"-"`
}

// Keys sign requests to S3.
type Keys struct {
	KeyID        string    `json:"key_id,omitempty"`
	Key          string    `json:"key,omitempty"`
	SessionToken string    `json:"session_token,omitempty"`
	Expires      time.Time `json:"expires,omitzero"`
}

// InstanceRoleAllowed reports whether the user has turned EnvInstanceRole on.
func InstanceRoleAllowed() bool {
	allowed, _ := strconv.ParseBool(os.Getenv(EnvInstanceRole))
	return allowed
}

// AnonymousS3 returns access, without keys, to the server that AWS's own tools would use.
func AnonymousS3() (*S3, error) {
	p, err := readProfile()
	return p.server(), err
}

// findS3 takes keys that are simply written down, and leaves every other kind to the SDK.
func findS3() (*S3, error) {
	p, err := readProfile()
	if err != nil {
		return nil, err
	}
	found := p.server()
	found.Keys = Keys{KeyID: os.Getenv("AWS_ACCESS_KEY_ID"), Key: os.Getenv("AWS_SECRET_ACCESS_KEY"), SessionToken: os.Getenv("AWS_SESSION_TOKEN")}
	if (found.KeyID == "") != (found.Key == "") {
		return nil, errors.New("set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither")
	} else if found.KeyID != "" {
		return found, nil
	}
	found.Keys = Keys{KeyID: p.values["aws_access_key_id"], Key: p.values["aws_secret_access_key"], SessionToken: p.values["aws_session_token"]}
	written := found.KeyID != "" && found.Key != ""
	switch {
	case p.needsChain(written):
		if found.Renew, err = p.chain(); err == nil {
			found.Keys, err = found.Renew()
		}
	case !written && (p.name != "default" || found.KeyID != found.Key):
		err = errors.New("it gives no usable keys")
	}
	if err != nil {
		return nil, fmt.Errorf("the AWS profile %q: %w", p.name, err)
	}
	return found, nil
}

// profile is one name's section of ~/.aws/config and ~/.aws/credentials.
type profile struct {
	name   string
	values map[string]string
	// marked is a file that begins with a byte order mark.
	marked string
}

func (p profile) server() *S3 {
	return &S3{
		Endpoint: cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), p.values["endpoint_url"]),
		Region:   cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"), p.values["region"]),
	}
}

func (p profile) needsChain(hasKeys bool) bool {
	has := func(key string) bool { return p.values[key] != "" }
	if has("role_arn") || os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE") != "" {
		return true
	}
	return !hasKeys && (InstanceRoleAllowed() || slices.ContainsFunc([]string{"sso_session", "sso_start_url", "login_session", "credential_process"}, has))
}

func (p profile) chain() (func() (Keys, error), error) {
	switch {
	case Backends.AWSChain == nil:
		return nil, errors.New(`its keys must be fetched, and this program lacks the AWS SDK: add import _ "heddle/api/client/remote"`)
	case p.marked != "":
		return nil, fmt.Errorf("%s begins with a byte order mark, which hides its first section from the AWS SDK: save it without one", p.marked)
	}
	return Backends.AWSChain()
}

func readProfile() (profile, error) {
	p := profile{name: cmp.Or(os.Getenv("AWS_PROFILE"), os.Getenv("AWS_DEFAULT_PROFILE"), "default"), values: map[string]string{}}
	home, _ := os.UserHomeDir()
	for _, file := range [][2]string{{"AWS_CONFIG_FILE", "config"}, {"AWS_SHARED_CREDENTIALS_FILE", "credentials"}} {
		path := cmp.Or(os.Getenv(file[0]), filepath.Join("/", home, ".aws", file[1]))
		content, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			return p, err
		}
		text, marked := strings.CutPrefix(string(content), "\ufeff")
		if marked {
			p.marked = path
		}
		if file[1] == "credentials" || p.name == "default" {
			maps.Copy(p.values, section(text, p.name))
		}
		if file[1] == "config" {
			maps.Copy(p.values, section(text, "profile "+p.name))
		}
	}
	return p, nil
}

// section returns the settings under one heading of an INI file, without those that are nested in another.
func section(text, heading string) map[string]string {
	values, inside, nested := map[string]string{}, false, false
	for line := range strings.Lines(text) {
		indented := line[0] == ' ' || line[0] == '\t'
		for _, comment := range []string{" #", " ;", "\t#", "\t;"} {
			line, _, _ = strings.Cut(" "+line, comment)
		}
		line = strings.TrimSpace(line)
		if name, ok := strings.CutPrefix(line, "["); ok {
			name, _, _ = strings.Cut(name, "]")
			inside, nested = strings.Join(strings.Fields(name), " ") == heading, false
		} else if at := strings.IndexAny(line, "=:"); inside && at > 0 && (!nested || !indented) {
			value := strings.Trim(strings.TrimSpace(line[at+1:]), `"'`)
			values[strings.ToLower(strings.TrimSpace(line[:at]))], nested = value, value == ""
		}
	}
	return values
}
