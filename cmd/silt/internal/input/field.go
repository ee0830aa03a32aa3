package input

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
)

// jsonField returns the text at a dotted path in valid JSON: a string unquoted, a number as written.
func jsonField(document []byte, path string) ([]byte, error) {
	found := appendMatches(nil, trimSpace(document), path)
	if len(found) == 0 {
		return nil, errors.New("the row has no such field")
	}
	if len(found) > 1 {
		return nil, errors.New("the row has it more than once")
	}
	switch value := found[0]; value[0] {
	case 'n':
		return nil, errors.New("it is null")
	case '{', '[':
		return nil, errors.New("it is an object or an array, not a string or a number")
	case '"':
		text := unquote(value)
		const replacement = "\ufffd"
		written := bytes.Count(value, []byte(replacement)) + bytes.Count(bytes.ToLower(value), []byte(`\ufffd`))
		if bytes.Count(text, []byte(replacement)) > written {
			return nil, errors.New("it holds half of a surrogate pair, which UTF-8 can't")
		}
		return text, nil
	default:
		return value, nil
	}
}

// appendMatches finds the values at path, up to two. A name may itself hold dots, as in {"log.level": 1}.
func appendMatches(found [][]byte, object []byte, path string) [][]byte {
	if object[0] != '{' {
		return found
	}
	for rest := object[1:]; len(found) < 2; {
		var name, value []byte
		if name, rest = cutValue(rest); name == nil {
			break
		}
		value, rest = cutValue(rest)
		name = unquote(name)
		if len(name) > len(path) || string(name) != path[:len(name)] {
			continue
		}
		if below, nested := strings.CutPrefix(path[len(name):], "."); nested {
			found = appendMatches(found, value, below)
		} else if below == "" {
			found = append(found, value)
		}
	}
	return found
}

// cutValue splits off the next name or value inside a valid object. It returns nil at the object's end.
func cutValue(text []byte) (value, rest []byte) {
	for isSpace(text[0]) || text[0] == ',' || text[0] == ':' {
		text = text[1:]
	}
	if text[0] == '}' {
		return nil, nil
	}
	var n nesting
	n.step(text[0])
	end := 1
	for scalar := !n.open(); n.open() || scalar && !endsScalar(text[end]); end++ {
		n.step(text[end])
	}
	return text[:end], text[end:]
}

func unquote(literal []byte) []byte {
	if bytes.IndexByte(literal, '\\') < 0 {
		return literal[1 : len(literal)-1]
	}
	var text string
	_ = json.Unmarshal(literal, &text) // it is part of valid JSON
	return []byte(text)
}
