package input

import "bytes"

// readLines stores each line as it is. A lone CR is data in a file that has LFs (a log with progress
// bars, say), so it ends lines only in an input that shows one before any LF is in sight.
func (r *reader) readLines() error {
	src := r.src
	sawLF, crFile := false, false
	for {
		line := src.line
		if !sawLF && !crFile {
			src.find(0, isLineEnd)
			if crFile = src.afterCR && len(src.unread) > 0 && src.unread[0] != '\n'; crFile {
				r.notice(line-1, "lines end in a lone CR")
			}
			sawLF = !crFile && bytes.IndexByte(src.unread, '\n') >= 0
		}
		text, err := src.appendLine(nil, !sawLF)
		if err != nil {
			return r.fail(line, err)
		}
		sawLF = sawLF || !crFile && text[len(text)-1] == '\n'
		switch text = trimLineEnd(text); {
		case isBlank(text):
		case r.hasFields():
			err = r.emitJSON(line, text, false)
		default:
			if line == 1 && r.opts.Format == "" && (string(text) == "[" || string(text) == "{") {
				r.notice(line, "each line becomes a record, but this looks like JSON over several lines (add --format jsonl)")
			}
			err = r.emit(line, text, text, nil)
		}
		if err != nil {
			return err
		}
	}
}
