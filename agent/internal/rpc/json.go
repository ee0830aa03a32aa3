package rpc

import (
	"bytes"
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// jsonCodec differs from connect's in two ways: it prints zeros, and it refuses unknown fields,
// so that a misspelt one doesn't pass for a missing one.
type jsonCodec string

func (c jsonCodec) Name() string { return string(c) }

func (jsonCodec) Marshal(message any) ([]byte, error) {
	m, ok := message.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("%T is no protobuf message", message)
	}
	return protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(m)
}

func (jsonCodec) Unmarshal(data []byte, message any) error {
	m, ok := message.(proto.Message)
	if !ok {
		return fmt.Errorf("%T is no protobuf message", message)
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return nil
	}
	if jsonItems(data) > maxItems {
		return errTooManyItems
	}
	if err := protojson.Unmarshal(data, m); err != nil {
		return fmt.Errorf("%.300s", err) // it quotes the whole of a bad value
	}
	return nil
}
