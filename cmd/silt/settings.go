package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"
)

const (
	variableAnnotation = "silt-variable"
	maxConfigBytes     = 1 << 20
)

// fromEnvironment lets the named flags be given as SILT_* variables.
func fromEnvironment(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		variable := "SILT_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		f := flags.Lookup(name)
		f.Annotations = map[string][]string{variableAnnotation: {variable}}
		f.Usage += " [" + variable + "]"
	}
}

// applyEnvironment fills in the flags that the command line left out.
func (a *app) applyEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(f *pflag.Flag) {
		for _, variable := range f.Annotations[variableAnnotation] {
			if value := a.getenv(variable); value != "" && !f.Changed && err == nil {
				if err = flags.Set(f.Name, value); err != nil {
					err = usagef("%s: %w", variable, err)
				}
			}
		}
	})
	return err
}

func applyConfigFile(flags *pflag.FlagSet, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return usagef("--config: %w", err)
	}
	defer func() { _ = file.Close() }() // It was only read.
	data, err := io.ReadAll(io.LimitReader(file, maxConfigBytes+1))
	if err == nil && len(data) > maxConfigBytes {
		err = fmt.Errorf("it is over %s", sizeText(maxConfigBytes))
	}
	if err == nil {
		err = applyConfig(flags, string(data))
	}
	if err != nil {
		return usagef("%s: %w", path, err)
	}
	return nil
}

// applyConfig fills in the flags that are still unset from a YAML mapping of their names.
func applyConfig(flags *pflag.FlagSet, text string) error {
	var document yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	if !errors.Is(decoder.Decode(new(yaml.Node)), io.EOF) {
		return errors.New("want one YAML document")
	}
	if len(document.Content) != 1 || document.Content[0].Kind != yaml.MappingNode {
		return errors.New("want lines of the form `flush-interval: 10s`")
	}
	seen := map[string]bool{}
	for pairs := document.Content[0].Content; len(pairs) >= 2; pairs = pairs[2:] {
		key := pairs[0]
		f := flags.Lookup(key.Value)
		if f == nil || f.Annotations[variableAnnotation] == nil || f.Name == "config" {
			return fmt.Errorf("line %d: unknown key %q; the keys are the names of the flags, such as flush-interval", key.Line, key.Value)
		}
		if seen[f.Name] {
			return fmt.Errorf("line %d: %s is given twice", key.Line, f.Name)
		}
		seen[f.Name] = true
		if err := setFromYAML(flags, f, pairs[1]); err != nil {
			return fmt.Errorf("line %d: %w", key.Line, err)
		}
	}
	return nil
}

func setFromYAML(flags *pflag.FlagSet, f *pflag.Flag, value *yaml.Node) error {
	items, overridden := []*yaml.Node{value}, f.Changed
	if _, isList := f.Value.(pflag.SliceValue); isList && value.Kind == yaml.SequenceNode {
		items = value.Content
	}
	for _, item := range items {
		if item.Kind != yaml.ScalarNode || item.ShortTag() == "!!null" {
			return fmt.Errorf("%s needs a plain value", f.Name)
		}
		if !overridden {
			if err := flags.Set(f.Name, item.Value); err != nil {
				return err
			}
		}
	}
	return nil
}
