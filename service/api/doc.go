// Package api holds the handlers of the placement service.
//
// A handler checks its request, converts it to the types of package fleet, and
// keeps the caller to its own namespaces, reservations or node. Authentication,
// roles and load limits come before it, in package server/middleware.
//
// Handlers return plain errors. StatusOf, and nothing else, turns one into a
// gRPC status with its ErrorInfo.
package api
