package image

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
)

func yarnSpec(variables ...string) *heddlev1.LaunchSpec {
	env := map[string]string{heddlev1.EnvRuntimeType: "docker", envImage: "localhost:1/app"}
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		env["YARN_CONTAINER_RUNTIME_"+name] = value
	}
	return &heddlev1.LaunchSpec{Env: env}
}

func TestYARNsVariablesMeanAnImage(t *testing.T) {
	spec := yarnSpec("TYPE=Docker", "DOCKER_MOUNTS=/a:/b, /c:/d:ro+rslave,", "DOCKER_CONTAINER_NETWORK=host", "DOCKER_RUN_PRIVILEGED_CONTAINER=false")
	request, err := RequestOf(spec)
	require.NoError(t, err)
	want := &heddlev1.Image{Reference: "localhost:1/app", Mounts: []*heddlev1.Mount{{Source: "/a", Target: "/b", Writable: true}, {Source: "/c", Target: "/d"}}}
	require.True(t, proto.Equal(want, request.Image), "%v", request.Image)
	require.True(t, spec.InImage())

	request, err = RequestOf(yarnSpec("TYPE=default"))
	require.NoError(t, err)
	require.Nil(t, request)
}

func TestWhatYARNsVariablesCannotGetIsRefusedByName(t *testing.T) {
	for variable, want := range map[string]string{
		"TYPE=runc":                            "must be docker or default",
		"DOCKER_IMAGE=":                        "names no image",
		"DOCKER_IMAGE=localhost:1/Upper":       "is not an image reference",
		"DOCKER_CONTAINER_NETWORK=bridge":      "NETWORK=bridge is not supported",
		"DOCKER_RUN_PRIVILEGED_CONTAINER=true": "CONTAINER=true is not supported",
		"DOCKER_RUN_OVERRIDE_DISABLE=true":     "DISABLE=true is not supported",
		"DOCKER_TMPFS_MOUNTS=/run":             "MOUNTS=/run is not supported",
		"DOCKER_MOUNTS=/a:/b:rw+shared":        "is not SOURCE:TARGET",
		"DOCKER_MOUNTS=/a:/":                   "other than /",
		"DOCKER_MOUNTS=../a:/b":                "the name of a shipped file",
	} {
		_, err := RequestOf(yarnSpec(variable))
		require.ErrorContains(t, err, want)
	}
}
