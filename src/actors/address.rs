//! Addresses of actors that may be replaced at any time.
//!
//! Mailboxes have no limit of their own. They stay short because every sender waits for its answer,
//! and the HTTP server admits only so many.

use std::sync::{Arc, PoisonError, RwLock};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, Recipient, SpawnHandle, WrapFuture};
use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::kind::ActorKind;
use super::trouble::Trouble;

/// Where an answer goes. An actor may keep it until it has the answer.
pub type Reply<T> = oneshot::Sender<Result<T, Trouble>>;

/// The address of whichever actor has a job now. It takes messages of the type `M`.
pub struct Address<M: Message<Result = ()> + Send> {
    pub kind: ActorKind,
    recipient: Arc<RwLock<Option<Recipient<M>>>>,
}

impl<M: Message<Result = ()> + Send> Clone for Address<M> {
    fn clone(&self) -> Self {
        Self { kind: self.kind, recipient: self.recipient.clone() }
    }
}

impl<M: Message<Result = ()> + Send> Address<M> {
    pub fn new(kind: ActorKind) -> Self {
        Self { kind, recipient: Arc::default() }
    }

    pub fn point_at(&self, recipient: Recipient<M>) {
        *self.recipient.write().unwrap_or_else(PoisonError::into_inner) = Some(recipient);
    }

    pub fn has_actor(&self) -> bool {
        self.recipient.read().unwrap_or_else(PoisonError::into_inner).as_ref().is_some_and(Recipient::connected)
    }

    /// With no actor there, the message is dropped: a new actor starts from the database.
    pub fn tell(&self, message: M) {
        if let Some(recipient) = &*self.recipient.read().unwrap_or_else(PoisonError::into_inner) {
            recipient.do_send(message);
        }
    }

    /// The question is sent at once.
    pub fn ask<T, Q: FnOnce(Reply<T>) -> M>(
        &self,
        question: Q,
    ) -> impl Future<Output = Result<T, Trouble>> + use<M, T, Q> {
        let ((reply, answer), kind) = (oneshot::channel(), self.kind);
        self.tell(question(reply));
        answer.map(move |answer| answer.unwrap_or(Err(Trouble::Away(kind))))
    }
}

/// Runs `work` in the actor's context, where a panic is the actor's, and has the actor handle its result.
pub fn start_work<A, M>(actor: &A, ctx: &mut Context<A>, work: impl Future<Output = M> + 'static) -> SpawnHandle
where
    A: Actor<Context = Context<A>> + Handler<M, Result = ()>,
    M: Message<Result = ()>,
{
    ctx.spawn(work.into_actor(actor).map(|result, actor, ctx| actor.handle(result, ctx)))
}
