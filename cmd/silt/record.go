package main

import (
	"unicode/utf8"

	"github.com/silt/silt/client"
)

const timestampLayout = "2006-01-02T15:04:05.000Z"

// recordJSON is a record as --json prints it. Of a field and its _base64 twin exactly one appears.
type recordJSON struct {
	Topic       string       `json:"topic"`
	Partition   int32        `json:"partition"`
	Offset      int64        `json:"offset"`
	Timestamp   *string      `json:"timestamp"`
	Key         any          `json:"key,omitempty"`
	KeyBase64   []byte       `json:"key_base64,omitempty"`
	Value       any          `json:"value,omitempty"`
	ValueBase64 []byte       `json:"value_base64,omitempty"`
	Headers     []headerJSON `json:"headers"`
}

type headerJSON struct {
	Key         string `json:"key"`
	Value       any    `json:"value,omitempty"`
	ValueBase64 []byte `json:"value_base64,omitempty"`
}

func recordToJSON(r *client.Record) recordJSON {
	out := recordJSON{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Headers: headersToJSON(r.Headers)}
	if !r.Timestamp.IsZero() {
		out.Timestamp = new(r.Timestamp.UTC().Format(timestampLayout))
	}
	out.Key, out.KeyBase64 = textOrBinary(r.Key)
	out.Value, out.ValueBase64 = textOrBinary(r.Value)
	return out
}

func headersToJSON(headers []client.Header) []headerJSON {
	out := make([]headerJSON, len(headers))
	for i, h := range headers {
		out[i].Key = h.Key
		out[i].Value, out[i].ValueBase64 = textOrBinary(h.Value)
	}
	return out
}

// textOrBinary gives null as a typed nil, which omitempty keeps.
func textOrBinary(data []byte) (text any, binary []byte) {
	switch {
	case data == nil:
		return (*string)(nil), nil
	case utf8.Valid(data):
		return string(data), nil
	}
	return nil, data
}
