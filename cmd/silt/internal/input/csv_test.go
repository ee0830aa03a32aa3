package input

import "testing"

const ab = `{"a":"1","b":"2"}`

func TestCSVRows(t *testing.T) {
	var none Options
	check(t, "a.csv",
		tell("empty", "", none),
		tell("only a header", "a,b\n", none),
		tell("quotes", "b,a\r\n\"x\r\ny\nz\",\"\"\"\\\"\r\n5\" <nail>, 007 \r\n", none,
			`2 {"b":"x\r\ny\nz","a":"\"\\"}`, `5 {"b":"5\" <nail>","a":" 007 "}`),
		tell("bad rows", "a,b\n1,2\n1\n1,2,3\n\"1\"x,2\n\xe9,2\n1,2\n1,2", none, "2 "+ab,
			"bad 3 <1> the row has only 1 of…", "bad 4 <1,2,3> the row has a value in column 3…",
			`bad 5 <"1"x,2> cell 1 goes on…`, "bad 6 <\xe9,2> the text is not UTF-8…", "7 "+ab, "8 "+ab),
		tell("every row ragged", "a,b\n1,2,3\n4,5,6", none, "bad 2 <1,2,3>…", "bad 3 <4,5,6>…"),
		tell("an open quote", "a,b\n1,2\n1,\"2\n3,4", none, "2 "+ab, "error line 3: a quote in this row is never closed"),
		tell("an open quote in the header", "\"a,b\n1,2", none, "error line 1: a quote in this row is never closed"),
		tell("empty rows", "a,b\n,\n1,2\n,\n", none, "notice line 2: skipped a row with no values…", "3 "+ab),
		tell("joined files", "a,b\n1,2\n"+utf8BOM+"a,b\n1,2\n"+utf8BOM+"\"b\",a\n", none, "2 "+ab,
			"bad 3 <"+utf8BOM+"a,b> the row begins with a byte-order mark…", "4 "+ab, "bad 5 <"+utf8BOM+"\"b\",a> the row begins with…"),
		tell("a trailing delimiter", "a,b,\n1,2,\n1,2\n1,2,3", none, "2 "+ab, "3 "+ab, "bad 4 <1,2,3>…"),
		tell("spaces after delimiters", "a, b\n1, 2\n1, \"2\"", none, "notice line 1: a space follows…", "2 "+ab, "3 "+ab),
		tell("one column", "a\nx;y\nz\n\"\"\nw", none, `2 {"a":"x;y"}`, `3 {"a":"z"}`, `4 {"a":""}`, `5 {"a":"w"}`),
		tell("a key", "a.b,c\nk,1\n,2", Options{KeyField: "a.b"}, `2 <k> {"a.b":"k","c":"1"}`, `3 <> {"a.b":"","c":"2"}`),
		tell("a key in another case", "A,b\nk,1", Options{KeyField: "a"}, `notice line 1: taking column "A" for "a"`, `2 <k> {"A":"k","b":"1"}`),
		tell("a key in two other cases", "Ab,aB\nk,1", Options{KeyField: "ab"}, `error line 1: no column is named "ab"…`),
		tell("no such key", "a,b\n1,2", Options{KeyField: "c"}, `error line 1: no column is named "c"; the header has a, b`),
		tell("at the limit and past it", "a,b\n1,2\n1,23", Options{MaxRecordBytes: len(ab)}, "2 "+ab, "bad 3 <1,23> the record is over…"),
	)
}

func TestCSVDelimiters(t *testing.T) {
	var none Options
	check(t, "a.csv",
		tell("pipes", "a|b\n1|2", none, "2 "+ab),
		tell("tabs", "a\tb\n1\t2", none, "2 "+ab),
		tell("decimal commas", "a;b\n1,5;2\n2,5;3", none, `2 {"a":"1,5","b":"2"}`, `3 {"a":"2,5","b":"3"}`),
		tell("quoted semicolons", "\"a\";\"b,c\"\n\"1\";\"2,3\"", none, `2 {"a":"1","b,c":"2,3"}`),
		tell("sep=", "sep=:\r\na:b\r\n1:2", none, "3 "+ab),
		tell("in doubt", "a;b,c\n1;2,3", none, "error line 1: the delimiter may be ',' or ';'…"),
		tell("given", "a;b,c\n1;2,3", Options{Delimiter: ";"}, `2 {"a":"1","b,c":"2,3"}`),
		tell("not a delimiter", "", Options{Delimiter: "::"}, `error "::" can't be the delimiter…`),
	)
	check(t, "a.tsv", tell("by extension", "a\tb,c\n1\t2,3", none, `2 {"a":"1","b,c":"2,3"}`))
}

func TestCSVHeaders(t *testing.T) {
	var none Options
	const abc = `{"a":"1","b":"2","c":"3"}`
	check(t, "a.csv",
		tell("a title", "Sales\na,b\n1,2", none, `notice line 1: skipped "Sales"…`, "3 "+ab),
		tell("a padded title", "Sales;\n;\na;b\n1;2", none, `notice line 1: skipped "Sales;"…`, "4 "+ab),
		tell("details set apart", "Sales, May\nBy,me\n\na,b,c\n1,2,3\n1,2,3", none, "notice line 1…", "notice line 2…", "5 "+abc, "6 "+abc),
		tell("details not set apart", "Sales, May\na,b,c\n1,2,3", none, "error line 1: the header may be line 1 or line 2…"),
		tell("given", "Sales, \"May\r\na,b,c\r\n1,2,3", Options{HeaderLine: 2}, "notice line 2: skipped the lines above…", "3 "+abc),
		tell("given and blank", "\na,b", Options{HeaderLine: 1}, "error line 1: --header-line points at a line with no names"),
		tell("given past the end", "a,b\n", Options{HeaderLine: 5}, "error line 2: the input ends before --header-line 5"),
		tell("none", "x,1.5\ny,2.5", none, "error line 1: this row has the number 1.5…"),
		tell("years", "a,2024\n1,2", none, `2 {"a":"1","2024":"2"}`),
		tell("a name twice", "a,a\n1,2", none, `error line 1: columns 1 and 2 are both named "a"…`),
		tell("no name", ",a\n1,2", none, "error line 1: column 1 has no name…"),
		tell("names made up", ",a,a,a_3\n1,2,3,4", Options{HeaderLine: 1},
			"notice line 1: column 1 has no name…", "notice line 1: columns 2 and 3…", `2 {"column_1":"1","a":"2","a_3_3":"3","a_3":"4"}`),
	)
}
