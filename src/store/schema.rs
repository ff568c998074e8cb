//! The tables and views that diesel's queries use, as `migrations/` makes them. A test compares the two.

use diesel::sql_types::{BigInt, Integer, Interval, Text, Timestamptz};

diesel::table! {
    hookrail.meta (only_row) {
        only_row -> Bool,
        change_count -> BigInt,
        key_check -> Nullable<Binary>,
        installation -> Nullable<Text>,
        cluster -> Nullable<Text>,
        timeline -> Nullable<Text>,
        objects -> Nullable<Text>,
        sequence_floor -> BigInt,
        last_discontinuity -> Nullable<Text>,
        rejoined_at -> Nullable<Timestamptz>,
        copy_hold -> Bool,
        last_heartbeat_at -> Nullable<Timestamptz>,
        forgotten_changes -> BigInt,
        old_changes -> BigInt,
        old_key_check -> Nullable<Binary>,
        addresses -> Array<BigInt>,
        branch -> Nullable<Text>,
        server_started_at -> Nullable<Timestamptz>,
        admin_tokens -> Array<BigInt>,
        earlier_floor -> Nullable<BigInt>,
        earlier_move -> Nullable<BigInt>,
        last_deletion -> BigInt,
    }
}

diesel::table! {
    hookrail.changes (change_count, subscription) {
        change_count -> BigInt,
        subscription -> BigInt,
    }
}

diesel::table! {
    hookrail.migrations (version) {
        version -> Integer,
        applied_at -> Timestamptz,
    }
}

diesel::table! {
    hookrail.events (repository, sequence) {
        sequence -> BigInt,
        ordinal -> BigInt,
        stamped_at -> Timestamptz,
        repository -> Text,
        action -> Text,
        artifact_id -> Nullable<Text>,
        detail -> Nullable<Text>,
        project -> Nullable<Text>,
        /// The column keeps this name because workers of version 2 read it during an upgrade.
        #[sql_name = "once"]
        scoped_idempotency_key -> Nullable<Text>,
        digest -> Nullable<Binary>,
        data -> Nullable<Text>,
        key -> Nullable<Text>,
        erased -> Bool,
    }
}

diesel::table! {
    hookrail.feeds (repository, head) {
        repository -> Text,
        head -> BigInt,
        total -> BigInt,
        stamped_at -> Timestamptz,
        moved -> BigInt,
    }
}

diesel::table! {
    hookrail.trims (repository) {
        repository -> Text,
        through -> BigInt,
        erased -> Bool,
        stamped_at -> Nullable<Timestamptz>,
    }
}

diesel::table! {
    hookrail.erasures (repository) {
        repository -> Text,
        change_count -> BigInt,
    }
}

diesel::table! {
    hookrail.subscriptions (key) {
        key -> BigInt,
        id -> Text,
        repository -> Text,
        /// The column keeps this name because workers of version 2 read it during an upgrade.
        #[sql_name = "maker"]
        manager -> Text,
        rules -> Text,
        endpoint -> Nullable<Binary>,
        fingerprint -> Nullable<Integer>,
        detached_at -> Nullable<Timestamptz>,
        awaits_file -> Bool,
        started_after -> BigInt,
        forgotten_through -> BigInt,
        replayed_through -> BigInt,
        replay_is_serial -> Bool,
        repeats_checked_to -> Timestamptz,
    }
}

diesel::table! {
    hookrail.progress (subscription, lap) {
        subscription -> BigInt,
        lap -> BigInt,
        writes -> BigInt,
        epoch -> BigInt,
        revision -> BigInt,
        owner -> Nullable<BigInt>,
        cursor -> BigInt,
        successes -> BigInt,
        failing_since -> Nullable<Timestamptz>,
        unsuccessful_since -> Nullable<Timestamptz>,
        next_attempt_at -> Nullable<Timestamptz>,
        last_success_at -> Nullable<Timestamptz>,
        failures -> Integer,
        tries -> Integer,
        strikes -> Integer,
        hold -> Nullable<Text>,
        error_code -> Nullable<Text>,
        reason -> Nullable<Text>,
        order_in_force -> Text,
        frontier -> Nullable<BigInt>,
        open -> Nullable<Binary>,
        undone -> BigInt,
        /// Only workers of version 2 use it, during an upgrade.
        wakes -> BigInt,
        all_failures -> BigInt,
        failure_kind -> Nullable<Text>,
    }
}

diesel::table! {
    hookrail.lagging (subscription, key, event) {
        subscription -> BigInt,
        key -> Text,
        event -> BigInt,
        cursor -> BigInt,
        tries -> Integer,
        strikes -> Integer,
        error_code -> Nullable<Text>,
        reason -> Nullable<Text>,
        failing_since -> Nullable<Timestamptz>,
        next_attempt_at -> Nullable<Timestamptz>,
        failure_kind -> Nullable<Text>,
    }
}

diesel::table! {
    hookrail.attempts (subscription, at, write) {
        subscription -> BigInt,
        write -> BigInt,
        successes -> BigInt,
        sequence -> BigInt,
        last_sequence -> Nullable<BigInt>,
        at -> Timestamptz,
        duration_ms -> Integer,
        status -> Nullable<Integer>,
        action -> Text,
        error_code -> Nullable<Text>,
        reason -> Nullable<Text>,
        response -> Nullable<Binary>,
        all_failures -> Nullable<BigInt>,
        format -> Nullable<Text>,
        trigger -> Nullable<Text>,
        sequences -> Nullable<Array<BigInt>>,
        failure_kind -> Nullable<Text>,
    }
}

diesel::table! {
    hookrail.parked_data (repository, sequence) {
        repository -> Text,
        sequence -> BigInt,
        data -> Text,
    }
}

diesel::table! {
    hookrail.parked (subscription, sequence) {
        subscription -> BigInt,
        sequence -> BigInt,
        stamped_at -> Timestamptz,
        action -> Text,
        artifact_id -> Nullable<Text>,
        detail -> Nullable<Text>,
        project -> Nullable<Text>,
        key -> Nullable<Text>,
    }
}

diesel::table! {
    hookrail.commands (subscription, id) {
        subscription -> BigInt,
        id -> BigInt,
        kind -> Text,
        sequence -> Nullable<BigInt>,
        expires_at -> Nullable<Timestamptz>,
        write -> Nullable<BigInt>,
        last_sequence -> Nullable<BigInt>,
    }
}

diesel::table! {
    hookrail.resends (subscription) {
        subscription -> BigInt,
        id -> BigInt,
        cursor -> BigInt,
        through -> BigInt,
        done_through -> BigInt,
        key -> Nullable<Text>,
        action -> Nullable<Text>,
        since -> Timestamptz,
        until -> Nullable<Timestamptz>,
        total -> BigInt,
        delivered -> BigInt,
        failed -> BigInt,
        started_at -> Timestamptz,
        ended_at -> Nullable<Timestamptz>,
        cancelled -> Bool,
        failing_sequence -> Nullable<BigInt>,
        error_code -> Nullable<Text>,
        reason -> Nullable<Text>,
        next_attempt_at -> Nullable<Timestamptz>,
        failure_kind -> Nullable<Text>,
        counted_filter -> Text,
        left_out -> Binary,
    }
}

diesel::table! {
    hookrail.submissions (hash) {
        hash -> Binary,
        submitted_at -> Timestamptz,
        answer -> Nullable<Binary>,
    }
}

diesel::table! {
    hookrail.alerts (subscription) {
        subscription -> BigInt,
        id -> Text,
        repository -> Text,
        tenant -> Bool,
        error_code -> Nullable<Text>,
        failing_since -> Timestamptz,
        name -> Nullable<Text>,
        origin -> Nullable<Text>,
    }
}

diesel::table! {
    hookrail.actions (name) {
        name -> Text,
        description -> Text,
        example -> Nullable<Text>,
    }
}

diesel::table! {
    hookrail.repository_settings (repository) {
        repository -> Text,
        notify -> Array<Text>,
        return_url -> Nullable<Text>,
    }
}

diesel::table! {
    hookrail.reports (subscription, topic, address) {
        subscription -> BigInt,
        topic -> Text,
        address -> Text,
        news -> Text,
        since -> Timestamptz,
        error_code -> Nullable<Text>,
        reason -> Nullable<Text>,
        last_success_at -> Nullable<Timestamptz>,
        noted_at -> Timestamptz,
        is_unsent -> Bool,
        failure_kind -> Nullable<Text>,
    }
}

diesel::table! {
    hookrail.mailboxes (address, topic) {
        address -> Text,
        topic -> Text,
        rested_at -> Timestamptz,
        next_mail_at -> Timestamptz,
        refusals -> Integer,
        claimed_by -> Nullable<BigInt>,
        claimed_until -> Nullable<Timestamptz>,
        server_fault -> Nullable<Text>,
    }
}

diesel::table! {
    hookrail.detachments (mark) {
        mark -> Text,
    }
}

diesel::table! {
    hookrail.workers (id) {
        id -> BigInt,
        root -> Nullable<Text>,
        has_key -> Bool,
        leaving -> Bool,
        heartbeat_at -> Timestamptz,
        key_ids -> Array<BigInt>,
        vouched_for -> Nullable<Timestamptz>,
        deletions_seen -> BigInt,
        is_version_2 -> Bool,
    }
}

diesel::table! {
    hookrail.declarations (subscription, worker) {
        subscription -> BigInt,
        worker -> BigInt,
    }
}

diesel::table! {
    hookrail.tokens (id) {
        id -> Text,
        hash -> Binary,
        name -> Text,
        role -> Text,
        repository -> Nullable<Text>,
        created_at -> Timestamptz,
        expires_at -> Nullable<Timestamptz>,
        revoked -> Bool,
        issued_by -> Nullable<Binary>,
    }
}

diesel::table! {
    hookrail.sign_ins (hash) {
        hash -> Binary,
        token_hash -> Binary,
        is_link -> Bool,
        expires_at -> Timestamptz,
        tenant -> Nullable<Text>,
        return_url -> Nullable<Text>,
    }
}

diesel::view! {
    hookrail.current_server_start {
        id -> Text,
    }
}

diesel::view! {
    hookrail.states {
        key -> BigInt,
        id -> Text,
        repository -> Text,
        #[sql_name = "maker"]
        manager -> Text,
        rules -> Text,
        endpoint -> Nullable<Binary>,
        detached_at -> Nullable<Timestamptz>,
        awaits_file -> Bool,
        owner -> Nullable<BigInt>,
        row_version -> BigInt,
        state -> Text,
        cursor -> BigInt,
        hold -> Nullable<Text>,
        failures -> Integer,
        tries -> Integer,
        strikes -> Integer,
        error_code -> Nullable<Text>,
        reason -> Nullable<Text>,
        failure_kind -> Nullable<Text>,
        failing_since -> Nullable<Timestamptz>,
        unsuccessful_since -> Nullable<Timestamptz>,
        next_attempt_at -> Nullable<Timestamptz>,
        last_success_at -> Nullable<Timestamptz>,
        order_in_force -> Text,
        frontier -> Nullable<BigInt>,
        undone -> BigInt,
        started_after -> BigInt,
        forgotten_through -> BigInt,
        declared_by -> Nullable<Array<BigInt>>,
    }
}

diesel::view! {
    hookrail.statuses {
        key -> BigInt,
        id -> Text,
        repository -> Text,
        #[sql_name = "maker"]
        manager -> Text,
        rules -> Text,
        endpoint -> Nullable<Binary>,
        detached_at -> Nullable<Timestamptz>,
        owner -> Nullable<BigInt>,
        state -> Text,
        cursor -> BigInt,
        hold -> Nullable<Text>,
        failures -> Integer,
        tries -> Integer,
        strikes -> Integer,
        error_code -> Nullable<Text>,
        reason -> Nullable<Text>,
        failure_kind -> Nullable<Text>,
        failing_since -> Nullable<Timestamptz>,
        unsuccessful_since -> Nullable<Timestamptz>,
        next_attempt_at -> Nullable<Timestamptz>,
        last_success_at -> Nullable<Timestamptz>,
        window_order -> Nullable<Text>,
        head -> BigInt,
        backlog -> BigInt,
        next_sequence -> Nullable<BigInt>,
        next_at -> Nullable<Timestamptz>,
        parked -> BigInt,
        stuck -> BigInt,
        stuck_sequence -> Nullable<BigInt>,
        lagging -> BigInt,
        is_circuit_open -> Bool,
    }
}

diesel::allow_tables_to_appear_in_same_query!(declarations, progress, states, workers);
diesel::allow_tables_to_appear_in_same_query!(resends, subscriptions);
diesel::allow_tables_to_appear_in_same_query!(events, feeds, parked, trims);

#[diesel::declare_sql_function]
extern "SQL" {
    /// Unlike `now()`, this advances within a transaction.
    fn statement_timestamp() -> Timestamptz;

    #[sql_name = "hookrail.ago"]
    fn ago(time: Interval) -> Timestamptz;

    #[sql_name = "hookrail.from_now"]
    fn from_now(time: Interval) -> Timestamptz;

    #[sql_name = "hookrail.last_heartbeat"]
    fn last_heartbeat() -> Nullable<Timestamptz>;

    #[sql_name = "hookrail.erased_idempotency_key"]
    fn erased_idempotency_key(scoped_key: Text) -> Text;

    #[sql_name = "hookrail.last_before"]
    fn last_before(repository: Text, moment: Timestamptz) -> BigInt;

    #[sql_name = "hookrail.restamp"]
    fn restamp(repository: Text, most: Integer) -> Integer;

    #[sql_name = "hookrail.advance"]
    fn advance_head(repository: Text, head: BigInt) -> BigInt;
}
