package api

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/topoplace/topoplace/service/fleet"
)

// jsonElements counts the objects and list items of a JSON text, without decoding it.
func jsonElements(text []byte) int {
	var open []byte
	count, inString := 0, false
	for i := 0; i < len(text); i++ {
		switch b := text[i]; {
		case b == '"':
			inString = !inString
		case inString && b == '\\':
			i++
		case inString:
		case b == '{' || b == '[':
			open = append(open, b)
			count++
		case (b == '}' || b == ']') && len(open) > 0:
			open = open[:len(open)-1]
		case b == ',' && len(open) > 0 && open[len(open)-1] == '[':
			count++
		}
	}
	return count
}

var protojsonError = regexp.MustCompile(`(?s)\(line (\d+):(\d+)\):[\s\x{a0}]*(.*)`)

// describeJSONError names the field at fault. protojson gives only a line and
// column, which say little about a body that a program wrote on one line.
func describeJSONError(body []byte, err error) error {
	parts := protojsonError.FindStringSubmatch(err.Error())
	if parts == nil {
		return fleet.Invalid("", "the body is not a JSON object: %s", clip(err.Error()))
	}
	line, _ := strconv.Atoi(parts[1])
	column, _ := strconv.Atoi(parts[2])
	problem := clip(parts[3])
	if !json.Valid(body) {
		return fleet.Invalid("", "the body is not JSON: line %d, column %d: %s", line, column, problem)
	}
	path := clip(jsonPathAt(body, offsetOf(body, line, column)))
	token, misplaced := strings.CutPrefix(problem, "unexpected token ")
	switch _, value, _ := strings.Cut(problem, ": "); {
	case strings.HasPrefix(problem, "invalid value for string field"):
		problem = value + ` must be a string; quantities go in quotes too, as in "4"`
	case strings.HasPrefix(problem, "invalid google.protobuf.Duration value"):
		problem += `; write it in seconds, as in "300s" or "1.5s"`
	case misplaced && path == "":
		problem = "the body must be a JSON object"
	case misplaced:
		problem = "has the wrong type: it cannot begin with " + token
	}
	return fleet.Invalid(path, "%s", problem)
}

func offsetOf(text []byte, line, column int) int {
	offset := 0
	for ; line > 1; line-- {
		offset += bytes.IndexByte(text[offset:], '\n') + 1
	}
	for ; column > 1; column-- {
		_, size := utf8.DecodeRune(text[offset:])
		offset += size
	}
	return offset
}

// jsonLevel is an object or a list that is being read.
type jsonLevel struct {
	isList bool
	key    string
	// tokens counts the keys and values that have begun.
	tokens int
}

// jsonPathAt returns the path of the key or value that begins at an offset of valid JSON.
func jsonPathAt(text []byte, offset int) string {
	var open []jsonLevel
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	for {
		token, err := decoder.Token()
		if err != nil {
			return ""
		}
		if token == json.Delim('}') || token == json.Delim(']') {
			open = open[:len(open)-1]
			continue
		}
		if len(open) > 0 {
			level := &open[len(open)-1]
			if !level.isList && level.tokens%2 == 0 {
				level.key, _ = token.(string)
			}
			level.tokens++
		}
		if decoder.InputOffset() > int64(offset) {
			return pathOf(open)
		}
		if delimiter, ok := token.(json.Delim); ok {
			open = append(open, jsonLevel{isList: delimiter == '['})
		}
	}
}

func pathOf(levels []jsonLevel) string {
	var path strings.Builder
	for _, level := range levels {
		if level.isList {
			path.WriteString("[" + strconv.Itoa(level.tokens-1) + "]")
		} else {
			path.WriteString("." + level.key)
		}
	}
	return strings.TrimPrefix(path.String(), ".")
}

// clip shortens what an error quotes of a request.
func clip(text string) string {
	const most = 300
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "..."
}
