package image

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"heddle/api/heddlev1"
	"heddle/internal/registry"
)

// YARN's variables for its Docker runtime.
const (
	yarnPrefix      = "YARN_CONTAINER_RUNTIME_DOCKER_"
	envImage        = yarnPrefix + "IMAGE"
	envMounts       = yarnPrefix + "MOUNTS"
	envFileMounts   = yarnPrefix + "LOCAL_RESOURCE_MOUNTS"
	envClientConfig = yarnPrefix + "CLIENT_CONFIG"
)

const maxMounts = 256

// Request is the image that a container asks for.
type Request struct {
	*heddlev1.Image
	// ClientConfig is the URL of a Docker config.json that has the login.
	ClientConfig string
}

// RequestOf returns the image of a launch spec, or nil. An error says why no node would launch it.
func RequestOf(spec *heddlev1.LaunchSpec) (*Request, error) {
	request, err := yarnRequest(spec.GetEnv())
	switch {
	case err != nil:
		return nil, err
	case request != nil && spec.Image != nil:
		return nil, fmt.Errorf("the container has an image, and also %s: give one", heddlev1.EnvRuntimeType)
	case spec.GetImage() != nil:
		request = &Request{Image: spec.Image}
	case request == nil:
		return nil, nil
	}
	return request, request.check()
}

func (r *Request) check() error {
	if r.File == nil {
		if _, err := registry.Parse(r.Reference); err != nil {
			return err
		}
	} else if r.File.Source == nil {
		return errors.New("the image's file has no digest, URL or content")
	}
	if len(r.Mounts) > maxMounts {
		return fmt.Errorf("the container has %d mounts, and the limit is %d", len(r.Mounts), maxMounts)
	}
	for _, mount := range r.Mounts {
		if err := checkMount(mount); err != nil {
			return fmt.Errorf("cannot mount %.200q: %w", mount.Source, err)
		}
	}
	return nil
}

func checkMount(mount *heddlev1.Mount) error {
	switch source := path.Clean(mount.Source); {
	case mount.Source == "" || strings.ContainsRune(mount.Source+mount.Target, 0):
		return errors.New("it is not a path")
	case mount.Target == "" && path.IsAbs(source):
		return nil
	case source == ".." || strings.HasPrefix(source, "../"):
		return errors.New("give an absolute path, or the name of a shipped file")
	}
	return checkTarget(mount.Target)
}

func checkTarget(target string) error {
	reserved := func(dir string) bool { return within(dir, path.Clean(target)) }
	if !path.IsAbs(target) || path.Clean(target) == "/" || slices.ContainsFunc([]string{"/dev", "/proc", "/sys"}, reserved) {
		return fmt.Errorf("its place in the image, %.200q, must be an absolute path other than /, and outside /dev, /proc and /sys", target)
	}
	return nil
}

// yarnRequest reads YARN's variables, which count only with the runtime type "docker".
func yarnRequest(env map[string]string) (*Request, error) {
	switch runtime := env[heddlev1.EnvRuntimeType]; strings.ToLower(strings.TrimSpace(runtime)) {
	case "", "default":
		return nil, nil
	case "docker":
	default:
		return nil, fmt.Errorf("%s is %.100q, and must be docker or default", heddlev1.EnvRuntimeType, runtime)
	}
	request := &Request{Image: &heddlev1.Image{Reference: strings.TrimSpace(env[envImage])}, ClientConfig: strings.TrimSpace(env[envClientConfig])}
	switch {
	case request.Reference == "":
		return nil, fmt.Errorf("%s is docker, and %s names no image", heddlev1.EnvRuntimeType, envImage)
	case path.IsAbs(request.Reference) || strings.Contains(request.Reference, "://"):
		request.File = &heddlev1.ShippedFile{Source: &heddlev1.ShippedFile_Url{Url: request.Reference}}
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if option, is := strings.CutPrefix(name, yarnPrefix); is && !honoured(option, strings.ToLower(strings.TrimSpace(env[name]))) {
			return nil, fmt.Errorf("%.100s=%.100s is not supported: a container in an image runs its own command, unprivileged, on the host's network", name, env[name])
		}
	}
	for _, name := range []string{envMounts, envFileMounts} {
		for text := range strings.SplitSeq(env[name], ",") {
			if text = strings.TrimSpace(text); text == "" {
				continue
			}
			mount, ok := parseYARNMount(text)
			if !ok {
				return nil, fmt.Errorf("%s has %.200q, which is not SOURCE:TARGET, with an optional :ro or :rw", name, text)
			}
			request.Mounts = append(request.Mounts, mount)
		}
	}
	return request, nil
}

// honoured reports whether one of YARN's options asks for no more than every container in an image gets.
func honoured(option, value string) bool {
	switch option {
	case "IMAGE", "MOUNTS", "LOCAL_RESOURCE_MOUNTS", "CLIENT_CONFIG":
		return true
	case "IMAGE_FILE", "DELAYED_REMOVAL", "CONTAINER_HOSTNAME", "RUN_ENABLE_USER_REMAPPING":
		return true // These change no result on the host's network.
	case "CONTAINER_NETWORK":
		return value == "" || value == "host"
	case "RUNTIME":
		return value == "" || value == "runc" || value == "nvidia"
	}
	return value == "" || value == "false"
}

// parseYARNMount reads SOURCE:TARGET[:MODE]. A mode may end in the propagation that every mount has.
func parseYARNMount(text string) (*heddlev1.Mount, bool) {
	parts := strings.Split(text, ":")
	if len(parts) == 2 {
		parts = append(parts, "rw")
	}
	if len(parts) != 3 || parts[1] == "" {
		return nil, false
	}
	mode, propagation, _ := strings.Cut(strings.ToLower(parts[2]), "+")
	ok := (mode == "ro" || mode == "rw") && slices.Contains([]string{"", "slave", "rslave", "private", "rprivate"}, propagation)
	return &heddlev1.Mount{Source: parts[0], Target: parts[1], Writable: mode == "rw"}, ok
}
