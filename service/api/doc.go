// Package api serves the placement service over gRPC and REST.
//
// Service turns requests into calls on the ledger. Gate stands before it on
// both transports, and takes every call through the same steps: authenticate,
// check the role, take a slot or shed the call, and only then read the request.
// A REST call is handed to the Service in-process, without a second hop.
//
// Handlers return plain errors. statusOf, and nothing else, turns one into a
// status with its ErrorInfo.
package api
