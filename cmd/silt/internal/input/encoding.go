package input

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

const utf8BOM = "\xef\xbb\xbf"

var errNotUTF8 = errors.New("the text is not UTF-8 (save the file as UTF-8, or convert it with iconv)")

// notText lists files that would otherwise be stored as lines of noise.
var notText = []struct{ magic, advice string }{
	{"PK\x03\x04", "a zip archive or a spreadsheet (unpack it, or save it as CSV)"},
	{"\xd0\xcf\x11\xe0", "an Office document (save it as CSV)"},
	{"PAR1\x15", "Parquet (convert it to JSON Lines or CSV)"},
	{"BZh91AY&SY", "compressed with bzip2 (pipe it through bzcat)"},
	{"\xfd7zXZ\x00", "compressed with xz (pipe it through xzcat)"},
	{"\x04\x22\x4d\x18", "compressed with lz4 (pipe it through lz4cat)"},
	{gzipMagic, "compressed twice (pipe it through zcat)"},
	{zstdMagic, "compressed twice (pipe it through zstdcat)"},
	{"\xff\xfe\x00\x00", "UTF-32 (convert it to UTF-8 with iconv)"},
	{"\x00\x00\xfe\xff", "UTF-32 (convert it to UTF-8 with iconv)"},
}

// decodeText drops a byte-order mark, and turns UTF-16 into UTF-8.
func decodeText(src *source, notice func(string)) (*source, error) {
	for _, kind := range notText {
		if src.startsWith(kind.magic) {
			return nil, fmt.Errorf("the input is %s", kind.advice)
		}
	}
	var order binary.ByteOrder
	switch {
	case src.startsWith("\xff\xfe"):
		order = binary.LittleEndian
	case src.startsWith("\xfe\xff"):
		order = binary.BigEndian
	case src.has(2):
		if src.unread[0] == 0 || src.unread[1] == 0 {
			src.has(4)
		}
		if order = evidentUTF16(src.unread); order != nil {
			notice("read as UTF-16, though it has no byte-order mark")
		}
	}
	if order != nil {
		src = newSource(&utf16Reader{src: src, order: order})
	}
	if src.startsWith(utf8BOM) {
		src.unread = src.unread[len(utf8BOM):]
	}
	return src, nil
}

// evidentUTF16 returns the byte order in which head is UTF-16, or nil.
func evidentUTF16(head []byte) binary.ByteOrder {
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		if readsAsText(head[:min(len(head), 1024)], order) {
			return order
		}
	}
	return nil
}

// readsAsText asks for two ASCII characters at the start, or else for whole lines with many letters
// of the alphabets. Their high bytes are control codes, which 8-bit text lacks. Ideographs are no
// evidence, since almost any two bytes make one.
func readsAsText(head []byte, order binary.ByteOrder) bool {
	letters, ascii, hasLine := 0, true, false
	for i := 0; i+2 <= len(head); i += 2 {
		c := rune(order.Uint16(head[i:]))
		ascii = ascii && c < utf8.RuneSelf
		switch {
		case !unicode.IsGraphic(c) && !unicode.IsSpace(c) && !utf16.IsSurrogate(c):
			return false
		case ascii && i > 0:
			return true
		case c == '\n' || c == '\r':
			hasLine = true
		case !hasLine && (head[i] == '\n' || head[i+1] == '\n'):
			return false
		case c>>8 < '\t':
			letters++
		}
	}
	return hasLine && letters >= max(3, len(head)/8)
}

// utf16Reader decodes strictly, where x/text would put U+FFFD in place of damage.
type utf16Reader struct {
	src     *source
	order   binary.ByteOrder
	decoded bytes.Buffer
}

func (u *utf16Reader) Read(p []byte) (int, error) {
	for u.decoded.Len() == 0 {
		err := u.decodeArrived()
		switch {
		case u.decoded.Len() > 0: // an error comes up again once these bytes are read
		case err != nil:
			return 0, err
		case u.src.more():
		case u.src.err == io.EOF && len(u.src.unread) > 0:
			return 0, errors.New("the UTF-16 text ends in the middle of a character")
		default:
			return 0, u.src.err
		}
	}
	return u.decoded.Read(p)
}

func (u *utf16Reader) decodeArrived() error {
	for s := u.src; len(s.unread) >= 2; {
		c, size := rune(u.order.Uint16(s.unread)), 2
		if utf16.IsSurrogate(c) {
			if size = 4; len(s.unread) < size {
				break
			}
			if c = utf16.DecodeRune(c, rune(u.order.Uint16(s.unread[2:]))); c == utf8.RuneError {
				return errors.New("the UTF-16 text is damaged: it has half of a surrogate pair")
			}
		}
		u.decoded.WriteRune(c)
		s.unread = s.unread[size:]
	}
	return nil
}
