package servers

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Process is a running program. On Linux it is killed if this process dies.
type Process struct {
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
	status  error // Set before exited is closed.
}

// Start runs a program from PATH, with env added to this process's environment. Its standard output
// and error are appended to logPath.
func Start(logPath string, env []string, program string, args ...string) (*Process, error) {
	return start(logPath, append(os.Environ(), env...), program, args...)
}

func start(logPath string, env []string, program string, args ...string) (*Process, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return nil, fmt.Errorf("%s is needed: install it and put it on PATH: %w", program, err)
	}
	if err := os.MkdirAll(filepath.Dir(logPath), 0o755); err != nil {
		return nil, err
	}
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()

	cmd := exec.Command(path, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = env, log, log, dieWithParent()
	p := &Process{cmd: cmd, logPath: logPath, exited: make(chan struct{})}
	started := make(chan error)
	go p.run(started)
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", program, err)
	}
	return p, nil
}

func (p *Process) run(started chan<- error) {
	// Linux kills the child when the thread that forked it ends, so keep that thread until then.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	forkMu.Lock()
	err := p.cmd.Start()
	forkMu.Unlock()
	started <- err
	if err != nil {
		return
	}
	if err := p.cmd.Wait(); err != nil {
		p.status = fmt.Errorf("%s: %w", p.describe(), err)
	}
	close(p.exited)
}

func (p *Process) describe() string {
	return fmt.Sprintf("%s (log: %s)", filepath.Base(p.cmd.Path), p.logPath)
}

// Pid returns the process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Exited is closed once the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Wait waits for the end. Unless the exit status is 0, its error wraps an *exec.ExitError.
func (p *Process) Wait() error {
	<-p.exited
	return p.status
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal os.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill sends SIGKILL and waits for the end. It may be called again.
func (p *Process) Kill() {
	p.Signal(os.Kill)
	<-p.exited
}

// Stop sends SIGTERM and returns what Wait does. After timeout it kills the process and says so.
func (p *Process) Stop(timeout time.Duration) error {
	p.Signal(syscall.SIGTERM)
	p.Signal(syscall.SIGCONT) // A paused process can't act on SIGTERM.
	select {
	case <-p.exited:
		return p.status
	case <-time.After(timeout):
		p.Kill()
		return fmt.Errorf("%s was killed: it still ran %v after SIGTERM", p.describe(), timeout)
	}
}

// LogTail returns the end of the log, for an error message.
func (p *Process) LogTail() string {
	const tailBytes = 2048
	log, err := os.Open(p.logPath)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = log.Close() }()
	_, _ = log.Seek(-tailBytes, io.SeekEnd) // Fails on a short log, which is then read whole.
	tail, _ := io.ReadAll(io.LimitReader(log, tailBytes))
	return string(tail)
}

// AwaitHTTP waits until url answers 200. If the process ends first, or ctx does, or a minute
// passes, it kills the process and returns an error with the end of its log.
func (p *Process) AwaitHTTP(ctx context.Context, url string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		err := probeHTTP(ctx, url)
		if err == nil {
			return nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-p.exited:
			return fmt.Errorf("%s ended before it was ready (%v):\n%s", p.describe(), p.cmd.ProcessState, p.LogTail())
		case <-ctx.Done():
			p.Kill()
			return fmt.Errorf("%s is not ready (%v): %w\n%s", p.describe(), err, ctx.Err(), p.LogTail())
		}
	}
}

func probeHTTP(ctx context.Context, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	client := http.Client{Timeout: time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	_ = response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", url, response.Status)
	}
	return nil
}

// environWithout keeps the user's own settings for a server away from ours.
func environWithout(prefix string) []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, prefix) })
}
