package site

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func conf(body string) string {
	return `<configuration xmlns:xi="http://www.w3.org/2001/XInclude">` + body + "</configuration>"
}

func prop(name, value string) string {
	return "<property><name>" + name + "</name><value>" + value + "</value></property>"
}

func writeFiles(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(strings.ReplaceAll(content, "DIR", dir)), 0o644))
	}
	return dir
}

// valueOfK reads a directory whose core-site.xml is core.
func valueOfK(t *testing.T, core string) (string, error) {
	t.Setenv("HADOOP_CONF_DIR", writeFiles(t, map[string]string{
		"core-site.xml": core, "hdfs-site.xml": conf(prop("later", "é") + prop("kept", "wrong")),
		"sub/outer.xml": conf(`<xi:include href="inner.xml"/>`), "sub/inner.xml": prop("k", "é"),
	}))
	c, err := HostFileSystem()
	if err != nil {
		return "", err
	}
	settings, err := c.Settings(func(name string) bool { return name == "k" })
	return settings["k"], err
}

func TestEveryFormThatHadoopReads(t *testing.T) {
	t.Setenv("SET", "é")
	t.Setenv("EMPTY", "")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(`<?xml version="1.0" encoding="UTF-16"?>` + conf(prop("k", "é")))
	require.NoError(t, err)
	for _, core := range []string{
		wide, "\ufeff" + conf(prop(" k\r\n", " é ")), `<?xml version="1.0" encoding="ISO-8859-1"?>` + conf(prop("k", "\xe9")),
		conf(`<property name="k" value="é"/>`), conf(prop("k", "<![CDATA[é]]>")), conf("<group>" + conf(prop("k", "&#233;")) + "</group>"),
		`<!DOCTYPE configuration [<!ENTITY e "é">]>` + conf(prop("k", "&e;")),
		conf(prop("k", "wrong") + prop("k", "é") + prop("k", "")),
		conf(`<property><name>kept</name><value>é</value><final>true</final></property>` + prop("k", "${kept}")),
		conf(`<property name="k" value="é" final="true"/>` + prop("k", "wrong")),
		conf(prop("k", "wrong") + `<xi:include href="sub/outer.xml"/>`), conf(`<xi:include href="sub/inner.xml"/>` + prop("x", "y")),
		conf(`<xi:include href="file://DIR/sub/inner.xml"><xi:fallback>` + prop("k", "wrong") + `</xi:fallback></xi:include>`),
		conf(`<xi:include href="none.xml"><xi:fallback>` + prop("k", "é") + `</xi:fallback></xi:include>`),
		conf(prop("k", "${${which}}") + prop("which", "later")), conf(prop("k", "${fs.defaultFS}") + prop("fs.default.name", "é")),
		conf(prop("k", "${env.SET}")), conf(prop("k", "${env.EMPTY:-é}")), conf(prop("k", "${env.EMPTY-wrong}${env.HEDDLE_UNSET-é}")),
	} {
		got, err := valueOfK(t, core)
		require.NoError(t, err, core)
		require.Equal(t, "é", got, core)
	}
	for _, unchanged := range []string{"${none}${later}", "a${k}", "${not a name}"} {
		got, err := valueOfK(t, conf(prop("k", unchanged)))
		require.NoError(t, err)
		require.Equal(t, unchanged, got)
	}
}

func TestFaultsAreNamedWithTheirPlace(t *testing.T) {
	for core, want := range map[string]string{
		conf("\n" + `<xi:include href="none.xml"/>`):                                 "core-site.xml:2: cannot include none.xml",
		conf(`<xi:include href="core-site.xml"/>`):                                   "in a circle",
		conf(`<xi:include href="http://127.0.0.1:1/a"/>`):                            "only files of this host",
		conf(strings.Repeat(`<xi:include href="sub/outer.xml"/>`, maxIncludes)):      "1000 files",
		conf(prop("k", "${a}") + prop("a", "${k}")):                                  "core-site.xml:1: k: its references go in a circle",
		conf(prop("k", "${a}${a}") + prop("a", strings.Repeat("x", 40<<10))):         "64 KiB",
		strings.Repeat("<a>", 100):                                                   "nested",
		`<!DOCTYPE c [<!ENTITY e SYSTEM "sub/inner.xml">]>` + conf(prop("k", "&e;")): "&e;",
		`<?xml version="1.0" encoding="klingon"?>` + conf(prop("k", "\xe9")):         "invalid UTF-8",
	} {
		_, err := valueOfK(t, core)
		require.ErrorContains(t, err, want)
	}
}

func TestADetachedFileNeedsNothingElseAndKeepsItsPlaces(t *testing.T) {
	t.Setenv("SHARE", "40")
	dir := writeFiles(t, map[string]string{"more.xml": conf("\n\n" + prop("b", " ${env.SHARE} &lt;${a}"))})
	plain := []byte(conf(prop("a", "1")))
	same, err := Detach(dir+"/main.xml", plain)
	require.NoError(t, err)
	require.Equal(t, plain, same)

	detached, err := Detach(dir+"/main.xml", []byte(conf(prop("a", "1")+`<xi:include href="more.xml"/>`)))
	require.NoError(t, err)
	var c Configuration
	require.NoError(t, c.Add("sent", detached))
	require.Equal(t, []*Property{{Name: "a", Value: "1", Where: dir + "/main.xml:1"}, {Name: "b", Value: " 40 <${a}", Where: dir + "/more.xml:3"}}, c.Properties())
}

func TestOnlyPublicIncludesReachClients(t *testing.T) {
	dir := writeFiles(t, map[string]string{
		YARN:          conf(fmt.Sprintf(`<xi:include href=%q/><xi:include href=%q/>`, "sub/old.xml", "private.xml")),
		"sub/old.xml": conf(prop("yarn.resourcemanager.address", "old:8032") + prop("k", "v")), "private.xml": conf(prop("password", "hunter2")),
	})
	require.NoError(t, os.Chmod(dir+"/sub/old.xml", 0o644))
	require.NoError(t, os.Chmod(dir+"/private.xml", 0o600))
	own, err := ReadDir(dir)
	require.NoError(t, err)
	files, err := Combine(own, heddle)
	require.NoError(t, err)
	require.NotContains(t, string(files[YARN]), "hunter2")
	properties, err := Parse(YARN, files[YARN])
	require.NoError(t, err)
	require.Subset(t, properties, map[string]string{"yarn.resourcemanager.address": "new:8032", "k": "v"})
}
