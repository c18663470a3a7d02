// Package wallclock lets a test set the wall clock of one Go program, which imports it for that effect.
//
// Linux has no namespace for the wall clock, and Go reads it without the C library. So this package
// replaces the function through which the runtime reads it. The monotonic clock runs on, as it does
// when a machine's time is set. It works on amd64, in a program that is linked with -checklinkname=0.
package wallclock
