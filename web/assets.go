package web

import (
	"embed"
	"fmt"
	"hash/crc32"
	"io/fs"
	"net/http"
	"sync"
)

//go:embed assets
var assets embed.FS

// assetVersion changes with the assets, so that browsers can keep them for good.
var assetVersion = sync.OnceValue(func() string {
	sum := crc32.NewIEEE()
	names, _ := fs.Glob(assets, "assets/*") // Embedded files cannot fail to be listed or read.
	for _, name := range names {
		content, _ := assets.ReadFile(name)
		sum.Write(content)
	}
	return fmt.Sprintf("%08x", sum.Sum32())
})

func assetURL(name string) string { return "/assets/" + name + "?v=" + assetVersion() }

func serveAsset(w http.ResponseWriter, r *http.Request) {
	if r.URL.Query().Get("v") == assetVersion() {
		w.Header().Set("Cache-Control", "private, max-age=31536000, immutable")
	}
	http.ServeFileFS(w, r, assets, "assets/"+r.PathValue("name"))
}
