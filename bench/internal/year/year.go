// Package year makes up the index of a long history, without its data.
package year

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/silt/silt/bench/orders"
	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata"
	"github.com/silt/silt/metadata/kv"
	"github.com/silt/silt/segment"
	"github.com/silt/silt/segment/batch"
	"github.com/silt/silt/tiering/bucket"
	"github.com/silt/silt/tiering/tree"
)

const (
	// A made-up segment is as large as a merged one.
	segmentOffsets = 400_000
	segmentBytes   = 128 << 20
	// realRows is how many of its offsets a real segment has records for.
	realRows    = 1000
	editAtATime = 50_000
	length      = 365 * 24 * time.Hour
)

// History describes each partition's segments. All but one are only named: no object is there.
type History struct {
	Store     bucket.Store
	ClusterID string
	Topic     *metadata.Topic
	Orders    *orders.Generator
	Segments  int64
	End       time.Time
}

// Target is a record in the one real segment of a partition. Its value is the order numbered Offset.
type Target struct {
	Offset int64
	Time   time.Time
}

// Build stores a partition's manifests, as the archiver's edits would shape them, and its real
// segment, whose place is seeded by the partition. It returns what etcd would hold.
func (h History) Build(ctx context.Context, p int32) (*storedpb.Archive, Target, error) {
	name := metadata.ArchiveName{
		Partition: segment.Partition{Topic: h.Topic.GetId(), Index: p}, Tenure: metadata.Tenure{Lane: h.Topic.Lane(p), Epoch: 1},
	}
	manifestName := func(start, end int64) string {
		n := name
		n.Manifest, n.Start, n.End = true, start, end
		return n.New()
	}
	random, trees := rand.New(rand.NewPCG(1, uint64(p))), tree.New(h.Store, h.ClusterID)
	genuine, each := random.Int64N(h.Segments), max(length.Milliseconds()/h.Segments, realRows)
	var target Target
	var edited tree.Edited
	var refs []segment.SegmentRef
	for i := range h.Segments {
		name.Start, name.End, name.Version = i*segmentOffsets, (i+1)*segmentOffsets, i+1
		from := h.End.UnixMilli() - (h.Segments-i)*each
		size := segmentBytes + random.Int64N(1<<20)
		ref := segment.SegmentRef{Name: name.New(), Size: size, FooterBytes: 50_000 + random.Int64N(1000), FooterCRC: random.Uint32(), Span: segment.Span{
			Start: name.Start, End: name.End, Rows: segmentOffsets, Bytes: size, MinTime: from, MaxTime: from + each - 1, MinAppend: from, MaxAppend: from + each - 1,
		}}
		var err error
		if i == genuine {
			target = Target{name.Start + realRows/2, time.UnixMilli(from + realRows/2)}
			ref, err = h.put(ctx, name, from)
		}
		if refs = append(refs, ref); err == nil && (len(refs) == editAtATime || i == h.Segments-1) {
			if edited, err = trees.Edit(ctx, name.Partition, edited.Tree, tree.Change{Append: refs}, manifestName); err == nil {
				err = h.Store.Delete(ctx, edited.Obsolete...)
			}
			refs = nil
		}
		if err != nil {
			return nil, Target{}, err
		}
	}
	return &storedpb.Archive{
		TopicId: h.Topic.GetId(), Partition: p, End: name.End, Settled: name.End, Version: name.Version, Tree: edited.Tree.Marshal(),
	}, target, nil
}

func (h History) put(ctx context.Context, name metadata.ArchiveName, from int64) (segment.SegmentRef, error) {
	var data bytes.Buffer
	w := segment.NewSegmentWriter(&data, h.ClusterID, name.Partition, name.Start)
	for i := range int64(realRows) {
		record := batch.Record{Offset: name.Start + i, Timestamp: from + i, Value: h.Orders.Order(name.Start + i)}
		if err := w.Add(segment.Row{Record: record, AppendTime: from + i, Producer: batch.NoProducer, LeaderEpoch: -1}); err != nil {
			return segment.SegmentRef{}, err
		}
	}
	ref, err := w.Finish(name.New(), name.End)
	if err != nil {
		return ref, err
	}
	return ref, h.Store.Put(ctx, ref.Name, bytes.NewReader(data.Bytes()), int64(data.Len()))
}

// Install puts a partition's record into the etcd of a cluster that is stopped. No call of package
// metadata would take it, since no pack ever held those offsets.
func Install(ctx context.Context, etcd kv.Store, prefix string, archive *storedpb.Archive) error {
	value, err := storedpb.Seal(archive)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	_, _, err = etcd.Txn(ctx, nil, []kv.Op{
		{Action: kv.Put, Key: fmt.Sprintf("%smap/archives/%s/%d", prefix, archive.GetTopicId(), archive.GetPartition()), Value: value},
		{Action: kv.Put, Key: prefix + "map/head"},
	})
	return err
}
