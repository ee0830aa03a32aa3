package group

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/silt/silt/internal/storedpb"
)

// idle lets time pass, with a round whenever the group asks for one.
func (r *rig) idle(d time.Duration) {
	r.Helper()
	end := r.now.Add(d)
	for due := r.Group.Deadline(); !due.IsZero() && !due.After(end); due = r.Group.Deadline() {
		r.now = due
		r.round()
	}
	r.now = end
}

func TestFailoversDoNotKeepADeadMemberAlive(t *testing.T) {
	for _, away := range []bool{false, true} {
		r, dead := newRig(t, 2), recordOf("dead")
		dead.InstanceId = "i"
		r.join(dead)
		r.join(recordOf("b"))
		if away {
			r.Leave("dead", true, r.now)
			r.round()
		}
		for range 4 {
			r.equal(r.Size(), 2)
			r.failOver()
			r.beat("b")
			r.idle(3 * time.Second)
		}
		r.equal([]any{r.Size(), r.has("b")}, "[1 [0 1]]")
	}
}

func TestFailoversDoNotPutOffARelease(t *testing.T) {
	r := newRig(t, 2)
	r.join(recordOf("a"))
	r.join(recordOf("b"))
	for range 8 {
		r.failOver()
		r.beat("a", 1)
		r.beat("b")
		r.equal(r.has("b"), "[]")
		r.idle(5 * time.Second)
	}
	r.equal([]any{r.Size(), r.has("b")}, "[1 [0 1]]")
}

func TestBriefTenuresCountTowardLongWaits(t *testing.T) {
	r, dead := newRig(t, 1), recordOf("dead")
	dead.SessionMillis = 300_000
	r.join(dead)
	for range 150 {
		r.equal(r.Size(), 1)
		r.failOver()
		r.idle(2 * time.Second)
	}
	r.equal(r.Size(), 0)
}

func TestALongReleaseCostsFewWrites(t *testing.T) {
	r, slow := newRig(t, 2), recordOf("a")
	slow.ReleaseMillis = 3_600_000
	r.join(slow)
	r.join(recordOf("b"))
	r.failOver()
	records := map[*storedpb.GroupMember]bool{}
	for range 3599 {
		r.beat("a", 1)
		r.beat("b")
		r.idle(time.Second)
		records[r.stored["a"]] = true
	}
	r.equal([]any{r.Size(), len(records) < 25}, "[2 true]")
}

// Until the time at which a coordinator resumes the sessions, its predecessor may still renew them.
func TestAnEarlyHeartbeatDoesNotShortenASession(t *testing.T) {
	r := newRig(t, 1)
	r.join(recordOf("a"))
	r.now = r.now.Add(time.Second)
	r.failOver()
	r.now = r.now.Add(-900 * time.Millisecond)
	r.beat("a")
	r.idle(10_800 * time.Millisecond)
	r.equal(r.Size(), 1)
	r.idle(100 * time.Millisecond)
	r.equal(r.Size(), 0)
}

func TestMembersThatKeepTimeCostNoWrites(t *testing.T) {
	r := newRig(t, 2)
	r.join(recordOf("a"))
	r.failOver()
	r.beat("a")
	before := r.stored["a"]
	for range 5 {
		r.idle(9 * time.Second)
		r.beat("a")
	}
	r.equal(r.stored["a"] == before, true)
}

// A member reads for a session after its last answered heartbeat, whatever its coordinators have stored of it.
func TestNoSessionIsCutShort(t *testing.T) {
	for seed := range uint64(100) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random, r := rand.New(rand.NewPCG(seed, 3)), newRig(t, 1)
			r.join(recordOf("a"))
			for answered := r.now; r.Size() > 0; {
				switch random.IntN(6) {
				case 0:
					r.beat("a")
					answered = r.now
				case 1: // The coordinator dies before it answers.
					r.equal(r.Heartbeat("a", r.Membership("a").GetEpoch(), nil, r.now), nil)
					r.store(func() bool { return random.IntN(2) == 0 })
					r.failOver()
				case 2:
					r.failOver()
				default:
					r.idle(time.Duration(random.IntN(3000)) * time.Millisecond)
				}
				if silence := r.now.Sub(answered); r.Size() == 0 && silence < 10*time.Second {
					t.Fatalf("expelled after %v", silence)
				}
			}
		})
	}
}
