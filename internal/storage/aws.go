package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/endpointcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/ssocreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/sso"
	"github.com/aws/aws-sdk-go-v2/service/ssooidc"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/logging"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"heddle/internal/storage/access"
)

// renewalLead is how long before they expire keys are replaced.
const renewalLead = 5 * time.Minute

var errInstanceRoleOff = fmt.Errorf("the role of the instance or container is used only with %s=true", access.EnvInstanceRole)

// awsChain sets up the SDK's credential chain. Only its two metadata providers may reach a metadata address.
func awsChain() (func() (access.Keys, error), error) {
	services := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.DialContext = dialServer(silenceLimit) })
	metadata := &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DialContext: dialMetadata}}
	options := []func(*config.LoadOptions) error{
		config.WithHTTPClient(services), config.WithDefaultRegion("us-east-1"), config.WithLogger(logging.Nop{}),
		// Other modes replace the dialer, and one asks the metadata service for the region.
		config.WithDefaultsMode(aws.DefaultsModeLegacy),
	}
	// The profile may say where the metadata service is.
	settings, err := config.LoadDefaultConfig(context.Background(), append(options, config.WithCredentialsProvider(aws.AnonymousCredentials{}))...)
	if err != nil {
		return nil, err
	}
	instance := imds.NewFromConfig(settings, func(o *imds.Options) { o.HTTPClient, o.Retryer = metadata, aws.NopRetryer{} })
	options = append(options, withConfiguredEndpoints(settings)...)
	chain, err := config.LoadDefaultConfig(context.Background(), append(options,
		config.WithEC2RoleCredentialOptions(func(o *ec2rolecreds.Options) { o.Client = instance }),
		config.WithEndpointCredentialOptions(func(o *endpointcreds.Options) { o.HTTPClient = metadata }),
		config.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = renewalLead }),
	)...)
	return func() (access.Keys, error) {
		ctx, cancel := context.WithTimeout(context.Background(), outagePolicy.Patience)
		defer cancel()
		found, err := chain.Credentials.Retrieve(ctx)
		if errors.Is(err, errInstanceRoleOff) {
			err = errInstanceRoleOff
		}
		keys := access.Keys{KeyID: found.AccessKeyID, Key: found.SecretAccessKey, SessionToken: found.SessionToken}
		if found.CanExpire {
			keys.Expires = found.Expires
		}
		return keys, err
	}, err
}

// withConfiguredEndpoints makes AWS_ENDPOINT_URL hold for the chain's own calls. The SDK builds
// their clients before it has read that, and would send another server's tokens to Amazon.
func withConfiguredEndpoints(settings aws.Config) []func(*config.LoadOptions) error {
	return []func(*config.LoadOptions) error{
		config.WithWebIdentityRoleCredentialOptions(func(o *stscreds.WebIdentityRoleOptions) { o.Client = sts.NewFromConfig(settings) }),
		config.WithAssumeRoleCredentialOptions(func(o *stscreds.AssumeRoleOptions) {
			if built, ok := o.Client.(*sts.Client); ok {
				o.Client = sts.NewFromConfig(settings, func(o *sts.Options) { o.Credentials = built.Options().Credentials })
			}
			// A job's keys are not renewed. An hour is what every role allows.
			o.Duration = cmp.Or(o.Duration, time.Hour)
		}),
		config.WithSSOProviderOptions(func(o *ssocreds.Options) {
			if built, ok := o.Client.(*sso.Client); ok {
				o.Client = sso.NewFromConfig(settings, func(o *sso.Options) { o.Region = built.Options().Region })
			}
		}),
		config.WithSSOTokenProviderOptions(func(o *ssocreds.SSOTokenProviderOptions) {
			if built, ok := o.Client.(*ssooidc.Client); ok {
				o.Client = ssooidc.NewFromConfig(settings, func(o *ssooidc.Options) { o.Region = built.Options().Region })
			}
		}),
	}
}

func dialMetadata(ctx context.Context, network, address string) (net.Conn, error) {
	if !access.InstanceRoleAllowed() {
		return nil, errInstanceRoleOff
	}
	return connect(&net.Dialer{}, ctx, network, address)
}

// signingKeys gives the S3 client its keys, and replaces those that it can when they expire.
func signingKeys(a *access.S3) *credentials.Credentials {
	if a.Renew == nil {
		return credentials.NewStaticV4(a.KeyID, a.Key, a.SessionToken)
	}
	return credentials.New(&renewedKeys{renew: a.Renew})
}

type renewedKeys struct {
	renew   func() (access.Keys, error)
	expires time.Time
}

func (r *renewedKeys) Retrieve() (credentials.Value, error) {
	keys, err := r.renew()
	if err == nil {
		r.expires = keys.Expires
	}
	return credentials.Value{AccessKeyID: keys.KeyID, SecretAccessKey: keys.Key, SessionToken: keys.SessionToken, SignerType: credentials.SignatureV4}, err
}

func (r *renewedKeys) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	return r.Retrieve()
}

func (r *renewedKeys) IsExpired() bool { return !r.expires.IsZero() && time.Now().After(r.expires) }
