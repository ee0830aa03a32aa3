package metadata

import (
	"crypto/rand"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/silt/silt/segment"
)

// ArchiveName is what the name of a segment or a manifest says: where a reference to it would be,
// and which commit was to make one.
//
//	segments/TOPIC/PARTITION/START-END-LANE-EPOCH-VERSION-RANDOM.parquet
//	manifests/TOPIC/PARTITION/START-END-LANE-EPOCH-VERSION-RANDOM.manifest
type ArchiveName struct {
	Manifest   bool
	Partition  segment.Partition
	Start, End int64
	Tenure     Tenure
	// Version is what the commit makes the version of the partition's archive.
	Version int64
}

// New returns such a name that no object has had.
func (n ArchiveName) New() string {
	folder, extension := "segments", "parquet"
	if n.Manifest {
		folder, extension = "manifests", "manifest"
	}
	return fmt.Sprintf("%s/%s/%d/%020d-%020d-%s-%d-%d-%s.%s", folder, n.Partition.Topic, n.Partition.Index,
		n.Start, n.End, n.Tenure.Lane, n.Tenure.Epoch, n.Version, strings.ToLower(rand.Text()[:8]), extension)
}

var archiveNamePattern = regexp.MustCompile(
	`^(segments|manifests)/([0-9a-f-]{36})/(\d{1,9})/(\d{20})-(\d{20})-(\w+)-(\d+)-(\d+)-[a-z2-7]{8}\.(parquet|manifest)$`)

// ParseArchiveName reports false for a name that New can't have made.
func ParseArchiveName(name string) (ArchiveName, bool) {
	m := archiveNamePattern.FindStringSubmatch(name)
	ok := m != nil && (m[1] == "manifests") == (m[9] == "manifest")
	if !ok {
		return ArchiveName{}, false
	}
	number := func(text string) int64 {
		n, err := strconv.ParseInt(text, 10, 64)
		ok = ok && err == nil
		return n
	}
	n := ArchiveName{
		Manifest: m[1] == "manifests", Partition: segment.Partition{Topic: m[2], Index: int32(number(m[3]))},
		Start: number(m[4]), End: number(m[5]), Tenure: Tenure{Lane: m[6], Epoch: number(m[7])}, Version: number(m[8]),
	}
	return n, ok
}
