package faultdisk

import (
	"io"
	"io/fs"
	"syscall"
)

// inode is a file's bytes. The drive holds data[:synced], with zeros in the holes.
type inode struct {
	data   []byte
	synced int
	holes  []span // bytes that a failed sync left in the cache alone
}

type span struct{ start, end int }

func (n *inode) dropCache() {
	for _, hole := range n.holes {
		clear(n.data[hole.start:hole.end])
	}
	n.holes = nil
}

// file is open while it is in its Disk's open set.
type file struct {
	d    *Disk
	name string
	node *inode
}

func (d *Disk) newFile(name string, node *inode) *file {
	f := &file{d: d, name: name, node: node}
	d.open[f] = true
	return f
}

func (f *file) ifOpen(call func() error) func() error {
	return func() error {
		if !f.d.open[f] {
			return fs.ErrClosed
		}
		return call()
	}
}

func (f *file) ReadAt(p []byte, offset int64) (n int, err error) {
	err = f.d.do("read", f.name, f.ifOpen(func() error {
		if offset < 0 {
			return fs.ErrInvalid
		}
		n = copy(p, f.node.data[min(offset, int64(len(f.node.data))):])
		return nil
	}))
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *file) Append(buffers ...[]byte) error {
	return f.d.do("append to", f.name, f.ifOpen(func() error {
		for _, b := range buffers {
			fits := int64(len(b))
			if m := f.d.m; m.capacityBytes > 0 {
				fits = min(fits, max(0, m.capacityBytes-m.usedBytes()))
			}
			f.node.data = append(f.node.data, b[:fits]...)
			if fits < int64(len(b)) {
				return syscall.ENOSPC
			}
		}
		return nil
	}))
}

func (f *file) Sync() error {
	m, node := f.d.m, f.node
	var end int
	return f.d.sync(f.name, f.ifOpen(func() error {
		end = len(node.data)
		return nil
	}), func() error {
		start := node.synced
		node.synced = max(start, end)
		if !m.failNextSync {
			return nil
		}
		m.failNextSync = false
		node.holes = append(node.holes, span{start, node.synced})
		return syscall.EIO
	})
}

func (f *file) Size() int64 {
	f.d.m.mu.Lock()
	defer f.d.m.mu.Unlock()
	return int64(len(f.node.data))
}

func (f *file) Close() error {
	return f.d.do("close", f.name, f.ifOpen(func() error {
		delete(f.d.open, f)
		return nil
	}))
}
