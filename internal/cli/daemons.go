package cli

import (
	"context"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"heddle/internal/config"
	"heddle/internal/daemon"
	"heddle/internal/nm"
	"heddle/internal/nm/container"
	"heddle/internal/resource"
)

func newRMCommand() *cobra.Command {
	cfg := daemon.DefaultRMConfig()
	cmd := &cobra.Command{
		Use: "rm", Short: "Run the ResourceManager", Args: takes(),
		Long: "Run the ResourceManager, which owns the queues, applications and nodes.\n\n" +
			"It writes two files into its data directory: join-token, which `heddle nm` needs, and\n" +
			"client.yaml, which makes whoever started it an admin.",
	}
	addRMFlags(cmd.Flags(), &cfg, "(default /var/lib/heddle/rm for root, else ~/.local/state/heddle/rm)")
	runDaemon(cmd, &cfg, zap.InfoLevel, func(ctx context.Context, log *zap.Logger) error {
		if err := defaultDataDir(&cfg.DataDir, "rm"); err != nil {
			return err
		}
		manager, err := daemon.NewRM(cfg, log)
		if err != nil {
			return err
		}
		return manager.Run(ctx)
	})
	return cmd
}

func addRMFlags(flags *pflag.FlagSet, cfg *daemon.RMConfig, dataDirDefault string) {
	flags.StringVar(&cfg.DataDir, "data-dir", "", "keep state in `DIR` "+dataDirDefault)
	flags.StringVar(&cfg.Queues, "queues", "", "the queue `FILE`, YAML or capacity-scheduler.xml (default one queue)")
	flags.StringVar(&cfg.LogStore, "log-store", "", "keep logs at a file://, hdfs:// or s3:// `URL` (default the data directory)")
	flags.StringVar(&cfg.Bind, "bind", cfg.Bind, "listen on `HOST`; 0.0.0.0 is every interface")
	flags.StringVar(&cfg.Advertise, "advertise", "", "the `HOST` by which others reach it (default --bind, or this host's name)")
	flags.IntVar(&cfg.Port, "port", cfg.Port, "the gRPC `PORT`; 0 picks a free one")
	flags.IntVar(&cfg.HTTPPort, "http-port", cfg.HTTPPort, "the `PORT` of the web UI, REST and /metrics; 0 picks a free one")
	flags.BoolVar(&cfg.Hadoop, "hadoop", false, "also speak Hadoop's protocols, for Spark, Flink and the yarn command")
	flags.IntVar(&cfg.HadoopPort, "hadoop-port", cfg.HadoopPort, "the `PORT` for Hadoop's protocols; 0, or --port 0, picks a free one")
	flags.StringVar(&cfg.HadoopConfDir, "hadoop-conf-dir", "", "give the Hadoop configuration in `DIR` to every client and container")
}

func newNMCommand() *cobra.Command {
	cfg := nm.DefaultConfig()
	cmd := &cobra.Command{
		Use: "nm --rm HOST:PORT --join-token-file FILE", Short: "Run a NodeManager", Args: takes(),
		Long: "Run a NodeManager, which runs containers on this host.\n\n" +
			"Started as root, it runs each job under its submitter's account. Started as anyone\n" +
			"else, it runs only that user's jobs.",
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&cfg.RM, "rm", nil, "the ResourceManager's `HOST:PORT`; give several with commas")
	flags.StringVar(&cfg.JoinTokenFile, "join-token-file", "", "a copy of the ResourceManager's join-token `FILE`, needed for the first start")
	flags.StringVar(&cfg.DataDir, "data-dir", "", "keep state in `DIR` (default /var/lib/heddle/nm for root, else ~/.local/state/heddle/nm)")
	flags.StringVar(&cfg.Bind, "bind", cfg.Bind, "listen on `HOST`; 0.0.0.0 is every interface")
	flags.StringVar(&cfg.Advertise, "advertise", "", "the `HOST` by which others reach it (default --bind, or this host's name)")
	flags.IntVar(&cfg.Port, "port", cfg.Port, "the gRPC `PORT` (default a free one, kept from one start to the next)")
	flags.IntVar(&cfg.HTTPPort, "http-port", cfg.HTTPPort, "the `PORT` of /metrics; 0 picks a free one")
	flags.Var(&cfg.Memory, "memory", "memory for containers")
	flags.IntVar(&cfg.VCores, "vcores", cfg.VCores, "`N` vcores for containers")
	flags.StringVar(&cfg.Rack, "rack", cfg.Rack, "the node's `RACK`")
	flags.StringVar(&cfg.Label, "label", "", "the node's `LABEL`")
	flags.StringVar(&cfg.ContainerUser, "container-user", "", "run every user's containers under this one `ACCOUNT`")
	flags.Bool("hadoop", false, "not needed: a node speaks Hadoop's protocols whenever its ResourceManager does")
	runDaemon(cmd, &cfg, zap.InfoLevel, func(ctx context.Context, log *zap.Logger) error {
		if err := defaultDataDir(&cfg.DataDir, "nm"); err != nil {
			return err
		}
		return daemon.RunNM(ctx, cfg, log)
	})
	return cmd
}

func newVacateCommand() *cobra.Command {
	return &cobra.Command{
		Use: "vacate-cgroup", Short: "Let systemd start a NodeManager again while its containers run", Hidden: true, Args: takes(),
		RunE: func(*cobra.Command, []string) error { return container.Vacate() },
	}
}

func newDevCommand() *cobra.Command {
	cfg := daemon.DevConfig{RM: daemon.DefaultRMConfig(), NodeMemory: 4 * resource.GiB}
	cmd := &cobra.Command{
		Use: "dev", Short: "Run a whole cluster in one process", Args: takes(),
		Long: "Run the real ResourceManager and some NodeManagers in one process, with every job\n" +
			"running as you. Without --data-dir, other heddle commands find it by themselves, and\n" +
			"nothing is kept when it stops.",
	}
	flags := cmd.Flags()
	flags.IntVar(&cfg.Nodes, "nodes", 2, "run `N` NodeManagers")
	flags.Var(&cfg.NodeMemory, "node-memory", "each node's memory")
	flags.IntVar(&cfg.NodeVCores, "node-vcores", 4, "`N` vcores for each node")
	addRMFlags(flags, &cfg.RM, "(default a temporary one)")
	runDaemon(cmd, &cfg.RM, zap.WarnLevel, func(ctx context.Context, log *zap.Logger) error {
		return daemon.RunDev(ctx, cfg, log, cmd.OutOrStdout())
	})
	return cmd
}

func defaultDataDir(dir *string, name string) (err error) {
	if *dir == "" {
		*dir, err = daemon.DefaultDataDir(name)
	}
	return err
}

// runDaemon makes cmd read --config into settings, beneath the flags that are
// bound to it, and then call run until SIGTERM or Ctrl-C. A second signal ends it at once.
func runDaemon(cmd *cobra.Command, settings any, level zapcore.Level, run func(context.Context, *zap.Logger) error) {
	file := cmd.Flags().String("config", "", "read settings from this YAML `FILE`; flags win over it")
	cmd.Flags().TextVar(&level, "log-level", level, "log at this `LEVEL` and above: debug, info, warn or error")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *file != "" {
			restoreFlags := rememberFlags(cmd.Flags())
			if err := config.Load(*file, settings); err != nil {
				return err
			}
			restoreFlags()
		}
		log := daemon.NewLogger(cmd.ErrOrStderr(), level)
		// A cluster in a terminal goes with it.
		ctx, stop := daemon.HandleSignals(cmd.Context(), log, cmd.Name() == "dev")
		defer stop()
		return run(ctx, log)
	}
}

// rememberFlags returns a function that gives the flags which the user set their present values again.
func rememberFlags(flags *pflag.FlagSet) (restore func()) {
	var steps []func()
	flags.Visit(func(flag *pflag.Flag) {
		switch value := flag.Value.(type) {
		case pflag.SliceValue:
			items := value.GetSlice()
			steps = append(steps, func() { _ = value.Replace(items) })
		case *resource.Size: // Its text is rounded.
			size := *value
			steps = append(steps, func() { *value = size })
		default:
			text := value.String()
			steps = append(steps, func() { _ = value.Set(text) })
		}
	})
	return func() {
		for _, step := range steps {
			step()
		}
	}
}
