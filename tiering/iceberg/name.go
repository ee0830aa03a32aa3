package iceberg

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/tiering/bucket"
	"github.com/silt/silt/tiering/snapshot"
)

// Prefix starts the name of every table's object. VERSION is GENERATION-SEQUENCE-RANDOM, after
// the snapshot that it was made from.
//
//	iceberg/TOPIC/metadata/VERSION-N.avro           a manifest, which later versions share
//	iceberg/TOPIC/metadata/VERSION.list.avro        the manifest list
//	iceberg/TOPIC/metadata/VERSION.index            a sealed TableIndex
//	iceberg/TOPIC/metadata/VERSION.metadata.json    written last of these
//	iceberg/TOPIC/metadata/version-hint.text        the newest VERSION
const Prefix = "iceberg/"

const (
	listSuffix     = ".list.avro"
	indexSuffix    = ".index"
	metadataSuffix = ".metadata.json"
	hintFile       = "version-hint.text"
	maxHintBytes   = 256

	sequencesPerGeneration = 1_000_000_000_000
)

var filePattern = regexp.MustCompile(`^(\d{4}-\d{12}-[a-z2-7]{8})(-\d+\.avro|\.list\.avro|\.index|\.metadata\.json)$`)

// version names one state of a table. Versions sort in the order of their snapshots.
type version string

func newVersion(s snapshot.Name) version {
	return version(fmt.Sprintf("%04d-%012d-%s", s.Generation, s.Sequence, strings.ToLower(rand.Text()[:8])))
}

// versionOf returns the version that wrote a file, or "" if the file is none of a table's.
func versionOf(file string) version {
	if parts := filePattern.FindStringSubmatch(file); parts != nil {
		return version(parts[1])
	}
	return ""
}

// number is the same for all versions that were made from one snapshot, and 0 for no version.
func (v version) number() int64 {
	if v == "" {
		return 0
	}
	n, _ := strconv.ParseInt(string(v[:4]+v[5:17]), 10, 64) // The pattern admits only digits that fit.
	return n
}

func numberOf(s snapshot.Name) int64 { return s.Generation*sequencesPerGeneration + s.Sequence }

func folderOf(topicID string) string { return Prefix + topicID + "/metadata/" }

// folder is a listing of one table's files.
type folder struct {
	prefix string
	sizes  map[string]int64
	// hinted is what the hint says, if it was read.
	hinted version
}

func readFolder(ctx context.Context, store bucket.Store, topicID string) (*folder, error) {
	f := &folder{prefix: folderOf(topicID), sizes: map[string]int64{}}
	hint, err := store.Get(ctx, f.prefix+hintFile, maxHintBytes)
	if err != nil && !errors.Is(err, bucket.ErrNotFound) {
		return nil, err
	}
	f.hinted = versionOf(string(hint) + metadataSuffix)
	for object, err := range store.List(ctx, f.prefix) {
		if err != nil {
			return nil, err
		}
		f.sizes[strings.TrimPrefix(object.Name, f.prefix)] = object.Size
	}
	return f, nil
}

// versions returns the complete versions that were listed, in no order.
func (f *folder) versions() []version {
	var all []version
	for file := range f.sizes {
		if v := versionOf(file); v != "" && strings.HasSuffix(file, metadataSuffix) {
			all = append(all, v)
		}
	}
	return all
}

// newest takes the newer of the hint and the listing: a late PUT can set one back, and the other can lag.
func (f *folder) newest() version {
	newest := f.hinted
	for _, v := range f.versions() {
		newest = max(newest, v)
	}
	return newest
}

// Current returns the object name of the newest metadata file of a topic's table.
func Current(ctx context.Context, store bucket.Store, topicID string) (string, error) {
	f, err := readFolder(ctx, store, topicID)
	if err != nil {
		return "", err
	}
	newest := f.newest()
	if newest == "" {
		return "", apierr.New(apierr.NotFound, "%s holds no table yet; have a running cluster write it with: silt archive flush TOPIC", store.URL(f.prefix))
	}
	return f.prefix + string(newest) + metadataSuffix, nil
}
