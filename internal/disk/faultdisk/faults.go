package faultdisk

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"
)

const sectorBytes = 512

// Crash is kill -9: d and its files fail from now on. The Disk returned sees all that was written,
// and what was unsynced stays unsynced.
func (d *Disk) Crash() *Disk {
	d.m.mu.Lock()
	defer d.m.mu.Unlock()
	return d.m.startProcess()
}

// LosePower is Crash, and by the seed each file's unsynced bytes are lost, kept, cut or torn, and each
// unsynced creation, rename and removal is kept or lost. A file keeps its synced bytes, but its name
// is safe only after the folder's Sync.
func (d *Disk) LosePower() *Disk {
	m := d.m
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, c := range survivors(m.unsynced, m.losses) {
		c.apply(m.durable)
	}
	m.names, m.unsynced = maps.Clone(m.durable), nil
	for _, name := range slices.Sorted(maps.Keys(m.names)) {
		m.names[name].losePower(m.losses)
	}
	return m.startProcess()
}

// survivors picks the changes that reached the drive. One that did brings along the earlier changes
// to its names, or a rename could lose its file. Changes to unrelated names land in any order.
func survivors(changes []change, rng *rand.Rand) []change {
	var kept []change
	needed := map[string]bool{}
	for _, c := range slices.Backward(changes) {
		if needed[c.from] || needed[c.to] || rng.IntN(2) == 0 {
			kept = append(kept, c)
			needed[c.from], needed[c.to] = true, true
			delete(needed, "")
		}
	}
	slices.Reverse(kept)
	return kept
}

func (n *inode) losePower(rng *rand.Rand) {
	n.dropCache()
	switch rng.IntN(4) {
	case 0: // kept
	case 1: // lost
		n.data = n.data[:n.synced]
	case 2: // cut
		n.data = n.data[:n.synced+rng.IntN(len(n.data)-n.synced+1)]
	case 3:
		n.tear(rng)
	}
	n.synced = len(n.data)
}

// tear zeroes or garbles about half of the unsynced sectors.
func (n *inode) tear(rng *rand.Rand) {
	for start := n.synced; start < len(n.data); {
		end := min(len(n.data), (start/sectorBytes+1)*sectorBytes)
		switch rng.IntN(4) {
		case 0:
			clear(n.data[start:end])
		case 1:
			for i := start; i < end; i++ {
				n.data[i] = byte(rng.Uint32())
			}
		}
		start = end
	}
}

// FailNextSync makes the next Sync of a file (not of the folder) fail as on Linux: it returns EIO, its
// bytes stay readable from the cache, and later Syncs succeed without writing them. Open and
// LosePower show zeros in their place.
func (d *Disk) FailNextSync() {
	d.m.mu.Lock()
	defer d.m.mu.Unlock()
	d.m.failNextSync = true
}

// SpareNextSync takes back a FailNextSync that has not struck.
func (d *Disk) SpareNextSync() {
	d.m.mu.Lock()
	defer d.m.mu.Unlock()
	d.m.failNextSync = false
}

// SetCapacity limits Used; 0 is no limit. At the limit Append writes what fits and returns ENOSPC.
func (d *Disk) SetCapacity(bytes int64) {
	d.m.mu.Lock()
	defer d.m.mu.Unlock()
	d.m.capacityBytes = bytes
}

// SetLatency makes each Sync, of a file or the folder, take a seeded time up to max.
// A Sync covers only what came before the call.
func (d *Disk) SetLatency(max time.Duration) {
	d.m.mu.Lock()
	defer d.m.mu.Unlock()
	d.m.maxLatency = max
}

// Stall blocks every call that can fail (so all but a file's Size) while on.
// Crash and LosePower release them with ErrCrashed.
func (d *Disk) Stall(on bool) {
	d.m.mu.Lock()
	defer d.m.mu.Unlock()
	d.stalled = on
	d.m.resumed.Broadcast()
}

// FlipBit flips one bit of the byte at offset, on the drive and in the cache. A second call undoes it.
func (d *Disk) FlipBit(name string, offset int64) error {
	d.m.mu.Lock()
	defer d.m.mu.Unlock()
	node, err := d.m.lookUp(name)
	if err != nil {
		return fmt.Errorf("flip a bit of %s: %w", name, err)
	}
	if offset < 0 || offset >= int64(len(node.data)) {
		return fmt.Errorf("flip a bit of %s: offset %d is outside its %d bytes", name, offset, len(node.data))
	}
	node.data[offset] ^= 1 << (offset % 8)
	return nil
}

// Used returns the bytes in all files, counting a removed one until it is closed.
func (d *Disk) Used() int64 {
	d.m.mu.Lock()
	defer d.m.mu.Unlock()
	return d.m.usedBytes()
}

func (m *machine) usedBytes() (total int64) {
	nodes := map[*inode]bool{}
	for _, node := range m.names {
		nodes[node] = true
	}
	for f := range m.process.open {
		nodes[f.node] = true
	}
	for node := range nodes {
		total += int64(len(node.data))
	}
	return total
}
