package servers

import (
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// MinIO is a MinIO process with one drive.
type MinIO struct {
	*Process
	Addr      string // host:port
	URL       string // http://host:port
	AccessKey string
	SecretKey string

	dir string
}

// StartMinIO starts MinIO with its data and log in dir, and waits until it serves. ctx bounds only
// the wait.
func StartMinIO(ctx context.Context, dir string) (*MinIO, error) {
	addr, err := FreeAddr()
	if err != nil {
		return nil, err
	}
	m := &MinIO{Addr: addr, URL: "http://" + addr, AccessKey: "silt", SecretKey: rand.Text(), dir: dir}
	if err := m.Restart(ctx); err != nil {
		return nil, err
	}
	return m, nil
}

// Restart kills MinIO if it runs, and starts it on the same address and data. It replaces m.Process.
func (m *MinIO) Restart(ctx context.Context) error {
	if m.Process != nil {
		m.Kill()
	}
	env := append(environWithout("MINIO_"),
		"MINIO_ROOT_USER="+m.AccessKey, "MINIO_ROOT_PASSWORD="+m.SecretKey,
		"MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CALLHOME_ENABLE=off")
	p, err := start(filepath.Join(m.dir, "minio.log"), env, "minio", "server", "--quiet",
		"--address", m.Addr, "--certs-dir", filepath.Join(m.dir, "certs"), filepath.Join(m.dir, "data"))
	if err != nil {
		return err
	}
	m.Process = p
	// Unlike /ready, this waits for the drive, the buckets and the keys to be loaded.
	return p.AwaitHTTP(ctx, m.URL+"/minio/health/cluster")
}

// MakeBucket creates a bucket.
func (m *MinIO) MakeBucket(ctx context.Context, name string) error {
	transport, err := minio.DefaultTransport(false)
	if err != nil {
		return err
	}
	defer transport.CloseIdleConnections()
	client, err := minio.New(m.Addr, &minio.Options{
		Creds: credentials.NewStaticV4(m.AccessKey, m.SecretKey, ""), Transport: transport,
	})
	if err == nil {
		err = client.MakeBucket(ctx, name, minio.MakeBucketOptions{})
	}
	if err != nil {
		return fmt.Errorf("make bucket %q at %s: %w", name, m.URL, err)
	}
	return nil
}
