package hadoop

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"heddle/internal/hadoop/site"
	"heddle/internal/hadoop/yarnlogs"
	"heddle/internal/logs/query"
)

const (
	mapredSite = "mapred-site.xml"
	// webURLKey tells nodes, in yarn-site.xml, where the leader's web UI is.
	webURLKey = "yarn.resourcemanager.heddle.web-url"
	// Spark's master reads from maxAttemptsKey whether it is the last, and may delete the job's files. Heddle's
	// value refers to attemptsProperty, which a master that has more attempts gets as a Java property.
	maxAttemptsKey   = "yarn.resourcemanager.am.max-attempts"
	attemptsProperty = "heddle.am.max-attempts"

	// logFormatsKey lists the places where `yarn logs` looks for the logs of an application that has ended.
	logFormatsKey   = "yarn.log-aggregation.file-formats"
	logFormatPrefix = "Heddle"
	// Hadoop 2 and skein look only in logDirKey, so it leads to Heddle, and a former cluster's value moves to formerLogDirKey.
	logDirKey       = "yarn.nodemanager.remote-app-log-dir"
	formerLogDirKey = "heddle.former-log-dir"

	historyAddressKey = "mapreduce.jobhistory.address"
	historyWebKey     = "mapreduce.jobhistory.webapp.address"
	historyDirKey     = "mapreduce.jobhistory.intermediate-done-dir"
	// historyDir is among the logs of MapReduce's master, which is where the gateway reads a job's history.
	// Hadoop would give a file: URL the default file system's host, so it is reached through historyMount.
	historyMount = "fs.viewfs.mounttable.heddle-node.link./root"
	historyDir   = "viewfs://heddle-node/root${yarn.app.container.log.dir}/" + query.HistoryDir
)

// clientConf returns Heddle's own layer of configuration. The first of the managers leads.
func clientConf(managers []Address, maxAttempts int32) map[string][]byte {
	_, web := managers[0].web()
	return map[string][]byte{
		site.YARN: site.Format(yarnProperties(managers, maxAttempts)),
		mapredSite: site.Format(map[string]string{
			"mapreduce.framework.name": "yarn",
			historyAddressKey:          managers[0].IPC,
			historyWebKey:              web,
			historyDirKey:              historyDir,
			historyMount:               "file:///",
			// With a wildcard, Hadoop ships no jar that is already on the staging file system, as all are with a shared directory.
			"mapreduce.client.libjars.wildcard": "false",
			// A JobHistory server reads this format too.
			"mapreduce.jobhistory.jhist.format": "json",
		}),
	}
}

func yarnProperties(managers []Address, maxAttempts int32) map[string]string {
	const rm = "yarn.resourcemanager."
	properties := map[string]string{
		webURLKey:        managers[0].WebURL,
		maxAttemptsKey:   "${" + attemptsProperty + "}",
		attemptsProperty: fmt.Sprint(maxAttempts),
		// Hadoop's defaults wait half a minute for a ResourceManager that is back in a second.
		rm + "connect.retry-interval.ms":                    "500",
		"yarn.client.nodemanager-connect.retry-interval-ms": "500",
	}
	var names, formats []string
	for i, manager := range managers {
		suffix := ""
		if len(managers) > 1 {
			names = append(names, "rm"+strconv.Itoa(i+1))
			suffix = "." + names[i]
			properties[rm+"ha.enabled"], properties[rm+"ha.rm-ids"] = "true", strings.Join(names, ",")
		}
		for _, key := range []string{"address", "scheduler.address", "admin.address"} {
			properties[rm+key+suffix] = manager.IPC
		}
		secure, web := manager.web()
		properties[rm+"webapp.address"+suffix] = web
		if secure {
			properties["yarn.http.policy"], properties[rm+"webapp.https.address"+suffix] = "HTTPS_ONLY", web
		}
		formats = append(formats, logFormatPrefix+strconv.Itoa(i+1))
		properties["yarn.log-aggregation.file-controller."+formats[i]+".class"] = yarnlogs.ReaderClass
		properties["yarn.log-aggregation."+formats[i]+".remote-app-log-dir"] = yarnlogs.Root(secure, web)
	}
	// Hadoop's default comes last, and still finds the logs that a former cluster left.
	properties[logFormatsKey] = strings.Join(append(formats, "TFile"), ",")
	properties[logDirKey], properties[formerLogDirKey] = yarnlogs.Root(managers[0].web()), "/tmp/logs"
	maps.Copy(properties, formerLogs("TFile"))
	return properties
}

// formerLogs says where a former cluster kept the logs of a format, unless it chose otherwise.
func formerLogs(format string) map[string]string {
	dirKey := "yarn.log-aggregation." + format + ".remote-app-log-dir"
	return map[string]string{dirKey: "${" + formerLogDirKey + "}", dirKey + "-suffix": "${" + logDirKey + "-suffix}-" + strings.ToLower(format)}
}

// web returns the host:port of the web UI, and whether it serves TLS.
func (a Address) web() (secure bool, address string) {
	scheme, address, _ := strings.Cut(a.WebURL, "://")
	return scheme == "https", address
}

// combine puts a site's or a user's own files over those below, and mends what neither layer can know alone.
func combine(own, below map[string][]byte) (map[string][]byte, error) {
	conf, err := site.Combine(own, below)
	if err != nil {
		return nil, err
	}
	mended := map[string][]byte{}
	for file, properties := range map[string]map[string]string{site.YARN: mendLogs(own, below), mapredSite: mendHistory(own, conf)} {
		if len(properties) > 0 {
			mended[file] = site.Format(properties)
		}
	}
	return site.Combine(mended, conf)
}

// mendLogs keeps Heddle's logs in reach, ahead of those that own says a former cluster left.
func mendLogs(own, below map[string][]byte) map[string]string {
	theirs, _ := site.Parse(site.YARN, own[site.YARN])
	mended := map[string]string{}
	if theirs[logDirKey] != "" {
		mended[logDirKey], mended[formerLogDirKey] = property(below, site.YARN, logDirKey), theirs[logDirKey]
	}
	if theirs[logFormatsKey] == "" {
		return mended
	}
	formats := slices.DeleteFunc(strings.Split(property(below, site.YARN, logFormatsKey), ","), func(name string) bool {
		return !strings.HasPrefix(name, logFormatPrefix)
	})
	for format := range strings.SplitSeq(theirs[logFormatsKey], ",") {
		if format = strings.TrimSpace(format); format == "" || slices.Contains(formats, format) {
			continue
		}
		formats = append(formats, format)
		for key, value := range formerLogs(format) {
			if theirs[key] == "" && property(below, site.YARN, key) == "" {
				mended[key] = value
			}
		}
	}
	mended[logFormatsKey] = strings.Join(formats, ",")
	return mended
}

// mendHistory gives Hadoop's defaults back to a JobHistory server that own names.
func mendHistory(own, conf map[string][]byte) map[string]string {
	if property(own, mapredSite, historyAddressKey) == "" || property(conf, mapredSite, historyDirKey) != historyDir {
		return nil
	}
	return map[string]string{
		historyDirKey: "${yarn.app.mapreduce.am.staging-dir}/history/done_intermediate",
		historyWebKey: cmp.Or(property(own, mapredSite, historyWebKey), "0.0.0.0:19888"),
	}
}

// property returns one setting of a file that is missing or is known to parse.
func property(conf map[string][]byte, file, name string) string {
	properties, _ := site.Parse(file, conf[file])
	return properties[name]
}
