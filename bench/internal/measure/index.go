package measure

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"connectrpc.com/connect"
	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/silt/silt/bench/internal/meter"
	"github.com/silt/silt/bench/internal/proxy"
	"github.com/silt/silt/bench/internal/rig"
	"github.com/silt/silt/bench/internal/year"
	"github.com/silt/silt/metadata"
	"github.com/silt/silt/metadata/kv"
	siltv1 "github.com/silt/silt/proto/silt/v1"
	"github.com/silt/silt/proto/silt/v1/siltv1connect"
)

const (
	etcdPrefix = "/silt/"
	// readAheadTime is how long a seek's count goes on after its answer, to include what it set off.
	readAheadTime = 200 * time.Millisecond
)

// Index compares a cluster whose index has a long, made-up history with an empty one.
func (h *Harness) Index(ctx context.Context, segments int64) error {
	if h.Partitions < 2 || segments < int64(h.Partitions) {
		return errors.New("it needs two partitions, and a segment for each")
	}
	h.Table.note("%d partitions. Their manifests are real, and so is one segment of each, at a seeded place; the other segments are only named. "+
		"A start is that of a fourth, blank agent. Each seek is its first in a partition, and the count is of all its requests.", h.Partitions)
	return h.withSilt(ctx, rig.Options{}, h.Partitions, func(s *silt) error {
		etcd, err := kv.Dial([]string{s.Etcd.URL})
		if err != nil {
			return err
		}
		defer func() { _ = etcd.Close() }() // Every write has had its answer.
		column := humanize.Comma(segments) + " segments"
		h.Table.columns = withName(h.Table.columns, column)
		if err := s.measureIndex(ctx, etcd, "Empty", nil); err != nil {
			return err
		}
		if err := s.StopAll(); err != nil {
			return err
		}
		targets, err := s.makeUpHistory(ctx, etcd, segments/int64(h.Partitions))
		if err != nil {
			return err
		}
		if err := s.StartAll(ctx); err != nil {
			return err
		}
		// A cluster that had grown to this size would have kept its Iceberg table up as it went.
		h.Log.Printf("waiting for the Iceberg table")
		if err := s.client.FlushArchive(ctx, topic); err != nil {
			return err
		}
		return s.measureIndex(ctx, etcd, column, targets)
	})
}

func (s *silt) makeUpHistory(ctx context.Context, etcd kv.Store, segmentsEach int64) ([]year.Target, error) {
	store, err := s.Store()
	if err != nil {
		return nil, err
	}
	meta, err := metadata.Open(ctx, etcd, metadata.Options{Prefix: etcdPrefix, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	view := meta.View()
	meta.Close()
	history := year.History{
		Store: store, ClusterID: view.Cluster.GetId(), Topic: view.TopicNamed(topic), Orders: s.harness.Orders, Segments: segmentsEach, End: time.Now(),
	}
	targets := make([]year.Target, history.Topic.Partitions())
	builders, ctx := errgroup.WithContext(ctx)
	builders.SetLimit(4)
	for p := range history.Topic.Partitions() {
		builders.Go(func() error {
			archive, target, err := history.Build(ctx, p)
			if targets[p] = target; err != nil {
				return err
			}
			s.harness.Log.Printf("made up partition %d of %d", p+1, len(targets))
			return year.Install(ctx, etcd, etcdPrefix, archive)
		})
	}
	return targets, builders.Wait()
}

func (s *silt) measureIndex(ctx context.Context, etcd kv.Store, column string, targets []year.Target) error {
	h := s.harness
	listing, cancel := context.WithTimeout(ctx, rig.Patience)
	defer cancel()
	pairs, _, err := etcd.List(listing, etcdPrefix)
	if err != nil {
		return err
	}
	size := 0
	for _, pair := range pairs {
		size += len(pair.Key) + len(pair.Value)
	}
	file, err := os.Stat(filepath.Join(filepath.Dir(s.Agents[0].Dir), "etcd", "data", "member", "snap", "db"))
	if err != nil {
		return err
	}
	h.record("etcd's keys and values, MB", column, float64(size)/1e6)
	h.record("etcd's database file, MB", column, float64(file.Size())/1e6)
	for range h.Runs {
		if err := s.visit(ctx, column, targets); err != nil {
			return err
		}
	}
	return nil
}

// visit adds a blank agent, times its start, seeks through it, and takes it away again.
func (s *silt) visit(ctx context.Context, column string, targets []year.Target) error {
	if err := s.AwaitBalanced(ctx, s.partitions); err != nil {
		return err
	}
	requests, err := proxy.Count(s.MinIO.Addr, func(*http.Request) bool { return true })
	if err != nil {
		return err
	}
	defer requests.Close()
	a, err := s.NewAgent()
	if err != nil {
		return err
	}
	a.Flags["s3-endpoint"] = "http://" + requests.Addr
	start := time.Now()
	if err := a.Start(); err != nil {
		return err
	}
	if err := meter.Await(ctx, rig.Patience, a.Name, func(ctx context.Context) error { return s.Ready(ctx, a) }); err != nil {
		return err
	}
	s.harness.record("Ready after, s", column, time.Since(start).Seconds())
	if err := s.AwaitBalanced(ctx, s.partitions); err != nil {
		return err
	}
	s.harness.record("Carries its share after, s", column, time.Since(start).Seconds())
	if err := s.countSeeks(ctx, column, a, requests, targets); err != nil {
		return err
	}
	s.Agents = s.Agents[:len(s.Agents)-1]
	return a.Stop()
}

func (s *silt) countSeeks(ctx context.Context, column string, a *rig.Agent, requests *proxy.Counter, targets []year.Target) error {
	const maxSeeks = 20
	transport := new(http.Transport)
	defer transport.CloseIdleConnections()
	service := siltv1connect.NewLogServiceClient(&http.Client{Transport: transport}, "http://"+a.Addr)
	var most [2]int64
	for p, target := range targets[:min(len(targets), maxSeeks)] {
		before := requests.Requests()
		seek := []func(context.Context, siltv1connect.LogServiceClient, int32, year.Target) error{s.seekOffset, seekTime}[p%2]
		if err := errors.Join(seek(ctx, service, int32(p), target), meter.Sleep(ctx, readAheadTime)); err != nil {
			return fmt.Errorf("a seek in partition %d: %w", p, err)
		}
		n := requests.Requests() - before
		if most[p%2] = max(most[p%2], n); n == 0 {
			return fmt.Errorf("a seek in partition %d made no request through %s, so it was not counted", p, a.Name)
		}
	}
	if len(targets) > 0 {
		s.harness.record("Most GETs to read the record at an offset", column, float64(most[0]))
		s.harness.record("Most GETs to find a time", column, float64(most[1]))
	}
	return nil
}

func (s *silt) seekOffset(ctx context.Context, service siltv1connect.LogServiceClient, p int32, target year.Target) error {
	response, err := service.Read(ctx, connect.NewRequest(&siltv1.ReadRequest{
		Topic: topic, From: []*siltv1.Position{{Partition: p, Offset: target.Offset}}, MaxRecords: 1,
	}))
	if err != nil {
		return err
	}
	if got := response.Msg.GetRecords(); len(got) != 1 || !bytes.Equal(got[0].GetValue(), s.harness.Orders.Order(target.Offset)) {
		return fmt.Errorf("offset %d gave %.200v", target.Offset, got)
	}
	return nil
}

func seekTime(ctx context.Context, service siltv1connect.LogServiceClient, p int32, target year.Target) error {
	response, err := service.Seek(ctx, connect.NewRequest(&siltv1.SeekRequest{
		Topic: topic, Partitions: []int32{p}, To: &siltv1.SeekRequest_Time{Time: timestamppb.New(target.Time)},
	}))
	if err != nil {
		return err
	}
	if got := response.Msg.GetPositions(); len(got) != 1 || got[0].GetOffset() != target.Offset {
		return fmt.Errorf("the time of offset %d gave %v", target.Offset, got)
	}
	return nil
}
