package input

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

const (
	gzipMagic = "\x1f\x8b"
	zstdMagic = "\x28\xb5\x2f\xfd"
	// pzstdMagic starts the skippable frame that pzstd writes first.
	pzstdMagic = "\x50\x2a\x4d\x18"

	// maxZstdWindowBytes is what the zstd program accepts by default.
	maxZstdWindowBytes = 128 << 20
)

// decompress goes by the first bytes, since a download is often unpacked but keeps its name.
func decompress(src *source, namedCompressed bool) (plain *source, release func(), err error) {
	switch {
	case src.startsWith(gzipMagic):
		return newSource(explained{"gzip", &gzipMembers{from: bufio.NewReader(src)}}), func() {}, nil
	case src.startsWith(zstdMagic), src.startsWith(pzstdMagic):
		// With no concurrency the decoder doesn't read ahead.
		z, err := zstd.NewReader(src, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindowBytes))
		if err != nil {
			return nil, nil, err
		}
		return newSource(explained{"zstd", z}), z.Close, nil
	case namedCompressed && src.err == io.EOF &&
		(strings.HasPrefix(gzipMagic, string(src.unread)) || strings.HasPrefix(zstdMagic, string(src.unread))):
		return nil, nil, errors.New("the compressed file is cut short (copy it again)")
	}
	return src, func() {}, nil
}

// gzipMembers reads concatenated gzip streams. The library's own way holds back the end of one
// until the next has begun, which on a pipe may be much later.
type gzipMembers struct {
	from   *bufio.Reader
	member gzip.Reader
	inside bool
}

func (g *gzipMembers) Read(p []byte) (int, error) {
	if !g.inside {
		if _, err := g.from.Peek(1); err != nil {
			return 0, err
		}
		if err := g.member.Reset(g.from); err == io.EOF {
			return 0, io.ErrUnexpectedEOF
		} else if err != nil {
			return 0, err
		}
		g.member.Multistream(false)
		g.inside = true
	}
	n, err := g.member.Read(p)
	if err == io.EOF {
		g.inside, err = false, nil
	}
	return n, err
}

// explained words a decompressor's errors.
type explained struct {
	codec string
	r     io.Reader
}

func (e explained) Read(p []byte) (int, error) {
	n, err := e.r.Read(p)
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		err = fmt.Errorf("the %s stream is cut short (copy the file again)", e.codec)
	case err != nil && err != io.EOF:
		err = fmt.Errorf("the %s stream can't be read, and if it is damaged so may the rows before this be: %w", e.codec, err)
	}
	return n, err
}
