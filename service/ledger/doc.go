// Package ledger holds the fleet's state, and is its only writer.
//
// One mutex guards the state, and nothing long runs under it: package scheduler
// solves on copies, and brings its plans here to be committed. A write is a
// function that is given a Txn, and one such call is a turn. Its changes take the
// next revisions and join the pending batch, and its caller waits for that batch's commit.
// A read also waits until the revision that it saw is on disk. So nothing, not
// even a refusal, is shown before what it rests on is durable.
//
// When a commit fails, all who wait are told that the outcome is unknown, and
// the state is loaded again from the journal.
//
// Whatever is passed in or handed out is shared, and must not be changed.
package ledger
