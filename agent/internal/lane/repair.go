package lane

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/silt/silt/agent/internal/journal"
	"github.com/silt/silt/internal/await"
	"github.com/silt/silt/internal/storedpb"
)

const (
	repairInterval = 200 * time.Millisecond
	// lostAfter is how long a replica may be down before another disk is sought.
	lostAfter = time.Second
	// Repairs that don't last are spaced out, up to maxRepairRest.
	maxRepairRest = 10 * time.Second
)

// Candidate is a disk that could take a new journal.
type Candidate struct {
	*storedpb.Member
	// Draining disks are used only when there are no others.
	Draining bool
	// Journals is how many journals it is a member of.
	Journals int
}

// pickMembers chooses a journal's disks: the owner's, and others in as many zones as there are.
// It keeps current members, avoids lost ones, and otherwise takes the least used.
func pickMembers(self string, candidates []Candidate, current *storedpb.Journal, lost map[string]bool, replicas int) []Candidate {
	var picked []Candidate
	inZone := map[string]int{}
	candidates = slices.Clone(candidates)
	for len(picked) < replicas && len(candidates) > 0 {
		best := slices.MinFunc(candidates, func(a, b Candidate) int {
			return cmp.Or(
				prefer(a.GetDiskId() == self, b.GetDiskId() == self),
				prefer(!a.Draining, !b.Draining),
				prefer(!lost[a.GetDiskId()], !lost[b.GetDiskId()]),
				cmp.Compare(inZone[a.GetZone()], inZone[b.GetZone()]),
				prefer(current.Has(a.GetDiskId()), current.Has(b.GetDiskId())),
				cmp.Compare(a.Journals, b.Journals),
				cmp.Compare(a.GetDiskId(), b.GetDiskId()))
		})
		picked = append(picked, best)
		inZone[best.GetZone()]++
		candidates = slices.DeleteFunc(candidates, func(c Candidate) bool { return c.Member == best.Member })
	}
	return picked
}

// prefer orders true before false.
func prefer(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// soundness ranks sets of working disks: by their number, by how many will stay, and by their spread over zones.
func soundness(disks []Candidate) []int {
	staying, crowding, inZone := 0, 0, map[string]int{}
	for _, d := range disks {
		if !d.Draining {
			staying++
		}
		crowding += inZone[d.GetZone()]
		inZone[d.GetZone()]++
	}
	return []int{len(disks), staying, -crowding}
}

// nextJournal proposes a journal to follow current.
func (l *Lane) nextJournal(current *storedpb.Journal, lost map[string]bool) (*storedpb.Journal, error) {
	cluster, self := l.cfg.Meta.View().Cluster, l.cfg.Self.GetDiskId()
	picked := pickMembers(self, l.cfg.Agents.Candidates(), current, lost, int(cluster.GetReplicas()))
	if len(picked) < cluster.Quorum() || picked[0].GetDiskId() != self {
		return nil, fmt.Errorf("only %d agents can hold a journal, and it takes %d with this one", len(picked), cluster.Quorum())
	}
	l.journals++
	next := &storedpb.Journal{Id: &storedpb.JournalID{Epoch: l.tenure.Epoch, Sequence: l.journals}, Quorum: int32(cluster.Quorum())}
	for _, c := range picked {
		next.Members = append(next.Members, c.Member)
	}
	return next, nil
}

func (l *Lane) switchTo(w *journal.Writer, next *storedpb.Journal) error {
	return w.Switch(l.life, func(ctx context.Context) error {
		// From here on etcd may name it, whatever the call returns.
		old := l.named
		l.named = next.GetId()
		return l.cfg.Meta.SwitchJournal(ctx, l.tenure, old, next)
	})
}

// repairLoop copies the journal forward whenever a sounder set of disks can be had.
func (l *Lane) repairLoop() {
	var rest time.Duration
	for wanted := false; await.Sleep(l.life, repairInterval) == nil; {
		if l.serveRenewal() {
			continue
		}
		current, lost, improvable := l.assess()
		// A replica that has just come back gets one interval to resume by itself.
		if !improvable || !wanted {
			if wanted = improvable; !improvable && len(lost) == 0 {
				rest = max(0, rest-repairInterval)
			}
			continue
		}
		wanted = false
		if err := l.repair(current, lost); err != nil && !l.Ended() {
			l.logger.Warn("can't replace the journal yet", "error", err)
		}
		_ = await.Sleep(l.life, rest)
		rest = min(rest+2*lostAfter, maxRepairRest)
	}
}

func (l *Lane) assess() (current *storedpb.Journal, lost map[string]bool, improvable bool) {
	candidates := l.cfg.Agents.Candidates()
	current, lost = &storedpb.Journal{}, map[string]bool{}
	var working []Candidate
	for _, r := range l.writer.Replicas() {
		current.Members = append(current.Members, r.Member)
		if r.Down != nil && r.Since >= lostAfter {
			lost[r.GetDiskId()] = true
			continue
		}
		draining := slices.ContainsFunc(candidates, func(c Candidate) bool { return c.GetDiskId() == r.GetDiskId() && c.Draining })
		working = append(working, Candidate{Member: r.Member, Draining: draining})
	}
	picked := pickMembers(l.cfg.Self.GetDiskId(), candidates, current, lost, int(l.cfg.Meta.View().Cluster.GetReplicas()))
	gain := slices.Compare(soundness(picked), soundness(working))
	return current, lost, gain > 0 || gain == 0 && l.stray
}

func (l *Lane) repair(current *storedpb.Journal, lost map[string]bool) error {
	next, err := l.nextJournal(current, lost)
	if err != nil {
		return err
	}
	// A switch that can't reach etcd would leave every commit waiting for two journals.
	if _, err := l.cfg.Meta.Sync(l.life); err != nil {
		return err
	}
	l.writer.Begin(next, l.named)
	err = l.switchTo(l.writer, next)
	if l.stray = err != nil; err != nil {
		return err
	}
	names := make([]string, len(next.GetMembers()))
	for i, m := range next.GetMembers() {
		names[i] = m.GetName()
	}
	l.logger.Debug("replaced the journal", "agents", names)
	return nil
}
