package e2e

import (
	"encoding/base64"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/hadoop"
	pb "heddle/internal/hadoop/hadooppb"
	"heddle/internal/hadoop/ipc/ipctest"
	"heddle/internal/hadoop/writable"
	"heddle/test/testcluster"
)

func hadoopTokenOfKind(t *testing.T, tokens []*pb.Token, kind string) *pb.Token {
	t.Helper()
	i := slices.IndexFunc(tokens, func(token *pb.Token) bool { return token.GetKind() == kind })
	require.GreaterOrEqual(t, i, 0, "no token of the kind %s", kind)
	return tokens[i]
}

// hadoopApp is a Hadoop application of ana's, whose master has registered.
type hadoopApp struct {
	*testcluster.Cluster
	t              *testing.T
	gateway        string
	client, master hadoopPeer
	request        *pb.AppRequest
	news           *pb.AllocateResponse
}

func startHadoopApp(t *testing.T) *hadoopApp {
	c := testcluster.Start(t, testcluster.Options{RMArgs: []string{"--hadoop"}, NMConfig: "container_user: " + testcluster.NewShell(t).User})
	own := hadoopUserToken(t, c, "--client-config", c.NewUser("ana", "--admin"))
	a := &hadoopApp{Cluster: c, t: t, gateway: own.GetService(), news: &pb.AllocateResponse{}}
	a.client = hadoopDial(t, a.gateway, hadoop.ClientProtocol, own)
	a.request = hadoopSubmit(a.client, &pb.Submission{MasterSize: hadoopSize(256), Master: hadoopLaunch(c.Path("master"))})
	a.master = hadoopDial(t, a.gateway, hadoop.MasterProtocol, hadoopAwaitTokens(t, c.Path("master"))[0])
	hadoopCall[pb.RegisterResponse](a.master, "registerApplicationMaster", &pb.RegisterRequest{})
	return a
}

func (a *hadoopApp) allocate(request *pb.AllocateRequest) *pb.AllocateResponse {
	request.ResponseId = a.news.ResponseId
	a.news = hadoopCall[pb.AllocateResponse](a.master, "allocate", request)
	return a.news
}

func (a *hadoopApp) launch(context *pb.LaunchContext) (*pb.ContainerId, *pb.StartResponse) {
	news := a.allocate(&pb.AllocateRequest{Asks: []*pb.ResourceRequest{{Place: new("*"), Size: hadoopSize(128), Count: new(int32(1))}}})
	node := hadoopDial(a.t, a.Nodes[0].Address, hadoop.NodeProtocol, news.NodeTokens[0].Token)
	start := &pb.StartRequest{Starts: []*pb.StartRequest_Start{{Token: news.Granted[0].Token, Context: context}}}
	return news.Granted[0].Id, hadoopCall[pb.StartResponse](node, "startContainers", start)
}

func TestAHadoopContainerGetsWhatYARNGivesIt(t *testing.T) {
	t.Parallel()
	a := startHadoopApp(t)
	a.WriteFile("lib/a.jar", "a jar")
	a.WriteFile("packed.txz", "left for the job to unpack")
	launch := hadoopLaunch(a.Path("task"))
	launch.Command = append([]string{`echo $NM_AUX_SERVICE_mapreduce_shuffle $JVM_PID \$\$ $MALLOC_ARENA_MAX | cat - $LOCAL_DIRS/$CONTAINER_ID/a.jar packed >`, a.Path("seen"), ";"}, launch.Command...)
	launch.Files = map[string]*pb.LocalResource{
		"lib/*":  {Url: &pb.LocalResource_Url{Path: new(a.Path("lib"))}, Type: pb.LocalResource_FILE.Enum()},
		"packed": {Url: &pb.LocalResource_Url{Path: new(a.Path("packed.txz"))}, Type: pb.LocalResource_ARCHIVE.Enum()},
	}
	task, _ := a.launch(launch)
	hadoopAwaitTokens(t, a.Path("task"))
	seen, err := os.ReadFile(a.Path("seen"))
	require.NoError(t, err)
	line, files, _ := strings.Cut(string(seen), "\n")
	require.Equal(t, "a jarleft for the job to unpack", files)
	_, port, _ := net.SplitHostPort(a.Nodes[0].Address)
	number, _ := strconv.Atoi(port)
	pid := strings.Fields(line)[2]
	require.Equal(t, []string{base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, uint32(number))), pid, pid, "4"}, strings.Fields(line))

	news := a.allocate(&pb.AllocateRequest{Releases: []*pb.ContainerId{task}, TrackingUrl: new("there:80")})
	testcluster.Await(t, "the task's exit", func() bool {
		if len(news.Completed) == 0 {
			news = a.allocate(&pb.AllocateRequest{})
		}
		return len(news.Completed) > 0
	})
	require.EqualValues(t, -100, news.Completed[0].GetExitCode())
	require.Equal(t, "http://there:80", a.Apps()[0].TrackingUrl)

	_, refused := a.launch(&pb.LaunchContext{Command: []string{"true"}, ServiceData: map[string][]byte{"llap": nil}})
	require.Equal(t, "org.apache.hadoop.yarn.exceptions.InvalidAuxServiceException", refused.Failed[0].Exception.GetClass())
	require.Contains(t, refused.Failed[0].Exception.GetMessage(), "The auxService:llap does not exist")

	for cause, submission := range map[string]*pb.Submission{
		"hosts or racks":        {MasterAsks: []*pb.ResourceRequest{{Place: new("*"), RelaxLocality: new(false)}}},
		"which logs":            {Logs: &pb.Submission_Logs{Exclude: new("secret.*")}},
		"scheduling properties": {SchedulingProperties: map[string]string{"a": "b"}},
		"retry policy":          {Master: &pb.LaunchContext{Retry: &pb.LaunchContext_Retry{Policy: new(int32(1)), MaxRetries: new(int32(3))}}},
	} {
		a.client.fails("submitApplication", &pb.SubmitRequest{Submission: submission}, cause)
	}
	enforced := &pb.ResourceRequest_Execution{Type: pb.ResourceRequest_Execution_OPPORTUNISTIC.Enum(), Enforced: new(true)}
	a.master.fails("allocate", &pb.AllocateRequest{Asks: []*pb.ResourceRequest{{Execution: enforced}}}, "opportunistic")
}

func httpGet(t *testing.T, url string) (int, string) {
	t.Helper()
	response, err := http.Get(url)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(body)
}

func TestAHadoopContainersTokenIsItsSubmittersUntilTheEnd(t *testing.T) {
	t.Parallel()
	a := startHadoopApp(t)
	a.launch(hadoopLaunch(a.Path("task")))
	tokens := hadoopAwaitTokens(t, a.Path("task"))
	task := hadoopDial(t, a.gateway, hadoop.ClientProtocol, hadoopTokenOfKind(t, tokens, "RM_DELEGATION_TOKEN"))
	child := hadoopSubmit(task, &pb.Submission{Unmanaged: new(true)})
	require.Equal(t, "ana", hadoopCall[pb.AppResponse](task, "getApplicationReport", child).Report.GetUser())

	// ana is an admin, and her containers are not.
	own := hadoopUserToken(t, a.Cluster)
	others := hadoopSubmit(hadoopDial(t, a.gateway, hadoop.ClientProtocol, own), &pb.Submission{Unmanaged: new(true)})
	task.fails("forceKillApplication", &pb.KillRequest{App: others.App}, "YarnException")

	logToken := hadoopTokenOfKind(t, tokens, "WEBHDFS delegation")
	hadoopDial(t, a.gateway, hadoop.ClientProtocol, logToken).fails("getNewApplication", &pb.Empty{}, "needs a user token")
	listLogs := func(app *heddlev1.App, token *pb.Token) int {
		code, _ := httpGet(t, a.WebURL+"/webhdfs/v1/yarn-logs/u/logs/"+app.Id+"?op=LISTSTATUS&delegation="+base64.RawURLEncoding.EncodeToString(writable.AppendToken(nil, token)))
		return code
	}
	apps := a.Apps()
	theirs, hers := apps[0], apps[2]
	require.Equal(t, http.StatusOK, listLogs(hers, logToken))
	require.Equal(t, http.StatusForbidden, listLogs(theirs, logToken))
	require.Equal(t, http.StatusForbidden, listLogs(hers, &pb.Token{Identifier: logToken.Identifier}))

	attempt := &pb.AttemptRequest{Attempt: &pb.AttemptId{App: a.request.App, Number: new(int32(1))}}
	address := hadoopCall[pb.ContainerList](task, "getContainers", attempt).Reports[0].GetNodeHttpAddress() + "/ws/v1/node/containers/"
	live := address + hers.Attempts[0].ContainerId + "/logs/prelaunch.out"
	_, text := httpGet(t, live)
	require.Contains(t, text, "LogType:prelaunch.out\n")
	code, _ := httpGet(t, address+strings.Replace(hers.Attempts[0].ContainerId, "_0001_", "_0002_", 1)+"/logs")
	require.Equal(t, http.StatusForbidden, code, "a pass is for one application")

	issued, err := a.Client.ListTokens(t.Context(), &heddlev1.Empty{})
	require.NoError(t, err)
	a.OK("token", "revoke", issued.Tokens[slices.IndexFunc(issued.Tokens, func(token *heddlev1.Token) bool { return token.User == "ana" })].Id)
	task.fails("getNewApplication", &pb.Empty{}, "read-only")
	hadoopCall[pb.AppResponse](task, "getApplicationReport", a.request)

	a.OK("app", "kill", hers.Id)
	task.fails("getApplicationReport", a.request, "which has ended")
	code, _ = httpGet(t, live)
	require.Equal(t, http.StatusForbidden, code)
}

func TestAHadoopClientWithoutATokenMayOnlyRefreshQueuesFromTheHost(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{RMArgs: []string{"--hadoop"}, Nodes: testcluster.NoNodes})
	gateway := hadoopUserToken(t, c).GetService()
	call := func(protocol, method string) error {
		conn, err := net.Dial("tcp", gateway)
		require.NoError(t, err)
		defer conn.Close()
		client, err := ipctest.OpenWithoutToken(conn, protocol)
		require.NoError(t, err)
		return client.Call(method, &pb.Empty{}, &pb.Empty{})
	}
	require.ErrorContains(t, call(hadoop.ClientProtocol, "getApplications"), "no token for this address")
	require.ErrorContains(t, call(hadoop.AdminProtocol, "refreshNodes"), "does not support refreshNodes")
	require.ErrorContains(t, call(hadoop.AdminProtocol, "refreshQueues"), "started without --queues")
}
