package storedpb

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/silt/silt/internal/golden"
)

var sample = &Lane{
	Id: "1", Epoch: 7, Owner: &Agent{DiskId: "disk", Name: "a", Address: "a:1", Zone: "z", Incarnation: "i", Format: 1},
	Journal:    &Journal{Id: &JournalID{Epoch: 7, Sequence: 2}, Members: []*Member{{DiskId: "disk", Name: "a", Zone: "z"}}, Quorum: 1},
	Checkpoint: &PackObject{Name: "p", Size: 100, IndexBytes: 10, IndexCrc: 0xfeed}, Abandoned: []string{"lost"},
}

func seal(t testing.TB, m proto.Message) []byte {
	data, err := Seal(m)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func withChecksum(rest []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, crc32.Checksum(rest, castagnoli)), rest...)
}

func TestGoldenEnvelope(t *testing.T) {
	got := &Lane{}
	if err := Unseal(golden.Check(t, "lane.v1", seal(t, sample)), got); err != nil || !proto.Equal(got, sample) {
		t.Fatalf("got %v, %v", got, err)
	}
}

func TestUnsealNamesWhatItCantRead(t *testing.T) {
	changed := func(at int, to byte) []byte {
		data := seal(t, sample)
		data[at] = to
		return withChecksum(data[4:])
	}
	for want, data := range map[string][]byte{
		"format version 2":          changed(4, 2),
		"flags 0x80":                changed(5, 0x80),
		`"Topic" instead of a Lane`: seal(t, &Topic{}),
		"checksum":                  nil,
	} {
		if err := Unseal(data, &Lane{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestEveryFlippedBitAndCutIsNoticed(t *testing.T) {
	data := seal(t, sample)
	for bit := range 8 * len(data) {
		damaged := bytes.Clone(data)
		damaged[bit/8] ^= 1 << (bit % 8)
		if Unseal(damaged, &Lane{}) == nil || Unseal(data[:bit/8], &Lane{}) == nil {
			t.Fatalf("damage at bit %d passed", bit)
		}
	}
}

func FuzzUnseal(f *testing.F) {
	f.Add(seal(f, sample)[4:])
	f.Add([]byte("\x01\x00\xffLane"))
	f.Fuzz(func(t *testing.T, rest []byte) {
		first, second := &Lane{}, &Lane{}
		if Unseal(withChecksum(rest), first) != nil {
			return
		}
		if !bytes.HasPrefix(rest, []byte("\x01\x00\x04Lane")) {
			t.Fatalf("accepted the header of %q", rest)
		}
		if err := Unseal(seal(t, first), second); err != nil || !proto.Equal(first, second) {
			t.Fatalf("%v came back as %v, %v", first, second, err)
		}
	})
}
