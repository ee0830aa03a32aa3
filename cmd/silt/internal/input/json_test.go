package input

import (
	"strings"
	"testing"
	"time"
)

func TestJSON(t *testing.T) {
	var none Options
	check(t, "a.json",
		tell("byte for byte", " {\"a\": 1.0} \r\n\r\n2", none, `1  {"a": 1.0} `, "3 2"),
		tell("bad lines", "{\"a\":\n{}\n\"\xff\"\n{\"b\":{\n3", none,
			`bad 1 <{"a":> not valid JSON…`, "2 {}", "bad 3 <\"\xff\"> the text is not UTF-8…", `bad 4 <{"b":{> not valid JSON…`, "5 3"),
		tell("joined files", "1\n"+utf8BOM+"2", none, "1 1", "2 2"),
		tell("an array", "[ {\"n\": 12345678901234567890.0,\n \"s\": \"\\u00e9 <]\\\"\"},\n1e3, \"x\",[ ]]\n", none,
			`1 {"n":12345678901234567890.0,"s":"\u00e9 <]\""}`, "3 1e3", `3 "x"`, "3 []"),
		tell("an empty array", "[ ]", none),
		tell("an array on one line", "[1,2]\n\n", none, "1 1", "1 2"),
		tell("lines of arrays", "[1, 2]\n[3]", none, "1 [1, 2]", "2 [3]"),
		tell("a bad element", `[{"a":NaN},1]`, none, `bad 1 <{"a":NaN}> not valid JSON…`, "1 1"),
		tell("an array cut in a number", "[1,\n23", none, "1 1", "error line 2: the input ends inside a JSON array…"),
		tell("a spare comma", "[1,]", none, "1 1", "error line 1: found ']' where…"),
		tell("no comma", "[{}\n{}]", none, "1 {}", "error line 2: found '{' where…"),
		tell("two arrays", "[\n1]\n[2]", none, "2 1", "error line 3: more follows…"),
		tell("pretty objects", "{\"a\": 1,\n \"b\": 2}\n{\n \"c\": [\n  3\n ]\n}\n", none, `1 {"a":1,"b":2}`, `3 {"c":[3]}`),
		tell("a bad pretty object", "{\n a: 1\n}\n2", none, "bad 1 <{\n a: 1\n}> not valid JSON…", "4 2"),
		tell("a pretty object cut short", "1\n{\n \"a\": 1\n", none, "1 1", "error line 2: the input ends inside a JSON value…"),
	)
}

func TestAnArrayOnOneLineMayOutgrowTheWindow(t *testing.T) {
	text := "[" + strings.Repeat(`{"a":1},`, windowBytes/4) + "2]"
	if got := values(t, "a.json", strings.NewReader(text), Options{}); len(got) != windowBytes/4+1 {
		t.Fatalf("got %d rows", len(got))
	}
}

func TestJSONField(t *testing.T) {
	for document, want := range map[string]string{
		` { "x" : {"b":"}"}, "ab":1, "a" : { "b" : "\u00e9\n" } }`: "é\n",
		`{"a":{"b":12345678901234567890.10}}`:                      "12345678901234567890.10",
		`{"a.\u0062":true}`:                                        "true",
		`{"a":{"b":""}}`:                                           "",
		`{"a":{"b":null}}`:                                         "it is null",
		`{"a":{"b":[]}}`:                                           "it is an object or an array, not a string or a number",
		`{"a":{"b":"\ud800"}}`:                                     "it holds half of a surrogate pair, which UTF-8 can't",
		`{"a":{"b":1},"a.b":2}`:                                    "the row has it more than once",
		`{"a":[{"b":1}],"A":{"b":1}}`:                              "the row has no such field",
		`1`:                                                        "the row has no such field",
	} {
		got, err := jsonField([]byte(document), "a.b")
		if err != nil {
			got = []byte(err.Error())
		}
		if string(got) != want {
			t.Errorf("%s: got %q, want %q", document, got, want)
		}
	}
}

func TestParseTime(t *testing.T) {
	noon := time.Date(2024, 1, 31, 12, 0, 0, 0, time.UTC)
	for want, texts := range map[time.Time][]string{
		noon: {
			"2024-01-31T12:00:00Z", "2024-01-31t13:00:00+01:00", "2024-01-31 13:00:00+01", "2024-01-31 07:00:00 -0500 EST",
			"2024-01-31 12:00:00 UTC", "2024-01-31 12:00", "20240131T120000Z", "Wed, 31 Jan 2024 12:00:00 GMT",
			"31/Jan/2024:13:00:00 +0100", "1706702400", "1706702400000", "1706702400000000", "1706702400000000000", "1.7067024e9",
		},
		noon.Add(123 * time.Millisecond): {"2024-01-31T12:00:00.123Z", "1706702400.123", "1706702400123"},
		{}: {
			"", "01/02/2024", "2024-01-31 12:00:00 CST", "2024-02-30", "0", "-1706702400", "20240131", "202401311200",
			"20240131120000", "17067024000", "1e99", "0001-01-01T00:00:00Z",
		},
	} {
		for _, text := range texts {
			if got, _, err := parseTime(text); !got.Equal(want) || (err != nil) != want.IsZero() {
				t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
			}
		}
	}
}

func TestTimeField(t *testing.T) {
	opts := Options{TimeField: "t"}
	var got time.Time
	for row := range Read("a.jsonl", strings.NewReader(`{"t":1706702400123}`), opts) {
		got = row.Time
	}
	if got.UnixMilli() != 1706702400123 {
		t.Errorf("got %v", got)
	}
	check(t, "a.csv", tell("no zone", "t\n2024-01-31\n2024-02-01\nsoon", opts,
		`notice line 2: "2024-01-31" has no time zone…`, "2 {…", "3 {…", `bad 4 <soon> time field "t": can't read "soon"…`))
}
