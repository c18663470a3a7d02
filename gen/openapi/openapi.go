// Package openapi embeds the generated description of the REST API.
package openapi

import _ "embed" // For go:embed.

// JSON is the OpenAPI 2 document.
//
//go:embed topoplace.swagger.json
var JSON []byte
