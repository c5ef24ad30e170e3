package e2e

import (
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
	"heddle/internal/hadoop"
	pb "heddle/internal/hadoop/hadooppb"
	"heddle/internal/hadoop/ipc/ipctest"
	"heddle/internal/hadoop/writable"
	"heddle/test/testcluster"
)

// hadoopPeer makes the calls of Hadoop's client libraries, without a JVM.
type hadoopPeer struct {
	*ipctest.Client
	t *testing.T
}

func hadoopDial(t *testing.T, address, protocol string, token *pb.Token) hadoopPeer {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	client, err := ipctest.Open(conn, protocol, token)
	require.NoError(t, err)
	return hadoopPeer{client, t}
}

func hadoopCall[R any, Response interface {
	*R
	proto.Message
}](p hadoopPeer, method string, request proto.Message) Response {
	p.t.Helper()
	response := Response(new(R))
	require.NoError(p.t, p.Call(method, request, response))
	return response
}

func (p hadoopPeer) fails(method string, request proto.Message, cause string) {
	p.t.Helper()
	require.ErrorContains(p.t, p.Call(method, request, &pb.Empty{}), cause)
}

func hadoopTokens(t *testing.T, path string) (tokens []*pb.Token) {
	t.Helper()
	file, err := os.ReadFile(path)
	require.NoError(t, err)
	credentials, err := writable.ParseCredentials(file)
	require.NoError(t, err)
	for _, entry := range credentials.Tokens {
		tokens = append(tokens, entry.Token)
	}
	return tokens
}

func hadoopUserToken(t *testing.T, c *testcluster.Cluster, flags ...string) *pb.Token {
	var installed hadoop.Installation
	c.JSON(&installed, append([]string{"hadoop", "env"}, flags...)...)
	return hadoopTokens(t, installed.TokenFile)[0]
}

func hadoopSize(memoryMiB int64) *pb.Resource {
	return &pb.Resource{MemoryMib: &memoryMiB, Vcores: new(int32(1))}
}

// hadoopLaunch starts a container that copies its token file to path, and stays.
func hadoopLaunch(path string, tokens ...*pb.Token) *pb.LaunchContext {
	credentials := &pb.Credentials{}
	for _, token := range tokens {
		credentials.Tokens = append(credentials.Tokens, &pb.Credentials_Entry{Alias: token.Kind, Token: token})
	}
	return &pb.LaunchContext{
		Credentials: writable.FormatCredentials(credentials), Env: map[string]string{"COPY": "{{TARGET}}.new", "TARGET": path},
		Command: []string{"cp $HADOOP_TOKEN_FILE_LOCATION $COPY;", "mv $COPY $TARGET;", `echo 'it is \"quoted\"'`, "1><LOG_DIR>/said;", "sleep 600"},
	}
}

func hadoopAwaitTokens(t *testing.T, path string) []*pb.Token {
	testcluster.Await(t, "a container to start", func() bool { _, err := os.Stat(path); return err == nil })
	return hadoopTokens(t, path)
}

func hadoopSubmit(client hadoopPeer, submission *pb.Submission) *pb.AppRequest {
	submission.App = hadoopCall[pb.NewAppResponse](client, "getNewApplication", &pb.Empty{}).App
	for range 2 { // as after a lost reply
		hadoopCall[pb.Empty](client, "submitApplication", &pb.SubmitRequest{Submission: submission})
	}
	return &pb.AppRequest{App: submission.App}
}

func TestHadoopApplicationRunsThroughTheGateway(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{RMArgs: []string{"--hadoop"}})
	own := hadoopUserToken(t, c)
	gateway := own.GetService()
	hdfs := &pb.Token{Kind: new("HDFS_DELEGATION_TOKEN")}
	client := hadoopDial(t, gateway, hadoop.ClientProtocol, own)
	app := hadoopSubmit(client, &pb.Submission{MasterSize: hadoopSize(256), Master: hadoopLaunch(c.Path("master"), own, hdfs)})
	require.Len(t, c.Apps(), 1)

	tokens := hadoopAwaitTokens(t, c.Path("master"))
	require.NotEqual(t, own.Password, hadoopTokenOfKind(t, tokens, own.GetKind()).Password, "the submitter's token reaches no container")
	require.Equal(t, []string{"HDFS_DELEGATION_TOKEN", "YARN_AM_RM_TOKEN"}, []string{tokens[0].GetKind(), tokens[1].GetKind()})
	hadoopDial(t, gateway, hadoop.ClientProtocol, tokens[1]).fails("getNewApplication", &pb.Empty{}, "needs a user token")
	hadoopDial(t, gateway, hadoop.MasterProtocol, own).fails("allocate", &pb.Empty{}, "needs a master token")
	master := hadoopDial(t, gateway, hadoop.MasterProtocol, tokens[1])
	master.fails("allocate", &pb.AllocateRequest{}, "ApplicationMasterNotRegisteredException")
	hadoopCall[pb.RegisterResponse](master, "registerApplicationMaster", &pb.RegisterRequest{Host: new("here"), TrackingUrl: new("here:4040")})
	report := hadoopCall[pb.AppResponse](client, "getApplicationReport", app).Report
	require.Equal(t, pb.AppReport_RUNNING, report.GetState())
	require.Equal(t, "http://here:4040", report.GetOriginalTrackingUrl())

	hadoopCall[pb.PriorityResponse](client, "updateApplicationPriority", &pb.PriorityRequest{App: app.App, Priority: &pb.Priority{Value: new(int32(3))}})
	ask := &pb.AllocateRequest{Asks: []*pb.ResourceRequest{{Place: new("*"), Size: hadoopSize(512), Count: new(int32(1)), RequestId: new(int64(7))}}}
	var news *pb.AllocateResponse
	for range 2 { // as after a lost reply
		news = hadoopCall[pb.AllocateResponse](master, "allocate", ask)
		require.Len(t, news.Granted, 1, "one grant, in the reply to the ask")
	}
	require.EqualValues(t, 3, news.GetPriority().GetValue())
	grant := news.Granted[0]
	require.EqualValues(t, 7, grant.GetRequestId())
	node := hadoopDial(t, c.Nodes[0].Address, hadoop.NodeProtocol, news.NodeTokens[0].Token)
	start := &pb.StartRequest_Start{Token: grant.Token, Context: hadoopLaunch(c.Path("task"), tokens...)}
	require.Len(t, hadoopCall[pb.StartResponse](node, "startContainers", &pb.StartRequest{Starts: []*pb.StartRequest_Start{start}}).Succeeded, 1)
	var kinds []string
	for _, token := range hadoopAwaitTokens(t, c.Path("task")) {
		kinds = append(kinds, token.GetKind())
	}
	require.Equal(t, []string{"HDFS_DELEGATION_TOKEN", "RM_DELEGATION_TOKEN", "MR_DELEGATION_TOKEN", "WEBHDFS delegation"}, kinds, "the master's token reaches no task")
	testcluster.Await(t, "the master's log", func() bool {
		said := ""
		request := &heddlev1.LogRequest{AppId: c.Apps()[0].Id, MasterAttempt: 1, Files: []string{"said"}}
		err := c.Client.Logs(t.Context(), request, func(chunk *heddlev1.LogChunk) error { said += string(chunk.Data); return nil })
		return err == nil && said == "it is \"quoted\"\n"
	})

	task := &pb.ContainersRequest{Containers: []*pb.ContainerId{grant.Id}}
	stranger := hadoopUnmanagedNodeToken(t, client, gateway)
	require.Len(t, hadoopCall[pb.StopResponse](hadoopDial(t, c.Nodes[0].Address, hadoop.NodeProtocol, stranger), "stopContainers", task).Failed, 1)
	require.Equal(t, pb.ContainerState_CONTAINER_RUNNING, hadoopCall[pb.StatusResponse](node, "getContainerStatuses", task).Statuses[0].GetState())
	require.Len(t, hadoopCall[pb.StopResponse](node, "stopContainers", task).Succeeded, 1)
	testcluster.Await(t, "the task's exit", func() bool {
		news = hadoopCall[pb.AllocateResponse](master, "allocate", &pb.AllocateRequest{ResponseId: news.ResponseId})
		return len(news.Completed) > 0
	})
	require.EqualValues(t, heddlev1.ExitKilledByMaster, news.Completed[0].GetExitCode())

	master.fails("allocate", &pb.AllocateRequest{ResponseId: news.ResponseId, Resizes: []*pb.Empty{{}}}, "does not support updating a running container")
	ask.ResponseId, ask.Asks[0].Size = news.ResponseId, hadoopSize(1<<20)
	master.fails("allocate", ask, "InvalidResourceRequestException")
	require.True(t, hadoopCall[pb.KillResponse](client, "forceKillApplication", &pb.KillRequest{App: app.App}).GetCompleted())
	master.fails("allocate", &pb.AllocateRequest{}, "ApplicationAttemptNotFoundException")
}

func TestAHadoopClientNeedNotWaitForAFinishedMasterToExit(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{RMArgs: []string{"--hadoop"}})
	own := hadoopUserToken(t, c)
	client := hadoopDial(t, own.GetService(), hadoop.ClientProtocol, own)
	app := hadoopSubmit(client, &pb.Submission{MasterSize: hadoopSize(256), Master: hadoopLaunch(c.Path("master"))})
	master := hadoopDial(t, own.GetService(), hadoop.MasterProtocol, hadoopAwaitTokens(t, c.Path("master"))[0])
	hadoopCall[pb.RegisterResponse](master, "registerApplicationMaster", &pb.RegisterRequest{})
	hadoopCall[pb.FinishResponse](master, "finishApplicationMaster", &pb.FinishRequest{Status: pb.FinalStatus_SUCCEEDED.Enum()})
	report := hadoopCall[pb.AppResponse](client, "getApplicationReport", app).Report
	require.Equal(t, pb.AppReport_FINISHED, report.GetState())
	require.Equal(t, pb.FinalStatus_SUCCEEDED, report.GetFinalStatus())
	require.EqualValues(t, 1, c.Apps()[0].ContainersRunning)
}

// hadoopUnmanagedNodeToken returns the node token of another application, whose master is unmanaged.
func hadoopUnmanagedNodeToken(t *testing.T, client hadoopPeer, gateway string) *pb.Token {
	app := hadoopSubmit(client, &pb.Submission{Unmanaged: new(true)})
	master := hadoopDial(t, gateway, hadoop.MasterProtocol, hadoopCall[pb.AppResponse](client, "getApplicationReport", app).Report.MasterToken)
	hadoopCall[pb.RegisterResponse](master, "registerApplicationMaster", &pb.RegisterRequest{})
	ask := &pb.AllocateRequest{Asks: []*pb.ResourceRequest{{Place: new("*"), Size: hadoopSize(128), Count: new(int32(1))}}}
	token := hadoopCall[pb.AllocateResponse](master, "allocate", ask).NodeTokens[0].Token
	require.True(t, hadoopCall[pb.FinishResponse](master, "finishApplicationMaster", &pb.FinishRequest{Status: pb.FinalStatus_FAILED.Enum()}).GetUnregistered())
	require.Equal(t, pb.FinalStatus_FAILED, hadoopCall[pb.AppResponse](client, "getApplicationReport", app).Report.GetFinalStatus())
	return token
}

func TestHadoopTokensHaveOnlyTheirOwnersRights(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{RMArgs: []string{"--hadoop"}, Nodes: testcluster.NoNodes})
	own := hadoopUserToken(t, c)
	dial := func(token *pb.Token) hadoopPeer { return hadoopDial(t, own.GetService(), hadoop.ClientProtocol, token) }
	owner := dial(own)
	unmanaged := hadoopSubmit(owner, &pb.Submission{Unmanaged: new(true), Tags: []string{"Nightly"}})
	waiting := hadoopSubmit(owner, &pb.Submission{MasterSize: hadoopSize(256), Master: &pb.LaunchContext{Command: []string{"true"}}})
	require.Contains(t, hadoopCall[pb.AppResponse](owner, "getApplicationReport", waiting).Report.GetDiagnostics(), "Waiting: ")
	require.Len(t, hadoopCall[pb.AppList](owner, "getApplications", &pb.ListAppsRequest{Tags: []string{"nightly"}}).Reports, 1)
	owner.fails("getApplicationReport", &pb.AppRequest{}, "ApplicationNotFoundException")
	owner.fails("getDelegationToken", &pb.Empty{}, "does not support getDelegationToken")
	dial(hadoopUserToken(t, c, "--client-config", c.NewUser("watcher", "--read-only"))).fails("getNewApplication", &pb.Empty{}, "read-only")

	ana := dial(hadoopUserToken(t, c, "--client-config", c.NewUser("ana")))
	require.Nil(t, hadoopCall[pb.AppResponse](ana, "getApplicationReport", unmanaged).Report.MasterToken)
	require.Empty(t, hadoopCall[pb.AppList](ana, "getApplications", &pb.ListAppsRequest{Scope: pb.ListAppsRequest_OWN.Enum()}).Reports)
	ana.fails("forceKillApplication", &pb.KillRequest{App: waiting.App}, "YarnException")
	tokens, err := c.Client.ListTokens(t.Context(), &heddlev1.Empty{})
	require.NoError(t, err)
	c.OK("token", "revoke", tokens.Tokens[slices.IndexFunc(tokens.Tokens, func(token *heddlev1.Token) bool { return token.User == "ana" })].Id)
	ana.fails("getApplications", &pb.ListAppsRequest{}, "revoked")
}

func TestHadoopEnvBuildsOnTheUsersConfiguration(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{RMArgs: []string{"--hadoop"}})
	c.WriteFile("it's mine/core-site.xml", "<configuration/>")
	c.Env = append(c.Env, "HADOOP_CONF_DIR="+c.Path("it's mine"))
	script := `set -e; for i in 1 2; do eval "$(heddle hadoop env --dir "it's here")"; done; echo "$HADOOP_CONF_DIR"; ls "$HADOOP_CONF_DIR"`
	result := c.Start(c.Command("sh", "-c", script)).Wait()
	require.Zero(t, result.Status, result)
	dir, listing, _ := strings.Cut(result.Stdout, "\n")
	require.Equal(t, "core-site.xml\nmapred-site.xml\nyarn-site.xml\n", listing, "Spark ships this directory, so the token is not in it")
	tokenFiles, _ := filepath.Glob(c.Path("it's here/*/token"))
	require.Equal(t, []string{filepath.Join(dir, "../token")}, tokenFiles)
	info, err := os.Stat(tokenFiles[0])
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode())

	const link = "/node/containerlogs/container_1_0001_01_000002/ana/stdout?start=-4096"
	request, err := http.NewRequest(http.MethodGet, "http://"+c.Nodes[0].HTTPAddress+link, nil)
	require.NoError(t, err)
	response, err := http.DefaultTransport.RoundTrip(request)
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, c.WebURL+link, response.Header.Get("Location"))
}

func TestHadoopGatewayIsOffUnlessAskedFor(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	require.Contains(t, c.Fails("hadoop", "env"), "--hadoop")
	conn, err := net.Dial("tcp", c.Nodes[0].Address)
	require.NoError(t, err)
	defer conn.Close()
	_, err = ipctest.Open(conn, hadoop.NodeProtocol, &pb.Token{})
	require.ErrorContains(t, err, "gateway is off")
}
