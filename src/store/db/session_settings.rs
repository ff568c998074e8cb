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

/// Timeouts that are meant for the application's sessions, and would end a migration or an idle connection of ours.
/// They cannot be among [`SETTINGS`], because a server that is too old to know one would refuse the login.
const LIFTED_TIMEOUTS: [&str; 2] = ["transaction_timeout", "idle_session_timeout"];

pub enum Until {
    SessionEnds,
    TransactionEnds,
}

/// Returns a statement that turns off those of [`LIFTED_TIMEOUTS`] that are on.
pub fn lift_timeouts(until: Until) -> String {
    let names = LIFTED_TIMEOUTS.join(",");
    let is_local = matches!(until, Until::TransactionEnds);
    format!(
        "SELECT pg_catalog.set_config(name, '0', {is_local}) \
         FROM pg_catalog.unnest('{{{names}}}'::pg_catalog.text[]) name WHERE pg_catalog.current_setting(name, true) <> '0'"
    )
}
