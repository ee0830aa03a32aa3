package tiering

import (
	"crypto/rand"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/silt/silt/metadata"
)

// PacksPrefix starts the name of every pack.
const PacksPrefix = "packs/"

// PackName is what a pack's name says. A lane's names ascend.
//
//	packs/LANE/EPOCH-SEQUENCE-RANDOM.pack
type PackName struct {
	metadata.Tenure
	Sequence int64
}

// New returns such a name. Its random part keeps an etcd that was rolled back from ever having an object overwritten.
func (n PackName) New() string {
	return fmt.Sprintf("%s%s/%010d-%010d-%s.pack", PacksPrefix, n.Lane, n.Epoch, n.Sequence, strings.ToLower(rand.Text()[:8]))
}

var packNamePattern = regexp.MustCompile(`^` + PacksPrefix + `(\w+)/(\d{10})-(\d{10})-[a-z2-7]{8,}\.pack$`)

// ParsePackName reports false for a name that no agent can have made.
func ParsePackName(name string) (_ PackName, ok bool) {
	parts := packNamePattern.FindStringSubmatch(name)
	if parts == nil {
		return PackName{}, false
	}
	// The pattern admits only digits that fit.
	epoch, _ := strconv.ParseInt(parts[2], 10, 64)
	sequence, _ := strconv.ParseInt(parts[3], 10, 64)
	return PackName{metadata.Tenure{Lane: parts[1], Epoch: epoch}, sequence}, true
}
