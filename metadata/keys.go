package metadata

import (
	"fmt"
	"net/url"
)

// Keys, below the cluster's prefix. Every agent mirrors what is under map/ in its View.
//
//	map/head                             changed by every transaction under map/
//	map/cluster                          Cluster
//	map/names                            changed when a topic is created or deleted
//	map/agents/DISK                      Agent, under a lease
//	map/lanes/LANE                       Lane
//	map/topics/TOPIC                     Topic
//	map/packs/LANE/OBJECT                Pack
//	map/gaps/TOPIC/LANE-EPOCH            Gaps
//	groups/NAME                          Group
//	cursors/TOPIC/GROUP/member           Membership
//	cursors/TOPIC/GROUP/offsets/CHUNK    Cursors
const (
	mapPrefix    = "map/"
	headKey      = "map/head"
	clusterKey   = "map/cluster"
	namesKey     = "map/names"
	agentsPrefix = "map/agents/"
	lanesPrefix  = "map/lanes/"
	topicsPrefix = "map/topics/"
	packsPrefix  = "map/packs/"
	gapsPrefix   = "map/gaps/"
)

func gapsKey(topicID, lane string, epoch int64) string {
	return fmt.Sprintf("%s%s/%s-%d", gapsPrefix, topicID, lane, epoch)
}

func groupKey(name string) string { return "groups/" + url.PathEscape(name) }

func topicCursorsPrefix(topicID string) string { return "cursors/" + topicID + "/" }
