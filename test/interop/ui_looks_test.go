//go:build interop

package interop

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/test/testcluster"
)

const departments = `
preemption: {enabled: false}
queues:
  - {name: default, capacity: 20%}
  - name: production
    capacity: 50%
    queues: [{name: etl, capacity: 60%}, {name: reports, capacity: 40%, maximum: 50%}]
  - {name: research, capacity: 30%, maximum: 75%}
`

// inspect checks a page in light, in dark and on a narrow screen.
// It leaves a picture of each in $HEDDLE_SCREENSHOTS, if that is set.
func (b *browser) inspect(name, path, text string) {
	b.t.Helper()
	b.open(path)
	b.see(text)
	for _, look := range []struct {
		name, theme string
		width       int64
	}{{"light", "light", 1360}, {"dark", "dark", 1360}, {"narrow", "light", 390}} {
		b.do(chromedp.EmulateViewport(look.width, 800))
		b.text(fmt.Sprintf("document.documentElement.dataset.theme = %q", look.theme))
		if dir := os.Getenv("HEDDLE_SCREENSHOTS"); dir != "" {
			picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			require.NoError(b.t, err)
			require.NoError(b.t, os.WriteFile(filepath.Join(dir, name+"-"+look.name+".png"), picture, 0o644))
		}
		require.Equal(b.t, "0", b.text("String(Math.max(0, document.documentElement.scrollWidth - innerWidth))"), "%s is wider than a %s screen", name, look.name)
	}
}

func TestEveryPageFitsTheScreen(t *testing.T) {
	c := testcluster.Start(t, testcluster.Options{Nodes: testcluster.NoNodes, Queues: departments})
	b := openBrowser(t, c.WebURL)
	b.inspect("signin", "/", "heddle ui")
	b.signIn(c)
	b.inspect("empty-cluster", "/", "No node can take containers")
	b.inspect("empty-apps", "/apps", "Nothing has been submitted")
	b.inspect("empty-usage", "/usage", "Nothing ran")
	b.inspect("empty-queues", "/queues", "research")
	b.inspect("empty-nodes", "/nodes", "No node has joined")
	b.inspect("empty-reservations", "/reservations", "No node is reserved")
	b.inspect("missing", "/apps/application_1_0001", "Not Found")

	for range 4 {
		c.AddNode("")
	}
	var text strings.Builder
	for random := rand.New(rand.NewPCG(1, 2)); text.Len() < 24<<20; {
		fmt.Fprintf(&text, "%x %x %x\n", random.IntN(1<<20), random.IntN(1<<12), random.IntN(1<<8))
	}
	words := c.WriteFile("words.txt", text.String())
	job := c.Detach("mr wordcount", "--name", "Count search terms", "--queue", "etl", "--input", words, "--output", c.Path("counts"),
		"--split-size", "1m", "--reduces", "4", "--slowstart", "0.5")
	c.AwaitApp(job, (*heddlev1.App).Ended)
	failed := c.Detach("mr stream", "--name", "Parse invoices", "--queue", "reports", "--input", words, "--output", c.Path("invoices"), "--split-size", "12m",
		"--mapper", `echo "parse.py: line 1: no column named amount" >&2; exit 3`)
	c.AwaitApp(failed, (*heddlev1.App).Ended)
	b.inspect("job", "/apps/"+job+"/job", "Reduces were held until 12 maps")
	b.inspect("finished-app", "/apps/"+job, "Peak memory")
	b.inspect("failed-app", "/apps/"+failed, "no column named amount")
	b.inspect("failed-job", "/apps/"+failed+"/job", "Why it failed")

	filler := c.Detach("run", "--name", "Tune ranking model", "--queue", "research", "-n", "11", "--memory", "1g", "--",
		"sh", "-c", `for i in $(seq 200); do echo "epoch $i: loss 0.$((9000 / i))"; done; sleep 600`)
	c.AwaitApp(filler, func(app *heddlev1.App) bool { return app.ContainersRunning == 12 })
	slow := c.Detach("mr stream", "--name", "Sessionize clicks", "--input", words, "--output", c.Path("sessions"), "--split-size", "12m",
		"--mapper", "sleep 600", "--reducer", "cat")
	c.AwaitApp(slow, func(app *heddlev1.App) bool { return app.ContainersRunning == 3 })
	large := c.Detach("run", "--name", "Rebuild index", "--queue", "etl", "--memory", "3500m", "--", "sleep", "600")
	c.AwaitApp(large, func(app *heddlev1.App) bool { return app.Reserved.GetMemoryMib() > 0 })
	c.AddNode("health_script: "+c.WriteFile("health", "#!/bin/sh\necho ERROR the scratch disk is read-only\n"), "--memory", "1g")

	container := c.Containers(filler)[1]
	b.inspect("apps", "/apps", "Rebuild index")
	b.inspect("waiting-app", "/apps/"+large, "Why it waits")
	b.inspect("running-app", "/apps/"+filler, "Kill")
	b.inspect("running-job", "/apps/"+slow+"/job", "Reduces are waiting for maps")
	b.inspect("queues", "/queues", "borrowing")
	b.inspect("nodes", "/nodes", "read-only")
	b.inspect("node", "/nodes/"+container.NodeId, filler)
	b.inspect("reservations", "/reservations", large)
	b.inspect("usage", "/usage?since=5m&by=app", "Count search terms")
	b.inspect("logs", "/logs/"+container.Id, "prelaunch.out")
	b.inspect("log", "/logs/"+container.Id+"/stdout", "epoch 200")
	b.inspect("cluster", "/", "Rebuild index")
}
