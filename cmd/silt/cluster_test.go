package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"connectrpc.com/connect"

	siltv1 "github.com/silt/silt/proto/silt/v1"
	"github.com/silt/silt/proto/silt/v1/siltv1connect"
)

// lostDisk is a cluster whose one lane waits for a disk, and whose one partition is all gap.
type lostDisk struct {
	siltv1connect.UnimplementedClusterServiceHandler
	siltv1connect.UnimplementedTopicServiceHandler
	siltv1connect.UnimplementedLogServiceHandler
}

var (
	lostDisks = []*siltv1.Replica{{Agent: "a1", DiskId: "disk-7"}}
	lostTopic = &siltv1.Topic{Name: "t", Id: "id", Partitions: 1}
)

func (lostDisk) Status(context.Context, *connect.Request[siltv1.StatusRequest]) (*connect.Response[siltv1.StatusResponse], error) {
	return connect.NewResponse(&siltv1.StatusResponse{Agents: []*siltv1.AgentStatus{
		{Name: "a2", DiskId: "disk-8", State: siltv1.AgentState_AGENT_STATE_SERVING},
	}, Lanes: []*siltv1.LaneStatus{{
		State: siltv1.LaneState_LANE_STATE_WAITING, WaitingFor: lostDisks, Replicas: []*siltv1.Replica{{Agent: "a2", DiskId: "disk-8"}},
	}}, Problems: []string{"a lane waits"}}), nil
}

func (lostDisk) Abandon(_ context.Context, r *connect.Request[siltv1.AbandonRequest]) (*connect.Response[siltv1.AbandonResponse], error) {
	return connect.NewResponse(&siltv1.AbandonResponse{
		Disks: lostDisks, AtRisk: []*siltv1.OffsetsAtRisk{{Topic: "t", Resume: 1e9}}, Abandoned: r.Msg.GetAllowLoss(),
	}), nil
}

func (lostDisk) RouteTopic(context.Context, *connect.Request[siltv1.RouteTopicRequest]) (*connect.Response[siltv1.RouteTopicResponse], error) {
	return connect.NewResponse(&siltv1.RouteTopicResponse{Topic: lostTopic, Owners: []int32{-1}}), nil
}

func (lostDisk) DescribeTopic(context.Context, *connect.Request[siltv1.DescribeTopicRequest]) (*connect.Response[siltv1.DescribeTopicResponse], error) {
	return connect.NewResponse(&siltv1.DescribeTopicResponse{
		Topic: lostTopic, Partitions: []*siltv1.PartitionStatus{{Gaps: []*siltv1.Gap{{End: 1e9, Reason: "disks abandoned"}}}},
	}), nil
}

func (lostDisk) Seek(_ context.Context, r *connect.Request[siltv1.SeekRequest]) (*connect.Response[siltv1.SeekResponse], error) {
	position := &siltv1.Position{}
	if r.Msg.GetEdge() == siltv1.Edge_EDGE_END {
		position.Offset = 1e9
	}
	return connect.NewResponse(&siltv1.SeekResponse{TopicId: "id", Positions: []*siltv1.Position{position}}), nil
}

func (lostDisk) Fetch(_ context.Context, _ *connect.Request[siltv1.FetchRequest], stream *connect.ServerStream[siltv1.FetchResponse]) error {
	return stream.Send(&siltv1.FetchResponse{Chunks: []*siltv1.Chunk{{Next: 1e9}}})
}

func TestLossIsNeverSilent(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle(siltv1connect.NewClusterServiceHandler(lostDisk{}))
	mux.Handle(siltv1connect.NewTopicServiceHandler(lostDisk{}))
	mux.Handle(siltv1connect.NewLogServiceHandler(lostDisk{}))
	mux.HandleFunc("/healthz", func(http.ResponseWriter, *http.Request) {})
	server := httptest.NewUnstartedServer(mux)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Config.Protocols.SetHTTP1(true)
	server.Start()
	defer server.Close()

	sh := shellFor(t, server.URL)
	for _, test := range []struct {
		line           string
		status         int
		stdout, stderr string
	}{
		{"cluster status", exitUnhealthy, "waits for disk disk-7 of agent a1", "1 problem"},
		{"cluster status", exitUnhealthy, "unknown", "1 problem"},
		{"cluster status", exitUnhealthy, "  a2\n", "1 problem"},
		{"cluster status --json", exitUnhealthy, `"healthy":false`, "1 problem"},
		{"cluster abandon", exitRefused, "1000000000", "--allow-loss"},
		{"cluster abandon --yes", exitRefused, "1000000000", "--allow-loss"},
		{"cluster abandon --allow-loss --json", 0, `"abandoned":true`, "Gave up 1 disk"},
		{"topic describe t --json", 0, `"end":null,"owner":"","gaps":[{"start":0,"end":1000000000,`, ""},
		{"read t", 0, "", "offsets 0 to 999999999 were given up"},
	} {
		if got := sh.start(test.line).exits(test.status, test.stderr).stdout.String(); !strings.Contains(got, test.stdout) {
			t.Errorf("silt %s printed %q, want %q in it", test.line, got, test.stdout)
		}
	}

	sh.terminal = true
	sh.withInput("\n").start("cluster abandon --allow-loss").exits(exitRefused, "disk-7", "1000000000", "[y/N]")
	var result struct{ Abandoned bool }
	if sh.withInput("y\n").start("cluster abandon --allow-loss --json").exits(0, "[y/N]").decode(&result); !result.Abandoned {
		t.Error("the disk was not given up")
	}
	sh.withInput("").start("cluster abandon --allow-loss --yes").exits(0, "Gave up 1 disk")
}
