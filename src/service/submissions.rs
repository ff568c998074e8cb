//! Makes the console's forms idempotent: a form takes effect once, however often and to whichever worker it is posted.

use std::time::Duration;

use super::error::{Code, Error, Result};
use super::poll::poll;
use super::session::Session;
use crate::store::access::submissions::{Submission, SubmissionState};

/// How long a duplicate waits for the first submission's response. This is longer than a test or an erasure can take.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(70);

pub enum Submitted {
    /// This is the first submission. Carry it out, and then call [`Session::finish_submission`].
    First(Submission),
    /// This is a duplicate. It holds the response to the first submission, if that is still stored.
    Duplicate(Option<Vec<u8>>),
}

impl Session {
    /// Claims a submission, and waits while an identical one is in progress. `identity` consists of the browser's
    /// secret and everything that was submitted.
    pub async fn claim_submission(&self, identity: &str) -> Result<Submitted> {
        let claim = async || {
            let submission = Submission::new(identity);
            Ok(match submission.claim(&mut self.conn().await?).await? {
                SubmissionState::First => Some(Submitted::First(submission)),
                SubmissionState::Answered(answer) => Some(Submitted::Duplicate(answer)),
                SubmissionState::InProgress => None,
            })
        };
        let unknown =
            "this was submitted before, and it is not known whether it took effect; check that before you try again";
        poll(RESPONSE_TIMEOUT, claim).await?.ok_or_else(|| Error::new(Code::Conflict, unknown))
    }

    /// Stores the response for duplicates. `None` means that the submission was refused, and may be made again.
    pub async fn finish_submission(&self, submission: Submission, response: Option<&[u8]>) -> Result<()> {
        let conn = &mut self.conn().await?;
        match response {
            Some(response) => submission.answer(conn, response).await?,
            None => submission.release(conn).await?,
        }
        Ok(())
    }
}
