package convert

// ForgetRecent makes the next workload be compiled afresh.
func ForgetRecent() { recent.Purge() }
