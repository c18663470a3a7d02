// Package journal keeps the ledger's records in a store, and is the only user
// of the stored protos.
//
// A commit only appends changes to a log, which dirties few pages. Every so
// often a checkpoint folds the end of the log into a table of current records,
// and indexes it. Loading reads that table and replays the rest of the log;
// nothing is solved or validated again. Compaction drops old segments of the
// log, and never the table.
//
// A change stores what it replaced too, so the past is read by undoing changes
// from the present. A change to a gang stores only the members that differ.
//
// One goroutine writes, through Append and Maintain. Any number may read.
package journal
