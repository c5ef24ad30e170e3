package site

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const oldSite = `<?xml version="1.0" encoding="ISO-8859-1"?>
<?xml-stylesheet type="text/xsl" href="configuration.xsl"?>
<configuration xmlns:xi="http://www.w3.org/2001/XInclude">
  <xi:include href="more.xml"><xi:fallback/></xi:include>
  <property><name> yarn.resourcemanager.address </name><value>old:8032</value><final>true</final></property>
  <property name="yarn.resourcemanager.ha.enabled" value="true"/>
  <property name="yarn.resourcemanager.connect.retry-interval.ms" value="9"/>
  <property><name>yarn.application.classpath</name><value>/opt/a&amp;b/*</value><description>Jars</description></property>
</configuration>
`

var heddle = map[string][]byte{YARN: Format(map[string]string{
	"yarn.resourcemanager.address": "new:8032", "yarn.resourcemanager.connect.retry-interval.ms": "500",
})}

func TestCombineKeepsASitesSettingsButNotItsOldCluster(t *testing.T) {
	withoutEncoding := strings.Replace(oldSite, ` encoding="ISO-8859-1"`, "", 1)
	for _, text := range []string{oldSite, strings.ReplaceAll(oldSite, "\n", "\r\n"), "\ufeff" + withoutEncoding} {
		files, err := Combine(map[string][]byte{YARN: []byte(text), "core-site.xml": []byte("as it is")}, heddle)
		require.NoError(t, err)
		require.Equal(t, "as it is", string(files["core-site.xml"]))
		require.Contains(t, string(files[YARN]), `href="more.xml"`)
		properties, err := Parse(YARN, files[YARN])
		require.NoError(t, err)
		require.Equal(t, map[string]string{
			"yarn.resourcemanager.address": "new:8032", "yarn.resourcemanager.connect.retry-interval.ms": "9", "yarn.application.classpath": "/opt/a&b/*",
		}, properties)
	}
}

func TestCombineNamesADamagedFile(t *testing.T) {
	_, err := Combine(map[string][]byte{YARN: []byte("<configuration>\n<property>")}, heddle)
	require.ErrorContains(t, err, "yarn-site.xml:2: not well-formed XML")
}

func TestReadDirLeavesPrivateFiles(t *testing.T) {
	dir := t.TempDir()
	for name, mode := range map[string]os.FileMode{"core-site.xml": 0o600, "log4j.properties": 0o644, "rm.keytab": 0o600} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, mode))
		require.NoError(t, os.Chmod(filepath.Join(dir, name), mode))
	}
	require.NoError(t, os.Mkdir(filepath.Join(dir, "shellprofile.d"), 0o755))
	files, err := ReadDir(dir)
	require.NoError(t, err)
	require.Equal(t, []string{"core-site.xml", "log4j.properties"}, slices.Sorted(maps.Keys(files)))

	require.NoError(t, os.Truncate(filepath.Join(dir, "log4j.properties"), maxDirBytes+1))
	_, err = ReadDir(dir)
	require.ErrorContains(t, err, "more than 4 MiB")
}
