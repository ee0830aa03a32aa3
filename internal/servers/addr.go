// Package servers runs real programs on loopback, for integration tests and benchmarks.
package servers

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"sync"
)

var (
	// forkMu keeps a child from being forked while a port is probed: until its exec it would hold
	// the probe's socket open. It also guards claims.
	forkMu sync.Mutex
	// claims keeps the claiming sockets from being collected, and so closed.
	claims []net.PacketConn
)

// FreeAddr returns a loopback TCP address that no other call, in any process, returns while this
// process lives. The port is outside the kernel's ephemeral range, so no outgoing connection takes
// it while its server restarts.
func FreeAddr() (string, error) {
	forkMu.Lock()
	defer forkMu.Unlock()
	const lowest, highest = 10000, 65535
	first, last := ephemeralPorts()
	cause := fmt.Errorf("ports %d to %d are all ephemeral", first, last)
	for range 1000 {
		port := lowest + rand.IntN(highest-lowest+1)
		if first <= port && port <= last {
			continue
		}
		addr := fmt.Sprintf("127.0.0.1:%d", port)
		if cause = claim(addr); cause == nil {
			return addr, nil
		}
	}
	return "", fmt.Errorf("no free loopback port: %w", cause)
}

// claim holds the UDP port of the same number, as a lock that the kernel frees when this process
// ends, and checks that the TCP port is free.
func claim(addr string) error {
	lock, err := net.ListenPacket("udp", addr)
	if err != nil {
		return err
	}
	probe, err := net.Listen("tcp", addr)
	if err != nil {
		_ = lock.Close()
		return err
	}
	claims = append(claims, lock)
	return probe.Close()
}

func ephemeralPorts() (first, last int) {
	if text, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range"); err == nil {
		if _, err := fmt.Sscan(string(text), &first, &last); err == nil {
			return first, last
		}
	}
	return 32768, 65535 // Covers the defaults of Linux and macOS.
}
