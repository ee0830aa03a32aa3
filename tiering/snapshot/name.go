package snapshot

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/silt/silt/internal/storedpb"
)

// Name is a snapshot's object name:
//
//	snapshots/GENERATION-SEQUENCE-CLUSTER-RANDOM.snapshot
type Name struct {
	// Generation counts the restores that led to the cluster.
	Generation int64
	// Sequence is taken from etcd before the upload, so one that etcd doesn't know proves that it went back.
	Sequence int64
	Cluster  string
	random   string
}

var namePattern = regexp.MustCompile(`^` + Prefix + `(\d{4})-(\d{12})-([0-9a-zA-Z-]+)-([a-z2-7]{8})\.snapshot$`)

// NewName names a cluster's next snapshot.
func NewName(cluster *storedpb.Cluster, sequence int64) Name {
	return Name{Generation: int64(len(cluster.GetAncestors())), Sequence: sequence, Cluster: cluster.GetId(), random: strings.ToLower(rand.Text()[:8])}
}

// ParseName reports false for an object that is no snapshot.
func ParseName(object string) (_ Name, ok bool) {
	parts := namePattern.FindStringSubmatch(object)
	if parts == nil {
		return Name{}, false
	}
	// The pattern admits only digits that fit.
	generation, _ := strconv.ParseInt(parts[1], 10, 64)
	sequence, _ := strconv.ParseInt(parts[2], 10, 64)
	return Name{Generation: generation, Sequence: sequence, Cluster: parts[3], random: parts[4]}, true
}

func (n Name) String() string {
	return fmt.Sprintf("%s%04d-%012d-%s-%s.snapshot", Prefix, n.Generation, n.Sequence, n.Cluster, n.random)
}

// Compare orders snapshots by when their metadata was read, whenever they were uploaded.
func (n Name) Compare(m Name) int {
	return cmp.Or(cmp.Compare(n.Generation, m.Generation), cmp.Compare(n.Sequence, m.Sequence),
		cmp.Compare(n.Cluster, m.Cluster), cmp.Compare(n.random, m.random))
}
