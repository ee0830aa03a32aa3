package segment

// Integers are big-endian. The CRC-32C covers the index and its length. Every version ends with
// the same last two fields, so that an unknown one can be named.
//
//	| index length 4 | crc 4 | version 4 | "SILTPACK" |
const (
	// FooterBytes is the size of a pack's footer.
	FooterBytes = 4 + 4 + 4 + 8

	packVersion = 1
	packMagic   = "SILTPACK"

	// Far above what a flush makes: a run takes about 15 bytes.
	maxIndexBytes = 64 << 20
)

func appendFooter(index []byte) (tail []byte, crc uint32) {
	tail = be.AppendUint32(index, uint32(len(index)))
	crc = checksum(tail)
	return append(be.AppendUint32(be.AppendUint32(tail, crc), packVersion), packMagic...), crc
}

// ParseFooter makes a pack's reference from the pack alone. tail is at least its last FooterBytes.
func ParseFooter(name string, size int64, tail []byte) (PackRef, error) {
	if len(tail) < FooterBytes || string(tail[len(tail)-len(packMagic):]) != packMagic {
		return PackRef{}, corrupt("it doesn't end with %q", packMagic)
	}
	footer := tail[len(tail)-FooterBytes:]
	if version := be.Uint32(footer[8:]); version != packVersion {
		return PackRef{}, unsupported("it has format version %d, and this build reads version %d", version, packVersion)
	}
	ref := PackRef{Name: name, Size: size, IndexBytes: int64(be.Uint32(footer)) + FooterBytes, IndexCRC: be.Uint32(footer[4:])}
	if err := ref.Check(); err != nil {
		return PackRef{}, err
	}
	return ref, nil
}

// Check reports whether the reference's sizes could be a pack's, before memory is spent on them.
func (r PackRef) Check() error {
	if r.IndexBytes < FooterBytes || r.IndexBytes > min(r.Size, maxIndexBytes) {
		return corrupt("an object of %d bytes can't have an index of %d", r.Size, r.IndexBytes)
	}
	return nil
}

// indexOf checks the tail of the pack that ref names, and returns it without its footer.
func indexOf(ref PackRef, tail []byte) ([]byte, error) {
	own, err := ParseFooter(ref.Name, ref.Size, tail)
	if err != nil {
		return nil, err
	}
	if own != ref || int64(len(tail)) != ref.IndexBytes {
		return nil, corrupt("its footer is not that of the pack that was committed")
	}
	index := tail[:len(tail)-FooterBytes]
	if checksum(tail[:len(index)+4]) != ref.IndexCRC {
		return nil, corrupt("its index fails its checksum")
	}
	return index, nil
}
