//go:build integration

package bucket

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/silt/silt/internal/servers"
)

func TestMinIO(t *testing.T) {
	server, err := servers.StartMinIO(t.Context(), t.TempDir())
	must(t, err)
	defer server.Kill()
	must(t, server.MakeBucket(t.Context(), "bucket"))
	options := S3Options{Endpoint: server.URL, AccessKey: server.AccessKey, SecretKey: server.SecretKey}
	runContract(t, func(t *testing.T) Store { return mustOpen(t, "s3://bucket/"+rand.Text(), options) })

	// Without a region, the first request is a different one: for the bucket's location.
	for _, region := range []string{"", "us-east-1"} {
		t.Run("wrong set-up, region "+region, func(t *testing.T) {
			wrong := options
			wrong.Region = region
			requireEveryCallFails(t, mustOpen(t, "s3://missing", wrong), ErrSetup, "NoSuchBucket", "--bucket")
			wrong.SecretKey = "wrong"
			requireEveryCallFails(t, mustOpen(t, "s3://bucket", wrong), ErrSetup, "AWS_SECRET_ACCESS_KEY")
			wrong.AccessKey = "wrong"
			requireEveryCallFails(t, mustOpen(t, "s3://bucket", wrong), ErrSetup, "AWS_ACCESS_KEY_ID")
			wrong.Endpoint = "https://" + server.Addr
			requireEveryCallFails(t, mustOpen(t, "s3://bucket", wrong), ErrSetup, "http://")
		})
	}

	t.Run("lists past one page", func(t *testing.T) {
		s := mustOpen(t, "s3://bucket/pages", options)
		var names []string
		for i := range 1010 {
			names = append(names, fmt.Sprintf("%04d", i))
			put(t, s, names[i], nil)
		}
		requireNames(t, s, "", names...)
		must(t, s.Delete(t.Context(), names...))
		requireNames(t, s, "")
	})

	var puts atomic.Int32
	var damage atomic.Bool
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: server.Addr})
	proxyServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut {
			puts.Add(1)
			if damage.Load() {
				body, _ := io.ReadAll(r.Body)
				body[len(body)/2] ^= 1
				r.Body = io.NopCloser(bytes.NewReader(body))
			}
		}
		proxy.ServeHTTP(w, r)
	}))
	defer proxyServer.Close()
	options.Endpoint = proxyServer.URL
	s := mustOpen(t, "s3://bucket/proxied", options).(*s3Store)

	t.Run("puts 256 MiB in one request and turns to CRC32C", func(t *testing.T) {
		data := noise(256 << 20)
		put(t, s, "large", data)
		tail := make([]byte, 100)
		must(t, s.ReadAt(t.Context(), "large", tail, int64(len(data)-100)))
		if mode := checksumMode(s.checksums.Load()); puts.Load() != 1 || mode != sendCRC || !bytes.HasSuffix(data, tail) {
			t.Fatalf("%d requests, mode %d, tail %x", puts.Load(), mode, tail)
		}
	})

	t.Run("refuses an upload damaged on the way", func(t *testing.T) {
		damage.Store(true)
		for _, mode := range []checksumMode{sendBoth, sendCRC, sendMD5} {
			s.checksums.Store(int32(mode))
			requireError(t, s.Put(t.Context(), "damaged", bytes.NewReader(noise(1000)), 1000), nil, "damaged")
			requireNames(t, s, "damaged")
		}
	})
}
