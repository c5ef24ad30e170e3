package hadoop

import (
	"fmt"
	"io/fs"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"heddle/api/heddlev1"
	pb "heddle/internal/hadoop/hadooppb"
	"heddle/internal/hadoop/site"
	"heddle/internal/storage/access"
)

// tokenFile is the secret that a node points HADOOP_TOKEN_FILE_LOCATION at.
const tokenFile = "container_tokens"

// javaOptions is the variable that every JVM takes options from.
const javaOptions = "JAVA_TOOL_OPTIONS"

// launchSpec translates one of user's launches, and adds own to its tokens. conf is the cluster's Hadoop configuration.
func launchSpec(launch *pb.LaunchContext, user string, own []*pb.Credentials_Entry, conf map[string][]byte) (*heddlev1.LaunchSpec, error) {
	if retry := launch.GetRetry(); retry.GetPolicy() != 0 && retry.GetMaxRetries() != 0 {
		return nil, unsupported("restarting a container on its node by a retry policy")
	}
	tokens, err := replaceManagerTokens(launch.GetCredentials(), own)
	if err != nil {
		return nil, err
	}
	servers, err := fileSystemSettings(conf)
	if err != nil {
		return nil, err
	}
	spec := &heddlev1.LaunchSpec{
		Shell: shellText(launch.GetCommand()), Env: environment(launch.GetEnv()),
		Secrets: map[string][]byte{tokenFile: tokens}, ServiceData: launch.GetServiceData(),
	}
	if conf["core-site.xml"] != nil || conf["hdfs-site.xml"] != nil {
		if spec.Secrets[access.SecretName], err = access.HDFSSecret(user, servers); err != nil {
			return nil, err
		}
	}
	defaultFS := servers["fs.defaultFS"]
	for _, name := range slices.Sorted(maps.Keys(launch.GetFiles())) {
		file := launch.Files[name]
		if file.GetUrl().GetPath() == "" {
			return nil, fmt.Errorf("the local resource %q has no URL", name)
		}
		if file.GetUrl().GetUserInfo() != "" {
			return nil, unsupported(fmt.Sprintf("a user name or keys in the URL of the local resource %q", name))
		}
		spec.Files = append(spec.Files, &heddlev1.ShippedFile{
			Name: name, Source: &heddlev1.ShippedFile_Url{Url: location(file.GetUrl(), defaultFS)},
			Archive:     file.GetType() != pb.LocalResource_FILE && hasSuffix(file, ".jar", ".zip", ".tar", ".tar.gz", ".tgz"),
			KeepArchive: file.GetType() == pb.LocalResource_PATTERN && hasSuffix(file, ".jar"),
			SizeBytes:   max(0, file.GetSizeBytes()), ModifiedAtMs: max(0, file.GetModifiedAtMs()),
			// YARN makes every file executable, and jobs rely on it for their scripts.
			Executable: true,
		})
	}
	return spec, nil
}

// hasSuffix is how YARN knows an archive. It leaves any other as a file, for the job to unpack.
func hasSuffix(file *pb.LocalResource, suffixes ...string) bool {
	return slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(strings.ToLower(file.GetUrl().GetPath()), suffix) })
}

// environment adds the variables that YARN sets and a node does not. The container's shell expands them.
func environment(own map[string]string) map[string]string {
	// Without it, the C library's heaps take a JVM well past its own limit.
	env := map[string]string{"MALLOC_ARENA_MAX": "${MALLOC_ARENA_MAX:-4}"}
	maps.Copy(env, own)
	// MapReduce and Tez measure the processes beneath JVM_PID.
	env["JVM_PID"], env["LOCAL_USER_DIRS"] = "$$", "$"+heddlev1.EnvLocalDirs
	return env
}

// fileSystemSettings returns the properties that say where HDFS is.
func fileSystemSettings(conf map[string][]byte) (map[string]string, error) {
	settings, err := site.FileSystem("", func(path string) ([]byte, error) {
		if filepath.IsAbs(path) {
			return site.ReadFile(path)
		} else if conf[path] == nil {
			return nil, fs.ErrNotExist
		}
		return conf[path], nil
	})
	if err != nil {
		return nil, fmt.Errorf("read the cluster's Hadoop configuration: %w", err)
	}
	return settings.Settings(access.IsHDFSSetting)
}

// addOpens lets MapReduce into the parts of Java 17 that it uses. Older JVMs pass over it.
const addOpens = "-XX:+IgnoreUnrecognizedVMOptions --add-opens=java.base/java.lang=ALL-UNNAMED " +
	"--add-exports=java.base/sun.net.dns=ALL-UNNAMED --add-exports=java.base/sun.net.util=ALL-UNNAMED"

// linkWorkingDir puts a container's directory where YARN has it, which is where skein looks for its files.
const linkWorkingDir = `ln -s "$PWD" "${LOCAL_DIRS%%,*}/$CONTAINER_ID" 2>/dev/null` + "\n"

// shellText has the command parsed twice, as in YARN, because clients have escaped it for that.
func shellText(command []string) string {
	if len(command) == 0 {
		return ""
	}
	return linkWorkingDir + `exec /bin/bash -c "` + strings.ReplaceAll(strings.Join(command, " "), "<ADD_OPENS>", addOpens) + `"`
}

// location joins a URL's parts. As in Heddle's locations, nothing in the path is escaped.
func location(url *pb.LocalResource_Url, defaultFS string) string {
	if url.GetScheme() == "" {
		scheme, rest, found := strings.Cut(defaultFS, "://")
		if !found {
			scheme = "file"
		}
		authority, _, _ := strings.Cut(rest, "/")
		return scheme + "://" + authority + url.GetPath()
	}
	authority := url.GetHost()
	if url.GetPort() > 0 {
		authority = net.JoinHostPort(strings.Trim(authority, "[]"), strconv.Itoa(int(url.GetPort())))
	}
	return url.GetScheme() + "://" + authority + url.GetPath()
}
