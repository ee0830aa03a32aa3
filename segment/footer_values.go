package segment

import (
	"bytes"
	"context"

	"github.com/apache/thrift/lib/go/thrift"
)

// The ids of the fields of Parquet's FileMetaData and KeyValue.
const idKeyValues, idKey, idValue = 5, 1, 2

// footerValues returns the key-value metadata of a Parquet footer. Arrow's parser would allocate
// whatever length a list claims.
func footerValues(body []byte) (map[string]string, error) {
	ctx, values := context.Background(), map[string]string{}
	in := thrift.NewTCompactProtocolConf(&thrift.TMemoryBuffer{Buffer: bytes.NewBuffer(body)}, nil)
	err := eachField(ctx, in, func(id int16, kind thrift.TType) error {
		if id != idKeyValues || kind != thrift.LIST {
			return in.Skip(ctx, kind)
		}
		_, pairs, err := in.ReadListBegin(ctx)
		for ; pairs > 0 && err == nil; pairs-- {
			err = readPair(ctx, in, values)
		}
		return err
	})
	return values, err
}

func readPair(ctx context.Context, in thrift.TProtocol, into map[string]string) error {
	var key, value string
	err := eachField(ctx, in, func(id int16, kind thrift.TType) (err error) {
		switch {
		case id == idKey && kind == thrift.STRING:
			key, err = in.ReadString(ctx)
		case id == idValue && kind == thrift.STRING:
			value, err = in.ReadString(ctx)
		default:
			err = in.Skip(ctx, kind)
		}
		return err
	})
	into[key] = value
	return err
}

// eachField has take read or skip each field of a struct.
func eachField(ctx context.Context, in thrift.TProtocol, take func(id int16, kind thrift.TType) error) error {
	if _, err := in.ReadStructBegin(ctx); err != nil {
		return err
	}
	for {
		_, kind, id, err := in.ReadFieldBegin(ctx)
		if err != nil {
			return err
		} else if kind == thrift.STOP {
			return in.ReadStructEnd(ctx)
		}
		if err := take(id, kind); err != nil {
			return err
		}
	}
}
