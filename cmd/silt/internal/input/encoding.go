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

// evidentUTF16 returns the byte order in which head starts with two ASCII characters, or else with a
// line that is text as UTF-16 and not as UTF-8. It returns nil if there is none.
func evidentUTF16(head []byte) binary.ByteOrder {
	isText := func(c rune) bool { return unicode.IsGraphic(c) || unicode.IsSpace(c) || utf16.IsSurrogate(c) }
	isControl := func(c rune) bool { return c < '\t' }
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		ascii := true
		for i := 0; i+2 <= len(head); i += 2 {
			c := rune(order.Uint16(head[i:]))
			if !isText(c) {
				break
			}
			if ascii = ascii && c < utf8.RuneSelf; ascii && i > 0 {
				return order
			}
			if line := head[:i]; !ascii && (c == '\n' || c == '\r') {
				if !utf8.Valid(line) || bytes.ContainsFunc(line, isControl) {
					return order
				}
				break
			}
		}
	}
	return nil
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
