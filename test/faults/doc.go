// Package faults drives concurrent clients against the real binary while it is
// killed, its commits fail, its disk fills or loses power, its clock jumps, or
// its replicas fail over or are cut off, and then checks what the clients were told.
//
// A seed fixes what each client asks for and the order of the faults, but not
// how they interleave. The runs need the build tag e2e, Linux, strace, ip and etcd;
// the tests of the checker itself need nothing.
package faults
