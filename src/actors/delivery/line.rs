//! Decides what a subscription does next. It has one request out at a time, and starts none before
//! the last one's outcome is saved.

use std::future::pending;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;

use super::reader::Reader;
use super::record::{Errand, Record};
use super::sender::{Parcel, Sender};
use super::{Assignment, Bell, Halt};
use crate::actors::{Trouble, crash};
use crate::clock;
use crate::model::attempt::{Attempt, ErrorCode};
use crate::model::event::Event;
use crate::model::names::Sequence;
use crate::model::progress::{CommandKind, Effects};
use crate::model::secret::Signing;
use crate::outbound::keys::SECRET_FRESHNESS;
use crate::store::commands;
use crate::store::parked;

/// An idle connection is closed after this, so that idle subscriptions hold no sockets.
const KEEP_CONNECTION: Duration = Duration::from_secs(15);

pub(super) struct Line {
    job: Rc<Assignment>,
    bell: Rc<Bell>,
    record: Record,
    reader: Reader,
    sender: Sender,
    /// The cause of the last failure may be gone, so its pause is not waited out.
    retry_now: bool,
    /// The end of a batch that was refused.
    singly_through: Sequence,
    /// Shrinks while batches get no answer, which is how some receivers refuse a large one.
    batch_ceiling: usize,
}

impl Line {
    pub async fn begin(job: &Rc<Assignment>, bell: &Rc<Bell>) -> Result<Self, Halt> {
        let record = Record::load(job).await?;
        let (subscription, repository) = (job.id.as_str(), job.repository.as_str());
        tracing::info!(code = "webhook.started", subscription, repository, cursor = %record.progress.cursor);
        Ok(Self {
            job: job.clone(),
            bell: bell.clone(),
            // These are often mended by a restart with other settings. An early try must use up no retry.
            retry_now: record.failed_with(&[ErrorCode::Blocked, ErrorCode::Secret])
                || (record.failed_with(&[ErrorCode::Tls]) && record.subscription.rules.policy.retry.limit.is_none()),
            record,
            reader: Reader::new(job),
            sender: Sender::new(&job.depot),
            singly_through: Sequence::ZERO,
            batch_ceiling: usize::MAX,
        })
    }

    /// Does the next thing there is to do. What an idle subscription does not need is boxed.
    pub async fn turn(&mut self) -> Result<(), Halt> {
        crash::point(format_args!("delivery-{}", self.job.id));
        if self.bell.rung.take() {
            Box::pin(self.record.reload()).await?;
        }
        self.retry_now |= std::mem::take(&mut self.record.was_edited);
        self.retry_now |=
            self.sender.follow_network() && self.record.failed_with(&[ErrorCode::Blocked, ErrorCode::Tls]);

        if self.record.has_commands {
            return Box::pin(self.obey()).await;
        }
        let progress = &self.record.progress;
        let pause = progress.next_attempt_at.filter(|_| !self.retry_now).map(|at| at.since(clock::now()));
        // A turn after our own trouble does not wait, since only its end shows that the trouble is over.
        let may_wait = !self.job.is_stuck();
        if progress.hold.is_some() || pause.is_some_and(|left| !left.is_zero()) {
            if !may_wait {
                return Ok(());
            }
            return Box::pin(self.sit_out(pause.filter(|_| progress.hold.is_none()))).await;
        }
        if self.reader.seek(progress.cursor) {
            return Box::pin(self.deliver()).await;
        }
        if progress.failing_since.is_none() && may_wait {
            let fetch = self.reader.fetch(progress.cursor, true);
            idle(&self.bell, &mut self.sender, fetch).await.transpose()?;
        } else if !self.reader.fetch(progress.cursor, false).await? && progress.failing_since.is_some() {
            Box::pin(self.record.update(|progress| progress.settle())).await?;
        }
        Ok(())
    }

    /// Waits for the end of a pause, or with none for a change.
    async fn sit_out(&mut self, pause: Option<Duration>) -> Result<(), Halt> {
        self.reader.clear();
        self.record.is_fresh = false;
        let subscription = self.record.subscription.clone();
        let watches_secret = matches!(subscription.endpoint.signing, Signing::Files { .. })
            && self.record.failed_with(&[ErrorCode::Secret, ErrorCode::Http4xx]);
        let signed_with = self.sender.last_secrets();
        let secrets = || self.job.depot.keyring.secrets(&subscription, clock::now()).ok();
        let new_secret = async {
            let before = signed_with.unwrap_or_else(secrets);
            while secrets() == before {
                sleep(SECRET_FRESHNESS).await;
            }
        };
        let wait = async {
            let Some(pause) = pause else { return pending().await };
            tokio::select! {
                () = sleep(pause) => false,
                () = new_secret, if watches_secret => true,
            }
        };
        self.retry_now |= idle(&self.bell, &mut self.sender, wait).await == Some(true);
        Ok(())
    }

    async fn deliver(&mut self) -> Result<(), Halt> {
        let (cursor, subscription) = (self.record.progress.cursor, self.record.subscription.clone());
        let most = subscription
            .rules
            .batch
            .filter(|_| cursor >= self.singly_through)
            .map_or(1, |most| self.batch_ceiling.min(most as usize));
        if most > 1 {
            self.reader.top_up(cursor, &subscription.rules.filter, most).await?;
        }
        self.record.is_fresh &= std::mem::take(&mut self.reader.changed) <= self.record.changed;
        let events = self.reader.pick(cursor, &subscription.rules.filter, most);
        let Some((first, rest)) = events.split_first() else {
            let end = self.reader.end(cursor);
            return self.record.update(|progress| progress.move_to(end)).await;
        };
        // A pause or an edit that was acknowledged while we waited holds for this request.
        if !self.record.is_fresh {
            return self.record.reload().await;
        }
        let parked =
            events.iter().map(|event| event.sequence).take_while(|sequence| *sequence <= self.record.last_parked);
        let (parcel, errand) =
            (Parcel::new(&subscription, first, rest), Errand::NextInLine { parked: parked.collect() });
        let carried = events.len();
        let Some(attempt) = self.send(parcel).await? else { return Ok(()) };
        self.retry_now = false;
        self.batch_ceiling = match attempt.outcome.failure.as_ref().map(|failure| failure.code) {
            Some(ErrorCode::Network | ErrorCode::Timeout) => carried.div_ceil(2),
            Some(_) => self.batch_ceiling,
            None => self.batch_ceiling.saturating_add(self.batch_ceiling / 10 + 1),
        };
        crash::point(format_args!("unsaved-{}", self.job.id));
        let effects = self.record.commit(&attempt, &errand).await?;
        if effects.split {
            self.singly_through = attempt.through();
        }
        if let Some(failure) = &attempt.outcome.failure {
            tracing::warn!(
                code = "webhook.step_failed",
                subscription = %self.job.id,
                errorCode = failure.code.as_str(),
                attempts = self.record.progress.failures,
                sequence = %attempt.sequence,
                status = attempt.outcome.status,
                reason = failure.reason,
                nextAttemptAt = self.record.progress.next_attempt_at.map(tracing::field::display)
            );
        }
        self.log(effects, &attempt);
        Ok(())
    }

    /// Sends a test or a parked event.
    async fn obey(&mut self) -> Result<(), Halt> {
        let key = self.job.key;
        let mut conn = self.job.depot.system.pools.shared.get().await?;
        let Some(command) = commands::next(&mut conn, key).await? else {
            self.record.has_commands = false;
            return Ok(());
        };
        let event = match command.kind {
            CommandKind::Test => Some(Event::test(clock::now())),
            CommandKind::Retry | CommandKind::RetryAll => parked::find(&mut conn, key, command.sequence).await?,
        };
        let Some(event) = event else { return Ok(commands::remove(&mut conn, key, command.id).await?) };
        drop(conn);
        self.record.reload().await?;
        if let Some(attempt) = self.send(Parcel::new(&self.record.subscription, &event, &[])).await? {
            let effects = self.record.commit(&attempt, &Errand::Asked(command)).await?;
            self.log(effects, &attempt);
        }
        Ok(())
    }

    /// None if it may not be sent now.
    async fn send(&mut self, parcel: Parcel) -> Result<Option<Attempt>, Trouble> {
        let lease = &self.job.depot.lease;
        match lease.deadline() {
            _ if self.job.ending.get() => Ok(None),
            Some(deadline) => self.sender.send(&self.record.subscription, parcel, deadline).await.map(Some),
            None => {
                self.record.is_fresh = false;
                self.bell.unless_rung(lease.until_valid()).await;
                Ok(None)
            }
        }
    }

    fn log(&self, effects: Effects, attempt: &Attempt) {
        let (subscription, repository) = (self.job.id.as_str(), self.job.repository.as_str());
        let error_code = attempt.outcome.failure.as_ref().map(|failure| failure.code.as_str());
        if effects.recovered {
            tracing::info!(code = "webhook.recovered", subscription, repository, sequence = %attempt.sequence);
        }
        if effects.park {
            tracing::warn!(code = "webhook.parked", subscription, repository, sequence = %attempt.sequence, errorCode = error_code);
        }
        if effects.disable {
            tracing::warn!(code = "webhook.disabled", subscription, repository, errorCode = error_code);
        }
    }
}

/// Waits for `work` or the bell, and closes the connection if that takes long.
async fn idle<T>(bell: &Bell, sender: &mut Sender, work: impl Future<Output = T>) -> Option<T> {
    let mut wait = pin!(bell.unless_rung(work));
    if sender.is_connected() {
        match Box::pin(tokio::time::timeout(KEEP_CONNECTION, &mut wait)).await {
            Ok(result) => return result,
            Err(_) => sender.disconnect(),
        }
    }
    wait.await
}
