// Package convert converts between the API's messages and the types of package
// fleet.
//
// A request is checked and normalized once, as it arrives, by the files named
// check_*. Their errors are a *fleet.FieldError or a *fleet.LimitError with the
// field's JSON path below the value that was passed in; callers add the rest
// with fleet.Under.
//
// Building those types is a separate step that checks nothing. DecodeWorkload,
// DecodeMachine and ReportOn do only that, so what was stored under an older
// release's checks still loads under stricter ones.
//
// Results share maps and slices with their inputs, and compiled workloads are
// shared between callers. Treat both sides as immutable.
package convert
