package read

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/silt/silt/segment"
	"github.com/silt/silt/segment/batch"
	"github.com/silt/silt/tiering/tree"
)

// rowAt makes up the row at an offset. Its time is ten times its offset.
func (w *world) rowAt(offset int64, valueBytes int) segment.Row {
	r := segment.Row{Record: w.record(valueBytes), AppendTime: appendTime, Producer: batch.NoProducer, LeaderEpoch: -1}
	r.Offset, r.Timestamp, r.Key = offset, 10*offset, fmt.Append(nil, "key-", offset)
	return r
}

func (w *world) putSegment(p int, start, end int64, rows []segment.Row) segment.SegmentRef {
	var out bytes.Buffer
	writer := segment.NewSegmentWriter(&out, cluster, partition(p), start)
	for _, r := range rows {
		if err := writer.Add(r); err != nil {
			w.t.Fatal(err)
		}
	}
	ref, err := writer.Finish(fmt.Sprintf("segment-%d-%d", p, start), end)
	if err == nil && ref.Name != "" {
		err = w.Put(context.Background(), ref.Name, bytes.NewReader(out.Bytes()), ref.Size)
	}
	if err != nil {
		w.t.Fatal(err)
	}
	return ref
}

// plant makes refs the start of a partition.
func (w *world) plant(p int, refs []segment.SegmentRef) {
	name := func(start, end int64) string { return fmt.Sprintf("manifest-%d-%d-%d", p, start, end) }
	names := map[string]int{}
	edited, err := tree.New(w.Store, cluster).Edit(context.Background(), partition(p), segment.Tree{}, tree.Change{Append: refs}, func(start, end int64) string {
		names[name(start, end)]++
		return fmt.Sprint(name(start, end), "-", names[name(start, end)])
	})
	if err != nil {
		w.t.Fatal(err)
	}
	w.extents[p] = edited.Tree.Extents()
}

// archive gives a partition segments of incompressible rows at every offset, and returns both.
func (w *world) archive(p, segments, rowsEach, valueBytes int) (refs []segment.SegmentRef, rows []segment.Row) {
	for range segments {
		start := len(rows)
		for range rowsEach {
			rows = append(rows, w.rowAt(int64(len(rows)), valueBytes))
		}
		refs = append(refs, w.putSegment(p, int64(start), int64(len(rows)), rows[start:]))
	}
	w.plant(p, refs)
	return refs, rows
}

// flip damages one byte of an object for good.
func (w *world) flip(name string, at int64) {
	data, err := w.Get(context.Background(), name, math.MaxInt32)
	if err == nil {
		data[at] ^= 1
		err = w.Put(context.Background(), name, bytes.NewReader(data), int64(len(data)))
	}
	if err != nil {
		w.t.Fatal(err)
	}
}

// truncate drops an object's last byte.
func (w *world) truncate(name string) {
	data, err := w.Get(context.Background(), name, math.MaxInt32)
	if err == nil {
		err = w.Put(context.Background(), name, bytes.NewReader(data), int64(len(data))-1)
	}
	if err != nil {
		w.t.Fatal(err)
	}
}

// drain reads wants to their ends or errors, and calls visit with each record.
func (w *world) drain(r *Reader, wants []Want, maxBytes int, visit func(p int, record batch.Record)) map[int]error {
	failed := map[int]error{}
	var decoder batch.Decoder
	for wants = slices.Clone(wants); len(wants) > 0; {
		ctx, cancel := context.WithCancel(context.Background())
		results := r.Read(ctx, wants, maxBytes)
		cancel()
		var rest []Want
		moved, count, size := false, 0, 0
		for i, result := range results {
			want, p := wants[i], int(wants[i].Partition.Index)
			for _, b := range result.Batches {
				count, size = count+1, size+len(b)
				if err := decoder.Each(b, func(record batch.Record) bool {
					if record.Offset >= want.Offset {
						visit(p, record)
					}
					return true
				}); err != nil || b.EndOffset() > result.Next {
					w.t.Errorf("partition %d: a batch ends at %d, and the result at %d: %v", p, b.EndOffset(), result.Next, err)
				}
			}
			if result.Next < want.Offset || result.Err != nil && result.Next != want.Offset {
				w.t.Errorf("partition %d moved from %d to %d; error %v", p, want.Offset, result.Next, result.Err)
			}
			moved = moved || result.Next > want.Offset || result.Err != nil
			if want.Offset, want.Extents = result.Next, w.want(p, result.Next).Extents; result.Err != nil {
				failed[p] = result.Err
			} else if want.Offset < w.end(p) {
				rest = append(rest, want)
			}
		}
		if wants = rest; !moved || count > 1 && size > maxBytes {
			w.t.Errorf("a call returned %d batches of %d bytes; progress: %v", count, size, moved)
			break
		}
	}
	return failed
}

func (w *world) fromStart(partitions int) (wants []Want) {
	for p := range partitions {
		wants = append(wants, w.want(p, 0))
	}
	return wants
}

// requireEveryOffset drains partitions that have a record at every offset, and calls each after each.
func (w *world) requireEveryOffset(r *Reader, wants []Want, each func(batch.Record)) {
	next := map[int]int64{}
	for _, want := range wants {
		next[int(want.Partition.Index)] = want.Offset
	}
	failed := w.drain(r, wants, mib, func(p int, record batch.Record) {
		if record.Offset == next[p] {
			next[p]++
		} else {
			next[p] = -1
		}
		each(record)
	})
	for p, end := range next {
		if end != w.end(p) || failed[p] != nil {
			w.t.Errorf("partition %d was read in order to %d of %d: %v", p, end, w.end(p), failed[p])
		}
	}
}

// show keeps nil apart from empty.
func show(r batch.Record) string {
	if len(r.Headers) == 0 {
		r.Headers = nil
	}
	return fmt.Sprintf("%#v", r)
}
