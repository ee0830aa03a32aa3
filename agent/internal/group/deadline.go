package group

import (
	"time"

	"github.com/silt/silt/internal/storedpb"
)

// A coordinator that began every wait anew would never expel anybody while failovers come faster than a session.
// So it stores how much has passed of the waits that it inherits: at intervals that double from firstTally,
// but are never over a tenth of the wait. The waits that it begins itself cost no write.
//
// Invariant: a stored wait is no longer than the real one. A member's silence is therefore cleared before
// its heartbeat is answered, which a deposed coordinator can't do.
const firstTally = time.Second

func millis(n int64) time.Duration { return time.Duration(n) * time.Millisecond }

// inherit goes on with the waits of a stored member.
func (m *member) inherit(record *storedpb.GroupMember, since time.Time) {
	m.heard, m.tallied, m.unheard = since.Add(-millis(record.GetSilentMillis())), since, true
	for _, stored := range record.GetGrants() {
		if epoch := stored.GetRevoked(); epoch != 0 {
			m.revokedAt[epoch], m.withheld[epoch] = since.Add(-millis(stored.GetWithheldMillis())), stored.GetWithheldMillis()
		}
	}
}

// renew begins a member's session again.
func (g *Group) renew(m *member, now time.Time) {
	if m.heard, m.unheard = now, false; m.GetSilentMillis() != 0 {
		m.SilentMillis, g.dirtyMembers[m.GetId()] = 0, true
	}
}

// deadline is when the member is expelled, unless it is heard from and releases what it must.
func (g *Group) deadline(m *member) time.Time {
	began := m.heard
	if !m.unheard && began.Before(g.since) { // The last coordinator may have heard it later.
		began = g.since
	}
	deadline := began.Add(millis(m.GetSessionMillis()))
	for _, at := range m.revokedAt {
		deadline = earlier(deadline, at.Add(millis(m.GetReleaseMillis())))
	}
	return deadline
}

// nextTally is when the member's inherited waits are stored again, or zero if it has none.
func (g *Group) nextTally(m *member) (next time.Time) {
	within := func(waitMillis int64) time.Time {
		return m.tallied.Add(min(max(firstTally, m.tallied.Sub(g.since)), millis(waitMillis)/10))
	}
	if m.unheard {
		next = within(m.GetSessionMillis())
	}
	if len(m.withheld) > 0 {
		next = earlier(next, within(m.GetReleaseMillis()))
	}
	return next
}

func (g *Group) tally(m *member, now time.Time) {
	if m.unheard {
		m.SilentMillis = now.Sub(m.heard).Milliseconds()
	}
	for epoch := range m.withheld {
		m.withheld[epoch] = now.Sub(m.revokedAt[epoch]).Milliseconds()
	}
	m.tallied, g.dirtyMembers[m.GetId()] = now, true
}

// Expire expels the members that are past their deadlines, and returns their ids.
func (g *Group) Expire(now time.Time) (expelled []string) {
	for id, m := range g.members {
		if !now.Before(g.deadline(m)) {
			g.remove(m)
			expelled = append(expelled, id)
		} else if due := g.nextTally(m); !due.IsZero() && !now.Before(due) {
			g.tally(m, now)
		}
	}
	return expelled
}

// Deadline is when Expire may next have something to do, or zero.
func (g *Group) Deadline() time.Time {
	first := g.stage.due
	for _, m := range g.members {
		first = earlier(first, earlier(g.deadline(m), g.nextTally(m)))
	}
	return first
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
