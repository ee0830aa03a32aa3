package meter

import (
	"bytes"
	"fmt"
	"os"
	"time"
)

// Linux reports CPU time in these units on every architecture that Go supports.
const clockTick = 10 * time.Millisecond

// CPU returns the user and system time that processes have used so far. It needs Linux.
func CPU(pids ...int) (time.Duration, error) {
	var total time.Duration
	for _, pid := range pids {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		if err != nil {
			return 0, fmt.Errorf("CPU time is read from Linux's /proc: %w", err)
		}
		used, err := parseCPU(stat)
		if err != nil {
			return 0, fmt.Errorf("CPU time of process %d: %w", pid, err)
		}
		total += used
	}
	return total, nil
}

// parseCPU reads fields 14 and 15. Field 2 is a name in parentheses, and may hold anything.
func parseCPU(stat []byte) (time.Duration, error) {
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) < 13 {
		return 0, fmt.Errorf("too few fields in %q", stat)
	}
	var user, system time.Duration
	_, err := fmt.Sscanf(string(fields[11])+" "+string(fields[12]), "%d %d", &user, &system)
	return (user + system) * clockTick, err
}

// PeakResidentBytes returns the most memory that a live process has had. It needs Linux.
func PeakResidentBytes(pid int) (int64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, fmt.Errorf("peak memory is read from Linux's /proc: %w", err)
	}
	_, line, _ := bytes.Cut(status, []byte("\nVmHWM:"))
	var kib int64
	if _, err := fmt.Sscanf(string(line), "%d kB", &kib); err != nil {
		return 0, fmt.Errorf("process %d has no VmHWM: %w", pid, err)
	}
	return kib << 10, nil
}
