//! The PostgreSQL settings that all of Hookrail's sessions run with.

pub const SETTINGS: &[(&str, &str)] = &[
    // Tables can go from empty to millions of rows between two ANALYZE runs. Every statement has an index to use, and
    // must use it whatever the statistics say.
    ("enable_seqscan", "off"),
    ("enable_bitmapscan", "off"),
    ("plan_cache_mode", "force_generic_plan"),
    ("jit", "off"),
    ("work_mem", "32MB"),
    // A worker that freezes within a transaction must not hold up the others.
    ("idle_in_transaction_session_timeout", "3s"),
    // This is shorter than the client's timeout. So no session is left waiting for a lock even if a cancel request
    // cannot get through, and a lock wait is never mistaken for a slow statement.
    ("lock_timeout", "4s"),
    // This ends the statement of a worker that died. It is longer than `timeouts::MAX_TIMEOUT`.
    ("statement_timeout", "11min"),
];
