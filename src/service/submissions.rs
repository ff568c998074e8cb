//! Carries a form out once, however often and to whichever worker it is submitted.

use std::time::Duration;

use super::{Code, Error, Result, Session, poll};
use crate::store::submissions::{Claim, Submission};

/// Longer than a test or an erasure waits.
const TIME_TO_ANSWER: Duration = Duration::from_secs(70);

pub enum Submitted {
    /// It is to be carried out, and then settled.
    First(Submission),
    /// The answer to the first submission, if that is still kept.
    Again(Option<Vec<u8>>),
}

impl Session {
    /// `identity` has the sign-in's cookie, and all that was submitted. This waits while an earlier submission is
    /// being carried out.
    pub async fn submit(&self, identity: &str) -> Result<Submitted> {
        let claim = async || {
            let submission = Submission::new(identity);
            Ok(match submission.claim(&mut self.conn().await?).await? {
                Claim::First => Some(Submitted::First(submission)),
                Claim::Answered(answer) => Some(Submitted::Again(answer)),
                Claim::UnderWay => None,
            })
        };
        let unknown =
            "this was submitted before, and it is not known whether it took effect; look before you try again";
        poll(TIME_TO_ANSWER, claim).await?.ok_or_else(|| Error::new(Code::Conflict, unknown))
    }

    /// With no answer, the submission was refused and may be made again.
    pub async fn settle(&self, submission: Submission, answer: Option<&[u8]>) -> Result<()> {
        let conn = &mut self.conn().await?;
        Ok(match answer {
            Some(answer) => submission.answer(conn, answer).await,
            None => submission.release(conn).await,
        }?)
    }
}
