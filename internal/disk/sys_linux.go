package disk

import "golang.org/x/sys/unix"

// syncData skips the file's times, but not its size, which a later read needs.
func syncData(fd int) error { return unix.Fdatasync(fd) }

func dropCache(fd int) error { return unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED) }
