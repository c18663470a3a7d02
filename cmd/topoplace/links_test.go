package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const repository = "../.."

var (
	codeBlock   = regexp.MustCompile("(?ms)^ *```.*?^ *```$")
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestLinksLeadToFilesAndHeadings(t *testing.T) {
	for _, page := range markdownPages(t) {
		for _, target := range relativeLinks(t, page) {
			path, anchor, _ := strings.Cut(target, "#")
			if _, err := os.Stat(path); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.Contains(anchors(t, path), anchor) {
				t.Errorf("%s: %s has no heading #%s", page, path, anchor)
			}
		}
	}
}

func TestIndexListsEveryPage(t *testing.T) {
	index := filepath.Join(repository, "docs/README.md")
	listed := relativeLinks(t, index)
	for _, page := range markdownPages(t) {
		if strings.HasPrefix(page, filepath.Dir(index)) && page != index && !slices.Contains(listed, page) {
			t.Errorf("%s does not list %s", index, page)
		}
	}
}

// markdownPages returns the manual's pages, and the others that users read.
func markdownPages(t *testing.T) []string {
	pages := []string{filepath.Join(repository, "README.md"), filepath.Join(repository, "CHANGELOG.md")}
	for _, folder := range []string{"docs", "deploy"} {
		err := filepath.WalkDir(filepath.Join(repository, folder), func(path string, _ fs.DirEntry, err error) error {
			if filepath.Ext(path) == ".md" {
				pages = append(pages, path)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return pages
}

func readPage(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// relativeLinks returns a page's links into the repository, as paths with their anchors.
func relativeLinks(t *testing.T, page string) []string {
	var targets []string
	for _, match := range link.FindAllStringSubmatch(codeBlock.ReplaceAllString(readPage(t, page), ""), -1) {
		switch target := match[1]; {
		case strings.Contains(target, "://"):
		case strings.HasPrefix(target, "#"):
			targets = append(targets, page+target)
		default:
			targets = append(targets, filepath.Join(filepath.Dir(page), target))
		}
	}
	return targets
}

func anchors(t *testing.T, page string) []string {
	var all []string
	for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(readPage(t, page), ""), -1) {
		all = append(all, anchorOf(match[1]))
	}
	return all
}

// anchorOf names a heading as GitHub does.
func anchorOf(title string) string {
	return strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(title), ""), " ", "-")
}
