package disk

import (
	"errors"

	"golang.org/x/sys/unix"
)

// syncData uses F_FULLFSYNC because fsync on macOS leaves the bytes in the drive's own cache.
func syncData(fd int) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_FULLFSYNC, 0)
	return err
}

// dropCache invalidates a mapping of the whole file, since macOS has no fadvise.
func dropCache(fd int) error {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Size == 0 {
		return err
	}
	pages, err := unix.Mmap(fd, 0, int(stat.Size), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	return errors.Join(unix.Msync(pages, unix.MS_INVALIDATE), unix.Munmap(pages))
}
