// Package slurm joins a Slurm cluster to the ledger.
//
// topoplace chooses a job's nodes, and Slurm chooses its cores and GPUs. So
// Submit takes a hold, which only sets an amount aside, and names the hold in the
// job's comment. When the job starts, what Slurm gave it replaces the hold. Any
// other job is recorded in the same way, under a name made from its id.
//
// Slurm's queue is the truth, and a Syncer makes the ledger follow it: for one job
// when a hook fires, and for all of them in Sync. It keeps no state of its own, so
// the next Sync corrects whatever a hook missed or got wrong in a race.
//
// Slurm is reached through its commands on PATH, and the server through its API.
package slurm
