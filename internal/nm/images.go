package nm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"heddle/api/heddlev1"
	"heddle/api/heddlev1/heddlerpc"
	"heddle/internal/nm/account"
	"heddle/internal/nm/container"
	"heddle/internal/nm/gpu"
	"heddle/internal/nm/image"
)

// Like the keeper, the two stages of a container in an image skip the rest of the program's start-up.
func init() {
	switch {
	case len(os.Args) == 3 && os.Args[1] == image.RunCommand:
		os.Exit(image.Run(os.Args[2]))
	case len(os.Args) > 3 && os.Args[1] == image.InitCommand && os.Getpid() == 1:
		grace, _ := time.ParseDuration(os.Args[2])
		os.Exit(image.Init(container.Linger, grace, func() (int, int) { return startInImage(os.Args[3:]) }))
	}
}

// startInImage finds and starts a command where only the image's files can be seen.
func startInImage(argv []string) (pid, status int) {
	path, err := checkProgram(account.Account{UID: os.Geteuid()}, ".", os.Getenv("PATH"), argv[0], "in the image")
	if err == nil {
		if pid, err = container.Execute(path, argv); err == nil {
			return pid, 0
		}
		err = fmt.Errorf("cannot run %q: %w", argv[0], err)
	}
	fmt.Fprintln(os.Stderr, "heddle:", err)
	if failure, is := errors.AsType[*startError](err); is {
		return 0, int(failure.code)
	}
	return 0, exitCannotRun
}

// images is a node's means to run containers in images.
type images struct {
	// runtime is nil if it has none, and missing then says why.
	runtime *image.Runtime
	missing error
}

func openImages(config *Config, disks *disks) images {
	mounts, err := image.ParseMounts(config.Mounts)
	if err != nil {
		return images{missing: err}
	}
	runtime, err := image.NewRuntime(image.Options{
		Runc: config.Runc, Heddle: filepath.Join(disks.bin(), "heddle"), Mounts: mounts, Grace: config.KillGrace, Dirs: disks.roots(),
	})
	return images{runtime, err}
}

// noRuntime is a failure that is neither the container's fault nor a fault of the node.
type noRuntime struct{ error }

// bundleOf is beside a container's directory, where its account cannot write.
func bundleOf(dir string) string { return dir + ".image" }

// imageLaunch is a container's image, once it is on the node.
type imageLaunch struct {
	*image.Image
	request *image.Request
}

// fetchImage returns nil for a container that runs on the host's files.
func (l *launcher) fetchImage(t *task, spec *heddlev1.LaunchSpec, prelaunch *os.File) (*imageLaunch, error) {
	request, err := image.RequestOf(spec)
	if request == nil || err != nil {
		return nil, err
	}
	if l.images.runtime == nil {
		return nil, noRuntime{fmt.Errorf("node %s cannot run the image %s: %w", l.info.Id, request.Reference, l.images.missing)}
	}
	if err := l.images.runtime.Check(request.Mounts, t.app.Account); err != nil {
		return nil, err
	}
	fetched, held, err := image.Fetch(t.stopped, l.disks.cache, l.ownerOf(t, spec), request, &appImages{t.app, l.rm})
	l.keepCached(t, held)
	if err != nil {
		return nil, err
	}
	name, _, _ := strings.Cut(request.Reference, "@")
	fmt.Fprintf(prelaunch, "The image is %s, with the digest %s\n", name, fetched.Digest)
	return &imageLaunch{fetched, request}, nil
}

// inImage lays an image's variables over the node's defaults, of which the host's Java means nothing there.
func (e *environment) inImage(variables []string, hasDriver bool) {
	delete(e.defaults, "JAVA_HOME")
	for _, variable := range variables {
		if name, value, ok := strings.Cut(variable, "="); ok && name != "" && !strings.ContainsRune(variable, 0) {
			e.defaults[name] = value
		}
	}
	if hasDriver {
		e.defaults["PATH"] += ":" + image.DriverPrograms
		e.defaults["LD_LIBRARY_PATH"] = strings.TrimSuffix(image.DriverLibraries+":"+e.defaults["LD_LIBRARY_PATH"], ":")
	}
}

// driverOf returns the host's files that a task's GPUs need.
func (l *launcher) driverOf(t *task) []string {
	if len(t.Devices[gpu.Resource]) == 0 {
		return nil
	}
	return l.config.gpus.Driver
}

// wrap returns the command that runs another inside an image.
func (l *launcher) wrap(t *task, in *imageLaunch, command container.Spec, logDir string) (container.Spec, error) {
	c := image.Container{
		Image: in.Image, Argv: command.Argv, Env: command.Env, Dir: t.Dir, Account: t.app.Account, Mounts: in.request.Mounts,
		Writable: append(t.app.scratchDirs(), logDir), Driver: l.driverOf(t),
		// Shipped archives are links into the cache, where each entry is closed to other accounts.
		ReadOnly: []string{l.disks.cache.Dir()},
	}
	if len(l.rm.welcome.Load().GetHadoopConf()) > 0 {
		c.ReadOnly = append(c.ReadOnly, l.disks.hadoopConf())
	}
	for _, name := range slices.Sorted(maps.Keys(t.Devices)) {
		for _, unit := range t.Devices[name] {
			if files := l.config.DeviceFiles[name]; unit < len(files) {
				c.Devices = append(c.Devices, files[unit]...)
			}
		}
	}
	if len(t.Devices[gpu.Resource]) > 0 {
		c.Devices = append(c.Devices, l.config.gpus.Shared...)
	}
	argv, err := l.images.runtime.Prepare(bundleOf(t.Dir), c)
	if err != nil {
		return command, err
	}
	// Nothing of the user's reaches what runs as root.
	command.Path, command.Argv, command.Env, command.Dir, command.Account = argv[0], argv, image.RunEnv, "/", account.Self()
	return command, nil
}

// appImages implements image.Pins.
type appImages struct {
	app *app
	rm  *rmConn
}

func (p *appImages) Pin(ctx context.Context, reference string, resolve func() (string, error)) (string, error) {
	if digest, known := p.app.images.Load(reference); known {
		return digest.(string), nil
	}
	digest, err := p.offer(ctx, reference, "")
	if err == nil && digest == "" {
		if digest, err = resolve(); err == nil {
			digest, err = p.offer(ctx, reference, digest)
		}
	}
	if err == nil {
		p.app.images.Store(reference, digest)
	}
	return digest, err
}

// offer returns what the ResourceManager has settled on, which is this digest unless another node came first.
func (p *appImages) offer(ctx context.Context, reference, digest string) (string, error) {
	var settled *heddlev1.ImagePin
	err := p.rm.persist(ctx, func(client heddlerpc.NodeServiceClient) (err error) {
		settled, err = client.PinImage(ctx, &heddlev1.ImagePin{AppId: p.app.id.String(), Reference: reference, Digest: digest})
		return err
	})
	return settled.GetDigest(), err
}
