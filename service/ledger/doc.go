// Package ledger is the only writer of the fleet's state: nodes, reservations,
// quotas, their history, and the watches on them.
//
// One mutex guards the state and its solver. A write solves and applies under
// it, takes the next revision, joins the pending batch, unlocks, and waits for
// the commit that the batch shares. A read notes the revision it saw and waits
// until that is on disk. So nothing, not even a refusal, is shown before what
// it rests on is durable. When a commit fails, all who wait are told that the
// outcome is unknown, and memory is rebuilt from the store.
//
// A commit only appends changes to a log, which dirties few pages. Every so
// often a checkpoint folds the log's tail into a table of current records and
// indexes it. Opening reads that table and replays the tail; nothing is solved
// again. Compaction drops old stretches of the log, and never the table.
//
// Whatever is passed in or handed out is shared, and must not be changed.
package ledger
