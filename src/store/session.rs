//! The settings that every session of ours runs with.

pub const SETTINGS: &[(&str, &str)] = &[
    // Tables go from empty to millions of rows between two ANALYZE runs. Every statement here has
    // an index to use, and must keep to it whatever the statistics say.
    ("enable_seqscan", "off"),
    ("enable_bitmapscan", "off"),
    ("plan_cache_mode", "force_generic_plan"),
    ("jit", "off"),
    ("work_mem", "32MB"),
    // A worker that freezes within a transaction must not hold up the others.
    ("idle_in_transaction_session_timeout", "3s"),
    // The server ends a wait for a lock before we give the statement up. So no session is left waiting
    // even where our cancel request cannot get through, and a lock is never mistaken for a slow statement.
    ("lock_timeout", "4s"),
    // This is for a worker that dies in mid-statement. It is above the longest patience.
    ("statement_timeout", "11min"),
];
