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
    ("statement_timeout", "120s"),
];
